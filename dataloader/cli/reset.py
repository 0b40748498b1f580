"""`dataloader reset JOB`."""

from __future__ import annotations

import argparse
from contextlib import closing, suppress

from dataloader.cli.jobs_file import JOB_HELP, with_secrets
from dataloader.cli.output import print_json, printable
from dataloader.errors import ConfigError, LoadError
from dataloader.state.catalog import Job
from dataloader.state.job import JobState
from dataloader.state.lock import job_lock
from dataloader.state.overview import found_catalog, found_jobs, loads_of, refuse_several
from dataloader.state.reset import reset_job

_NAMING = ("job", "env", "jobs_file", "meta_db_dir", "meta_db_file")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--mark", metavar="VALUE", help="go on from this number or ISO time")
    how.add_argument(
        "--retire", action="store_true", help="only take it out of `status`, until it runs again"
    )


def run(args: argparse.Namespace) -> int:
    if args.retire:
        with found_catalog(args.folder, args.job) as catalog:
            named = catalog.find_named(args.job)
            for one in [named] if named else map(catalog.shown_as, catalog.find(args.job)):
                catalog.retire(one.key)
        return 0
    with (
        found_jobs(args.folder, args.job) as (catalog, jobs),
        job_lock(args.folder, jobs[0].job_id),
    ):
        if jobs[0].kind != "load":
            raise ConfigError(f"{jobs[0].job_id} is a {jobs[0].kind}; only loads have a mark.")
        for job in jobs if args.mark is None else ():
            _free_change_log(args, job)
        jobs = [one for job in jobs for one in loads_of(catalog, job)]
        if args.mark is not None:  # children have no mark but their parent's
            jobs = [job for job in jobs if not job.is_child] or jobs
            if len({job.stream for job in jobs}) > 1:
                refuse_several(jobs, "Each stream has a mark of its own")
        marks = [reset_job(args.folder, job, args.mark) for job in jobs]
    if args.json:
        print_json({"job_id": jobs[0].job_id, "mark": marks[0]})
        return 0
    for job, mark in zip(jobs, marks, strict=True):
        name = job.path if job.stream else job.job_id
        rows = "every row" if mark is None else f"the rows from {mark} on"
        print(printable(f"{name} -> {job.destination}: the next run sends {rows}."))
    return 0


def _free_change_log(args: argparse.Namespace, job: Job) -> None:
    if job.parent or not args.folder.job(job.key).exists():
        return
    is_held = bool(job.options.get("change_log"))  # all there is to go by if the state is damaged
    with suppress(LoadError), closing(JobState(args.folder, job)) as state:
        is_held = state.held_log is not None
    if is_held:
        from dataloader.run.change_log import remove_log

        remove_log(job, with_secrets({name: vars(args).get(name) for name in _NAMING}))
    with suppress(LoadError), closing(JobState(args.folder, job)) as state:
        state.held_log = state.log_position = None
