"""What the runs for one place share: a lock, a history, a journal and a scratch folder."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from dataloader.files.locations import public_name
from dataloader.handler.appends import Appends
from dataloader.handler.harvest import Harvest
from dataloader.handler.journal import Journal
from dataloader.handler.options import Parameters
from dataloader.handler.publisher import Publisher
from dataloader.options.secrets import registry, stored_place, without_credentials
from dataloader.run.report import Report
from dataloader.state.catalog import FINISHED, Catalog, Job


def job_for(parameters: Parameters, harvests: Sequence[Harvest], name: str) -> Job:
    """One job for a place, so that all handlers that publish there take turns."""
    place = parameters.upload_to or parameters.archive_to
    destination = public_name(place).rstrip("/") if place else harvests[0].identity
    if destination.startswith("s3://") and (endpoint := parameters.access.s3_endpoint):
        destination += f" at {public_name(endpoint)}"
    key = hashlib.sha256(f"handler {destination}".encode()).hexdigest()[:16]
    return Job(
        key, f"handle-{key[:8]}", "handler", name, stored_place(destination), parameters.shown()
    )


def fingerprint(*settings: object) -> str:
    return hashlib.sha256(
        ascii(without_credentials(repr(settings), registry())).encode()
    ).hexdigest()[:16]


def repeats_last_run(catalog: Catalog, job: Job, report: Report) -> bool:
    """Whether the run before this one published the same input, with the same settings."""
    for listed in catalog.runs(job.key, 2)[1:]:
        if listed.status in FINISHED and (last := catalog.run(listed.number)):
            return last.details.get("fingerprint") == report.details.get("fingerprint")
    return False


@contextmanager
def recovered(
    job: Job, parameters: Parameters, harvests: Sequence[Harvest], report: Report
) -> Iterator[tuple[Publisher, Path]]:
    """Settle any interrupted run, and yield with an empty scratch folder. Needs the lock."""
    home = parameters.folder.path / "handlers" / job.key
    home.parent.mkdir(mode=0o700, exist_ok=True)
    with (
        closing(Journal(home / "journal.db")) as journal,
        closing(Appends(home / "appends.db")) as appends,
    ):
        publisher = Publisher(journal, appends, parameters, harvests, job.job_id, report)
        # The harvests of a killed run still need its scratch folder.
        publisher.recover()
        scratch = home / "scratch"
        with suppress(FileNotFoundError):
            shutil.rmtree(scratch)
        scratch.mkdir(mode=0o700)
        try:
            yield publisher, scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
