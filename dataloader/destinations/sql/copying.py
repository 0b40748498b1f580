"""A table that is made from another's definition: its types, and their changes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial

import polars as pl
import sqlalchemy as sa

from dataloader.frames.schema import TEXT, ColumnType, UserType, declared_type, signed, type_of
from dataloader.mapping.records import Facet
from dataloader.sql import VALUE, databases
from dataloader.sql.definitions import system_of
from dataloader.sql.table import SqlTable

log = logging.getLogger(__name__)

_INTEGERS = {"smallint": 16, "integer": 32, "bigint": 64}
_MOST_DIGITS = {"postgresql": (1000, 1000), "mysql": (65, 30)}
# MySQL counts each varchar at its longest against a row's 64 KB, and a key's 3 KB.
_MYSQL_CHARACTERS, _MYSQL_KEY_CHARACTERS = 255, 760
_ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtext('dataloader types'))"
_LABELS = f"SELECT enumlabel FROM pg_enum WHERE enumtypid = to_regtype({VALUE})"


class CopiedTypes:
    """The type for each column that comes with a definition, and for the others by their values."""

    def __init__(self, table: SqlTable) -> None:
        self._table, self._system = table, system_of(table.connection)
        self._unavailable: set[str] = set()

    def prepare(self, facets: Sequence[Facet]) -> list[str]:
        """Make the user types that these columns need. Return what could not be made."""
        failures = []
        for needed in dict.fromkeys(one for facet in facets for one in self._needs(facet)):
            if reason := attempt(self._table, partial(self._make, needed)):
                self._unavailable.add(needed.name)
                failures.append(f"The type {needed.name} is stored as text or JSON: {reason}")
        return failures

    def name(self, facet: Facet, cells: pl.Series, keys: int) -> str:
        """`keys` counts the key's columns, if this is one."""
        given, table = facet.type, self._table
        if given and self.is_exact(facet):
            return given.native
        if given and not self.goes_by_values(facet):
            return self._nearest(given, keys) or table.type_name(given, keys)
        return table.type_name(type_of(cells) or given or declared_type(facet.data_type), keys)

    def is_exact(self, facet: Facet) -> bool:
        definition = facet.type and facet.type.definition
        if not (definition and definition.system == self._system):
            return False
        return self._unavailable.isdisjoint(one.name for one in definition.user_types)

    def goes_by_values(self, facet: Facet) -> bool:
        """Whether the definition, if there is one, says too little to choose a type here."""
        if not (given := facet.type):
            return True
        is_open = given.kind == "any" or (given.kind == "decimal" and given.size is None)
        return (is_open or given.dialect == "sqlite") and not self.is_exact(facet)

    def _nearest(self, given: ColumnType, keys: int) -> str | None:
        dialect = self._table.connection.dialect.name
        if dialect not in _MOST_DIGITS:
            return None
        is_mysql = dialect == "mysql"
        if given.kind == "int" and given.bounds:
            low, high = given.bounds
            holding = (
                n for n, b in _INTEGERS.items() if signed(b)[0] <= low <= high <= signed(b)[1]
            )
            return next(holding, "numeric(20,0)")
        if given.kind == "decimal" and given.size is not None and given.scale is not None:
            digits, scale = _MOST_DIGITS[dialect]
            if given.is_decimal_within(digits) and given.size >= 0 and 0 <= given.scale <= scale:
                return f"numeric({given.size + given.scale},{given.scale})"
        if given.kind == "text" and given.size:
            most = _MYSQL_KEY_CHARACTERS // keys if keys else _MYSQL_CHARACTERS
            return None if is_mysql and given.size > most else f"varchar({given.size})"
        if is_mysql:
            return "char(36)" if given.kind == "uuid" else None
        if given.kind == "float" and given.size == 32:
            return "real"
        # MySQL's TIME goes up to 838 hours either way.
        is_span = given.dialect == "mysql" and given.native.partition("(")[0] == "time"
        return "interval" if is_span else None

    def _needs(self, facet: Facet) -> Sequence[UserType]:
        definition = facet.type and facet.type.definition
        return definition.user_types if definition and definition.system == self._system else ()

    def _make(self, wanted: UserType) -> None:
        run = self._table.run
        run(_ONE_AT_A_TIME)
        if wanted.schema:
            make_schema(self._table, wanted.schema)
        if wanted.statement and not run(f"SELECT to_regtype({VALUE})", [wanted.name]).scalar():
            run(wanted.statement)
        run(f"SELECT {VALUE}::regtype", [wanted.name])
        known = set(run(_LABELS, [wanted.name]).scalars()) if wanted.labels else set()
        later: list[str] = []
        for label in reversed(wanted.labels):
            if label not in known:
                place = f" BEFORE {VALUE}" * len(later)
                run(f"ALTER TYPE {wanted.name} ADD VALUE {VALUE}{place}", [label, *later])
            later = [label]


def make_schema(table: SqlTable, quoted: str) -> None:
    """On PostgreSQL. `IF NOT EXISTS` would ask for a privilege even where the schema is there."""
    table.run(_ONE_AT_A_TIME)
    if not table.run(f"SELECT to_regnamespace({VALUE})", [quoted]).scalar():
        table.run(f"CREATE SCHEMA {quoted}")


def attempt(table: SqlTable, change: Callable[[], object]) -> str | None:
    """Commit a change, or return why the database refused it."""
    connection = table.connection
    connection.commit()
    try:
        table.begin()
        change()
        connection.commit()
    except sa.exc.DBAPIError as error:
        if error.connection_invalidated:
            raise
        connection.rollback()
        return f"{databases.one_line(error.orig or error).rstrip('.')}."
    return None


class Alterations:
    """Has a copy follow its source's changes. Each can be made again after a kill."""

    def __init__(
        self, table: SqlTable, types: CopiedTypes, key: Sequence[str], note: Callable[[str], None]
    ) -> None:
        self._table, self._types, self._key, self._note = table, types, key, note

    def before_rows(
        self,
        changed: Sequence[Facet],
        dropped: Collection[str],
        marker: str,
        free_key: Callable[[], None],
    ) -> None:
        """The old rows may not fit a new type. Then the column is text until they are replaced.

        `free_key` drops the foreign keys that may keep the key from changing its type.
        """
        table = self._table
        for name in sorted(set(table.columns()).intersection(dropped).difference(self._key)):
            drop = f"ALTER TABLE {table.sql} DROP COLUMN {table.quote(name)}"
            if system_of(table.connection) == "mariadb":  # it would drop the marker too
                drop += f", DROP CONSTRAINT {marker}, ADD CONSTRAINT {marker} CHECK (1 = 1)"
            if reason := attempt(table, partial(table.run, drop)):
                self._note(f"{table.sql} keeps the column '{name}': {reason}")
        for facet in changed:
            is_refused = self._retype(facet, wanted := self._wanted(facet))
            if is_refused and facet.name in self._key:
                free_key()
                self._retype(facet, wanted)
            elif is_refused:
                self._retype(facet, table.type_name(TEXT))

    def after_rows(self, changed: Sequence[Facet]) -> None:
        table = self._table
        for facet in changed:
            if reason := self._retype(facet, wanted := self._wanted(facet)):
                self._note(f"The column '{facet.name}' of {table.sql} is not {wanted}: {reason}")
            stored = table.columns().get(facet.name)
            if stored and facet.type and facet.name not in self._key:
                required = not facet.type.nullable
                if bool(stored.nullable) == required:
                    attempt(table, partial(table.require, facet.name, stored, required))
        table.connection.commit()

    def _wanted(self, facet: Facet) -> str | None:
        if self._types.goes_by_values(facet):
            return None
        return self._types.name(facet, pl.Series(), len(self._key) * (facet.name in self._key))

    def _retype(self, facet: Facet, declared: str | None) -> str | None:
        table = self._table
        stored = table.columns().get(facet.name)
        if not (stored and declared and table.retypes) or stored.declared == declared:
            return None
        old, new = (table.read_type(one, False) for one in (stored.declared, declared))
        if old == new and not self._types.is_exact(facet):
            return None
        is_done: list[bool] = []
        reason = attempt(table, lambda: is_done.append(table.retype(facet.name, stored, declared)))
        return reason or (None if all(is_done) else "something depends on its type.")
