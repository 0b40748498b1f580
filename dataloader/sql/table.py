"""The statements on one table, in standard SQL. A subclass holds what a database does its way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import polars as pl
import sqlalchemy as sa

from dataloader import values
from dataloader.errors import ConfigError
from dataloader.frames.schema import DECIMAL_DIGITS, ColumnType
from dataloader.sql import VALUE
from dataloader.sql.databases import Connection, matches
from dataloader.sql.type_names import read_type_name

_KEY_CHARACTERS = 255
_PORTABLE_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "int": sa.BigInteger(),
    "float": sa.Double(),
    "bool": sa.Boolean(),
    "date": sa.Date(),
    "bytes": sa.LargeBinary(),
}


@dataclass(frozen=True)
class TableColumn:
    declared: str
    """Its type, as the database names it."""
    nullable: bool = True
    has_default: bool = False
    computed: bool = False
    """The database works it out from the others, and takes no value for it."""
    invisible: bool = False
    """`SELECT *` leaves it out."""


@dataclass
class TableInfo:
    """A table as it stands."""

    columns: dict[str, TableColumn]
    unique: list[set[str]] = field(default_factory=list)
    """The columns of each unique key."""
    checks: Sequence[str] = ()
    """The names of its check constraints."""
    serial: str = ""
    """Differs for a table that is made again, where the database tells."""
    atomic: bool = True
    """Whether a rollback undoes changes to it."""
    cascades_to: Sequence[str] = ()
    """The tables whose rows change when rows here are deleted."""
    has_triggers: bool = False
    """Whether a trigger may fill in what a row lacks."""


class RowsLeftOut(Exception):
    """A statement succeeded, but did not do its work for every row. The text says why."""


@dataclass(frozen=True)
class EncodedRows:
    """Fitted rows, ready to send once."""

    rows: pl.DataFrame
    types: Sequence[ColumnType]
    encoded: Any
    """As `SqlTable.encode` has it: a tuple for each row, unless a subclass says otherwise."""


class SqlTable:
    holds_nan: ClassVar[bool] = False
    holds_nul: ClassVar[bool] = True
    alters_in_transaction: ClassVar[bool] = False
    writes_in_parallel: ClassVar[bool] = False
    retypes: ClassVar[bool] = False
    """Whether `retype` is written for this database."""
    packet_bytes: int | None = None
    """The most that one statement may hold."""
    _on_conflict = ""
    """What follows INSERT and UPDATE."""
    _may_keep_rows = True
    """Whether a trigger, rule or policy may leave a row as it is, without an error."""
    _concatenation = "{} || {}"
    _only = ""
    """Before the table's name, it keeps a statement from the tables that inherit from it."""

    def __init__(self, connection: Connection, name: str, schema: str | None = None) -> None:
        self.connection, self.name, self.schema = connection, name, schema
        self.sql = ".".join(connection.quote(part) for part in (schema, name) if part)
        self.quote, self.listed = connection.quote, connection.listed

    def run(self, statement: str, values: Sequence[Any] = ()) -> sa.CursorResult[*tuple[Any, ...]]:
        return self.connection.run(statement, values)

    @staticmethod
    def name_fault(name: str) -> str | None:
        """Why the database would refuse or change this name of a table or column."""
        return "holds a NUL character" if VALUE in name else None

    @staticmethod
    def folded(name: str) -> str:
        """The same for two names that the database does not tell apart."""
        return name.lower()

    def reflected(self, name: str) -> str:
        """The name under which `columns` lists a column that was created under this one."""
        dialect = self.connection.engine.dialect
        if not dialect.requires_name_normalize:
            return name
        return dialect.normalize_name(dialect.denormalize_name(name))

    def start(self) -> None:
        """Set up the session for writing."""

    def refuse_obstacles(self, mode: str, ours: bool) -> None:
        """Raise ConfigError for what would fail such a load. Call `describe` first."""

    def prepare(self) -> None:
        """Remove the obstacles that `refuse_obstacles` let pass in the job's own table."""

    def begin(self, is_whole_load: bool = False) -> None:
        """Open a transaction."""

    def columns(self) -> dict[str, TableColumn]:
        dialect, unknown = self.connection.engine.dialect, sa.types.NullType
        return {
            column["name"]: TableColumn(
                "" if isinstance(column["type"], unknown) else column["type"].compile(dialect),
                column["nullable"],
                column["default"] is not None or column.get("autoincrement") is True,
                "computed" in column,
            )
            for column in sa.inspect(self.connection.alchemy).get_columns(self.name, self.schema)
        }

    def describe(self) -> TableInfo | None:
        inspector, place = sa.inspect(self.connection.alchemy), (self.name, self.schema)
        if not inspector.has_table(*place):
            return None
        unique = [set(inspector.get_pk_constraint(*place)["constrained_columns"])]
        unique += [
            set(filter(None, index["column_names"]))
            for index in inspector.get_indexes(*place)
            if index["unique"]
        ]
        unique += [
            set(key["column_names"]) for key in _listed(inspector.get_unique_constraints, place)
        ]
        checks = [check["name"] or "" for check in _listed(inspector.get_check_constraints, place)]
        cascades = [
            other
            for (_, other), keys in inspector.get_multi_foreign_keys(self.schema).items()
            for key in keys
            if self.folded(key["referred_table"]) == self.folded(self.name)
            and key.get("options", {}).get("ondelete", "").upper().startswith(("CASCADE", "SET"))
        ]
        return TableInfo(self.columns(), unique, checks, cascades_to=cascades)

    def type_name(self, wanted: ColumnType, keys: int = 0) -> str:
        """The type to create a column with. `keys` counts the key's columns, if it is one."""
        portable = _PORTABLE_TYPES.get(wanted.kind)
        if wanted.is_decimal_within(DECIMAL_DIGITS):
            portable = sa.Numeric(DECIMAL_DIGITS, wanted.scale)
        # Times go as text, since each database keeps another number of digits.
        text = sa.Unicode(_KEY_CHARACTERS) if keys else sa.UnicodeText()
        return (portable or text).compile(self.connection.engine.dialect)

    def read_type(self, declared: str, ours: bool) -> ColumnType:
        """What a column holds. `ours` says that this job made the table."""
        return read_type_name(declared)

    def create(self, columns: Mapping[str, str], key: Sequence[str], check: str | None) -> None:
        """`columns` gives type names, and `check` names a constraint that always holds."""
        parts = [
            self._column_sql(name, declared, name in key) for name, declared in columns.items()
        ]
        parts += [f"PRIMARY KEY ({self.listed(key)})"] if key else []
        parts += [f"CONSTRAINT {check} CHECK (1 = 1)"] if check else []
        self.run(f"CREATE TABLE {self.sql} ({', '.join(parts)}){self._table_options()}")

    def add_column(self, name: str, declared: str) -> None:
        self.run(f"ALTER TABLE {self.sql} ADD {self._column_sql(name, declared)}")

    def add_unique_key(self, name: str, key: Sequence[str]) -> None:
        self.run(f"CREATE UNIQUE INDEX {name} ON {self.sql} ({self.listed(key)})")

    def retype(self, name: str, old: TableColumn, declared: str) -> bool:
        """Change a column's type and keep its values. False if something depends on the type."""
        raise NotImplementedError

    def spell_as_text(self, name: str, kind: str) -> None:
        """After a `retype` to text, spell the old values as later ones of this kind will be."""
        column = self.quote(name)
        if kind == "bool":
            text, old = f"CASE {column} WHEN '1' THEN 'true' ELSE 'false' END", "_"
        elif kind == "int":  # they may have been kept as floats
            text, old = f"SUBSTR({column}, 1, LENGTH({column}) - 2)", "%.0"
        elif kind in ("datetime", "instant"):
            text, old = f"REPLACE(REPLACE({column}, ' ', 'T'), '.000000', '')", "____-__-__ __:%"
            if kind == "instant":  # PostgreSQL ends it with +00, and the others with nothing
                bare = f"REPLACE(REPLACE({text}, '+00:00', ''), '+00', '')"
                text = self._concatenation.format(bare, "'+00:00'")
        else:
            return
        is_old = f"{column} LIKE '{old}' AND {column} NOT LIKE '% BC'"
        self.run(f"UPDATE {self.sql} SET {column} = {text} WHERE {is_old}")

    def require(self, name: str, old: TableColumn, is_required: bool) -> None:
        """Make a column NOT NULL, or let it be null."""
        change = f"{'SET' if is_required else 'DROP'} NOT NULL"
        self.run(f"ALTER TABLE {self.sql} ALTER COLUMN {self.quote(name)} {change}")

    def has_values(self, column: str | None = None) -> bool:
        """Whether there is any row, or any with a value in `column`."""
        where = f" WHERE {self.quote(column)} IS NOT NULL" if column else ""
        limit = self.connection.dialect.limit.format(1)
        with self.run(f"SELECT 1 FROM {self.sql}{where}{limit}") as rows:
            return rows.first() is not None

    def extremes(self, column: str) -> tuple[int, int]:
        quoted = self.quote(column)
        low, high = self.run(f"SELECT MIN({quoted}), MAX({quoted}) FROM {self.sql}").one()
        return low or 0, high or 0

    def empty(self) -> None:
        # TRUNCATE would block readers, or commit.
        self.run(f"DELETE FROM {self.sql}")
        if self._may_keep_rows and self.has_values():
            raise self._cannot_empty()

    def parameters(self, column: pl.Series, type_: ColumnType) -> list[Any]:
        """Fitted values as the driver takes them."""
        return self._parameters(as_rounded(column, type_), type_)

    def oversized(self, rows: pl.DataFrame, types: Sequence[ColumnType]) -> pl.Series:
        """With `packet_bytes`: which of these rows no statement can hold."""
        raise NotImplementedError

    def encode(self, rows: pl.DataFrame, types: Sequence[ColumnType]) -> EncodedRows:
        """The work that needs no connection."""
        return EncodedRows(rows, types, self._row_by_row(rows, types))

    def insert(self, batch: EncodedRows) -> None:
        """Store every row, or raise. So do `upsert` and `update_or_insert`."""
        statement = self._insert_sql(batch.rows.columns)
        for row in batch.encoded:
            self._expect(self.run(statement, row).rowcount, 1)

    def upsert(self, batch: EncodedRows, key: Sequence[str]) -> None:
        self.update_or_insert(batch, key)

    def update_or_insert(self, batch: EncodedRows, key: Sequence[str]) -> None:
        """An upsert that asks no more columns of a row that exists than it brings."""
        names = batch.rows.columns
        changed = [name for name in names if name not in key] or key
        assignments = ", ".join(f"{self.quote(name)} = {VALUE}" for name in changed)
        same_key = " AND ".join(self._equals(name, batch.types[names.index(name)]) for name in key)
        update, insert = (
            f"UPDATE{self._on_conflict} {self.sql} SET {assignments} WHERE {same_key}",
            self._insert_sql(names),
        )
        for row in self._row_by_row(batch.rows, batch.types):
            cells = dict(zip(names, row, strict=True))
            if self._count(same_key, [cells[name] for name in key]):
                result = self.run(update, [cells[name] for name in (*changed, *key)])
            else:
                result = self.run(insert, row)
            self._expect(result.rowcount, 1)

    def delete(self, keys: pl.DataFrame, types: Sequence[ColumnType]) -> bool:
        """Remove the rows of all the keys, or raise. False if the table has none of them."""
        condition, values = self._with_keys(keys, types)
        if not (present := self._count(condition, values)):
            return False
        if present != keys.height > 1:
            raise RowsLeftOut("some of the rows are not there")
        self.run(f"DELETE FROM {self._only}{self.sql} WHERE {condition}", values)
        if self._may_keep_rows and self._count(condition, values):
            raise RowsLeftOut("a trigger, rule or policy of the table kept the row")
        return True

    def has_own_equality(self, type_: ColumnType) -> bool:
        """Whether only the database can tell which values are equal, as `1 day` and `24 hours`."""
        return False

    def stored_keys(self, keys: pl.DataFrame, types: Sequence[ColumnType]) -> list[str | None]:
        """For a key with its own equality: a text for each key's row, or None if it has none."""
        raise NotImplementedError

    def has_row_with_both(self, keys: pl.DataFrame, types: Sequence[ColumnType]) -> bool:
        """Whether the database takes these two keys for that of one row."""
        return bool(self._count(*self._with_both(keys, types)))

    def respell(self, keys: pl.DataFrame, types: Sequence[ColumnType]) -> None:
        """Give the row of the first key the second's spelling."""
        condition, values = self._with_both(keys, types)
        changes = ", ".join(f"{self.quote(name)} = {VALUE}" for name in keys.columns)
        (new,) = self._row_by_row(keys[1:], types)
        self.run(f"UPDATE {self.sql} SET {changes} WHERE {condition}", [*new, *values])

    def is_about_a_row(self, error: BaseException) -> bool:
        """Whether the driver's error blames the values of a row, and not the table or server."""
        driver = self.connection.engine.dialect.loaded_dbapi
        is_typed = isinstance(error, driver.IntegrityError | driver.DataError)
        return is_typed or matches(self.connection.dialect.bad_row, error)

    def explain(self, error: BaseException) -> str | None:
        """The reason for a refusal, where the driver's own message would mislead."""
        return None

    def _parameters(self, column: pl.Series, type_: ColumnType) -> list[Any]:
        if column.dtype == pl.String and type_.kind in ("decimal", "time"):
            return [values.decode(type_.kind, text) for text in column]
        return column.to_list()

    def _with_keys(self, keys: pl.DataFrame, types: Sequence[ColumnType]) -> tuple[str, list[Any]]:
        tests = list(map(self._equals, keys.columns, types))
        values = [
            value
            for row in self._row_by_row(keys, types)
            for value, test in zip(row, tests, strict=True)
            for _ in range(test.count(VALUE))
        ]
        if tests == [f"{(name := self.quote(keys.columns[0]))} = {VALUE}"]:
            return f"{name} IN ({', '.join(VALUE * keys.height)})", values
        return " OR ".join([f"({' AND '.join(tests)})"] * keys.height), values

    def _with_both(self, keys: pl.DataFrame, types: Sequence[ColumnType]) -> tuple[str, list[Any]]:
        """The row of the first key, if its columns' collations take the second for it too."""
        old, values = self._with_keys(keys[:1], types)
        (new,) = self._row_by_row(keys[1:], types)
        tests = [f"{self.quote(name)} = {VALUE}" for name in keys.columns]
        return " AND ".join([old, *tests]), [*values, *new]

    def _count(self, condition: str, values: Sequence[Any]) -> int:
        query = f"SELECT COUNT(*) FROM {self._only}{self.sql} WHERE {condition}"
        return int(self.run(query, values).scalar_one())

    def _expect(self, stored: int, sent: int) -> None:
        if 0 <= stored < sent:  # a driver that cannot count says -1
            raise RowsLeftOut("a trigger, rule or policy of the table left the row out")

    def _cannot_empty(self) -> ConfigError:
        return ConfigError(
            f"A trigger, rule or policy keeps rows of {self.sql} from being deleted, so a replace "
            "would add to them. Let the account delete them, or use --mode upsert."
        )

    def _not_a_table(self) -> ConfigError:
        return ConfigError(f"--table names {self.sql}, which is not a table.")

    def _column_sql(self, name: str, declared: str, required: bool = False) -> str:
        return f"{self.quote(name)} {declared}{' NOT NULL' if required else ''}"

    def _table_options(self) -> str:
        return ""

    def _equals(self, name: str, type_: ColumnType) -> str:
        return f"{self.quote(name)} = {VALUE}"

    def _insert_into(self, names: Sequence[str]) -> str:
        return f"INSERT{self._on_conflict} INTO {self.sql} ({self.listed(names)})"

    def _insert_sql(self, names: Sequence[str]) -> str:
        return f"{self._insert_into(names)} VALUES ({', '.join(VALUE * len(names))})"

    def _row_by_row(self, rows: pl.DataFrame, types: Sequence[ColumnType]) -> list[Any]:
        return list(zip(*map(self.parameters, rows, types), strict=True))


def as_rounded(column: pl.Series, type_: ColumnType) -> pl.Series:
    """Floats as a column of 32 bits holds them, since there 0.1 does not equal 0.1.

    From their digits: by way of a double, 7.038531e-26 would be rounded twice.
    """
    if type_.size != 32 or column.dtype != pl.Float64:
        return column
    return column.cast(pl.String).cast(pl.Float32).cast(pl.Float64)


def _listed(ask: Callable[..., Sequence[Any]], place: tuple[str, str | None]) -> Sequence[Any]:
    try:
        return ask(*place)
    except NotImplementedError:
        return ()
