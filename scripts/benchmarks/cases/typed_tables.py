"""Tables of everyday types, beside DuckDB. Both sides give a table in PostgreSQL its key."""

import json
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from scripts.benchmarks import typed
from scripts.benchmarks.harness import PROGRAMS, Race, case, dataloader, peer
from scripts.benchmarks.squirro import race_to_squirro
from tests.servers.postgres import USER, start_postgres

VERSION = "1.5.5"
"""The newest whose scanners are on PyPI. It is kept apart from the DuckDB that we load into."""
DATA_TYPES = {"integer": "int", "bigint": "int", "float8": "float", "numeric(14,4)": "decimal"}
DATA_TYPES |= {
    "boolean": "bool",
    "date": "date",
    "timestamp": "datetime",
    "timestamptz": "datetime",
}


def _install(folder):
    scanners = [f"duckdb-extension-{name}-scanner" for name in ("postgres", "sqlite")]
    wanted = [f"{name}=={VERSION}" for name in ("duckdb", *scanners)]
    subprocess.run(
        [PROGRAMS / "uv", "pip", "install", "-qp", sys.executable, "--target", folder, *wanted],
        check=True,
    )
    for scanner in list(folder.rglob("*.duckdb_extension")):
        shutil.move(scanner, folder)


def _duckdb(bench, *arguments):
    return peer("duckdb_copy", bench.cached(f"duckdb-{VERSION}", _install), *arguments)


def _file(bench, ending, write):
    name = f"typed-{bench.rows}-{bench.seed}.{ending}"
    return bench.cached(name, partial(write, bench.rows, bench.seed))


def _csv(bench):
    """The file, and our flags for it. DuckDB guesses the types."""
    kinds = typed.kinds(bench.seed).items()
    facets = {name: {"data_type": DATA_TYPES[kind]} for name, kind in kinds if kind in DATA_TYPES}
    file = _file(bench, "csv", typed.write_csv)
    return file, ["--source-file", file, "--facets", json.dumps(facets)]


def _parquet(bench):
    def write(rows, seed, path):
        bench.run(_duckdb(bench, "copy", _csv(bench)[0], path))

    file = _file(bench, "parquet", write)
    return file, ["--source-file", file]


@contextmanager
def _postgres(bench, *settings):
    """A database with the table `typed`: its URL, and a function that runs a statement."""
    columns = ", ".join(f"{name} {kind}" for name, kind in typed.kinds(bench.seed).items())
    with (
        start_postgres(durable=True, settings=settings) as server,
        server.database() as url,
        closing(server.connect(url.rpartition("/")[2])) as admin,
        _csv(bench)[0].open("rb") as rows,
    ):
        cursor = admin.cursor()
        cursor.execute(f"SET ROLE {USER}; CREATE TABLE typed ({columns}, PRIMARY KEY (id))")
        cursor.copy_expert("COPY typed FROM STDIN CSV HEADER", rows)
        cursor.execute("RESET ROLE")
        cursor.execute("VACUUM ANALYZE typed")
        yield url, cursor.execute


def _table(url):
    flags = ["--source-type", "database", "--db-connection", url, "--input-table", "typed"]
    return f"{url}#typed", flags


def _race(bench, source, target, before, more_kinds=()):
    """`target` has {} for the side."""
    place, flags = source
    destination, _, table = target.format("ours").partition("#")
    key = ["--table", table, "--key", "id"] if table else []
    kinds = json.dumps(typed.kinds(bench.seed) | dict(more_kinds))

    def digest(side):
        command = _duckdb(bench, "digest", target.format(side), kinds)
        return subprocess.check_output(command, cwd=bench.folder)

    return Race(
        dataloader(*flags, "--destination", destination, *key),
        _duckdb(bench, "copy", place, target.format("peer")),
        "DuckDB",
        before,
        digest,
    )


def _to_file(bench, source, target="{}.parquet", more_kinds=()):
    def remove(side):
        for path in bench.folder.glob(f"{side}.*"):
            path.unlink()

    return _race(bench, source, target, remove, more_kinds)


def _to_postgres(bench, source, url, execute):
    def drop(side):
        execute(f"DROP TABLE IF EXISTS {side}")
        execute("CHECKPOINT")

    return _race(bench, source, url + "#{}", drop)


@case("typed-postgres-postgres", "Typed table, PostgreSQL to PostgreSQL", must=1, goal=1.4)
def between_databases(bench):
    with _postgres(bench) as (url, execute):
        yield _to_postgres(bench, _table(url), url, execute)


def _nightly(bench, source, target, flag):
    """We send the 1% that changed since our last run, and DuckDB copies the table again."""
    url, execute = source
    race = _to_postgres(bench, _table(url), *target)
    ours = [*race.ours, flag, "--meta-db-dir", "kept"]
    bench.run(ours)
    column = next(name for name, kind in typed.kinds(bench.seed).items() if kind == "text")

    def before(side):
        if side == "peer":
            return race.before(side)
        execute(f"UPDATE typed SET {column} = md5(random()::text) WHERE id % 100 = 7")
        return execute("CHECKPOINT")

    return replace(race, ours=ours, before=before, peer_name="DuckDB, copying all")


@case("typed-nightly", "The same with 1% of the rows changed, --changed-only", must=1.2, goal=3)
def nightly(bench):
    with _postgres(bench) as server:
        yield _nightly(bench, server, server, "--changed-only")


@case("typed-parquet-postgres", "Typed Parquet to PostgreSQL", must=0.8, goal=1.2)
def parquet_to_postgres(bench):
    with _postgres(bench) as server:
        yield _to_postgres(bench, _parquet(bench), *server)


@case("typed-csv-postgres", "Typed CSV to PostgreSQL", must=0.8, goal=1.2)
def csv_to_postgres(bench):
    with _postgres(bench) as server:
        yield _to_postgres(bench, _csv(bench), *server)


@case("typed-postgres-parquet", "Typed table, PostgreSQL to Parquet", must=0.6, goal=1)
def postgres_to_parquet(bench):
    yield from _from_postgres_to_parquet(bench)


def _from_postgres_to_parquet(bench):
    with _postgres(bench) as (url, _):
        yield _to_file(bench, _table(url))


@case("typed-1000-rows", "The same, 1,000 rows", must=0.5, goal=1)
def few_rows(bench):
    yield from _from_postgres_to_parquet(replace(bench, rows=1000))


@case("typed-postgres-sqlite", "The same to SQLite, where DuckDB adds no key", must=0.6, goal=1)
def postgres_to_sqlite(bench):
    with _postgres(bench) as (url, _):
        yield _to_file(bench, _table(url), "sqlite:///{}.db#typed")


@case("typed-postgres-squirro", "Typed table, PostgreSQL to Squirro", must=3, goal=6)
def postgres_to_squirro(bench):
    kinds = typed.kinds(bench.seed)
    body = next(name for name, kind in kinds.items() if kind == "text")
    types = DATA_TYPES | {"numeric(14,4)": "float", "date": "datetime", "boolean": "string"}
    facets = {name: {"data_type": types.get(kind, "string")} for name, kind in kinds.items()}
    del facets["id"], facets[body]
    mapping = ["--map-id", "id", "--map-body", body, "--facets", json.dumps(facets)]
    query = "SELECT * FROM typed WHERE id <= {}".format
    with _postgres(bench) as (url, _):
        source = ["--source-type", "database", "--db-connection", url, *mapping]
        yield from race_to_squirro(
            bench,
            lambda rows: [*source, "--input-query", query(rows)],
            lambda rows, cluster: peer("typed_itemuploader", url, query(rows), body, cluster),
            "cursor and ItemUploader",
        )


@case("typed-csv-parquet", "Typed CSV to Parquet", must=0.75, goal=1.2)
def csv_to_parquet(bench):
    yield _to_file(bench, _csv(bench))


def _json_lines(name, title, write, more_kinds=()):
    @case(f"typed-{name}", title, must=0.4, goal=1)
    def race(bench):
        file = _file(bench, f"{name}.jsonl", write)
        yield _to_file(bench, (file, ["--source-file", file]), more_kinds=more_kinds)


_LISTS = {"readings": "float8[]"}
_json_lines("amounts", "JSON Lines with amounts such as 0.0100 to Parquet", typed.write_amounts)
_json_lines("dumps", "JSON Lines as `json.dumps` writes them to Parquet", typed.write_dumps, _LISTS)
_json_lines(
    "shuffled", "The same, keys shuffled", partial(typed.write_dumps, shuffled=True), _LISTS
)


def _to_squirro(name, title, write):
    @case(f"typed-{name}-squirro", title, must=3, goal=6)
    def race(bench):
        def file(rows):
            return _file(replace(bench, rows=rows), f"{name}.jsonl", write)

        types = {"readings": "float"} if name == "dumps" else {}
        for column, kind in list(typed.kinds(bench.seed).items())[1:]:
            if kind == "jsonb":
                types |= {f"{column}.n": "int", f"{column}.tag": "string"}
            else:
                types[column] = FACET_TYPES.get(kind, "string")
        body = next(column for column in types if column.startswith("text"))
        del types[body]
        facets = json.dumps({column: {"data_type": one} for column, one in types.items()})
        mapping = ["--map-id", "id", "--map-body", body, "--facets", facets]
        yield from race_to_squirro(
            bench,
            lambda rows: ["--source-file", file(rows), *mapping],
            lambda rows, url: peer("orjson_itemuploader", file(rows), url, body, json.dumps(types)),
            "orjson + ItemUploader",
        )


FACET_TYPES = DATA_TYPES | {"numeric(14,4)": "float", "boolean": "string", "date": "datetime"}
_to_squirro("amounts", "JSON Lines with amounts such as 0.0100 to Squirro", typed.write_amounts)
_to_squirro("dumps", "JSON Lines as `json.dumps` writes them to Squirro", typed.write_dumps)
