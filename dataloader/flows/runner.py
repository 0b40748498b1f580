"""Runs a flow under its lock: its stages and jobs, and each step's loop, retries and cache."""

from __future__ import annotations

import heapq
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from dataloader.errors import ConfigError, LoadError, describe
from dataloader.flows.adapters.base import Adapter, Context, writes
from dataloader.flows.cache import StepCache
from dataloader.flows.definition import FlowFile, FlowJob, FlowStep, Stage
from dataloader.flows.results import Result, Scope, StepState
from dataloader.notify import check_urls, notify_of_run
from dataloader.options import secrets
from dataloader.options.resolving import Layers
from dataloader.options.templates import Names
from dataloader.plugins.discovery import file_of
from dataloader.plugins.source import job_id as make_job_id
from dataloader.run.launch import Launch, current_launch, launched
from dataloader.run.options import ARGUMENTS
from dataloader.run.report import COUNTS, Report, message_of
from dataloader.run.tracking import locked_catalog, recorded, reported
from dataloader.state import catalog
from dataloader.state.folder import state_folder
from dataloader.threads import BoundedPool

log = logging.getLogger(__name__)

_MOST_METRICS_KEPT = 1000


@secrets.scope()
def run_flow(path: str | os.PathLike[str], **options: Any) -> Flow:
    """Run a flow with the options of `Flow`. Unless it finishes, raise a LoadError."""
    with launched(flow_launch(path, options)):
        with reported(Report()):
            flow = Flow(path, **options)
        flow.run()
    return flow


def flow_launch(path: str | os.PathLike[str], options: Mapping[str, Any]) -> Launch:
    return Launch("flow", options, job_id=options.get("job_id") or _job_id_of(Path(path)))


def _job_id_of(path: Path) -> str:
    return make_job_id(path.stem, "flow", path.resolve())


class Flow:
    """Making one checks the whole file; no step runs until `run`."""

    @secrets.scope()
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        variables: Mapping[str, Any] | None = None,
        shared_variables: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        job_id: str | None = None,
        meta_db_dir: str | Path | None = None,
        meta_db_file: str | None = None,
        environment: str | None = None,
        notify: Sequence[str] | None = None,
        notify_on: str | None = None,
        output: Callable[[str], object] = print,
    ) -> None:
        self._secrets = secrets.registry()
        self._file = file = FlowFile(path, variables or {}, shared_variables or {})
        folder = state_folder({"meta_db_dir": meta_db_dir, "meta_db_file": meta_db_file})
        self._folder = folder.of_environment(environment)
        self._job_id = job_id or _job_id_of(file.path)
        telling = Layers({"notify": notify, "notify_on": notify_on}, config=False)
        self._urls: list[str] = telling.value(ARGUMENTS["notify"]) or []
        self._notify_on: str = telling.value(ARGUMENTS["notify_on"]) or "problem"
        check_urls(self._urls)
        self.report = Report(self._job_id, source_name=file.name, dry_run=dry_run)
        self.steps: dict[str, StepState] = {}
        """Each step that was reached, by name."""
        self._scope = Scope(file.name)
        self._stop = threading.Event()
        self._runs: dict[tuple[str, str, str], StepRun] = {}
        for stage, job, step in file:
            address = (stage.name, job.name, step.name)
            context = Context(
                step=step.name,
                identity=(self._job_id, *address),
                repeats=step.repeats,
                follows=step.repeats and not step.loop,
                files=file.path.parent,
                state=self._folder,
                dry_run=dry_run,
                output=output,
                incomplete_steps=self._incomplete_steps,
            )
            adapter = step.adapter(context)
            step.check(adapter, {"vars": file.variables})
            self._runs[address] = StepRun(step, adapter, self._stop)

    def run(self) -> Report:
        report, launch = self.report, current_launch()
        urls = launch.untold("flow", self._urls)
        launch.reserved = {*launch.reserved, *urls}
        with secrets.scope(self._secrets):
            try:
                self._run()
            finally:
                if not report.dry_run:
                    lines = [report.counts(), f"Job: {self._job_id}"]
                    notify_of_run(report, urls, self._notify_on, self._file.name, lines)
        return report

    def _run(self) -> None:
        report = self.report
        with reported(report), ExitStack() as stack:
            if not report.dry_run:
                job = catalog.Job(
                    key=make_job_id("flow", self._job_id),
                    job_id=self._job_id,
                    kind="flow",
                    name=self._file.name,
                    options={"flow": str(self._file.path)},
                )
                history = stack.enter_context(locked_catalog(self._folder, job.job_id))
                stack.enter_context(recorded(history, job, report))
            stack.callback(self._sum_up)
            stack.callback(self._stop.set)
            for stage in self._file.stages:
                self._run_stage(stage)
            if failed := [run for run in self._failed_steps() if run.step.fails_at_end]:
                names = ", ".join(f"'{run.step.name}'" for run in failed)
                raise LoadError(f"The flow went on after {names} failed: {failed[0].state.error}")

    def _failed_steps(self) -> list[StepRun]:
        """Those after whose failure the flow went on."""
        return [run for run in self._runs.values() if run.status == "failed" and run.step.continues]

    def _incomplete_steps(self) -> list[str]:
        failed = (run.step for run in self._failed_steps())
        return [step.name for step in failed if any(one.extend for one in step.targets or ())]

    def summary(self, *, with_metrics: bool = False) -> list[dict[str, Any]]:
        """A flat dict for each step."""
        return [
            {
                "stage": stage,
                "job": job,
                "step": step,
                "action": run.step.action,
                "status": run.status,
                "runs": len(run.state.metrics),
                "fail_count": sum(row["fail_count"] for row in run.state.metrics),
                "seconds": run.seconds,
                "error": run.state.error or None,
                **({"metrics": run.state.metrics} if with_metrics else {}),
            }
            for (stage, job, step), run in self._runs.items()
        ]

    def _run_stage(self, stage: Stage) -> None:
        scope = Scope(stage.name)
        seen = [dict(self.steps) if stage.parallel > 1 else self.steps for _ in stage.jobs]
        jobs, pool = list(zip(stage.jobs, seen, strict=True)), BoundedPool(stage.parallel, "job")
        try:
            for job, steps in jobs:
                run = partial(self._run_job, scope, job, steps)
                pool.submit(run) if stage.parallel > 1 else run()  # a signal reaches this thread
            pool.drain()
        except Exception:
            self._stop.set()
            pool.settle(None)
            raise
        finally:
            pool.abort(LoadError("The stage has ended."))
            for job, steps in jobs:
                self.steps |= {one.name: steps[one.name] for one in job.steps if one.name in steps}

    def _run_job(self, stage: Scope, job: FlowJob, steps: dict[str, StepState]) -> None:
        scopes = {"job": Scope(job.name), "stage": stage, "pipeline": self._scope}
        names = {"steps": steps, "vars": self._file.variables, **scopes}
        for step in job.steps:
            if self._stop.is_set():
                return
            run = self._runs[stage.name, job.name, step.name]
            steps[step.name] = run.state
            after_withheld = any(other.withheld for other in self._runs.values())
            log.info("Step %s: %s", step.name, step.action)
            try:
                run.run(names, scopes)
            except LoadError as error:
                if isinstance(error, ForcedError) or not after_withheld:
                    raise LoadError(f"Step '{step.name}' failed: {error}") from None
                run.status, run.withheld = "withheld", True
                self._note(f"Step '{step.name}' may need what the dry run did not write: {error}")
            if run.status == "failed":
                self._note(f"Step '{step.name}' failed, and the flow went on: {run.state.error}")

    def _sum_up(self) -> None:
        report = self.report
        report.details["steps"] = self.summary()
        report.tolerated = sum(not run.step.fails_at_end for run in self._failed_steps())
        rows = (
            {"step": step, **row}
            for (_, _, step), run in self._runs.items()
            for row in run.state.metrics
        )
        kept = heapq.nsmallest(_MOST_METRICS_KEPT, rows, key=lambda row: row["success"])
        report.details["metrics"] = kept
        loads = [load for run in self._runs.values() for load in run.reports]
        for name in COUNTS:
            setattr(report, name, sum(getattr(load, name) for load in loads))
        report.open_rejects = sum({load.job_id: load.open_rejects for load in loads}.values())
        report.notes += dict.fromkeys(note for load in loads for note in load.notes)
        if any(load.status == "rejected" for load in loads):
            report.status = "rejected"

    def _note(self, text: str) -> None:
        text = message_of(LoadError(text))
        log.warning("%s", text)
        self.report.notes.append(text)


class ForcedError(LoadError):
    """The flow was told to fail."""


class StepRun:
    def __init__(self, step: FlowStep, adapter: Adapter, stop: threading.Event) -> None:
        self.step = step
        self.state = StepState(step.name)
        self.status = "not run"
        """In the end also success, rejected, skipped, withheld (by a dry run) or failed."""
        self.reports: list[Report] = []
        self.seconds = 0.0
        self.withheld = False
        """A dry run has left out something that this step would write."""
        self._adapter = adapter
        self._stop = stop

    def run(self, names: Names, scopes: Mapping[str, Scope]) -> None:
        """Raise LoadError for a failure that is to stop the flow."""
        start = time.monotonic()
        self.status = "failed"
        try:
            cache = StepCache(self.step.targets, self.state, scopes)
            for inner in self._runs(names):
                self._run_once(inner, cache)
        except LoadError as error:
            self.state.success, self.state.error = False, message_of(error)
            raise
        finally:
            self.seconds = round(time.monotonic() - start, 3)
            self._adapter.close()
        if self.state.skipped:
            self.status = "withheld" if self.withheld else "skipped"
        elif self.state.success:
            self.status = "rejected" if any(one.rejected for one in self.reports) else "success"

    def _runs(self, names: Names) -> Iterator[Names]:
        """The variables of each run."""
        step, condition = self.step, self.step.condition
        asks_each_time = condition and condition.variables & {"item", "run"}
        if condition and not asks_each_time and not condition.holds(names):
            return
        items = step.items(names) if step.loop else count() if step.repeat else [None]
        for index, item in enumerate(items):
            if step.repeat and index >= step.max_runs:
                raise LoadError(
                    f"{step.repeat.node.place}: 'while' still holds after {index:,} runs. "
                    "Check the condition, or raise 'max_runs'."
                )
            run = {"index": index + 1, "index0": index, "first": not index}
            inner = {**names, "item": item, "run": run}
            if condition and asks_each_time and not condition.holds(inner):
                if step.loop:
                    continue
                return
            self._wait(0 if self.state.skipped else step.pause)
            yield inner
            if step.repeat and (self.state.skipped or not step.repeat.holds(inner)):
                return

    def _run_once(self, names: Names, cache: StepCache) -> None:
        step = self.step
        params = {name: template.render(names) for name, template in step.params.items()}
        if self._adapter.context.dry_run:
            effect = writes(getattr(self._adapter, step.method))
            self.withheld = effect is not False
            if effect is True:
                return
        start, began = _now(), time.monotonic()
        for failures in count():
            result = self._act(params)
            if result.success or not result.retryable or failures == step.retries:
                break
            log.warning("%s failed, and is tried again: %s", step.name, result.error)
            self._wait(step.retry_pause)
        result.start, result.end = start, _now()
        self._record(result, time.monotonic() - began, failures + (not result.success))
        if result.success:
            cache.store(result.response, names)
        elif step.method == "force_fail":
            raise ForcedError(result.error)
        elif not step.continues:
            which = f"run {names['run']['index']}: " if step.repeats else ""
            raise LoadError(which + result.error)

    def _act(self, params: dict[str, Any]) -> Result:
        try:
            reply = getattr(self._adapter, self.step.method)(**params)
        except LoadError as error:
            may_pass = not isinstance(error, ConfigError)
            return Result.failure(
                message_of(error), error.exit_code, retryable=may_pass, report=error.report
            )
        except (Exception, SystemExit) as error:
            log.debug("The action failed here:", exc_info=True)
            reply = Result.failure(describe(error, file_of(type(self._adapter))))
        result = reply if isinstance(reply, Result) else Result(reply)
        result.error = message_of(LoadError(result.error))
        return result

    def _record(self, result: Result, seconds: float, failures: int) -> None:
        self.state._take(result)
        self.reports += filter(None, [result.report])
        self.state.metrics.append(
            {
                "run": len(self.state.metrics) + 1,
                "start": result.start,
                "end": result.end,
                "duration": round(seconds, 6),
                "success": result.success,
                "fail_count": failures,
                "status_code": result.status.get("code"),
                **result.metrics,
            }
        )

    def _wait(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise LoadError("it was stopped with the rest of the flow.")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
