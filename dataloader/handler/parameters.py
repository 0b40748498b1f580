"""The options of a handler. Each has one name: --upload-to, upload_to and DATALOADER_UPLOAD_TO."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from dataloader import secrets
from dataloader.arguments import Argument, arguments_of, option, switch
from dataloader.errors import ConfigError, suggestion
from dataloader.files.access import Access
from dataloader.files.locations import public_name
from dataloader.handler.collection import ADDITIONS, DELETIONS, CheckType, PublishType
from dataloader.run.config_file import ConfigFile
from dataloader.run.setup import Layers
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
    meta_db_dir: str | None = _unflagged("where state is kept", type="path")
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
            for name, argument in _OWN.items()
            if (value := getattr(self, name)) not in (argument.default, None, {})
            and not argument.is_secret
        }
        values.update({name: public_name(values[name]) for name in _PLACES if name in values})
        return {**values, "harvest": list(self.harvest)} if self.harvest else values


@dataclass(frozen=True, kw_only=True)
class Watching:
    watch: str = _watching("take the files that arrive in this folder", type="path")
    settle: float = _watching(
        "take a file once it has not changed for this long", 5.0, type="duration", metavar="TIME"
    )
    done_folder: str | None = _watching(
        "where published inputs go (default: FOLDER/done)", type="path"
    )
    error_folder: str | None = _watching(
        "where failed inputs go, with their reports (default: FOLDER/error)", type="path"
    )
    once: bool = switch("stop when the folder has no file left to take", group="watching")


WATCHING = {argument.name: argument for argument in arguments_of(Watching)}
_OWN = {argument.name: argument for argument in arguments_of(Parameters)}
_ACCESS = ("source_user", "source_password", "ssh_key", "known_hosts", "s3_endpoint")
_PLACES = ("upload_to", "archive_to")
ARGUMENTS = _OWN | {
    argument.name: Argument(**{**vars(argument), "group": "reaching a server"})
    for argument in arguments_of(Access)
    if argument.name in (*_ACCESS, "source_timeout")
}


def layers_of(given: Mapping[str, Any], defaults: object = None) -> Layers:
    layers = Layers(given)
    if path := layers.value(ARGUMENTS["config"]) or getattr(defaults, "config", None):
        layers.file = ConfigFile(path)
    return layers


def read_values(
    given: Mapping[str, Any], defaults: type, declared: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """Every option: given, else from a variable, the --config file or an attribute of `defaults`.

    `declared` are further options, in the form of a source module's `getArguments()`.
    """
    known = ARGUMENTS | {one.name: one for one in map(Argument.from_dict, declared)}
    layers = layers_of(given, defaults)
    for name in [*given, *(layers.file.values.keys() - WATCHING if layers.file else ())]:
        if name not in known:
            raise ConfigError(f"A handler has no option '{name}'.{suggestion(name, known)}")
    values = {name: _value(layers, one, defaults) for name, one in known.items()}
    values["harvest"] = _harvests(layers, values["harvest"])
    values["allowed_extensions"] = _extensions(values["allowed_extensions"])
    return values


def watching_of(given: Mapping[str, Any]) -> Watching | None:
    """None unless a flag, a variable or the --config file names a folder to watch."""
    layers = layers_of(given)
    values = {name: layers.value(one) for name, one in WATCHING.items()}
    for name in ("done_folder", "error_folder"):
        if layers.file and values[name] and values[name] == layers.file.values.get(name):
            values[name] = _beside(layers.file, values[name])
    chosen: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    return Watching(**chosen) if "watch" in chosen else None


def parameters_of(values: Mapping[str, Any]) -> Parameters:
    access = Access(**{one.name: values[one.name] for one in fields(Access) if one.name in values})
    parameters = Parameters(access=access, **{name: values[name] for name in _OWN})
    places = [public_name(values[name]).rstrip("/") for name in _PLACES if values[name]]
    if not (places or parameters.harvest):
        raise ConfigError(
            "Say where files go: --upload-to, --archive-to, or a harvest in --config."
        )
    if len(set(places)) < len(places):
        raise ConfigError("--upload-to and --archive-to name the same place. Give each its own.")
    if parameters.archive_input_file and not parameters.archive_to:
        raise ConfigError("--archive-input-file needs --archive-to.")
    return parameters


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


def with_variables(value: Any, user: str) -> Any:
    """Put the environment's value for each ${NAME} in a text or a list."""

    def look_up(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ConfigError(f"{user} uses the variable {found[1]}, which is not set.")
        return os.environ[found[1]]

    if isinstance(value, list):
        return [with_variables(one, user) for one in value]
    return re.sub(r"\$\{(\w+)\}", look_up, value) if isinstance(value, str) else value


def _value(layers: Layers, argument: Argument, defaults: type) -> Any:
    value: Any = layers.value(argument)
    file = layers.file
    is_address = argument.is_secret or argument.name in _PLACES
    if file and is_address and value == file.value(argument):
        value = with_variables(value, f"'{argument.name}' in {file.path}")
        value = _beside(file, value) if value and argument.name in _PLACES else value
    if value is None:
        value = argument.read(getattr(defaults, argument.name, None))
    if value is None:
        if argument.required:
            raise ConfigError(f"This handler needs '{argument.name}' in its --config file.")
        return argument.default
    values: Sequence[Any] = value if argument.is_list else [value]
    for one in values:
        if argument.is_secret:
            secrets.remember(one)
        if argument.metavar == "REGEX":
            compiled(one, argument.long_flag)
    return tuple(value) if argument.is_list else value


def _extensions(given: Sequence[str]) -> tuple[str, ...]:
    """`.zip` also for `zip`, `*.ZIP`, and within `.zip,.tar`."""
    return tuple(f".{one.lower()}" for one in re.findall(r"[^\s,*.][^\s,]*", " ".join(given)))


def _beside(file: ConfigFile, place: str) -> str:
    """cron starts in any folder, and a place may not exist yet, so always start from the file."""
    return place if re.match(r"~|[^/]*:", place) else str(file.path.parent / place)


def _harvests(layers: Layers, harvests: Any) -> dict[str, Any]:
    harvests = harvests or {}
    if not isinstance(harvests, Mapping) or not all(
        re.fullmatch(r"[\w-]+", str(name)) and isinstance(settings, Mapping)
        for name, settings in harvests.items()
    ):
        raise ConfigError(
            "`harvest` holds settings under names of letters, digits, - and _, such as "
            "`harvest: {readings: {regex: ..., load: {...}}}`."
        )
    named = {str(name): settings for name, settings in harvests.items()}
    if layers.file and harvests is layers.file.values.get("harvest"):
        return {name: _as_spelled(str(layers.file.path), name) for name in named}
    return named


def _as_spelled(path: str, name: str) -> dict[str, Any]:
    """Read a harvest as a load's own --config file is read: 0123 is text, paths start here."""
    from dataloader.run.options import ARGUMENTS as LOAD_ARGUMENTS

    section = ConfigFile(path, f"harvest.{name}")
    settings = dict(section.values)
    for key in ("command", "remove"):
        if isinstance(settings.get(key), list):
            settings[key] = section.value(Argument(key, nargs="+"))
    if isinstance(settings.get("load"), Mapping):
        load = ConfigFile(path, f"harvest.{name}.load")
        settings["load"] = {
            key: load.value(LOAD_ARGUMENTS[key]) if key in LOAD_ARGUMENTS else value
            for key, value in load.values.items()
        }
    return settings
