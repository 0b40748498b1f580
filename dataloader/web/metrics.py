"""Each job's latest figures, for Prometheus."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from flask import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from dataloader.state.overview import Overview, describe_jobs, has_failed
from dataloader.web.formats import COUNTS
from dataloader.web.pages import state_folder

# Prometheus sets a label named `job` itself.
_LABELS = ("key", "job_id", "name", "destination")
_GAUGES = {
    "status": "1, with the status that the command and the pages show.",
    "last_success_timestamp_seconds": "When a full run last accounted for every row, or 0.",
    "running": "1 while the job runs.",
    "overdue": "1 if a job with a timetable has missed its time.",
    "open_rejects": "Rejected rows, or a handler's failed inputs, that are still open.",
    "held_log_bytes": "How much of its change log the source kept for the job after its last run.",
    "streams": "The job's streams, by status.",
    "last_run_failed": "1 if the last full run did not do its work, or the state is damaged.",
    "last_run_duration_seconds": "How long the last full run took.",
    "last_run_rows": "The rows of the last full run, by outcome.",
}
_FURTHER_LABEL = {"status": "status", "streams": "status", "last_run_rows": "outcome"}


def metrics() -> Response:
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(
            f"dataloader_{name}",
            meaning,
            (*_LABELS, _FURTHER_LABEL[name]) if name in _FURTHER_LABEL else _LABELS,
            registry=registry,
        )
        for name, meaning in _GAUGES.items()
    }
    for job in describe_jobs(state_folder(), runs=0):
        for name, value, *outcome in _samples(job):
            gauges[name].labels(*(job[label] for label in _LABELS), *outcome).set(value)
    return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


def _samples(job: Overview) -> Iterator[tuple[str, float] | tuple[str, float, str]]:
    success = job["last_success"]
    timestamp = datetime.fromisoformat(success).timestamp() if success else 0
    yield "last_success_timestamp_seconds", timestamp
    yield "status", 1, job["status"]
    yield "running", job["running"]
    yield "overdue", job["overdue"]
    yield "last_run_failed", has_failed(job)
    if not job["state_error"]:
        yield "open_rejects", job["open_rejects"] + len(job["failed_inputs"])
    if "held_log_bytes" in job:
        yield "held_log_bytes", job["held_log_bytes"]
    for status, count in Counter(one["status"] for one in job.get("streams", ())).items():
        yield "streams", count, status
    if "seconds" in (run := job["last_full_run"] or {}):  # a killed run has no report
        yield "last_run_duration_seconds", float(run["seconds"])
        for outcome in COUNTS:
            yield "last_run_rows", run[outcome], outcome
