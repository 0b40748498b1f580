"""Writes a working source, its test and its packaging."""

from __future__ import annotations

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from dataloader.errors import ConfigError
from dataloader.plugins.discovery import GROUP, installed


def write_source(name: str) -> list[Path]:
    """Make the folder `name`, and return its files, the source first."""
    folder = Path(name)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", folder.name):
        raise ConfigError(
            f"'{folder.name}' cannot name a source. Start with a letter, and use letters, digits, "
            "- and _, as in help-desk."
        )
    kind = folder.name.lower()
    if kind in installed(GROUP):
        raise ConfigError(f"A source named '{kind}' is installed already. Choose another name.")
    words = re.split("[-_]", kind)
    module = "_".join([*words, "source"])
    values = {"name": kind, "module": module, "cls": "".join(map(str.title, [*words, "source"]))}
    targets = {
        "source": folder / f"{module}.py",
        "test": folder / f"test_{module}.py",
        "pyproject": folder / "pyproject.toml",
    }
    if taken := [path for path in targets.values() if path.exists()]:
        raise ConfigError(f"{taken[0]} exists already. Choose another name, or move it away.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for template, path in targets.items():
            text = (files(__package__) / "scaffold" / f"{template}.txt").read_text("utf-8")
            path.write_text(Template(text).substitute(values), "utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write to {folder}: {error.strerror}.") from None
    return list(targets.values())
