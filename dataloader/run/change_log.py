"""Keeps a job's place in its source's change log, and the log from piling up unnoticed."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from dataloader.errors import ConfigError, LoadError
from dataloader.options.resolving import Layers
from dataloader.options.secrets import MASK
from dataloader.plugins.change_log import MUCH_LOG
from dataloader.plugins.session import SourceSession
from dataloader.run.route import Route
from dataloader.run.setup import choose_source, configure, declared_arguments
from dataloader.state.catalog import FINISHED, Job
from dataloader.state.job import JobState


class FollowedLog:
    def __init__(self, job: Route, session: SourceSession, state: JobState) -> None:
        self._job, self._session, self._state = job, session, state
        self._log = session.change_log(job.job.key)

    def positions(self) -> Generator[Any, None, None]:
        """The streams are to be loaded after each."""
        state, options = self._state, self._job.setup.options
        with self._session.blamed():
            if self._log.is_held and state.held_log is None:
                state.held_log = 0  # so that a reset knows of it, even if this run is killed
            saved = None if options.reset or options.verify else state.log_position
            state.log_position = self._log.start(saved, dry_run=options.dry_run)
            yield from self._log.read()

    def confirm(self, position: Any) -> None:
        self._state.log_position = position
        if not self._job.report.dry_run:
            with self._session.blamed():
                self._log.acknowledge(position)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """A first run that loads nothing leaves nothing: with mended options it is another job."""
        state, report = self._state, self._job.report
        is_first = state.log_position is None
        try:
            yield
        finally:
            with closing(self._log), suppress(LoadError), self._session.blamed():
                parts = report.streams.values()
                has_loaded = any(one.delivered or one.status in FINISHED for one in parts)
                if is_first and state.log_position and not (has_loaded or report.dry_run):
                    self._log.remove(wholly=False)
                    state.log_position = None
                held = state.held_log = self._log.held_bytes()
                if held and held >= MUCH_LOG and self._log.overdue_bytes() >= MUCH_LOG:
                    report.note(
                        f"The source keeps {held / 2**30:.1f} GB of its log for this job. Run the "
                        "job more often, mend what fails and end long transactions, or free the "
                        f"log with: dataloader reset {self._job.job.job_id}"
                    )


def note_unused_log(job: Route, state: JobState) -> None:
    if state.held_log is not None:
        job.report.note(
            "The source still keeps its change log for this job, and its disk will fill up. "
            f"Free it with: dataloader reset {job.job.job_id}"
        )


def remove_log(job: Job, given: Mapping[str, Any]) -> None:
    """Undo what the job has set up at its source. `given` may hold the source's secrets."""
    naming = {n: job.options[n] for n in job.options.keys() & {"source_type", "source_script"}}
    source = choose_source(naming)
    arguments = declared_arguments(source)
    stored = {name: job.options[name] for name in arguments.keys() & job.options.keys()}
    secret = {name: arguments[name] for name in stored if MASK in str(stored[name])}
    values = Layers(given).values(secret)
    shown = configure(naming | stored | values, source, environment=False).shown_options()
    for name, argument in secret.items():
        if name not in values or shown[name] != stored[name]:
            raise ConfigError(
                "The source keeps a change log for this job, and secrets are not kept. To free "
                f"the log, set {argument.variable} again. It was {stored[name]}."
            )
    session = SourceSession(source, 1)
    with session.blamed(), closing(session.change_log(job.key)) as log:
        log.remove(wholly=True)
