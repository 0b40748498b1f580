"""Picks the destination that the options name, and hands it the options that it declares."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from dataloader.destinations.base import Destination
from dataloader.destinations.options import BUILT_IN, DestinationChoice, DestinationOptions
from dataloader.errors import ConfigError
from dataloader.files.locations import is_output_file
from dataloader.files.packing.names import without_packing
from dataloader.options.declaring import Argument, declared
from dataloader.options.secrets import MASK
from dataloader.plugins.discovery import installed, load_installed
from dataloader.plugins.scripts import load_module, only_subclass

GROUP = "dataloader.destinations"
_ONLY_SCHEMES = ("sql", "ckan", "opensearch", "elasticsearch")
_COMPRESSIBLE = ("csv", "tsv", "jsonl", "ndjson")


def choose_destination(options: DestinationChoice, data_folder: Path) -> Destination:
    kind, given = _class_of(options), options.destination_args
    own = declared_by(kind)
    if kind.takes == "items" and (options.table or (given.get("mode") and "mode" not in own)):
        raise ConfigError(
            "--table and --mode need a --destination that is an SQL database or CKAN, "
            "such as sqlite:///data.db."
        )
    values = {
        name: argument.or_default(given.get(name), "This destination")
        for name, argument in (BUILT_IN | own).items()
    }
    return kind(DestinationOptions(**vars(options) | values), data_folder)


def declared_by(kind: type[Destination] | None) -> dict[str, Argument]:
    own = declared(kind.arguments, f"{kind.__name__}.arguments") if kind else {}
    return {
        name: replace(one, group="destination") if one.group == "source" else one
        for name, one in own.items()
    }


def named_class(options: DestinationChoice) -> type[Destination] | None:
    """The class that is given, that a script holds, or that is installed for the address."""
    if kind := options.destination_class:
        if not (isinstance(kind, type) and issubclass(kind, Destination)):
            raise ConfigError("destination_class takes a subclass of Destination, not an instance.")
        return kind
    if script := options.destination_script:
        changed = os.path.exists(script) and os.stat(script).st_mtime_ns
        return _script_class(os.path.abspath(script), changed)
    if options.destination in (None, "-"):
        return None
    where, known = str(options.destination), installed(GROUP)
    scheme = re.match(r"(\w+)[\w+.-]*://", where)
    if scheme and scheme[1].lower() in known:
        name = scheme[1].lower()
    elif scheme and not is_output_file(where):
        name = "sql"
    else:
        name = Path(where).suffix[1:].lower()
        if (inner := Path(without_packing(where)).suffix[1:].lower()) in _COMPRESSIBLE:
            name = inner
        if name not in known or name in _ONLY_SCHEMES:
            shown = re.sub(r":.*@", f":{MASK}@", where)  # a mistyped URL may hold a password
            raise ConfigError(
                f"--destination '{shown}' names no known kind of place. Give a .parquet file, "
                "a .jsonl, .csv or .tsv file (perhaps with .gz, .bz2 or .xz), "
                "a database URL such as sqlite:///data.db, ckan+https://HOST/DATASET "
                "or opensearch+https://HOST/INDEX."
            )
    return load_installed(known[name], Destination)  # type: ignore[type-abstract]


@lru_cache(16)
def _script_class(path: str, _changed: int) -> type[Destination]:
    """Cached, since a load asks several times and its script is to run once."""
    return only_subclass(load_module(path), Destination)  # type: ignore[type-abstract]


def _class_of(options: DestinationChoice) -> type[Destination]:
    where, given, kind = options.destination, options.destination_args, named_class(options)
    if (kind or where is not None) and "cluster" in given.keys() - declared_by(kind).keys():
        raise ConfigError(
            "Give either --destination or --cluster, not both. One of them may come from a "
            "DATALOADER_ variable or the --config file."
        )
    if kind:
        return kind
    if where == "-":
        from dataloader.destinations.jsonl import StandardOutput

        return StandardOutput
    if given.keys() & {"cluster", "project_id"} or options.source_id is not None:
        from dataloader.destinations.squirro import SquirroDestination

        return SquirroDestination
    from dataloader.destinations.store import StoreDestination

    return StoreDestination
