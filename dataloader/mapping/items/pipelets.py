"""The pipelets file, and running one pipelet on one item."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dataloader.errors import ConfigError, describe, suggestion
from dataloader.formats.text import read_text
from dataloader.mapping.imports import own_imports
from dataloader.options import secrets
from dataloader.options.settings_file import SettingsFile
from dataloader.plugins.scripts import load_module
from dataloader.plugins.snapshot import detached

Item = dict[str, Any]
BEFORE, AFTER = "before templating", "after templating"


class PipeletError(Exception):
    """A pipelet raised, or gave back something that is not an item."""


class Pipelet:
    def __init__(self, file: SettingsFile, name: str, settings: Mapping[str, Any]) -> None:
        self.name = name
        self.stage = str(settings.get("stage", BEFORE)).strip().lower().replace("_", " ")
        if self.stage not in (BEFORE, AFTER):
            raise file.error(f"stage must be '{BEFORE}' or '{AFTER}'.", name, "stage")
        # Pipelets expect plain floats, not the exact numbers that the file was read with.
        self._config = json.loads(json.dumps(settings.get("config", {}), default=float))
        _remember_secrets("", self._config)
        self.path = _locate(file, name, settings.get("file_location"))
        self.definition = [name, self.stage, self._config, self.path.read_bytes()]
        classes = {
            key: value
            for key, value in vars(load_module(self.path)).items()
            if isinstance(value, type) and hasattr(value, "consume") and key != "PipeletV1"
        }
        if name not in classes:
            raise file.error(
                f"{self.path} has no class '{name}' with a consume method."
                + suggestion(name, classes),
                name,
            )
        self._class = classes[name]
        vendored = (self.path.resolve().parent / "pkg", Path.cwd() / "pkg")
        self.definition += [one.read_bytes() for one in own_imports(self.path, vendored=vendored)]

    def start(self) -> None:
        try:
            self._consume = self._class(self._config).consume
        except (Exception, SystemExit) as error:
            why = describe(error, str(self.path))
            raise ConfigError(f"The pipelet {self.name} cannot start: {why}") from error

    def run(self, items: list[Item]) -> list[Item]:
        results: list[Item] = []
        try:
            for item in items:
                result = self._consume(item)
                if isinstance(result, dict):
                    results.append(result)
                elif isinstance(result, Iterable) and not isinstance(result, Mapping | str | bytes):
                    # A generator may change one dict and yield it again.
                    results += [detached(_item(one)) for one in result if one is not None]
                elif result is not None:
                    results.append(_item(result))
        except (Exception, SystemExit) as error:
            why = describe(error, str(self.path))
            raise PipeletError(f"the pipelet {self.name} failed: {why}") from error
        return results


def read_pipelets(path: str) -> list[Pipelet]:
    file = SettingsFile.parse(path, read_text(path, "--pipelets-file"))
    entries = file.settings(("file_location", "stage", "config"))
    return [Pipelet(file, name, settings) for name, settings in entries.items()]


def _locate(file: SettingsFile, name: str, location: object) -> Path:
    if not isinstance(location, str):
        raise file.error(f"'{name}' needs a file_location, the path of its Python file.", name)
    given = Path(location).expanduser()
    for path in (Path(file.name).parent / given, given):
        if path.is_file():
            return path
    raise file.error(
        f"there is no file {location}, beside this file or in the working directory.",
        name,
        "file_location",
    )


def _remember_secrets(name: str, value: Any) -> None:
    """A pipelet's error may quote its config."""
    if isinstance(value, dict):
        for key, one in value.items():
            _remember_secrets(key, one)
    elif isinstance(value, list):
        for one in value:
            _remember_secrets(name, one)
    elif isinstance(value, str) and (
        secrets.is_secret_name(name) or secrets.looks_like_a_key(name, value)
    ):
        secrets.remember(value, is_credential=False)


def _item(result: object) -> Item:
    if not isinstance(result, Mapping):
        raise TypeError(
            f"consume() must give an item (a dict) or None, not {type(result).__name__}"
        )
    return dict(result)
