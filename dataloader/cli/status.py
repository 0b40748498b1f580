"""`dataloader status [JOB]`."""

from __future__ import annotations

import argparse
from typing import Any

from dataloader.cli.jobs_file import JOB_HELP
from dataloader.cli.output import bold, print_json, print_table, printable
from dataloader.run.report import COUNTS
from dataloader.state.overview import describe_job, describe_jobs, found_catalog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help=JOB_HELP)
    parser.add_argument("--runs", type=int, default=10, metavar="N", help="runs to show (10)")


def run(args: argparse.Namespace) -> int:
    if args.job:
        with found_catalog(args.folder, args.job) as catalog:
            named = catalog.find_named(args.job)
            found = [named] if named else map(catalog.shown_as, catalog.find(args.job))
            unique = {job.key: job for job in found}.values()
            jobs = [describe_job(catalog, job, args.runs) for job in unique]
    else:
        jobs = describe_jobs(args.folder, args.runs if args.json else 0)

    if args.json:
        print_json({"jobs": jobs})
    elif not jobs:
        print(f"No job has run with the state folder {args.folder.path}.")
    elif args.job:
        for job in jobs:
            _print_job(job)
    else:
        _print_list(jobs)
    others = sorted(path.name for path in args.folder.environments.glob("*"))
    if others and not (args.json or args.job):
        print(printable(f"For the jobs of {', '.join(others)}, give --env NAME."))
    return int(any(job["state_error"] for job in jobs))


def _print_list(jobs: list[dict[str, Any]], first: str = "Job") -> None:
    rows = [
        {
            first: _title(job),
            "Status": job["status"],
            "Last success": job["last_success"],
            "Streams": len(job["streams"]) if "streams" in job else None,
            "Mark": _text(job["mark"]),
            "Log held": _held_log(job),
            "Rejects": job["open_rejects"],
            "Destination": job["destination"],
        }
        for job in jobs
    ]
    optional = ("Streams", "Mark", "Log held")
    unused = [one for one in optional if all(row[one] is None for row in rows)]
    titles = [title for title in rows[0] if title not in unused]
    print_table(titles, ([row[title] for title in titles] for row in rows), whole=2)
    for job in jobs:
        for problem in filter(None, (job["problem"], _holder(job), _failed_inputs(job))):
            print(printable(f"{_title(job)}: {problem}"))


def _print_job(job: dict[str, Any]) -> None:
    print(bold(printable(_title(job))))
    facts = {
        "Status": job["status"],
        "Problem": job["problem"],
        "Inputs": _failed_inputs(job),
        **({"File": job["file"]} if "file" in job else {"Name": job["name"]}),
        "Timetable": job.get("timetable"),
        "Destination": job["destination"],
        "Last success": job["last_success"] or "never",
        "Mark": _text(job["mark"]),
        "Log held": _held_log(job),
        "Open rejects": job["open_rejects"],
        "Lock": _holder(job) or "free",
    }
    for label, value in facts.items():
        if value:
            print(printable(f"  {label + ':':<14}{value}"))
    runs = job["runs"]
    counts = [name for name in COUNTS if name in COUNTS[:2] or any(r.get(name) for r in runs)]
    titles = [name.replace("_", " ").capitalize() for name in counts]
    print()
    print_table(
        ["Run", "Started", "Status", *titles, "Seconds", "Checksum"],
        (
            [
                *(one["number"], one["started"], one["status"] + " (partial)" * one["partial"]),
                *map(one.get, counts),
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
    if "streams" in job:
        _print_list(job["streams"], "Stream")
        print()


def _title(job: dict[str, Any]) -> str:
    return str(job["name"] if "file" in job else job.get("stream", job["job_id"]))


def _holder(job: dict[str, Any]) -> str | None:
    return f"held by {job['locked_by']}" if job["running"] else None


def _failed_inputs(job: dict[str, Any]) -> str | None:
    names = [one["name"] for one in job["failed_inputs"]]
    return f"{len(names):,} not published: {', '.join(names[:5])}" if names else None


def _held_log(job: dict[str, Any]) -> str | None:
    return f"{job['held_log_bytes'] / 2**20:,.0f} MB" if "held_log_bytes" in job else None


def _text(mark: Any) -> str | None:
    return None if mark is None else str(mark)
