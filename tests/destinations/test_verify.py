"""A run checks the destination against its ledger, and `dataloader verify` compares in full."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import dataloader
from tests.destinations.tables import Database

pytestmark = pytest.mark.usefixtures("forked")

JOURNAL = Path(__file__).parents[2] / "examples/journal_source.py"
MIRROR = ("--key", "id", "--changed-only", "--delete-missing")
KINDS = ("missing", "different", "extra")


def feed(name="in.csv", count=10, **changes):
    """Rows 0 to 9; `_3="x"` changes one, and `_3=None` removes it."""
    rows = {n: f"v{n}" for n in range(count)} | {int(key[1:]): v for key, v in changes.items()}
    rows = [(str(n), v) for n, v in rows.items() if v is not None]
    Path(name).write_text("id,v\n" + "".join(f"{n},{v}\n" for n, v in rows))
    return sorted(rows)


@pytest.fixture
def lite(tmp_path):
    return Database(f"sqlite:///{tmp_path}/out.db")


@pytest.fixture
def load(cli):
    def load(where, *flags, name="in.csv", code=0):
        if isinstance(where, Database):
            where = ["--destination", where.url, "--table", "t"]
        return cli("--source-file", name, *where, *flags, "--json", code=code).json

    return load


@pytest.fixture
def verify(cli):
    def verify(*flags, job="in.csv", code=0):
        result = cli("verify", job, *flags, "--json", code=code).json
        return tuple(result[kind] for kind in KINDS)

    return verify


def test_a_table_that_is_restored_or_loses_rows_is_mended(db, load):
    feed()
    load(db, *MIRROR)
    db.sql("CREATE TABLE backup AS SELECT * FROM t")
    rows = feed(_1="new", _2=None, _10="v10")
    load(db, *MIRROR)
    db.sql("DELETE FROM t", "INSERT INTO t SELECT * FROM backup")
    report = load(db, *MIRROR)
    assert (db.rows(), report["delivered"], report["deleted"]) == (rows, 2, 1)
    assert "it lacks 1 row and differs in 1." in report["notes"][-1]
    db.sql("DELETE FROM t WHERE id = '5'")
    assert (load(db, *MIRROR)["delivered"], db.rows()) == (1, rows)
    report = load(db, *MIRROR)
    assert (report["status"], report["notes"]) == ("unchanged", [])


def test_a_lost_row_that_has_left_the_source_goes_when_a_backup_brings_it_back(lite, load):
    feed()
    load(lite, *MIRROR)
    shutil.copy("out.db", "backup.db")
    lite.sql("DELETE FROM t WHERE id = '5'")
    rows = feed(_5=None)
    load(lite, *MIRROR)
    shutil.copy("backup.db", "out.db")
    assert (load(lite, *MIRROR)["deleted"], lite.rows()) == (1, rows)


def test_a_large_table_is_checked_by_its_count_and_a_sample(lite, load):
    feed(count=30_000)
    load(lite, *MIRROR)
    shutil.copy("out.db", "backup.db")
    rows = feed(count=30_000, _777="new")
    load(lite, *MIRROR)
    shutil.copy("backup.db", "out.db")
    assert load(lite, *MIRROR)["delivered"] == 1
    lite.sql("DELETE FROM t WHERE id = '12345'")
    assert (load(lite, *MIRROR)["delivered"], lite.rows()) == (1, rows)


@pytest.mark.parametrize("flags", [(), ("--mode", "append")])
def test_a_restored_table_without_a_key_is_mended(lite, load, flags):
    feed()
    load(lite, "--changed-only", *flags)
    shutil.copy("out.db", "backup.db")
    feed(_1="new")
    load(lite, "--changed-only", *flags)
    rows = sorted(lite.rows())
    shutil.copy("backup.db", "out.db")
    assert "not as this job left it" in load(lite, "--changed-only", *flags)["notes"][0]
    assert sorted(lite.rows()) == rows


def test_the_store_is_mended_and_verified(load, verify):
    mirror = ("--map-id", "id", "--map-title", "v", "--changed-only", "--delete-missing")
    feed()
    load([], *mirror)
    with closing(sqlite3.connect("meta/store.db")) as store:
        backup = sqlite3.connect(":memory:")
        store.backup(backup)
        feed(_1="new", _2=None, _10="v10")
        load([], *mirror)
        backup.backup(store)
        backup.close()
    assert verify(code=3) == (1, 1, 1)
    assert load([], *mirror)["delivered"] == 2
    assert verify() == (0, 0, 0)


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_row_that_moves_between_jobs_stays_and_both_refill_their_table(lite, load, order):
    def run(names):
        return [load(lite, *MIRROR, name=f"{name}.csv") for name in names]

    feed("a.csv"), feed("b.csv", 0, _20="b")
    assert [report["notes"] for report in run("ab")] == [[], []]
    rows = sorted(feed("a.csv", _3=None) + feed("b.csv", 0, _20="b", _3="moved"))
    run(order)
    assert lite.rows() == rows
    assert [report["notes"] for report in run(order)] == [[], []]
    lite.sql("DELETE FROM t")
    run(order)
    assert lite.rows() == rows


@pytest.mark.parametrize("name", ["out.db", "out.csv", "out.jsonl"])
def test_an_append_adds_no_copies_after_a_reset_or_a_lost_state(lite, load, cli, name):
    where = lite if name == "out.db" else ["--destination", name]
    flags = ("--changed-only", *(() if name == "out.jsonl" else ("--mode", "append")))
    feed()
    load(where, *flags)
    assert load(where, *flags, "--reset")["unchanged"] == 10
    cli("reset", "in.csv")
    assert load(where, *flags)["unchanged"] == 10
    shutil.rmtree("meta")
    feed(count=11)
    assert load(where, *flags)["delivered"] == 1
    held = lite.rows() if where is lite else Path(name).read_text().splitlines()
    assert len(held) == 11 + (name == "out.csv")


def test_a_file_that_is_removed_and_restored_around_a_failed_run_gets_no_copies(load):
    where = ["--destination", "out.csv", "--mode", "append", "--changed-only"]
    feed()
    load(where)
    Path("out.csv").rename("backup.csv")
    load(where, "--filter", "nothing > 1", code=2)
    Path("backup.csv").rename("out.csv")
    assert load(where)["unchanged"] == 10


@pytest.mark.parametrize(("choice", "left"), [("delete", 9), ("keep", 10)])
def test_deletes_do_not_end_silently_with_a_lost_state(lite, load, choice, left):
    feed()
    load(lite, *MIRROR)
    shutil.rmtree("meta")
    assert load(lite, *MIRROR)["unchanged"] == 10
    shutil.rmtree("meta")
    feed(_4=None)
    for _ in range(2):
        assert "--unknown-rows delete" in load(lite, *MIRROR, code=2)["error"]
    load(lite, *MIRROR, "--unknown-rows", choice)
    assert len(lite.rows()) == left
    feed(_4=None, _5=None)
    assert load(lite, *MIRROR, "--reset")["deleted"] == 1


KILLED_AFTER_THE_MOVE = """
import os, signal
replace = os.replace
def replace_and_die(old, new):
    replace(old, new)
    if str(new).endswith("out.csv"):
        os.kill(os.getpid(), signal.SIGKILL)
os.replace = replace_and_die
"""


@pytest.mark.parametrize("flags", [("--incremental-column", "id"), ("--mode", "append")])
def test_a_kill_just_after_a_file_is_moved_leaves_no_copies(cli, load, write, flags):
    where = ["--destination", "out.csv"]
    feed(count=1)
    load(where, *flags)
    feed(count=20, _0=None)
    write("hook/sitecustomize.py", KILLED_AFTER_THE_MOVE)
    cli("--source-file", "in.csv", *where, *flags, env={"PYTHONPATH": "hook"}, code=-9)
    assert load(where, *flags)["notes"] == []
    assert len(Path("out.csv").read_text().splitlines()) == 21


def test_a_check_that_cannot_be_made_is_a_note(load, squirro):
    flags = ("--map-id", "id", "--map-title", "v", "--changed-only")
    feed()
    load(squirro.flags, *flags)
    topic = squirro._topic
    squirro._topic = lambda verb, path, data: (
        (403, ["no"]) if "query" in path else topic(verb, path, data)
    )
    report = load(squirro.flags, *flags)
    assert report["status"] == "unchanged" and "could not be checked" in report["notes"][0]


def test_verify_tells_and_repairs_only_the_job_s_rows(db, load, verify, cli):
    feed(count=20), feed("other.csv", 0, _50="theirs")
    load(db, "--key", "id", "--changed-only")
    load(db, "--key", "id", "--changed-only", name="other.csv")
    again = ("--destination", db.url)
    assert verify(*again) == (0, 0, 0)
    rows = feed(count=20, _3=None)
    db.sql("DELETE FROM t WHERE id = '1'", "UPDATE t SET v = NULL WHERE id = '2'")
    db.sql("INSERT INTO t VALUES ('60', 'an application''s')")
    told = cli("verify", "in.csv", *again, code=3).out
    assert "missing: 1\n" in told and "different: 2\n" in told and "extra: 3\n" in told
    cli("verify", "in.csv", *again, "--repair", "--max-deletes", 0, code=1)
    repaired = cli("verify", "in.csv", *again, "--repair", "--json").json
    assert (repaired["status"], repaired["deleted"], repaired["others"]) == ("repaired", 1, 2)
    assert db.rows() == sorted([*rows, ("50", "theirs"), ("60", "an application's")])
    assert verify(*again) == (0, 0, 0)


@pytest.mark.parametrize("flags", [("--key", "id"), ()])
def test_verify_needs_no_ledger(lite, load, verify, flags):
    feed()
    load(lite, *flags)
    rows = feed(_3=None, _4="new")
    assert verify(code=3) == verify("--repair") == ((0, 1, 1) if flags else (1, 0, 2))
    assert (lite.rows(), verify()) == (rows, (0, 0, 0))


def test_a_repair_deletes_a_stray_row_only_when_told_to(lite, load, verify):
    rows = feed()
    load(lite, *MIRROR)
    lite.sql("INSERT INTO t VALUES ('99', 'stray')")
    assert verify("--repair", code=3) == verify("--repair", "--unknown-rows=delete") == (0, 0, 1)
    assert lite.rows() == rows


VALUES = """\
{"id": 1, "s": "=a,\\"b\\"\\nc", "f": 1.5, "b": true, "j": {"z": 1.50, "a": [1]}, "l": ["x"]}
{"id": 2, "s": "", "f": 2, "d": "2024-01-02", "at": "2024-01-02T03:04:05.5+02:00", "n": "1.50"}
{"id": 3, "s": null, "f": -0.0, "b": false, "n": "-0.5", "l": []}
"""
TYPES = {"d": "date", "at": "datetime", "n": "decimal"}


@pytest.fixture
def typed(write):
    write("facets.json", json.dumps({name: {"data_type": one} for name, one in TYPES.items()}))
    write("in.jsonl", VALUES)
    return ("--facets-file", "facets.json", "--map-id", "id")


def test_every_type_comes_back_from_a_table_as_it_went(db, load, verify, typed):
    load(db, *typed, name="in.jsonl")
    assert verify("--destination", db.url, job="in.jsonl") == (0, 0, 0)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.jsonl"])
def test_files_are_verified_and_repaired(load, verify, typed, write, name):
    load(["--destination", name], *typed, "--changed-only", name="in.jsonl")
    assert verify(job="in.jsonl") == (0, 0, 0)
    before = Path(name).read_bytes()
    write("in.jsonl", VALUES.replace("-0.5", "-0.7") + '{"id": 4}\n')
    assert verify(job="in.jsonl", code=3) == verify("--repair", job="in.jsonl") == (1, 1, 0)
    assert verify(job="in.jsonl") == (0, 0, 0)
    load(["--destination", name], *typed, "--changed-only", name="in.jsonl")
    write(name, before)
    load(["--destination", name], *typed, "--changed-only", name="in.jsonl")
    assert verify(job="in.jsonl") == (0, 0, 0)


def test_a_file_of_many_blocks_is_compared_in_parts(load, verify):
    rows = pl.DataFrame({"id": range(300_000)}).with_columns(v=pl.lit('a "long"\ncell' * 2))
    rows.write_parquet("in.parquet")
    load(["--destination", "out.csv"], name="in.parquet")
    rows[1:].write_parquet("in.parquet")
    assert verify(job="in.parquet", code=3) == (0, 0, 1)


def test_ckan_is_mended_and_verified(ckan, load, verify, typed):
    where = ["--destination", f"ckan+{ckan.url}/{(dataset := ckan.new_dataset())}", "--table", "t"]
    token = ("--token", ckan.token)
    load(where, *typed, *token, "--changed-only", name="in.jsonl")
    assert verify(*token, job="in.jsonl") == (0, 0, 0)
    resource = {"resource_id": ckan.call("package_show", id=dataset)["resources"][0]["id"]}
    ckan.call("datastore_delete", filters={"id": 2}, force=True, **resource)
    ckan.call("datastore_upsert", records=[{"id": 1, "s": "stale"}], force=True, **resource)
    assert verify(*token, job="in.jsonl", code=3) == (1, 1, 0)
    assert load(where, *typed, *token, "--changed-only", name="in.jsonl")["delivered"] == 2
    assert verify(*token, job="in.jsonl") == (0, 0, 0)


def test_a_restored_stream_starts_its_source_again(cli, lite, verify):
    def run(*events):
        with open("shop.jsonl", "a") as journal:
            for table, key, value in events:
                row = {"id": key, "name" if table == "customers" else "total": value}
                print(json.dumps({"table": table, "row": row, "delete": not value}), file=journal)
        flags = ("--source-script", JOURNAL, "--journal", "shop.jsonl", "--job-id", "shop")
        return cli(*flags, "--destination", lite.url, "--json").json

    run(("customers", 1, "Ann"), ("customers", 2, "Bo"), ("orders", 1, 5))
    shutil.copy("out.db", "backup.db")
    run(("customers", 1, "Anne"), ("customers", 2, None), ("customers", 3, "Cy"))
    for mend in (run, lambda: verify("--repair", job="shop")):
        shutil.copy("backup.db", "out.db")
        assert verify(job="shop", code=3) == (1, 1, 1)
        mend()
        assert lite.rows(table="customers") == [(1, "Anne"), (3, "Cy")]
        assert (verify(job="shop"), run()["read"]) == ((0, 0, 0), 0)


def test_a_child_table_is_mended_and_verified_with_its_parent(lite, load, verify, write):
    def run(*lines):
        write("in.jsonl", json.dumps({"id": 1, "lines": [{"n": n} for n in lines]}) + "\n")
        load(lite, *MIRROR, "--child-tables", "lines", name="in.jsonl")

    run(1, 2)
    shutil.copy("out.db", "backup.db")
    run(3)
    for mend in (lambda: run(3), lambda: verify("--repair", "--max-deletes=9", job="in.jsonl")):
        shutil.copy("backup.db", "out.db")
        assert verify(job="in.jsonl", code=3) == (0, 1, 1)
        mend()
        assert verify(job="in.jsonl") == (0, 0, 0)


def test_verify_says_what_it_lacks(cli, load, squirro):
    feed()
    load(squirro.flags, "--map-id", "id", "--map-title", "v")
    assert "give --token again" in cli("verify", "in.csv", code=2).err
    cli("--source-file", "in.csv", "--destination", "-", "--job-id", "piped")
    assert "cannot be read back" in cli("verify", "piped", code=2).err


class TestSquirro:
    @pytest.fixture
    def run(self, load, squirro):
        mapping = ("--map-id", "id", "--map-title", "v", "--changed-only", "--delete-missing")
        return lambda *flags, **more: load(squirro.flags, *mapping, *flags, **more)

    @pytest.fixture
    def quickly(self, squirro):
        """As `run`, in this process, with no wait for indexing. Gives how many items were sent."""
        options = {"map_id": "id", "map_title": "v", "map_url": "v", "changed_only": True}
        options |= {**squirro.options, "indexing_time": 0, "source_file": "in.csv"}
        return lambda: dataloader.load(**options).delivered

    def test_a_delete_takes_the_item_of_its_own_source_and_is_tried_again(self, run, squirro):
        feed(), feed("other.csv")
        run(), run(name="other.csv")
        feed(_3=None)
        squirro.refuses_deletes = 404
        assert run(code=3)["not_deleted"] == 1
        squirro.refuses_deletes = None
        report = run()
        assert (report["deleted"], report["open_rejects"], squirro.scrolls) == (1, 0, {})
        left = [one for one in squirro.held.values() if one["external_id"] == "3"]
        assert [one["sources"][0]["title"] for one in left] == ["other.csv"]

    def test_items_get_time_to_show_and_one_deleted_before_that_goes(self, run, squirro):
        squirro.backlog = []
        feed()
        run()
        assert run()["status"] == "unchanged"
        feed(_3=None)
        run()
        squirro.catch_up()
        assert run("--indexing-time=0")["deleted"] == 1
        squirro.lose("1", "2")
        assert (run()["delivered"], len(squirro.items)) == (2, 9)

    def test_what_the_pipeline_drops_is_sent_once_more_and_then_left(self, quickly, squirro):
        squirro.drops = lambda item: item["title"] == "spam"
        feed(_1="spam")
        assert [quickly() for _ in range(3)] == [10, 1, 0]
        feed(_1="spam", _11="spam")
        assert [quickly() for _ in range(2)] == [1, 0]
        squirro.lose("5")
        assert [quickly() for _ in range(2)] == [1, 0]

    def test_items_that_it_merges_do_not_take_turns(self, quickly, squirro, verify):
        squirro.merges = True
        feed(_1="same", _2="same")
        assert [quickly() for _ in range(5)] == [10, 1, 1, 0, 0]
        assert verify("--token", squirro.token, code=3) == (1, 0, 0)

    @pytest.mark.parametrize("flags", [("--changed-only",), ()])
    def test_verify_goes_by_ids(self, load, squirro, cli, verify, flags):
        feed()
        load(squirro.flags, "--map-id", "id", "--map-title", "v", *flags)
        feed(_3=None)
        squirro.lose("1")
        repaired = cli("verify", "in.csv", "--token", squirro.token, "--repair", "--json").json
        assert [repaired[name] for name in (*KINDS, "delivered", "deleted")] == [1, 0, 1, 1, 1]
        assert verify("--token", squirro.token) == (0, 0, 0)

    def test_a_facet_may_have_statistics(self, run, squirro, write):
        feed()
        run("--facets-file", write("facets.json", '{"v": {"compute_statistics": true}}'))
        assert squirro.facets["v"]["compute_statistics"] is True


def test_a_trial_with_a_limit_does_not_hide_a_lost_state(lite, load):
    feed()
    load(lite, *MIRROR)
    rows = feed(_9=None)
    anew = (*MIRROR, "--meta-db-dir=anew")
    load(lite, *anew, "--limit=2")
    assert "--unknown-rows" in load(lite, *anew, code=2)["error"]
    load(lite, *anew, "--unknown-rows=delete")
    assert lite.rows() == rows


def test_an_equal_row_of_a_file_that_has_gone_is_no_copy(lite, load, verify):
    for day in ("1.csv", "2.csv"):
        feed(day, count=1)
        load(lite, "--mode=append", "--changed-only", "--job-id=days", name="*.csv")
    Path("1.csv").unlink()
    assert verify(job="days") == (0, 0, 0)
    lite.sql("INSERT INTO t SELECT * FROM t")
    assert verify(job="days", code=3)[2]


def test_a_repair_replaces_a_file_that_cannot_be_read(load, verify):
    rows = feed()
    load(["--destination=out.parquet"])
    Path("out.parquet").write_text("junk")
    assert verify("--repair") == (10, 0, 0)
    assert pl.read_parquet("out.parquet").rows() == rows


def test_a_key_that_the_table_takes_for_the_old_one_is_stored_as_the_source_has_it(
    lite, load, verify
):
    lite.sql("CREATE TABLE t (id text COLLATE NOCASE PRIMARY KEY, v text)")
    for key in ("abc", "ABC"):
        Path("in.csv").write_text(f"id,v\n{key},1\n")
        load(lite, *MIRROR)
    assert (lite.rows(), verify()) == ([("ABC", "1")], (0, 0, 0))


def test_a_rejected_row_whose_key_is_spelled_anew_stays_until_it_leaves(lite, load):
    lite.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    flags = (*MIRROR, '--facets={"v": {"data_type": "int"}}')
    for row, code, kept in [("1.0,5", 0, [(1, 5)]), ("1,bad", 3, [(1, 5)]), ("", 0, [])]:
        Path("in.csv").write_text(f"id,v\n2,2\n3,3\n{row}")
        load(lite, *flags, code=code)
        assert lite.rows() == [*kept, (2, 2), (3, 3)]


def test_items_are_equal_in_whichever_company_they_were_loaded(load, verify, write):
    write("in.csv", "id,a,b\n1,,x\n2,y,z\n")
    load([], *MIRROR)
    write("in.csv", "id,a,b\n2,y,z\n")
    assert verify(code=3) == (0, 0, 1)
