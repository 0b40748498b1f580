"""`dataloader handle FILE` and `dataloader handle --watch FOLDER`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from dataloader.arguments import arguments_of
from dataloader.cli.output import print_json, print_table, printable
from dataloader.cli.parser import add_options
from dataloader.errors import ConfigError, LoadError
from dataloader.handler.api import handle, report_dict
from dataloader.handler.messages import totals
from dataloader.handler.parameters import ARGUMENTS
from dataloader.handler.watch import Watcher, Watching
from dataloader.run.report import Report
from dataloader.run.tracking import reported
from dataloader.state.folder import default_folder

_WATCHING = {argument.name: argument for argument in arguments_of(Watching)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (FILE | --watch FOLDER) --upload-to PLACE [OPTIONS]"
    parser.add_argument("file", nargs="?", metavar="FILE", help="a file, an archive or a manifest")
    flags = [argument for argument in ARGUMENTS.values() if argument.group != "unflagged"]
    add_options(parser, [*flags, *_WATCHING.values()])


def run(args: argparse.Namespace) -> int:
    code, output = 0, sys.stdout
    try:
        # Whatever a hook prints stays out of the report.
        with redirect_stdout(sys.stderr):
            for report in _reports(args):
                with redirect_stdout(output):
                    _print(report, wants_json=args.json)
                code = code or report.exit_code
    except LoadError as error:
        if error.report is None:
            raise
        _print(error.report, wants_json=args.json)
        return error.exit_code
    return code if args.file or "once" in args else 0


def _reports(args: argparse.Namespace) -> Iterator[Report]:
    given: dict[str, Any] = vars(args)
    options = {name: given[name] for name in ARGUMENTS if name in given}
    if args.folder.path == default_folder():  # not given, so the --config file may say
        del options["meta_db_dir"]
    with reported(Report()):
        watching = {name: one.read(given[name]) for name, one in _WATCHING.items() if name in given}
        if bool(args.file) == bool(watching) or (watching and "watch" not in watching):
            raise ConfigError("Give either FILE, or --watch FOLDER and its options.")
        watcher = Watcher(Watching(**watching), options) if watching else None
    if watcher is None:
        yield handle(args.file, **options)
        return
    try:
        yield from watcher.reports()
    except KeyboardInterrupt:  # the usual end of a watch
        if "once" in watching:
            raise


def _print(report: Report, *, wants_json: bool) -> None:
    if wants_json:
        print_json(report_dict(report))
    elif report.dry_run and report.read:
        keys = ("file", "check", "action", "dest_path")
        rows = report.details["files"]
        print_table(
            ("File", "Check", "Action", "Destination", "Overwrites"),
            ([*(row[key] for key in keys), "yes" if row["overwrite"] else ""] for row in rows),
        )
    lines = f"error: {report.error}".split("\n") if report.error else []
    if report.read or not report.error:
        lines.append(totals(report.source_name or "", report))
    print("\n".join(map(printable, lines)), file=sys.stderr)
    sys.stdout.flush()
