"""Upserting a CSV file into DuckDB and Delta Lake. Every side keeps the cells as text."""

import shutil

from scripts.benchmarks import articles
from scripts.benchmarks.harness import Race, case, dataloader, peer


def _digest(kind, folder):
    import deltalake
    import duckdb

    if kind == "duckdb":
        connection = duckdb.connect(folder / "shop.duckdb")
        table = "public.articles"
    else:
        connection, table = duckdb.connect(), "scanned"
        rows = deltalake.DeltaTable(folder / "public" / "articles").scan()
        connection.register(table, rows.read_all())
    with connection:
        cells = ", ".join(articles.COLUMNS)
        return connection.sql(f"SELECT count(*), sum(hash({cells})) FROM {table}").fetchall()


def _race(bench, kind, reload):
    file, folder = bench.articles(), bench.folder / "lake"
    if kind == "duckdb":
        url = f"duckdb:///{folder}/shop.duckdb"
        place = [url, "--table", "public.articles"]
    else:
        url = f"file://{folder}"
        place = [f"delta+{url}/public", "--table", "articles"]

    def empty(side):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if reload:
            bench.run(getattr(race, side))

    race = Race(
        dataloader("--source-file", file, "--key", "id", "--destination", *place),
        peer("dlt_upsert", file, url),
        "dlt",
        before=empty,
        outcome=lambda side: _digest(kind, folder),
    )
    return race


@case("duckdb-dlt", "CSV to a DuckDB table, upsert", must=3, goal=6)
def into_duckdb(bench):
    yield _race(bench, "duckdb", reload=False)


@case("duckdb-reload", "The same file again, into DuckDB", must=3, goal=6)
def into_duckdb_again(bench):
    yield _race(bench, "duckdb", reload=True)


@case("delta-dlt", "CSV to a Delta table, upsert", must=3, goal=6)
def into_delta(bench):
    yield _race(bench, "delta", reload=False)


@case("delta-reload", "The same file again, into Delta", must=3, goal=6)
def into_delta_again(bench):
    yield _race(bench, "delta", reload=True)
