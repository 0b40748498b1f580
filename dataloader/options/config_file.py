"""Options in a settings file. Each is read once it is known which option it is."""

from __future__ import annotations

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataloader.errors import ConfigError
from dataloader.options.declaring import Argument

if TYPE_CHECKING:
    from dataloader.options.document import Node

_RELATIVE_URL = re.compile(r"((sqlite|duckdb)[+\w]*:///|delta\+file://)(?![/~]|:memory:|file:|$)")
_MEANT_AS_TEMPLATE = re.compile(r"\b(env|secrets|vars)\b|\$\{")


@dataclass(frozen=True)
class FileValue:
    """A value from a file in `folder`. Relative outputs go there, and inputs are sought there."""

    value: Any
    folder: Path

    def read(self, argument: Argument) -> Any:
        value = argument.read(self.value)
        # A handler fills in ${NAME} later, perhaps with a whole URL.
        if value and argument.is_output and "${" not in str(value):
            return anchored(value, self.folder)
        if isinstance(value, str) and (relative := _RELATIVE_URL.match(value)):
            is_there = (self.folder / value[relative.end() :].partition("?")[0]).exists()
            return anchored(value, self.folder) if is_there else value
        if value is None or argument.type != "path":
            return value
        return list(map(self._locate, value)) if argument.is_list else self._locate(value)

    def _locate(self, path: str) -> str:
        there = self.folder / path
        is_there = there.exists() or glob.glob(path, root_dir=self.folder, recursive=True)
        return str(there) if is_there else path


@dataclass(frozen=True)
class Setting:
    """A value as the file has it, with its line and its templates."""

    node: Node
    folder: Path

    def read(self, argument: Argument) -> Any:
        is_text = argument.type in ("str", "password", "path")
        try:
            value = self.node.filled(as_spelled=is_text)
        except ConfigError:
            text = str(self.node.value)
            if (argument.is_secret or "://" in text) and not _MEANT_AS_TEMPLATE.search(text):
                # Jinja's message would quote a part of what may be a password.
                raise self.node.error(
                    "{{ and {% start a template. Put such text between {% raw %} and "
                    "{% endraw %}, or give it as {{ secrets.NAME }}."
                ) from None
            raise
        with self.node.blamed():
            return FileValue(value, self.folder).read(argument)


def settings_in(node: Node, folder: Path, what: str) -> dict[str, Setting]:
    return {name: Setting(inner, folder) for name, inner in node.options(what).items()}


def read_config(path: str, section: str | None = None) -> dict[str, Setting]:
    """`section` is the dotted way to the options, where they are not at the top."""
    from dataloader.options.document import read_document

    node = read_document(path, "--config", may_be_empty=True)
    for name in section.split(".") if section else ():
        if not isinstance(node.value, dict) or name not in node.value:
            raise ConfigError(f"{path} has no section '{section}'.")
        node = node.value[name]
    if node.value is None and not section:
        return {}
    if not isinstance(node.value, dict):
        raise node.error("this must hold options by name, such as `map_id: id`.")
    return settings_in(node, Path(path).parent, "The file")


def anchored(place: str, folder: Path) -> str:
    """Make a path, or the one in a URL, absolute from `folder`. Leave other places."""
    if relative := _RELATIVE_URL.match(place):
        return f"{relative[0]}{folder.absolute() / place[relative.end() :]}"
    if place == "-" or "://" in place:
        return place
    return str(folder.absolute() / Path(place).expanduser())
