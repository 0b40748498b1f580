"""Replaces values by their digests."""

from __future__ import annotations

import hashlib
import hmac

import polars as pl

from dataloader.mapping.ids import id_texts


def hashed(column: pl.Series, key: str | None) -> pl.Series:
    """The SHA-256, or with a key the HMAC, of each value's text. An empty cell stays empty."""
    secret = key.encode() if key else None

    def digest(text: bytes) -> str:
        return (
            hmac.digest(secret, text, "sha256") if secret else hashlib.sha256(text).digest()
        ).hex()

    texts = id_texts(column).cast(pl.Binary).to_list()
    return pl.Series([text and digest(text) for text in texts], dtype=pl.String)
