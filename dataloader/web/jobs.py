"""The pages of all jobs, of one job, and of one run."""

from __future__ import annotations

from collections import Counter
from typing import Any

from flask import Blueprint, Response, abort

from dataloader.state.catalog import Catalog
from dataloader.state.overview import describe_job, describe_run
from dataloader.web.formats import TONES, tone
from dataloader.web.pages import answer, find_job, number_parameter, open_catalog, state_folder

_PAGE = 50
_RUNS_IN_OVERVIEW = 20

views = Blueprint("jobs", __name__)


def all_jobs(runs: int) -> list[dict[str, Any]]:
    if not state_folder().catalog.exists():
        return []
    with open_catalog() as catalog:
        return [describe_job(catalog, job, runs) for job in catalog.jobs()]


@views.get("/jobs")
@views.get("/")
def overview() -> Response:
    page = number_parameter("page", 1)
    jobs = sorted(all_jobs(runs=1), key=_urgency)
    if shown := jobs[(page - 1) * _PAGE : page * _PAGE]:
        with open_catalog() as catalog:
            shown = [_described(catalog, job["key"], _RUNS_IN_OVERVIEW) for job in shown]
    return answer(
        "jobs.html",
        {"total": len(jobs), "jobs": shown},
        jobs=shown,
        tones=Counter(map(_tone, jobs)),
        page=page,
        has_more=len(jobs) > page * _PAGE,
    )


@views.get("/jobs/<key>")
def job(key: str) -> Response:
    before = number_parameter("before", 0, least=0)
    with open_catalog() as catalog:
        found = _described(catalog, key)
        runs = [
            describe_run(one, found["locked_by"]) for one in catalog.runs(key, _PAGE + 1, before)
        ]
    older = runs[_PAGE - 1]["number"] if len(runs) > _PAGE else None
    data = {**found, "runs": runs[:_PAGE], "older": older}
    return answer("job.html", data, job=found, runs=runs[:_PAGE], older=older, before=before)


@views.get("/runs/<int(max=999999999999999):number>")
def run(number: int) -> Response:
    with open_catalog() as catalog:
        stored = catalog.run(number) or abort(404, f"There is no run {number}.")
        owner = _described(catalog, stored.job)
        # A run that has not ended has no details, but its options are the job's.
        is_latest = owner["runs"][0]["number"] == number
        options = find_job(catalog, stored.job).options if is_latest else {}
    found = {"options": options, **stored.details, **describe_run(stored, owner["locked_by"])}
    page = number_parameter("page", 1)
    files = sorted(found.get("files", ()), key=lambda file: file.get("check") != "failed")
    listed = {"files": files, "metrics": found.get("metrics", ())}
    shown = found | {name: rows[(page - 1) * _PAGE : page * _PAGE] for name, rows in listed.items()}
    has_more = max(map(len, listed.values())) > page * _PAGE
    context = {"job": owner, "run": shown, "page": page, "has_more": has_more}
    return answer("run.html", {**found, "key": stored.job}, **context)


def _described(catalog: Catalog, key: str, runs: int = 1) -> dict[str, Any]:
    return describe_job(catalog, find_job(catalog, key), runs)


def _tone(job: dict[str, Any]) -> str:
    """Open rejects need attention even after a clean run."""
    of_run = tone(job["status"])
    return "warn" if of_run == "good" and job["open_rejects"] else of_run


def _urgency(job: dict[str, Any]) -> tuple[int, int]:
    return TONES.index(_tone(job)), -max((run["number"] for run in job["runs"]), default=0)
