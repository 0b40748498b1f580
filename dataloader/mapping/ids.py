"""Ids from key columns or from a digest of the row, and the digests of hashed columns."""

from __future__ import annotations

import hashlib
import hmac
import re
import sqlite3
from collections.abc import Callable, Collection, Sequence

import orjson
import polars as pl

from dataloader.errors import LoadError
from dataloader.frames import MIXED, row_texts, to_text
from dataloader.frames.series import without
from dataloader.mapping.series import of_kind, texts_of

_ID_LENGTH = 32
# The trigger reports just the repeats, so that rows seen once never come back to Python.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -8000;
CREATE TABLE seen (digest INTEGER PRIMARY KEY, earlier INTEGER, position INTEGER);
CREATE TABLE repeats (position INTEGER, earlier INTEGER);
CREATE TRIGGER repeated AFTER UPDATE ON seen
BEGIN INSERT INTO repeats VALUES (new.position, new.earlier); END;
"""
_COUNT = """
INSERT INTO seen SELECT value, 0, key FROM json_each(?) WHERE true
ON CONFLICT DO UPDATE SET earlier = earlier + 1, position = excluded.position
"""

HASHED = "hashed:"
"""Marks a hash in a saved reject, where a person may also type a value that needs hashing."""
_SAVED_HASH = re.compile(rf"{HASHED}([0-9a-f]{{64}})".encode())


def id_texts(
    column: pl.Series, *, keeps_scale: bool = False, keeps_blanks: bool = False
) -> pl.Series:
    """Each value as it stands, but a whole number without a fraction. Null for a blank.

    With `keeps_scale`, a decimal keeps its zeros, as it does in a column of text.
    """
    if keeps_blanks and column.dtype in (pl.String, pl.Binary):
        return to_text(column)
    texts = texts_of(column)
    if keeps_scale and column.dtype.is_decimal():
        return texts
    if column.dtype.is_float() or column.dtype.is_decimal() or column.dtype == MIXED:
        whole = texts.str.replace(r"^(-?[0-9]+)\.0+$", "${1}")
        if column.dtype != MIXED:
            return whole
        kinds = ["float"] if keeps_scale else ["float", "decimal"]
        texts = whole.zip_with(of_kind(column, *kinds), texts)
    # Between these two characters, no text starts with a space of any kind.
    if str(texts.min()) >= "!" and str(texts.max()) < "\x7f":
        return texts
    return without(texts, texts.str.strip_chars_start() == "")


def joined_ids(parts: Sequence[pl.Series]) -> pl.Series:
    """One key column's texts, or those of several as a JSON array. Null if any is missing."""
    if len(parts) == 1:
        return parts[0]
    frame = pl.DataFrame({str(position): part for position, part in enumerate(parts)})
    complete = pl.all_horizontal(pl.all().is_not_null())
    return to_text(
        frame.select(pl.when(complete).then(pl.concat_list(pl.all()))).to_series().alias("")
    )


class Digests:
    """Ids for rows without a key. Identical rows are counted on disk, so memory stays flat."""

    def __init__(self, source_name: str) -> None:
        self._prefix = f"{len(source_name)}:{source_name}:".encode(errors="backslashreplace")
        self._seen = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._seen.executescript(_SCHEMA)
        self.blank_columns: Collection[str] | None = None
        """Only these columns' empty cells count, so that a new empty column changes no id."""
        self.taken: Callable[[list[str]], list[str]] | None = None
        """Says which ids belong to identical rows of files that this run does not read."""
        self.columns: dict[str, None] = {}

    def ids(self, frame: pl.DataFrame) -> pl.Series:
        prefix, sha256 = self._prefix, hashlib.sha256
        self.columns |= dict.fromkeys(frame.columns)
        if self.blank_columns is not None and frame.width:
            frame = pl.DataFrame([self._without_blanks(one) for one in frame])
        rows = row_texts(frame).cast(pl.Binary).to_list()
        digests = pl.Series([sha256(prefix + row).digest() for row in rows], dtype=pl.Binary)
        contents = digests.bin.encode("hex").str.head(_ID_LENGTH)
        ids = fresh = self._numbered(contents)
        while self.taken and (taken := self.taken(fresh.to_list())):
            again = ids.is_in(taken).arg_true()
            fresh = self._numbered(contents.gather(again))
            ids = ids.clone().scatter(again, fresh)
        return ids

    def _without_blanks(self, column: pl.Series) -> pl.Series:
        if column.name in (self.blank_columns or ()) or column.dtype not in (pl.String, MIXED):
            return column
        return texts_of(column.alias("")).alias(column.name)

    def _numbered(self, ids: pl.Series) -> pl.Series:
        """Give each repeat of a content an id of its own."""
        sha256 = hashlib.sha256
        repeats = self._repeats(ids)
        if not repeats:
            return ids
        texts = ids.to_list()
        for row, earlier in repeats.items():
            texts[row] = sha256(f"{texts[row]}:{earlier}".encode()).hexdigest()[:_ID_LENGTH]
        return pl.Series(texts, dtype=pl.String)

    def close(self) -> None:
        self._seen.close()

    def _repeats(self, ids: pl.Series) -> dict[int, int]:
        """By row, how many identical rows came before it, where any did."""
        # 60 bits of the digest suffice: two different rows that share them still get distinct ids.
        keys = ids.str.head(15).str.to_integer(base=16)
        rows, keys = keys.to_frame("key").with_row_index().sort("key", maintain_order=True)
        try:
            self._seen.execute(_COUNT, [orjson.dumps(keys.to_list()).decode()])
            repeats = self._seen.execute("DELETE FROM repeats RETURNING *").fetchall()
        except sqlite3.OperationalError as error:
            raise LoadError(
                f"Cannot count identical rows in a temporary file: {error}. "
                "Free some space, point TMPDIR elsewhere, or give --map-id."
            ) from error
        order = rows.to_list() if repeats else []
        return {order[position]: earlier for position, earlier in repeats}


def hashed(column: pl.Series, key: str | None) -> pl.Series:
    """The SHA-256, or with a key the HMAC, of each value's text. An empty cell stays empty.

    A hash that a reject was saved with is not hashed again.
    """
    secret = key.encode() if key else None

    def digest(text: bytes) -> str:
        if len(text) == len(HASHED) + 64 and (saved := _SAVED_HASH.fullmatch(text)):
            return saved[1].decode()
        return (
            hmac.digest(secret, text, "sha256") if secret else hashlib.sha256(text).digest()
        ).hex()

    texts = id_texts(column).cast(pl.Binary).to_list()
    return pl.Series([text and digest(text) for text in texts], dtype=pl.String)
