"""`dataloader verify JOB [--repair]`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dataloader.cli.jobs_file import JOB_HELP, with_secrets
from dataloader.cli.logs import start_logging
from dataloader.cli.output import printable
from dataloader.cli.parser import Parser, add_options
from dataloader.cli.plugin_flags import parse_with_source
from dataloader.errors import LoadError, counted
from dataloader.run.options import ARGUMENTS
from dataloader.run.report import REJECTS_EXIT_CODE, Differences, Report
from dataloader.state.folder import state_folder

if TYPE_CHECKING:
    from dataloader.run.setup import Setup

_OWN = ("json", "max_deletes", "unknown_rows", "meta_db_dir", "meta_db_file", "config", "verbose")
_KINDS = ("missing", "different", "extra")


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s JOB [--repair] [OPTIONS]"
    parser.epilog = (
        "Options are those of the job's last load. Give secrets again, or use a jobs file.\n"
        "Exit codes: 0 equal or repaired, 3 not equal."
    )
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    parser.add_argument("--repair", action="store_true", help="mend the differences")
    add_options(parser, [ARGUMENTS[name] for name in _OWN])


def main(parser: Parser, words: Sequence[str]) -> int:
    from dataloader.run.runner import run
    from dataloader.values import to_json

    report, wants_json = Report(), "--json" in words
    try:
        setup = _set_up(parser, words)
        wants_json = setup.options.json
        start_logging(setup.options.verbose, setup.options.log_file)
        with redirect_stdout(sys.stderr):  # a plugin may print
            run(setup, report)
    except LoadError as error:
        report.fail(error)
        print(printable(f"error: {report.error}"), file=sys.stderr)
    result = _result(report)
    if wants_json:
        print(to_json(result))
    elif not report.error:
        for part in result.get("streams", {"": result}).values():
            print("\n".join(map(printable, _lines(part))))
    return int(result["exit_code"])


def _set_up(parser: Parser, words: Sequence[str]) -> Setup:
    from dataloader.run import verify

    first, rest = parser.parse_own(words)
    own = with_secrets({name: one for name, one in vars(first).items() if name != "repair"})
    job = verify.job_to_verify(state_folder(own), own.pop("job"))
    given, source = parse_with_source(
        Parser(prog=parser.prog), rest, verify.VERIFY_ARGUMENTS.values(), verify.stored_options(job)
    )
    return verify.configure_verify(job, own | given, source, repair=first.repair)


def _result(report: Report) -> dict[str, Any]:
    streams = {name: _result(one) for name, one in report.streams.items()}
    found = asdict(report.differences or Differences())
    for name in found.keys() - {"examples"} if streams else ():
        found[name] = sum(one[name] for one in streams.values())
    differs = any(found[kind] for kind in _KINDS)
    is_mended = not (report.dry_run or report.not_deleted or found["left"])
    status = "equal" if not differs else "repaired" if is_mended else "unequal"
    status = "unequal" if report.rejected else status
    return {
        "job_id": report.job_id,
        "source_name": report.source_name,
        "destination": report.destination,
        "status": report.status if report.error else status,
        "read": report.read,
        "rejected": report.rejected,
        **found,
        "delivered": 0 if report.dry_run else report.delivered,
        "deleted": 0 if report.dry_run else report.deleted,
        "notes": report.notes,
        "seconds": report.seconds,
        "error": report.error,
        "exit_code": report.exit_code
        if report.error
        else REJECTS_EXIT_CODE * (status == "unequal"),
        **({"streams": streams} if streams else {}),
    }


def _lines(result: dict[str, Any]) -> Iterator[str]:
    counts = [f"{result['read']:,} read"]
    counts += [f"{result[name]:,} {name}" for name in (*_KINDS, "rejected") if result[name]]
    way = f"{result['source_name']} -> {result['destination']}"
    yield f"{way}: {result['status']}, {', '.join(counts)}"
    for kind, examples in result["examples"].items():
        yield f"  {kind}: {'; '.join(examples)}{'; ...' if result[kind] > len(examples) else ''}"
    if result["others"]:
        yield f"  Not compared: {counted(result['others'], 'other row')} there."
