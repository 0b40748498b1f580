"""A tap's catalog: which streams it has, how it reads each, and their keys and types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.frames.schema import DECIMAL, INT, TEXT, ColumnType, Definition
from dataloader.plugins.streams import Stream
from dataloader.values import to_json

_JSON = ColumnType("json")
_TYPES = {
    "string": TEXT,
    "date-time": ColumnType("instant"),
    "date": ColumnType("date"),
    "singer.decimal": DECIMAL,
    "number": DECIMAL,
    "integer": INT,
    "boolean": ColumnType("bool"),
    "object": _JSON,
    "array": _JSON,
}
_FORMATS = ("date-time", "date", "singer.decimal")


class Entry:
    """Taps differ in whether they keep a fact in the entry or in its metadata, so both count."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self.name = str(fields.get("tap_stream_id") or fields["stream"])
        self.alias = str(fields.get("stream") or self.name)
        """Some taps' messages have this name."""
        listed = fields["metadata"] = fields.get("metadata") or []
        if all(one["breadcrumb"] for one in listed):
            listed.append({"breadcrumb": [], "metadata": {}})
        metadata = {tuple(one["breadcrumb"]): one["metadata"] for one in listed}
        self._root: dict[str, Any] = metadata[()]
        self.types = {
            name: _type_of(schema)
            for name, schema in (fields["schema"].get("properties") or {}).items()
            if self._select_column(metadata.get(("properties", name), {}))
        }
        key = self._either("key_properties", "table-key-properties", "view-key-properties") or []
        self.key: list[str] = [key] if isinstance(key, str) else list(key)
        self.has_given_key = False
        self.is_selected = bool(self._root.get("selected") or fields["schema"].get("selected"))
        self.has_parent = bool(self._root.get("parent-tap-stream-id"))

    @property
    def cursor(self) -> Any:
        return self._root.get("replication-key") or self._fields.get("replication_key")

    @property
    def method(self) -> str | None:
        """None where the tap does not say, and so may well go by its state."""
        said = self._root.get("replication-method")  # where users choose it
        said = said or self._either("replication_method", "forced-replication-method")
        if isinstance(said, str):
            return said.upper()
        if self.cursor:
            return "INCREMENTAL"
        # A database's tap reads a table as its catalog tells it to.
        return "FULL_TABLE" if "table_name" in self._fields else None

    @property
    def is_whole(self) -> bool:
        return self.method == "FULL_TABLE"

    @property
    def has_own_method(self) -> bool:
        forced = self._root.get("forced-replication-method")
        return bool(self.cursor or forced) or self.method == "LOG_BASED"

    @property
    def stream(self) -> Stream:
        deletes = self.method == "LOG_BASED" and (bool(self.key) or self.has_given_key)
        return Stream(self.name, self.types, self.key, deletes=deletes, is_table=self.is_whole)

    def read_by(self, column: str) -> None:
        self._root |= {"replication-key": column, "replication-method": "INCREMENTAL"}

    def for_tap(self, *, selected: bool) -> dict[str, Any]:
        self._root["selected"] = self._fields["schema"]["selected"] = selected
        if self.cursor:
            self._root["replication-key"] = self._fields["replication_key"] = self.cursor
        if self.method:
            self._root["replication-method"] = self._fields["replication_method"] = self.method
        return self._fields

    def _either(self, field: str, *of_metadata: str) -> Any:
        said = (self._fields.get(field), *map(self._root.get, of_metadata))
        return next(filter(None, said), None)

    def _select_column(self, metadata: dict[str, Any]) -> bool:
        inclusion = metadata.get("inclusion")
        if inclusion == "unsupported":
            return False
        selected = metadata.setdefault("selected", metadata.get("selected-by-default", True))
        return bool(selected) or inclusion == "automatic"


class Catalog:
    def __init__(self, document: Any, label: str) -> None:
        try:
            self.entries = [Entry(fields) for fields in document["streams"]]
        except (LookupError, TypeError, AttributeError, RecursionError):
            raise LoadError(
                f"{label} is no Singer catalog, which lists `streams`, each with a name and schema."
            ) from None
        self._document = document

    def choose(self, patterns: Sequence[str], *, keeps_selection: bool) -> list[Entry]:
        names = [entry.name for entry in self.entries]
        for pattern in patterns:
            if not any(_fits(name, pattern) for name in names):
                hint = suggestion(pattern, names) or " `dataloader inspect` lists them."
                raise ConfigError(f"--tap-streams: the tap has no stream '{pattern}'.{hint}")
        if patterns:
            return [one for one in self.entries if any(_fits(one.name, p) for p in patterns)]
        return [one for one in self.entries if keeps_selection and one.is_selected] or self.entries

    def text(self, selected: Collection[Entry]) -> str:
        streams = [entry.for_tap(selected=entry in selected) for entry in self.entries]
        return to_json({**self._document, "streams": streams})

    def by_name(self, selected: Sequence[Entry]) -> dict[str, Entry]:
        """Under each name that a message may have. An alias that several share names none."""
        found: dict[str, Entry] = {}
        for entries in (self.entries, selected):
            aliases = Counter(entry.alias for entry in entries)
            found |= {one.alias: one for one in entries if aliases[one.alias] == 1}
        return found | {entry.name: entry for entry in self.entries}


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _type_of(schema: Any) -> ColumnType:
    names = sorted(set(_type_names(schema)) - {"null"})
    types = {_TYPES.get(name) for name in names}
    # Where several are allowed, or none is named, the values decide.
    only = types.pop() if len(types) == 1 else None
    native = " or ".join(names)
    return replace(only or ColumnType("any"), native=native, definition=Definition("singer"))


def _type_names(schema: Any) -> Iterator[str]:
    if not isinstance(schema, Mapping):
        return
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _type_names(choice)
    given, form = schema.get("type", ()), schema.get("format")
    for name in [given] if isinstance(given, str) else given:
        yield form if name == "string" and form in _FORMATS else name
