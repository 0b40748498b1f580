"""Writes a PostgreSQL table through COPY."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
import psycopg2.errors
import sqlalchemy as sa

from dataloader.errors import ConfigError
from dataloader.frames.schema import TEXT, ColumnType, unnamed
from dataloader.sql import VALUE
from dataloader.sql.databases import translated_errors
from dataloader.sql.postgresql.copy_input import CopyInput
from dataloader.sql.table import EncodedRows, RowsLeftOut, SqlTable, TableColumn, TableInfo
from dataloader.sql.type_names import (
    postgresql_name_fault,
    postgresql_type_name,
    read_postgresql_type,
)

_STAGE, _TEXT_STAGE = "pg_temp.dataloader_stage", "pg_temp.dataloader_text"
_HAS_DEPENDANTS = "0A000"
_FIRST_USER_TYPE = 16384
_FAR_TIMES = r"^-?infinity$|^\d{5,7}-\d\d-\d\d|^\d{4}-\d\d-\d\d.* BC$"
_LITERALS = {
    **dict.fromkeys(("date", "datetime", "instant"), _FAR_TIMES),
    "time": "^24:00:00$",
    "decimal": "^NaN$",
    "money": r"^-?\$[\d,]+\.\d\d$",
}
_NEVER_IDLE = """
    SELECT set_config(name, '0', false) FROM pg_settings WHERE setting <> '0'
        AND name IN ('idle_session_timeout', 'idle_in_transaction_session_timeout')
"""
_TABLE = f"""
    SELECT oid, relkind, row_security_active(oid) AS has_policies,
        EXISTS (SELECT FROM pg_inherits WHERE inhparent = own.oid AND relkind = 'r') AS has_heirs,
        EXISTS (  -- row triggers that run before the change
            SELECT FROM pg_trigger
            WHERE tgtype & 3 = 3 AND tgenabled <> 'D' AND tgrelid = ANY (tree)
        ) AS has_triggers,
        relhasrules AS has_rules,
        ARRAY (
            SELECT conname::text FROM pg_constraint WHERE conrelid = own.oid AND contype = 'c'
        ) AS checks,
        ARRAY (
            SELECT rulename::text FROM pg_rewrite
            WHERE ev_class = own.oid AND is_instead AND ev_type IN ('2', '3') AND ev_enabled <> 'D'
        ) AS instead_of_writes,
        EXISTS (
            SELECT FROM pg_policy WHERE polrelid = own.oid AND polcmd IN ('d', '*') AND EXISTS (
                SELECT FROM unnest(polroles) role WHERE role = 0 OR pg_has_role(role, 'USAGE')
            ) AND polpermissive
        ) AS has_delete_policy,
        ARRAY (
            SELECT part.oid::regclass::text FROM pg_class part
            WHERE part.oid = ANY (tree) AND part.relkind = 'r' AND part.relreplident <> 'f'
              AND NOT EXISTS (
                SELECT FROM pg_index WHERE indrelid = part.oid
                   AND (indisreplident OR indisprimary AND part.relreplident = 'd')
              ) AND EXISTS (
                SELECT FROM pg_publication, pg_get_publication_tables(pubname::text) published
                WHERE (pubupdate OR pubdelete) AND published.relid IN (part.oid, own.oid)
              )
        ) AS published_without_key,
        ARRAY (
            SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
            WHERE conrelid = ANY (tree) AND condeferrable AND confrelid <> ALL (tree)
        ) AS deferrable,
        ARRAY (
            SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = ANY (tree)
               AND conrelid <> ALL (tree) AND confdeltype IN ('c', 'n', 'd')
            UNION SELECT inhrelid::regclass::text FROM pg_inherits
            WHERE inhparent = own.oid AND inhrelid <> ALL (tree)
        ) AS cascades_to
    FROM pg_class own, LATERAL (
        SELECT own.oid || ARRAY (SELECT relid::oid FROM pg_partition_tree(own.oid)) AS tree
    ) with_partitions
    WHERE oid = to_regclass({VALUE})
"""
_COLUMNS = f"""
    SELECT attname AS name, format_type(atttypid, atttypmod) AS declared,
           NOT (attnotnull OR typnotnull), atthasdef OR attidentity <> '' OR typdefault IS NOT NULL,
           attgenerated <> '', atttypid AS type, attidentity = 'a' AS is_fixed,
           CASE WHEN attidentity <> '' THEN (
               SELECT objid::regclass::text FROM pg_depend WHERE classid = 'pg_class'::regclass
                  AND (refobjid, refobjsubid, deptype) = (attrelid, attnum, 'i')
           ) WHEN pg_get_expr(adbin, adrelid) LIKE 'nextval(%::regclass)' THEN (
               SELECT min(refobjid)::regclass::text FROM pg_depend
               WHERE classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid AND refobjsubid = 0
           ) END AS sequence
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = {VALUE}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_USER_TYPE = f"""
    SELECT typname, typrelid, typbasetype, format_type(typbasetype, typtypmod), typelem
    FROM pg_type WHERE oid = {VALUE}
"""
# `setval` alone could move back a sequence that was restarted and has given no value since.
_MOVE_SEQUENCE = f"""
    SELECT setval(seqrelid, least(greatest(highest, nextval(seqrelid)), seqmax))
    FROM pg_sequence, (SELECT {VALUE}::bigint) loaded (highest)
    WHERE seqrelid = {VALUE}::regclass AND seqincrement > 0
      AND highest > coalesce(pg_sequence_last_value(seqrelid), 0)
"""
_HEIRS_ROWS = f"""
    WITH RECURSIVE heirs (id) AS (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = {VALUE}::regclass
        UNION SELECT inhrelid FROM pg_inherits JOIN heirs ON inhparent = id
    )
    SELECT sum(pg_stat_get_xact_tuples_inserted(id))::bigint FROM heirs
"""
_UNIQUE = f"""
    SELECT array_agg(attname::text) FROM pg_index
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
    WHERE indrelid = {VALUE} AND indisunique AND indisvalid AND indimmediate
      AND indpred IS NULL AND indexprs IS NULL
    GROUP BY indexrelid
"""
# Without domains and lengths: a cast to those would cut a value that an insert refuses.
_BASE_TYPES = f"""
    WITH RECURSIVE types (name, id) AS (
        SELECT attname, atttypid FROM pg_attribute WHERE attrelid = {VALUE}::regclass AND attnum > 0
        UNION ALL
        SELECT name, typbasetype FROM types JOIN pg_type ON oid = id WHERE typtype = 'd'
    )
    SELECT name, format_type(id, -1), typreceive::text
    FROM types JOIN pg_type ON oid = id WHERE typtype <> 'd'
"""


class PostgresqlTable(SqlTable):
    holds_nan = True
    holds_nul = False
    alters_in_transaction = True
    writes_in_parallel = True
    retypes = True
    _may_keep_rows = False
    _only_new_keys: bool | None = None
    """The table began empty and no key came twice, so COPY needs no stage."""
    _found: Any = None
    """The table's row of _TABLE, once it exists."""
    _columns: Sequence[Any] = ()
    _user_types: Mapping[str, ColumnType] = {}
    _needs_replica_identity = False

    @staticmethod
    def name_fault(name: str) -> str | None:
        return SqlTable.name_fault(name) or postgresql_name_fault(name)

    @staticmethod
    def folded(name: str) -> str:
        return name

    def start(self) -> None:
        # `CREATE TABLE Orders` makes `orders`, so that is the table meant unless "Orders" exists.
        lowered = SqlTable(self.connection, self.name.lower(), self.schema)
        is_meant = f"SELECT to_regclass({VALUE}) IS NULL AND to_regclass({VALUE}) IS NOT NULL"
        if lowered.name != self.name and self.run(is_meant, [self.sql, lowered.sql]).scalar():
            self.name, self.sql = lowered.name, lowered.sql
        if not (session := self.connection.alchemy.info).get("never_idles"):  # a pool's may be set
            self.run(_NEVER_IDLE)
        self.connection.commit()
        session["never_idles"] = True

    def refuse_obstacles(self, mode: str, ours: bool) -> None:
        found = self._found
        if mode == "replace" and found.has_policies and not found.has_delete_policy:
            raise self._cannot_empty()
        if mode == "upsert" or found.has_policies:  # else COPY may go past the rules
            self._refuse_rules()
        self._needs_replica_identity = mode != "append" and bool(found.published_without_key)
        if self._needs_replica_identity and not ours:
            raise ConfigError(
                f"{self.sql} is in a publication and has no primary key, so PostgreSQL refuses to "
                f"update or delete its rows. Add one, or run: {self._replica_identity}"
            )

    def prepare(self) -> None:
        if self._needs_replica_identity:
            self.run(self._replica_identity)

    def begin(self, is_whole_load: bool = False) -> None:
        # A deferred constraint would fail the commit instead of the row. But a foreign key to
        # this table may have to wait, since a load can bring the row that it refers to later.
        names = ", ".join(self._found.deferrable if self._found else ()) if is_whole_load else "ALL"
        self.run(
            "SET LOCAL extra_float_digits = 3; SET LOCAL idle_in_transaction_session_timeout = 0"
            + (f"; SET CONSTRAINTS {names} IMMEDIATE" if names else "")
        )

    def columns(self) -> dict[str, TableColumn]:
        self._columns = self.run(_COLUMNS, [self.sql]).all()
        return {column.name: TableColumn(*column[1:5]) for column in self._columns}

    def describe(self) -> TableInfo | None:
        # The server takes a millisecond to plan _TABLE.
        exists = self.run(f"SELECT to_regclass({VALUE})", [self.sql]).scalar()
        found = self._found = self.run(_TABLE, [self.sql]).first() if exists else None
        if found is None:
            return None
        if found.relkind not in ("r", "p"):
            raise self._not_a_table()
        self._may_keep_rows = found.has_triggers or found.has_rules or found.has_policies
        self._only = "ONLY " if found.has_heirs else ""
        columns = self.columns()
        self._user_types = {
            column.declared: self._user_type(column.declared, column.type)
            for column in self._columns
            if column.type >= _FIRST_USER_TYPE
        }
        return TableInfo(
            columns,
            list(map(set, self.run(_UNIQUE, [found.oid]).scalars())),
            found.checks,
            serial=str(found.oid),
            cascades_to=found.cascades_to,
            has_triggers=found.has_triggers,
        )

    def type_name(self, wanted: ColumnType, keys: int = 0) -> str:
        return postgresql_type_name(wanted)

    def read_type(self, declared: str, ours: bool) -> ColumnType:
        if declared == "interval" and not ours:
            return TEXT  # such as `1 mon`
        if declared.endswith("[]") and declared not in self._user_types:
            return ColumnType("array", element=self.read_type(declared[:-2], ours=False))
        found = self._user_types.get(declared) or read_postgresql_type(declared)
        literals = found.literals or _LITERALS.get(declared) or _LITERALS.get(found.kind)
        return replace(found, literals=literals, native=declared)

    def retype(self, name: str, old: TableColumn, declared: str) -> bool:
        # By way of text, since a float cast to numeric keeps only 15 digits.
        column = self.quote(name)
        text = f"encode({column}, 'base64')" if old.declared == "bytea" else f"{column}::text"
        change = f"ALTER {column} TYPE {declared} USING {text}::{declared}"
        try:
            with self.connection.savepoint():
                self.run(f"ALTER TABLE {self.sql} {change}")
        except sa.exc.DBAPIError as error:
            if getattr(error.orig, "pgcode", None) != _HAS_DEPENDANTS:
                raise
            return False
        return True

    def empty(self) -> None:
        # Readers go on, but another job's replace waits, so the two do not add up.
        self.run(f"LOCK TABLE {self.sql} IN SHARE ROW EXCLUSIVE MODE")
        super().empty()

    def _parameters(self, column: pl.Series, type_: ColumnType) -> list[Any]:
        return column.to_list()

    def encode(self, rows: pl.DataFrame, types: Sequence[ColumnType]) -> EncodedRows:
        return EncodedRows(rows, types, None)

    def insert(self, batch: EncodedRows) -> None:
        # A trigger may put a row into a table that inherits from this one, where it is seen too.
        before = self._heirs_rows()
        stored = self._insert_rows(batch)
        self._confirm(stored + self._heirs_rows() - before, batch)

    def upsert(self, batch: EncodedRows, key: Sequence[str]) -> None:
        changed = [name for name in batch.rows.columns if name not in key]
        found = self._found
        if (found and (found.has_triggers or found.has_rules)) or self._fixed(changed):
            return self.update_or_insert(batch, key)
        if self._only_new_keys is None:
            self._only_new_keys = not self.has_values()
        if self._only_new_keys:
            try:
                with self.connection.savepoint():
                    return self._confirm(self._insert_rows(batch), batch)
            except psycopg2.errors.UniqueViolation:
                self._only_new_keys = False
        if any(one.sequence and one.name not in batch.rows for one in self._columns):
            return self.update_or_insert(batch, key)  # ON CONFLICT uses up a number for every row
        differs = f"NOT {self._same(changed, 'excluded')}"
        update = f"UPDATE SET {self._assigned(changed, 'excluded')} WHERE {differs}"
        self._stage(batch)
        action = update if changed else "NOTHING"
        self._insert_staged(batch, f"ON CONFLICT ({self.listed(key)}) DO {action}")
        return self._confirm(batch.rows.height, batch)

    def update_or_insert(self, batch: EncodedRows, key: Sequence[str]) -> None:
        """Unlike ON CONFLICT, these statements count every row: as unchanged, updated or new."""
        names, table = batch.rows.columns, f"{self._only}{self.sql} kept"
        others = [name for name in names if name not in key]
        fixed = self._fixed(others)
        changed = [name for name in others if name not in fixed]
        same_key = " AND ".join(f"kept.{name} = staged.{name}" for name in map(self.quote, key))
        self._stage(batch)
        repeated = f"SELECT FROM {_STAGE} GROUP BY {self.listed(key)} HAVING count(*) > 1"
        if self.run(repeated).rowcount:
            raise RowsLeftOut("two rows have one key")
        matching = f"{same_key} AND {self._same(others, 'staged')}"
        stored = self.run(f"DELETE FROM {_STAGE} staged USING {table} WHERE {matching}").rowcount
        clashing = f"{same_key} AND NOT {self._same(fixed, 'staged')}"
        if fixed and self.run(f"SELECT FROM {table}, {_STAGE} staged WHERE {clashing}").rowcount:
            raise RowsLeftOut(f"its {fixed[0]} is GENERATED ALWAYS, and cannot change")
        if changed:
            update = f"UPDATE {table} SET {self._assigned(changed, 'staged')} FROM {_STAGE} staged"
            stored += self.run(f"{update} WHERE {same_key}").rowcount
        is_new = f"WHERE NOT EXISTS (SELECT FROM {table} WHERE {same_key})"
        self._confirm(stored + self._insert_staged(batch, is_new), batch)

    def has_own_equality(self, type_: ColumnType) -> bool:
        if type_.kind == "text":
            return not re.fullmatch(r"text|character( varying)?(\(\d+\))?", type_.native)
        return type_.kind in ("array", "record")

    def stored_keys(self, keys: pl.DataFrame, types: Sequence[ColumnType]) -> list[str | None]:
        declared = {column.name: column.declared for column in self._columns}
        cells = ", ".join(f"CAST({VALUE} AS {declared[name]})" for name in keys.columns)
        rows = ", ".join(f"({place}, {cells})" for place in range(keys.height))
        kept = ", ".join(f"kept.{self.quote(name)}" for name in keys.columns)
        given = ", ".join(f"given.column{at + 2}" for at in range(keys.width))
        found = f"SELECT ROW({kept})::text FROM {self._only}{self.sql} kept"
        query = (
            f"SELECT ({found} WHERE ({kept}) = ({given}) LIMIT 1) "
            f"FROM (VALUES {rows}) given ORDER BY given.column1"
        )
        values = [value for row in self._row_by_row(keys, types) for value in row]
        return list(self.run(query, values).scalars())

    @property
    def _replica_identity(self) -> str:
        tables = self._found.published_without_key
        return "; ".join(f"ALTER TABLE {table} REPLICA IDENTITY FULL" for table in tables)

    def _refuse_rules(self) -> None:
        if self._found and self._found.instead_of_writes:
            raise ConfigError(
                f"The rule {self._found.instead_of_writes[0]} does something else instead of "
                f"writing {self.sql}. Drop it, or give --table the table that it writes."
            )

    def _user_type(self, declared: str, oid: int) -> ColumnType:
        """A domain is read as its base type. An enum, like any unknown type, takes text."""
        if oid < _FIRST_USER_TYPE:
            return self.read_type(declared, ours=False)
        name, record, base, base_name, element = self.run(_USER_TYPE, [oid]).one()
        if base:
            return self._user_type(base_name, base)
        if declared.endswith("[]"):
            return ColumnType("array", element=self._user_type(declared[:-2], element))
        if record:
            found = self.run(_COLUMNS, [record]).all()
            fields = tuple((each.name, self._user_type(each.declared, each.type)) for each in found)
            return ColumnType("record", fields=fields)
        return ColumnType("record") if name == "hstore" else TEXT

    def _fixed(self, names: Sequence[str]) -> list[str]:
        """Those that take a value in an insert, but not in an update."""
        return [column.name for column in self._columns if column.is_fixed and column.name in names]

    def _assigned(self, names: Sequence[str], row: str) -> str:
        return ", ".join(f"{name} = {row}.{name}" for name in map(self.quote, names))

    def _same(self, names: Sequence[str], row: str) -> str:
        # `*=` compares bytes, so it also serves types without equality, such as json.
        old, new = (", ".join(f"{each}.{self.quote(n)}" for n in names) for each in ("kept", row))
        return f"ROW({old})::record *= ROW({new})::record"

    def _heirs_rows(self) -> int:
        return int(self.run(_HEIRS_ROWS, [self.sql]).scalar_one()) if self._only else 0

    def _confirm(self, stored: int, batch: EncodedRows) -> None:
        """Raise unless all rows are stored. Then move each sequence past the numbers they hold."""
        self._expect(stored, batch.rows.height)
        brought = dict(zip(batch.rows.columns, batch.rows, strict=True))
        for column in self._columns:
            if column.sequence and column.name in brought:
                highest = unnamed(brought[column.name]).cast(pl.Int64, strict=False).max()
                doing = f"Cannot move the sequence of {self.sql} past the loaded {column.name}"
                grant = {"42501": f"Run: GRANT USAGE, UPDATE ON {column.sequence} TO the account."}
                with translated_errors(self.connection.engine, doing, grant):
                    self.run(_MOVE_SEQUENCE, [highest, column.sequence])

    def _insert_rows(self, batch: EncodedRows) -> int:
        if self._found and self._found.has_policies:  # which COPY refuses
            self._stage(batch)
            return self._insert_staged(batch)
        return self._copy(self.sql, batch)

    def _stage(self, batch: EncodedRows) -> None:
        query = f"SELECT {self.listed(batch.rows.columns)} FROM {self.sql}"
        self._make_stage(_STAGE, query, batch.types)
        self._copy(_STAGE, batch)

    def _insert_staged(self, batch: EncodedRows, ending: str = "") -> int:
        names = self.listed(batch.rows.columns)
        return self.run(
            f"INSERT INTO {self.sql} AS kept ({names}) OVERRIDING SYSTEM VALUE "
            f"SELECT {names} FROM {_STAGE} staged {ending}"
        ).rowcount

    def _make_stage(self, stage: str, query: str, types: Sequence[ColumnType]) -> None:
        # A transaction holds a lock on every table that it made, so one stage serves it all.
        shape = repr((query, types))
        comment = f"SELECT obj_description(to_regclass('{stage}'), 'pg_class')"
        if self.run(comment).scalar() == shape:
            self.run(f"TRUNCATE {stage}")
            return
        self.run(
            f"DROP TABLE IF EXISTS {stage}; CREATE TEMPORARY TABLE {stage} ON COMMIT DROP "
            f"AS {query} WITH NO DATA; COMMENT ON TABLE {stage} IS {VALUE}",
            [shape],
        )

    def _copy(self, into: str, batch: EncodedRows) -> int:
        # Without the lock, a column could change its type and take the bytes for another value.
        # EXPLAIN takes it too, and unlike LOCK is content with the right to insert some columns.
        found = self.run(f"EXPLAIN INSERT INTO {into} DEFAULT VALUES; {_BASE_TYPES}", [into])
        stored = {name: about for name, *about in found}
        names, gone = self.listed(batch.rows.columns), ["text", ""]
        types, receivers = zip(*(stored.get(one, gone) for one in batch.rows.columns), strict=True)
        rows = CopyInput(batch, receivers)
        if not any(rows.as_text):
            return self._send(f"{into} ({names})", rows)
        self._refuse_rules()
        sent = (
            "text" if is_text else one for one, is_text in zip(types, rows.as_text, strict=True)
        )
        columns = ", ".join(f"NULL::{one} AS c{at}" for at, one in enumerate(sent))
        self._make_stage(_TEXT_STAGE, f"SELECT {columns}", ())
        self._send(_TEXT_STAGE, rows)
        values = ", ".join(f"c{at}::{one}" for at, one in enumerate(types))
        insert = f"INSERT INTO {into} ({names}) OVERRIDING SYSTEM VALUE"
        return self.run(f"{insert} SELECT {values} FROM {_TEXT_STAGE}").rowcount

    def _send(self, into: str, rows: CopyInput) -> int:
        with self.connection.driver.cursor() as cursor:
            cursor.copy_expert(f"COPY {into} FROM STDIN (FORMAT binary)", rows)
            return int(cursor.rowcount)
