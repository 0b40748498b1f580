"""Each job's latest figures, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from flask import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, generate_latest

from dataloader.state.catalog import FINISHED
from dataloader.web.overview import ROW_COUNTS, Standing, standings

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
    with standings() as jobs:
        for standing in jobs:
            labels = [getattr(standing.job, label) for label in _LABELS]
            for name, value, *outcome in _samples(standing):
                gauges[name].labels(*labels, *outcome).set(value)
    return Response(generate_latest(registry), content_type=CONTENT_TYPE_PLAIN_0_0_4)


def _samples(standing: Standing) -> Iterator[tuple[str, float] | tuple[str, float, str]]:
    success = standing.job.last_success
    timestamp = datetime.fromisoformat(success).timestamp() if success else 0
    yield "last_success_timestamp_seconds", timestamp
    yield "running", standing.status == "running"
    if not standing.stored.fault:
        yield "open_rejects", standing.stored.open_rejects
    if run := next((run for run in standing.runs(2) if run.status != "running"), None):
        yield "last_run_failed", run.status not in FINISHED
        if run.report:
            yield "last_run_duration_seconds", float(run.report.get("seconds", 0))
            for outcome in ("read", *ROW_COUNTS, "deleted"):
                yield "last_run_rows", run.report.get(outcome, 0), outcome
