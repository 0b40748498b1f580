"""Sources of several streams, with checkpoints and without."""

import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import dataloader
from dataloader import Checkpoint, Complete, ConfigError, DataSource, LoadError, Stream, Truncate
from dataloader.testing import check_source

JOURNAL = Path(__file__).parents[2] / "examples/journal_source.py"
DB = "sqlite:///shop.db"
LOAD = ("--source-script", JOURNAL, "--journal", "shop.jsonl", "--destination", DB, "--json")
A, B = Stream("a", ["id", "v"], key=["id"], deletes=True), Stream("b", ["id", "v"], key=["id"])


def query(statement):
    with closing(sqlite3.connect("shop.db", timeout=30)) as db, db:
        return db.execute(statement).fetchall()


def append(events):
    with open("shop.jsonl", "a") as journal:
        journal.writelines(json.dumps(event) + "\n" for event in events)


def customer(number, name, **more):
    return {"table": "customers", "row": {"id": number, "name": name}, **more}


class Script(DataSource):
    """Yields what it is given, and notes what it is told."""

    def __init__(self, *messages, streams=(A, B), checkpoints=True):
        self.messages, self.streams, self.has_checkpoints = messages, streams, checkpoints
        self.told = []

    def getStreams(self):
        return self.streams

    def resumeFrom(self, position):
        self.told.append(("from", position))

    def acknowledge(self, position):
        self.told.append(("acknowledged", position))

    def getDataBatch(self, batch_size):
        for message in self.messages:
            if isinstance(message, Exception):
                raise message
            yield message


def rows(stream, *pairs, **keywords):
    return stream.batch([{"id": id, "v": v} for id, v in pairs], **keywords)


def test_the_example_resumes_from_its_checkpoint_after_a_kill(cli, wait_until):
    chance, events, expected = random.Random(1), [], {"customers": {}, "orders": {}}
    for number in range(12_000):
        table, key = ("customers", "orders")[number // 50 % 2], chance.randrange(1000)
        deletes = number // 25 % 7 == 6
        column = "name" if table == "customers" else "total"
        events.append({"table": table, "row": {"id": key, column: number}, "delete": deletes})
        expected[table][key] = None if deletes else number
    append(events)
    process = cli.start(*LOAD)

    def has_a_position():
        for path in Path("meta/state.db.jobs").glob("[0-9a-f]*.db"):
            with closing(sqlite3.connect(path)) as db:
                if db.execute("SELECT 1 FROM plugin_values WHERE space = 'position'").fetchall():
                    return True
        return False

    wait_until(has_a_position)
    process.kill()
    process.communicate()
    assert process.returncode == -9
    report = cli(*LOAD).json
    assert 0 < report["read"] < len(events)
    assert report["read"] == sum(one["read"] for one in report["streams"].values())
    for table, column in (("customers", "name"), ("orders", "total")):
        alive = {key: value for key, value in expected[table].items() if value is not None}
        assert {k: int(v) for k, v in query(f"SELECT id, {column} FROM {table}")} == alive
    assert cli(*LOAD).json["read"] == 0


def test_a_job_of_streams_is_one_job_that_a_reset_or_a_lost_table_starts_again(cli):
    append([customer(1, "Ann"), customer(2, "Bo"), {"table": "customers", "row": {"name": "?"}}])
    assert cli(*LOAD, code=3).json["streams"]["customers"]["rejected"] == 1
    (job,) = cli("status", "--json").json["jobs"]
    assert [one["stream"] for one in job["streams"]] == ["customers", "orders"]
    (reject,) = cli("rejects", job["job_id"], "--json").json["rejects"]
    assert reject["place"] == "row 3"
    assert cli("replay", job["job_id"], "--json", code=3).json["read"] == 1
    append([customer(1, "Ann", delete=True)])
    assert cli(*LOAD, "--dry-run").json["deleted"] == 1
    assert (cli(*LOAD).json["read"], query("SELECT id FROM customers")) == (1, [(2,)])
    cli("reset", job["job_id"])
    assert cli(*LOAD, code=3).json["read"] == 4
    query("DROP TABLE customers")
    assert (cli(*LOAD, code=3).json["read"], query("SELECT id FROM customers")) == (4, [(2,)])
    assert cli(*LOAD).json["read"] == 0


def test_a_position_is_saved_and_acknowledged_only_once_its_rows_are_delivered():
    broken = Script(rows(A, (1, "x")), Checkpoint(1), rows(B, (1, "y")), OSError("cable"))
    with pytest.raises(LoadError, match="cable") as failure:
        dataloader.load(broken, destination=DB)
    assert broken.told == [("from", None), ("acknowledged", 1)]
    assert (failure.value.report.delivered, query("SELECT * FROM a")) == (1, [(1, "x")])
    for options in ({"dry_run": True}, {"limit": 5}):
        dataloader.load(
            source := Script(rows(B, (1, "y")), Checkpoint(2)), destination=DB, **options
        )
        assert source.told == [("from", 1)]
    dataloader.load(source := Script(Checkpoint(3)), destination=DB, drop_columns=["v"])
    assert source.told == [("from", None), ("acknowledged", 3)]


def test_a_stream_that_fails_stops_no_other_and_holds_the_position_back():
    source = Script(rows(A, (None, "x")), rows(B, (1, "y")), Checkpoint(1))
    with pytest.raises(LoadError, match=r"The stream 'a' failed.*--max-rejects") as failure:
        dataloader.load(source, destination=DB, max_rejects=0)
    statuses = {name: one.status for name, one in failure.value.report.streams.items()}
    assert (statuses, source.told) == ({"a": "failed", "b": "success"}, [("from", None)])
    assert query("SELECT * FROM b") == [(1, "y")]


def test_after_a_truncate_the_stream_holds_only_what_follows():
    dataloader.load(Script(rows(A, *enumerate("abcdef")), Checkpoint(1)), destination=DB)
    again = rows(A, *enumerate("abcde"))
    source = Script(rows(A, (9, "z")), Truncate("a"), again, Checkpoint(2))
    report = dataloader.load(source, destination=DB)
    assert (report.read, report.dropped, report.unchanged, report.deleted) == (6, 1, 5, 1)
    assert query("SELECT * FROM a") == list(enumerate("abcde"))


def test_a_stream_that_is_complete_holds_only_its_rows_since_the_last_checkpoint():
    dataloader.load(Script(rows(A, *enumerate("abcdef")), Checkpoint(1)), destination=DB)
    earlier = Checkpoint(2), rows(A, (9, "z")), Checkpoint(3)
    source = Script(*earlier, rows(A, *enumerate("abcde")), Complete("a"), Checkpoint(4))
    dataloader.load(source, destination=DB)
    assert query("SELECT * FROM a") == list(enumerate("abcde"))


def test_streams_without_checkpoints_replace_their_files_and_keep_their_own_source_names(cli):
    messages = rows(A, (1, "x")), rows(B, (1, "y")), rows(A, (2, "z"))
    for destination in ("{stream}.csv", "{stream}.csv", None):
        source = Script(*messages, streams=[Stream("a"), B], checkpoints=False)
        dataloader.load(source, destination=destination)
    assert Path("a.csv").read_text() == "id,v\n1,x\n2,z\n"
    assert Path("b.csv").read_text() == "id,v\n1,y\n"
    assert cli("search", "--source-name", "a", "--json").json["total"] == 2


def test_a_warning_names_its_stream_and_the_job_is_not_named_by_a_placeholder(caplog):
    source = Script(rows(A, (1, 1)), rows(B, (1, "x"), (2, 2)))
    facets = {"v": {"data_type": "int"}}
    report = dataloader.load(source, source_name="shop {stream}", facets=facets)
    assert [line[:11] for line in caplog.messages] == ["b: Rejected"]
    assert (report.source_name, report.streams["a"].source_name) == ("Script", "shop a")


def test_a_stream_that_is_opened_alone_has_its_own_mark():
    class Numbers(DataSource):
        def __init__(self, top):
            self.top = top

        def connect(self, inc_column=None, max_inc_value=None):
            self.start = max_inc_value or 0

        def getSchema(self):
            return ["id"]

        def getDataBatch(self, batch_size):
            yield [{"id": number} for number in range(self.start, self.top)]

    class Tables(DataSource):
        def getStreams(self):
            return [Stream(name, key=["id"], cursor="id") for name in ("abc", "de")]

        def openStream(self, stream):
            return Numbers(len(stream.name))

    first, second = (dataloader.load(Tables(), destination=DB, table="t_{stream}") for _ in "12")
    assert {name: one.mark for name, one in first.streams.items()} == {"abc": 2, "de": 1}
    assert (first.delivered, second.read, second.delivered) == (5, 2, 0)
    assert query("SELECT count(*) FROM t_de") == [(2,)]


@pytest.mark.parametrize(
    "options",
    [{"destination": DB, "table": "t"}, {"destination": "all.jsonl"}, {"source_name": "all"}],
)
def test_streams_that_would_share_a_place_are_refused_before_any_write(options):
    with pytest.raises(ConfigError, match="'a' and 'b' would both go into"):
        dataloader.load(Script(rows(A, (1, "x"))), **options)
    assert [path.name for path in Path().iterdir()] == ["meta"]


@pytest.mark.parametrize(
    ("message", "fix"),
    [([{"id": 1}], "stream.batch"), (rows(B, (1, "x"), deletes=True), "deletes=True")],
)
def test_rows_that_fit_no_stream_are_refused(message, fix):
    with pytest.raises(LoadError, match=fix):
        dataloader.load(Script(message), destination=DB)


@pytest.mark.parametrize(
    ("old", "new", "failed"),
    [
        ("", "", []),
        ("Checkpoint(journal.tell())", "Checkpoint(10**6)", ["checkpoints"]),
        ('["id", "name"]', '["id"]', ["streams"]),
    ],
)
def test_the_check_covers_streams_and_checkpoints(write, old, new, failed):
    append([customer(number, "Ann") for number in range(9)])
    script = write("source.py", JOURNAL.read_text().replace(old, new))
    found = check_source(source_script=script, journal="shop.jsonl", source_batch_size=3)
    assert [one.check for one in found if one.status != "passed"] == failed


def test_inspect_tells_mixed_streams_apart(cli):
    append(
        [customer(1, "Ann"), {"table": "orders", "row": {"id": 1, "total": 5}}, customer(2, "B")]
    )
    streams = cli("inspect", *LOAD).json["streams"]
    assert {name: (one["rows"], one["key"]) for name, one in streams.items()} == {
        "customers": (2, ["id"]),
        "orders": (1, ["id"]),
    }
