"""What every kind of run shares: the job's lock, a line in the history, and one report."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from dataloader.errors import ConfigError, LoadError, UnforeseenError
from dataloader.run.report import Report, message_of
from dataloader.state.catalog import Catalog, Job
from dataloader.state.folder import StateFolder
from dataloader.state.lock import job_lock

log = logging.getLogger(__name__)


@contextmanager
def reported(report: Report) -> Iterator[None]:
    """Complete the report however the block ends. A failure leaves as a LoadError that has it."""
    start = time.monotonic()
    try:
        yield
        report.conclude()
    except BaseException as error:
        if report.error is None:
            log.debug("The run failed here:", exc_info=True)
            report.fail(error)
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise
        failure = error if isinstance(error, LoadError) else UnforeseenError()
        failure.args, failure.report = (report.error,), report
        # The cause may quote a secret.
        raise failure from None
    finally:
        report.seconds = round(time.monotonic() - start, 3)


@contextmanager
def locked_catalog(folder: StateFolder, job_id: str) -> Iterator[Catalog]:
    folder.prepare()
    with job_lock(folder, job_id), closing(Catalog(folder)) as catalog:
        yield catalog


@contextmanager
def recorded(catalog: Catalog, job: Job, report: Report) -> Iterator[int]:
    """Keep the block's report in the history. Yields the run's number."""
    before = catalog.job(job.key)
    number = catalog.start_run(job)
    report.details["options"] = job.options
    try:
        with reported(report):
            yield number
    finally:
        try:
            catalog.finish_run(number, report.status, report.to_json(), report.details)
            if before and report.exit_code == ConfigError.exit_code:
                catalog.restore_options(before)
        except LoadError as error:  # must not hide how the run itself went
            log.warning("Cannot add the run to the history: %s", message_of(error))
