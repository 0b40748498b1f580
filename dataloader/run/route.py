"""A stream's way into a destination, and the job that it is known by."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dataloader.destinations.base import Destination
from dataloader.destinations.choice import choose_destination
from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.mapping.added_columns import LoadFacts
from dataloader.mapping.mapper import Mapper
from dataloader.mapping.steps.chain import Steps
from dataloader.options import secrets
from dataloader.options.streams import STREAM
from dataloader.plugins.discovery import file_of
from dataloader.plugins.session import SourceSession
from dataloader.plugins.streams import Stream
from dataloader.run.dry_run import DryRunDestination
from dataloader.run.extraction import Extraction
from dataloader.run.options import ARGUMENTS
from dataloader.run.replay import STEPS_OPTION, ReplaySource
from dataloader.run.report import Report
from dataloader.run.setup import Setup
from dataloader.run.tracking import recorded
from dataloader.state.catalog import CHILD_KEY, Catalog, Job
from dataloader.state.job import JobState

log = logging.getLogger(__name__)

_CONTENT_OPTIONS = ("map_body", "map_file_data", "body_template_file")


class Parent(NamedTuple):
    """Where the rows of a child stream come from."""

    job: Job
    key: list[str]
    """The child's own key."""
    field: str | None
    """The parent's column that lists them. With None, the session is asked."""
    session: SourceSession


class Route:
    """Making one checks the options and touches nothing. It lasts for the whole run."""

    def __init__(
        self,
        setup: Setup,
        session: SourceSession,
        steps: Steps,
        report: Report,
        stream: Stream | None = None,
        whole: Job | None = None,
        parent: Parent | None = None,
    ) -> None:
        """`whole` is the job that a stream is a part of."""
        self.parent = parent
        self.children: list[Route] = []
        self.report, self.stream = report, stream or Stream("")
        self.destination = choose_destination(setup.options, setup.folder.path)
        self.setup, self.steps, self.extraction = setup, steps.given, None
        if extraction := Extraction.of(setup, self.destination, steps.given):
            self.setup, self.extraction = extraction.setup, extraction
            self.steps = steps.given.with_first_costly(extraction.step)
        if self.destination.takes == "items":
            self.setup = _with_default_mapping(self.setup, session, extraction)
        self.mapper = Mapper(self.setup.options, self.destination.takes)
        self.mapper.keeps_facets_for_good = self.destination.keeps_facets_for_good
        has_rows = stream or not session.has_streams
        if has_rows and self.destination.keeps_facets_for_good and not self.mapper.is_mapped:
            raise ConfigError(
                "Squirro's facets cannot be undone, so a load needs a mapping such as --map-title, "
                "a --facets-file or a template. `dataloader inspect` with the same source "
                "suggests one."
            )
        self._session = session
        self._of_steps: dict[str, Any] = (
            {STEPS_OPTION: self.steps.digest} if steps.given.digest else {}
        )
        self._of_steps |= {CHILD_KEY: parent.key} if parent else {}
        reading = setup.plugin_options() | self._of_steps
        reading |= {"extraction": extraction.settings} if extraction else {}
        self.settings = digest_of(self.mapper.fingerprint, reading)
        self.job = self._identify(whole)
        self.chunks = 0
        """How many chunks the run has taken so far."""
        self.is_audited = self.starts_over = False
        """Whether the run has checked the destination, and must therefore read every row."""
        self.compares_appends = False
        """Whether each row must be compared, lest it be appended again."""
        self._is_used = False
        report.job_id, report.stream = self.job.job_id, self.job.stream
        report.dry_run = setup.options.dry_run

    @property
    def family(self) -> list[Route]:
        """This route, and those of its children and of theirs. They run as one."""
        return [self, *(one for child in self.children for one in child.family)]

    @property
    def facts(self) -> LoadFacts:
        return LoadFacts(self.job.stream or self.job.name, self.setup.started)

    def open_destination(self) -> Destination:
        """A destination serves until one commit, so each checkpoint takes a new one."""
        if self._is_used:
            self.destination = choose_destination(self.setup.options, self.setup.folder.path)
        self._is_used = True
        return DryRunDestination(self.destination) if self.report.dry_run else self.destination

    @contextmanager
    def recorded(self, catalog: Catalog) -> Iterator[None]:
        """Give the job its source name and a line in the history. The caller holds the lock."""
        self._catalog = catalog
        job = self.job = self._named(catalog)
        self.report.source_name, self.report.destination = job.name, job.destination
        log.info("Job %s: %s -> %s", job.job_id, job.name, job.destination)
        setup = self.setup
        is_partial = isinstance(setup.source, ReplaySource) or setup.options.limit is not None
        hidden = () if job.parent else setup.secret_options()
        run = recorded(catalog, job, self.report, is_partial=is_partial, secret_options=hidden)
        with closing(self.mapper), run as self.number, ExitStack() as stack:
            for child in self.children:
                stack.enter_context(child.recorded(catalog))
            yield

    @contextmanager
    def open_state(self) -> Iterator[JobState]:
        with closing(JobState(self._catalog.folder, self.job)) as state:
            if not state.name_claims:
                with state.transaction(durable=False):
                    state.name_claims = self._catalog.claims(self.job)
            yield state

    def siblings(self, destination: Destination) -> list[Job]:
        """The other jobs that write to the same table, file or source."""
        job = self.job

        def shares(other: Job) -> bool:
            if (
                destination.takes == "rows"
                or destination.acknowledges_on_commit
                or destination.shares_ids
            ):
                return True
            mine, theirs = (one.options.get("source_id") or one.name for one in (job, other))
            return bool(mine == theirs)

        others = [one for one in self._catalog.jobs_into(job.destination) if shares(one)]
        return [one for one in others if one.key not in (job.key, job.parent)]

    def _identify(self, parent: Job | None) -> Job:
        setup, identity = self.setup, self.destination.identity
        options, source = setup.options, setup.source
        if isinstance(source, ReplaySource) and not self.parent:
            return source.job_at(secrets.stored_place(identity))
        if setup.job and not parent:
            if secrets.stored_place(identity) != setup.job.destination:
                raise ConfigError(f"The job loads into {setup.job.destination}, not {identity}.")
            return setup.job
        job_id = parent.job_id if parent else options.job_id or self._job_id()
        job_id = job_id.encode(errors="backslashreplace").decode()
        if source.reads_standard_input and options.wants_ledger and not options.job_id:
            raise ConfigError("To keep state for standard input, name the job with --job-id.")
        stands_alone = options.job_id or source.job_id_covers_options
        # Copied plugins often keep the job id of their template.
        account = None if stands_alone else (_plugin_name(setup), setup.plugin_options())
        # The holder tells this job's items from those of other jobs at the destination.
        self._holder = digest_of(job_id, account, *([self.stream.name] if parent else ()))
        if self.parent:  # a replay, which lacks the source, must come to the same key
            self._holder = digest_of(self.parent.job.key, self.stream.name)
        shown = secrets.stored_id(job_id)
        job = Job(
            digest_of(self._holder, identity, options.source_name, options.source_id),
            shown if options.job_id else secrets.without_token(shown),
            destination=secrets.stored_place(identity),
            options=setup.shown_options() | self._of_steps,
            parent=parent.key if parent else None,
            stream=self.stream.name if parent else None,
        )
        return job if parent else _under_an_earlier_signature(job, setup)

    def _job_id(self) -> str:
        job_id, source = str(self._session.job_id()), self.setup.source
        if source.job_id_covers_options:  # free of secrets, even if a table is named like one
            return job_id
        job_id = secrets.without_credentials(job_id)
        masked = secrets.without_credentials(job_id, secrets.known_in(repr(vars(source.args))))
        # The secret may be all that tells two accounts apart.
        return job_id if masked == job_id else f"{masked}-{digest_of(job_id)[:6]}"

    def _named(self, catalog: Catalog) -> Job:
        job, given = self.job, self.setup.options.source_name
        if known := catalog.job(job.key):
            return replace(job, name=known.name, last_success=known.last_success)
        if self._session.has_streams and STREAM in (given or ""):
            given = None  # it names the streams, and not their job
        wanted = given or job.stream or self._session.source_name() or _plugin_name(self.setup)
        wanted = wanted.encode(errors="replace").decode()
        if not job.parent:
            _recall_names(catalog)
        name = catalog.claim_name(job.destination, self._holder, wanted, exact=bool(given))
        return replace(job, name=name)


def _under_an_earlier_signature(job: Job, setup: Setup) -> Job:
    """The job that reads the same presigned URL, if its key still digests a signature's date."""
    names = [
        name
        for name, one in setup.source_arguments.items()
        if one.affects_rows and not one.is_secret
    ]
    names += [
        "source_file",
        "source_url",
        "source_type",
        "source_script",
        "source_name",
        "source_id",
        "job_id",
    ]

    def reads(one: Job) -> dict[str, str]:
        return {name: json.dumps(one.options.get(name), default=str) for name in names}

    masked = [text for text in reads(job).values() if secrets.MASK in text]
    # Any other masked value might be all that tells two jobs apart.
    if not (masked and all(map(secrets.is_signed, masked)) and setup.folder.catalog.exists()):
        return job
    with closing(Catalog(setup.folder)) as catalog:
        same = [
            one
            for one in catalog.jobs()
            if one.destination == job.destination and reads(one) == reads(job)
        ]
    if not same or job.key in {one.key for one in same}:
        return job
    latest = max(same, key=lambda one: one.last_success or "")
    return replace(job, key=latest.key, job_id=latest.job_id)


def digest_of(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _recall_names(catalog: Catalog) -> None:
    """After the catalog was lost, a job could take another's name and overwrite its items."""
    stored = {path.stem for path in catalog.folder.jobs.glob("[0-9a-f]" * 16 + ".db")}
    for key in stored - catalog.keys():
        # Another job's damaged state must not stop this one.
        with suppress(LoadError), closing(JobState(catalog.folder, Job(key, key))) as state:
            catalog.restore_claims(state.name_claims)


def _with_default_mapping(
    setup: Setup, session: SourceSession, extraction: Extraction | None
) -> Setup:
    given = vars(setup.options)
    if any(given[name] for name in _CONTENT_OPTIONS):
        return setup
    defaults = session.default_mapping()
    if extraction:
        defaults = extraction.default_mapping(defaults)
    for name in defaults.keys() - given.keys():
        raise ConfigError(f"getDefaultMapping names no option '{name}'.{suggestion(name, given)}")
    unset = {name: ARGUMENTS[name].read(defaults[name]) for name in defaults if not given[name]}
    return replace(setup, options=replace(setup.options, **unset))


def _plugin_name(setup: Setup) -> str:
    kind = type(setup.source)
    if setup.options.source_script:
        return Path(file_of(kind) or setup.options.source_script).stem
    return setup.options.source_type or kind.__name__
