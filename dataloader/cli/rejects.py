"""`dataloader rejects JOB`."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing

from dataloader.cli.jobs_file import JOB_HELP
from dataloader.cli.output import print_json, print_table, printable
from dataloader.errors import ConfigError, counted
from dataloader.options.streams import STREAM, named
from dataloader.state.catalog import Catalog, Job
from dataloader.state.folder import StateFolder
from dataloader.state.job import JobState
from dataloader.state.lock import job_lock
from dataloader.state.overview import found_jobs, loads_with_rejects, refuse_several
from dataloader.state.rejects import Rejects

_SHOWN = 50
_FIELDS = ("number", "place", "column", "reason", "id", "row", "text", "run")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A terminal gets a table. A pipe or a file gets CSV, to mend and replay."
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "-o", "--export", metavar="FILE", help="write them to this .xlsx or CSV file"
    )
    action.add_argument("--clear", action="store_true", help="close them without loading them")


def run(args: argparse.Namespace) -> int:
    with found_jobs(args.folder, args.job) as (catalog, [first, *_]):
        if first.kind == "handler":
            return _of_handler(catalog, (catalog.find_named(args.job) or first).key, args)
    jobs = loads_with_rejects(args.folder, args.job)
    as_csv = not (args.json or args.clear or args.export or sys.stdout.isatty())
    if as_csv or (args.export and STREAM not in args.export):
        refuse_several(
            jobs, f"A file holds the rejects of one stream, or use --export {STREAM}.csv"
        )
    if args.clear:
        with job_lock(args.folder, jobs[0].job_id):
            count = 0
            for _, state in _states(args.folder, jobs):
                count += len(rejects := Rejects(state))
                rejects.clear()
        print(f"Closed {counted(count, 'reject')}.", file=sys.stderr)
    for job, state in _states(args.folder, jobs) if args.export or as_csv else ():
        path = named("destination", args.export or "-", job.stream or job.name)
        _export(state, path)
        if path != "-":
            is_one_of_several = job.stream or len(jobs) > 1
            _confirm_export(len(Rejects(state)), path, job.path if is_one_of_several else args.job)
    if args.json:
        listed = [
            {name: getattr(reject, name) for name in _FIELDS}
            | ({"stream": job.stream} if job.stream else {})
            for job, state in _states(args.folder, jobs)
            for reject in Rejects(state)
        ]
        print_json({"job_id": jobs[0].job_id, "open_rejects": len(listed), "rejects": listed})
    elif not (as_csv or args.clear or args.export):
        _show(args.folder, jobs)
    return 0


def _states(folder: StateFolder, jobs: Sequence[Job]) -> Iterator[tuple[Job, JobState]]:
    for job in jobs:
        with closing(JobState(folder, job)) as state:
            yield job, state


def _of_handler(catalog: Catalog, key: str, args: argparse.Namespace) -> int:
    """A handler's rejects are the inputs that it did not publish."""
    if args.export:
        raise ConfigError("A handler has no rows to export. Mend the input, and drop it again.")
    if args.clear:
        count = len(catalog.failed_inputs(key))
        print(f"Closed {counted(count, 'failed input')}.", file=sys.stderr)
        catalog.clear_inputs(key)
    inputs = catalog.failed_inputs(key)
    if args.json:
        print_json({"failed_inputs": inputs})
    elif not args.clear:
        print_table(("Input", "Run", "Reason"), ([*one.values()] for one in inputs))
    return 0


def _export(state: JobState, path: str) -> None:
    from dataloader.state.rejects_file import Export

    export = Export(Rejects(state), state.columns)
    if path == "-":
        sys.stdout.buffer.writelines(export.csv(with_mark=False))
        return
    private = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with open(private, "wb") as file:
        if path.lower().endswith(".xlsx"):
            export.write_xlsx(file)
        else:
            file.writelines(export.csv())


def _confirm_export(count: int, path: str, job: str) -> None:
    replay = shlex.join(["dataloader", "replay", job, path])
    advice = f" Mend the cells, then run: {replay}" if count else ""
    print(printable(f"Wrote {counted(count, 'reject')} to {path}.{advice}"), file=sys.stderr)


def _show(folder: StateFolder, jobs: Sequence[Job]) -> None:
    count, lines = 0, list[tuple[str | None, ...]]()
    for job, state in _states(folder, jobs):
        count += len(rejects := Rejects(state))
        page = rejects.page(0, max(1, _SHOWN // len(jobs)))
        lines += [(job.stream or job.name, one.place, one.column, one.reason) for one in page]
    if not count:
        print("No open rejects.")
        return
    first = 0 if jobs[-1].stream else 1
    print_table(("Stream", "Place", "Column", "Reason")[first:], (one[first:] for one in lines))
    print(f"\n{count:,} open. To mend them: --export FILE.xlsx, edit it, then `replay JOB FILE`.")
