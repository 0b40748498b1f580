"""The `streams` option: options for single streams, by name or pattern."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

from dataloader.errors import ConfigError, suggestion
from dataloader.options.config_file import FileValue, Setting
from dataloader.options.declaring import Argument, option_name
from dataloader.options.resolving import Layers

Entries = Mapping[str, Mapping[str, Any]]

STREAM = "{stream}"
_SHAPE = "streams takes the options of each stream by its name, as in `orders: {key: id}`."


def read_entries(
    layers: Layers, streams: Argument, known: Mapping[str, Argument], *, only_known: bool = False
) -> Entries:
    """Check and convert each entry. Other options than `known` are refused, or else left out."""
    given = layers.given.get(streams.name) or layers.variable(streams)
    entries = {}
    for name, entry in _inner(given or layers.file.get(streams.name)).items():
        options = {option_name(key): value for key, value in _inner(entry).items()}
        layer = Layers(options, environment=False, config=False)
        if not only_known:
            layer.refuse_unknown(known, f"The stream '{name}'")
        entries[name] = layer.values({key: known[key] for key in options if key in known})
    return entries


def options_of(name: str, entries: Entries | None) -> dict[str, Any]:
    """Later patterns win over earlier ones, and the stream's own entry over all."""
    entries = entries or {}
    fitting = [entry for pattern, entry in entries.items() if _fits(name, pattern)]
    return {key: value for one in (*fitting, entries.get(name, {})) for key, value in one.items()}


def named(option: str, value: Any, stream: str) -> Any:
    """The option's value with the stream's name filled in."""
    if option == "destination":  # a stream's name must not lead out of the folder
        stream = re.sub(r"[/\\?#\0]|^\.", "_", stream)
        if str(value).lower().startswith("sftp://"):  # its path is percent-decoded
            stream = stream.replace("%", "%25")
    return value.replace(STREAM, stream) if isinstance(value, str) else value


def refuse_unused(entries: Entries | None, names: Collection[str]) -> None:
    for pattern in entries or ():
        if not names:
            raise ConfigError("`streams` is given, but this source has only one stream.")
        if not any(_fits(name, pattern) for name in names):
            listed = ", ".join(sorted(names)[:20]) + ", ..." * (len(names) > 20)
            hint = suggestion(pattern, names) or f" The streams are: {listed}."
            raise ConfigError(f"`streams` has an entry '{pattern}', which fits no stream.{hint}")


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _inner(value: Any) -> dict[str, Any]:
    """The values of a mapping by name. Those from a file keep their line and their folder."""
    if isinstance(value, Setting):
        node = value.node
        if node.value is not None and not isinstance(node.value, dict):
            raise node.error(_SHAPE)
        nodes = node.value or {}
        return {key: Setting(inner, value.folder) for key, inner in nodes.items()}
    if isinstance(value, FileValue):
        return {key: FileValue(one, value.folder) for key, one in _inner(value.value).items()}
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"--streams is not JSON: {error}.") from None
    if value is not None and not isinstance(value, Mapping):
        raise ConfigError(_SHAPE)
    return {str(key): one for key, one in (value or {}).items()}
