"""The one way through: from a configured source to a report."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path

from dataloader.errors import ConfigError, JobLockedError, LoadError, counted
from dataloader.mapping.steps.chain import Steps
from dataloader.plugins.session import SourceSession
from dataloader.run.child_routes import with_child_tables
from dataloader.run.dry_run import copy_of_state
from dataloader.run.launch import current_launch
from dataloader.run.report import Report
from dataloader.run.route import Route
from dataloader.run.setup import Setup
from dataloader.run.stopping import refuse_to_go_on
from dataloader.run.stream_run import StreamRun
from dataloader.run.streams import Streams, with_table_names
from dataloader.run.tracking import locked_catalog, reported


def run(
    setup: Setup,
    report: Report | None = None,
    *,
    steps: Steps | None = None,
    session: SourceSession | None = None,
) -> Report:
    """Run the load. Unless it finishes, raise a LoadError that has the report.

    Plain `steps` come with the `SteppedSession` that applies them.
    """
    report = report or Report()
    report.dry_run = setup.options.dry_run
    session = session or SourceSession(setup.source, setup.options.source_batch_size)
    try:
        with reported(report), ExitStack() as stack:
            _run(setup, session, steps or Steps(), report, stack)
    finally:
        urls = current_launch().untold("load", setup.options.notify)
        if urls and not report.dry_run:
            from dataloader.notify import notify_of_load

            notify_of_load(report, urls, setup.options.notify_on)
    return report


def run_streams(setups: Sequence[Setup], report: Report) -> Report:
    """Run streams of one job that are set up apart. One that fails does not stop the others."""
    parts = [Report() for _ in setups]
    with reported(report):
        for setup, part in zip(setups, parts, strict=True):
            with suppress(LoadError):
                run(setup, part)
            refuse_to_go_on()
            for name, one in (part.streams or {part.source_name or "": part}).items():
                earlier = report.streams.setdefault(name, one)
                if earlier is not one:  # a child is loaded with its parent, and again by itself
                    one.include(earlier)
                    report.streams[name] = one
        report.job_id, report.dry_run = parts[0].job_id, parts[0].dry_run
        report.source_name, report.destination = (
            report.job_id,
            counted(len(report.streams), "stream"),
        )
        report.add_up(list(report.streams.values()))
        for failed in (part for part in parts if part.error):
            kinds = {kind.exit_code: kind for kind in (ConfigError, JobLockedError)}
            kind = LoadError if report.delivered else kinds.get(failed.exit_code, LoadError)
            raise kind(f"The stream '{failed.source_name}' failed: {failed.error}")
    return report


def _run(
    setup: Setup, session: SourceSession, steps: Steps, report: Report, stack: ExitStack
) -> None:
    options, folder = setup.options, setup.folder
    if options.notify:
        from dataloader.notify import check_urls

        check_urls(options.notify)
    if not options.dry_run:
        folder.prepare()
    setup = with_table_names(setup, session)
    route = Route(setup, session, steps, report)
    if options.destination == "-":
        stack.enter_context(redirect_stdout(sys.stderr))
    if options.dry_run:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = copy_of_state(folder, route.job, scratch)
    with locked_catalog(folder, route.job.job_id) as catalog, route.recorded(catalog):
        if session.has_streams:
            Streams(route, session, catalog).run()
        else:
            with with_child_tables(route, catalog):
                StreamRun(route, session).run()
