"""Each way of installing gives the whole product.

With FRESH_INSTALLS=1 the dependencies are installed too, at their highest and lowest versions.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import sqlalchemy

from tests.servers._programs import find_program

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
IMPORT_ALL = """
import importlib, pkgutil, dataloader, dataloader_sources
for package in (dataloader, dataloader_sources):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        # Whoever gives a step a marshmallow schema or pandas frames has that library.
        if "marshmallow" not in module.name and "pandas" not in module.name:
            importlib.import_module(module.name)
"""


def run(*command, **keywords):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr
    assert not (str(command[0]).startswith("venv/") and "Warning: " in done.stderr), done.stderr
    return done.stdout


def checkout(folder):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(ROOT, folder, ignore=ignored)


def git_url(folder):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run(find_program("git"), *command, cwd=folder)
    return f"git+{folder.as_uri()}"


def built(way, project):
    """The URL to install from."""
    if way == "git":
        return git_url(project)
    run(UV, "build", f"--{way}", "--python", sys.executable, project)
    (file,) = (project / "dist").glob("dataloader*")
    return file.as_uri()


@pytest.fixture
def project(tmp_path):
    """A copy of the checkout, beside an empty `venv`."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    return checkout(tmp_path / "checkout")


def install(*arguments):
    run(UV, "pip", "install", "--python", "venv/bin/python", *arguments)


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_an_install_has_every_file_and_runs_the_main_job(project, squirro, way):
    install("--no-deps", built(way, project))
    (site,) = Path("venv").glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    for installed, source in (("dataloader", "dataloader"), ("dataloader_sources", "sources")):
        assert files_in(site / installed) == files_in(project / source)
    assert not any((site / name).exists() for name in ("sources", "facets", "squirro", "tests"))
    load_into_squirro(squirro)


@pytest.mark.skipif(not os.environ.get("FRESH_INSTALLS"), reason="set FRESH_INSTALLS=1")
@pytest.mark.parametrize("extras", ["", "[all]"])
@pytest.mark.parametrize(
    ("way", "versions"), [("wheel", "highest"), ("git", "highest"), ("wheel", "lowest")]
)
def test_a_fresh_install_runs_the_main_jobs(
    project, squirro, postgres_url, mariadb_url, way, versions, extras
):
    if versions == "lowest":
        # To uv, a wheel's own dependencies are not direct ones.
        listed = ["--requirements", project / "setup.cfg", *["--extra=all"] * bool(extras)]
        install("--resolution=lowest-direct", *listed)
    install(f"dataloader{extras} @ {built(way, project)}")
    shutil.rmtree(project)

    load_into_squirro(squirro)
    mirror(postgres_url, mariadb_url)
    if extras:
        run("venv/bin/python", "-c", IMPORT_ALL)


def load_into_squirro(squirro):
    Path("matches.csv").write_text("id,home\n1,Arsenal\n2,Zürich\n")
    load = ["--source-type", "csv", "--source-file", "matches.csv", "--source-batch-size", 500]
    run("venv/bin/squirro_data_load", *load, "--map-title", "home", *squirro.flags)
    assert sorted(item["title"] for item in squirro.items.values()) == ["Arsenal", "Zürich"]
    run("venv/bin/dataloader", *load)
    assert '"total":1' in run("venv/bin/dataloader", "search", "zurich", "--json")


def mirror(first, second):
    """From one server to the other and on to SQLite, and again after a change."""
    for change in (
        "CREATE TABLE orders (id int PRIMARY KEY, city text, placed date);"
        "INSERT INTO orders VALUES (1, 'Oslo', '2024-05-01'), (2, '北京', NULL), (3, '', NULL)",
        "DELETE FROM orders WHERE id = 1; UPDATE orders SET city = 'Bern' WHERE id = 3",
    ):
        execute(first, change)
        for source, copy in ((first, second), (second, "sqlite:///mirror.db")):
            tables = ["--source-type=database", f"--db-connection={source}", "--input-table=*"]
            run("venv/bin/dataloader", *tables, f"--destination={copy}", "--delete-missing")
        query = "SELECT id, city, CAST(placed AS text) FROM orders ORDER BY id"
        assert execute("sqlite:///mirror.db", query) == execute(first, query)


def execute(url, statement):
    url = url.replace("postgresql:", "postgresql+psycopg2:")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}
