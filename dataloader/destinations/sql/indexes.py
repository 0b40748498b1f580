"""Gives a copied table the indexes and foreign keys of its source, and takes them away again."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from dataloader.destinations.sql.copying import attempt
from dataloader.plugins.streams import Index
from dataloader.sql.definitions import system_of
from dataloader.sql.table import SqlTable

_NAME_BYTES = 63
_MYSQL_PREFIX = 191


def add_indexes(table: SqlTable, indexes: Sequence[Index]) -> Iterator[str]:
    """Add those that the table lacks, and yield why each other one could not be."""
    for index in _named(table, indexes, are_there=False):
        statement = _index_statement(table, index)
        reason = "this kind of database cannot add it."
        if not statement or (reason := attempt(table, partial(table.run, statement)) or ""):
            yield f"{table.sql} lacks {_described(index)}: {reason}"


def drop_indexes(table: SqlTable, indexes: Sequence[Index]) -> Iterator[str]:
    for index in sorted(_named(table, indexes, are_there=True), key=lambda one: not one.refers_to):
        drop = drop_foreign_key if index.refers_to else _drop_index
        if reason := attempt(table, partial(drop, table, index.name)):
            yield f"{table.sql} keeps {_described(index)}, which its source has lost: {reason}"


def drop_foreign_key(table: SqlTable, name: str) -> None:
    kind = "FOREIGN KEY" if table.connection.dialect.name == "mysql" else "CONSTRAINT"
    table.run(f"ALTER TABLE {table.sql} DROP {kind} {table.quote(name)}")


def _drop_index(table: SqlTable, name: str) -> None:
    if table.connection.dialect.name == "mysql":
        table.run(f"DROP INDEX {table.quote(name)} ON {table.sql}")
    else:  # an index is named as a table of the same schema is
        table.run(f"DROP INDEX {type(table)(table.connection, name, table.schema).sql}")


def _named(table: SqlTable, indexes: Sequence[Index], *, are_there: bool) -> list[Index]:
    """Those that the table has, or else those that it lacks, under its names for them."""
    inspector, place = sa.inspect(table.connection.alchemy), (table.name, table.schema)
    listed = inspector.get_indexes(*place) if any(not one.refers_to for one in indexes) else []
    keys = inspector.get_foreign_keys(*place) if any(one.refers_to for one in indexes) else []
    known = {(False, one["name"]) for one in listed} | {(True, one["name"]) for one in keys}
    named = (replace(one, name=_index_name(table, one)) for one in indexes)
    return [one for one in named if ((bool(one.refers_to), one.name) in known) == are_there]


def _described(index: Index) -> str:
    return f"the {'foreign key' if index.refers_to else 'index'} {index.name}"


def _index_name(table: SqlTable, index: Index) -> str:
    """Most databases want it distinct in the schema, and MySQL's are so only in their table."""
    name = index.name if table.name.lower() in index.name.lower() else f"{table.name}_{index.name}"
    if len(name.encode()) <= _NAME_BYTES:
        return name
    start = name.encode()[: _NAME_BYTES - 9].decode(errors="ignore")
    return f"{start}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _index_statement(table: SqlTable, index: Index) -> str | None:
    dialect, name = table.connection.dialect.name, table.quote(index.name)
    if index.refers_to:
        add = f"ALTER TABLE {table.sql} ADD CONSTRAINT {name} FOREIGN KEY"
        parent = f"{index.refers_to} ({table.listed(index.referred)})"
        statement = f"{add} ({table.listed(index.columns)}) REFERENCES {parent}{index.clause or ''}"
        return None if dialect == "sqlite" else statement
    create = f"CREATE {'UNIQUE ' * index.is_unique}INDEX {name} ON {table.sql}"
    if index.clause and index.system == system_of(table.connection):
        return f"{create} {index.clause}"
    if not index.is_portable:
        return None
    # MySQL indexes only the start of a long value, which would make a unique index stricter.
    is_cut = dialect == "mysql" and not index.is_unique
    long = {n for n, one in table.columns().items() if one.declared.endswith(("text", "blob"))}
    parts = [table.quote(n) + f"({_MYSQL_PREFIX})" * (is_cut and n in long) for n in index.columns]
    return f"{create} ({', '.join(parts)})"
