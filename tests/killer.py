"""Runs the command again and again without paying for its imports, and kills it on request.

Each line of input holds the arguments of `run`; each line of output the exit code.
"""

import json
import os
import select
import signal
import sys
from importlib import import_module

from dataloader.cli.main import main

# Importing polars starts none of its threads, so forking is still safe.
MODULES = [
    *("polars", "squirro_client", "dataloader.run.runner", "dataloader.run.stream_run"),
    *("dataloader.destinations.squirro", "dataloader_sources.csv.source", "psycopg2"),
    *("dataloader.destinations.sql", "dataloader.destinations.store"),
    *("dataloader.destinations.files", "dataloader_sources.json", "dataloader.cli.verify"),
    *("sqlalchemy.dialects.sqlite", "dataloader.cli.load", "dataloader.run.verify"),
    *(f"dataloader.sql.{name}.table" for name in ("sqlite", "postgresql", "mysql")),
    *("dataloader.destinations.opensearch", "dataloader.destinations.staged.destination"),
    *(f"dataloader_sources.database.{name}_log" for name in ("postgresql", "mysql")),
    *("sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.mysql", "filelock", "tenacity"),
]


def run(arguments, seconds, folder=".", variables=(), out="run.log", err=None):
    """Kill -9 after `seconds`. Without `err`, both outputs go to `out`."""
    ended, held = os.pipe()
    if not (child := os.fork()):
        os.chdir(folder)
        os.environ.update(variables)
        anew = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(out, anew), 1)
        os.dup2(os.open(err, anew) if err else 1, 2)
        sys.argv = ["dataloader", *arguments]
        main()
    os.close(held)
    if not select.select([ended], [], [], seconds)[0]:
        os.kill(child, signal.SIGKILL)
    os.close(ended)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    for name in MODULES:
        import_module(name)
    for line in sys.stdin:
        print(run(*json.loads(line)), flush=True)
