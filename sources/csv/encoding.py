"""Which encoding a file is in."""

from __future__ import annotations

import codecs
from contextlib import suppress


def detect_encoding(block: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in block[:4]:
            codecs.utf_8_decode(block)
            return "utf-8"
    import chardet

    return chardet.detect(block, prefer_superset=True)["encoding"] or "utf-8"
