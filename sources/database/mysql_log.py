"""The binary log of MySQL and MariaDB. Nothing is made on the server, and no log is held back."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

import pymysql
import sqlalchemy as sa
from pymysql.constants import ER
from pymysqlreplication import BinLogStreamReader

from dataloader.errors import ConfigError, LoadError
from dataloader.sql import VALUE
from dataloader.sql.reader import QueryReader, ResultColumn, Selection

from . import change_log
from .background import in_background
from .binlog import CODECS, EVENTS, Cascade, Decoder, Followed, KeyColumn, Place
from .change_log import DatabaseLog, Position, new_position, refuse_without, wait_until
from .changed_keys import Key

log = logging.getLogger(__name__)
# The library warns of settings that are checked here, and of a new connection that is refused.
logging.getLogger("pymysqlreplication").setLevel(logging.ERROR)

_NEEDED = {
    "binlog_format": "ROW",
    "binlog_row_metadata": "FULL",
    "binlog_transaction_compression": "OFF",
    "log_bin_compress": "OFF",
}
_OTHER_SETTINGS = ("log_bin", "log_slave_updates", "server_id", "innodb_native_foreign_keys")
_SETTINGS = f"SHOW GLOBAL VARIABLES WHERE Variable_name IN {(*_NEEDED, *_OTHER_SETTINGS)}"
# Other engines, and MariaDB's versioned tables, change in ways that the log does not show.
_PLAIN_TABLES = f"""
    SELECT table_name FROM information_schema.tables
    WHERE table_schema = {VALUE} AND table_type = 'BASE TABLE' AND engine = 'InnoDB'
"""
_KEY_COLUMNS = f"""
    SELECT table_name, column_name, column_type, character_set_name
    FROM information_schema.columns WHERE table_schema = {VALUE} AND column_key = 'PRI'
"""
_UNCOMMITTED = "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'"
_ACTIONS = ("CASCADE", "SET NULL", "SET DEFAULT")
_LOG_IS_GONE = 1236
_NO_RIGHT = (ER.SPECIFIC_ACCESS_DENIED_ERROR, ER.ACCESS_DENIED_ERROR)


class _BrokenLogError(LoadError):
    """The changes since the saved position cannot be had."""


class MysqlLog(DatabaseLog):
    keys_per_query = 5000  # for many more, the server gives up on the index

    def selection(
        self, table: str, reader: QueryReader, key: Sequence[ResultColumn], page: list[Key]
    ) -> Selection:
        [followed] = (one for one in self._followed if one.label == table)
        rows = ",".join(f"({','.join(map(_literal, key, followed.key, cells))})" for cells in page)
        return Selection(reader.columns, f"({', '.join(map(reader.reference, key))}) IN ({rows})")

    def _open(self, saved: Position | None) -> Position:
        self._is_mariadb = "MariaDB" in self._connection.driver.get_server_info()
        settings = dict(self._rows(_SETTINGS))
        self._check(settings)
        own = self._engine.dialect.default_schema_name or ""
        places = {label: (one.schema or own, one.name) for label, one in self._tables.items()}
        self._followed = self._describe(places)
        self._cascades: list[Cascade] = []
        if settings.get("innodb_native_foreign_keys") != "OFF":  # since 9.6, MySQL logs cascades
            self._followed = list(filter(self._finds_cascades, self._followed))
        self._definitions = {one.label: "" for one in self._followed}
        file, offset = self._committed_end({schema for schema, _ in places.values()})
        origin = f"{settings['server_id']} {file.rpartition('.')[0]}"
        self._last = new_position(origin, _number(file, offset), [file, None])
        if saved and saved.server == origin and saved.number <= self._last.number:
            return saved
        if saved:
            log.warning("The server has another binary log now, so every table is read.")
        return self._last

    def _read(self) -> tuple[Position, bool]:
        try:
            return in_background(self._read_events)
        except _BrokenLogError as error:
            if self._start is self._last:
                raise
            log.warning("%s So every table is read.", error)
        self._start = self._last
        return self._read()

    def _read_events(self) -> tuple[Position, bool]:
        start, end = self._start, self._last.number
        decoder = Decoder(self._followed, self._cascades, self.keys)
        (file, made), number, is_cut = start.detail, start.number, False
        try:
            with closing(self._stream(file, start.number % 2**32)) as stream:
                for event in stream:
                    at = _number(stream.log_file, stream.log_pos)
                    if at > end:
                        break
                    if decoder.begins_file(event):
                        # After a reset of the log, the same names are used again.
                        if stream.log_file == file and made not in (None, event.timestamp):
                            raise _BrokenLogError("The binary log was reset.")
                        file, made = stream.log_file, event.timestamp
                    # Offsets start again at 4 GB, so a checkpoint needs one that has grown.
                    is_boundary = decoder.feed(event) and number < at < end
                    number = max(number, at)
                    if is_cut := is_boundary and decoder.count >= change_log.CHANGES_PER_CHECKPOINT:
                        break
                if not is_cut and _number(stream.log_file, stream.log_pos) < end:
                    raise LoadError("The server broke off its binary log. Running again is safe.")
        except pymysql.Error as error:
            if error.args[0] in _NO_RIGHT:
                refuse_without([self._grant()])
            if error.args[0] != _LOG_IS_GONE:
                raise
            raise _BrokenLogError(f"The binary log cannot be read on: {error.args[1]}.") from error
        except LoadError:
            raise
        except Exception as error:  # the library has no class for an event that it cannot read
            raise _BrokenLogError(f"The binary log has an unreadable event: {error!r}.") from error
        decoder.flush()
        return start._replace(number=number if is_cut else end, detail=[file, made]), is_cut

    def _stream(self, file: str, offset: int) -> Any:
        _, given = self._engine.dialect.create_connect_args(self._engine.url)
        allowed = iter(range(2))

        def connect(**own: Any) -> Any:
            # The library would go on in the middle of a transaction, and skip rows.
            if next(allowed, None) is None:
                raise LoadError("The connection to the binary log was lost. Running again is safe.")
            own.pop("db", None)
            return pymysql.connect(**{**own, **given})

        tables = {one.place[1] for one in self._followed} | {c.parent[1] for c in self._cascades}
        return BinLogStreamReader(
            {},
            server_id=0,  # no replica has it, so none is thrown out
            pymysql_wrapper=connect,
            log_file=file,
            log_pos=offset,
            resume_stream=True,
            only_events=EVENTS,
            filter_non_implemented_events=False,
            only_tables=tables | set(map(str.lower, tables)),
            enable_logging=False,
        )

    def _check(self, settings: dict[str, str]) -> None:
        if "binlog_row_metadata" not in settings:
            raise ConfigError("--change-log needs MySQL 8 or MariaDB 10.5. Use --changed-only.")
        restart = "# add to the server's settings file, and restart: {}".format
        missing = [] if settings["log_bin"] == "ON" else [restart("log_bin")]
        is_replica = ("Slave_running", "ON") in self._rows("SHOW STATUS LIKE 'Slave_running'")
        if settings.get("log_slave_updates") == "OFF" and (is_replica or not self._is_mariadb):
            missing.append(restart("log_slave_updates"))
        for name, value in _NEEDED.items():
            if settings.get(name, value) != value:
                for_good = f"SET GLOBAL {name} = {value}; # and in the server's settings file"
                missing.append(for_good if self._is_mariadb else f"SET PERSIST {name} = {value};")
        try:
            self._status()
        except sa.exc.DBAPIError as error:
            if error.orig and error.orig.args[0] not in _NO_RIGHT:
                raise
            missing.append(self._grant())
        refuse_without(missing)

    def _grant(self) -> str:
        name, _, host = self._rows("SELECT CURRENT_USER()")[0][0].rpartition("@")
        account = "@".join(map(self._connection.quote, (name, host)))
        return f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account};"

    def _status(self) -> Sequence[Any]:
        is_old = self._is_mariadb or (self._engine.dialect.server_version_info or ()) < (8, 2)
        return self._rows("SHOW MASTER STATUS" if is_old else "SHOW BINARY LOG STATUS")

    def _committed_end(self, schemas: set[str]) -> tuple[str, int]:
        """A transaction is logged before a query can see it, and may wait for a replica between."""
        [(file, offset, only, ignored, *_)] = self._status()
        for schema in schemas:
            if schema not in only.split(",") if only else schema in ignored.split(","):
                raise ConfigError(
                    f"The binary log leaves out the database {schema}. Change the server's "
                    "binlog_do_db or binlog_ignore_db, or use --changed-only."
                )
        if self._is_mariadb:
            self._rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self._rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            status = dict(self._rows("SHOW STATUS LIKE 'Binlog_snapshot_%'"))
            self._rows("COMMIT")
            return status["Binlog_snapshot_file"], int(status["Binlog_snapshot_position"])
        owned = re.sub(r"#\d+", "", self._rows("SELECT @@GLOBAL.gtid_owned")[0][0] or "")
        are_committed = f"SELECT GTID_SUBSET({VALUE}, @@GLOBAL.gtid_executed)"
        wait_until(lambda: self._rows(are_committed, owned)[0][0], "logged commits to show")
        wait_until(
            lambda: not int(self._rows(_UNCOMMITTED)[0][1]),
            "a moment without a commit under way, which gtid_mode = ON would spare",
        )
        return file, int(offset)

    def _describe(self, places: dict[str, Place]) -> list[Followed]:
        plain, types = set(), {}
        for schema in {schema for schema, _ in places.values()}:
            plain |= {(schema, name) for (name,) in self._rows(_PLAIN_TABLES, schema)}
            for table, name, *type_ in self._rows(_KEY_COLUMNS, schema):
                types[schema, table, name] = KeyColumn(name, *type_)
        return [
            Followed(label, place, [types[(*place, name)] for name in key])
            for label, place in places.items()
            if place in plain and (key := self._tables[label].key)
        ]

    def _finds_cascades(self, table: Followed) -> bool:
        """Note each change of another table that may cascade to it. They may all be readable."""
        if not self._cascades:
            self._inspector = sa.inspect(self._connection.alchemy)
        own = self._inspector.default_schema_name or ""
        reached = [table.place]
        with suppress(sa.exc.NoSuchTableError, sa.exc.UnreflectableTableError, sa.exc.DBAPIError):
            for schema, name in reached:
                for key in self._inspector.get_foreign_keys(name, schema):
                    options = key.get("options", {})
                    deletes, updates = (
                        options.get(f"on{e}") in _ACTIONS for e in ("delete", "update")
                    )
                    parent = (key["referred_schema"] or schema or own, key["referred_table"])
                    if deletes or updates:
                        columns = key["referred_columns"] if updates else []
                        self._cascades.append(Cascade(parent, deletes, columns, table.label))
                        reached += [parent] * (parent not in reached)
            return True
        return False


def _number(file: str, offset: int) -> int:
    return (int(file.rpartition(".")[2]) << 32) + offset


def _literal(column: ResultColumn, declared: KeyColumn, text: str) -> str:
    if column.kind in ("int", "decimal"):  # as text, a large number would be compared as a double
        return text
    if column.kind == "bytes":
        return f"X'{text[2:]}'"
    if column.kind == "text" and declared.charset:  # in a list of rows, MariaDB converts none
        return f"_{declared.charset} X'{text.encode(CODECS[declared.charset]).hex()}'"
    return f"'{text}'"  # a time or a UUID
