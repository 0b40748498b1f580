"""The jobs file, read for one environment. A fault in one job leaves the others usable."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from dataloader.errors import ConfigError, suggestion
from dataloader.formats.text import read_text
from dataloader.jobs.timetables import Cron, Interval, timetable_of, zone_of
from dataloader.options.config_file import Setting, settings_in
from dataloader.options.document import Node, parse_document, read_document, setting
from dataloader.options.resolving import Layers
from dataloader.run.options import ARGUMENTS
from dataloader.state.catalog import NamedJob, named_key
from dataloader.state.folder import StateFolder, state_folder

DEFAULT_TIMEOUT_SECONDS = 6 * 3600
KINDS = {"load": "load", "flow": "flow", "handle": "handler"}
SHARED = ("timezone", "timeout", "notify", "notify_on")
OF_ENVIRONMENT = ("notes", "vars", "defaults", "secrets", *SHARED)
OF_JOB = ("name", "notes", *KINDS, "vars", "after", "cron", "every", *SHARED)
JOBS_BLOCK = re.compile(r"^jobs: *(?:#.*)?\r?\n(?:(?:[ \t#-].*)?\r?\n)*", re.MULTILINE)
"""The line of `jobs:`, and every line up to the next key of the top level."""
_OF_STATE = ("meta_db_dir", "meta_db_file")


@dataclass
class Entry:
    name: str
    node: Node
    fields: dict[str, Node]
    """Its own, over those that all jobs share."""
    kind: str = "load"
    after: Sequence[str] = ()
    timetable: Cron | Interval | None = None
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    fault: ConfigError | None = None


@dataclass(frozen=True)
class Audience:
    urls: list[str]
    when: str


class JobsFile:
    def __init__(
        self,
        path: str,
        environment: str | None = None,
        flags: Mapping[str, Any] | None = None,
        *,
        without_jobs: bool = False,
    ) -> None:
        """`flags` may name a state folder.

        `without_jobs` reads what is left of a file whose list is not valid YAML.
        """
        self.path, self.environment = Path(os.path.abspath(path)), environment
        given = flags or {}
        self._flags = {name: given[name] for name in _OF_STATE if given.get(name)}
        self._state = state_folder(self._flags)
        if "meta_db_dir" in self._flags:
            self._flags["meta_db_dir"] = str(self._state.path)
        variables = self.variables = _Variables()
        text = read_text(path, "the jobs file")
        text = JOBS_BLOCK.sub("jobs: [{}]\n", f"{text}\n") if without_jobs else text
        root = parse_document(text, path).with_names({"vars": variables})
        fields = root.mapping("A jobs file", (*OF_ENVIRONMENT, "environments", "jobs"))
        if "jobs" not in fields:
            raise root.error("a jobs file needs 'jobs'.")
        chosen = self._chosen(fields.get("environments", Node({}, root.place)))
        self.defaults: dict[str, Setting] = {}
        for layer in (fields, chosen):
            if "vars" in layer:
                variables.nodes |= layer["vars"].mapping("'vars'")
            if "defaults" in layer:
                self.defaults |= settings_in(layer["defaults"], self.path.parent, "'defaults'")
        fields |= chosen
        if "secrets" in fields:
            from dataloader.options.sandbox import SECRETS

            SECRETS.stored = _Secrets(self.path.parent / fields["secrets"].read("secrets", "path"))
        shared = {name: node for name, node in fields.items() if name in SHARED}
        self.entries: dict[str, Entry] = {}
        """Each comes after those that it depends on."""
        for number, node in enumerate(fields["jobs"].entries("'jobs'"), 1):
            self._add(Entry(f"job {number}", node, shared))
        self._put_in_order()

    def find(self, name: str) -> Entry:
        if name not in self.entries:
            raise ConfigError(f"{self.path} has no job '{name}'.{suggestion(name, self.entries)}")
        return self.entries[name]

    def named(self, entry: Entry) -> NamedJob:
        key = named_key(str(self.path), entry.name)
        return NamedJob(key, entry.name, entry.kind, str(self.path), self.environment)

    def own_options(self, entry: Entry) -> dict[str, Setting]:
        """Those of a load or a handler, without the defaults."""
        what = "handle" if entry.kind == "handler" else "load"
        node = entry.fields.get(what, Node({}, entry.node.place))
        return settings_in(node, self.path.parent, f"'{what}'")

    def load_options(self, entry: Entry) -> dict[str, Setting]:
        """The job's own win, then those of its `config`. A null takes a default away."""
        own = self.own_options(entry)
        in_config = Layers(own).file if "config" in own else {}
        merged = {name: one for name, one in self.defaults.items() if name not in in_config} | own
        return {name: one for name, one in merged.items() if one.node.value is not None}

    def folder(self, entry: Entry | None = None) -> StateFolder:
        """Where the job keeps its state, or where all do that name no place of their own."""
        given = {name: self.defaults[name] for name in _OF_STATE if name in self.defaults}
        folder = state_folder({"meta_db_dir": self._state.path} | given | self._flags)
        with suppress(ConfigError):  # the job's run will say what is wrong
            own = Layers(self.own_options(entry) if entry else {}, environment=False)
            path, name = (own.value(ARGUMENTS[one]) for one in _OF_STATE)
            folder = StateFolder.at(path or folder.path, name or folder.catalog_name)
        return folder.of_environment(self.environment)

    def audiences(self, entry: Entry) -> Iterator[Audience]:
        """Who the job names, and then who its load's options or the variables name."""
        notify, notify_on = ARGUMENTS["notify"], ARGUMENTS["notify_on"]
        when = setting(entry.fields, "notify_on", "str", "problem", choices=notify_on.choices)
        if "notify" in entry.fields:
            yield Audience(Setting(entry.fields["notify"], self.path.parent).read(notify), when)
        layers = Layers(self.defaults | (self.own_options(entry) if entry.kind == "load" else {}))
        yield Audience(layers.value(notify) or [], layers.value(notify_on) or when)

    def _chosen(self, node: Node) -> dict[str, Node]:
        written = node.mapping("'environments'")
        all_fields = {
            name: one.mapping(f"'{name}'", OF_ENVIRONMENT) for name, one in written.items()
        }
        if self.environment is not None and self.environment not in node.value:
            hint = suggestion(self.environment, node.value) or " Add it under 'environments'."
            raise ConfigError(f"{self.path} has no environment '{self.environment}'.{hint}")
        return all_fields.get(self.environment or "", {})

    def _add(self, entry: Entry) -> None:
        node = entry.node
        try:
            entry.fields = entry.fields | node.mapping("A job")
            if "name" not in entry.fields:
                raise node.error("a job needs a 'name'.")
            if (name := entry.fields["name"].read("name")) in self.entries:
                raise node.error(f"there is a job '{name}' already.")
            entry.name = name
            _complete(entry)
        except ConfigError as error:
            entry.fault = error
        self.entries[entry.name] = entry

    def _put_in_order(self) -> None:
        waiting, self.entries = self.entries, {}
        for entry in waiting.values():
            for name in set(entry.after) - waiting.keys():
                message = f"there is no job '{name}' to run after.{suggestion(name, waiting)}"
                entry.fault, entry.after = entry.fields["after"].error(message), ()
        while waiting:
            ready = next((one for one in waiting.values() if not waiting.keys() & one.after), None)
            if ready is None:
                ready = next(iter(waiting.values()))
                for _ in waiting:  # so many steps back lead into the circle itself
                    ready = waiting[min(waiting.keys() & ready.after)]
                ready.fault = ready.fields["after"].error("'after' leads back to this job.")
                ready.after = ()
            self.entries[ready.name] = waiting.pop(ready.name)


def _complete(entry: Entry) -> None:
    """The timetable comes first, so that a job with another fault fails at its time."""
    node, fields = entry.node, entry.fields
    if "timezone" in fields:
        entry.zone = zone_of(fields["timezone"])
    if "cron" in fields and "every" in fields:
        raise node.error("a job takes either 'cron' or 'every'.")
    entry.timetable = timetable_of(fields, entry.zone)
    node.mapping("A job", OF_JOB)
    if len(kinds := fields.keys() & KINDS) != 1:
        raise node.error("a job needs one of 'load', 'flow' and 'handle'.")
    entry.kind = KINDS[kinds.pop()]
    if "vars" in fields and entry.kind != "flow":
        raise fields["vars"].error("a job's 'vars' are for a flow. Put others at the top.")
    entry.after = setting(fields, "after", "str", (), nargs="+")
    entry.timeout = setting(fields, "timeout", "duration", entry.timeout, minimum=0.1)


class _Secrets(Mapping[str, str]):
    """A settings file of secrets, or a folder with a file for each. Read when one is needed."""

    def __init__(self, place: Path) -> None:
        self._place = place

    def __getitem__(self, name: str) -> str:
        if not self._place.is_dir():
            node = self._nodes()[name]  # its text is no template
            if isinstance(node.value, dict | list):
                raise node.error("a secret is one text. Put it in quotes.")
            return node.spelling or str(node.value)
        if name not in list(self):
            raise KeyError(name)
        return read_text(str(self._place / name), "the secret").rstrip("\r\n")

    def __iter__(self) -> Iterator[str]:
        return iter(os.listdir(self._place) if self._place.is_dir() else self._nodes())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __str__(self) -> str:
        return str(self._place)

    def _nodes(self) -> dict[str, Node]:
        if not self._place.exists():
            return {}
        return read_document(str(self._place), "the secrets").mapping("A file of secrets")


class _Variables(Mapping[str, Any]):
    """Each is filled in when it is used, so a missing secret fails only the jobs that need it."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._filling: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        node = self.nodes[name]
        if name in self._filling:
            raise node.error(f"'{name}' is made from itself.")
        self._filling.add(name)
        try:
            return node.filled()
        finally:
            self._filling.discard(name)

    def __contains__(self, name: object) -> bool:
        return name in self.nodes

    def __iter__(self) -> Iterator[str]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)
