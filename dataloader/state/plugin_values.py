"""A plugin's `key_value_store` and `key_value_cache`."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from dataloader.state.job import JobState
from dataloader.values import to_json


class PluginValues(MutableMapping[Any, Any]):
    """Takes any keys, hashable or not. Changes wait in a temporary table until `save`."""

    def __init__(self, state: JobState, space: str) -> None:
        self._state = state
        self._space = space
        self._changes = f"temp.changes_{space}"
        self._cleared = False
        state.sql(f"CREATE TABLE {self._changes} (key TEXT PRIMARY KEY, pair BLOB)")

    def __getitem__(self, key: Any) -> Any:
        rows = self._state.sql(f"SELECT pair FROM {self._rows} WHERE key = ?", [_key_text(key)])
        if not rows:
            raise KeyError(key)
        return pickle.loads(rows[0][0])[1]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._change(key, pickle.dumps((key, value), protocol=5))

    def __delitem__(self, key: Any) -> None:
        self[key]
        self._change(key, None)

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self.iteritems())

    def __len__(self) -> int:
        return self._state.count(self._rows)

    def put(self, key: Any, value: Any) -> None:
        self[key] = value

    def iteritems(self) -> Iterator[tuple[Any, Any]]:
        return (pickle.loads(pair) for (pair,) in self._state.sql(f"SELECT pair FROM {self._rows}"))

    def clear(self) -> None:
        self._cleared = True
        self.discard_changes()

    def discard_changes(self) -> None:
        self._state.sql(f"DELETE FROM {self._changes}")

    def save(self) -> None:
        self._state.sql(
            f"DELETE FROM plugin_values WHERE space = ? AND (? OR key IN "
            f"(SELECT key FROM {self._changes}))",
            [self._space, self._cleared],
        )
        self._state.sql(
            f"INSERT INTO plugin_values SELECT ?, * FROM {self._changes} WHERE pair IS NOT NULL",
            [self._space],
        )

    @property
    def _rows(self) -> str:
        return (
            f"(SELECT key, pair FROM {self._changes} WHERE pair IS NOT NULL UNION ALL "
            f"SELECT key, pair FROM plugin_values WHERE space = '{self._space}' "
            f"AND NOT {int(self._cleared)} AND key NOT IN (SELECT key FROM {self._changes}))"
        )

    def _change(self, key: Any, pair: bytes | None) -> None:
        self._state.sql(f"REPLACE INTO {self._changes} VALUES (?, ?)", [_key_text(key), pair])


def _key_text(key: Any) -> str:
    if isinstance(key, Mapping):
        return "{" + ",".join(sorted(map(_key_text, key.items()))) + "}"
    if isinstance(key, list | tuple):
        return "[" + ",".join(map(_key_text, key)) + "]"
    return to_json(key)
