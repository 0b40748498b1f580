"""What tap-postgres printed for one table, played back into PostgreSQL."""

import json
import shlex
import subprocess
from functools import partial

from scripts.benchmarks.cases.many_tables import TABLE
from scripts.benchmarks.harness import Race, case, dataloader
from tests.destinations.tables import Database
from tests.servers.postgres import start_postgres
from tests.servers.taps import singer_program

SUMS = (
    "SELECT count(*), sum(price::numeric), sum(hashtext(title || body)), max(due), "
    "extract(epoch FROM max(seen)), count(weight), count(*) FILTER (WHERE is_open) FROM t0"
)


def config_for(url, driver, folder, **more):
    config = {"sqlalchemy_url": url.replace(":", f"+{driver}:", 1), **more}
    (folder / "config.json").write_text(json.dumps(config))
    return ["--config", str(folder / "config.json")]


def record(bench, server, folder):
    """The tap's catalog, and its output for an incremental read."""
    folder.mkdir()
    with server.database() as url:
        Database(url).sql(TABLE.format(number=0, rows=bench.rows))
        config = config_for(url, "psycopg2", bench.folder, filter_schemas=["public"])
        tap = [singer_program("tap-postgres"), *config]
        run = partial(subprocess.run, check=True, stderr=subprocess.DEVNULL)
        catalog = json.loads(run([*tap, "--discover"], stdout=subprocess.PIPE).stdout)
        catalog["streams"][0] |= {"replication_method": "INCREMENTAL", "replication_key": "id"}
        for entry in catalog["streams"][0]["metadata"]:
            entry["metadata"]["selected"] = True
        (folder / "catalog.json").write_text(json.dumps(catalog))
        with open(folder / "output.jsonl", "wb") as output:
            run([*tap, "--catalog", folder / "catalog.json"], stdout=output)


@case("singer", "A Singer tap's recorded output to PostgreSQL", must=5, goal=10)
def singer(bench):
    def empty(side):
        target.sql("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")

    with start_postgres(durable=True) as server, server.database() as url:
        target = Database(url)
        folder = bench.cached(f"tap-postgres-{bench.rows}", partial(record, bench, server))
        play = shlex.join(["cat", str(folder / "output.jsonl")])
        # Without the target's own columns, so that both write the same table, and with COPY.
        config = config_for(
            url,
            "psycopg",
            bench.folder,
            default_target_schema="public",
            add_record_metadata=False,
            activate_version=False,
            use_copy=True,
        )
        peer = shlex.join([str(singer_program("target-postgres")), *config])
        yield Race(
            dataloader(
                *("--source-type", "singer", "--tap", shlex.join(["sh", "-c", play])),
                *("--tap-catalog", folder / "catalog.json", "--destination", url, "--table", "t0"),
            ),
            ["bash", "-o", "pipefail", "-c", f"{play} | {peer}"],
            "meltanolabs-target-postgres",
            before=empty,
            outcome=lambda side: target.sql(SUMS),
        )
