"""Picks the destination that the options name."""

from __future__ import annotations

import re
from pathlib import Path

from dataloader.destinations.base import Destination
from dataloader.destinations.options import DestinationOptions
from dataloader.errors import ConfigError
from dataloader.plugins.discovery import installed, load_installed

GROUP = "dataloader.destinations"


def choose_destination(options: DestinationOptions, data_folder: Path) -> Destination:
    kind = _kind(options)
    if kind.takes == "items" and (options.table or options.mode):
        raise ConfigError(
            "--table and --mode need a --destination that is an SQL database or CKAN, "
            "such as sqlite:///data.db."
        )
    return kind(options, data_folder)


def _kind(options: DestinationOptions) -> type[Destination]:
    where = options.destination
    if where is not None and options.cluster is not None:
        raise ConfigError(
            "Give either --destination or --cluster, not both. One of them may come from a "
            "DATALOADER_ variable or the --config file."
        )
    if where is None:
        if (options.cluster, options.project_id, options.source_id) != (None, None, None):
            from dataloader.destinations.squirro import SquirroDestination

            return SquirroDestination
        from dataloader.destinations.store import StoreDestination

        return StoreDestination
    if where == "-":
        from dataloader.destinations.jsonl import StandardOutput

        return StandardOutput
    known = installed(GROUP)
    if scheme := re.match(r"(\w+)[\w+.-]*://", where):
        name = scheme[1].lower() if scheme[1].lower() in known else "sql"
    else:
        name = Path(where).suffix[1:].lower()
    if name not in known or (not scheme and name in ("sql", "ckan")):
        raise ConfigError(
            f"--destination '{where}' names no known kind of place. Give a .jsonl, .csv, .tsv or "
            ".parquet file, a database URL such as sqlite:///data.db, or ckan+https://HOST/DATASET."
        )
    return load_installed(known[name], Destination)  # type: ignore[type-abstract]
