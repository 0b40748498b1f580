"""`dataloader handle FILE` and `dataloader handle --watch FOLDER`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from typing import Any

from dataloader.cli.output import print_json, print_table, printable
from dataloader.cli.parser import add_options
from dataloader.errors import ConfigError, LoadError
from dataloader.handler.base import handle
from dataloader.handler.messages import report_dict, totals
from dataloader.handler.options import ARGUMENTS, WATCHING, Watching, watching_of
from dataloader.handler.watch import Watcher
from dataloader.run.launch import Launch, launched
from dataloader.run.report import Report
from dataloader.run.tracking import reported


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (FILE | --watch FOLDER) --upload-to PLACE [OPTIONS]"
    parser.add_argument("files", nargs="*", metavar="FILE", help="a file, an archive or a manifest")
    add_options(parser, (ARGUMENTS | WATCHING).values())


def run(args: argparse.Namespace) -> int:
    try:
        options, watching = _options(args)
        reports = _reports(args.files, watching, options)
        if not watching or watching.once:
            return _print_all(reports, wants_json=args.json)
        with suppress(KeyboardInterrupt):  # the usual end of a watch, wherever it strikes
            _print_all(reports, wants_json=args.json)
        return 0
    except LoadError as error:
        if error.report is None:
            raise
        _print(error.report, wants_json=args.json)
        return error.exit_code


def _options(args: argparse.Namespace) -> tuple[dict[str, Any], Watching | None]:
    given: dict[str, Any] = vars(args)
    options = {name: given[name] for name in ARGUMENTS if name in given}
    with reported(Report()):
        if len(args.files) > 1:
            raise ConfigError(
                "Give one FILE, and quote a name that holds spaces. To take all files of a "
                "folder, give --watch FOLDER --once."
            )
        # A FILE sets aside the config file's options for watching.
        with launched(Launch("handler", options)):
            watching = None if args.files else watching_of(given)
        if not (args.files or watching) or (args.files and given.keys() & WATCHING):
            hint = " Put FILE before --allowed-extensions." * ("allowed_extensions" in given)
            raise ConfigError(f"Give either FILE, or --watch FOLDER and its options.{hint}")
    return options, watching


def _reports(
    files: list[str], watching: Watching | None, options: dict[str, Any]
) -> Iterator[Report]:
    if not watching:
        yield handle(files[0], **options)
        return
    with launched(Launch("handler", options)), reported(Report()):
        watcher = Watcher(watching, options)
    yield from watcher.reports()


def _print_all(reports: Iterator[Report], *, wants_json: bool) -> int:
    """Gives the exit code of the first failure."""
    code, output = 0, sys.stdout
    with redirect_stdout(sys.stderr):  # whatever a hook prints stays out of the report
        for report in reports:
            with redirect_stdout(output):
                _print(report, wants_json=wants_json)
            code = code or report.exit_code
    return code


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
