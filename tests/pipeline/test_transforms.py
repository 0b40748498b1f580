import json
import re
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID, uuid4

import marshmallow
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader import ConfigError, DataSource, LoadError, Pipeline
from dataloader.frames import chunk_from_rows, to_rows
from dataloader.mapping.steps.fingerprint import fingerprint
from dataloader.mapping.steps.transform import TransformStep

INT = {"data_type": "int"}


def test_every_row_is_accounted_for(write):
    write("a.csv", "id,n\n1,1\n2,2,surplus\n3,x\n4,4\n5,5\n6,6\n")
    report = (
        Pipeline("p")
        .extract("a.csv")
        .schema({"n": INT})
        .transform(lambda frame: frame.filter(pl.col("n") != 4).reverse())
        .transform(lambda frame: frame.lazy().with_columns(pl.col("n") * 2))
        .schema({"n": {**INT, "max": 10}})
        .load("o.csv")
        .run()
    )
    assert (report.read, report.delivered, report.dropped, report.rejected) == (6, 2, 1, 3)
    places = [re.search(r"line \d(, column '.')?", one)[0] for one in report.details["rejects"]]
    assert sorted(places) == ["line 3", "line 4, column 'n'", "line 7, column 'n'"]
    assert Path("o.csv").read_text() == "id,n\n5,10\n1,2\n"


def test_a_row_that_cannot_be_traced_is_placed_by_its_range(write):
    pipeline = Pipeline("p").extract(write("a.csv", "n\n1\n1\n1\n"))
    pipeline.transform(lambda frame: frame.head(1).select(n=pl.lit("x")), whole=False)
    pipeline.schema({"n": INT})
    report = pipeline.load("o.csv", allow_empty=True).run()
    assert "a.csv, lines 2 to 4, after <lambda>, row 1, column 'n'" in report.details["rejects"][0]
    assert (report.read, report.dropped, report.rejected) == (3, 2, 1)


def test_added_rows_do_not_hide_removed_ones(write):
    def split(frame):
        return frame.drop_nulls().with_columns(pl.col("tags").str.split("|")).explode("tags")

    pipeline = Pipeline("p").extract(write("a.csv", "id,tags\n1,a|b|c\n2,\n")).transform(split)
    report = pipeline.load("o.csv").run()
    assert (report.read, report.delivered, report.dropped) == (4, 3, 1)


def test_dropping_most_rows_does_not_exhaust_the_budget_for_rejects(rows_source):
    rows = [{"n": "x" if number % 10 else "1"} for number in range(1100)] + [{"n": "0"}] * 2000
    pipeline = Pipeline("p").extract(rows_source(rows[::-1]))
    pipeline.transform(lambda frame: frame.filter(pl.col("n") != "0")).schema({"n": INT})
    assert pipeline.load("o.csv").run().rejected == 990


def test_a_whole_transform_sees_every_input_on_every_run(write, query):
    def totals(frame: pd.DataFrame):
        return frame.groupby("shop")[["n"]].sum()

    write("in/a.csv", "shop,n\nx,1\ny,2\n")
    write("in/b.csv", "shop,n\nx,10\n")
    pipeline = Pipeline("p").extract("in/*.csv").schema({"n": INT}).transform(totals, whole=True)
    assert pipeline.load("sqlite:///out.db", table="t", key="shop").run().dropped == 1
    write("in/c.csv", "shop,n\ny,100\n")
    pipeline.run()
    assert query("SELECT * FROM t") == [("x", 11), ("y", 102)]


def test_pandas_keeps_zeros_and_integers_with_gaps(write):
    def add(frame):
        return frame.assign(next=frame["n"] + 1, year=frame["day"].dt.year)

    write("a.csv", "zip,n,day,region\n00420,9007199254740993,2024-03-04,NA\n,,,x\n")
    pipeline = Pipeline("p").extract("a.csv").schema({"n": INT, "day": {"data_type": "date"}})
    pipeline.transform(add, pandas=True).load("o.parquet").run()
    assert pl.read_parquet("o.parquet").rows() == [
        ("00420", 9007199254740993, date(2024, 3, 4), "NA", 9007199254740994, 2024),
        (None, None, None, "x", None, None),
    ]


VALUES = [
    st.text(st.characters(codec="utf-8"), min_size=1, max_size=4),
    st.integers(-(2**70), 2**70),
    st.floats(allow_nan=False),
    st.decimals(-1000, 1000, places=2) | st.just(Decimal("1.5")),
    st.booleans(),
    st.dates(),
    st.datetimes(),
    st.datetimes(datetime(1900, 1, 1), timezones=st.just(UTC)),
    st.sampled_from([time(9, 5), timedelta(hours=100), UUID(int=1), b"\0\xff", {"a": [1]}]),
    st.lists(st.sampled_from("ab"), max_size=2),
]
COLUMNS = st.one_of([st.lists(st.none() | one, min_size=1, max_size=4) for one in VALUES])
COLUMNS |= st.lists(st.none() | st.one_of(VALUES), min_size=1, max_size=4)


@settings(max_examples=300)
@given(COLUMNS, st.booleans(), st.sampled_from(["v", "^v$", "*"]))
def test_a_column_left_alone_keeps_its_values(values, pandas, name):
    chunk = chunk_from_rows([{name: value} for value in values])
    step = TransformStep(lambda frame: frame, pandas, None)
    result = next(step.apply(one for one in [chunk]))
    assert repr(to_rows(result.rows)) == repr(to_rows(chunk.rows))


def test_items_get_typed_facets_after_a_transform(write, squirro):
    write("a.csv", "id,title,n,tags,gone,private\n1,One,3,a|b,1,x\n")
    schema = {"n": {**INT, "display_name": "N"}, "tags": {"delimiter": "|"}, "gone": INT}
    pipeline = Pipeline("p").extract("a.csv").schema(schema)
    pipeline.transform(lambda frame: frame.drop("gone").with_columns(pl.col("n") / 2, new=7))
    pipeline.load(map_id="id", map_title="title", **squirro.options).run()
    (item,) = squirro.items.values()
    assert item["keywords"] == {"n": [1.5], "tags": ["a", "b"], "new": [7]}
    assert re.search(r'"float".*"N"|"N".*"float"', json.dumps(squirro.facets["n"]))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda frame: 1 / 0, LoadError, r"a.csv, lines 2 to 2: .*transforms.py, line \d+: Zero"),
        (lambda frame: None, ConfigError, "returned nothing"),
        ("clean", ConfigError, "takes a function"),
    ],
)
def test_a_faulty_transform_is_named(write, function, error, message):
    with pytest.raises(error, match=message):
        Pipeline("p").extract(write("a.csv", "n\n1\n")).transform(function).load("o.csv").run()
    assert not Path("o.csv").exists()


def test_a_changed_transform_is_a_change(write):
    def run(suffix):
        pipeline = Pipeline("p").extract("a.csv").transform(lambda f: f.select(f["n"] + suffix))
        return pipeline.load("o.csv").run().status

    write("a.csv", "n\n1\n")
    assert [run("a"), run("a"), run("b")] == ["success", "unchanged", "success"]
    assert Path("o.csv").read_text() == "n\n1b\n"


CODE = """
import re, polars as pl
from marshmallow import Schema, fields, validate
LIMIT, NAMES, RULE = 5, {"a", "b"}, pl.col("n") > 1
RATES = pl.DataFrame({"rate": list(range(100))})
class Row(Schema):
    n = fields.Int(validate=validate.Range(min=0))
def helper(frame, step=2):
    return [frame.head(LIMIT) for name in NAMES if re.match("x", name)]
def transform(frame):
    return helper(frame).join(RATES).filter(RULE), Row()
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 5", "= 6"),
        ('"b"', '"c"'),
        ("> 1", "> 2"),
        ("list(range(100))", "[*range(50), 0, *range(51, 100)]"),
        ("min=0", "min=1"),
        ("Int", "Float"),
        ("step=2", "step=3"),
        ("head", "tail"),
    ],
)
def test_the_fingerprint_covers_what_a_function_names(old, new):
    def of(code):
        exec(code, names := {"__name__": "users_module"})
        return fingerprint(names["transform"])

    assert of(CODE) == of(f"# moved down\n{CODE}") != of(CODE.replace(old, new))


SHOPS = pl.DataFrame({"shop": list("abcdefghijklmnopqrstuvwxyz"), "size": range(26)})
N = pl.col("n")


def through(function, height, **options):
    rows = [f"{n},{'xzy'[n % 3]},{'' if n == 1 else 'a b'}\n" for n in range(height)]
    Path("a.csv").write_text("n,shop,note\n" + "".join(rows))
    pipeline = Pipeline("p").extract("a.csv").schema({"n": INT}).transform(function, **options)
    return pipeline.load("o.parquet").run()


@pytest.mark.parametrize("height", [3, 500])
@pytest.mark.parametrize(
    ("function", "pandas"),
    [
        (lambda frame: frame.unique(), False),
        (lambda frame: frame.filter(N < 2).unique("n"), False),
        (lambda frame: frame.group_by("shop").agg(N.max()), False),
        (lambda frame: frame.with_row_index(), False),
        (lambda frame: frame.with_columns(N.cum_sum().over("shop")), False),
        (lambda frame: frame.with_columns(N - N.mean()), False),
        (lambda frame: frame.with_columns(pl.col("note").forward_fill()), False),
        (lambda frame: frame.head(2), False),
        (lambda frame: frame.drop_duplicates(), True),
        (lambda frame: frame.groupby("shop")[["n"]].sum(), True),
    ],
)
def test_a_transform_that_needs_all_rows_is_refused_without_them(function, pandas, height):
    with pytest.raises(ConfigError, match="whole=True"):
        through(function, height, pandas=pandas)
    assert not Path("o.parquet").exists()


@pytest.mark.parametrize("height", [3, 500])
@pytest.mark.parametrize(
    ("function", "pandas"),
    [
        (lambda frame: frame.filter(N == 0), False),
        (
            lambda frame: frame.with_columns(N / N, at=datetime.now(), run=pl.lit(str(uuid4()))),
            False,
        ),
        (lambda frame: frame.with_columns(pl.col("note").str.split(" ")).explode("note"), False),
        (lambda frame: frame.unpivot(index="n"), False),
        (lambda frame: frame.join(SHOPS, "shop"), False),
        (lambda frame: frame.join(SHOPS, "shop", "left"), False),
        (lambda frame: frame.join(frame["note"].str.split(expand=True)), True),
        (lambda frame: frame.assign(k=frame["note"].map({"a b": 1})), True),
        (lambda frame: frame if frame["n"].is_unique else 1 / 0, True),
    ],
)
def test_a_transform_of_single_rows_passes_the_trial(function, pandas, height):
    assert through(function, height, pandas=pandas).status == "success"


def test_the_trial_costs_no_row_of_a_transform_that_remembers():
    seen = set()

    def unseen(frame):
        new = frame.filter(~N.is_in(seen))
        seen.update(frame["n"])
        return new

    assert through(unseen, 50).delivered == 50


def test_only_the_first_frames_are_tried_and_none_if_parts_will_do():
    def heights(whole):
        calls = []
        step = TransformStep(lambda f: calls.append(f.height) or f, False, whole)
        list(step.apply(chunk_from_rows([{"n": 1}] * 99) for _ in range(3)))
        return calls, step.definition[1:]

    assert heights(None) == ([99, 8, 8, 16] * 2 + [99], [False, False])
    assert heights(False) == ([99, 99, 99], [False, False])


def test_sorting_is_refused_once_the_input_comes_in_parts():
    def heights(function, parts):
        rows = [{"n": n, "shop": "xzy"[n % 3]} for n in range(500)]
        step = TransformStep(function, False, None)
        return [len(one) for one in step.apply(chunk_from_rows(rows) for _ in range(parts)) if one]

    for function in (lambda f: f.sort("n"), lambda f: f.sort("shop", descending=True)):
        assert heights(function, 1) == [500]
        with pytest.raises(ConfigError, match="whole=True"):
            heights(function, 2)
    assert heights(lambda frame: frame.join(SHOPS, "shop"), 2) == [500, 500]
    assert heights(lambda frame: frame.unpivot(), 2) == [1000, 1000]


@pytest.mark.parametrize("height", [20, 500])
def test_a_join_with_a_sorted_lookup_is_not_taken_for_sorting(height):
    rows = [{"n": n, "shop": SHOPS["shop"][n * 26 // height]} for n in range(height)]

    def delivered(function):
        step = TransformStep(function, False, None)
        return sum(map(len, step.apply(chunk_from_rows(rows) for _ in range(2))))

    assert delivered(lambda frame: frame.join(SHOPS, "shop")) == 2 * height
    assert delivered(lambda frame: SHOPS.join(frame, "shop")) == 2 * height
    with pytest.raises(ConfigError, match="whole=True"):
        delivered(lambda frame: frame.join(SHOPS, "shop").sort("n"))


def test_the_fingerprint_tells_which_function_is_named_again():
    up, low = (lambda text: text.upper()), (lambda text: text.lower())
    assert fingerprint([up, low, up]) != fingerprint([up, low, low])


@pytest.mark.parametrize(
    "script",
    [
        "import outer\ndef transform(rows): return outer.add(rows)",
        "def transform(rows):\n    from outer import add",
        "import kit.rules\ndef transform(rows): return kit.rules.RATE",
        "def transform(rows):\n    import kit.again",
    ],
)
def test_the_fingerprint_follows_imports(write, script):
    write("outer.py", "from kit import rules\ndef add(rows): ...")
    write("kit/__init__.py", ""), write("kit/again.py", "from .rules import RATE")
    printing = f"{script}\nfrom {fingerprint.__module__} import *\nprint(fingerprint(transform))"
    found = []
    for rate in (1, 1, 22):
        write("kit/rules.py", f"RATE = {rate}")
        found.append(subprocess.check_output([sys.executable, "-B", write("main.py", printing)]))
    assert found[0] == found[1] != found[2]


def test_whole_numbers_from_a_transform_do_not_bar_later_fractions(write, query):
    def numbers(rows: pd.DataFrame):
        return rows.assign(v=pd.to_numeric(rows["v"]))

    write("in/a.csv", "v\n1\n"), write("in/b.csv", "v\n1.5\n")
    schema = marshmallow.Schema.from_dict({"v": marshmallow.fields.String()})
    pipeline = Pipeline("p").extract("in/*.csv").schema(schema).transform(numbers)
    pipeline.load("sqlite:///out.db", table="t").run()
    assert query("SELECT v FROM t") == [(1,), (1.5,)]


def incremental(query, function, whole, **options):
    query("CREATE TABLE s (id INTEGER PRIMARY KEY, g TEXT)", "in.db")
    query("INSERT INTO s VALUES (1, 'x'), (200, 'x'), (3000, 'x')", "in.db")
    source = {"source_type": "database", "db_connection": "sqlite:///in.db", "input_table": "s"}
    pipeline = Pipeline("p").extract(**source).transform(function, whole=whole)
    return pipeline.load("sqlite:///out.db", table="t", incremental_column="id", **options)


def counted(rows):
    return rows.group_by("g").len()


def test_a_whole_transform_gets_the_rows_behind_the_mark_too(query):
    pipeline = incremental(query, counted, True, key="g")
    for _ in range(2):
        pipeline.run()
        assert query("SELECT * FROM t") == [("x", 3)]


def test_an_incremental_load_deletes_through_a_transform(query):
    pipeline = incremental(query, lambda rows: rows, False, key="id", delete_missing=True)
    pipeline.run()
    query("DELETE FROM s WHERE id = 1", "in.db")
    pipeline.run()
    assert query("SELECT id FROM t") == [(200,), (3000,)]


def test_a_whole_transform_runs_again_without_a_removed_file(write, query):
    write("a.csv", "g\nx\n"), write("b.csv", "g\nx\n")
    pipeline = Pipeline("p").extract("?.csv").transform(counted, whole=True)
    pipeline.load("sqlite:///out.db", table="t", key="g").run()
    Path("b.csv").unlink()
    pipeline.run()
    assert query("SELECT * FROM t") == [("x", 1)]


@pytest.mark.parametrize(
    "held", [pd.Index, lambda ids: pd.Series(ids).unique(), lambda ids: dict.fromkeys(ids).get]
)
def test_the_fingerprint_covers_the_middle_of_a_lookup(held):
    ids = [f"c{n}" for n in range(300)]
    other = [*ids[:150], "new", *ids[151:]]
    assert fingerprint(held(ids)) == fingerprint(held(ids)) != fingerprint(held(other))


def test_a_date_stays_one_under_another_name_in_pandas(write):
    pipeline = Pipeline("p").extract(write("a.csv", "day\n2020-01-01\n"))
    pipeline.schema({"day": {"data_type": "date"}})
    pipeline.transform(lambda rows: rows.rename(columns={"day": "sold"}), pandas=True)
    pipeline.load("o.parquet").run()
    assert pl.read_parquet("o.parquet").rows() == [(date(2020, 1, 1),)]


@pytest.mark.parametrize("options", [{}, {"mode": "append", "changed_only": False}])
def test_a_source_that_a_whole_transform_reads_again_loses_and_doubles_no_row(options):
    class Log(DataSource):
        def getSchema(self):
            return ["n"]

        def getDataBatch(self, batch_size):
            yield [{"n": n} for n in shown if n > self.key_value_store.get("at", 0)]
            self.key_value_store["at"] = shown[-1]

    pipeline = Pipeline("p").extract(Log()).transform(lambda rows: rows.sort("n"), whole=True)
    pipeline.load("o.csv", **options)
    for first in (1, 2, 3):
        shown = [first, first + 1]
        pipeline.run()
    assert Path("o.csv").read_text().split() == ["n", "1", "2", "3", "4"]
