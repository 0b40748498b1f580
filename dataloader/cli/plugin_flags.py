"""Parses a command line whose flags depend on the source and the destination that it names."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from dataloader.cli.commands import COMMANDS
from dataloader.cli.parser import Parser, add_options
from dataloader.errors import ConfigError
from dataloader.options.declaring import SOURCE_FILE, Argument
from dataloader.run.options import ARGUMENTS

if TYPE_CHECKING:
    from dataloader.plugins.source import DataSource

_DECIDING = (
    *(ARGUMENTS[name] for name in ("source_type", "source_script", "destination_script")),
    *(Argument(name, nargs="?") for name in ("config", "member", "destination")),
    SOURCE_FILE,
)


def parse_with_source(
    parser: Parser,
    words: Sequence[str],
    loader_arguments: Iterable[Argument] = ARGUMENTS.values(),
    stored: Mapping[str, Any] | None = None,
) -> tuple[dict[str, Any], DataSource]:
    """Return the options that were given, and the source. Prints the help if it is asked for."""
    first_pass = Parser(prog=parser.prog, add_help=False)
    add_options(first_pass, _DECIDING)
    deciding = vars(first_pass.parse_own(words)[0])
    deciding = {
        one.name: stored[one.name] for one in _DECIDING if stored and one.name in stored
    } | deciding
    arguments = {argument.name: argument for argument in loader_arguments}
    if not deciding and {"-h", "--help"} & set(words):
        add_options(parser, [SOURCE_FILE, *arguments.values()])
        parser.print_help()
        parser.exit()

    from dataloader.run.setup import LoadArguments, choose_source

    with redirect_stdout(sys.stderr):  # a plugin may print as it is imported
        source = choose_source(deciding)
        known = LoadArguments(deciding, source)
    own = {
        name: one for name, one in known.source.items() if not (one.squirro and name in arguments)
    }
    own |= known.destination
    parser.conflict_handler = "resolve"
    add_options(
        parser, [*(one for name, one in arguments.items() if name not in own), *own.values()]
    )
    given, unknown = parser.parse_own(words)
    if unknown and unknown[0] in COMMANDS:
        raise ConfigError(f"Put the command first: {parser.prog} {unknown[0]} [OPTIONS].")
    if unknown and os.path.exists(unknown[0]):
        raise ConfigError(f"To read {unknown[0]}, put --source-file before it.")
    if unknown:
        if not deciding.keys() & {"source_type", "source_script"}:
            _ask_for_source_type(unknown[0].partition("=")[0])
        parser.refuse(unknown)
    return vars(given), source


def _ask_for_source_type(flag: str) -> None:
    from dataloader.plugins.discovery import GROUP, installed, source_class
    from dataloader.run.setup import declared_arguments

    owners = []
    for name in sorted(installed(GROUP)):
        with suppress(Exception), redirect_stdout(sys.stderr):  # a broken source owns no flag
            declared = declared_arguments(source_class(name)()).values()
            owners += [name for argument in declared if argument.long_flag == flag]
    if owners:
        raise ConfigError(f"{flag} needs --source-type {' or '.join(owners)}.")
