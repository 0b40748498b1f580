"""Each job's latest figures, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from flask import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from dataloader.state.catalog import FINISHED
from dataloader.web.formats import COUNTS
from dataloader.web.jobs import all_jobs

# Prometheus sets a label named `job` itself.
_LABELS = ("key", "job_id", "name", "destination")
_GAUGES = {
    "last_success_timestamp_seconds": "When a run last accounted for every row; 0 if none has.",
    "running": "1 while the job runs.",
    "open_rejects": "Rejected rows that wait to be replayed or cleared.",
    "last_run_failed": "1 if the last run that ended did not account for every row.",
    "last_run_duration_seconds": "How long the last run that ended took.",
    "last_run_rows": "The rows of the last run that ended, by outcome.",
}


def metrics() -> Response:
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(
            f"dataloader_{name}",
            meaning,
            (*_LABELS, "outcome") if name == "last_run_rows" else _LABELS,
            registry=registry,
        )
        for name, meaning in _GAUGES.items()
    }
    for job in all_jobs(runs=2):
        for name, value, *outcome in _samples(job):
            gauges[name].labels(*(job[label] for label in _LABELS), *outcome).set(value)
    return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


def _samples(job: dict[str, Any]) -> Iterator[tuple[str, float] | tuple[str, float, str]]:
    success = job["last_success"]
    timestamp = datetime.fromisoformat(success).timestamp() if success else 0
    yield "last_success_timestamp_seconds", timestamp
    yield "running", job["status"] == "running"
    if not job["state_error"]:
        yield "open_rejects", job["open_rejects"]
    if run := next((run for run in job["runs"] if run["status"] != "running"), None):
        yield "last_run_failed", run["status"] not in FINISHED
        if "seconds" in run:  # a killed run has no report
            yield "last_run_duration_seconds", float(run["seconds"])
            for outcome in COUNTS:
                yield "last_run_rows", run[outcome], outcome
