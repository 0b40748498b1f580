import base64
import csv
import json
import sys
import zipfile
from datetime import UTC, date, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataloader
from dataloader import ConfigError, DataSource, LoadError

ONE_ROW = """
def getDataBatch(self, batch_size):
    yield [{"id": 1, "title": VALUE}]
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    sys.modules.pop("vendored", None)


def load(source=None, **options):
    """The items that were delivered."""
    Path("out.jsonl").unlink(missing_ok=True)
    dataloader.load(source, destination="out.jsonl", **{"map_id": "id", **options})
    return [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()]


def test_every_key_of_an_option_dict(cli, plugin):
    script = plugin("""
        def getArguments(self):
            return [
                {"name": "page_size", "type": "int", "default": "20", "help": "100% rows"},
                {"name": "split-at", "type": "float", "flag": "s"},
                {"name": "deep", "type": "bool"},
                {"name": "shallow", "type": "bool", "default": True},
                {"name": "quick", "action": "store_true", "type": "bool"},
                {"name": "tag", "action": "append", "type": "str"},
                {"name": "years", "nargs": "+", "type": "int"},
                {"name": "login", "type": "password", "display_label": None, "advanced": True},
                {"name": "snippet", "type": "code", "syntax": "python"},
                {"name": "limit", "default": "mine"},
                {"name": "config"},
                {"name": "batch_size", "type": "int", "default": 7},
            ]

        def getDataBatch(self, batch_size):
            import json
            yield [{"id": 1, "title": json.dumps(vars(self.args))}, {"id": 2, "title": "{}"}]
        """)
    result = cli(
        *("--source-script", script, "-s", "0.5", "--deep", "--shallow", "False", "--quick"),
        *("--tag", "a", "--tag", "b", "--years", "1", "2", "--login", "word", "--snippet", "x = 1"),
        *("--limit", "1", "--config", "own.ini", "--map-title", "title", "--destination", "-"),
    )
    assert len(result.items) == 2
    expected = {
        "page_size": 20,
        "split_at": 0.5,
        "deep": True,
        "shallow": False,
        "quick": True,
        "tag": ["a", "b"],
        "years": [1, 2],
        "login": "word",
        "snippet": "x = 1",
        "limit": "1",
        "config": "own.ini",
        "batch_size": 7,
        "reset": False,
        "source_batch_size": 1000,
    }
    args = json.loads(result.items[0]["title"])
    assert {name: args[name] for name in expected} == expected
    assert "100% rows" in cli("--source-script", script, "--help").out


@pytest.mark.parametrize(
    "place",
    [
        "job",
        "job/pkg",
        "pkg",
        "pkg/usr/local/lib/python3.11/dist-packages",
        "job/pkg/home/me/venv/lib/python3.12/site-packages",
    ],
)
def test_modules_are_found_where_pip_puts_them(plugin, write, place):
    write(f"{place}/vendored/__init__.py", f"VALUE = {place!r}")
    script = plugin(
        ONE_ROW, "job/csv.py", head="import csv; from vendored import VALUE; csv.reader"
    )
    assert load(source_script=script)[0]["title"] == place


def test_a_downloaded_wheel_is_imported(plugin):
    Path("pkg").mkdir()
    with zipfile.ZipFile("pkg/vendored-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("vendored.py", "VALUE = 'wheel'")
    script = plugin(ONE_ROW, head="from vendored import VALUE")
    assert load(source_script=script)[0]["title"] == "wheel"


def test_an_installed_squirro_package_keeps_its_other_modules(cli, plugin, write):
    write("site/squirro/__init__.py", "")
    write("site/squirro/common.py", "VALUE = 'theirs'")
    script = plugin(ONE_ROW, head="from squirro.common import VALUE")
    result = cli("--source-script", script, "--destination", "-", env={"PYTHONPATH": "site"})
    assert result.items[0]["title"] == "theirs"


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("import no_such_library", r"plugin.py, line 2: ModuleNotFoundError.*Install it"),
        ("from squirro.common import x", r"plugin.py, line 2: .*'squirro.common'.*Squirro server"),
        ("print 'old'", r"plugin.py, line 2: SyntaxError"),
        ("raise SystemExit(0)", r"plugin.py, line 2: SystemExit"),
        ("class Other(DataSource): pass", r"plugin.py has several .*: Other, Plugin"),
        ("DataSource = object", r"plugin.py has no subclass of DataSource"),
    ],
)
def test_a_plugin_that_cannot_be_used(plugin, head, expected):
    with pytest.raises(ConfigError, match=expected):
        load(source_script=plugin(ONE_ROW, head=head))


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (
            "yield {'id': 3}",
            "line 10: getDataBatch must yield lists of dicts, but gave dict at row 3",
        ),
        ("yield 'text'", "line 10: .* gave str at row 3"),
        ("yield 7", "line 10: .* gave int at row 3"),
        ("yield [{'id': 3}, (4, 'x')]", "line 10: .* a dict for each row, but gave tuple at row 4"),
        ("{}['nope']", "line 10: KeyError: 'nope'"),
        ("raise SystemExit(0)", "line 10: SystemExit"),
    ],
)
def test_a_plugin_that_goes_wrong_is_named_and_disconnected(plugin, statement, expected):
    script = plugin(f"""
        def getDataBatch(self, batch_size):
            yield [{{'id': 1}}, {{'id': 2}}]
            {statement}

        def disconnect(self):
            open("disconnected", "w").close()
        """)
    with pytest.raises(LoadError, match=f"plugin.py, {expected}") as failure:
        load(source_script=script)
    assert failure.value.exit_code == 1
    assert Path("disconnected").exists()


def test_a_cursor_must_be_one_that_the_plugin_offers(plugin):
    script = plugin(ONE_ROW + "def getIncrementalColumns(self): return ['id']", head="VALUE = 'a'")
    with pytest.raises(ConfigError, match="--incremental-column names the column 'title'"):
        load(source_script=script, incremental_column="title")
    assert len(load(source_script=script, incremental_column="id")) == 1


def test_columns_that_the_schema_lacks_can_be_mapped(plugin):
    script = plugin("""
        def getDataBatch(self, batch_size):
            self.rejectRow({"id": 0}, "no good")
            yield [{"id": 1}]
            yield []
            yield [{"id": 2, "late": "x"}]
            yield [{"id": 3, "later": "y"}]
        """)
    options = {"source_script": script, "map_id": "id", "facets": {"later": {}}}
    report = dataloader.load(**options, map_title="late")
    assert (report.read, report.delivered, report.rejected) == (4, 3, 1)
    assert load(**options, map_title="late")[1:] == [
        {"id": "2", "title": "x"},
        {"id": "3", "keywords": {"later": ["y"]}},
    ]
    with pytest.raises(ConfigError, match=r"'lates'.*Did you mean 'late'"):
        load(**options, map_title="lates")


def test_a_plugin_may_fill_the_same_objects_again(plugin):
    script = plugin("""
        def getDataBatch(self, batch_size):
            row = {"tags": []}

            def rows(numbers):
                for number in numbers:
                    row["id"], row["tags"][:] = number, [str(number)]
                    yield row

            for number in range(3):
                yield list(rows([number]))
            yield rows(range(3, 6))
        """)
    items = load(source_script=script, facets={"tags": {}})
    assert [(item["id"], item["keywords"]["tags"]) for item in items] == [
        (str(number), [str(number)]) for number in range(6)
    ]


def test_refilled_values_are_found_in_any_row_and_of_any_kind(plugin):
    script = plugin("""
        def getDataBatch(self, batch_size):
            tags, buffer = [], bytearray(1)
            for number in range(2):
                tags[:], buffer[0] = [number], ord("A") + number
                yield [{"id": f"{number}-"}, {"id": number, "title": buffer, "v": (tags,)}]
        """)
    items = load(source_script=script, map_title="title", facets={"v": {}})
    assert [(item["title"], item["keywords"]["v"]) for item in items[1::2]] == [
        ("A", ["[0]"]),
        ("B", ["[1]"]),
    ]


@pytest.mark.parametrize("size", [400, 1000, 1300])
def test_large_batches_may_be_filled_again_too(plugin, size):
    script = plugin(f"""
        def getDataBatch(self, batch_size):
            rows = [{{"v": []}} for _ in range({size})]
            for turn in "abc":
                for number, row in enumerate(rows):
                    row["id"] = row["title"] = turn + str(number)
                    row["v"][:] = [row["id"]]
                yield rows
        """)
    items = load(source_script=script, facets={"v": {}})
    expected = [[f"{turn}{number}"] for turn in "abc" for number in range(size)]
    assert [item["keywords"]["v"] for item in items] == expected


@pytest.mark.parametrize("padding", [0, 1000])
def test_lazy_values_give_their_contents(padding):
    values = [map(str, [0, 1]), (n for n in (0, 1)), {0: 0, 1: 0}.keys(), range(2)]
    rows = [{"id": number, "v": value} for number, value in enumerate(values)]
    rows += [{"id": f"other {number}"} for number in range(padding)]
    items = load(Given([rows]), facets={"v": {}})
    assert [item["keywords"]["v"] for item in items[:4]] == [["0", "1"]] * 4


def test_a_value_that_holds_itself_is_a_reject():
    loop = []
    loop.append(loop)
    source = Given([[{"id": 1, "v": loop}, {"id": 2, "v": 2}]])
    report = dataloader.load(source=source, destination="out.jsonl")
    assert (report.delivered, report.rejected) == (1, 1)


def test_each_plugin_of_a_process_gets_the_modules_beside_it(plugin, write):
    for folder in "ab":
        write(f"{folder}/own_helpers.py", f"VALUE = '{folder}'")
        plugin(ONE_ROW, f"{folder}/plugin.py", "from own_helpers import VALUE")
    titles = [load(source_script=f"{name}/plugin.py")[0]["title"] for name in "aba"]
    assert titles == ["a", "b", "a"]


def test_a_row_of_any_kind_can_be_rejected_with_an_exception(plugin):
    script = plugin("""
        def getDataBatch(self, batch_size):
            self.rejectRow("not json", ValueError("bad"))
            yield [{"id": 1}]
        """)
    report = dataloader.load(source_script=script)
    assert (report.read, report.delivered, report.rejected) == (2, 1, 1)


def test_a_hidden_module_is_named(plugin, write):
    write("a/secrets.py", "VALUE = 1")
    head = "from squirro.sdk import *; PipeletV1; from secrets import VALUE"
    with pytest.raises(ConfigError, match="named 'secrets' hides the one beside the file"):
        load(source_script=plugin(ONE_ROW, "a/plugin.py", head))


def test_utf8_bytes_are_text_in_a_title_and_a_body():
    rows = [{"id": 1, "a": "Zoë".encode(), "b": b"<p>"}, {"id": 2, "a": "text", "b": b"\xff"}]
    assert load(Given([rows]), map_title="a", map_body="b") == [
        {"id": "1", "title": "Zoë", "body": "<p>"},
        {"id": "2", "title": "text", "body": "/w=="},
    ]


def test_stored_objects_outlast_a_move_of_the_plugin(cli, plugin):
    methods = """
        def getDataBatch(self, batch_size):
            place = self.key_value_store.get("place", Place())
            place.number += 1
            self.key_value_store.put("place", place)
            yield [{"id": place.number}]
        """
    for number in (1, 2):
        script = plugin(methods, f"release-{number}/plugin.py", head="class Place: number = 0")
        result = cli("--source-script", script, "--map-id", "id", "--destination", "-")
        assert result.items[0]["id"] == str(number)


class Given(DataSource):
    def __init__(self, batches):
        self.batches = batches

    def getSchema(self):
        return ["id", "a", "b"]

    def getDataBatch(self, batch_size):
        return iter(self.batches)


def stands_for(text, value):
    """Whether the text, read by the standard library, is the value."""
    if isinstance(value, bool):
        return text == str(value).lower()
    if isinstance(value, bytes):
        return base64.b64decode(text) == value
    if isinstance(value, date | time):
        return type(value).fromisoformat(text) == value
    if isinstance(value, list | dict):
        return json.loads(text) == value
    return type(value)(text) == value


TEXTS = st.text(min_size=1, max_size=5) | st.sampled_from(["007", "1", "1b", "NA", "null", " x "])
VALUES = [
    TEXTS,
    st.integers() | st.sampled_from([2**53 + 1, 2**63, -(2**64), 10**40]),
    st.floats(allow_nan=False),
    st.booleans(),
    st.decimals(allow_nan=False, allow_infinity=False) | st.just(Decimal("0.1") ** 50),
    st.dates(),
    st.datetimes(),
    st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.times(),
    st.builds(UUID, int=st.integers(0, 2**128 - 1)),
    st.binary(min_size=1, max_size=5),
    st.lists(TEXTS, min_size=1, max_size=2),
    st.lists(st.integers() | TEXTS | st.none(), min_size=1, max_size=2),
    st.dictionaries(TEXTS, st.integers() | TEXTS, min_size=1, max_size=2),
]


@st.composite
def shifting_batches(draw):
    """In each batch, a column has one or two types of its own."""
    batches = []
    for _ in range(draw(st.integers(1, 3))):
        kinds = st.lists(st.sampled_from(VALUES), min_size=1, max_size=2)
        cells = {name: st.one_of(*draw(kinds), st.none()) for name in ("a", "b", "unlisted")}
        batches.append(draw(st.lists(st.fixed_dictionaries({}, optional=cells), max_size=4)))
    for number, row in enumerate(row for batch in batches for row in batch):
        row["id"] = number
    return batches


@settings(max_examples=60)
@given(shifting_batches(), st.booleans())
def test_no_value_is_lost_or_changed(batches, small_chunks):
    rows = [row for batch in batches for row in batch]
    with pytest.MonkeyPatch.context() as patch:
        if small_chunks:
            patch.setattr("dataloader.run.reading._MOST_ROWS", 2)
        report = dataloader.load(
            Given(batches), destination="out.csv", raw_cells=True, allow_empty=True
        )
    assert (report.read, report.delivered) == (len(rows), len(rows))
    with open("out.csv", newline="", encoding="utf-8") as file:
        for row, cells in zip(rows, csv.DictReader(file), strict=True):
            assert set(cells) >= {name for name, value in row.items() if value is not None}
            for name, text in cells.items():
                assert text == "" if row.get(name) is None else stands_for(text, row[name])


@settings(max_examples=30)
@given(shifting_batches())
def test_items_and_templates_get_each_value_as_it_was(batches):
    rows = [row for batch in batches for row in batch]
    Path("a.j2").write_text("{{ '%a' % ([row.get('a'), row.get('unlisted')],) }}")
    items = load(Given(batches), map_body="b", abstract_template_file="a.j2", allow_empty=True)
    for row, item in zip(rows, items, strict=True):
        assert item["summary"] == ascii([row.get("a"), row.get("unlisted")])
        if (value := row.get("b")) is None:
            assert "body" not in item
        elif not isinstance(value, list | bytes):  # these become lines, and text
            assert stands_for(item["body"], value)


@pytest.mark.parametrize("from_file", [False, True])
def test_each_item_of_a_large_chunk_gets_its_own_row(write, from_file):
    rows = [{"id": number, "a": str(number), "b": str(number % 3)} for number in range(7000)]
    file = {"source_file": write("in.json", json.dumps(rows))} if from_file else {}
    items = load(
        None if from_file else Given([rows]),
        title_template_file=write("title.j2", "{{ row.a }}"),
        filter="b <> '0'",
        **file,
    )
    assert [(item["id"], item["title"]) for item in items] == [
        (row["a"], row["a"]) for row in rows if row["b"] != "0"
    ]
