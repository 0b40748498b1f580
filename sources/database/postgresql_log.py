"""PostgreSQL's change log: a publication and a replication slot, both named after the job.

The slot is read with SQL, which confirms nothing. A replication connection would confirm idle
stretches by itself, also in a dry run.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import orjson

from dataloader.errors import ConfigError, LoadError
from dataloader.plugins.change_log import MUCH_LOG
from dataloader.sql import VALUE
from dataloader.sql.reader import QueryReader, ResultColumn, Selection
from dataloader.sql.snapshots import Readers
from dataloader.values import to_json

from . import change_log
from .background import BackgroundRead
from .change_log import DatabaseLog, Position, new_position, refuse_without, wait_until
from .changed_keys import Key
from .pgoutput import Decoder, Published

log = logging.getLogger(__name__)

_COPY_HEADER_BYTES, _LENGTHS_BYTES = 19, 6
_FED_BYTES = 1 << 20
_OPTIONS = "publish = 'insert, update, delete, truncate', publish_via_partition_root = true"
_SERVER = """
    SELECT current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS is_standby,
        quote_ident(current_user) AS account, rolsuper OR rolreplication AS may_replicate,
        has_database_privilege(current_database(), 'CREATE') AS may_publish,
        current_setting('max_replication_slots')::int AS most_slots,
        (SELECT count(*) FROM pg_replication_slots) AS slots,
        (pg_control_system()).system_identifier AS system
    FROM pg_roles WHERE rolname = current_user
"""
_PUBLICATION = f"""
    SELECT oid || ' ' || xmin AS version, pg_has_role(pubowner, 'USAGE') AS is_own,
        pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot AS is_complete,
        ARRAY (SELECT prrelid::regclass::text FROM pg_publication_rel WHERE prpubid = own.oid)
            AS members
    FROM pg_publication own WHERE pubname = {VALUE}
"""
_SLOT = f"""
    SELECT active, wal_status = 'lost' AS is_lost, confirmed_flush_lsn - '0/0' AS confirmed,
        restart_lsn - '0/0' AS oldest, pg_current_wal_lsn() - restart_lsn AS held
    FROM pg_replication_slots WHERE slot_name = {VALUE}
"""
# Publishing a table without a replica identity makes its updates and deletes fail. A view, a table
# with heirs and one with row security can change without a trace in the log. Since PostgreSQL 18
# they also fail where the identity has a generated column.
_TABLES = f"""
    WITH published AS MATERIALIZED (
        SELECT schemaname, tablename FROM pg_publication_tables one
        WHERE pubname = {VALUE} AND to_jsonb(one) ->> 'rowfilter' IS NULL
    )
    SELECT label, own.oid, own.oid::regclass::text AS name, tree.*,
        pg_has_role(own.relowner, 'USAGE') AS is_own,
        has_table_privilege(own.oid, 'SELECT') AS may_read,
        (nspname, own.relname) IN (TABLE published) AS is_published,
        NOT row_security_active(own.oid) AND (own.relkind = 'p' OR NOT EXISTS (
            SELECT FROM pg_inherits WHERE inhparent = own.oid
        )) AS shows_changes,
        (
            SELECT json_object_agg(attname, atttypid::bigint) FROM pg_attribute
            WHERE attrelid = own.oid AND attname = ANY(key) AND attgenerated = ''
        ) AS key_types,
        concat_ws(' ', own.oid, (
            SELECT member.oid FROM pg_publication_rel member
            JOIN pg_publication ON pg_publication.oid = prpubid
            WHERE pubname = {VALUE} AND prrelid = own.oid
        )) AS membership,
        concat_ws(' ', tree.files, ARRAY (
            SELECT attnum FROM pg_attribute WHERE attrelid = own.oid AND NOT attisdropped
                AND attnum > 0 ORDER BY 1
        )) AS definition
    FROM json_to_recordset({VALUE}) AS given (label text, schema text, name text, key name[])
    JOIN pg_namespace ON nspname = coalesce(schema, current_schema())
    JOIN pg_class own ON relnamespace = pg_namespace.oid AND relname = given.name,
    LATERAL (
        SELECT array_agg(part.oid::bigint) AS parts,
            string_agg(
                concat_ws(':', part.oid, relfilenode, link.xmin), ' ' ORDER BY part.oid
            ) AS files,
            bool_and(relkind IN ('r', 'p') AND relpersistence = 'p' AND (
                relreplident = 'f' AND cardinality(generated) = 0 OR EXISTS (
                    SELECT FROM pg_index
                    WHERE indrelid = part.oid AND indimmediate AND indisvalid
                        AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END
                        AND NOT generated && (indkey::int2[])[:indnkeyatts - 1]
                        AND key <@ ARRAY (
                            SELECT attname FROM pg_attribute WHERE attrelid = part.oid
                                AND attnum = ANY((indkey::int2[])[:indnkeyatts - 1])
                        )
                )
            )) AS has_identity
        FROM (SELECT relid::oid FROM pg_partition_tree(own.oid) UNION SELECT own.oid) ids (id)
        JOIN pg_class part ON part.oid = id LEFT JOIN pg_inherits link ON inhrelid = id,
        LATERAL (SELECT ARRAY (
            SELECT attnum FROM pg_attribute WHERE attrelid = id AND attgenerated <> ''
                AND NOT attisdropped AND current_setting('server_version_num')::int >= 180000
        )) unpublished (generated)
    ) tree
"""
_WRITERS = f"""
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = ANY({VALUE}::oid[]) AND mode = 'RowExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_LEFT_BEHIND = f"""
    SELECT slot_name, pg_size_pretty(pg_current_wal_lsn() - restart_lsn) FROM pg_replication_slots
    WHERE slot_name ~ '^dataloader_' AND slot_name <> {VALUE} AND NOT active
        AND database = current_database() AND restart_lsn IS NOT NULL
        AND pg_current_wal_lsn() - confirmed_flush_lsn >= {VALUE}
"""
_END = "SELECT pg_current_wal_flush_lsn() - '0/0'"


class PostgresqlLog(DatabaseLog):
    is_held = True
    keys_per_query = 20_000
    _has_published = False
    _confirmed_before = 2**64
    """By earlier runs. Until that is known, all counts as theirs."""

    def acknowledge(self, position: Position) -> None:
        with self._working("Cannot confirm the change log's position"):
            self._advance(position.number)

    def held_bytes(self) -> int | None:
        with self._working():
            slot = self._slot()
        return int(slot.held or 0) if slot else None

    def overdue_bytes(self) -> int:
        with self._working():
            slot = self._slot()
        if not (slot and slot.held and slot.confirmed):
            return 0
        just_confirmed = slot.confirmed - max(slot.oldest, self._confirmed_before)
        return int(slot.held - max(just_confirmed, 0))

    def remove(self, *, wholly: bool) -> None:
        with self._working("Cannot remove the job's replication slot"):
            if self._idle_slot():
                self._rows(f"SELECT pg_drop_replication_slot({VALUE})", self._name)
            if (publication := self._publication()) and (wholly or self._has_published):
                self._run_or_ask(f"DROP PUBLICATION {self._name};", publication.is_own)

    def selection(
        self, table: str, reader: QueryReader, key: Sequence[ResultColumn], page: list[Key]
    ) -> Selection:
        # The planner takes the function for a few rows, and so looks each up in the index.
        types = reader.schema()
        cells = (f"(wanted.key ->> {at})::{types[one.name].native}" for at, one in enumerate(key))
        wanted = f"SELECT {', '.join(cells)} FROM jsonb_array_elements({VALUE}) wanted(key)"
        where = f"({', '.join(map(reader.reference, key))}) IN ({wanted})"
        return Selection(reader.columns, where, orjson.dumps(page).decode())

    def _open(self, saved: Position | None) -> Position:
        if self._engine.dialect.server_version_info < (13,):  # type: ignore[operator]
            raise ConfigError("--change-log needs PostgreSQL 13 or later. Use --changed-only.")
        self._rows(
            f"SET lock_timeout = '{change_log.WAIT_SECONDS}s'; SET statement_timeout = 0; "
            "SET jit = off"
        )
        [server] = self._rows(_SERVER)
        if server.is_standby:
            raise ConfigError("--change-log cannot read a standby. Connect to the primary server.")
        slot, publication, tables = self._idle_slot(), self._publication(), self._describe()
        self._confirmed_before = (slot and slot.confirmed) or 0
        refuse_without(self._missing(server, slot, publication, tables))
        for name, size in self._rows(_LEFT_BEHIND, self._name, MUCH_LOG):
            log.warning(
                "The slot of another job holds back %s of log. If that job has ended or changed, "
                "run: SELECT pg_drop_replication_slot('%s');",
                *(size, name),
            )
        if not self._dry_run and self._publish(publication, tables):
            publication, tables = self._publication(), self._describe()
        tables = [one for one in tables if one.is_published and self._can_follow(one)]
        self._definitions = {one.label: f"{one.membership} {one.definition}" for one in tables}
        self._published = {
            one.oid: Published(one.label, {n: one.key_types[n] for n in self._key(one)})
            for one in tables
        }
        # A slot cannot give changes that are older than its publication.
        origin = f"{server.system} {publication and publication.version}"
        has_slot = slot and slot.confirmed and not slot.is_lost
        end = self._end()
        if not (saved and has_slot and saved.server == origin):
            saved = self._restart(saved, origin, slot, is_usable=bool(has_slot))
        elif not slot.confirmed <= saved.number <= end:
            saved = self._restart(saved, origin, slot, is_usable=True)
        elif slot.confirmed < saved.number:
            self._advance(saved.number)
        # The log lacks what a transaction wrote before its table was published or the read began.
        known = set(saved.detail or ())
        new = [one for one in tables if one.membership not in known]
        if new and not self._dry_run:
            self._wait_for_writers([part for one in new for part in one.parts])
        self._last = self._end()
        self._note_open_transactions()
        return saved._replace(detail=[one.membership for one in tables])

    def _read(self) -> tuple[Position, bool]:
        start = self._start
        if self._last <= start.number:
            return start, False
        most = "NULL" if self._dry_run else change_log.CHANGES_PER_CHECKPOINT
        changes = (
            f"SELECT data FROM pg_logical_slot_peek_binary_changes('{self._name}', "
            f"'{_lsn(self._last)}', {most}, 'proto_version', '1', "
            f"'publication_names', '{self._name}')"
        )
        decoder = Decoder(self._published, self.keys, self._is_visible)
        with closing(BackgroundRead(Readers(self._engine), "the change log")) as session:
            session.call(session.reader.connection.run, "SET LOCAL statement_timeout = 0")
            count = session.call(_Messages(decoder).copy, session.reader.driver, changes)
        slot = self._slot()
        if not slot or slot.confirmed > start.number:
            raise LoadError(f"Another reader has moved the slot {self._name}. Run again.")
        if decoder.held_at:
            return start._replace(number=max(start.number, decoder.held_at)), False
        is_cut = isinstance(most, int) and count >= most and decoder.committed < self._last
        return start._replace(number=decoder.committed if is_cut else self._last), is_cut

    def _missing(self, server: Any, slot: Any, publication: Any, tables: list[Any]) -> list[str]:
        missing = []
        if server.wal_level != "logical":
            missing.append("ALTER SYSTEM SET wal_level = logical; -- then restart the server")
        if not slot and server.slots >= server.most_slots:
            more = f"ALTER SYSTEM SET max_replication_slots = {server.most_slots + 10};"
            missing.append(f"{more} -- then restart the server")
        if not server.may_replicate:
            missing.append(f"ALTER ROLE {server.account} REPLICATION;")
        if not slot and (closed := [one for one in tables if not one.may_read]):
            missing.append(f"GRANT SELECT ON {_names(closed)} TO {server.account};")
        wanted = list(filter(self._can_follow, tables))
        if not (publication or (server.may_publish and all(one.is_own for one in wanted))):
            missing.append(self._creation(wanted))
        if publication and not publication.is_complete:
            missing.append(f"ALTER PUBLICATION {self._name} SET ({_OPTIONS});")
        return missing

    def _publish(self, publication: Any, tables: list[Any]) -> bool:
        """Have the publication hold the tables that can be followed. Return whether it changed."""
        wanted = list(filter(self._can_follow, tables))
        if not publication:
            self._has_published = self._run_or_ask(self._creation(wanted), True)
            return True
        alter, members = f"ALTER PUBLICATION {self._name}", set(publication.members)
        harmed = {one.name for one in tables if not one.has_identity}
        unwanted = members - {one.name for one in wanted}
        done = [
            self._run_or_ask(f"{alter} DROP TABLE ONLY {name};", publication.is_own)
            for name in sorted(unwanted if publication.is_own else unwanted & harmed)
        ]
        done += [
            self._run_or_ask(f"{alter} ADD TABLE {one.name};", publication.is_own and one.is_own)
            for one in wanted
            if not (one.is_published or one.name in members)
        ]
        return any(done)

    def _creation(self, tables: list[Any]) -> str:
        members = f" FOR TABLE {_names(tables)}" if tables else ""
        return f"CREATE PUBLICATION {self._name}{members} WITH (publish_via_partition_root);"

    def _run_or_ask(self, statement: str, is_allowed: bool) -> bool:
        if is_allowed:
            self._rows(statement)
        else:
            log.warning("Ask an administrator to run: %s", statement)
        return is_allowed

    def _restart(
        self, saved: Position | None, origin: str, slot: Any, *, is_usable: bool
    ) -> Position:
        if saved:
            log.warning(
                "The slot %s no longer has the changes since the last run, so every table is read.",
                self._name,
            )
        if not (is_usable or self._dry_run):
            if slot:
                self._rows(f"SELECT pg_drop_replication_slot({VALUE})", self._name)
            log.info("Making the slot %s, once open transactions have ended.", self._name)
            self._rows(
                f"SELECT pg_create_logical_replication_slot({VALUE}, 'pgoutput')", self._name
            )
        self._advance(end := self._end())
        # A dry run has no slot to read on from.
        return new_position(origin, 2**64 if self._dry_run else end)

    def _advance(self, number: int) -> None:
        if not self._dry_run:
            advance = f"SELECT pg_replication_slot_advance({VALUE}, {VALUE})"
            self._rows(advance, self._name, _lsn(number))

    def _wait_for_writers(self, tables: list[int]) -> None:
        before = set(self._rows(_WRITERS, tables))
        what = "the open transactions that have written to the tables"
        wait_until(lambda: before.isdisjoint(self._rows(_WRITERS, tables)), what)

    def _note_open_transactions(self) -> None:
        """A commit is logged before it shows, and may wait for a standby in between."""
        [(text,)] = self._rows("SELECT pg_current_snapshot()::text")
        _, newest, running = text.split(":")
        self._newest = int(newest)
        self._running = {int(one) % 2**32 for one in running.split(",") if one}

    def _is_visible(self, transaction: int) -> bool:
        return transaction not in self._running and (transaction - self._newest) % 2**32 >= 2**31

    def _describe(self) -> list[Any]:
        given = [{"label": label, **one._asdict()} for label, one in self._tables.items()]
        return list(self._rows(_TABLES, self._name, self._name, to_json(given)))

    def _key(self, table: Any) -> Sequence[str]:
        return self._tables[table.label].key

    def _can_follow(self, table: Any) -> bool:
        has_key = table.key_types and len(table.key_types) == len(self._key(table))
        return bool(has_key and table.has_identity and table.shows_changes)

    def _end(self) -> int:
        return int(self._rows(_END)[0][0])

    def _publication(self) -> Any:
        return next(iter(self._rows(_PUBLICATION, self._name)), None)

    def _slot(self) -> Any:
        return next(iter(self._rows(_SLOT, self._name)), None)

    def _idle_slot(self) -> Any:
        """The server may still be at work for a run that was killed."""
        what = f"another session to release the slot {self._name}"
        wait_until(lambda: not getattr(self._slot(), "active", False), what)
        return self._slot()


class _Messages:
    """Takes the output of a binary COPY of one column, which libpq gives row by row."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._waiting: list[bytes] = []
        self._start, self._size = _COPY_HEADER_BYTES + _LENGTHS_BYTES, 0

    def copy(self, driver: Any, query: str) -> int:
        with driver.cursor() as cursor:
            cursor.copy_expert(f"COPY ({query}) TO STDOUT (FORMAT binary)", self)
            self._decoder.feed(self._waiting)
            return int(cursor.rowcount)

    def write(self, row: bytes) -> None:
        if message := row[self._start :]:  # the trailer has none
            self._waiting.append(message)
        self._start, self._size = _LENGTHS_BYTES, self._size + len(row)
        if self._size > _FED_BYTES:
            self._decoder.feed(self._waiting)
            self._waiting, self._size = [], 0


def _names(tables: list[Any]) -> str:
    return ", ".join(one.name for one in tables)


def _lsn(number: int) -> str:
    return f"{number >> 32:X}/{number & 0xFFFFFFFF:X}"
