import os
import sqlite3
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import dataloader
from dataloader import ConfigError, DataSource, LoadError

MAPPING = {"map_id": "id", "map_title": "title"}


@pytest.fixture
def load(squirro, write):
    def load(*rows, file="in.csv", **options):
        if rows:
            write(file, "\n".join(["id,title,seq", *filter(None, rows)]) + "\n")
        return dataloader.load(**{"source_file": file, **MAPPING, **squirro.options, **options})

    return load


def numbered(count):
    return [f"{n},t{n},{n}" for n in range(1, count + 1)]


def titles(squirro):
    return {key: item["title"] for key, item in squirro.items.items()}


class Listed(DataSource):
    def __init__(self, *batches):
        self.batches = batches

    def connect(self, inc_column=None, max_inc_value=None):
        self.given_mark = max_inc_value

    def getSchema(self):
        return ["id", "title", "seq"]

    def getDataBatch(self, batch_size):
        for batch in self.batches:
            if isinstance(batch, Exception):
                raise batch
            yield batch


def row(number, seq=None):
    return {"id": number, "title": f"t{number}", "seq": seq}


def test_a_file_s_ties_late_rows_and_edits_arrive_and_the_mark_is_a_number(load, squirro):
    load("1,a,98", "2,b,99", incremental_column="seq")
    report = load("1,edited,98", "2,b,99", "3,c,100", "4,d,99", "5,e,", incremental_column="seq")
    assert (report.delivered, report.unchanged, report.mark) == (4, 1, 100)
    assert type(report.mark) is int
    assert squirro.items["1"]["title"] == "edited"


@pytest.mark.parametrize(
    ("values", "mark"),
    [
        ([9, 1, 5, None], 9),
        (["99", "100", ""], "100"),
        ([Decimal("1.10"), Decimal("1.09")], Decimal("1.10")),
        ([2**70, 2**70 + 1], 2**70 + 1),
        ([1.5, float("nan"), float("inf")], 1.5),
        ([datetime(2024, 1, 1), datetime(2099, 1, 1)], datetime(2024, 1, 1)),
        (["2024-01-01T10:00+02:00", "2024-01-01T09:00Z", "0000-00-00"], "2024-01-01T09:00Z"),
        (
            [datetime(2024, 1, 1, 9, tzinfo=timezone(timedelta(hours=-2))), datetime(2024, 1, 1)],
            datetime(2024, 1, 1, 11, tzinfo=UTC),
        ),
        (["31.12.2023", "01.01.2024"], None),
    ],
)
def test_a_plugin_gets_back_the_largest_value_as_it_yielded_it(values, mark):
    source = Listed([row(n, value) for n, value in enumerate(values)])
    for _ in range(2):
        dataloader.load(source, incremental_column="seq", **MAPPING)
    assert source.given_mark == mark
    assert repr(source.given_mark) in map(repr, [*values, None])


def test_a_failed_run_moves_no_mark_and_the_next_sends_only_the_rest(load, squirro):
    options = {"incremental_column": "seq", "batch_size": 2, "parallel_uploaders": 1}
    squirro.fail = lambda number, items: 503 if number > 1 else None
    with pytest.raises(LoadError) as failure:
        load(*numbered(6), retry_seconds=0, **options)
    assert failure.value.report.mark is None
    squirro.fail = None
    report = load(**options)
    assert (report.delivered, report.unchanged, report.mark, len(squirro.items)) == (4, 2, 6, 6)


def test_a_killed_load_resumes(cli, write, squirro, wait_until):
    write("in.csv", "\n".join(["id,title,seq", *numbered(60)]))
    command = ["--source-file", "in.csv", "--map-id", "id", "--changed-only", *squirro.flags]
    squirro.fail = lambda number, items: 503 if number > 20 else None
    with cli.start(*command, "--batch-size", 1) as process:
        wait_until(lambda: squirro.pushes > 25)
        process.kill()
    squirro.fail = None
    assert cli(*command, "--json").json["unchanged"] >= 16
    assert len(squirro.items) == 60


def test_a_row_that_may_have_been_sent_is_sent_again_after_it_changes_back(load, squirro):
    def store_and_fail(number, items):
        squirro.items["1"] = items[0]
        return 500

    load("1,old,1", changed_only=True)
    squirro.fail = store_and_fail
    with pytest.raises(LoadError):
        load("1,new,1", changed_only=True, retry_seconds=0)
    squirro.fail = None
    load("1,old,1", changed_only=True)
    assert titles(squirro) == {"1": "old"}


def test_a_changed_cursor_is_refused_until_reset(load, cli):
    load(*numbered(3), incremental_column="seq")
    with pytest.raises(ConfigError, match=r"'seq'.*--reset"):
        load(incremental_column="id")
    assert load(incremental_column="id", reset=True).delivered == 3
    cli("reset", "in.csv")
    assert load(incremental_column="seq").delivered == 3


def test_reset_sets_a_mark_of_the_right_kind(cli):
    source = Listed([row(1, datetime(2024, 5, 1, tzinfo=UTC))])
    dataloader.load(source, incremental_column="seq", **MAPPING)
    assert "same kind" in cli("reset", "Listed", "--mark", "12", code=2).err
    cli("reset", "Listed", "--mark", "2024-01-01")
    assert dataloader.load(source, incremental_column="seq", **MAPPING).delivered == 1
    assert source.given_mark == datetime(2024, 1, 1, tzinfo=UTC)


def test_an_unchanged_file_is_skipped_until_a_setting_or_the_destination_changes(load, squirro):
    first = load(*numbered(3), changed_only=True)
    again = load(*numbered(3), changed_only=True)
    assert (again.status, again.exit_code, again.checksum) == ("unchanged", 0, first.checksum)
    assert load(changed_only=True, map_title="seq").delivered == 3
    squirro.sources.clear()
    assert load(changed_only=True, map_title="seq").delivered == 3


def test_a_plain_run_sends_everything_and_its_items_can_be_deleted_later(load, squirro):
    load(*numbered(9), delete_missing=True)
    assert load(*numbered(10)).delivered == 10
    report = load(*numbered(9), delete_missing=True)
    assert (report.delivered, report.deleted, len(squirro.items)) == (9, 1, 9)


def test_limit_moves_no_mark_and_deletes_nothing(load, squirro):
    options = {"incremental_column": "seq", "delete_missing": True}
    load(*numbered(5), **options)
    report = load("9,new,9", limit=1, **options)
    assert (report.mark, report.deleted, len(squirro.items)) == (5, 0, 6)


def test_a_missing_row_is_deleted_and_can_come_back(load, squirro):
    load(*numbered(3), delete_missing=True)
    assert load("1,t1,1", "3,t3,3", delete_missing=True).deleted == 1
    assert load(delete_missing=True).deleted == 0
    assert load(*numbered(3), delete_missing=True).delivered == 1


def test_turning_deletes_on_reads_an_unchanged_file(load):
    load(*numbered(5), changed_only=True)
    load(*numbered(4), changed_only=True)
    assert load(changed_only=True, delete_missing=True).deleted == 1


@pytest.mark.parametrize("kept", [0, 20])
def test_a_large_delete_needs_max_deletes(load, squirro, kept):
    load(*numbered(30), delete_missing=True)
    with pytest.raises(LoadError, match=f"--max-deletes {30 - kept}"):
        load("", *numbered(kept), delete_missing=True)
    assert len(squirro.items) == 30
    assert load(delete_missing=True, max_deletes=30).deleted == 30 - kept


def test_rejected_rows_count_as_present_and_one_without_an_id_cancels_deletes(load, write):
    options = {"delete_missing": True, "facets_file": write("f.json", "{seq: {data_type: 'int'}}")}
    load(*numbered(10), **options)
    assert load(*numbered(9), "10,t10,ten", **options).deleted == 0
    report = load(*numbered(8), "9,broken", **options)
    assert report.deleted == 0 and "no known id" in report.notes[0]


def test_a_broken_or_filtered_read_deletes_nothing(squirro):
    options = {"delete_missing": True, "incremental_column": "seq", **MAPPING, **squirro.options}
    rows = [row(n, n) for n in range(30)]
    dataloader.load(Listed(rows), **options)
    with pytest.raises(LoadError, match="page two"):
        dataloader.load(Listed(rows[:29], OSError("page two")), **options)
    assert "Nothing was deleted" in dataloader.load(Listed(rows[:29]), **options).notes[0]
    assert len(squirro.items) == 30


def test_a_refused_delete_is_reported_and_can_be_replayed(load, squirro, cli):
    load(*numbered(5), delete_missing=True)
    squirro.refuses_deletes = 404
    report = load(*numbered(4), delete_missing=True)
    assert (report.deleted, report.not_deleted, report.exit_code) == (0, 1, 3)
    assert load(delete_missing=True).open_rejects == 1
    squirro.refuses_deletes = None
    replayed = cli("replay", "in.csv", "--token", squirro.token, "--json").json
    assert (replayed["deleted"], replayed["open_rejects"]) == (1, 0)


@pytest.mark.parametrize("later", [(), ("2,new,4",)])
def test_a_refused_flagged_delete_is_tried_again_without_its_row(load, squirro, later):
    options = {"map_flag": "title", "changed_only": True}
    load(*numbered(2), **options)
    squirro.refuses_deletes = 400
    assert load("1,d,3", **options).rejected == 1
    assert load(*later, **options).open_rejects == 1
    squirro.refuses_deletes = None
    report = load(**options)
    assert (report.deleted, report.open_rejects, list(squirro.items)) == (1, 0, ["2"])
    assert load(**options).status == "unchanged"


def test_a_row_that_returns_calls_off_its_refused_delete(load, squirro):
    options = {"map_flag": "title", "changed_only": True}
    load(*numbered(2), **options)
    squirro.refuses_deletes = 400
    load("1,d,3", **options)
    squirro.refuses_deletes = None
    assert load("1,t1,1", **options).open_rejects == 0
    assert sorted(squirro.items) == ["1", "2"]


def test_a_flagged_delete_is_sent_once(load):
    options = {"map_flag": "title", "incremental_column": "seq"}
    load(*numbered(2), **options)
    assert load("1,d,3", **options).deleted == 1
    assert load("1,d,3", "2,t2,2", **options).unchanged == 2


def test_an_id_repeated_far_apart_ends_at_its_last_row_and_then_stays_quiet(squirro):
    options = {"changed_only": True, **MAPPING, **squirro.options}
    first, last = {"id": 0, "title": "first"}, {"id": 0, "title": "last"}
    filler = [row(n) for n in range(1, 1500)]
    assert dataloader.load(Listed([first, *filler, last]), **options).repeated == 1
    assert squirro.items["0"]["title"] == "last"
    report = dataloader.load(Listed([first, *filler, last]), **options)
    assert (report.delivered, report.unchanged) == (0, 1501)
    dataloader.load(Listed([first, *filler]), **options)
    assert squirro.items["0"]["title"] == "first"


def test_many_files_keep_a_record_each_and_the_last_file_wins(load, write, squirro):
    def run():
        return load(file="*.csv", changed_only=True, delete_missing=True, max_deletes=9)

    write("b.csv", "id,title\n1,from b\n2,only b\n")
    run()
    os.utime(write("a.csv", "id,title\n1,from a\n3,only a\n"), (0, 0))
    assert run().read == 2
    assert titles(squirro) == {"1": "from b", "2": "only b", "3": "only a"}
    assert run().status == "unchanged"
    Path("b.csv").unlink()
    run()
    assert titles(squirro) == {"1": "from a", "3": "only a"}


def test_job_id_ties_dated_files_together_and_keeps_their_rejects(load, squirro):
    options = {"job_id": "daily", "changed_only": True}
    load("1,a,1", "bad", file="monday.csv", **options)
    assert load("1,a,1", "bad", file="tuesday.csv", **options).status == "unchanged"
    report = load("1,a,1", "2,b,2", file="wednesday.csv", **options)
    assert (report.delivered, report.open_rejects, len(squirro.sources)) == (1, 1, 1)


def test_a_later_version_retires_a_reject(squirro, write):
    facets = write("f.json", "{seq: {data_type: 'int'}}")
    options = {"incremental_column": "id", "facets_file": facets, **MAPPING}
    assert dataloader.load(Listed([row(1, 1), row(2, "x")]), **options).open_rejects == 1
    assert dataloader.load(Listed([row(3, 3)]), **options).open_rejects == 1
    assert dataloader.load(Listed([row(2, 2), row(3, "x")]), **options).open_rejects == 1
    assert dataloader.load(Listed([row(3, 3)]), **options).open_rejects == 0


def test_standard_input_needs_a_job_id_for_state(cli):
    assert "--job-id" in cli("--changed-only", stdin="id\n1\n", code=2).err
    reports = [cli("--changed-only", "--job-id", "j", "--json", stdin="id\n1\n") for _ in "12"]
    assert [report.json["delivered"] for report in reports] == [1, 0]


@pytest.mark.parametrize("damage", [b"", b"not a database" * 100, None])
def test_damaged_state_is_an_error_until_reset(load, cli, damage):
    load(*numbered(2), incremental_column="seq")
    (state,) = Path("meta").glob("*.jobs/*.db")
    state.unlink() if damage is None else state.write_bytes(damage)
    with pytest.raises(LoadError, match="dataloader reset"):
        load(incremental_column="seq")
    assert "dataloader reset" in cli("status", code=1).out
    cli("reset", "in.csv")
    assert load(incremental_column="seq").delivered == 2


def test_state_from_a_newer_format_is_refused(load):
    load(*numbered(1))
    with sqlite3.connect("meta/state.db") as catalog:
        catalog.execute("PRAGMA user_version = 99")
    with pytest.raises(LoadError, match="newer dataloader"):
        load()


def test_status_shows_the_mark_and_the_history(load, cli):
    checksum = load(*numbered(2), incremental_column="seq").checksum
    with pytest.raises(ConfigError):
        load(map_url="absent")
    load(incremental_column="seq")
    (job,) = cli("status", "in.csv", "--json").json["jobs"]
    assert (job["mark"], job["locked_by"]) == (2, None)
    assert [run["status"] for run in job["runs"]][1:] == ["failed", "success"]
    assert job["runs"][2]["checksum"] == checksum
    assert "'absent'" in cli("status", "in.csv").out
    assert "Did you mean 'in.csv'" in cli("status", "inn.csv", code=2).err


def test_a_listed_row_behind_the_mark_is_fetched_but_no_cleared_reject(write, cli):
    class Table(Listed):
        def getDataBatch(self, batch_size):
            yield [one for one in self.batches[0] if one["id"] >= (self.given_mark or 0)]

        def getIds(self, columns):
            return [pl.DataFrame({"id": [one["id"] for one in self.batches[0]]})]

    def run(*rows):
        facets = write("f.json", "{seq: {data_type: 'int'}}")
        options = {"incremental_column": "id", "delete_missing": True, "facets_file": facets}
        return dataloader.load(Table([*rows, row(2, "x"), row(9)]), **options, **MAPPING)

    run()
    cli("rejects", "Table", "--clear")
    assert not any(run().notes for _ in range(2))
    assert [run(row(1)).delivered for _ in range(2)] == [1, 0]
