"""A database's tables: which of them names and wildcards mean, and which refer to which."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.engine.reflection import ObjectKind

from dataloader.errors import ConfigError
from dataloader.sql.databases import Connection
from dataloader.sql.query import is_wildcard
from dataloader.sql.reader import find_table

OUR_PREFIX = "dataloader_v1_"
"""Of the tables and constraints that loads leave in a database."""

_SYSTEM_SCHEMAS = {
    "postgresql": ("information_schema",),
    "mysql": ("information_schema", "performance_schema", "mysql", "sys"),
}
_PARTS_OF_OTHERS = {
    "postgresql": """
        SELECT nspname, relname FROM pg_class own JOIN pg_namespace s ON s.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND (relispartition OR own.oid IN (
            SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'
        ))
    """,
}
_HEIRS = {
    "postgresql": """
        SELECT own_schema.nspname, own.relname, heir_schema.nspname, heir.relname
        FROM pg_inherits
        JOIN pg_class own ON own.oid = inhparent AND own.relkind = 'r'
        JOIN pg_class heir ON heir.oid = inhrelid
        JOIN pg_namespace own_schema ON own_schema.oid = own.relnamespace
        JOIN pg_namespace heir_schema ON heir_schema.oid = heir.relnamespace
    """,
}
_REFERENCES = {
    "postgresql": """
        SELECT own_schema.nspname, own.relname, other_schema.nspname, other.relname, conname
        FROM pg_constraint
        JOIN pg_class own ON own.oid = conrelid
        JOIN pg_class other ON other.oid = confrelid
        JOIN pg_namespace own_schema ON own_schema.oid = own.relnamespace
        JOIN pg_namespace other_schema ON other_schema.oid = other.relnamespace
    """,
    "mysql": """
        SELECT constraint_schema, table_name, unique_constraint_schema, referenced_table_name,
               constraint_name
        FROM information_schema.referential_constraints
    """,
}


Place = tuple[str | None, str]


class ListedTable(NamedTuple):
    schema: str | None
    """None for the connection's own."""
    name: str
    key: Sequence[str] = ()
    exists: bool = True
    has_listed_heirs: bool = False
    """The tables that inherit from it are read too, so it gives only its own rows."""

    @property
    def label(self) -> str:
        return label_of(self.schema, self.name)


def label_of(schema: str | None, name: str) -> str:
    return f"{schema}.{name}" if schema else name


def list_tables(
    connection: Connection, wanted: Iterable[str], excluded: Sequence[str]
) -> list[ListedTable]:
    """A wildcard means tables, but not partitions, views or those of extensions and of loads."""
    inspector = sa.inspect(connection.alchemy)
    own = inspector.default_schema_name
    query = _PARTS_OF_OTHERS.get(connection.dialect.name)
    parts = set(map(tuple, connection.run(query))) if query else set()
    found: list[ListedTable] = []
    for given in wanted:
        if is_wildcard(given):
            found += [
                ListedTable(None if schema == own else schema, name)
                for schema, name in _matching(inspector, given)
                if (schema, name) not in parts and not name.lower().startswith(OUR_PREFIX)
            ]
            continue
        try:
            schema, name = find_table(inspector, given)
            found.append(ListedTable(None if schema == own else schema, name))
        except ConfigError:  # its own read will say so, and the other tables are loaded
            found.append(ListedTable(None, given, exists=False))
    kept = [
        table
        for table in dict.fromkeys(found)
        for spellings in [(table.name, label_of(table.schema or own, table.name))]
        if not any(_fits(name, pattern) for pattern in excluded for name in spellings)
    ]
    keys: dict[Place, Sequence[str]] = {}
    for schema in {table.schema for table in kept}:
        names = [table.name for table in kept if table.schema == schema and table.exists]
        if names:
            asked = inspector.get_multi_pk_constraint(schema, names, kind=ObjectKind.ANY)
            keys |= {place: key["constrained_columns"] for place, key in asked.items()}
    apart = _with_listed_heirs(connection, {(one.schema or own, one.name) for one in kept})
    return [
        one._replace(
            key=keys.get((one.schema, one.name), ()),
            has_listed_heirs=(one.schema or own, one.name) in apart,
        )
        for one in kept
    ]


def _with_listed_heirs(connection: Connection, listed: set[Place]) -> set[Place]:
    query = _HEIRS.get(connection.dialect.name)
    pairs = [(row[:2], row[2:]) for row in connection.run(query)] if query else []
    return {one for one, _ in pairs} - {one for one, heir in pairs if heir not in listed}


def keys_to(connection: Connection, schema: str | None, name: str) -> list[tuple[str, str, str]]:
    """The schema, table and name of each foreign key that refers to this table."""
    query = _REFERENCES.get(connection.dialect.name)
    place = (schema or connection.engine.dialect.default_schema_name, name)
    rows = connection.run(query) if query else ()
    return [(row[0], row[1], row[4]) for row in rows if row[2:4] == place]


def references(connection: Connection, tables: Iterable[str]) -> dict[str, set[str]]:
    """For each of these tables, the others that its foreign keys refer to, if they are enforced."""
    if not (query := _REFERENCES.get(connection.dialect.name)):
        return {}
    own, given = connection.engine.dialect.default_schema_name, {one.lower(): one for one in tables}

    def known_as(schema: str, name: str) -> str | None:
        bare = given.get(name.lower()) if schema == own else None
        return bare or given.get(f"{schema}.{name}".lower())

    parents: dict[str, set[str]] = {}
    for row in connection.run(query):
        child, parent = known_as(row[0], row[1]), known_as(row[2], row[3])
        if child and parent and child != parent:
            parents.setdefault(child, set()).add(parent)
    return parents


def _matching(inspector: sa.Inspector, given: str) -> Iterator[Place]:
    qualifier, _, pattern = given.rpartition(".")
    system = _SYSTEM_SCHEMAS.get(inspector.dialect.name, ())
    schemas: list[str | None] = [
        schema
        for schema in (inspector.get_schema_names() if qualifier else ())
        if _fits(schema, qualifier) and not (schema in system and is_wildcard(qualifier))
    ]
    if not schemas:
        schemas, pattern = [inspector.default_schema_name], given
    for schema in schemas:
        names = sorted(inspector.get_table_names(schema))
        yield from ((schema, name) for name in names if _fits(name, pattern))


def _fits(name: str, pattern: str) -> bool:
    spelled = re.escape(re.sub(r'["`]', "", pattern)).replace(r"\*", ".*").replace(r"\?", ".")
    return name == pattern or bool(re.fullmatch(spelled, name, re.IGNORECASE | re.DOTALL))
