"""A flow's file, read and checked: stages, which hold jobs, which hold steps."""

from __future__ import annotations

import inspect
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import combinations, count
from pathlib import Path
from typing import Any

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.flows.adapters.base import Adapter, find_action
from dataloader.flows.cache import Target
from dataloader.flows.results import StepState
from dataloader.flows.templates import ValueTemplate
from dataloader.options.document import Node, read_document, setting
from dataloader.options.templates import Names

_LEVELS = ("stages", "jobs", "steps")
DEFAULT_MAX_RUNS = 1000
_KEYS = (
    *("name", "notes", "action", "params", "if", "loop", "while", "max_runs", "pause"),
    *("retries", "retry_pause", "continue_on_error", "cache"),
)
_NAMES = ("steps", "job", "stage", "pipeline", "vars")
_STEP_FIELDS = [field.name for field in fields(StepState)]


@dataclass(frozen=True)
class FlowJob:
    name: str
    steps: list[FlowStep]


@dataclass(frozen=True)
class Stage:
    name: str
    jobs: list[FlowJob]
    parallel: int
    """How many of its jobs run at a time."""


class FlowFile:
    def __init__(
        self, path: str | os.PathLike[str], variables: Mapping[str, Any], shared: Mapping[str, Any]
    ) -> None:
        """Read and check the whole file. `variables`, or else `shared` ones, replace its `vars`."""
        self.path = Path(path).absolute()
        self._numbers = count(1)
        root = read_document(os.fspath(path), "the flow")
        if isinstance(root.value, dict) and list(root.value) == ["pipeline"]:
            root = root.value["pipeline"]
        if isinstance(root.value, list):
            raise root.error("put `steps:` above this list.")
        fields = root.mapping("A flow", ("name", "notes", "vars", "parallel", *_LEVELS))
        if len(fields.keys() & _LEVELS) != 1:
            raise root.error("a flow needs one of 'steps', 'jobs' and 'stages'.")
        if "parallel" in fields and "jobs" not in fields:
            raise fields["parallel"].error("'parallel' belongs beside 'jobs'.")
        self.name: str = setting(fields, "name", "str", self.path.stem)
        self.variables = _variables(fields.get("vars"), variables, shared)
        if "stages" in fields:
            stages = _named(fields["stages"], "stage", ("parallel", "jobs"))
            self.stages = [self._stage(name, inner) for name, inner in stages.items()]
        else:
            self.stages = [self._stage("main", fields)]
        self._check_references()

    def __iter__(self) -> Iterator[tuple[Stage, FlowJob, FlowStep]]:
        for stage in self.stages:
            for job in stage.jobs:
                for step in job.steps:
                    yield stage, job, step

    def _stage(self, name: str, fields: dict[str, Node]) -> Stage:
        declared = (
            _named(fields["jobs"], "job", ("steps",)) if "jobs" in fields else {"main": fields}
        )
        jobs = [FlowJob(job, self._steps(inner["steps"])) for job, inner in declared.items()]
        parallel = fields.get("parallel", Node(False, ""))
        if type(parallel.value) is int:
            stage = Stage(name, jobs, parallel.read("parallel", "int", minimum=1))
        else:
            stage = Stage(name, jobs, len(jobs) if parallel.read("parallel", "bool") else 1)
        if stage.parallel > 1:
            _refuse_races(jobs)
        return stage

    def _steps(self, node: Node) -> list[FlowStep]:
        steps: dict[str, FlowStep] = {}
        for entry in node.entries("'steps'"):
            step = FlowStep(entry, f"step_{next(self._numbers)}")
            if steps.setdefault(step.name, step) is not step:
                raise entry.error(f"this job has a step '{step.name}' already.")
        return list(steps.values())

    def _check_references(self) -> None:
        every = {step.name for _, _, step in self}
        earlier: dict[str, FlowStep] = {}
        for stage in self.stages:
            before_stage = dict(earlier)
            for job in stage.jobs:
                known = dict(before_stage if stage.parallel > 1 else earlier)
                for step in job.steps:
                    known[step.name] = step
                    _check_step_references(step, known, every, self.variables)
                earlier |= {step.name: step for step in job.steps}


def _named(node: Node, what: str, keys: Sequence[str]) -> dict[str, dict[str, Node]]:
    """The fields of each stage or job, by its name. The last of `keys` is required."""
    entries: dict[str, dict[str, Node]] = {}
    for number, entry in enumerate(node.entries(f"'{what}s'"), 1):
        fields = entry.mapping(f"A {what}", ("name", "notes", *keys))
        name = setting(fields, "name", "str", f"{what}_{number}")
        if keys[-1] not in fields:
            raise entry.error(f"a {what} needs '{keys[-1]}'.")
        if entries.setdefault(name, fields) is not fields:
            raise entry.error(f"there is a {what} '{name}' already.")
    return entries


def _variables(
    node: Node | None, given: Mapping[str, Any], shared: Mapping[str, Any]
) -> dict[str, Any]:
    declared: dict[str, Node] = node.value if node and node.mapping("'vars'") is not None else {}
    for name in given.keys() - declared.keys():
        raise ConfigError(f"The flow has no '{name}' in its vars.{suggestion(name, declared)}")
    values: dict[str, Any] = {}
    for name, value in declared.items():
        if name in given or name in shared:
            values[name] = _like(value.value, name, (given if name in given else shared)[name])
        elif value.value is None:
            raise value.error(f"'{name}' has no value. Give --var {name}=VALUE.")
        else:
            values[name] = value.filled({"vars": values})
    return values


def _like(default: Any, name: str, value: Any) -> Any:
    """Text from the command line takes the type of the variable's default."""
    if not isinstance(value, str):
        return value
    if isinstance(default, list):
        kind = default[0].value if default else ""
        return [_like(kind, name, one.strip()) for one in value.split(",") if one.strip()]
    kinds: dict[type, str] = {bool: "bool", int: "int", float: "float"}
    kind = kinds.get(type(default))
    return Node(value, "--var").read(name, kind) if kind else value


def _refuse_races(jobs: Sequence[FlowJob]) -> None:
    def shared(job: FlowJob) -> list[Target]:
        targets = (target for step in job.steps for target in step.targets or ())
        return [target for target in targets if target.parent in ("stage", "pipeline")]

    for first, second in combinations(jobs, 2):
        for one, other in ((a, b) for a in shared(first) for b in shared(second)):
            clash = one.key == other.key and not (one.extend and other.extend)
            if one.parent == other.parent and (clash or one.overwrite or other.overwrite):
                raise other.node.error(
                    f"the jobs '{first.name}' and '{second.name}' run side by side, and one would "
                    f"replace the other's data in the {one.parent}. Use different keys or "
                    "`extend: true`, and no 'overwrite'."
                )


class FlowStep:
    def __init__(self, node: Node, default_name: str) -> None:
        self._fields = fields = node.mapping("A step", _KEYS)
        self.node = node
        self.name: str = setting(fields, "name", "str", default_name)
        self.action: str = setting(fields, "action", "str", "stdout.print")
        self.max_runs: int = setting(fields, "max_runs", "int", DEFAULT_MAX_RUNS, minimum=1)
        self.pause: float = setting(fields, "pause", "duration", 0)
        self.retries: int = setting(fields, "retries", "int", 0, minimum=0)
        self.retry_pause: float = setting(fields, "retry_pause", "duration", 1)
        self.fails_at_end = setting(fields, "continue_on_error", "str", "") == "fail_at_end"
        self.continues: bool = self.fails_at_end or setting(
            fields, "continue_on_error", "bool", False
        )
        if "max_runs" in fields and "while" not in fields:
            raise fields["max_runs"].error("'max_runs' bounds 'while', which this step lacks.")
        with fields.get("action", node).blamed():
            self.adapter, self.method = find_action(self.action)

        self.loop = None
        if "loop" in node.value:
            self.loop = ValueTemplate(node.value["loop"], _NAMES)
        names = [*_NAMES, "run", *(["item"] if self.loop else [])]
        self.condition, self.repeat = (
            ValueTemplate.condition(node.value[key], names) if key in node.value else None
            for key in ("if", "while")
        )
        self.params = self._read_params(names)
        self.targets = self._read_targets(names) if "cache" in fields else None

    @property
    def repeats(self) -> bool:
        return bool(self.loop or self.repeat)

    @property
    def templates(self) -> Iterator[ValueTemplate]:
        yield from filter(None, (self.loop, self.condition, self.repeat))
        yield from self.params.values()
        for target in self.targets or ():
            yield from target.templates

    def items(self, names: Names) -> list[object]:
        assert self.loop
        items = self.loop.render(names)
        if not isinstance(items, list):
            kind = "nothing" if items is None else f"a {type(items).__name__}"
            hint = " For a mapping's pairs, add `| items`." * isinstance(items, dict)
            hint += " An expression needs {{ }} here." * isinstance(items, str)
            raise LoadError(f"{self.loop.node.place}: 'loop' takes a list, not {kind}.{hint}")
        return list(items)

    def check(self, adapter: Adapter, names: Names) -> None:
        """Check the params that depend on no other step. `names` holds `vars`."""
        known: dict[str, object] = {}
        try:
            if self.loop and self.loop.is_fixed and not self.condition:
                self.items(names)
            for name, template in self.params.items():
                # A step with a condition may name a variable that is not set.
                with suppress(*[LoadError] * bool(self.condition)):
                    known |= {name: template.render(names)} if template.is_fixed else {}
        except LoadError as error:
            raise ConfigError(str(error)) from None
        try:
            adapter.check(self.method, known, self.params.keys() - known.keys())
        except LoadError as error:
            raise self._culprit(str(error)).error(str(error)) from None

    def _culprit(self, message: str) -> Node:
        for name, template in self.params.items():
            if f"'{name}'" in message or message.startswith(f"--{name.replace('_', '-')} "):
                return template.node
        return self._fields.get("params", self.node)

    def _read_params(self, names: Collection[str]) -> dict[str, ValueTemplate]:
        node = self._fields.get("params", Node({}, self.node.place))
        given = node.options("'params'")
        _, *declared = inspect.signature(getattr(self.adapter, self.method)).parameters.values()
        named = {one.name: one for one in declared if one.kind != one.VAR_KEYWORD}
        for name, value in given.items():
            if name not in named and len(named) == len(declared):
                hint = suggestion(name, named) or f" It takes: {', '.join(named) or 'none'}."
                raise value.error(f"{self.action} has no parameter '{name}'.{hint}")
        for name, one in named.items():
            if one.default is one.empty and name not in given:
                lead = self.action if "action" in self._fields else "A step without an action"
                raise node.error(f"{lead} needs '{name}' in its params.")
        guards = self.adapter.guards
        return {
            name: ValueTemplate(value, names, guards.get(name)) for name, value in given.items()
        }

    def _read_targets(self, names: Collection[str]) -> list[Target]:
        node = self._fields["cache"]
        entries = [node] if isinstance(node.value, dict) else node.entries("'cache'")
        targets = [target for one in entries if not (target := Target(one, names)).disabled]
        for at, target in enumerate(targets):
            if target.key is None and len(targets) > 1:
                raise target.node.error("where a step has several targets, each needs a 'key'.")
            if any(other.key == target.key for other in targets[:at]):
                raise target.node.error(f"the key '{target.key}' is used twice in this step.")
        return targets


def _check_step_references(
    step: FlowStep,
    known: Mapping[str, FlowStep],
    every: Collection[str],
    variables: Collection[str],
) -> None:
    """`known` are the steps that it can read, and `every` names those of the whole file."""
    for template in step.templates:
        # A name may be absent where the template, or the step's condition, tests for it.
        is_guarded = template.expects_absence or (step.condition and step.condition.expects_absence)
        for chain in sorted(template.references):
            match chain:
                case ("steps", name) if name not in known:
                    raise template.node.error(_unknown_step(name, every))
                case _ if is_guarded:
                    pass
                case ("vars", name) if name not in variables:
                    hint = suggestion(name, variables)
                    raise template.node.error(f"the flow has no '{name}' in its vars.{hint}")
                case ("steps", name, field) if field not in _STEP_FIELDS:
                    hint = suggestion(field, _STEP_FIELDS) or " What it has cached is in `data`."
                    raise template.node.error(f"a step has no '{field}'.{hint}")
                case ("steps", name, "data", key):
                    _check_key(template, known[name], key)
                    if step.action == "dataloader.load" and template is step.params.get("rows"):
                        _refuse_last_run_only(template, known[name], key)


def _unknown_step(name: str, every: Collection[str]) -> str:
    if name in every:
        return f"the step '{name}' has not run by then."
    longer = [one for one in every if one.startswith(name) and not one.isidentifier()]
    hint = f" Write steps['{longer[0]}']." if longer else suggestion(name, every)
    return f"there is no step '{name}'.{hint}"


def _check_key(template: ValueTemplate, source: FlowStep, key: str) -> None:
    keys = [target.key for target in source.targets or () if target.key is not None]
    if keys and key not in keys:
        hint = suggestion(key, keys) or f" It has: {', '.join(keys)}."
        raise template.node.error(f"the cache of '{source.name}' has no key '{key}'.{hint}")


def _refuse_last_run_only(template: ValueTemplate, source: FlowStep, key: str) -> None:
    """Refuse rows from a loop's last run alone. A `while` is exempt, as it may be polling."""
    targets = source.targets or ()
    gathered = {target.key for target in targets if target.extend}
    named = {chain[3:4] for chain in template.references if chain[:2] == ("steps", source.name)}
    if source.loop and not any((one,) in named for one in gathered):
        for target in (one for one in targets if one.key == key):
            raise target.node.error(
                f"'{key}' keeps only the loop's last run, so the rows of the others would not be "
                "loaded. Add `extend: true`."
            )
