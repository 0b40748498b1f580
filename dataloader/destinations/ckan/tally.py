"""Counts rows by their values, on disk, to compare what was sent with what a table holds."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterable, Mapping

import polars as pl

from dataloader import frames
from dataloader.destinations.ckan.fields import comparable


def digests(rows: pl.DataFrame, types: Mapping[str, str]) -> list[bytes]:
    """Equal for a row as it is sent and as a search gives it back."""
    cells = {each.name: comparable(each, types[each.name]) for each in rows}
    texts = frames.row_texts(pl.DataFrame(cells))
    return [hashlib.sha256(text.encode()).digest()[:16] for text in texts]


class Tally:
    def __init__(self) -> None:
        # With no name, SQLite keeps the database in a temporary file.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE tally (digest PRIMARY KEY, count) WITHOUT ROWID")

    def __len__(self) -> int:
        """How many different digests there are."""
        return int(self._database.execute("SELECT count(*) FROM tally WHERE count").fetchone()[0])

    def __contains__(self, digest: bytes) -> bool:
        found = self._database.execute("SELECT 1 FROM tally WHERE digest = ? AND count", [digest])
        return found.fetchone() is not None

    def add(self, digests: Iterable[bytes]) -> None:
        self._database.executemany(
            "INSERT INTO tally VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET count = count + 1",
            zip(digests),
        )

    def take(self, digest: bytes) -> bool:
        """Count one fewer, if there is one."""
        taking = "UPDATE tally SET count = count - 1 WHERE digest = ? AND count"
        return self._database.execute(taking, [digest]).rowcount > 0

    def discard(self, digests: Iterable[bytes]) -> None:
        self._database.executemany("DELETE FROM tally WHERE digest = ?", zip(digests))

    def close(self) -> None:
        self._database.close()
