"""Steps of a user's own, costly ones, and the replay of their rejects."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from dataloader import ConfigError, LoadError, Pipeline, Step
from dataloader.frames import rejecting

EXAMPLES = Path(__file__).parents[2] / "examples"
DB = "sqlite:///out.db"


class Shout(Step):
    costly = True
    adds = ("loud",)
    definition = "shout"

    def __init__(self):
        self.seen = []
        self.refuses = "bad"

    def apply(self, chunks):
        for chunk in chunks:
            texts = chunk.rows["text"].to_list()
            self.seen += texts
            good = [row for row, text in enumerate(texts) if text not in (self.refuses, "skip")]
            rows = chunk.rows[good].with_columns(loud=pl.col("text").str.to_uppercase())
            yield chunk.with_rows(rows, good)
            bad = [(row, "no", "text") for row, text in enumerate(texts) if text == self.refuses]
            yield rejecting(chunk, bad)


def counts(report):
    return report.read, report.delivered, report.unchanged, report.dropped, report.rejected


def test_the_example_scores_only_the_row_that_changed(write, query):
    def scored():
        command = [sys.executable, EXAMPLES / "costly_step.py", "in.csv"]
        return subprocess.check_output(command, text=True).count("Scoring")

    write("in.csv", "id,headline\n1,Heron\n2,Crane\n3,Stork\n")
    assert scored() == 3
    write("in.csv", "id,headline\n1,Heron\n2,Two cranes\n3,Stork\n")
    assert scored() == 1
    assert query("SELECT count(novelty) FROM scores", "novelty.db") == [(3,)]


@pytest.mark.parametrize("key", [{"map_id": "id"}, {}])
def test_a_costly_step_sees_only_changes_and_deletes_stay_right(write, squirro, key):
    step = Shout()
    pipeline = Pipeline("p").extract("in.csv").step(step)
    pipeline.load(map_title="loud", delete_missing=True, max_deletes=9, **key, **squirro.options)
    write("in.csv", "id,text\n1,a\n2,b\n3,c\n4,skip\n")
    assert counts(pipeline.run()) == (4, 3, 0, 1, 0)
    step.seen.clear()
    write("in.csv", "id,text\n1,a\n2,x\n")
    assert (counts(pipeline.run()), step.seen) == ((2, 1, 1, 0, 0), ["x"])
    assert sorted(item["title"] for item in squirro.items.values()) == ["A", "X"]
    step.definition = "another"
    assert pipeline.run().delivered == 2


def test_an_unchanged_row_is_not_skipped_after_another_version_of_it(write, query):
    pipeline = Pipeline("p").extract("in.csv").step(Shout()).load(DB, table="t", key="id")
    for text in ("1,a\n", "1,b\n1,a\n", "1,a\n1,b\n"):
        write("in.csv", "id,text\n" + text)
        pipeline.run()
        assert query("SELECT loud FROM t") == [(text[-2].upper(),)]


def test_a_replay_goes_on_from_the_step_that_refused_the_row(write, query, cli):
    step = Shout()
    pipeline = Pipeline("p").extract(write("in.csv", "id,n,text\n1,x,a\n2,2,bad\n3,3,c\n"))
    pipeline.schema({"n": {"data_type": "int"}})
    pipeline.transform(lambda frame: frame.with_columns(pl.col("n") * 10))
    assert pipeline.step(step).load(DB, table="t", key="id").run().rejected == 2
    assert "replay()" in cli("replay", "p", code=2).err
    step.refuses = None
    assert counts(pipeline.replay()) == (2, 1, 0, 0, 1)
    write("bad.csv", cli("rejects", "p").out.replace("1,x,a", "1,1,a"))
    assert pipeline.replay("bad.csv").open_rejects == 0
    assert query("SELECT id, n, loud FROM t ORDER BY id") == [
        ("1", 10, "A"),
        ("2", 20, "BAD"),
        ("3", 30, "C"),
    ]


def test_the_command_replays_a_row_that_has_passed_every_step(write, query, cli):
    query("CREATE TABLE t (id TEXT PRIMARY KEY, n TEXT CHECK (n != 'x!'))")
    pipeline = Pipeline("p").extract(write("in.csv", "id,n\n1,x\n"))
    pipeline.transform(lambda frame: frame.with_columns(pl.col("n") + "!"))
    assert pipeline.load(DB, table="t", key="id").run().rejected == 1
    write("bad.csv", cli("rejects", "p").out.replace("1,x!", "1,y!"))
    cli("replay", "p", "bad.csv")
    assert query("SELECT * FROM t") == [("1", "y!")]


def test_a_reject_is_not_replayed_past_a_step_that_has_changed(write):
    def pipeline(function):
        first = Pipeline("p").extract("in.csv").transform(function).step(Shout())
        return first.load(DB, table="t", key="id")

    write("in.csv", "id,text\n1,bad\n2,b\n")
    pipeline(lambda frame: frame).run()
    with pytest.raises(ConfigError, match="a step before it has changed"):
        pipeline(lambda frame: frame.clone()).replay()


def test_a_step_s_mistakes_are_named(write):
    pipeline = Pipeline("p").extract(write("in.csv", "id\n1\n")).step(Shout()).load("o.csv")
    with pytest.raises(LoadError, match=r"The step failed: .*test_steps.py, line \d+"):
        pipeline.run()
    with pytest.raises(ConfigError, match="put it after the others"):
        pipeline.transform(lambda frame: frame).run()


def test_a_step_remembers_in_a_job_that_deletes(write, query):
    class Number(Step):
        costly, adds = True, ("n",)

        def apply(self, chunks):
            for chunk in chunks:
                given = [self.memory.setdefault(one, len(self.memory)) for one in chunk.rows["id"]]
                yield chunk.with_rows(chunk.rows.with_columns(n=pl.Series(given)))

    for text in ("id\na\n", "id\na\nb\n"):
        pipeline = Pipeline("p").extract(write("a.csv", text)).step(Number())
        pipeline.load(DB, table="t", key="id", delete_missing=True).run()
    assert query("SELECT n FROM t ORDER BY id") == [(0,), (1,)]
