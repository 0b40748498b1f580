"""Spells options out as a command for a POSIX shell."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dataloader.options.declaring import Argument
from dataloader.options.shown import holds_secret
from dataloader.run.options import ARGUMENTS
from dataloader.run.setup import Setup


@dataclass
class Command:
    flags: list[str] = field(default_factory=list)
    """Each with its values, quoted."""
    variables: dict[str, str] = field(default_factory=dict)
    """The variables that stand for secrets, each with its flag."""
    options: dict[str, tuple[Argument, Any]] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join(["dataloader", *self.flags])

    def wrapped(self, width: int = 78) -> str:
        lines = ["dataloader"]
        for flag in self.flags:
            if len(lines[-1]) + len(flag) + 3 > width:
                lines.append("   ")
            lines[-1] += f" {flag}"
        return " \\\n".join(lines)

    def add(self, argument: Argument, value: Any, *, is_given: bool) -> None:
        """Only what the user has given may be a secret."""
        flag = argument.long_flag
        self.options[argument.name] = argument, value
        if argument.action in ("store_true", "store_false", "store_const"):
            self.flags.append(flag)
        elif argument.action in ("count", "append_const"):
            self.flags += [flag] * (value if isinstance(value, int) else len(value))
        elif argument.action == "append":
            for one in value:
                self._add_values(argument, one, is_given)
        elif value is None:
            self.flags.append(flag)
        else:
            self._add_values(argument, value, is_given)

    def _add_values(self, argument: Argument, value: Any, is_given: bool) -> None:
        values = value if isinstance(value, list) else [value]
        words = [
            self._variable(argument)
            if is_given and holds_secret(argument, one)
            else shlex.quote(str(one))
            for one in values
        ]
        looks_like_a_flag = len(words) == 1 and str(values[0]).startswith("-")
        joint = "=" if looks_like_a_flag else " "
        self.flags.append(joint.join([argument.long_flag, *words]))

    def _variable(self, argument: Argument) -> str:
        earlier = list(self.variables.values()).count(argument.long_flag)
        variable = argument.variable + (f"_{earlier + 1}" if earlier else "")
        self.variables[variable] = argument.long_flag
        return f'"${variable}"'


def load_command(setup: Setup, given: Mapping[str, Any], suggested: Mapping[str, Any]) -> Command:
    """`given` are the flags as they were typed."""
    command = Command()
    for name, value in given.items():
        command.add(setup.arguments[name], value, is_given=True)
    for name, value in suggested.items():
        command.add(ARGUMENTS[name], value, is_given=False)
    if setup.source.reads_standard_input and (file := redirected_file()):
        command.flags.append(f"< {shlex.quote(file)}")
    return command


def redirected_file() -> str | None:
    """The file behind standard input, where the system tells."""
    path = os.path.realpath("/dev/stdin")
    return path if os.path.isfile(path) and not path.startswith("/dev/") else None
