"""`dataloader status [JOB]`."""

from __future__ import annotations

import argparse
from contextlib import closing
from typing import Any

from dataloader.cli.output import bold, print_json, print_table, printable
from dataloader.state.catalog import Catalog
from dataloader.state.overview import describe_job, found_jobs

_COUNTS = ("read", "delivered", "unchanged", "dropped", "rejected", "deleted")
_TITLES = {
    "job_id": "Job",
    "status": "Status",
    "last_success": "Last success",
    "mark": "Mark",
    "open_rejects": "Rejects",
    "destination": "Destination",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="job id, its start, or source name")
    parser.add_argument("--runs", type=int, default=10, metavar="N", help="runs to show (10)")


def run(args: argparse.Namespace) -> int:
    jobs: list[dict[str, Any]] = []
    if args.job:
        with found_jobs(args.folder, args.job) as (catalog, found):
            jobs = [describe_job(catalog, job, args.runs) for job in found]
    elif args.folder.catalog.exists():
        with closing(Catalog(args.folder)) as catalog:
            runs = args.runs if args.json else 1
            jobs = [describe_job(catalog, job, runs) for job in catalog.jobs()]

    if args.json:
        print_json({"jobs": jobs})
    elif not jobs:
        print(f"No job has run with the state folder {args.folder.path}.")
    elif args.job:
        for job in jobs:
            _print_job(job)
    else:
        _print_list(jobs)
    return int(any(job["state_error"] for job in jobs))


def _print_list(jobs: list[dict[str, Any]]) -> None:
    titles = dict(_TITLES)
    if all(job["mark"] is None for job in jobs):
        del titles["mark"]
    print_table(
        list(titles.values()),
        ([_text(job[key]) if key == "mark" else job[key] for key in titles] for job in jobs),
        whole=2,
    )
    for job in jobs:
        if problem := job["state_error"] or _holder(job) or _last_error(job):
            print(printable(f"{job['job_id']}: {problem}"))


def _print_job(job: dict[str, Any]) -> None:
    print(bold(printable(job["job_id"])))
    facts = {
        "Name": job["name"],
        "Destination": job["destination"],
        "Last success": job["last_success"] or "never",
        "Mark": _text(job["mark"]),
        "Open rejects": job["open_rejects"],
        "Lock": _holder(job) or "free",
        "State": job["state_error"],
    }
    for label, value in facts.items():
        if value:
            print(printable(f"  {label + ':':<14}{value}"))
    runs = job["runs"]
    counts = [name for name in _COUNTS if name in _COUNTS[:2] or any(r.get(name) for r in runs)]
    print()
    print_table(
        ["Run", "Started", "Status", *map(str.capitalize, counts), "Seconds", "Checksum"],
        (
            [
                *(one["number"], one["started"], one["status"], *map(one.get, counts)),
                *(round(float(one.get("seconds", 0)), 1), (one.get("checksum") or "")[:12]),
            ]
            for one in runs
        ),
        whole=3,
    )
    for one in runs:
        for message in filter(None, (one.get("error"), *one.get("notes", ()))):
            print(printable(f"Run {one['number']}: {message}"))
    print()


def _holder(job: dict[str, Any]) -> str | None:
    return f"held by {job['locked_by']}" if job["locked_by"] else None


def _last_error(job: dict[str, Any]) -> str | None:
    return job["runs"][0].get("error") if job["runs"] else None


def _text(mark: Any) -> str | None:
    return None if mark is None else str(mark)
