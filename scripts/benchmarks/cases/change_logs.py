"""Following PostgreSQL's change log. The copies are on a second server, so out of that log."""

from contextlib import closing, contextmanager
from dataclasses import replace

from scripts.benchmarks import typed
from scripts.benchmarks.cases.typed_tables import _nightly, _postgres, _table, _to_postgres
from scripts.benchmarks.harness import case, peer
from tests.servers.postgres import USER, start_postgres


@contextmanager
def _servers(bench):
    """The source and the target, each as a URL and a function that runs a statement."""
    with (
        _postgres(bench, "wal_level=logical") as source,
        start_postgres(durable=True) as server,
        server.database() as url,
        closing(server.connect(url.rpartition("/")[2])) as admin,
    ):
        source[1](f"ALTER ROLE {USER} REPLICATION")
        yield source, (url, admin.cursor().execute)


@case("log-nightly", "A typed table with 1% of the rows changed, --change-log", must=5, goal=10)
def nightly(bench):
    with _servers(bench) as (source, target):
        yield _nightly(bench, source, target, "--change-log")


@case("log-changes", "The same with changes to a fifth of the rows", must=1.5, goal=3)
def changes(bench):
    """Of the changes, 70% are updates, 20% inserts and 10% deletes, in 100 transactions."""
    with _servers(bench) as ((url, execute), (target, execute_there)):
        race = _to_postgres(bench, _table(url), target, execute_there)
        ours = [*race.ours, "--change-log", "--meta-db-dir", "kept"]
        bench.run(ours)
        execute_there(f"SET ROLE {USER}; CREATE TABLE peer (LIKE ours INCLUDING ALL); RESET ROLE")
        execute_there("INSERT INTO peer TABLE ours")
        execute_there("VACUUM ANALYZE")
        execute("CREATE PUBLICATION peer FOR TABLE typed")
        execute("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
        kinds, step, turns = typed.kinds(bench.seed), bench.rows // 100, iter(range(1, 41))
        text = next(name for name, kind in kinds.items() if kind == "text")

        def before(side):
            """Both sides then have the same changes to read."""
            if side == "ours":
                turn = next(turns)
                copied = ", ".join([f"id + {bench.rows * turn}", *list(kinds)[1:]])
                for first in range(0, bench.rows, step):
                    rows = f"id > {first} AND id <= {first + step} AND id % 50"
                    execute(
                        f"UPDATE typed SET {text} = md5(random()::text) WHERE {rows} < 7; "
                        f"INSERT INTO typed SELECT {copied} FROM typed WHERE {rows} IN (7, 8); "
                        f"DELETE FROM typed WHERE {rows} = {8 + turn}"
                    )
                execute("CHECKPOINT")
            execute_there("CHECKPOINT")

        script = peer("pgoutput_upsert", url, "peer", target, "peer")
        yield replace(race, ours=ours, peer=script, peer_name="psycopg2 script", before=before)
