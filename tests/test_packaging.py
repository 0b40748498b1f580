"""Each way of installing gives the whole product. Dependencies come from the test environment."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.servers._programs import find_program

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")


def run(*command, **keywords):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


def checkout(folder):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(ROOT, folder, ignore=ignored)


def git_url(folder):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run(find_program("git"), *command, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_an_install_runs_the_main_job(tmp_path, write, way):
    project = checkout(tmp_path / "checkout")
    if way == "git":
        requirement = git_url(project)
    else:
        run(UV, "build", f"--{way}", "--python", sys.executable, project)
        (requirement,) = (project / "dist").glob("dataloader*")
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(UV, "pip", "install", "--no-deps", "--python", "venv/bin/python", requirement)
    (site,) = Path("venv").glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    for installed, source in (("dataloader", "dataloader"), ("dataloader_sources", "sources")):
        assert files_in(site / installed) == files_in(project / source)
    assert not any((site / name).exists() for name in ("sources", "facets", "squirro", "tests"))
    write("matches.csv", "Team1,Team2\nArsenal,Fulham\n")
    run("venv/bin/squirro_data_load", "--source-type", "csv", "--source-file", "matches.csv")
    assert '"total":1' in run("venv/bin/dataloader", "search", "Arsenal", "--json")


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}
