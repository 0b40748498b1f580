"""Finds what this job delivered and the source no longer has, and has it deleted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import polars as pl

from dataloader.errors import LoadError
from dataloader.plugins.session import SourceSession
from dataloader.run.deletes import Deletes
from dataloader.run.options import Options
from dataloader.run.route import Route
from dataloader.run.source_ids import IdListing
from dataloader.state.inputs import Inputs
from dataloader.state.seen_ids import SeenIds


@dataclass
class MissingRows:
    route: Route
    session: SourceSession
    options: Options
    seen: SeenIds
    deletes: Deletes
    may_lose: Callable[[int], bool] | None
    """Whether the job as a whole allows deletes that are over this stream's default limit."""
    postpone: Callable[[dict[str, bool]], None] | None
    """Takes the missing ids, where other tables' rows must go first."""

    def delete_unseen(self, inputs: Inputs, listing: IdListing, *, read_all: bool) -> str | None:
        """Or else say why the run may not know every id of the source."""
        seen = self.seen
        if not (read_all or listing.is_complete):
            return "the source gave only its newer rows, not every id"
        if read_all and seen.unidentified is not None:
            return (
                f"the rejected row at {seen.unidentified} has no known id, so it could be any item"
            )
        missing = seen.find_missing(inputs.skipped)
        lost = inputs.numbered(seen.lost_inputs) if missing else ()
        emptied = [one.name for one in lost if self.session.source._is_empty(one)]
        for name in emptied:
            self.route.report.note(f"{name} has 0 bytes, so its rows stay until it is removed.")

        def find_again() -> int:
            return seen.find_missing(chain(inputs.skipped, emptied))

        missing = find_again() if emptied else missing
        if missing and read_all and self.session.source.read_may_skip_rows:
            if not listing.take(seen):
                return "a row may have slipped between pages, and without a key none can be sought"
            missing = find_again()
        if missing and self._respell(read_all=True):
            missing = find_again()
        missing -= seen.moved()
        refuse_excess(missing, seen.known_before, self.options.max_deletes, self.may_lose)
        self._delete_missing()
        seen.retire_gone_rejects(self.route.number, read_all=read_all)
        return None

    def delete_logged(self) -> None:
        """The ids that were looked up and gave no record. They are no guess, so have no limit."""
        seen, are_integers = self.seen, True
        if not self.deletes.state.deletes_done:
            self.deletes.send(self.deletes.ledger.owed_deletes())
        for chunk in self.session.deleted_ids():
            are_integers &= all(dtype.is_integer() for dtype in chunk.rows.dtypes)
            seen.note("reread", self.route.mapper.ids(chunk).to_list())
        seen.may_be_renamed = bool(self.options.pipelets_file)
        if seen.find_unproduced() and not are_integers and self._respell(read_all=False):
            seen.find_unproduced()
        self._delete_missing()
        seen.retire_reread_rejects(self.route.number)

    def _respell(self, *, read_all: bool) -> bool:
        """A key that is spelled anew names the row that this run has just seen."""
        if not self._forms(list(next(self.seen.missing(1)))):
            return False
        for old, new in self.seen.respellings(self._forms, read_all=read_all):
            if self.deletes.destination.respell(old, new):
                self.seen.forget_respelled(old, new)
        return True

    def _forms(self, ids: list[str]) -> list[str]:
        forms = self.deletes.destination.id_forms(pl.Series(ids, dtype=pl.String))
        return [] if forms is None else forms.to_list()

    def _delete_missing(self) -> None:
        if self.postpone:
            for page in self.seen.missing():
                self.postpone(page)
        else:
            self.deletes.send(self.seen.missing())


def refuse_excess(
    missing: int, known: int, most: int | str | None, may_lose: Callable[[int], bool] | None
) -> None:
    """A source that is cut short looks like a mass delete."""
    if most is None:  # a single delete is allowed in a small job too, unless it is all there is
        allowed = max(known / 5, known > 1)
    else:
        allowed = known * float(most[:-1]) / 100 if isinstance(most, str) else most
    if missing > allowed and not (most is None and may_lose and may_lose(missing)):
        limit = "a fifth" if most is None else f"--max-deletes {most}"
        raise LoadError(
            f"--delete-missing would remove {missing:,} of {known:,} items, more than {limit}, so "
            f"nothing was deleted. If the source is complete, run with --max-deletes {missing}."
        )
