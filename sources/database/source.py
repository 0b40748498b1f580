"""The database source: its options, and the order of its steps."""

from __future__ import annotations

import logging
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from dataloader.errors import ConfigError
from dataloader.plugins.source import DataSource, job_id
from dataloader.sql.dialects import dialect_of
from dataloader.sql.query import SqlQuery, is_wildcard, parse_query

from ..lookback import LookBack

if TYPE_CHECKING:
    import polars as pl

    from dataloader.frames import Chunk
    from dataloader.frames.schema import Schema
    from dataloader.plugins.streams import Index, Stream
    from dataloader.sql.catalog import ListedTable
    from dataloader.sql.reader import ResultColumn, Selection
    from dataloader.sql.snapshots import Readers

    from .background import BackgroundRead
    from .change_log import DatabaseLog
    from .cursor import CursorColumn
    from .tables import Tables

log = logging.getLogger(__name__)

_LOGS = {"postgresql": "postgresql_log:PostgresqlLog", "mysql": "mysql_log:MysqlLog"}


class DatabaseSource(DataSource):
    """Tables or a query of PostgreSQL, MySQL, MariaDB, SQLite or another SQL database."""

    job_id_covers_options = True
    lists_ids_cheaply = True
    reads_streams_at_once = True

    _session: BackgroundRead | None = None
    _cursor: CursorColumn | None = None
    _primary_key: Sequence[str] = ()
    _schema: Schema
    _tables: Tables | None = None
    """Where this source stands for several tables, each of which has a source of its own."""
    _readers: Readers | None = None
    _log: DatabaseLog | None = None
    _reads_changes = False

    @property
    def has_change_log(self) -> bool:  # type: ignore[override]
        return bool(getattr(self.args, "change_log", False))

    @property
    def has_streams(self) -> bool:  # type: ignore[override]
        given = self.args.input_table
        if not given or self._listed:
            return False
        return not isinstance(given, str) or is_wildcard(given) or self.has_change_log

    @property
    def stream_name(self) -> str | None:  # type: ignore[override]
        given = self.args.input_table
        return re.sub('["`]', "", given) if isinstance(given, str) else None

    def getArguments(self) -> list[dict[str, Any]]:
        return [
            {
                "name": "db_connection",
                "help": "such as postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE",
                "required": True,
                "metavar": "URL",
            },
            {
                "name": "input_table",
                "help": "tables or views to read, or wildcards such as '*' and 'sales.*'",
                "metavar": "[SCHEMA.]NAME",
                "nargs": "+",
                "action": "extend",
                "unwraps_one": True,
            },
            {
                "name": "exclude_tables",
                "help": "tables or wildcards to leave out of several",
                "metavar": "[SCHEMA.]NAME",
                "nargs": "+",
                "action": "extend",
                "affects_rows": False,
            },
            {"name": "input_query", "help": "SELECT statement to read", "metavar": "SQL"},
            {"name": "input_file", "help": "file that holds the statement", "type": "path"},
            {
                "name": "change_log",
                "help": "follow the server's change log, and read only the rows that changed",
                "action": "store_true",
            },
            {
                "name": "incremental_lookback",
                "help": "how late a row may be committed and still be found",
                "type": "duration",
                "default": "2h",
                "affects_rows": False,
            },
        ]

    def getJobId(self) -> str:
        from dataloader.sql.databases import identity

        from .tables import writes_where_it_reads

        reads = self._query.sql.splitlines() if self._query else self.args.input_table
        into = getattr(self.args, "table", None) or "{stream}"
        if not self._query and into == "{stream}" and writes_where_it_reads(self.args):
            raise ConfigError(
                "--destination is the database that is read, so a table would be loaded into "
                "itself. Give --table another name, such as 'copy_{stream}'."
            )
        return job_id(self.getSourceName(), identity(self.args.db_connection), reads)

    def getSourceName(self) -> str:
        from dataloader.sql.databases import parse_url

        if not self._query and self.has_streams:
            return Path(parse_url(self.args.db_connection).database or "tables").stem
        if not self._query:
            return str(self.args.input_table)
        if self.args.input_file:
            return Path(self.args.input_file).stem
        return self._query.first_table or "query"

    def getPrimaryKey(self) -> Sequence[str]:
        if self._listed:
            return self._listed.key
        if not (self._query or self.has_streams):
            self._open()
        return self._primary_key

    def getStreams(self) -> list[Stream]:
        assert self._tables
        return self._tables.streams()

    def openStream(self, stream: Stream) -> DatabaseSource:
        assert self._tables
        source, readers = type(self)(), (self._log and self._log.readers) or self._tables.readers
        # They go into `args`, since a Dask worker gets only those.
        listed = self._tables.listed
        own: dict[str, Any] = {"listed_table": listed[stream.name], "snapshot": readers.name}
        own["has_siblings"] = len(listed) > 1 and not readers.is_one_connection
        source.args = Namespace(**{**vars(self.args), **own, "input_table": stream.name})
        source._readers, source._log = readers, self._log
        return source

    def getChangeLog(self, job: str) -> DatabaseLog:
        url, tables = self.args.db_connection, self._tables.listed if self._tables else {}
        kind: type[DatabaseLog] = resolve_name(f"{__package__}.{_LOGS[self._dialect]}")
        self._log = kind(url, f"dataloader_{job}", tables)
        return self._log

    def readsChanges(self, stored: Mapping[Any, Any]) -> bool:
        table = self.args.input_table
        try:
            if self._log and self._log.covers(table, self._definition, stored.get("log")):
                self._reads_changes = self._log_names_rows() or not self._log.keys.has(table)
        except BaseException:
            self.disconnect()
            raise
        return self._reads_changes

    def getDeletedIds(self) -> Iterable[Chunk]:
        assert self._log
        return self._log.lost_keys(self.args.input_table, self._key_columns)

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        from dataloader.options.declaring import seconds

        from .cursor import CursorColumn
        from .tables import Tables

        if self.has_change_log:
            self._refuse_beside_change_log()
        if self.has_streams:
            self._tables = Tables(self.args)
            return
        session = self._open()
        self._cursor = None
        if self._log and self.has_change_log:
            self.key_value_store["log"] = self._log.place(self.args.input_table, self._definition)
        if inc_column is None:
            return
        column = self._column(inc_column, "--incremental-column")
        if not self._given_id and not self._primary_key:
            raise ConfigError(
                "An incremental load must tell a changed row from a new one, and "
                f"{self._subject} has no primary key. Name the id with --map-id or --key."
            )
        self._cursor = session.call(CursorColumn, session.reader, column)
        mark = self._cursor.read_mark(max_inc_value)
        # UTC is also the default, so it does not prove that the column holds no local times.
        zone = getattr(self.args, "timezone", "UTC")
        self._look_back = LookBack(
            self.key_value_store,
            None if self._note_columns() else mark,
            seconds(self.args.incremental_lookback),
            None if zone == "UTC" else ZoneInfo(zone),
        )

    def disconnect(self) -> None:
        if self._session:
            self._session.close()
            self._session = None
        # A worker has joined the snapshot for itself alone.
        owned = self._tables.readers if self._tables else self.partition and self._readers
        if owned:
            owned.close()

    def getSchema(self) -> Schema:
        self._open()
        return self._schema

    def getIndexes(self) -> list[Index]:
        from dataloader.sql.definitions import indexes

        session = self._open()
        return [] if self._query else session.call(indexes, session.reader)

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        cursor = self._cursor.column if self._cursor else None
        session, table = self._open(), self.args.input_table
        selections: Iterable[Selection] = [self.partition or self._begin_read()]
        if self._log and self._reads_changes:
            pages = self._log.keys.pages(table, self._log.keys_per_query)
            select = partial(self._log.selection, table, session.reader, self._key_columns)
            selections = map(select, pages)
        return session.chunks(session.reader.columns, selections, cursor)

    def getPartitions(self, count: int) -> list[Selection] | None:
        from dataloader.sql.databases import database_file, parse_url

        from .background import key_ranges

        session = self._open()
        # The rows of one id stay together, and so keep their order.
        names = self._given_id or self._primary_key
        if table_key := getattr(self.args, "key", None):  # a table goes by this, not by --map-id
            names = [name for name in names if name in table_key]
        keys = [key for name in names if (key := self._column(name, "The id")).kind == "int"]
        clauses = set(session.reader.query.clauses)
        is_ordered = "order" in clauses and not self._cursor
        cannot_split = not keys or is_ordered or clauses & {"limit", "offset", "fetch", "top"}
        if session.readers.is_one_connection or self._reads_changes:
            return None
        if cannot_split and not self._listed:
            return None
        whole = self._begin_read()
        if self._cursor and not self._cursor.column.is_time:
            self._look_back.record_ceiling(session.call(self._cursor.highest_number))
        count = 1 if self._listed else count  # other tables keep the workers busy too
        parts = [whole]
        if keys:
            parts = session.call(key_ranges, session.reader, whole, keys[0], count)
        session.close()
        url = parse_url(self.args.db_connection)
        if file := database_file(url):  # a worker has a working directory of its own
            self.args.db_connection = url.set(database=file).render_as_string()
        return parts

    def getIds(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        from dataloader.sql.reader import Selection

        self.disconnect()
        ids = Selection([self._column(name, "The id") for name in columns])
        return (chunk.rows for chunk in self._open().chunks(ids.columns, [ids]))

    @cached_property
    def _query(self) -> SqlQuery | None:
        """None where a table is read."""
        from dataloader.formats.text import read_text
        from dataloader.sql.databases import parse_url

        table, text, file = self.args.input_table, self.args.input_query, self.args.input_file
        if bool(table) == bool(text or file):
            raise ConfigError("Give one of --input-table, --input-query and --input-file.")
        if table:
            return None
        if text and file:
            log.warning("Reading the query from %s; --input-query is ignored.", file)
        if file:
            text = re.sub(r"\r\n?", "\n", read_text(file, "--input-file"))
        dialect = dialect_of(parse_url(self.args.db_connection).drivername)
        return parse_query(text, dialect, file or "--input-query")

    @property
    def _listed(self) -> ListedTable | None:
        """The table, where it is one of several."""
        return getattr(self.args, "listed_table", None)

    @property
    def _subject(self) -> str:
        if self._query:
            return f"the query in {self.args.input_file}" if self.args.input_file else "the query"
        return f"the table {self.args.input_table}"

    @property
    def _given_id(self) -> list[str]:
        map_id = getattr(self.args, "map_id", None)
        return [map_id] if map_id else list(getattr(self.args, "key", None) or ())

    @property
    def _dialect(self) -> str:
        from dataloader.sql.databases import parse_url

        return parse_url(self.args.db_connection).get_backend_name()

    @cached_property
    def _key_columns(self) -> list[ResultColumn]:
        return [self._column(name, "The key") for name in self._primary_key]

    @property
    def _definition(self) -> str:
        """A new label of an enum or field of a type changes rows, and no log shows them."""
        self._open()
        columns = [
            (
                name,
                one.native,
                [(each.statement, each.labels) for each in one.definition.user_types],
            )
            for name, one in self._schema.items()
            if one.definition
        ]
        return repr((columns, list(self._primary_key)))

    def _log_names_rows(self) -> bool:
        """A log has only primary keys, and spells a few types unlike a query."""
        key = self._key_columns
        names = {name.strip().casefold() for name in self._given_id or self._primary_key}
        table_key = {name.strip().casefold() for name in getattr(self.args, "key", None) or names}
        is_plain = not any(one.kind == "json" or one.type.native == "money" for one in key)
        if is_plain and names == table_key == {one.name.strip().casefold() for one in key}:
            return True
        log.info("The log does not show the ids of %s, so any change has it read.", self._subject)
        return False

    def _refuse_beside_change_log(self) -> None:
        if self._dialect not in _LOGS:
            raise ConfigError(
                "--change-log reads PostgreSQL, MySQL and MariaDB. For another database, use "
                "--changed-only --delete-missing."
            )
        if self._query:
            raise ConfigError(
                "--change-log follows tables, not a query. Give --input-table, and shape the rows "
                "with --filter and --keep-columns."
            )
        if getattr(self.args, "incremental_column", None):
            raise ConfigError("--change-log needs no --incremental-column. Give only one of them.")

    def _note_columns(self) -> bool:
        """Whether they differ from the last run's. ALTER TABLE changes rows and no cursor."""
        columns = [[column.name, column.kind] for column in self._open().reader.columns]
        types = [type_.native for type_ in self._schema.values() if type_.definition]
        has_changed = self.key_value_store.get("columns", columns) != columns
        has_changed |= self.key_value_store.get("types", types) != types
        if has_changed:
            log.info("The columns of %s have changed, so all rows are read.", self._subject)
        self.key_value_store.update(columns=columns, types=types)
        return bool(has_changed)

    def _begin_read(self) -> Selection:
        from dataloader.sql.reader import Selection

        session = self._open()
        if not self._cursor:
            return Selection(session.reader.columns)
        where, start = self._cursor.condition(self._look_back.start)
        log.info("Reading %s from %s", self._subject, "the beginning" if start is None else start)
        self._look_back.record_read(session.call(session.readers.open_transactions, session.reader))
        # Where an id can repeat, its newest row must come last in a full and a partial read alike.
        id_is_unique = self._given_id in ([], list(self._primary_key))
        order_by = None if id_is_unique else self._cursor.column
        return Selection(session.reader.columns, where, start, order_by)

    def _column(self, name: str, asker: str) -> ResultColumn:
        from dataloader.frames import find_column

        columns = {column.name: column for column in self._open().reader.columns}
        return columns[find_column(name, columns, asker)]

    def _open(self) -> BackgroundRead:
        from dataloader.sql.databases import create_engine
        from dataloader.sql.snapshots import Readers, snapshot

        from .background import BackgroundRead

        if self._session:
            return self._session
        query = self._query
        if not self._readers:
            engine, name = create_engine(self.args.db_connection), vars(self.args).get("snapshot")
            self._readers = snapshot(engine, name) if name else Readers(engine)
        self._session = session = BackgroundRead(self._readers, self._subject)
        if getattr(self.args, "has_siblings", False):  # two tables are on their way at a time
            session.reader.block_bytes = type(session.reader).block_bytes // 2
        if query:
            session.call(session.reader.describe, query)
            self._schema = session.reader.schema()
        else:
            session.call(self._describe_table, session)
        return session

    def _describe_table(self, session: BackgroundRead) -> None:
        from dataloader.sql.definitions import defined_schema

        reader, listed = session.reader, self._listed
        if listed and listed.exists:
            reader.describe_stored(
                listed.schema, listed.name, without_heirs=listed.has_listed_heirs
            )
            self._primary_key = listed.key
        else:
            self._primary_key = reader.describe_table(self.args.input_table)
        session.readers.check(reader)
        self._schema = defined_schema(reader)
