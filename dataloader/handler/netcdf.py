"""Has NetCDF files checked in a process of their own: damage can crash the C libraries."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from dataloader.errors import ConfigError, LoadError, needs_extra
from dataloader.handler.parameters import Parameters

EXTENSIONS = (".nc", ".nc4")


def require_extra() -> None:
    with needs_extra("netcdf", "Checking a NetCDF file"):
        for module in ("netCDF4", "compliance_checker"):
            if find_spec(module) is None:
                raise ImportError(f"No module named '{module}'")


def faults_of(files: Sequence[tuple[str, bool]], parameters: Parameters) -> list[list[str]]:
    """For each path and whether the suites apply to it, what is wrong with the file."""
    require_extra()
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
