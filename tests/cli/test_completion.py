import os
import subprocess
import sys
from pathlib import Path

import pytest

import dataloader
from tests.servers._programs import find_program

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
BASH = """
eval "$(dataloader completion bash)"
COMP_LINE=$1 COMP_POINT=${#1}
_python_argcomplete dataloader 2>/dev/null
printf '%s\\n' "${COMPREPLY[@]}"
"""


def shell(name, *arguments):
    command = [find_program(name), *arguments]
    done = subprocess.run(command, env={**os.environ, "PATH": PATH}, capture_output=True, text=True)
    return done.stdout


@pytest.mark.parametrize(
    ("line", "candidate"),
    [
        ("dataloader sta", "status"),
        ("dataloader --map-ti", "--map-title"),
        ("dataloader --source-type ex", "excel"),
        ("dataloader --source-type csv --csv-deli", "--csv-delimiter"),
        ("dataloader --mode up", "upsert"),
        ("dataloader rejects ni", "nightly"),
    ],
)
def test_bash_completes(write, line, candidate):
    dataloader.load(source_file=write("in.csv", "id\n1\n"), job_id="nightly")
    assert shell("bash", "-c", BASH, "bash", line).split() == [candidate]


def test_fish_completes():
    script = "dataloader completion fish | source; complete -C 'dataloader reset --ma'"
    assert shell("fish", "--no-config", "-c", script).startswith("--mark")


def test_zsh_takes_the_script():
    script = 'autoload -U compinit; compinit -uD; eval "$(dataloader completion zsh)"'
    registered = shell("zsh", "-fc", f"{script}; echo $_comps[dataloader]")
    assert "argcomplete" in registered
