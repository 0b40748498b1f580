"""--copy-indexes: a source's indexes and foreign keys, under the destination's names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace

from dataloader.destinations.choice import choose_destination
from dataloader.plugins.streams import Index
from dataloader.run.report import Report
from dataloader.run.setup import Setup
from dataloader.state.job import JobState
from dataloader.values import to_json


@dataclass(frozen=True)
class TableIndexes:
    """What a loaded stream leaves for the step after the rows."""

    setup: Setup
    job: str
    report: Report
    indexes: Sequence[Index]
    names: Mapping[str, str | None]
    """By source column, the delivered name, or None if the column is left out."""
    key: Sequence[str]
    """The columns by which its rows are updated in place, if they are."""

    def drop_lost(self, state: JobState) -> None:
        """Before the rows, which an index that the source has lost could refuse or delete."""
        wanted = [asdict(one) for one in self._renamed()]
        spelled = set(map(to_json, wanted))
        lost = [one for one in state.copied_indexes if to_json(one) not in spelled]
        is_done = self._change([Index(**one) for one in lost], drops=True)
        state.copied_indexes = wanted if is_done else wanted + lost

    def add_own(self) -> None:
        self._change([one for one in self._renamed() if not one.refers_to])

    def add_foreign_keys(self, loaded: Mapping[str, TableIndexes]) -> None:
        """Call once every table has its rows and its own indexes."""
        keys = []
        for key in (one for one in self._renamed() if one.refers_to):
            parent = loaded.get(key.refers_to or "")
            to = parent._named(key.referred) if parent else ()
            if parent and to and set(to) == set(parent.key):
                keys.append(replace(key, refers_to=parent.setup.options.table, referred=to))
                continue
            # Any other parent row can be deleted and added again, which its children would block.
            cause = "is not updated by those columns" if parent else "was not loaded"
            self.report.note(f"The foreign key {key.name} is not added: {key.refers_to} {cause}.")
        self._change(keys)

    def _change(self, indexes: list[Index], *, drops: bool = False) -> bool:
        """Whether it was done for all."""
        if not indexes:
            return True
        with closing(choose_destination(self.setup.options, self.setup.folder.path)) as place:
            change = place.drop_indexes if drops else place.add_indexes
            reasons = list(change(self.job, indexes))
        for reason in reasons:
            self.report.note(reason)
        return not reasons

    def _renamed(self) -> Iterator[Index]:
        is_same = all(source == name for source, name in self.names.items())
        for index in self.indexes:
            if is_same:
                yield index
            elif columns := self._named(index.columns):
                yield replace(index, columns=columns, clause=index.refers_to and index.clause)

    def _named(self, columns: Sequence[str]) -> tuple[str, ...]:
        names = tuple(filter(None, map(self.names.get, columns)))
        return names if len(names) == len(columns) else ()
