"""Adds a load to a jobs file as text, so that the file's comments and layout stay."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from dataloader.errors import ConfigError
from dataloader.formats.text import read_text
from dataloader.jobs.file import JOBS_BLOCK, JobsFile
from dataloader.options.config_file import anchored
from dataloader.options.declaring import Argument
from dataloader.options.shown import holds_secret
from dataloader.run.options import ARGUMENTS

_ENTRY = re.compile(r"^( *)-", re.MULTILINE)


def default_destination(path: str) -> dict[str, Any]:
    """Where a new job of this file would load, which decides what to suggest for it."""
    defaults = _read(path).defaults if os.path.exists(path) else {}
    names = defaults.keys() & {"destination", "destination_script"}
    return {name: defaults[name].read(ARGUMENTS[name]) for name in names}


def add_job(path: str, name: str, options: Mapping[str, tuple[Argument, Any]]) -> list[str]:
    """Return the names of the secrets that the job now needs."""
    folder, text = Path(path).absolute().parent, "jobs:\n"
    if os.path.exists(path):
        if name in _read(path).entries:
            raise ConfigError(f"{path} has a job '{name}' already. Choose another name.")
        text = read_text(path, "the jobs file").removesuffix("\n") + "\n"
    load, needed = {}, []
    for key, (argument, given) in options.items():
        value = argument.read(given)
        if holds_secret(argument, value):
            needed.append(
                f"{re.sub(r'[^A-Za-z0-9]+', '_', name)}_{key}".upper().lstrip("0123456789")
            )
            load[key] = f"{{{{ secrets.{needed[-1]} }}}}"
        else:
            load[key] = _written(argument, value, folder)
    entry = yaml.safe_dump([{"name": name, "load": load}], sort_keys=False, allow_unicode=True)
    if not (block := JOBS_BLOCK.search(text)) or path.lower().endswith("json"):
        raise ConfigError(f"{path} has no line `jobs:` with a list below. Add this job:\n{entry}")
    first = _ENTRY.search(block[0])
    # Blank lines and unindented comments at the end belong to what follows.
    end = block.start() + len(re.sub(r"(?<=\n)(?:(?:#.*)?\r?\n)+\Z", "", block[0]))
    added = textwrap.indent(entry, first[1] if first else "  ")
    Path(path).write_text(text[:end] + added + text[end:], "utf-8")
    return needed


def _read(path: str) -> JobsFile:
    """Its list may still be empty."""
    block = JOBS_BLOCK.search(read_text(path, "the jobs file") + "\n")
    return JobsFile(path, without_jobs=bool(block and not _ENTRY.search(block[0])))


def _written(argument: Argument, value: Any, folder: Path) -> Any:
    """As it must stand in a file in `folder`, to mean what it means here."""
    if isinstance(value, list):
        values = [_written(argument, one, folder) for one in value]
        return values[0] if len(values) == 1 else values
    if not isinstance(value, str):
        return value
    if folder != Path.cwd() and (argument.type == "path" or argument.is_output):
        value = anchored(value, Path())
        value = os.path.relpath(value, folder) if os.path.isabs(value) else value
    return f"{{% raw %}}{value}{{% endraw %}}" if re.search(r"\{[{%]|\$\{", value) else value
