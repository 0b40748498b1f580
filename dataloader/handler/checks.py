"""Checks every file, and leaves what is wrong with it in its `faults`."""

from __future__ import annotations

import json
import os
import posixpath
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from dataloader.errors import ConfigError, LoadError, needs_extra
from dataloader.files.packing.names import EXTENSIONS, is_packed_name, without_packing
from dataloader.handler.collection import BadDataError, CheckType, HandledFile
from dataloader.handler.formats import format_fault
from dataloader.handler.harvest import dry_load
from dataloader.handler.options import Parameters
from dataloader.handler.resolve import unpack_dropped

# A .txt, .json or .xml file beside tables is usually a note about them.
_TABLES = frozenset(e for known in EXTENSIONS.values() for e in known) - {".txt", ".json", ".xml"}
_NETCDF = frozenset((".nc", ".nc4"))


def check(files: Iterable[HandledFile], parameters: Parameters, scratch: Path) -> None:
    """Check those that were not checked before."""
    tables, datasets = [], []
    for file in files:
        if file.is_checked or file.faults or file.local_path is None:
            continue
        # A manifest may publish it under another ending.
        names = [file.name, file.dest_path or file.name]
        kind = file.check_type = CheckType(file.check_type or _default_check(names, parameters))
        endings = [".nc"] if kind is CheckType.NC_COMPLIANCE_CHECK else _endings(names)
        file.is_checked = True
        confirm_unchanged(file)
        if kind is CheckType.NO_ACTION:
            continue
        if not os.path.getsize(file.local_path):
            file.faults.append("it is empty")
        elif kind is CheckType.NONEMPTY_CHECK:
            continue
        elif fault := _misfit(file.local_path, endings):
            file.faults.append(fault)
        elif kind is CheckType.TABLE_SCHEMA_CHECK:
            tables.append(file)
        elif _NETCDF.intersection(endings):
            datasets.append(file)
        elif is_packed_name(file.name):
            _check_archive(file, parameters, scratch)
    _check_tables(tables, parameters, scratch)
    _check_datasets(datasets, parameters)


def confirm_unchanged(file: HandledFile) -> None:
    """The first call notes the state of a file that is used where it lies. Later ones compare."""
    if file.in_place and file.in_place.location == file.local_path:
        try:
            with file.in_place.open():
                pass
        except LoadError as error:
            is_unreadable = isinstance(error.__cause__, OSError)
            file.faults.append(
                "it cannot be read" if is_unreadable else "it changed during the run"
            )


def _endings(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(posixpath.splitext(name)[1].lower() for name in names))


def _misfit(path: str, endings: Iterable[str]) -> str | None:
    return next(filter(None, (format_fault(path, ending) for ending in endings)), None)


def _default_check(names: Sequence[str], parameters: Parameters) -> str:
    if parameters.check_type:
        return parameters.check_type
    if parameters.compliance_suite and _NETCDF.intersection(_endings(names)):
        return CheckType.NC_COMPLIANCE_CHECK
    if parameters.facets_file and _TABLES.intersection(_endings(map(without_packing, names))):
        return CheckType.TABLE_SCHEMA_CHECK
    return CheckType.FORMAT_CHECK


def _check_archive(file: HandledFile, parameters: Parameters, scratch: Path) -> None:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        try:
            unpack_dropped(file.local_path or "", folder, parameters.max_unpacked_gb)
        except BadDataError as error:
            file.faults.append(str(error))


def _check_tables(files: list[HandledFile], parameters: Parameters, scratch: Path) -> None:
    options = {
        "facets_file": parameters.facets_file,
        "destination": str(scratch / "checked.parquet"),
        "meta_db_dir": str(scratch / "checks"),
    }
    # One by one: in a joint load, one file's columns would stand in for those that another lacks.
    for file in files:
        dry_load([file], options)


def _check_datasets(files: list[HandledFile], parameters: Parameters) -> None:
    if not files:
        return
    asked = [
        (one.local_path or "", one.check_type is CheckType.NC_COMPLIANCE_CHECK) for one in files
    ]
    if not parameters.compliance_suite and any(wants_suites for _, wants_suites in asked):
        raise ConfigError("The nc_compliance check needs a --compliance-suite, such as cf:1.8.")
    for file, faults in zip(files, _netcdf_faults(asked, parameters), strict=True):
        file.faults += faults


def _netcdf_faults(files: Sequence[tuple[str, bool]], parameters: Parameters) -> list[list[str]]:
    """Takes each path with whether the suites apply. A child reads them: damage can crash it."""
    with needs_extra("netcdf", "Checking a NetCDF file"):
        for module in ("netCDF4", "compliance_checker"):
            if find_spec(module) is None:
                raise ImportError(f"No module named '{module}'")
    verdicts: list[list[str]] = []
    while len(verdicts) < len(files):
        request = {
            "files": files[len(verdicts) :],
            "suites": parameters.compliance_suite,
            "criteria": parameters.compliance_criteria,
            "skip": parameters.compliance_skip,
        }
        checker = subprocess.run(
            [sys.executable, "-P", "-m", "dataloader.handler.netcdf_checker"],
            input=json.dumps(request).encode(),
            capture_output=True,
        )
        verdicts += map(json.loads, checker.stdout.splitlines())
        if -checker.returncode in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE):
            verdicts.append(["it is a damaged NetCDF file: reading it crashes the library"])
        elif checker.returncode == -signal.SIGALRM:
            verdicts.append(["its NetCDF check did not end in time, so it may be damaged"])
        elif checker.returncode:
            last = checker.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            if checker.returncode == ConfigError.exit_code:
                raise ConfigError(last)
            raise LoadError(f"The NetCDF checker failed with code {checker.returncode}. {last}")
    return verdicts[: len(files)]
