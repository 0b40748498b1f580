"""`dataloader OPTIONS`: run a load."""

from __future__ import annotations

import gc
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO

from dataloader.cli.commands import COMMANDS
from dataloader.cli.logs import start_logging
from dataloader.cli.output import printable
from dataloader.cli.parser import Parser
from dataloader.cli.plugin_flags import parse_with_source
from dataloader.errors import PipeClosedError
from dataloader.options.declaring import option_name
from dataloader.run.report import Report
from dataloader.version import __version__

if TYPE_CHECKING:
    from dataloader.run.setup import Setup

log = logging.getLogger(__name__)

_EXAMPLES = """\
Loads files, databases and APIs into Squirro, a searchable local store,
OpenSearch, SQL tables, files or CKAN.

Most loads need only these:
  --source-file FILE  a path, quoted glob or URL (default: standard input)
  --source-type TYPE  csv, excel, json, database, http and others
  --destination URL   a database, index or file (default: the local store)
  --table, --key      the table to write, and the columns that identify a row
  --cluster URL       load into Squirro, with --token and --project-id
  --map-id COLUMN     an item's id; likewise --map-title and --map-body
  --facets-file FILE  types and checks for columns; `inspect` suggests one
  --changed-only      send only new and changed rows
  --delete-missing    also delete the rows that the source no longer has
  --dry-run           read and check everything, and write nothing

Examples:
  dataloader --source-file matches.csv
  dataloader search Arsenal
  dataloader --source-file news.xlsx --map-id id --map-title headline \\
      --cluster https://HOST --token TOKEN --project-id PROJECT
  dataloader --source-type database --db-connection postgresql://HOST/shop \\
      --input-table orders --incremental-column updated_at \\
      --destination sqlite:///copy.db --table orders
  dataloader --source-type excel --help      (adds that source's own options)

Commands:
"""
_EPILOG = """\
Each option is also a variable (--map-id is DATALOADER_MAP_ID) and a key of the
--config file (map_id). Flags win over variables, and those over the file.

Exit codes: 0 done, 1 failed (safe to run again), 2 wrong options,
3 done with rejected rows, 75 the job is running already.
"""


def build_parser(program: str) -> Parser:
    commands = "".join(f"  {name:<12}{summary}\n" for name, summary in COMMANDS.items())
    parser = Parser(
        prog=program,
        usage="%(prog)s [OPTIONS]\n       %(prog)s COMMAND [--help]",
        description=_EXAMPLES + commands,
        epilog=_EPILOG,
    )
    parser.add_argument("--version", action="version", version=f"dataloader {__version__}")
    return parser


def main(words: Sequence[str], program: str) -> int:
    parser = build_parser(program)
    if "--version" in words[:1]:
        parser.parse_args(words[:1])

    def set_up() -> list[Setup]:
        given, source = parse_with_source(parser, words)
        from dataloader.run.setup import configure

        return [configure(given, source, squirro=program == "squirro_data_load")]

    from dataloader.run.launch import Launch, launched

    launch = launched(Launch("load", _unchecked(words)))
    return run_and_print(set_up, launch, wants_json="--json" in words)


def _unchecked(words: Sequence[str]) -> dict[str, Any]:
    """The options by name. This needs no plugin, as the plugin may be what is broken."""
    given: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        if word.startswith("--"):
            name, sign, value = word.partition("=")
            values = given.setdefault(option_name(name), [])
            values += [value] if sign else []
        elif not re.fullmatch("-v+", word):
            values.append(word)
    return {name: one[0] if len(one) == 1 else one or True for name, one in given.items()}


def run_and_print(
    set_up: Callable[[], list[Setup]], launch: AbstractContextManager[None], *, wants_json: bool
) -> int:
    """Run a load or the replays of a job's streams, and print one report however it ends."""
    report = Report()
    wants_json = wants_json or os.environ.get("DATALOADER_JSON", "").lower() in ("1", "true")
    logs_to_file = has_job_id = False
    try:
        with launch:
            setup, *others = set_up()
            wants_json, has_job_id = setup.options.json, bool(setup.options.job_id)
            start_logging(setup.options.verbose, setup.options.log_file)
            logs_to_file = bool(setup.options.log_file)
            from dataloader.run.runner import run, run_streams

            gc.freeze()  # the source's and destination's libraries hold no garbage either
            keeps_stdout = not wants_json or setup.options.destination == "-"
            with nullcontext() if keeps_stdout else redirect_stdout(sys.stderr):
                run_streams([setup, *others], report) if others else run(setup, report)
    except (Exception, KeyboardInterrupt) as error:
        if report.error is None:
            log.debug("The load failed here:", exc_info=True)
            report.fail(error)
        if isinstance(error, PipeClosedError):  # as in `dataloader --destination - | head`
            os._exit(report.exit_code)

    lines = [f"error: {report.error}"] if report.error else []
    if report.source_name and (report.read or not report.error):
        # A job keeps the source name of its first file, which would mislead under a --job-id.
        lines.append(report.totals(report.job_id if has_job_id else None))
    for line in lines if logs_to_file else ():
        log.log(logging.ERROR if report.error else max(log.getEffectiveLevel(), 20), "%s", line)
    _tell(sys.stderr, map(printable, (part for line in lines for part in line.split("\n"))))
    _tell(sys.stdout, [report.to_json()] if wants_json else [])
    return report.exit_code


def _tell(stream: TextIO, lines: Iterable[str]) -> None:
    """Print, and ignore a closed pipe, so that the exit code still tells how the load went."""
    try:
        stream.writelines(f"{line}\n" for line in lines)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
