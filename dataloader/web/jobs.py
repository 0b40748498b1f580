"""The pages of all jobs, of one job, and of one run."""

from __future__ import annotations

from collections import Counter

from flask import Blueprint, Response, abort

from dataloader.web.formats import TONES, tone
from dataloader.web.overview import Standing, find_job, open_catalog, run_summary, standings
from dataloader.web.pages import answer, number_parameter

_PAGE = 50

views = Blueprint("jobs", __name__)


@views.get("/jobs")
@views.get("/")
def overview() -> Response:
    page = number_parameter("page", 1)
    with standings() as jobs:
        jobs.sort(key=lambda job: (TONES.index(tone(job.status)), -_last_number(job)))
        shown = jobs[(page - 1) * _PAGE : page * _PAGE]
        return answer(
            "jobs.html",
            {"total": len(jobs), "jobs": [job.as_json() for job in shown]},
            jobs=shown,
            tones=Counter(tone(job.status) for job in jobs),
            page=page,
            has_more=len(jobs) > page * _PAGE,
        )


@views.get("/jobs/<key>")
def job(key: str) -> Response:
    before = number_parameter("before", 0, least=0)
    with open_catalog() as catalog:
        standing = Standing(catalog, find_job(catalog, key))
        runs = standing.runs(_PAGE + 1, before)
    older = runs[_PAGE - 1].number if len(runs) > _PAGE else None
    data = {**standing.as_json(), "runs": list(map(run_summary, runs[:_PAGE])), "older": older}
    return answer(
        "job.html", data, standing=standing, runs=runs[:_PAGE], older=older, before=before
    )


@views.get("/runs/<int(max=999999999999999):number>")
def run(number: int) -> Response:
    with open_catalog() as catalog:
        found = catalog.run(number) or abort(404, f"There is no run {number}.")
        standing = Standing(catalog, find_job(catalog, found.job))
    found = standing.settled(found)
    return answer("run.html", vars(found), standing=standing, run=found)


def _last_number(job: Standing) -> int:
    return job.last_run.number if job.last_run else 0
