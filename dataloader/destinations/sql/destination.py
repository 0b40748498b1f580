"""What a load may do to an SQL table, and how the table is known again."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import polars as pl
import sqlalchemy as sa

from dataloader.destinations.base import Deleted, Destination, Load, Refusal, Scope
from dataloader.destinations.options import ALLOW_EMPTY, MODE, DestinationOptions
from dataloader.destinations.sql import copying, markers
from dataloader.destinations.sql.indexes import add_indexes, drop_foreign_key, drop_indexes
from dataloader.destinations.sql.reading import TableReader
from dataloader.destinations.sql.writers import TableWriter, TransactionWriter, UpsertWriter
from dataloader.destinations.tabular.modes import (
    Mode,
    choose_mode,
    is_mirror,
    nothing_to_replace_with,
)
from dataloader.errors import ConfigError
from dataloader.formats.sqlite import BUSY_SECONDS
from dataloader.mapping.records import CELLS, Facet
from dataloader.plugins.streams import Index
from dataloader.sql import catalog, databases
from dataloader.sql.dialects import dialect_of
from dataloader.sql.table import SqlTable, TableInfo

_SQLITE_SETTINGS: dict[str, object] = {"isolation_level": None, "check_same_thread": False}
_shared_engine: ContextVar[sa.Engine | None] = ContextVar("shared_engine", default=None)


class SqlDestination(Destination):
    arguments = (MODE, ALLOW_EMPTY)
    takes = "rows"
    reads_back = "records"
    deletes_per_call = 800  # SQLite allows a condition 1,000 terms deep

    _load: Load
    _mode: Mode
    _table: SqlTable
    _writer: TableWriter
    _is_open = False
    _had_rows = False
    _has_written = False
    _is_stream = _lacks_schema = _drops_table = False
    _changed: Sequence[Facet] = ()
    _dropped: Sequence[str] = ()

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        self._database = databases.identity(options.destination or "")
        self._engine = _shared_engine.get() or _create_engine(options.destination or "")
        self.takes_streams_at_once = self._kind.writes_in_parallel
        if not options.table:
            raise ConfigError(f"Name the table in {self._database} with --table.")
        self._opened = ExitStack()

    @property
    def identity(self) -> str:
        return f"table {self.options.table} of {self._database}"

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Connecting costs more than loading a small table."""
        url = self.options.destination or ""
        if "{stream}" in url:
            yield
            return
        engine = _create_engine(url, poolclass=sa.QueuePool, pool_size=0, pool_use_lifo=True)
        before = _shared_engine.set(engine)
        try:
            yield
        finally:
            _shared_engine.reset(before)
            engine.dispose()

    def references(self, tables: Collection[str]) -> dict[str, set[str]]:
        if "{stream}" in (self.options.destination or "") or not self.takes_streams_at_once:
            return {}
        engine = _shared_engine.get() or self._engine
        with self._errors(), closing(databases.Connection(engine)) as connection:
            return catalog.references(connection, tables)

    def follow(self, changed: Sequence[Facet], dropped: Sequence[str]) -> None:
        # Any other table keeps rows that the source has lost, and they keep their columns.
        if self.replaces or self._load.deletes:
            self._changed, self._dropped = changed, dropped

    def add_indexes(self, job: str, indexes: Sequence[Index]) -> Iterator[str]:
        with self._errors():
            table = self._connect(self._engine)
            found = table.describe()
            if found and markers.is_made_by(job, found):
                placed = [
                    replace(one, refers_to=self._named(table.connection, one.refers_to).sql)
                    if one.refers_to
                    else one
                    for one in indexes
                ]
                yield from add_indexes(table, placed)

    def drop_indexes(self, job: str, indexes: Sequence[Index]) -> Iterator[str]:
        with self._errors():
            table = self._connect(self._engine)
            if (found := table.describe()) and markers.is_made_by(job, found):
                yield from drop_indexes(table, indexes)

    def check(self, load: Load) -> str | None:
        self._load, self._is_stream = load, bool(load.stream)
        with self._errors():
            engine = self._engine
            if _is_missing_file(engine):  # connecting would create it
                engine = databases.create_engine("sqlite://", connect_args=_SQLITE_SETTINGS)
            table = self._connect(engine)
            found = table.describe()
            if found and self._is_outdated(found):
                found, self._drops_table = None, True
            ours = found is not None and markers.is_made_by(load.job, found)
            # An account that appends may have no right to read.
            is_known_again = found is not None and (markers.marker_of(found) or found.serial)
            need_not_read = self.options.mode == "append" and is_known_again
            self._had_rows = found is not None and not need_not_read and table.has_values()
            table.connection.rollback()
        self._mode = choose_mode(
            self.options.mode, load, self.identity, exists=found is not None, ours=ours
        )
        self.replaces = self._mode == "replace"
        self.acknowledges_on_commit = self._mode != "upsert"
        self.upserts = self._mode == "upsert" or (
            self.replaces and bool(load.key) and (found is None or any(found.unique))
        )
        # In a table that the job did not make, rows may refer to earlier ones: keep their order.
        may_overlap = self._mode == "upsert" and (found is None or (ours and not self._has_links))
        self.lanes = 2 + table.writes_in_parallel if may_overlap else 1  # one encodes meanwhile
        by_values = found is not None and ours and not markers.is_copy(found)
        columns = found.columns if found else {}
        self._reader = TableReader(table, columns, load.timezone, ours=by_values)
        if found is None:
            return None
        self._refuse_harm(found)
        table.refuse_obstacles(self._mode, ours)
        self.loaded_before = ours or self.stamp() is not None
        if ours and self._mode == "upsert":
            self.own_columns = [
                n for n, one in columns.items() if one.nullable and not one.computed
            ]
        # A job starts again if its table is emptied, unless it appends: that may feed a queue.
        is_kept = self._had_rows or (self._mode == "append" and is_known_again)
        return markers.incarnation_of(found) if is_kept else None

    def check_facets(self, facets: Sequence[Facet]) -> None:
        with self._errors():
            self._new_writer().columns.expect(facets, ())

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        key = key if self._load.key and self._mode != "append" else ()
        with self._errors():
            if not self._is_open:
                if self._table.connection.engine is not self._engine:
                    self.check_facets(facets)
                    self._connect(self._engine)
                if self._drops_table:
                    self._drop_table()
                self._writer = self._opened.enter_context(closing(self._new_writer()))
            self._writer.columns.expect(facets, key)
            if not self._is_open:
                self._make_schema()
                self._writer.columns.follow(self._changed, self._dropped, self._drop_keys_to_table)
            if self._mode == "upsert":
                self._writer.columns.empty_earlier()
            if not self._is_open:
                self._writer.open()
            self._is_open = True

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        if not self._writer.columns.has_columns:
            return [Refusal(index, "the row has no columns") for index in range(records.height)]
        with self._errors():
            refusals = self._writer.write(records[CELLS].struct.unnest())
        self._has_written |= len(refusals) < records.height
        return refusals

    def delete(self, ids: Sequence[str]) -> Deleted:
        columns = self._writer.columns
        if not (columns.key and columns.description):
            return Deleted(absent=range(len(ids)))
        with self._errors():
            return self._writer.delete(ids)

    def id_forms(self, ids: pl.Series) -> pl.Series | None:
        with self._errors():
            return self._writer.id_forms(ids)

    def respell(self, old: str, new: str) -> bool:
        with self._errors():
            return self._writer.respell([old, new])

    def commit(self) -> None:
        if self.replaces and self._had_rows and not (self._has_written or self.options.allow_empty):
            raise nothing_to_replace_with(self.identity)
        with self._errors():
            self._writer.commit()
            self._writer.columns.finish_following()

    def incarnation(self) -> str | None:
        return self._writer.columns.incarnation

    def has_committed(self, run: str) -> bool:
        return self._last_append() == run

    def count(self) -> int | None:
        with self._reading():
            return int(self._table.run(f"SELECT COUNT(*) FROM {self._table.sql}").scalar_one())

    def stamp(self) -> str | None:
        return self._last_append() if self._mode == "append" else None

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        with databases.translated_errors(self._engine, f"Cannot read {self.identity}"):
            yield from self._reader.held(self._engine, scope)

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        return self._reader.as_held(records, scope)

    def close(self) -> None:
        self._opened.close()

    def _connect(self, engine: sa.Engine) -> SqlTable:
        self._opened.close()
        connection = self._opened.enter_context(closing(databases.Connection(engine)))
        self._table = self._named(connection, self.options.table or "")
        if fault := self._table.name_fault(self._table.name):
            raise ConfigError(f"The name {self._table.name!r} {fault}. Give --table another.")
        self._table.start()
        return self._table

    @property
    def _kind(self) -> type[SqlTable]:
        kind: type[SqlTable] = resolve_name(dialect_of(self._engine.url.drivername).table)
        return kind

    @property
    def _has_links(self) -> bool:
        return bool(getattr(self.options, "copy_indexes", False))

    def _named(self, connection: databases.Connection, name: str) -> SqlTable:
        """`a.b` is the table `b` if there is a schema `a`, and otherwise one name.

        For one of several streams, PostgreSQL gets the schema.
        """
        schema, _, rest = name.partition(".")
        spellings = [schema, schema.lower()] if schema and rest else []
        found = next(filter(sa.inspect(connection.alchemy).has_schema, spellings), None)
        if spellings and not found and self._is_stream and connection.dialect.name == "postgresql":
            found, self._lacks_schema = schema, True
        return self._kind(connection, rest, found) if found else self._kind(connection, name)

    def _is_outdated(self, found: TableInfo) -> bool:
        is_own_copy = markers.is_made_by(self._load.job, found) and markers.is_copy(found)
        return self._load.is_redefined and is_mirror(self.options.mode, self._load) and is_own_copy

    def _drop_keys_to_table(self) -> None:
        """The run's end adds the foreign keys again that --copy-indexes has led here."""
        table = self._table
        keys = catalog.keys_to(table.connection, table.schema, table.name)
        for schema, name, key in keys if self._has_links else ():
            child = self._kind(table.connection, name, schema)
            if (found := child.describe()) and markers.marker_of(found):
                drop_foreign_key(child, key)
                self._load.note(f"The foreign key {key} of {child.sql} was dropped for the change.")
        table.connection.commit()

    def _drop_table(self) -> None:
        self._drop_keys_to_table()
        self._table.run(f"DROP TABLE {self._table.sql}")
        self._table.connection.commit()

    def _make_schema(self) -> None:
        if self._lacks_schema:
            copying.make_schema(self._table, self._table.quote(self._table.schema or ""))
            self._table.connection.commit()

    def _new_writer(self) -> TableWriter:
        if self._mode == "upsert":
            return UpsertWriter(self._table, self._load)
        return TransactionWriter(self._table, self._load, self._mode)

    def _last_append(self) -> str | None:
        with self._reading():
            last = markers.AppendLog(self._table, self._load.job).last()
        return last.run if last else None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with databases.translated_errors(self._engine, f"Cannot read {self.identity}"):
            try:
                yield
            finally:
                self._table.connection.rollback()

    def _errors(self) -> AbstractContextManager[None]:
        fixes = dialect_of(self._engine.url.drivername).write_fixes
        return databases.translated_errors(self._engine, f"Cannot write {self.identity}", fixes)

    def _refuse_harm(self, found: TableInfo) -> None:
        if self._mode != "upsert" and not found.atomic:
            raise ConfigError(
                f"A failed {self._mode} could not be undone in {self.identity}, whose storage "
                "engine has no transactions. Change it to InnoDB, or use --mode upsert."
            )
        if self.replaces and found.cascades_to:
            raise ConfigError(
                f"Replacing {self.identity} would also change rows of "
                f"{', '.join(found.cascades_to)}. Use --mode upsert with --delete-missing."
            )


def _create_engine(url: str, **pool: object) -> sa.Engine:
    parsed = databases.parse_url(url)
    if parsed.drivername in ("http", "https"):
        raise ConfigError(
            "--destination is a web address. For a CKAN dataset, put ckan+ before it, and for a "
            "search index, opensearch+. For Squirro, give it to --cluster."
        )
    if parsed.drivername in ("ftp", "ftps", "file"):
        raise ConfigError("For a file, give --destination a path, or an s3:// or sftp:// address.")
    if parsed.get_backend_name() != "sqlite":
        return databases.create_engine(url, **pool)
    if databases.database_file(parsed) is None:
        raise ConfigError("--destination needs a SQLite file: sqlite:///FILE or sqlite:////PATH.")
    patience = {} if "timeout" in parsed.query else {"timeout": BUSY_SECONDS}
    return databases.create_engine(url, connect_args=_SQLITE_SETTINGS | patience, **pool)


def _is_missing_file(engine: sa.Engine) -> bool:
    """Whether connecting would create a SQLite file."""
    path = databases.database_file(engine.url)
    if path is None:
        return False
    if not os.access(os.path.dirname(path), os.W_OK | os.X_OK):
        raise ConfigError(f"Cannot write {path}: its folder does not exist or is not writable.")
    return not os.path.exists(path)
