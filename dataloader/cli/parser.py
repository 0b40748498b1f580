"""argparse, set up for our options and error messages."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from dataloader.errors import ConfigError, suggestion
from dataloader.options.declaring import Argument

TITLES = {
    "source": "What to read",
    "mapping": "Mapping",
    "shaping": "Shaping",
    "destination": "Where it goes",
    "squirro": "Squirro",
    "tables": "Tables and files",
    "incremental": "Loading only what changed",
    "run": "The run",
    "sharing": "Several processes or machines",
}
_WITHOUT_FLAGS = ("python", "unflagged")


class _HelpFormatter(argparse.HelpFormatter):
    """Fits a description to the width. An indented line is a command, or a name and its meaning."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        import textwrap

        def wrap(line: str, room: int, margin: int) -> list[str]:
            return textwrap.wrap(
                line,
                max(room, 20),
                subsequent_indent=" " * margin,
                break_long_words=False,
                break_on_hyphens=False,
            )

        def fill(line: str) -> str:
            if name := re.match(r" +\S.*?  +", line):
                return "\n".join(wrap(line, width, name.end() if name.end() < width / 2 else 6))
            if not line.startswith(" "):
                return "\n".join(wrap(line, width, 0))
            bound = re.sub(r"(?<= --)(\S+) (?!-)", "\\1\0", line)  # a flag stays with its value
            return " \\\n".join(wrap(bound, width - 2, 6)).replace("\0", " ")

        return "\n".join(map(fill, re.sub(r" \\\n +|(?<=\S)\n(?=\S)", " ", text).splitlines()))


class Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        keywords.setdefault("formatter_class", _HelpFormatter)
        super().__init__(**{**keywords, "allow_abbrev": False})

    def parse_own(self, words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        """As `parse_known_args`, which would take an unknown `--flag=a b` for a value."""

        def is_foreign(word: str) -> bool:
            flag = re.match(r"--[\w-]+(?==)", word)
            return bool(flag and flag[0] not in self._option_string_actions)

        given, others = self.parse_known_args(
            [word.replace(" ", "\0") if is_foreign(word) else word for word in words]
        )
        return given, [word.replace("\0", " ") for word in others]

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def refuse(self, unknown: Sequence[str]) -> NoReturn:
        """Name the first unknown flag, but no value: it may be a secret."""
        flag = next((word.partition("=")[0] for word in unknown if word.startswith("-")), None)
        if flag is None:
            self.error("a value stands without its flag; quote values that hold spaces")
        raise ConfigError(
            f"There is no option {flag} here.{suggestion(flag, self._option_string_actions)} "
            f"See `{self.prog} --help`."
        )


def add_options(parser: argparse.ArgumentParser, arguments: Iterable[Argument]) -> None:
    """Add flags that leave their values as text, and are absent from the result unless given."""
    listed = [argument for argument in arguments if argument.group not in _WITHOUT_FLAGS]
    for group in dict.fromkeys([*TITLES, *(argument.group for argument in listed)]):
        if members := [argument for argument in listed if argument.group == group]:
            section = parser.add_argument_group(TITLES.get(group, group.capitalize()))
            for argument in members:
                flags = filter(None, (argument.flag, argument.long_flag))
                section.add_argument(*flags, **_keywords(argument))


def help_text(argument: Argument) -> str:
    text = str(argument.help)
    if argument.default not in (None, False, (), [], "") and not argument.is_secret:
        shown = f"{argument.default:g}" if type(argument.default) is float else argument.default
        return text if "default" in text else f"{text} (default: {shown})".strip()
    return f"{text} (required)".strip() if argument.required else text


def _keywords(argument: Argument) -> dict[str, Any]:
    keywords: dict[str, Any] = {
        "dest": argument.name,
        "default": argparse.SUPPRESS,
        "help": help_text(argument).replace("%", "%%"),
        "action": argument.action,
    }
    if argument.group == "legacy":
        keywords["help"] = argparse.SUPPRESS
    if argument.action in ("store_const", "append_const"):
        keywords["const"] = argument.const
    elif argument.action not in ("store_true", "store_false", "count"):
        choices = argument.choices and "{" + ",".join(map(str, argument.choices)) + "}"
        keywords.update(nargs=argument.nargs, metavar=argument.metavar or choices or None)
        if argument.nargs == "?":
            keywords["const"] = argument.const
        elif argument.type == "bool" and not argument.is_list:
            keywords.update(nargs="?", const=True, metavar="{true,false}")
    return keywords
