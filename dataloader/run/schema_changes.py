"""How a stream's columns differ from its last run's, and what --schema-changes does then."""

from __future__ import annotations

from collections.abc import Sequence

from dataloader.errors import ConfigError
from dataloader.frames.schema import ColumnType
from dataloader.mapping.records import Facet
from dataloader.run.options import Options
from dataloader.run.report import Report
from dataloader.state.job import JobState

_HALFWAY = "being changed"
"""In place of a column's type, from before its table is altered until the run has succeeded."""


class SchemaChanges:
    def __init__(
        self, state: JobState, options: Options, ahead: Sequence[Facet], *, is_remapped: bool
    ) -> None:
        """`ahead` are known before any row. In a job that `is_remapped`, options changed them."""
        self._state, self._is_remapped = state, is_remapped
        self._stops = options.schema_changes == "stop" and not (is_remapped or options.reset)
        before = self._before = state.column_types
        self._now: dict[str, str | None] = {one.name: _spelled(one.type) for one in ahead}
        self.changed = [one for one in ahead if before.get(one.name) != self._now[one.name]]
        """The columns that are new, or have another definition."""
        self.retyped = [one for one in self.changed if before.get(one.name) and self._now[one.name]]
        absent = [] if is_remapped or not ahead else [n for n in before if n not in self._now]
        self.dropped = [name for name in absent if before[name]]
        """Those that the source's table no longer has."""
        went = [f"'{name}' is gone" for name in absent if before[name] is not None]
        self._refuse([*self._came(ahead), *self._retypings(), *went])

    def add(self, facets: Sequence[Facet]) -> None:
        """Call before rows are written that may bring more columns."""
        late = [one for one in facets if one.name not in self._now]
        self._refuse(self._came(late))
        self._now |= dict.fromkeys(one.name for one in late)

    def begin(self) -> None:
        """Before a table drops columns, which the source may have again after a failed run."""
        if self.dropped:
            names = [*self.dropped, *(one.name for one in self.changed)]
            with self._state.transaction():
                self._state.column_types = self._before | dict.fromkeys(names, _HALFWAY)

    def keep(self, report: Report, key: list[str]) -> None:
        """The destination has followed. `RunState.keep_columns` names those that come and go."""
        if (retyped := self._retypings()) and not self._is_remapped:
            report.note(f"Changed in {report.source_name}: {'; '.join(retyped)}.")
        if any(self._now.values()):
            self._state.table_key = key
        late = {name: None for name, type_ in self._before.items() if type_ is None}
        if self._now and late | self._now != self._before:
            self._state.column_types = late | self._now

    def _came(self, facets: Sequence[Facet]) -> list[str]:
        return [f"'{one.name}' is new" for one in facets if one.name not in self._before]

    def _retypings(self) -> list[str]:
        return [
            f"'{one.name}' was {self._before[one.name]} and is {self._now[one.name]}"
            for one in self.retyped
        ]

    def _refuse(self, changes: list[str]) -> None:
        if changes and self._stops and self._before:
            raise _refusal(changes)


def is_halfway(state: JobState) -> bool:
    """Whether a failed run may have dropped values that the ledger takes for delivered."""
    return _HALFWAY in state.column_types.values()


def has_new_key(state: JobState, options: Options, key: list[str], report: Report) -> bool:
    """`key` is the source's primary key."""
    before = state.table_key
    if before in (None, key) or options.key or options.map_id or options.limit is not None:
        return False
    old, new = (", ".join(one or ["none"]) for one in (before, key))
    change = f"the primary key was ({old}) and is ({new})"
    if options.schema_changes == "stop":
        raise _refusal([change])
    report.note(f"Changed in {report.source_name}: {change}.")
    return True


def _refusal(changes: list[str]) -> ConfigError:
    return ConfigError(
        f"The source's columns have changed: {'; '.join(changes)}. To accept that, run once with "
        "--schema-changes follow."
    )


def _spelled(type_: ColumnType | None) -> str:
    if not (type_ and type_.definition):
        return ""
    labels = [label for each in type_.definition.user_types for label in each.labels]
    choices = f" ({', '.join(labels)})" if labels else ""
    return f"{type_.native or 'untyped'}{choices}{'' if type_.nullable else ' NOT NULL'}"
