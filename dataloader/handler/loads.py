"""Runs loads over dropped files, and tells the files' faults from those of the system."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dataloader.errors import LoadError
from dataloader.handler.collection import BadDataError, HandledFile
from dataloader.run.report import Report
from dataloader.run.setup import Setup, configure


def set_up(paths: Sequence[str], options: Mapping[str, Any]) -> Setup:
    # The handler's own DATALOADER_* variables are not meant for its loads.
    return configure({"max_rejects": 0, **options, "source_file": list(paths)}, environment=False)


def load(files: Sequence[HandledFile], options: Mapping[str, Any]) -> Report:
    from dataloader.run.runner import run

    try:
        return run(set_up([file.local_path or "" for file in files], options))
    except LoadError as error:
        if error.report and error.report.rejected:
            raise BadDataError("\n".join(_reasons(error, files))) from None
        raise


def rehearse(files: Sequence[HandledFile], options: Mapping[str, Any]) -> None:
    """Load without writing. Each file that would stop the load gets its faults."""
    from dataloader.run.runner import run

    paths = [file.local_path or "" for file in files]
    try:
        run(set_up(paths, {**options, "dry_run": True}))
    except LoadError as error:
        if not _is_about_the_data(error):
            raise
        if len(files) == 1:
            files[0].faults += _reasons(error, files)
            return
        for file in files:
            rehearse([file], options)
        if not any(file.faults for file in files):
            raise BadDataError("\n".join(_reasons(error, files))) from None


def _is_about_the_data(error: LoadError) -> bool:
    # The options and the destination are checked before the source is connected.
    was_reading = error.report is not None and "connect" in error.report.details.get("timings", ())
    return was_reading and not str(error).startswith("Unexpected ")


def _reasons(error: LoadError, files: Sequence[HandledFile]) -> list[str]:
    """In the sender's terms: a file goes by its name in the input."""
    reasons: list[str] = (error.report and error.report.details.get("rejects")) or [str(error)]
    if error.report and error.report.rejected > len(reasons):
        reasons = [*reasons, f"at least {error.report.rejected:,} rows are bad in all"]
    for file in files:
        reasons = [reason.replace(file.local_path or "", file.name) for reason in reasons]
    return reasons
