"""Takes the keys out of the messages of PostgreSQL's `pgoutput`, in version 1 of its protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from struct import Struct
from typing import NamedTuple

from .changed_keys import SEPARATOR, ChangedKeys

_BEGIN, _COMMIT, _RELATION, _TRUNCATE, _UPDATE, _NEW, _TEXT, _UNCHANGED = b"BCRTUNtu"
_ROW_CHANGES = frozenset(b"IUD")
_int16, _int32 = Struct(">h").unpack_from, Struct(">I").unpack_from
_begin, _commit = Struct(">xQ8xI").unpack_from, Struct(">10xQ").unpack_from


class Published(NamedTuple):
    label: str
    key: Mapping[str, int]
    """The oid of each key column's type, in the key's order."""


class Decoder:
    def __init__(
        self, tables: Mapping[int, Published], keys: ChangedKeys, is_visible: Callable[[int], bool]
    ) -> None:
        """`tables` are by oid, and `is_visible` is asked about a transaction's id."""
        self._tables, self._keys, self._is_visible = tables, keys, is_visible
        self._places: dict[int, list[int]] = {}
        """By oid, where the key's columns are among the table's."""
        self.committed = 0
        """Where the last whole transaction ends."""
        self.held_at: int | None = None
        """The commit of the first transaction that is logged, and that no query sees yet."""

    def feed(self, messages: Iterable[bytes]) -> None:
        found: dict[int, dict[bytes, bool]] = {oid: {} for oid in self._tables}
        for message in messages:
            kind = message[0]
            if kind in _ROW_CHANGES:
                (oid,) = _int32(message, 1)
                if oid in found and not _note_keys(message, self._places.get(oid), found[oid]):
                    self._keys.outdated.add(self._tables[oid].label)
            elif kind == _BEGIN:
                commit, transaction = _begin(message)
                if self.held_at is None and not self._is_visible(transaction):
                    self.held_at = commit
            elif kind == _COMMIT:
                (self.committed,) = _commit(message)
            elif kind == _RELATION:
                self._describe(message)
            elif kind == _TRUNCATE:
                oids = {_int32(message, at)[0] for at in range(6, len(message), 4)}
                self._keys.outdated.update(self._tables[oid].label for oid in oids & found.keys())
        for oid, keys in found.items():
            self._keys.add(self._tables[oid].label, keys)

    def _describe(self, message: bytes) -> None:
        """Only columns of the replica identity show their old values."""
        (oid,) = _int32(message, 1)
        if oid not in self._tables:
            return
        *_, rest = message[5:].split(b"\0", 2)
        at, identity = 3, {}
        for place in range(_int16(rest, 1)[0]):
            end = rest.index(b"\0", at + 1)
            if rest[at] & 1:
                identity[rest[at + 1 : end].decode(), _int32(rest, end + 1)[0]] = place
            at = end + 9
        key = self._tables[oid].key.items()
        self._places[oid] = [identity[one] for one in key] if key <= identity.keys() else []


def _note_keys(message: bytes, places: list[int] | None, keys: dict[bytes, bool]) -> bool:
    """Note the old row's key, if it is there, and the new row's. Return whether that could be."""
    if not places:
        return False
    at, count, old = 5, max(places) + 1, None
    if message[at] != _NEW:
        is_update = message[0] == _UPDATE
        old, at = _cells(message, at + 3, _int16(message, at + 1)[0] if is_update else count, None)
        if None in (key := [old[place] for place in places]):
            return False
        keys[SEPARATOR.join(key)] = True  # type: ignore[arg-type]
        if not is_update:
            return True
    new, _ = _cells(message, at + 3, count, old)
    if None in (key := [new[place] for place in places]):
        return False
    keys.setdefault(SEPARATOR.join(key), False)  # type: ignore[arg-type]
    return True


def _cells(
    message: bytes, at: int, count: int, old: list[bytes | None] | None
) -> tuple[list[bytes | None], int]:
    """A row's first cells, and where they end. A large value that stayed is only in `old`."""
    cells: list[bytes | None] = []
    for place in range(count):
        if message[at] == _TEXT:
            start = at + 5
            at = start + _int32(message, at + 1)[0]
            cells.append(message[start:at])
        else:
            cells.append(old[place] if old and message[at] == _UNCHANGED else None)
            at += 1
    return cells, at
