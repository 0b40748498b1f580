"""Which inputs are read for which loads, and what state each keeps."""

import json
from pathlib import Path

import polars as pl
import pytest

from dataloader import ConfigError, DataSource, LoadError, Pipeline

DB = "sqlite:///out.db"


def counts(report):
    return report.read, report.delivered, report.unchanged, report.dropped, report.rejected


@pytest.mark.parametrize(
    ("pipeline", "missing"),
    [
        (Pipeline("p"), r"\.extract\(.*, and \.load\("),
        (Pipeline("p").extract("a.csv"), r"Call \.load\("),
        (Pipeline("p").load("a.csv"), r"Call \.extract\([^,]*$"),
    ],
)
def test_an_incomplete_pipeline_says_what_is_missing(pipeline, missing):
    with pytest.raises(ConfigError, match=missing):
        pipeline.run()


def test_nothing_opens_before_run(write, tmp_path):
    pipeline = Pipeline("p", settings="s.yaml").extract("a.csv").schema("f.json")
    pipeline.transform(lambda frame: frame).load(section="to")
    assert not list(tmp_path.iterdir())
    write("a.csv", "n\n01\n")
    write("f.json", "{n: {data_type: 'int'}}")
    write("s.yaml", "to: {destination: out.csv}")
    assert pipeline.run().delivered == 1
    assert Path("out.csv").read_text() == "n\n1\n"


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"tabel": "t"}, "Did you mean 'table'"),
        ({"destination": "out.doc"}, "no known kind"),
        ({"destination": "out.csv"}, "Two loads"),
        ({"section": "to"}, "needs a file"),
        ({"workers": 2}, "one process"),
    ],
)
def test_a_mistake_in_the_last_load_leaves_the_first_unwritten(write, last, message):
    pipeline = Pipeline("p").extract(write("a.csv", "n\n1\n")).load("out.csv").load(**last)
    with pytest.raises(ConfigError, match=message):
        pipeline.run()
    assert not Path("out.csv").exists()


def test_one_read_feeds_every_load(rows_source, query):
    source = rows_source([{"id": number} for number in range(2500)])
    report = Pipeline("p").extract(source).load(DB, table="t").load("o.parquet").load().run()
    assert (source.reads, source.is_open) == (1, False)
    assert [one.delivered for one in report.loads] == [2500] * 3
    assert query("SELECT count(*) FROM t") == [(2500,)]
    assert pl.read_parquet("o.parquet")["id"].to_list() == list(range(2500))
    assert json.loads(report.to_json())["loads"][1]["delivered"] == 2500


def test_each_load_has_its_own_state(write, query):
    write("in/a.csv", "id,v\n1,a\n")
    pipeline = Pipeline("p").extract("in/*.csv").load(DB, table="t", key="id").load("o.csv")
    pipeline.run()
    Path("o.csv").unlink()
    assert [one.status for one in pipeline.run().loads] == ["unchanged", "success"]
    write("in/b.csv", "id,v\n2,b\n")
    assert [counts(one)[:2] for one in pipeline.run().loads] == [(1, 1), (2, 2)]
    assert query("SELECT * FROM t") == [("1", "a"), ("2", "b")]
    assert Path("o.csv").read_text() == "id,v\n1,a\n2,b\n"
    assert pipeline.run().status == "unchanged"


def test_a_failed_load_does_not_stop_the_others(write, query):
    query("CREATE TABLE t (n TEXT)")
    pipeline = Pipeline("p").extract(write("a.csv", "n\n1\n")).load(DB, table="t").load("o.csv")
    with pytest.raises(ConfigError, match="did not create") as failure:
        pipeline.run()
    assert [one.status for one in failure.value.report.loads] == ["failed", "success"]


def test_a_source_that_fails_midway_fails_every_load():
    class Breaks(DataSource):
        def getSchema(self):
            return ["n"]

        def getDataBatch(self, batch_size):
            yield [{"n": 1}]
            raise OSError("cable")

    with pytest.raises(LoadError, match=r"test_runs.py, line \d+: OSError: cable") as failure:
        Pipeline("p").extract(Breaks()).load("a.csv").load("b.csv").run()
    assert [one.status for one in failure.value.report.loads] == ["failed", "failed"]
    assert not list(Path().glob("*.csv"))


def test_several_extracts_go_on_as_one_input_and_are_skipped_apart(write, query, rows_source):
    write("a.csv", "id;n\n1;5\n")
    write("b.json", '[{"id": "2", "note": "x"}]')
    pipeline = Pipeline("p").extract("a.csv", csv_delimiter=";").extract("b.json")
    pipeline.schema({"n": {"data_type": "int"}}).load(DB, table="t", key="id")
    assert pipeline.run().delivered == 2
    write("b.json", '[{"id": "2", "note": "y"}]')
    assert counts(pipeline.run()) == (1, 1, 0, 0, 0)
    assert query("SELECT id, n, note FROM t") == [("1", 5, None), ("2", None, "y")]

    pipeline.extract(source := rows_source([{"id": "3"}])).run()
    source.rows = [{"id": "4"}]
    assert counts(pipeline.run()) == (1, 1, 0, 0, 0)


def test_a_step_sees_the_columns_of_a_skipped_extract(write, query):
    pipeline = (
        Pipeline("p").extract(write("a.csv", "id,n\n1,5\n")).extract(write("b.csv", "id\n2\n"))
    )
    pipeline.schema({"n": {"data_type": "int"}}).transform(lambda frame: frame)
    pipeline.load(DB, table="t", key="id").run()
    write("b.csv", "id\n2\n3\n")
    assert counts(pipeline.run()) == (2, 1, 1, 0, 0)
    assert query("SELECT id, n FROM t") == [("1", 5), ("2", None), ("3", None)]


def test_extracts_cannot_differ_in_an_option_of_the_whole():
    pipeline = Pipeline("p").extract("a.csv", date_order="day-first").extract("b.csv").load()
    with pytest.raises(ConfigError, match="`date_order` holds for the rows of every extract"):
        pipeline.run()


def test_a_plugins_option_is_its_own_though_a_load_has_one_of_that_name(query):
    class Named(DataSource):
        def getArguments(self):
            return [{"name": "table"}]

        def getSchema(self):
            return ["name"]

        def getDataBatch(self, batch_size):
            yield [{"name": self.args.table}]

    Pipeline("p").extract(Named(), table="theirs").load(DB, table="ours").run()
    assert query("SELECT * FROM ours") == [("theirs",)]


def test_the_mark_follows_the_source_and_each_load_has_its_own(query):
    query("CREATE TABLE t (id INTEGER PRIMARY KEY, seq INTEGER)", "in.db")
    query("INSERT INTO t VALUES (1, 1), (2, 5000)", "in.db")
    pipeline = Pipeline("p", key="id").extract(
        source_type="database",
        db_connection="sqlite:///in.db",
        input_table="t",
        incremental_column="seq",
    )
    pipeline.transform(lambda frame: frame.with_columns(pl.col("seq") * 1000))
    assert pipeline.load(DB, table="a").run().mark == 5000
    query("INSERT INTO t VALUES (3, 5001)", "in.db")
    report = pipeline.load(DB, table="b").run()
    assert [counts(one)[:2] for one in report.loads] == [(2, 1), (3, 3)]
    assert query("SELECT * FROM a") == query("SELECT * FROM b") != []
    assert [(one.mark, one.delivered) for one in pipeline.run().loads] == [(5001, 0)] * 2


def test_a_plugins_stored_values_reach_every_load():
    class Pages(DataSource):
        def getSchema(self):
            return ["page"]

        def getDataBatch(self, batch_size):
            self.key_value_store[["page"]] = page = self.key_value_store.get(["page"], 0) + 1
            yield [{"page": page}]

    pipeline = Pipeline("p", mode="append").extract(Pages()).load("a.csv").load("b.csv")
    pipeline.run()
    pipeline.run()
    assert Path("a.csv").read_text() == Path("b.csv").read_text() == "page\n1\n2\n"


@pytest.mark.parametrize("loads", [["a.csv"], ["a.csv", "b.csv"]])
def test_a_limit_counts_source_rows(write, loads):
    pipeline = Pipeline("p").extract(write("in.csv", "n\n" + "1\n2\n" * 50))
    pipeline.transform(lambda frame: frame.filter(pl.col("n") == "1"))
    for name in loads:
        pipeline.load(name)
    report = pipeline.run(limit=10, dry_run=True)
    assert [counts(one) for one in report.loads] == [(10, 5, 0, 5, 0)] * len(loads)
    assert not Path("a.csv").exists()


def test_keywords_win_over_settings_whose_paths_start_at_the_file(write):
    write("conf/a.csv", "x|y\n1|2\n")
    sections = {"in": {"a": {"source-file": "a.csv", "csv_delimiter": "|"}}}
    write("conf/s.json", json.dumps(sections | {"out": {"destination": "no.csv"}}))
    pipeline = Pipeline("p", settings="conf/s.json").extract(section="in.a")
    pipeline.load("o.csv", section="out").run()
    assert Path("o.csv").read_text() == "x,y\n1,2\n"
    with pytest.raises(ConfigError, match=r"has no section 'in\.b'"):
        pipeline.extract(section="in.b").run()


def test_a_replay_never_passes_by_the_steps(write, cli):
    pipeline = (
        Pipeline("p").extract(write("a.csv", "n\n1\nx\n")).schema({"n": {"data_type": "int"}})
    )
    assert pipeline.load(DB, table="t").run().rejected == 1
    assert cli("replay", "p", "--json", code=3).json["rejected"] == 1

    assert pipeline.transform(lambda frame: frame).run().rejected == 1
    assert "transforms of the pipeline 'p'" in cli("replay", "p", code=2).err
    write("a.csv", "n\n1\n2\n")
    assert pipeline.run().open_rejects == 0


def test_a_row_rejected_before_its_id_is_known_is_not_deleted(write, query):
    pipeline = Pipeline("p").extract(write("a.csv", "id,n\n01,1\n02,2\n"))
    pipeline.schema({"id": {"data_type": "int"}, "n": {"data_type": "int"}})
    pipeline.transform(lambda frame: frame.with_columns(pl.col("id") + 10))
    pipeline.load(DB, table="t", key="id", delete_missing=True, max_deletes=5).run()
    write("a.csv", "id,n\n01,1\n02,x\n")
    assert "Nothing was deleted" in pipeline.run().notes[0]
    write("a.csv", "id,n\n01,1\n")
    assert pipeline.run().deleted == 1
    assert query("SELECT * FROM t") == [(11, 1)]


@pytest.mark.parametrize(
    ("pipeline", "fix"),
    [
        (lambda: Pipeline("p").extract(pl.DataFrame({"a": [1]})), "not a DataFrame.*DataSource"),
        (lambda: Pipeline("p").extract([{"a": 1}]), "not a dict"),
        (lambda: Pipeline("p", csv_delimiter=";").extract("a.csv"), r"give it to extract\("),
        (lambda: Pipeline("p").extract("a.csv").transform(lambda f: f.dropna()), "pandas=True"),
    ],
)
def test_a_newcomers_mistake_names_its_fix(pipeline, fix):
    Path("a.csv").write_text("a\n1\n")
    with pytest.raises(LoadError, match=fix):
        pipeline().load("out.csv").run()
