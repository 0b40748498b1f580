"""Carries out a plan whole or not at all, also one that a killed run left behind.

Files go first, because they can be put back. Harvests go last, because they cannot.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dataloader.errors import LoadError
from dataloader.files.locations import public_name
from dataloader.handler.appends import Appends
from dataloader.handler.collection import BadDataError, HandledFile
from dataloader.handler.harvest import CommandError, Harvest
from dataloader.handler.journal import Journal, Phase, Publication
from dataloader.handler.options import Parameters
from dataloader.handler.places import LOCAL, Place, connected
from dataloader.handler.swap import Swap
from dataloader.options.secrets import stored_place
from dataloader.run.report import Report, message_of

log = logging.getLogger(__name__)


@dataclass
class Publisher:
    """The caller holds the job's lock."""

    journal: Journal
    appends: Appends
    parameters: Parameters
    harvests: Sequence[Harvest]
    job_id: str
    report: Report

    @contextmanager
    def published(
        self,
        plan: Publication,
        confirm: Callable[[], None],
        blame: Callable[[Collection[str], str], None],
        movable: Path | None,
    ) -> Iterator[None]:
        """All is live within the block, and is taken back if the block fails.

        `confirm` may still refuse, once the files are copied and before any is visible.
        `blame` gets the names of the files that a harvest failed on, and the reason.
        Files below `movable` may be moved instead of copied.
        """
        self.journal.begin(plan)
        try:
            for swap in plan.swaps:
                is_last_user = swap is plan.swaps[-1] and not plan.calls
                with self._connect(swap.place) as place:
                    swap.stage(place, movable if is_last_user else None)
            confirm()
            LOCAL.flush([local for call in plan.calls for _, local, _ in call.files if local])
            self.journal.advance(plan, Phase.SWAPPING)
            for swap in plan.swaps:
                with self._connect(swap.place) as place:
                    swap.apply(place)
            self.journal.advance(plan, Phase.HARVESTING)
            self._harvest(plan)
            yield
            self.journal.advance(plan, Phase.CLEARING)
        except BaseException as error:
            if isinstance(error, CommandError):
                blame(error.names, error.fault)
            outcome = self._take_back(plan)
            if not isinstance(error, Exception):
                self._note(outcome)
                raise
            # Never a ConfigError: its exit code promises that nothing was written.
            kind = BadDataError if isinstance(error, BadDataError) else LoadError
            raise kind(f"{message_of(error)}\n{outcome}") from error
        self._try_to_clear(plan)

    def recover(self) -> None:
        """Finish or undo what an earlier run left. Until that works, nothing else is published."""
        plan = self.journal.unfinished()
        if plan is None:
            return
        lead = f"The interrupted run for {plan.input}"
        if plan.phase is Phase.HARVESTING:
            try:
                self._harvest(plan)
            except (LoadError, OSError) as error:
                self._note(
                    f"{lead} cannot be finished: {message_of(error)} {_lasting_effects(plan)}"
                )
            else:
                self.journal.advance(plan, Phase.CLEARING)
                self._note(f"{lead} is now finished.")
        if plan.phase is not Phase.CLEARING:
            self._undo(plan)
            self._note(f"{lead} is now undone.")
        self._clear(plan)

    def _harvest(self, plan: Publication) -> None:
        harvests = {stored_place(harvest.identity): harvest for harvest in self.harvests}
        for call in plan.calls[plan.calls_done :]:
            if (identity := stored_place(call.identity)) not in harvests:
                raise LoadError(f"The harvest '{call.harvest}' is no longer set up as it was.")
            files = [HandledFile(*listed) for listed in call.files]
            if call.removes:
                harvests[identity].remove(files, self.appends)
            else:
                for load in harvests[identity].run(files, self.job_id, self.appends):
                    self._note_load(load)
            plan.calls_done += 1
            self.journal.advance(plan, Phase.HARVESTING)

    def _note_load(self, load: Report) -> None:
        self.report.notes.append(f"Harvest {load.totals()}")
        if load.rejected:
            self.report.status = "rejected"
            self.report.open_rejects += load.rejected
            self.report.details.setdefault("rejects", []).extend(load.details["rejects"])

    def _take_back(self, plan: Publication) -> str:
        lasting = _lasting_effects(plan) if plan.phase is Phase.HARVESTING else ""
        try:
            self._undo(plan)
        except Exception as error:
            outcome = f"The next run will put the files back; this one cannot: {message_of(error)}"
        else:
            outcome = "The published files are as they were."
            self._try_to_clear(plan)
        return f"{outcome} {lasting}".strip()

    def _undo(self, plan: Publication) -> None:
        if plan.phase is Phase.HARVESTING:
            self.journal.advance(plan, Phase.SWAPPING)
        if plan.phase is not Phase.STAGING:
            self._at_each_place(plan.swaps[::-1], Swap.undo)
        self.journal.advance(plan, Phase.CLEARING)

    def _clear(self, plan: Publication) -> None:
        self._at_each_place(plan.swaps, Swap.clear)
        self.journal.end()

    def _try_to_clear(self, plan: Publication) -> None:
        try:
            self._clear(plan)
        except Exception as error:
            self._note(f"A hidden folder is left for the next run to remove: {message_of(error)}")

    def _at_each_place(self, swaps: Sequence[Swap], action: Callable[[Swap, Place], None]) -> None:
        """Try every place, so that one that is down does not keep another from being undone."""
        failures = []
        for swap in swaps:
            try:
                with self._connect(swap.place) as place:
                    action(swap, place)
            except LoadError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _connect(self, name: str) -> AbstractContextManager[Place]:
        # A new connection each time: the last may be what failed. The journal holds no password.
        given = filter(None, (self.parameters.upload_to, self.parameters.archive_to))
        location = next((one for one in given if public_name(one) == name), name)
        return connected(location, self.parameters.access)

    def _note(self, text: str) -> None:
        log.warning("%s", text)
        self.report.notes.append(text.strip())


def _lasting_effects(plan: Publication) -> str:
    """Name what cannot be undone."""
    done = list(dict.fromkeys(f"'{call.harvest}'" for call in plan.calls[: plan.calls_done]))
    parts = [f"What the harvest {' and '.join(done)} did stays."] if done else []
    for call in plan.calls[plan.calls_done :][:1]:
        parts.append(f"The harvest '{call.harvest}' may have done a part of its work.")
    return " ".join(parts)
