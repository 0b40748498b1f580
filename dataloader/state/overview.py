"""How each job stands, for `status`, the pages and the metrics. Nothing here writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from dataloader.errors import ConfigError, LoadError
from dataloader.state.catalog import FINISHED, Catalog, Job, NamedJob, Run, unknown_job
from dataloader.state.folder import StateFolder
from dataloader.state.job import JobState
from dataloader.state.lock import lock_holder, now
from dataloader.state.rejects import Rejects

Overview = dict[str, Any]

TONES = {
    **dict.fromkeys(("damaged", "failed", "killed", "blocked", "overdue"), "bad"),
    **dict.fromkeys(("rejected", "tolerated"), "warn"),
    "running": "busy",
    **dict.fromkeys(("partial", "not run"), "zero"),
    **dict.fromkeys(("success", "unchanged"), "good"),
}
"""Every status of a job, in the order in which they need attention."""


@contextmanager
def found_catalog(folder: StateFolder, wanted: str) -> Iterator[Catalog]:
    if not folder.catalog.exists():
        raise unknown_job(wanted, folder, [])
    with closing(Catalog(folder)) as catalog:
        yield catalog


@contextmanager
def found_jobs(folder: StateFolder, wanted: str) -> Iterator[tuple[Catalog, list[Job]]]:
    """The job that the user named: an entry for each destination that it has."""
    with found_catalog(folder, wanted) as catalog:
        yield catalog, catalog.find(wanted)


def describe_jobs(folder: StateFolder, runs: int) -> list[Overview]:
    if not folder.catalog.exists():
        return []
    with closing(Catalog(folder)) as catalog:
        return [describe_job(catalog, job, runs) for job in catalog.listed()]


def describe_job(catalog: Catalog, shown: Job | NamedJob, runs: int) -> Overview:
    """The job with its latest runs, newest first, and its streams."""
    named = shown if isinstance(shown, NamedJob) else None
    job = shown if isinstance(shown, Job) else catalog.job(shown.job or "")
    job = job or Job(shown.key, shown.name, shown.kind)
    holder = lock_holder(catalog.folder, job.job_id)
    overview = _facts(catalog, shown, job, holder, runs)
    streams = [_facts(catalog, one, one, holder, min(runs, 1)) for one in catalog.jobs(job.key)]
    for stream in streams:
        stream |= {"status": _status(stream), "problem": _problem(stream)}
    own = [overview | {"key": job.key}, *streams]
    # A job of a jobs file gets a new key when its source or destination changes.
    earlier = [one for one in catalog.owned_by(shown.key) if one.key != job.key]
    own += [_kept(catalog, one) for one in _loads_of_all(catalog, earlier)]
    inner = [_kept(catalog, one) for one in _loads_of_all(catalog, catalog.loads_within(job.key))]
    overview |= {
        "open_rejects": sum(one["open_rejects"] for one in own),
        "rejects_in": [
            {name: one[name] for name in ("key", "name", "open_rejects")}
            for one in own + inner
            if one["open_rejects"]
        ],
        "failed_inputs": catalog.failed_inputs(shown.key) if job.kind == "handler" else [],
        "state_error": next(
            filter(None, (one["state_error"] for one in (overview, *streams))), None
        ),
        **({"streams": streams} if streams else {}),
    }
    if named:
        is_late = bool(named.overdue_at and named.overdue_at < now())
        overview |= {"file": named.file, "timetable": named.timetable, "due": named.due}
        overview["overdue"] = is_late and not overview["running"]
    return overview | {"status": _status(overview), "problem": _problem(overview)}


def describe_run(catalog: Catalog, run: Run, holder: str | None) -> Overview:
    """`holder` has the job's lock. A run goes on only as long as its own process has that."""
    status = run.status
    if status == "running" and not (holder and holder == run.holder):
        run = catalog.run(run.number) or run  # it may have ended since it was read
        status = "killed" if run.status == "running" else run.status
    times = {"number": run.number, "started": run.started, "finished": run.finished}
    return {**times, **run.report, "status": status, "partial": run.is_partial}


def _facts(
    catalog: Catalog, shown: Job | NamedJob, job: Job, holder: str | None, runs: int
) -> Overview:
    latest, full = catalog.runs(shown.key, max(runs, 1)), catalog.runs(shown.key, 2, full=True)
    if not job.parent and any(run.status == "running" for run in latest + full):
        holder = lock_holder(catalog.folder, job.job_id)  # it may have begun since the last look
    history = [describe_run(catalog, run, holder) for run in latest]
    ended = (describe_run(catalog, run, holder) for run in full)
    last = next((run for run in ended if run["status"] != "running"), None)
    kept = _kept(catalog, job, latest) if job.parent else _read_state(catalog.folder, job)
    return {
        **kept,
        "job_id": job.job_id,
        "key": shown.key,
        "kind": shown.kind,
        "name": shown.name,
        **({"stream": job.stream} if job.stream else {}),
        "destination": job.destination,
        "last_success": shown.last_success,
        "locked_by": holder,
        "running": bool(history) and history[0]["status"] == "running",
        "has_run": bool(history),
        "overdue": False,
        "rejects_in": [],
        "failed_inputs": [],
        "last_full_run": last,
        "runs": history[:runs],
    }


def has_failed(job: Overview) -> bool:
    """Whatever has happened since: a new run is no success until it ends."""
    last = job["last_full_run"]
    return bool(job["state_error"] or (last and last["status"] not in FINISHED))


def _status(job: Overview) -> str:
    """A job is green only if its last full run did its work, and nothing is left open."""
    last = job["last_full_run"] or {}
    if job["running"]:
        return "running"
    if has_failed(job):
        return "damaged" if job["state_error"] else str(last["status"])
    if job["overdue"]:
        return "overdue"
    if job["open_rejects"] or job["rejects_in"] or job["failed_inputs"]:
        return "rejected"
    if not last:
        return "partial" if job["has_run"] else "not run"
    if last.get("tolerated"):
        return "tolerated"
    return "success" if last["status"] == "rejected" else str(last["status"])


def _problem(job: Overview) -> str | None:
    last = job["last_full_run"] or {}
    if has_failed(job):
        killed = "The process was killed before it could report. Running the job again is safe."
        return str(job["state_error"] or last.get("error") or killed)
    if job["overdue"]:
        return f"It was due at {job['due']}. Check that cron or the scheduler still runs it."
    return " ".join(last["notes"]) if last.get("tolerated") else None


def _kept(catalog: Catalog, job: Job, latest: list[Run] | None = None) -> Overview:
    """A report stands for a state that is untouched since, as a thousand take a second to open."""
    for run in (latest or catalog.runs(job.key, 1))[:1]:
        is_clean = run.status in FINISHED and not (run.is_partial or run.report["open_rejects"])
        if is_clean and job.stamp and job.stamp == catalog.folder.stamp(job.key):
            return _state(job, mark=run.report["mark"])
    return _read_state(catalog.folder, job)


def _read_state(folder: StateFolder, job: Job) -> Overview:
    if job.kind != "load" or not (job.last_success or folder.job(job.key).exists()):
        return _state(job)
    try:
        with closing(JobState(folder, job)) as state:
            held = {} if state.held_log is None else {"held_log_bytes": state.held_log}
            return _state(job, mark=state.mark, open_rejects=len(Rejects(state)), **held)
    except LoadError as error:
        return _state(job, state_error=str(error))


def _state(job: Job, **found: Any) -> Overview:
    empty = {"mark": None, "open_rejects": 0, "state_error": None}
    return {"key": job.key, "name": job.name, **empty, **found}


def _loads_of_all(catalog: Catalog, jobs: list[Job]) -> list[Job]:
    return [one for job in jobs if job.kind == "load" for one in loads_of(catalog, job)]


def loads_of(catalog: Catalog, job: Job) -> list[Job]:
    """What has rows of its own: the job's streams, and the job unless those are its whole."""
    streams = catalog.jobs(job.key)
    return [job, *streams] if all(one.is_child for one in streams) else streams


def loads_with_rejects(folder: StateFolder, wanted: str) -> list[Job]:
    """The named job, or those of its streams, that have open rejects; or else the first."""
    with found_jobs(folder, wanted) as (catalog, found):
        named = catalog.find_named(wanted)
        found += [one for one in catalog.owned_by(named.key) if one not in found] if named else []
        inner = [one for job in found for one in catalog.loads_within(job.key)]
        # A job with child tables stands for its own rows where it is named as a stream.
        is_one = not named and wanted != found[0].job_id and wanted.endswith(f"/{found[0].name}")
        jobs = found if is_one else _loads_of_all(catalog, found + inner)
        states = [_kept(catalog, job) for job in jobs]
    if not jobs:
        raise ConfigError(f"{found[0].job_id} is a {found[0].kind}; only loads have rejects.")
    having = [
        job
        for job, state in zip(jobs, states, strict=True)
        if state["open_rejects"] or state["state_error"]
    ]
    if len({job.parent or job.key for job in having}) > 1:
        choices = "; ".join(f"{job.key} ({job.name} -> {job.destination})" for job in having)
        raise ConfigError(f"'{wanted}' has rejects in several loads. Name one: {choices}.")
    return having or jobs[:1]


def refuse_several(jobs: Sequence[Job], reason: str) -> None:
    if len(jobs) > 1:
        paths = [job.path for job in jobs]
        names = paths if len(set(paths)) == len(paths) else [job.key for job in jobs]
        more = ", ..." * (len(names) > 20)
        raise ConfigError(f"{reason}. Name one of: {', '.join(names[:20])}{more}.")
