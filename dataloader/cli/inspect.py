"""`dataloader inspect OPTIONS`."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dataloader.cli.jobs_file import DEFAULT_FILE
from dataloader.cli.logs import start_logging
from dataloader.cli.output import print_json, print_table, printable
from dataloader.cli.parser import Parser, add_options
from dataloader.cli.plugin_flags import parse_with_source
from dataloader.errors import counted
from dataloader.options.declaring import SOURCE_FILE, Argument
from dataloader.run.options import ARGUMENTS

if TYPE_CHECKING:
    from dataloader.inspection.api import Inspection

_PASSED_ON = (
    *("date_order", "decimal_mark", "timezone", "source_name"),
    *("destination", "destination_script", "table", "mode", "cluster", "token", "project_id"),
    *("config", "retry_seconds", "meta_db_dir", "meta_db_file"),
)
_OWN = (
    Argument(
        "facets_file",
        "where to write the facets file (default: NAME.facets.json, here)",
        metavar="FILE",
        group="result",
    ),
    Argument(
        "stream",
        "survey only these streams (default: all)",
        metavar="NAME",
        nargs="+",
        action="extend",
        group="result",
    ),
    Argument(
        "overwrite", "replace the facets file if it exists", action="store_true", group="result"
    ),
    Argument("add_job", "add the load to the jobs file", metavar="NAME", group="result"),
    Argument(
        "file", f"the jobs file (default: ./{DEFAULT_FILE})", metavar="FILE.yaml", group="result"
    ),
    replace(ARGUMENTS["json"], help="print JSON", group="result"),
    ARGUMENTS["verbose"],
)
_ARGUMENTS = (
    *(one for name, one in ARGUMENTS.items() if one.group == "source" or name in _PASSED_ON),
    ARGUMENTS["limit"],
    *_OWN,
)
_SAMPLE_WIDTH = 24


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s --source-file FILE [OPTIONS]"
    parser.epilog = (
        "It takes the options of any source: see `dataloader inspect --source-type TYPE --help`.\n"
        "Those of a destination only shape the printed command; nothing is loaded."
    )
    parser.conflict_handler = "resolve"
    add_options(parser, [SOURCE_FILE, *_ARGUMENTS])


def main(parser: Parser, words: Sequence[str]) -> int:
    given, source = parse_with_source(parser, words, _ARGUMENTS)
    from dataloader.inspection.api import inspect
    from dataloader.run.setup import declared_arguments

    claimed = [name for name, one in declared_arguments(source).items() if not one.squirro]
    own = {one.name: given.pop(one.name, None) for one in _OWN if one.name not in claimed}
    start_logging(own.get("verbose") or 0)
    name, path, inherited = own.get("add_job"), own.get("file") or DEFAULT_FILE, {}
    if name:
        from dataloader.jobs.adding import add_job, default_destination

        inherited = {key: one for key, one in default_destination(path).items() if key not in given}
        given |= inherited
    with redirect_stdout(sys.stderr):  # a plugin may print
        wanted, overwrite = own.get("stream") or (), bool(own.get("overwrite"))
        result = inspect(source, given, own["facets_file"], wanted, overwrite=overwrite)
    if name:
        options = {key: one for key, one in result.command.options.items() if key not in inherited}
        needed = add_job(path, name, options)
    if own.get("json"):
        print_json(result.to_dict())
    else:
        _print(result)
        if name:
            hint = f" Set its secrets: {', '.join(needed)}." if needed else ""
            print(printable(f"\nIt is now the job '{name}' of {path}.{hint}"))
    return int(any(one["error"] for one in result.findings.get("streams", {}).values()))


def _print(result: Inspection) -> None:
    facts = result.findings
    if "streams" not in facts:
        _print_columns(facts)
        print(printable(f"The facets are in {facts['facets_file']}. "), end="")
    else:
        _print_streams(facts)
    print("To load:", end="\n\n")
    print(result.command.wrapped())


def _print_streams(facts: dict[str, Any]) -> None:
    streams = facts["streams"]
    for one in (one for one in streams.values() if not one["error"]):
        _print_columns(one)
        print("\n" * bool(one["notes"]), end="")
    print_table(
        ["Stream", "Rows", "Columns", "Key", "Parent"],
        [
            [
                name,
                "failed" if one["error"] else f"{one['rows']:,}{'+' * one['sampled']}",
                f"{len(one['columns']):,}",
                ", ".join(one["key"]),
                one["parent"] or "",
            ]
            for name, one in streams.items()
        ],
    )
    print()
    errors = [
        f"The stream '{name}' failed: {one['error']}"
        for name, one in streams.items()
        if one["error"]
    ]
    for note in (*errors, *facts["notes"]):
        print(printable(note))
    if facts["config_file"]:
        print(printable(f"The suggested options are in {facts['config_file']}. "), end="")


def _print_columns(facts: dict[str, Any]) -> None:
    extent = f"{'the first ' if facts['sampled'] else ''}{counted(facts['rows'], 'row')}"
    width = counted(len(facts["columns"]), "column")
    print(printable(f"{facts['source_name']}: {extent}, {width}"))
    print()
    print_table(
        ["Column", "Type", "Empty", "Used as", "Samples"],
        [
            [
                column["name"],
                column["type"],
                _percent(column["empty_share"]),
                ", ".join(column["used_as"]),
                " · ".join(map(_shortened, column["samples"])),
            ]
            for column in facts["columns"]
        ],
    )
    print()
    for note in facts["notes"]:
        print(printable(note))


def _percent(share: float) -> str:
    """Rounded so that 0% means none and 100% means all."""
    return f"{min(math.ceil(round(share * 100, 4)), 99) if share < 1 else 100}%"


def _shortened(text: str) -> str:
    return text if len(text) <= _SAMPLE_WIDTH else f"{text[: _SAMPLE_WIDTH - 1]}…"
