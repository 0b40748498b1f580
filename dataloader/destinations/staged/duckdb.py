"""A table in a DuckDB file. It gets no primary key, whose index DuckDB would hold in memory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from dataloader import frames
from dataloader.destinations.options import DestinationOptions
from dataloader.destinations.staged.destination import StagedDestination
from dataloader.destinations.staged.stage import Stage, dtype_of
from dataloader.destinations.staged.table import Append, Change, ColumnarTable, Stored, as_arrow
from dataloader.destinations.tabular.modes import job_digest
from dataloader.errors import ConfigError, LoadError
from dataloader.frames.schema import ColumnType
from dataloader.sql import quoted
from dataloader.sql.duckdb.engine import (
    COLUMNS,
    as_read,
    connect,
    duckdb,
    limit_memory,
    read_frames,
    read_type,
    type_name,
)

_APPENDS = "dataloader_v1_appends"
_OF_TABLE = """
    WHERE database_name = current_database()
        AND lower(schema_name) = lower(?) AND lower(table_name) = lower(?)
"""
_TABLES = f"SELECT schema_name, table_name, comment FROM duckdb_tables() {_OF_TABLE}"
_INDEXES = f"SELECT index_name, sql FROM duckdb_indexes() {_OF_TABLE}"


class DuckDbDestination(StagedDestination):
    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        url = re.fullmatch(r"(?i)duckdb:///(?!:memory:)([^?]+)", options.destination or "")
        if not url:
            raise ConfigError(
                "--destination needs a DuckDB file: duckdb:///FILE or duckdb:////PATH."
            )
        self._path = os.path.abspath(unquote(url[1]))
        if not options.table:
            raise ConfigError(f"Name the table in {self._path} with --table.")

    @property
    def identity(self) -> str:
        return f"table {self.options.table} of duckdb:///{self._path}"

    def as_created(self, wanted: ColumnType) -> ColumnType:
        return read_type(type_name(wanted))

    @contextmanager
    def opened(self, *, writes: bool = False) -> Iterator[ColumnarTable]:
        exists = os.path.exists(self._path)
        if not (exists or os.access(os.path.dirname(self._path), os.W_OK | os.X_OK)):
            raise ConfigError(f"Cannot write {self._path}: its folder is missing or not writable.")
        path = self._path if exists or writes else None
        try:
            with closing(connect(path, self._load.retry, writes=writes)) as connection:
                yield _Table(connection, self.options.table, self._load.job, self._load.timezone)
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("\n\n")[0].split())
            doing = "write" if writes else "read"
            raise LoadError(f"Cannot {doing} {self.identity}: {cause}") from error


class _Table(ColumnarTable):
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, name: str, job: str, zone: str
    ) -> None:
        self._connection, self._run = connection, connection.execute
        self._job, self._zone = job_digest(job), zone
        schema, _, rest = name.partition(".")
        self._place = (schema, rest) if schema and rest else ("main", name)
        # A schema may have the name of the file, which is also the database's.
        [(database,)] = self._run("SELECT current_database()").fetchall()
        self._schema = f"{quoted(database)}.{quoted(self._place[0])}"
        self._sql = f"{self._schema}.{quoted(self._place[1])}"
        self._describe()

    def count(self) -> int:
        return int(self._run(f"SELECT count(*) FROM {self._sql}").fetchall()[0][0])

    def scan(self, names: Sequence[str], among: pl.Series | None = None) -> Iterator[pl.DataFrame]:
        assert self.stored
        types, where, values = self.stored.types, "", []
        if among is not None and types[among.name].kind != "bytes":
            listed = f"CAST(? AS {types[among.name].native}[])"
            where = f" WHERE {quoted(among.name)} IN (SELECT unnest({listed}))"
            values = [frames.to_text(among).to_list()]
        selected = ", ".join(as_read(quoted(name), types[name]) for name in names)
        return read_frames(self._connection, f"SELECT {selected} FROM {self._sql}{where}", values)

    def last_append(self) -> Append | None:
        if not self._run(_TABLES, [self._place[0], _APPENDS]).fetchall():
            return None
        query = f"SELECT * EXCLUDE (job) FROM {self._schema}.{_APPENDS} WHERE job = ?"
        return next((Append(*row) for row in self._run(query, [self._job]).fetchall()), None)

    def apply(self, change: Change) -> None:
        self._run("SET SESSION TimeZone = ?", [self._zone])  # for a date that becomes an instant
        # Only one thread can write in order, and rows with a key need none.
        self._run("SET preserve_insertion_order = ?", [change.mode != "upsert"])
        # Wide rows, a user's index and an update all need memory that DuckDB cannot spill.
        for factor in (1, 4, 16, None):
            limit_memory(self._connection, factor)
            try:
                self._run("BEGIN")
                self._define(change)
                self._write(change)
                self._run("COMMIT")
                break
            except duckdb.Error as error:
                with suppress(duckdb.TransactionException):  # a failed commit has ended it
                    self._run("ROLLBACK")
                if not (
                    factor
                    and re.search("(?i)out of memory|could not allocate|pin block", str(error))
                ):
                    raise
        self._describe()

    def _describe(self) -> None:
        self.stored = None
        for *place, comment in self._run(_TABLES, self._place).fetchall():
            types = {
                name: replace(read_type(declared), nullable=nullable or has_default)
                for name, declared, nullable, has_default in self._run(COLUMNS, place).fetchall()
            }
            self.stored = Stored(types, comment or "")

    def _define(self, change: Change) -> None:
        types, alter = change.stage.types, f"ALTER TABLE {self._sql}"
        if change.is_anew or not self.stored:
            columns = ", ".join(f"{quoted(name)} {one.native}" for name, one in types.items())
            self._run(f"CREATE SCHEMA IF NOT EXISTS {self._schema}")
            self._run(f"CREATE {'OR REPLACE ' * change.is_anew}TABLE {self._sql} ({columns})")
            self._run(f"COMMENT ON TABLE {self._sql} IS '{change.marker}'")
            return
        # DuckDB changes no type of a table that has an index.
        retypes = any(self.stored.types.get(name, new) != new for name, new in types.items())
        indexes = self._run(_INDEXES, self._place).fetchall() if retypes else []
        for index, _ in indexes:
            self._run(f"DROP INDEX {self._schema}.{quoted(index)}")
        for name, new in types.items():
            old, column = self.stored.types.get(name), quoted(name)
            if not old:
                self._run(f"{alter} ADD COLUMN {column} {new.native}")
            elif old != new:
                text = "NULL" if change.mode == "replace" else _as_text(column, old)
                self._run(f"{alter} ALTER {column} TYPE {new.native} USING {text}")
        for _, statement in indexes:
            self._run(statement)

    def _write(self, change: Change) -> None:
        stage, table = change.stage, self._sql
        updates = change.mode == "upsert" and self.stored is not None
        # DuckDB holds an update in memory, so a row that can be is deleted and inserted instead.
        merges = updates and not (change.is_ours and stage.sets_every_column)
        same_key = " AND ".join(_same(quoted(name), stage.types[name]) for name in stage.key)
        if change.mode == "replace":
            self._run(f"DELETE FROM {table}")
        elif updates and len(stage):
            keys = self._registered(stage, stage.key, stage.key_frames(only_deleted=merges))
            self._run(f"DELETE FROM {table} AS old USING ({keys}) AS new WHERE {same_key}")
        if stage.count:
            rows = self._registered(stage, stage.columns, stage.rows())
            if merges:
                changed = [quoted(name) for name in stage.columns if name not in stage.key]
                update = ", ".join(f"{name} = new.{name}" for name in changed)
                self._run(
                    f"MERGE INTO {table} AS old USING ({rows}) AS new ON {same_key} "
                    + (f"WHEN MATCHED THEN UPDATE SET {update} " if changed else "")
                    + "WHEN NOT MATCHED THEN INSERT BY NAME"
                )
            else:
                self._run(f"INSERT INTO {table} BY NAME {rows}")
        if change.append:
            appends = f"{self._schema}.{_APPENDS}"
            numbers = ", ".join(f"{quoted(name)} BIGINT" for name in Append._fields)
            self._run(f"CREATE TABLE IF NOT EXISTS {appends} (job TEXT PRIMARY KEY, {numbers})")
            record = [self._job, *change.append]
            self._run(f"INSERT OR REPLACE INTO {appends} VALUES (?, ?, ?, ?)", record)

    def _registered(self, stage: Stage, names: Sequence[str], rows: Iterable[pl.DataFrame]) -> str:
        """A query that gives these rows once, in the table's types."""
        schema = pl.Schema({name: dtype_of(stage.types[name]) for name in names})
        self._connection.register("dataloader_stage", as_arrow(schema, rows).__arrow_c_stream__())
        casts = (f"CAST({quoted(n)} AS {stage.types[n].native}) AS {quoted(n)}" for n in names)
        return f"SELECT {', '.join(casts)} FROM dataloader_stage"


def _same(column: str, type_: ColumnType) -> str:
    """As in a primary key, `a` is not `A`, whatever the column's collation."""
    if type_.kind == "text":
        return f"encode(old.{column}) = encode(new.{column})"
    return f"old.{column} = new.{column}"


def _as_text(column: str, type_: ColumnType) -> str:
    """As `frames.to_text` spells it, so that a widened column still equals its source."""
    if type_.kind == "bytes":
        return f"base64({column})"
    if type_.kind == "float":
        text = f"replace(replace(CAST({column} AS VARCHAR), 'e-0', 'e-'), 'nan', 'NaN')"
        return f"if({text} LIKE '%e-5', CAST(to_json({column}) AS VARCHAR), {text})"
    if type_.kind not in ("datetime", "instant"):
        return f"CAST({column} AS VARCHAR)"
    moment, zone = (
        (f"timezone('UTC', {column})", "+00:00") if type_.kind == "instant" else (column, "")
    )
    return f"replace(strftime({moment}, '%Y-%m-%dT%H:%M:%S.%f{zone}'), '.000000', '')"
