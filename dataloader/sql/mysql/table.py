"""Writes a MySQL or MariaDB table with statements of many rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl
import sqlalchemy as sa

from dataloader.frames.rows import cut_by_size
from dataloader.frames.schema import ColumnType
from dataloader.frames.series import concatenated, map_stacked
from dataloader.frames.times import time_texts
from dataloader.sql import VALUE
from dataloader.sql.mysql.reader import SESSION
from dataloader.sql.mysql.types import read_mysql_type
from dataloader.sql.table import EncodedRows, SqlTable, TableColumn, TableInfo, as_rounded
from dataloader.sql.type_names import split_type_name

_NAME_CHARACTERS = 64
_KEY_CHARACTERS = 760  # an index entry holds 3,072 bytes, and a character up to four
_DIGITS, _SCALE = 65, 30
_STATEMENT_BYTES = 1 << 18
_BYTES_FOR_A_NAME = 1024  # an upsert names each column up to five times
_SQL_MODE = (
    "STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
)
_NAMES = {
    "int": "bigint",
    "float": "double",
    "bool": "tinyint(1)",
    "date": "date",
    "datetime": "datetime(6)",
    "instant": "datetime(6)",
    "time": "time(6)",
}
_OTHER_ROW_IN_THE_WAY = 1242
_SHAPE = re.compile("geom(etry)?(collection)?|(multi)?(point|linestring|polygon)")
_WELL_KNOWN_TEXT = r"^\s*[A-Za-z]+(\s*\(|\s+EMPTY)"

_HERE = f"table_schema = COALESCE({VALUE}, DATABASE()) AND table_name = {VALUE}"
_TABLE = f"""
    SELECT table_type, transactions FROM information_schema.tables
    LEFT JOIN information_schema.engines USING (engine) WHERE {_HERE}
"""
_COLUMNS = f"""
    SELECT column_name, column_type, is_nullable = 'YES',
           column_default IS NOT NULL OR extra REGEXP 'auto_increment|GENERATED',
           extra REGEXP '(VIRTUAL|STORED) GENERATED', extra LIKE '%INVISIBLE%'
    FROM information_schema.columns WHERE {_HERE} ORDER BY ordinal_position
"""
_INDEXES = f"""
    SELECT index_name, column_name, non_unique FROM information_schema.statistics WHERE {_HERE}
"""
_CHECKS = f"""
    SELECT constraint_name FROM information_schema.table_constraints
    WHERE {_HERE} AND constraint_type = 'CHECK'
"""
_CASCADES = f"""
    SELECT CONCAT(constraint_schema, '.', table_name)
    FROM information_schema.referential_constraints
    WHERE unique_constraint_schema = COALESCE({VALUE}, DATABASE())
      AND referenced_table_name = {VALUE}
      AND (constraint_schema, table_name) <> (unique_constraint_schema, referenced_table_name)
      AND delete_rule IN ('CASCADE', 'SET NULL', 'SET DEFAULT')
"""


class MysqlTable(SqlTable):
    writes_in_parallel = True
    retypes = True
    _may_keep_rows = False
    _concatenation = "CONCAT({}, {})"
    _has_index = False

    @staticmethod
    def name_fault(name: str) -> str | None:
        if len(name) > _NAME_CHARACTERS:
            return f"is longer than {_NAME_CHARACTERS} characters"
        if name != name.rstrip() or max(name) > "\uffff":
            return "ends in a space, or holds a character such as an emoji"
        return SqlTable.name_fault(name)

    def start(self) -> None:
        self.run(SESSION)
        # A failed replace may have left the checks off. MySQL reads DEFAULT as off, too.
        checks = "foreign_key_checks = @@GLOBAL.foreign_key_checks"
        self.run(f"SET SESSION sql_mode = '{_SQL_MODE}', {checks}")
        # In strict mode, InnoDB refuses a table whose longest possible row exceeds half a page:
        # that is about 200 text columns. Without it, only a row that is too long is refused.
        with suppress(sa.exc.OperationalError):  # MySQL asks a privilege for this
            self.run("SET SESSION innodb_strict_mode = 0")
        self.packet_bytes = self.run("SELECT @@max_allowed_packet").scalar_one()

    def columns(self) -> dict[str, TableColumn]:
        return {name: TableColumn(*rest) for name, *rest in self._ask(_COLUMNS)}

    def describe(self) -> TableInfo | None:
        if not (found := self._ask(_TABLE)):
            return None
        kind, has_transactions = found[0]
        if "VIEW" in kind:
            raise self._not_a_table()
        unique: dict[str, set[str]] = {}
        for index, column, is_not_unique in self._ask(_INDEXES):
            self._has_index = True
            if not is_not_unique:
                unique.setdefault(index, set()).add(column)
        return TableInfo(
            self.columns(),
            list(unique.values()),
            [name for (name,) in self._ask(_CHECKS)],
            atomic=has_transactions == "YES",
            cascades_to=[name for (name,) in self._ask(_CASCADES)],
        )

    def type_name(self, wanted: ColumnType, keys: int = 0) -> str:
        if wanted.kind == "decimal" and wanted.size is not None and wanted.scale is not None:
            precision = max(wanted.size, _DIGITS - _SCALE) + wanted.scale
            if precision <= _DIGITS and wanted.scale <= _SCALE:
                return f"decimal({precision},{wanted.scale})"
        if wanted.kind == "bytes":
            return f"varbinary({_KEY_CHARACTERS // keys})" if keys else "longblob"
        text = f"varchar({_KEY_CHARACTERS // keys})" if keys else "longtext"
        return _NAMES.get(wanted.kind, text)

    def read_type(self, declared: str, ours: bool) -> ColumnType:
        return replace(read_mysql_type(declared, ours), native=split_type_name(declared)[0])

    def retype(self, name: str, old: TableColumn, declared: str) -> bool:
        if split_type_name(old.declared)[0] in ("longblob", "varbinary"):
            return False  # the server would read the bytes as text
        column = self._column_sql(name, declared, not old.nullable)
        self.run(f"ALTER TABLE {self.sql} MODIFY {column}")
        return True

    def require(self, name: str, old: TableColumn, is_required: bool) -> None:
        column = self._column_sql(name, old.declared, is_required)
        self.run(f"ALTER TABLE {self.sql} MODIFY {column}")

    def empty(self) -> None:
        # A foreign key can refer to any index, from a table that this account cannot see. So the
        # rows are deleted with foreign keys off, once a trial has shown that none forbids it.
        if not self._has_index:
            return super().empty()
        with self.connection.alchemy.begin_nested() as trial:
            super().empty()
            trial.rollback()
        self.run("SET SESSION foreign_key_checks = 0")
        super().empty()
        self.run("SET SESSION foreign_key_checks = 1")
        return None

    def _parameters(self, column: pl.Series, type_: ColumnType) -> list[Any]:
        # The server compares a decimal with text as two floats.
        return super()._parameters(column, type_) if type_.kind == "decimal" else column.to_list()

    def encode(self, rows: pl.DataFrame, types: Sequence[ColumnType]) -> EncodedRows:
        """The text after VALUES of each statement, made while the server has the batch before."""
        assert self.packet_bytes
        lines = _lines(rows, types)
        sizes = lines.str.len_bytes() + len("(),")
        most = min(self.packet_bytes // 2, _STATEMENT_BYTES)
        parts = cut_by_size(lines.to_frame(), sizes, most, None)
        texts = ["),(".join(part.to_series().to_list()) for part in parts]
        return EncodedRows(rows, types, texts)

    def oversized(self, rows: pl.DataFrame, types: Sequence[ColumnType]) -> pl.Series:
        assert self.packet_bytes
        room = self.packet_bytes - _BYTES_FOR_A_NAME * (rows.width + 1)
        return _lines(rows, types).str.len_bytes() > room

    def insert(self, batch: EncodedRows, ending: str = "") -> None:
        opening = self._insert_into(batch.rows.columns)
        for rows in batch.encoded:
            self.run(f"{opening} VALUES ({rows}){ending}")

    def upsert(self, batch: EncodedRows, key: Sequence[str]) -> None:
        # A clash on any unique key updates, and `a` may clash with `A`. Unless the row in the way
        # has this very key, a subquery of two rows raises _OTHER_ROW_IN_THE_WAY.
        quote = self.quote
        same_key = " AND ".join(
            f"CAST({quote(name)} AS BINARY) = CAST(VALUES({quote(name)}) AS BINARY)" for name in key
        )
        first = quote(key[0])
        changes = [f"{first} = IF({same_key}, {first}, (SELECT NULL UNION ALL SELECT NULL))"]
        changes += [f"{quote(n)} = VALUES({quote(n)})" for n in batch.rows.columns if n not in key]
        self.insert(batch, f" ON DUPLICATE KEY UPDATE {', '.join(changes)}")

    def update_or_insert(self, batch: EncodedRows, key: Sequence[str]) -> None:
        names, types = batch.rows.columns, batch.types
        changed = [name for name in names if name not in key] or key
        tests = {name: self._equals(name, types[names.index(name)]) for name in key}
        for row in zip(*_literals(batch.rows, types), strict=True):
            cells = dict(zip(names, row, strict=True))
            changes = ", ".join(f"{self.quote(name)} = {cells[name]}" for name in changed)
            same = " AND ".join(test.replace(VALUE, cells[name]) for name, test in tests.items())
            if not self.run(f"UPDATE {self.sql} SET {changes} WHERE {same}").rowcount:
                self.run(f"{self._insert_into(names)} VALUES ({','.join(row)})")

    def explain(self, error: BaseException) -> str | None:
        if error.args[:1] == (_OTHER_ROW_IN_THE_WAY,):
            return (
                "another row of the table has the same value in a unique column, "
                "or a key that differs only in letter case, accents or trailing spaces"
            )
        return None

    def _equals(self, name: str, type_: ColumnType) -> str:
        # Most collations take `a` for `A`. The first test is for the index.
        test = super()._equals(name, type_)
        if not re.search("char|text", type_.native):
            return test
        stored = f"CAST(CONVERT({self.quote(name)} USING utf8mb4) AS BINARY)"
        return f"{test} AND {stored} = CAST({VALUE} AS BINARY)"

    def _ask(self, query: str) -> Sequence[Any]:
        return self.run(query, [self.schema, self.name]).all()

    def _table_options(self) -> str:
        # Any other collation takes `a`, `A` or `a ` for one key.
        is_mariadb = getattr(self.connection.engine.dialect, "is_mariadb", False)
        collation = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
        return f" ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE={collation}"


def _lines(rows: pl.DataFrame, types: Sequence[ColumnType]) -> pl.Series:
    return concatenated(_literals(rows, types), ",")


def _literals(rows: pl.DataFrame, types: Sequence[ColumnType]) -> list[pl.Series]:
    kinds = ("shape" if _SHAPE.fullmatch(type_.native) else type_.kind for type_ in types)
    columns = map(as_rounded, rows, types)
    return map_stacked(lambda *each: _spelled(*each).fill_null("NULL"), columns, kinds)


def _spelled(column: pl.Series, kind: str) -> pl.Series:
    """Fitted values as SQL. The driver would spell one value, or character, at a time."""
    if column.dtype == pl.Binary:
        return "X'" + column.bin.encode("hex") + "'"
    if column.dtype == pl.String and kind != "decimal":
        # A doubled quote is safe in every sql_mode.
        quoted = "'" + column.str.replace_many({"\\": "\\\\", "'": "''"}) + "'"
        return _shapes(column, quoted) if kind == "shape" else quoted
    if column.dtype.is_temporal():
        return "'" + time_texts(column, " ") + "'"
    texts = column.cast(pl.String)
    if column.dtype.is_float():  # without an exponent it would be a decimal, which has no -0
        return texts.zip_with(texts.str.contains("e", literal=True), texts + "e0")
    return texts


def _shapes(texts: pl.Series, quoted: pl.Series) -> pl.Series:
    """Geometry, from well-known text or from the base64 of the bytes that the source reads."""
    is_text = texts.str.contains(_WELL_KNOWN_TEXT)
    function = is_text.replace_strict({True: "ST_GeomFromText", False: "FROM_BASE64"})
    # The functions give NULL for what they cannot read, and the column refuses 'x'.
    return "COALESCE(" + function + "(" + quoted + "), 'x')"
