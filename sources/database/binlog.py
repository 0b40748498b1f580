"""Takes the keys out of a binary log's events, and notices the changes that show no keys."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from pymysqlreplication import event as events
from pymysqlreplication import row_event

from .changed_keys import SEPARATOR, ChangedKeys

Place = tuple[str, str]
"""A schema and a table."""

EVENTS = (
    *(row_event.WriteRowsEvent, row_event.UpdateRowsEvent, row_event.DeleteRowsEvent),
    *(row_event.PartialUpdateRowsEvent, events.QueryEvent, events.ExecuteLoadQueryEvent),
    *(events.FormatDescriptionEvent, events.XidEvent, events.NotImplementedEvent),
)
# Of the event types that the library cannot read, these hold no change: a block of a file, one
# marked ignorable, three of group replication and heartbeats, and two kinds of transaction id.
_HARMLESS_TYPES = (9, 11, 28, 36, 37, 41, 34, 42)
_COMMENTS = r"(?:\s|/\*(?!M?!).*?\*/|(?:\#|--\s)[^\n]*)*+"
_STATEMENT = re.compile(
    rf"""{_COMMENTS}(?:
        (?P<end>COMMIT|ROLLBACK\s*$) | XA\s+(?P<xa>END|COMMIT)\s+(?P<xid>\S+)
        | (?P<harmless>BEGIN|SAVEPOINT|ROLLBACK|RELEASE|XA|GRANT|REVOKE|FLUSH|ANALYZE|OPTIMIZE
            |SET\s+(?:PASSWORD|DEFAULT\s+ROLE))\b
        | (?P<definition>ALTER|DROP|TRUNCATE|RENAME|REPAIR|CREATE(?!\s+TABLE\b.*\bSELECT\b))\b
    )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
CODECS = {"utf8mb4": "utf-8", "utf8mb3": "utf-8", "utf8": "utf-8", "ascii": "ascii"}
CODECS |= {"latin1": "cp1252"}
_ANY_BYTES = "iso8859-1"
_KEYS_IN_MEMORY = 20_000


class KeyColumn(NamedTuple):
    name: str
    type: str
    charset: str | None


class Followed(NamedTuple):
    label: str
    place: Place
    key: Sequence[KeyColumn]


class Cascade(NamedTuple):
    """A foreign key by which a change of `parent` reaches a table without being logged."""

    parent: Place
    on_delete: bool
    on_update_of: Sequence[str]
    label: str


class Decoder:
    def __init__(
        self, tables: Sequence[Followed], cascades: Sequence[Cascade], keys: ChangedKeys
    ) -> None:
        self._keys, self._labels = keys, [table.label for table in tables]
        # Whether letter case counts depends on the server. A key too many does no harm.
        self._tables: dict[Place, list[Followed]] = defaultdict(list)
        self._cascades: dict[Place, list[Cascade]] = defaultdict(list)
        for table in tables:
            self._tables[_lower(table.place)].append(table)
        for cascade in cascades:
            self._cascades[_lower(cascade.parent)].append(cascade)
        self._spellings = {one.label: list(map(_spelling, one.key)) for one in tables}
        self._found: dict[str, dict[bytes, bool]] = defaultdict(dict)
        self._prepared: set[str] = set()
        self.count = self._flushed = 0

    def begins_file(self, event: Any) -> bool:
        return isinstance(event, events.FormatDescriptionEvent)

    def feed(self, event: Any) -> bool:
        """Return whether the event ends a transaction."""
        if isinstance(event, row_event.RowsEvent):
            self._take_rows(event)
        elif isinstance(event, events.QueryEvent):
            return self._take_statement(event.query, event.schema.decode(errors="replace"))
        elif isinstance(event, events.XidEvent):
            return True
        elif not (self.begins_file(event) or event.event_type in _HARMLESS_TYPES):
            self._keys.outdated.update(self._labels)  # such as a compressed transaction
        return False

    def flush(self) -> None:
        while self._found:
            self._keys.add(*self._found.popitem())
        self._flushed = self.count

    def _take_rows(self, event: Any) -> None:
        place, outdated = _lower((event.schema, event.table)), self._keys.outdated
        tables = [one for one in self._tables.get(place, ()) if one.label not in outdated]
        cascades = [one for one in self._cascades.get(place, ()) if one.label not in outdated]
        if isinstance(event, row_event.DeleteRowsEvent):
            outdated.update(one.label for one in cascades if one.on_delete)
        is_update = isinstance(event, row_event.UpdateRowsEvent)
        cascades = [one for one in cascades if is_update and one.on_update_of]
        if not (tables or cascades):
            return
        unsigned = {one.name: "unsigned" in one.type for table in tables for one in table.key}
        for column in event.columns:
            column.character_set_name = _ANY_BYTES
            column.unsigned = unsigned.get(column.name, column.unsigned)
        try:
            rows = [_before_and_after(event, row) for row in event.rows]
            for table in tables:
                self._note_keys(table, rows)
            for one in cascades:
                pairs = ((old[name], new[name]) for old, new in rows for name in one.on_update_of)
                if any(old is None or old != new for old, new in pairs):
                    outdated.add(one.label)
        except Exception:  # a value that the library cannot read, or a key that cannot be spelled
            outdated.update([one.label for one in tables], [one.label for one in cascades])
        if self.count - self._flushed > _KEYS_IN_MEMORY:
            self.flush()

    def _note_keys(self, table: Followed, rows: list[tuple[Any, Any]]) -> None:
        found, spellings = self._found[table.label], self._spellings[table.label]
        names = [column.name for column in table.key]

        def key_of(values: list[Any]) -> bytes:
            texts = [spell(value) for spell, value in zip(spellings, values, strict=True)]
            if None in values or any("\0" in text for text in texts):
                raise ValueError("The key cannot be looked up.")
            return SEPARATOR.join(map(str.encode, texts))

        for old, new in rows:
            before = old and [old[name] for name in names]
            # With binlog_row_image = MINIMAL, an update leaves out the columns that stay.
            after = new and [old[n] if old and new[n] is None else new[n] for n in names]
            if before and before != after:
                found[key_of(before)] = True
            if after:
                found.setdefault(key_of(after), False)
        self.count += len(rows)

    def _take_statement(self, text: str, schema: str) -> bool:
        match = _STATEMENT.match(text)
        kind = match and match.lastgroup
        if match and kind == "xid":
            if match["xa"].upper() == "END":
                self._prepared.add(match["xid"])
            elif match["xid"] in self._prepared:
                self._prepared.remove(match["xid"])
            else:  # its rows were logged when it was prepared, and showed no change then
                self._keys.outdated.update(self._labels)
        elif kind == "definition":
            text = text.lower().replace("``", "`").replace('""', '"')
            for watched in (self._tables, self._cascades):
                for (own, name), ones in watched.items():
                    if (own == schema.lower() or _names(text, own)) and _names(text, name):
                        self._keys.outdated.update(one.label for one in ones)
        elif not kind:  # logged as a statement, which triggers and views may take anywhere
            self._keys.outdated.update(self._labels)
        return kind == "end"


def _before_and_after(event: Any, row: dict[str, Any]) -> tuple[Any, Any]:
    if isinstance(event, row_event.UpdateRowsEvent):
        return row["before_values"], row["after_values"]
    is_delete = isinstance(event, row_event.DeleteRowsEvent)
    return (row["values"], None) if is_delete else (None, row["values"])


def _spelling(column: KeyColumn) -> Callable[[Any], str]:
    """From the library's value to the text of a `Key`. It raises for a type that has none."""
    name, size = re.findall(r"(\w+)(?:\((\d+))?", column.type)[0]
    if name.endswith("int") and name != "point":
        return "{:d}".format
    if name in ("date", "datetime", "timestamp"):
        return lambda value: str(value.isoformat()).replace("T", " ")
    if name == "decimal":
        return "{:f}".format
    if name == "uuid":
        return lambda value: str(UUID(bytes=_padded(16, value)))
    if name.endswith(("binary", "blob")):
        padded = partial(_padded, int(size) if name == "binary" else 0)
        return lambda value: rf"\x{padded(value).hex()}"
    charset = column.charset if name.endswith(("char", "text")) else None
    return lambda value: _padded(0, value).decode(CODECS[charset or ""])


def _padded(size: int, value: str) -> bytes:
    """The log drops the zeros at the end of a value of fixed size."""
    return value.encode(_ANY_BYTES).ljust(size, b"\0")


def _names(text: str, name: str) -> bool:
    if "\\x" in text and not name.isascii():  # the library escapes what a client sent in Latin-1
        return True
    return name in text and bool(re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text))


def _lower(place: Place) -> Place:
    return place[0].lower(), place[1].lower()
