"""A job's open rejects as a source, with the options of its last load."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple

from dataloader.errors import ConfigError, LoadError, counted
from dataloader.files.packing.names import EXTENSIONS
from dataloader.frames import Chunk, chunk_from_rows, to_rows
from dataloader.mapping.steps.chain import Steps
from dataloader.options.declaring import Argument
from dataloader.options.resolving import Layers
from dataloader.options.secrets import MASK
from dataloader.options.streams import named, options_of, read_entries
from dataloader.plugins.session import SourceSession
from dataloader.plugins.source import DataSource
from dataloader.run.options import ARGUMENTS, REPLAY_ARGUMENTS
from dataloader.run.setup import Setup, configure, destination_arguments
from dataloader.state.catalog import Job
from dataloader.state.folder import state_folder
from dataloader.state.job import JobState
from dataloader.state.overview import loads_with_rejects, refuse_several
from dataloader.state.rejects import Reject, Rejects, Version

log = logging.getLogger(__name__)

STEPS_OPTION = "pipeline_steps"
"""The steps' digest is kept as if it were an option, so a change has every row read again."""


class MendedFile(NamedTuple):
    name: str
    is_utf8: bool
    rows: Callable[[], Iterator[dict[str, Any]]]


class ReplaySource(DataSource):
    def __init__(self, job: Job, mended: MendedFile | None = None) -> None:
        self._job = job
        self._mended = mended
        self.is_of_pipeline = STEPS_OPTION in job.options
        self._replayed: list[Version] = []
        self._numbers: dict[str, int | None] = {}
        self.failed_deletes: dict[str, bool] = {}

    def job_at(self, destination: str) -> Job:
        if destination != self._job.destination:
            raise ConfigError(
                f"These rejects belong to a load into {self._job.destination}, not {destination}."
            )
        return self._job

    def open(self, state: JobState, steps: Steps) -> None:
        self._steps = steps
        self._state = state
        self._rejects = Rejects(state)

    def retire(self, run: int) -> None:
        """Close the replayed rejects. One that failed again keeps its number, for the next try."""
        self._rejects.retire(self._replayed)
        for reject in self._rejects:
            if reject.run == run and (number := self._numbers.get(_place(reject))):
                self._rejects.renumber(reject.number, number)

    def getPrimaryKey(self) -> Sequence[str]:
        return self._state.primary_key

    def getSchema(self) -> list[str]:
        return self._state.columns if not self._steps.plain else []

    def getFacets(self) -> dict[str, Any]:
        return self._state.facets

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        for passed, rejects in groupby(self._rows(), attrgetter("passed")):
            while page := list(islice(rejects, batch_size)):
                yield replace(
                    chunk_from_rows([reject.row or {} for reject in page]),
                    places=list(map(_place, page)),
                    origins=[reject.origin for reject in page],
                    passed=passed or "",
                    has_nulls=self._state.has_nulls,
                )

    def _chosen(self) -> Iterable[Reject]:
        return self._rejects if self._mended is None else self._edited(self._mended)

    def _rows(self) -> Iterator[Reject]:
        unsplit = 0
        for reject in self._chosen():
            if reject.action == "delete" and reject.id:
                self.failed_deletes[reject.id] = False
            elif reject.row is None:
                unsplit += 1
                continue
            else:
                self._check_steps(reject)
                yield reject
            self._replayed.append(Version(reject.number, reject.run, reject.position))
            place = _place(reject)
            self._numbers[place] = None if place in self._numbers else reject.number
        if unsplit:
            log.warning(
                "%s could not be split into cells, and will stay open. Mend the input and load "
                "it again, or fill in the cells in an export and replay that.",
                counted(unsplit, "rejected line"),
            )

    def _check_steps(self, reject: Reject) -> None:
        """A row goes on from the step that refused it, so the earlier ones must be the same."""
        of_job = self._job.options.get(STEPS_OPTION)
        if not of_job or reject.passed == (self._steps.digest or of_job):
            return
        if not self._steps.digest:
            raise ConfigError(
                f"The reject at {reject.place} has yet to pass the schema and transforms of the "
                f"pipeline '{self._job.job_id}'. Call that pipeline's replay()."
            )
        if reject.passed is None or not self._steps.can_resume(reject.passed):
            raise ConfigError(
                f"The reject at {reject.place} cannot go on by itself: a step before it has "
                "changed, or one after it needs all rows. Mend the input, and call run()."
            )

    def _edited(self, file: MendedFile) -> Iterator[Reject]:
        from dataloader.state.rejects_file import USE_XLSX, Export, Mending

        columns = Export(self._rejects, self._state.columns).columns
        check, mending = (Mending(file.name, columns, file.is_utf8) for _ in range(2))
        for line in check.lines(file.rows()):  # refuse a damaged file before any row is loaded
            for reject in self._rejects.numbered([check.number(line)]).values():
                check.mended(reject, line)
        if check.undone:
            log.warning(
                "A spreadsheet had changed %s, such as %s. They keep their saved values. %s",
                *(counted(check.undone, "cell"), check.example, USE_XLSX),
            )
        for line in mending.lines(file.rows()):
            number = mending.number(line)
            if found := self._rejects.numbered([number]):
                yield mending.mended(found[number], line)
            else:
                log.warning("Reject %d is no longer open, so its line is left out.", number)


class BlockedRows(ReplaySource):
    """The rejects that other rows may have kept out, by a unique value or a foreign key."""

    def _chosen(self) -> Iterable[Reject]:
        return self._rejects.blocked()


def _place(reject: Reject) -> str:
    return reject.place.partition(" (id ")[0]


def replay_arguments(job_name: str, given: Mapping[str, Any]) -> dict[str, Argument]:
    """The options that a replay of this job takes, which include its destination's own."""
    return _arguments(loads_with_rejects(state_folder(given, config=True), job_name)[0], given)


def configure_replays(job_name: str, file: str | None, given: Mapping[str, Any]) -> list[Setup]:
    """One for each stream of the job that has rejects. A file holds those of one."""
    jobs = loads_with_rejects(state_folder(given, config=True), job_name)
    if file:
        refuse_several(jobs, "A file holds the rejects of one stream")
    return [_configured(job, file, given) for job in jobs]


def _arguments(job: Job, given: Mapping[str, Any]) -> dict[str, Argument]:
    return REPLAY_ARGUMENTS | destination_arguments(Layers(given, defaults=job.options))


def _configured(job: Job, file: str | None, given: Mapping[str, Any]) -> Setup:
    arguments, layers, streams = _arguments(job, given), Layers(given), ARGUMENTS["streams"]
    values = layers.values(arguments)
    entries = read_entries(layers, streams, arguments, only_known=True)
    if job.stream:  # the file's options are the whole job's, so they only give secrets again
        values = {
            name: named(name, value, job.stream)
            for name, value in (values | options_of(job.stream, entries)).items()
            if arguments[name].group == "run" or MASK in str(job.options.get(name))
        } | Layers(given, environment=False, config=False).values(arguments)
    if (of_children := job.options.get("streams")) and entries.keys() >= of_children.keys():
        values["streams"] = {name: entries[name] for name in of_children}
    # How the last load was run says nothing about this one; what it mapped and where to does.
    for name, stored in job.options.items():
        argument = streams if name == "streams" else arguments.get(name)
        if name not in values and argument and argument.group != "run":
            if MASK in str(stored):
                flag = "--config" if argument is streams else argument.long_flag
                raise ConfigError(
                    f"Secrets are not kept, so give {flag} again "
                    f"(or {argument.variable}). It was {stored}."
                )
            values[name] = stored
    source = ReplaySource(job, mended_file(file) if file else None)
    return configure({**values, "config": None}, source, environment=False)


def mended_file(file: str) -> MendedFile:
    """An export is read as any file of its kind is, since a spreadsheet may have saved it."""
    kind = "excel" if file.lower().endswith(EXTENSIONS["excel"]) else "csv"

    def rows() -> Iterator[dict[str, Any]]:
        from dataloader.state.rejects_file import NOTES

        given = {"source_type": kind, "source_file": file, "plain_table": True}
        source = configure(given, environment=False).source
        session = SourceSession(source, 1000)
        with session.connected():
            if NOTES[0] not in session.columns():
                raise ConfigError(
                    f"{file} has no column {NOTES[0]}. Replay a file from `dataloader rejects JOB`."
                )
            for chunk in session.chunks():
                for bad in chunk.unreadable:
                    raise ConfigError(f"{chunk.place(bad.number)}: {bad.reason}")
                yield from to_rows(chunk.rows)

    if not os.path.isfile(file):  # a pipe or a URL can be read only once
        return MendedFile(file, True, partial(iter, list(rows())))
    is_utf8 = kind == "excel" or _is_utf8(file)
    try:
        deque(() if is_utf8 else rows(), maxlen=0)
    except LoadError as error:
        if "--csv-encoding" not in str(error):
            raise
        raise ConfigError(f"{file} is not UTF-8. Save it as CSV in UTF-8, or as .xlsx.") from None
    return MendedFile(file, is_utf8, rows)


def _is_utf8(path: str) -> bool:
    try:
        with open(path, encoding="utf-8") as file:
            deque(file, maxlen=0)
    except (OSError, UnicodeDecodeError):
        return False
    return True
