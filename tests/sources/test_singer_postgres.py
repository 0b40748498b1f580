"""A real tap. For a long run: SINGER_KILLS=20 SINGER_ROWS=25000 SINGER_SEED=2."""

import json
import os
import random
import sqlite3
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

import dataloader
from tests.destinations.tables import Database

KILLS, ROWS, SEED = (
    int(os.environ.get(f"SINGER_{name}", default))
    for name, default in (("KILLS", 2), ("ROWS", 1500), ("SEED", 1))
)
TABLES = ("a", "b")


def options_for(tap, url, **config):
    config |= {"sqlalchemy_url": url.replace(":", "+psycopg2:", 1), "filter_schemas": ["public"]}
    Path("config.json").write_text(json.dumps(config))
    return {"source_type": "singer", "tap": str(tap), "tap_config": "config.json"}


@pytest.mark.parametrize("into", ["sqlite", "squirro"])
def test_two_tables_load_incrementally_and_kills_lose_nothing(
    into, tap_postgres, postgres_url, squirro, cli
):
    def change(share):
        """Rows are added, and some of the others get a new title."""
        for table in TABLES:
            source.sql(
                f"UPDATE {table} SET title = md5(title), seq = DEFAULT "
                f"WHERE id % {share} = {chance.randrange(share)}",
                f"INSERT INTO {table} (title) "
                f"SELECT md5(n::text) FROM generate_series(1, {ROWS // share}) n",
            )

    def delivered():
        if into == "sqlite":
            with closing(sqlite3.connect("out.db")) as out:
                select = 'SELECT id, title FROM "public-{}" ORDER BY id'
                return [out.execute(select.format(table)).fetchall() for table in TABLES]
        items = [(one["sources"][0]["title"], one) for one in squirro.held.values()]
        return [
            sorted((int(one["external_id"]), one["title"]) for at, one in items if at == name)
            for name in map("public-{}".format, TABLES)
        ]

    def run(kill_after=None):
        """The seconds count from the first row on, and not from the tap's slow start."""
        with cli.start(*flags, "--json", "-v") as process:
            assert any(b"Beginning" in line for line in process.stderr)
            began = time.monotonic()
            if kill_after is not None:
                time.sleep(kill_after)
                process.kill()
            out, err = process.communicate(timeout=300)
        assert kill_after is not None or process.returncode == 0, err
        return time.monotonic() - began, out

    source, chance = Database(postgres_url), random.Random(SEED)
    for table in TABLES:
        source.sql(f"CREATE TABLE {table} (id serial PRIMARY KEY, title text, seq bigserial)")
    options = options_for(tap_postgres, postgres_url) | {"incremental_column": "seq"}
    if into == "sqlite":
        options["destination"] = "sqlite:///out.db"
    else:
        options |= {**squirro.options, "map_title": "title"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    change(1)
    seconds = run()[0]
    for _ in range(KILLS):
        change(2)
        run(kill_after=chance.uniform(0, seconds))
    run()
    assert delivered() == [source.rows("id, title", table) for table in TABLES]
    source.sql("INSERT INTO b (title) VALUES ('last')")
    report = json.loads(run()[1])
    # Each table's row at the bookmark comes again.
    assert (report["read"], report["delivered"]) == (3, 1)
    assert delivered() == [source.rows("id, title", table) for table in TABLES]


def test_a_full_table_in_batches_keeps_its_values_and_follows_deletes(
    tap_postgres, postgres, postgres_url, tmp_path
):
    source = Database(postgres_url)
    source.sql(
        "CREATE TABLE t (id bigint PRIMARY KEY, n numeric, at timestamptz, day date, o jsonb)",
        "INSERT INTO t SELECT 9007199254740992 + n, 12345678901234567890.0123456789 + n, now(), "
        """current_date, '{"a": {"b": [1, "x"]}}' FROM generate_series(1, 9) n""",
        "INSERT INTO t VALUES (0)",
    )
    storage = {"root": (tmp_path / "batches").as_uri()}
    batches = {"encoding": {"format": "jsonl", "compression": "gzip"}, "storage": storage}
    (tmp_path / "batches").mkdir()
    config = {"emit_activate_version_messages": True, "batch_config": batches}
    options = options_for(tap_postgres, postgres_url, **config)
    with postgres.database() as url:
        for deleted in (0, 1):
            assert dataloader.load(**options, destination=url, table="t").deleted == deleted
            assert Database(url).rows() == source.rows()
            source.sql("DELETE FROM t WHERE id = 0")
    assert list((tmp_path / "batches").iterdir())


def test_a_nan_that_the_tap_writes_as_null_arrives_as_null(tap_postgres, postgres, postgres_url):
    Database(postgres_url).sql(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric, f float8)",
        "INSERT INTO t VALUES (1, 'NaN', 'NaN'), (2, 9.99, 1e-7)",
    )
    with postgres.database() as url:
        dataloader.load(**options_for(tap_postgres, postgres_url), destination=url, table="t")
        assert Database(url).rows() == [(1, None, None), (2, Decimal("9.99"), Decimal("1e-7"))]
