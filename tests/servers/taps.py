"""Third-party Singer programs, each in an environment of its own. They have no telemetry."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers._programs import PROJECT

VERSIONS = {"tap-postgres": "0.10.0", "target-postgres": "0.8.1"}


def singer_program(name):
    from filelock import FileLock

    home = PROJECT.joinpath(".cache").resolve()
    home /= f"{name}-{VERSIONS[name]}-{sys.implementation.cache_tag}"
    home.parent.mkdir(exist_ok=True)
    uv = Path(sys.executable).with_name("uv")
    with FileLock(f"{home}.lock"):
        if not (home / "complete").exists():
            subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, home], check=True)
            wanted = f"meltanolabs-{name}=={VERSIONS[name]}"
            install = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", home, wanted]
            subprocess.run(install, check=True)
            (home / "complete").touch()
    return home / "bin" / name


@pytest.fixture(scope="session")
def tap_postgres():
    return singer_program("tap-postgres")
