"""Upserting a CSV file into an SQL table. Every side keeps the cells as text."""

import shutil
import zlib
from contextlib import contextmanager

from dataloader.sql import databases
from scripts.benchmarks.harness import Race, case, dataloader, peer
from tests.servers.postgres import start_postgres

COLUMNS = "id, title, body, created_at, url, category, tags, views, score, due"


def _run(url, statement):
    with databases.create_engine(url).begin() as connection:
        result = connection.exec_driver_sql(statement)
        return (
            sum(zlib.crc32("|".join(row).encode()) for row in result) if result.returns_rows else 0
        )


def _race(bench, url, peer_name, empty):
    file = bench.articles()
    return Race(
        dataloader(
            "--source-file", file, "--destination", url, "--table", "articles", "--key", "id"
        ),
        peer(f"{peer_name}_upsert", file, url),
        peer_name,
        before=empty,
        outcome=lambda side: _run(url, f"SELECT {COLUMNS} FROM articles"),
    )


def _into_sqlite(bench, peer_name):
    folder = bench.folder / "sqlite"

    def empty(side):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()

    return _race(bench, f"sqlite:///{folder}/articles.db", peer_name, empty)


@contextmanager
def _into_postgresql(bench, reload):
    with start_postgres(durable=True) as server, server.database() as url:

        def empty(side):
            _run(url, "DROP SCHEMA IF EXISTS public, public_staging CASCADE; CREATE SCHEMA public")
            if reload:
                bench.run(getattr(race, side))
            server.execute("CHECKPOINT")

        race = _race(bench, url, "dlt", empty)
        yield race


@case("sqlite-dlt", "CSV to a SQLite table, upsert", must=5, goal=8)
def sqlite_beside_dlt(bench):
    yield _into_sqlite(bench, "dlt")


@case("sqlite-pandas", "CSV to a SQLite table, upsert", must=2, goal=3)
def sqlite_beside_pandas(bench):
    yield _into_sqlite(bench, "pandas")


@case("postgresql-dlt", "CSV to a PostgreSQL table, upsert", must=2.5, goal=5)
def postgresql(bench):
    with _into_postgresql(bench, reload=False) as race:
        yield race


@case("postgresql-reload", "The same file again", must=2, goal=3)
def postgresql_again(bench):
    with _into_postgresql(bench, reload=True) as race:
        yield race
