"""From options, given in any of the ways, to a source that is ready to connect."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from dataloader.destinations.choice import declared_by, named_class
from dataloader.destinations.options import BUILT_IN, DestinationChoice
from dataloader.errors import ConfigError
from dataloader.options import secrets
from dataloader.options.declaring import SOURCE_FILE, Argument, declared
from dataloader.options.resolving import Layers
from dataloader.options.shown import shown, stored
from dataloader.options.streams import read_entries
from dataloader.plugins.discovery import blamed_on, script_class, source_class
from dataloader.plugins.source import DataSource
from dataloader.run.options import ARGUMENTS, Options
from dataloader.state.catalog import Job
from dataloader.state.folder import StateFolder

# Squirro's loader gives every source this flag, with one value.
_ONE_FILE = replace(SOURCE_FILE, help="file to read", nargs=None, action=None, affects_rows=True)
_NAMING_A_DESTINATION = ("destination", "destination_script", "destination_class")
_STREAM_GROUPS = ("mapping", "shaping", "incremental", "tables")
_ALSO_PER_STREAM = ("source_name", "source_id", "max_rejects")


@dataclass(frozen=True)
class Setup:
    options: Options
    source: DataSource
    """Its `args` are set."""
    source_arguments: dict[str, Argument]
    source_values: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """Those of the source's options that differ for this stream."""
    started: datetime = field(default_factory=lambda: datetime.now(UTC), kw_only=True)
    destination_arguments: dict[str, Argument] = field(default_factory=dict)
    job: Job | None = None
    """The job whose options these are, where they come from its state."""

    @property
    def arguments(self) -> dict[str, Argument]:
        return ARGUMENTS | self.destination_arguments | self.source_arguments

    @property
    def folder(self) -> StateFolder:
        return StateFolder.at(self.options.meta_db_dir, self.options.meta_db_file)

    def shown_options(self) -> dict[str, Any]:
        """The options that differ from their defaults, fit to be stored: no secrets, full paths."""
        arguments = self.arguments
        return self._stored(lambda name, value: shown(arguments[name], value))

    def secret_options(self) -> list[str]:
        """The names of those that hold a credential."""
        arguments, given = self.arguments, self._given_options().items()
        return [name for name, one in given if secrets.MASK in str(shown(arguments[name], one))]

    def note_secrets(self) -> None:
        """Have messages mask what `shown_options` leaves out."""
        self._stored(lambda name, value: value)

    def _stored(self, show: Callable[[str, Any], Any]) -> dict[str, Any]:
        def kept(values: Mapping[str, Any]) -> dict[str, Any]:
            return stored({name: show(name, values[name]) for name in values}, self._is_vouched_for)

        given, entries = self._given_options(), self.options.streams
        if not entries:
            return kept(given)
        del given["streams"]
        return kept(given) | {"streams": {name: kept(one) for name, one in entries.items()}}

    def _is_vouched_for(self, name: str) -> bool:
        """Whether we know what the option holds. A plugin's free text may be anything."""
        argument = self.arguments[name]
        if name in self.source_arguments and not argument.squirro:
            is_ours = type(self.source).__module__.startswith("dataloader_sources.")
        else:
            is_ours = name in ARGUMENTS or name in BUILT_IN
        return is_ours or argument.type == "path" or bool(argument.choices)

    def _given_options(self) -> dict[str, Any]:
        own = {name: vars(self.source.args)[name] for name in self.source_arguments}
        values = {
            **vars(self.options),
            **self.options.destination_args,
            **own,
            **self.source_values,
        }
        return {
            name: values[name]
            for name, argument in self.arguments.items()
            if values.get(name) not in (None, argument.default, []) and argument.group != "python"
        }

    def plugin_options(self) -> dict[str, Any]:
        """The values that decide which rows the source yields, without secrets."""
        return {
            name: shown(one, value)
            for name, value in self._given_options().items()
            if (one := self.source_arguments.get(name))
            and one.affects_rows
            and not (one.squirro or one.is_secret)
        }


def choose_source(given: Mapping[str, Any]) -> DataSource:
    """Build the source that the options name. Other options may be absent or unknown still."""
    layers = Layers(given)
    # The file comes last, because a source may take --config for a flag of its own.
    kind = _named_source(Layers(given, config=False)) or _named_source(layers)
    if kind is None:
        from dataloader.files.source_types import source_type_for

        files = layers.value(SOURCE_FILE) or []
        kind = source_class(source_type_for(files, layers.value(Argument("member"))))
    with blamed_on(kind, ConfigError):
        return kind()


def _named_source(layers: Layers) -> type[DataSource] | None:
    names = ("source_script", "source_type")
    given = [name for name in names if layers.given.get(name)]
    if len(given) > 1:
        raise ConfigError("Give either --source-type or --source-script, not both.")
    for name in given or names:
        if value := layers.value(ARGUMENTS[name]):
            return script_class(value) if name == "source_script" else source_class(value)
    return None


def declared_arguments(source: DataSource) -> dict[str, Argument]:
    """The source's options. One that Squirro's loader has too is shared, and marked so."""
    if not hasattr(source, "getArguments"):
        raise ConfigError(
            f"The source must be an instance of a DataSource, not a {type(source).__name__}. "
            "Give a path as source_file=..., and for rows in memory, write a DataSource."
        )
    with blamed_on(type(source), ConfigError):
        own = declared(source.getArguments(), f"{type(source).__name__}.getArguments()")
    return {
        name: replace(argument, squirro=name in ARGUMENTS and ARGUMENTS[name].squirro)
        for name, argument in {SOURCE_FILE.name: _ONE_FILE, **own}.items()
    }


def destination_arguments(
    layers: Layers, loader: Mapping[str, Argument] = ARGUMENTS
) -> dict[str, Argument]:
    """The options that the named destination declares."""
    naming = {name: loader[name] for name in _NAMING_A_DESTINATION if name in loader}
    own = declared_by(named_class(DestinationChoice(**layers.values(naming))))
    for name in own.keys() & ARGUMENTS.keys() - BUILT_IN.keys():
        raise ConfigError(f"The destination declares '{name}', which the loader has. Rename it.")
    return own


class LoadArguments:
    """The options that one load takes: the loader's, its source's and its destination's."""

    def __init__(
        self, given: Mapping[str, Any], source: DataSource, *, environment: bool = True
    ) -> None:
        self.source = declared_arguments(source)
        taken = {name for name, one in self.source.items() if not one.squirro}
        self.loader = {name: one for name, one in ARGUMENTS.items() if name not in taken}
        self.layers = Layers(given, environment=environment, config="config" in self.loader)
        own = destination_arguments(self.layers, self.loader)
        shared = {name: self.source[name] for name in own if own[name].is_shared and name in taken}
        taken -= shared.keys()
        for name in own.keys() & taken - ARGUMENTS.keys():
            raise ConfigError(f"Both the source and the destination declare '{name}'. Rename one.")
        self.destination = {name: one for name, one in own.items() if name not in taken} | shared
        self.all = self.loader | self.destination | self.source

    def values(self, arguments: Mapping[str, Argument]) -> dict[str, Any]:
        """Those that have a value, with each entry of `streams` read as options."""
        streams = ARGUMENTS["streams"]
        values = self.layers.values({n: one for n, one in arguments.items() if one is not streams})
        per_stream = {
            name: one
            for name, one in self.all.items()
            if (name in self.source and not one.squirro)
            or (one.group in _STREAM_GROUPS and name not in ("job_id", "reset"))
            or name in _ALSO_PER_STREAM
        }
        if arguments.get("streams") is streams and (
            entries := read_entries(self.layers, streams, per_stream)
        ):
            values["streams"] = entries
        return values


def configure(
    given: Mapping[str, Any],
    source: DataSource | None = None,
    *,
    squirro: bool = False,
    environment: bool = True,
) -> Setup:
    """Check and complete the options, and hand them to the source.

    `squirro` chooses the defaults of Squirro's loader where ours differ. Without `environment`,
    DATALOADER_* variables are ignored.
    """
    source = choose_source(given) if source is None else source
    known = LoadArguments(given, source, environment=environment)
    known.layers.refuse_unknown(known.all, "This load")
    values = known.values(known.loader | known.destination)
    for_destination = {
        name: values.pop(name) for name in BUILT_IN | known.destination if name in values
    }
    values["meta_db_dir"] = str(StateFolder.at(values.get("meta_db_dir")).path)
    for name, argument in known.all.items():
        if squirro and argument.squirro_default is not None:
            if name in known.source:  # as a default, it stays out of the job's key
                known.source[name] = replace(argument, default=argument.squirro_default)
            elif name in known.loader:  # as a value, it is stored for a replay
                values.setdefault(name, argument.squirro_default)
    options = Options(
        **{name: values[name] for name in values if ARGUMENTS[name].group != "legacy"},
        destination_args=for_destination,
    )
    own = known.layers.values(known.source)
    for name, value in (own | for_destination).items():
        if secrets.looks_like_a_key(name, value):
            secrets.remember(str(value))
    # As under Squirro's loader, a source sees the loader's options beside its own.
    args = {name: for_destination.get(name, one.default) for name, one in BUILT_IN.items()}
    args |= {**vars(options), "destination_args": {}, "destination_class": None}
    for name, argument in known.source.items():
        value = argument.or_default(own.get(name), "This source")
        args[name] = args.get(name) if value is None and argument.squirro else value
    source.args = Namespace(**args)
    setup = Setup(options, source, known.source, known.destination)
    setup.note_secrets()
    return setup
