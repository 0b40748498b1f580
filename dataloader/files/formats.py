"""Tells a file's format from its name."""

from __future__ import annotations

import os
from collections.abc import Sequence

from dataloader.errors import ConfigError

EXTENSIONS = {
    "csv": (".csv", ".tsv", ".tab", ".psv", ".txt"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "json": (".json", ".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
}


def source_type_for(locations: Sequence[str], member: str | None = None) -> str:
    """The source type that reads these paths, globs or URLs."""
    if not locations or locations[0] == "-":
        return "csv"
    if os.path.isdir(locations[0]):
        return "filesystem"
    for kind, extensions in EXTENSIONS.items():
        if (member or locations[0]).lower().endswith(extensions):
            return kind
    raise ConfigError(f"Cannot tell the format of {locations[0]}. Give --source-type.")
