"""The store's file format.

`sources`, `facets` and `items` are the data. `words`, `columns` and `retired` are an index that
can always be made again from them. The index only grows: a changed item gets a new number, and
the old one is listed as retired until the next rebuild. So nothing depends on splitting a text
into words the same way twice, which another version of Python or SQLite might not do.

`ids` finds an item's number. In a plain index, each batch of random ids would rewrite nearly every
page. So new ids enter a small tier, which is now and then merged into the next. Each id is in one.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from dataloader.errors import LoadError
from dataloader.formats.sqlite import open_database

FILE_NAME = "store.db"
VERSION = 1
INDEX_RULES = 2
"""Raised when items give other words than before. The next load then rebuilds an older index."""

_REMEDY = "Remove it and its -wal and -shm files; the next run of each job loads everything again."
_VOCABULARY = "CREATE VIRTUAL TABLE temp.vocabulary USING fts5vocab(main, words, row)"
_SCHEMA = f"""
PRAGMA page_size = 32768;
CREATE TABLE store (incarnation TEXT NOT NULL, index_is_stale INTEGER NOT NULL);
INSERT INTO store VALUES (lower(hex(randomblob(16))), 0);
CREATE TABLE index_rules AS SELECT {INDEX_RULES} AS version;
CREATE TABLE sources (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE facets (
    source INTEGER NOT NULL REFERENCES sources,
    name TEXT NOT NULL,
    data_type TEXT NOT NULL,
    settings TEXT NOT NULL,
    UNIQUE (source, name)
);
CREATE TABLE items (
    number INTEGER PRIMARY KEY,
    source INTEGER NOT NULL REFERENCES sources,
    id TEXT NOT NULL,
    json TEXT NOT NULL
);
CREATE TABLE ids (
    tier INTEGER NOT NULL,
    source INTEGER NOT NULL,
    id TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (tier, source, id)
) WITHOUT ROWID;
CREATE VIEW numbers AS SELECT source, id, number FROM ids WHERE tier IN (0, 1, 2);
CREATE TABLE retired (number INTEGER PRIMARY KEY);
CREATE TRIGGER retire AFTER DELETE ON items BEGIN
    INSERT INTO retired VALUES (old.number);
    DELETE FROM ids WHERE tier IN (0, 1, 2) AND source = old.source AND id = old.id;
END;
CREATE TABLE columns (
    field TEXT NOT NULL,
    block INTEGER NOT NULL,
    lines BLOB NOT NULL,
    UNIQUE (field, block)
);
CREATE VIRTUAL TABLE words USING fts5(
    title, text, content = '', tokenize = "ascii tokenchars '+#*&%$=<>'"
);
INSERT INTO words (words, rank) VALUES
    ('hashsize', 33554432), ('automerge', 0), ('crisismerge', 256), ('pgsz', 8000)
"""


def exists(data_folder: Path) -> bool:
    with explained(data_folder):
        return (data_folder / FILE_NAME).exists()


def connect(data_folder: Path) -> sqlite3.Connection:
    """Open the store, creating it if it is absent."""
    return open_database(data_folder / FILE_NAME, _SCHEMA, VERSION, _REMEDY)


@contextmanager
def reading(data_folder: Path) -> Iterator[sqlite3.Connection]:
    with explained(data_folder), closing(connect(data_folder)) as db:
        db.executescript(f"PRAGMA temp_store = MEMORY; {_VOCABULARY}; PRAGMA query_only = ON")
        yield db


@contextmanager
def explained(data_folder: Path) -> Iterator[None]:
    """Turn a full disk, a damaged file and the like into a message."""
    path = data_folder / FILE_NAME
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise LoadError(f"Cannot use {path}: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise LoadError(f"{path} is damaged: {error}. {_REMEDY}") from error
