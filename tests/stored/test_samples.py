"""The formats that `format-*` has no sample of open whole.

Each file in `samples/` is named after a format and its version, and is never written again.
RECORD=1 writes one that is missing, by the test's own `make`.
"""

import hashlib
import json
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dataloader.documents.document import Document
from dataloader.state.catalog import named_key
from dataloader.state.texts import TextCache
from tests.sources.mirrors import mirror_of
from tests.stored import snapshots
from tests.stored.test_release import digest, job_id, query

SAMPLES = Path(__file__).with_name("samples")
STATE = ["meta/*.db", "meta/*.jobs/*.db"]
KILLED_AFTER_MOVE = """
import os, signal
from dataloader import DataSource

def replace(draft, path, replace=os.replace):
    replace(draft, path)
    if os.environ.get("KILL") and str(path).endswith("out.jsonl"):
        os.kill(os.getpid(), signal.SIGKILL)

os.replace = replace

class Rents(DataSource):
    def getSchema(self):
        return ["id"]

    def getDataBatch(self, batch_size):
        yield [{"id": 1}]
"""


def restore(name, make, patterns, **texts):
    """`texts` are those that differ from one folder or server to the next."""
    path = SAMPLES / f"{name}.json"
    texts = {f"<{key}>": text for key, text in {**texts, "folder": os.getcwd()}.items()}
    if os.environ.get("RECORD") and not path.exists():
        make()
        snapshots.save(path, snapshots.files_in(*patterns), texts)
        pytest.skip(f"Recorded {path.name}")
    snapshots.restore(snapshots.load(path, texts))


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def test_the_texts_of_documents(cli, write):
    mail = "From: ada@example.org\nSubject: Lease\n\nThe rent is due."
    write("share/lease.eml", mail)
    load = ["--source-file", "share", "--job-id", "share", "--changed-only"]
    restore("texts-1", lambda: cli(*load), ["meta/*.jobs/*.texts"])

    (path,) = Path().glob("meta/*.jobs/*.texts")
    [(settings,)] = query(path, "SELECT settings FROM texts")
    with closing(TextCache(path.with_suffix(".db"), settings)) as cache:
        document = Document(**json.loads(cache.get(sha256(mail))))
    assert document.title == "Lease" and "The rent is due." in document.body


def test_the_receipt_of_a_killed_append(cli, write):
    script = write("rents.py", KILLED_AFTER_MOVE)
    load = ["--source-script", script, "--job-id", "rents", "--map-id", "id", "--changed-only"]
    load += ["--destination", "out.jsonl", "--json"]

    def make():
        cli(*load, env={"KILL": "1"}, code=-signal.SIGKILL)

    key = digest(digest("rents", None), os.path.abspath("out.jsonl"), None, None)
    restore("appends-1", make, [*STATE, "meta/appends/*", "out.jsonl"], key=key)
    receipt, appended = Path("meta/appends", key), Path("out.jsonl").read_text()
    stored = receipt.read_text()

    receipt.write_text("99" + stored[1:])
    assert "format 99, from a newer dataloader" in cli(*load, code=1).err
    receipt.write_text(stored)
    assert cli(*load).json["unchanged"] == 1
    assert Path("out.jsonl").read_text() == appended


def test_the_download_cache(cli, http_server):
    (http_server.root / "rents.csv").write_text("id,text\n1,Rent\n")
    url = f"{http_server.url}/rents.csv"
    load = ["--source-file", url, "--map-id", "id", "--destination", "-"]
    patterns = ["meta/cache/copies/*/*"]
    restore("cache-1", lambda: cli(*load), patterns, url=url, key=sha256(f"None None\n{url}")[:24])
    (record,) = Path().glob("meta/cache/copies/*/.record.json")
    os.utime(record.with_name("rents.csv"), ns=(json.loads(record.read_text())["written_ns"],) * 2)

    assert [item["id"] for item in cli(*load).items] == ["1"]
    assert http_server.requests and not http_server.downloads


def test_the_times_of_a_scheduler(cli, write, wait_until):
    write("rents.csv", "id\n1\n")
    write("jobs.yaml", "jobs: [{name: rents, cron: '@yearly', load: {source_file: rents.csv}}]")

    def make():
        scheduler = cli.start("schedule", "jobs.yaml")
        wait_until(Path("meta/schedules.db").exists)
        scheduler.terminate()
        scheduler.communicate()
        execute("meta/schedules.db", "UPDATE served SET due = '2024' || substr(due, 5)")

    schedule = job_id("jobs", "schedule", os.path.abspath("jobs.yaml"))
    restore("schedules-1", make, ["meta/schedules.db"], schedule=schedule)

    (job,) = cli("schedule", "jobs.yaml", "--list", "--json").json["jobs"]
    assert job["missed"]


def test_the_journal_of_a_killed_handler(cli, write):
    killing = "[sh, -c, 'test -e killed || { touch killed; kill -9 $PPID; }']"
    load = "{destination: 'sqlite:///data.db', table: levels, mode: append}"
    write("h.yaml", f"harvest: {{first: {{command: {killing}}}, levels: {{load: {load}}}}}")
    flags = ["--upload-to", "public", "--config", "h.yaml"]

    def make():
        write("public/a.csv", "old")
        cli("handle", write("a.csv", "a\n1\n"), *flags, code=-signal.SIGKILL)

    key = sha256(f"handler {os.path.abspath('public')}")[:16]
    restore("journal-1", make, ["meta/handlers/**/*", "public/**/*", "killed"], key=key)

    failed = cli("handle", write("empty.csv", ""), *flags, code=1)
    assert "The interrupted run for a.csv is now finished." in failed.err
    assert snapshots.files_in("public/**/*") == {"public/a.csv": "a\n1\n"}
    assert query("data.db", "SELECT * FROM levels") == [("1",)]


def test_an_export_of_rejects(cli, write):
    write("sums.csv", "id,sum\n1,=much\n2,3\n")
    load = ["--source-file", "sums.csv", "--job-id", "sums", "--map-id", "id"]

    def make():
        cli(*load, "--facets", '{sum: {data_type: "int"}}', code=3)
        cli("rejects", "sums", "--export", "bad.csv")

    restore("export-1", make, [*STATE, "bad.csv"])

    cli("replay", "sums", "bad.csv", "--facets", "{sum: {}}", "--source-name", "sums.csv")
    found = cli("search", "much", "--json").json["items"]
    assert [(item["id"], item["keywords"]) for item in found] == [("1", {"sum": ["=much"]})]


def test_a_named_job_of_a_whole_database(cli, write):
    execute(
        "shop.db",
        """CREATE TABLE cities (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
        CREATE TABLE rents (id INTEGER PRIMARY KEY, paid DECIMAL(6,2));
        INSERT INTO cities VALUES (1, 'Zürich'), (2, '北京'), (3, 'Oslo');
        INSERT INTO rents VALUES (1, 12.5)""",
    )
    load = {"source_type": "database", "db_connection": "sqlite:///shop.db", "input_table": "*"}
    load |= {"destination": "sqlite:///copy.db", "delete_missing": True, "job_id": "shop"}
    write("dataloader.yaml", json.dumps({"jobs": [{"name": "nightly", "load": load}]}))
    copy = f"sqlite:///{os.path.abspath('copy.db')}"
    texts = {"key": digest(digest("shop", None), f"table {{stream}} of {copy}", None, None)}
    texts["named"] = named_key(os.path.abspath("dataloader.yaml"), "nightly")
    for name in ("cities", "rents"):
        holder = digest("shop", None, name)
        key = digest(holder, f"table {name} of {copy}", None, None)
        texts |= {name: key, f"marker of {name}": sha256(key)[:16]}
    restore("mirror-2", lambda: cli("run", "nightly"), [*STATE, "copy.db"], **texts)

    execute("shop.db", "DELETE FROM cities WHERE id = 3; UPDATE rents SET paid = 13")
    (run,) = cli("run", "nightly", "--json").json["jobs"]
    assert (run["unchanged"], run["delivered"], run["deleted"], run["notes"]) == (2, 1, 1, [])
    assert query("copy.db", "SELECT name FROM cities") == [("Zürich",), ("北京",)]
    (job,) = cli("status", "nightly", "--json").json["jobs"]
    assert [run["delivered"] for run in job["runs"]] == [1, 4]


def test_the_place_in_a_change_log(cli, mariadb):
    with mirror_of("mariadb", mariadb) as mirror:
        mirror.table()
        load, copy = mirror.flags(job_id="shop"), f"sqlite:///{os.path.abspath('copy.db')}"
        job = digest(digest("shop", None), f"table {{stream}} of {copy}", None, None)
        key = digest(digest("shop", None, "t"), f"table t of {copy}", None, None)
        # Another job tells where this server's log stands.
        mirror.run(meta_db_dir="other", destination="sqlite:///other.db")
        paths = Path().glob("other/*.jobs/*.db")
        facts = {n: json.loads(v) for path in paths for n, v in query(path, "SELECT * FROM facts")}
        _, _, number, detail, _ = facts["log_position"]
        texts = {"job": job, "key": key, "marker": sha256(key)[:16], "settings": facts["settings"]}
        texts |= {"account": mirror.account, "place": mirror.url.partition("@")[2]}
        texts |= {"number": str(number), "file": json.dumps(json.dumps(detail))[1:-1]}
        texts |= {"pickled": json.dumps(number.to_bytes(5, "little").decode("latin-1"))[1:-1]}
        restore("binlog-1", lambda: cli(*load), [*STATE, "copy.db"], **texts)

        mirror.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET v = 'new' WHERE id = 2")
        assert mirror.reads(job_id="shop") == {"t": 1}
        newer = "UPDATE facts SET value = json_set(value, '$[4]', 99) WHERE name = 'log_position'"
        execute(f"meta/state.db.jobs/{job}.db", newer)
        assert "format 99, from a newer dataloader" in cli(*load, code=1).err


def test_the_children_of_a_job(cli, write):
    carts = [{"id": 1, "lines": [{"sku": "A"}, {"sku": "B"}]}, {"id": 2, "lines": [{"sku": "C"}]}]
    load = ["--source-file", "carts.json", "--job-id", "carts", "--map-id", "id"]
    load += ["--child-tables", "lines", "--changed-only", "--json"]
    write("carts.json", json.dumps(carts))
    restore("children-2", lambda: cli(*load), STATE)

    del carts[0]["lines"][1]
    write("carts.json", json.dumps(carts))
    lines = cli(*load).json["streams"]["carts_lines"]
    assert (lines["delivered"], lines["deleted"]) == (0, 1)
    found = cli("search", "--source-name", "carts_lines", "--json").json
    assert found["facets"]["sku"] == {"A": 1, "C": 1}


@pytest.mark.parametrize("kind", ["duckdb", "delta"])
def test_the_marks_on_an_appended_lake_table(cli, write, kind):
    import duckdb

    url, identity = {
        "duckdb": ("duckdb:///lake.duckdb", f"table t of duckdb:///{os.getcwd()}/lake.duckdb"),
        "delta": ("delta+file://lake", f"Delta table {os.getcwd()}/lake/t"),
    }[kind]
    load = ["--source-file", write("rents.csv", "id\n1\n"), "--job-id", "rents", "--changed-only"]
    load += ["--destination", url, "--table", "t", "--mode", "append", "--json"]

    def make():
        cli(*load)
        if kind == "duckdb":  # as text, since its own file has no room for placeholders
            with duckdb.connect("lake.duckdb") as db:
                db.execute("EXPORT DATABASE 'dump'")
                find = "SELECT comment FROM duckdb_tables() WHERE table_name = 't'"
                write("dump/comment", db.execute(find).fetchone()[0])

    key = digest(digest("rents", None), identity, None, None)
    restore(f"{kind}-1", make, [*STATE, "dump/*", "lake/**/*"], key=key, marker=sha256(key)[:16])
    if kind == "duckdb":
        with duckdb.connect("lake.duckdb") as db:
            db.execute("IMPORT DATABASE 'dump'")
            db.execute(f"COMMENT ON TABLE t IS '{Path('dump/comment').read_text()}'")

    write("rents.csv", "id\n1\n2\n")
    report = cli(*load).json
    assert (report["unchanged"], report["delivered"], report["notes"]) == (1, 1, [])
    assert len(cli("status", "rents", "--json").json["jobs"][0]["runs"]) == 2
