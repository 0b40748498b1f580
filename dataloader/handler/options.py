"""The options of a handler: from keywords, variables, the --config file and its class."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from dataloader.errors import ConfigError
from dataloader.files.access import Access
from dataloader.files.locations import public_name
from dataloader.handler.collection import ADDITIONS, DELETIONS, CheckType, PublishType
from dataloader.options.config_file import Setting, settings_in
from dataloader.options.declaring import Argument, arguments_of, declared, option, switch
from dataloader.options.resolving import Layers
from dataloader.run.options import ARGUMENTS as LOAD_ARGUMENTS
from dataloader.state.folder import StateFolder

# Every command has flags for the state folder, and harvests do not fit in one.
_unflagged = partial(option, group="unflagged")
_taking = partial(option, group="what is taken")
_checking = partial(option, group="checks")
_publishing = partial(option, group="publishing")
_watching = partial(option, group="watching", metavar="FOLDER")
_telling = partial(
    option, default=(), type="password", action="append", metavar="URL", group="who is told"
)
_REGEXES: dict[str, Any] = {"default": (), "action": "append", "metavar": "REGEX"}


def _types_within(kinds: PublishType) -> list[str]:
    return [name.lower() for name, kind in PublishType.__members__.items() if kind in kinds]


@dataclass(frozen=True, kw_only=True)
class Parameters:
    handler: str | None = option(
        "your own subclass of Handler", type="path", metavar="FILE.py", group="run"
    )
    config: str | None = option(
        "YAML or JSON file of options and harvests", type="path", metavar="FILE", group="run"
    )
    dry_run: bool = switch("check everything; publish nothing and tell nobody", group="run")
    changed_only: bool = switch("skip an input that the last run published", group="run")
    meta_db_dir: str | None = _unflagged("where state is kept", type="path", is_output=True)
    meta_db_file: str | None = _unflagged("name of the state database there")

    allowed_extensions: Sequence[str] = _taking(
        "the input must end in one of these", (), action="extend", nargs="+", metavar=".EXT"
    )
    allowed_regex: Sequence[str] = _taking("the input's name must match one", **_REGEXES)
    include_regex: Sequence[str] = _taking("take only files that match one", **_REGEXES)
    exclude_regex: Sequence[str] = _taking("leave out files that match one", **_REGEXES)
    keep_packed: bool = switch("take an archive as one file", group="what is taken")
    max_unpacked_gb: float | None = _taking(
        "most that an archive may unpack to (default: 200 times its size, at least 1 GB)",
        type="float",
        minimum=1e-6,
        metavar="N",
    )
    manifest_root: str | None = _taking(
        "a manifest may name only files below this folder (default: its own)",
        type="path",
        metavar="FOLDER",
    )
    allow_delete_manifests: bool = switch("let a manifest delete files", group="what is taken")

    check_type: str | None = _checking(
        "the check for every file (default: the fullest that fits it)",
        choices=[kind.value for kind in CheckType],
        metavar="TYPE",
    )
    facets_file: str | None = _checking("rules that tables must meet", type="path", metavar="FILE")
    compliance_suite: Sequence[str] = _checking(
        "compliance-checker suite for NetCDF files, such as cf:1.8",
        (),
        action="append",
        metavar="SUITE",
    )
    compliance_criteria: str = _checking(
        "which findings fail a file", "normal", choices=("lenient", "normal", "strict")
    )
    compliance_skip: Sequence[str] = _checking(
        "a check of the suites to leave out", (), action="append", metavar="CHECK"
    )

    upload_to: str | None = _publishing("folder, s3:// or sftp:// address", metavar="PLACE")
    archive_to: str | None = _publishing("where a second copy is kept", metavar="PLACE")
    archive_input_file: bool = switch("archive the input as it came, too", group="publishing")
    allowed_dest_path_regex: Sequence[str] = _publishing(
        "every destination path must match one", **_REGEXES
    )
    allowed_archive_path_regex: Sequence[str] = _publishing(
        "every archive path must match one", **_REGEXES
    )
    addition_type: str | None = _publishing(
        "how files are published (default: in each way that is set up)",
        choices=_types_within(ADDITIONS),
        metavar="TYPE",
    )
    deletion_type: str | None = _publishing(
        "how files are withdrawn (default: in each way that is set up)",
        choices=_types_within(DELETIONS),
        metavar="TYPE",
    )
    harvest: Mapping[str, Mapping[str, Any]] = _unflagged("harvests by name", type="any")

    notify_success: Sequence[str] = _telling("apprise URL to tell of a published input")
    notify_error: Sequence[str] = _telling("apprise URL to tell of bad data")
    notify_owner: Sequence[str] = _telling("apprise URL to tell of system faults")
    notify_owner_success: bool = switch("tell the owner of successes too", group="who is told")
    notify_owner_error: bool = switch("tell the owner of bad data too", group="who is told")

    access: Access

    @property
    def folder(self) -> StateFolder:
        return StateFolder.at(self.meta_db_dir, self.meta_db_file)

    def shown(self) -> dict[str, Any]:
        """Those that differ from their defaults, without secrets."""
        values: dict[str, Any] = {
            name: list(value) if argument.is_list else value
            for name, argument in OWN.items()
            if (value := getattr(self, name)) not in (argument.default, None, {})
            and not argument.is_secret
        }
        values.update({name: public_name(values[name]) for name in PLACES if name in values})
        return {**values, "harvest": list(self.harvest)} if self.harvest else values


@dataclass(frozen=True, kw_only=True)
class Watching:
    watch: str = _watching("take the files that arrive in this folder", type="path")
    settle: float = _watching(
        "take a file once it has not changed for this long", 5.0, type="duration", metavar="TIME"
    )
    done_folder: str | None = _watching(
        "where published inputs go (default: FOLDER/done)", type="path", is_output=True
    )
    error_folder: str | None = _watching(
        "where failed inputs go, with their reports (default: FOLDER/error)",
        type="path",
        is_output=True,
    )
    once: bool = switch("stop when the folder has no file left to take", group="watching")


WATCHING = {argument.name: argument for argument in arguments_of(Watching)}
OWN = {argument.name: argument for argument in arguments_of(Parameters)}
_ACCESS = ("source_user", "source_password", "ssh_key", "known_hosts", "s3_endpoint")
PLACES = ("upload_to", "archive_to")
ARGUMENTS = OWN | {
    argument.name: replace(argument, group="reaching a server")
    for argument in arguments_of(Access)
    if argument.name in (*_ACCESS, "source_timeout")
}


def read_values(given: Mapping[str, Any], kind: type, own: Sequence[Any]) -> dict[str, Any]:
    """Every option of a handler's class, whose attributes are defaults. It declares `own`."""
    known = ARGUMENTS | declared(own, f"{kind.__name__}.arguments")
    layers = Layers(given, defaults={name: getattr(kind, name, None) for name in known})
    for name in WATCHING.keys() - known.keys():  # one file serves a watch and a single input
        layers.file.pop(name, None)
    layers.refuse_unknown(known, "A handler")
    values = {name: _value(layers, one) for name, one in known.items()}
    values["harvest"] = _checked_harvests(values["harvest"] or {})
    values["allowed_extensions"] = _extensions(values["allowed_extensions"])
    return values


def watching_of(given: Mapping[str, Any]) -> Watching | None:
    """None unless a flag, a variable or the --config file names a folder to watch."""
    values = Layers(given).values(WATCHING)
    return Watching(**values) if "watch" in values else None


def parameters_of(values: Mapping[str, Any]) -> Parameters:
    access = Access(**{one.name: values[one.name] for one in fields(Access) if one.name in values})
    parameters = Parameters(access=access, **{name: values[name] for name in OWN})
    places = [public_name(values[name]).rstrip("/") for name in PLACES if values[name]]
    if not (places or parameters.harvest):
        raise ConfigError(
            "Say where files go: --upload-to, --archive-to, or a harvest in --config."
        )
    if len(set(places)) < len(places):
        raise ConfigError("--upload-to and --archive-to name the same place. Give each its own.")
    if parameters.archive_input_file and not parameters.archive_to:
        raise ConfigError("--archive-input-file needs --archive-to.")
    return parameters


def with_variables(value: Any, user: str) -> Any:
    """Put the environment's value for each ${NAME} in a text or a list."""

    def look_up(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ConfigError(f"{user} uses the variable {found[1]}, which is not set.")
        return os.environ[found[1]]

    if isinstance(value, list):
        return [with_variables(one, user) for one in value]
    return re.sub(r"\$\{(\w+)\}", look_up, value) if isinstance(value, str) else value


def _value(layers: Layers, argument: Argument) -> Any:
    name = argument.name
    setting = layers.given.get(name)  # a jobs file gives its settings as they are written
    if not isinstance(setting, Setting):
        is_given = Layers(layers.given, config=False).value(argument) is not None
        setting = None if is_given else layers.file.get(name)
    if setting:
        # ${NAME} is a variable in a place, a password and a harvest.
        lenient = replace(setting, node=setting.node.with_shell_variables())
        if name == "harvest":
            return _harvests_in(lenient)
        if name in PLACES or argument.is_secret:
            value = with_variables(lenient.read(argument), f"{setting.node.place}: '{name}'")
            if value and name in PLACES and not re.match(r"~|[^/]*:", value):
                value = str(setting.folder / value)
            layers = Layers({name: value}, config=False, defaults=layers.defaults)
    value = layers.value(argument)
    if value is None:
        return argument.or_default(None, "This handler")
    for one in value if argument.metavar == "REGEX" and argument.is_list else ():
        compiled(one, argument.long_flag)
    return tuple(value) if argument.is_list else value


def _extensions(given: Sequence[str]) -> tuple[str, ...]:
    """`.zip` also for `zip`, `*.ZIP`, and within `.zip,.tar`."""
    return tuple(f".{one.lower()}" for one in re.findall(r"[^\s,*.][^\s,]*", " ".join(given)))


def _checked_harvests(harvests: Any) -> dict[str, Any]:
    if not isinstance(harvests, Mapping) or not all(
        re.fullmatch(r"[\w-]+", str(name)) and isinstance(settings, Mapping)
        for name, settings in harvests.items()
    ):
        raise ConfigError(
            "`harvest` holds settings under names of letters, digits, - and _, such as "
            "`harvest: {readings: {regex: ..., load: {...}}}`."
        )
    return {str(name): settings for name, settings in harvests.items()}


def _harvests_in(setting: Setting) -> Any:
    """A harvest's `load` is read as a --config file is, and its commands as they are spelled."""
    harvests = setting.node.filled()
    nodes = setting.node.mapping("'harvest'").values() if _checked_harvests(harvests or {}) else ()
    for harvest, written in zip((harvests or {}).values(), nodes, strict=False):
        for key, node in written.mapping("A harvest").items():
            if key in ("command", "remove"):
                harvest[key] = node.filled(as_spelled=True)
            elif key == "load" and isinstance(node.value, dict):
                harvest[key] = {
                    option: one.read(LOAD_ARGUMENTS.get(option, Argument(option, type="any")))
                    for option, one in settings_in(node, setting.folder, "'load'").items()
                }
    return harvests


def compiled(pattern: str, where: str) -> re.Pattern[str]:
    if re.fullmatch(r"\\\.[\w(|)]+\$", pattern):
        raise ConfigError(
            f"{where} '{pattern}' is matched from the start of a name. For that ending, write "
            f"'.*{pattern}'; for that whole name, '^{pattern}'."
        )
    try:
        # A name may hold a line break.
        return re.compile(pattern, re.DOTALL)
    except re.error as error:
        hint = " For the wildcard *, write .*" if pattern.startswith("*") else ""
        raise ConfigError(f"{where} '{pattern}' is no regular expression: {error}.{hint}") from None


def matches(patterns: Sequence[str], *texts: str) -> bool:
    """Whether one of the patterns matches the start of one of the texts."""
    return any(re.match(pattern, text, re.DOTALL) for pattern in patterns for text in texts)


def spellings(path: str) -> tuple[str, ...]:
    """What a regex for files is tried on. `A.CSV` is as much a CSV file as `a.csv`."""
    stem, extension = posixpath.splitext(path)
    paths = dict.fromkeys((path, stem + extension.lower()))
    return (*paths, *map(posixpath.basename, paths))
