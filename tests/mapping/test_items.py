import base64
import gzip
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader.formats.json.lists import lists_of
from dataloader.frames import KIND, MIXED, TEXT, to_values
from dataloader.frames.series import flattened
from dataloader.mapping.items.builder import item_json
from dataloader.values import from_json, to_json


def test_every_field(load):
    loaded = load(
        "Id,T,B1,B2,M,A,U,P,At\n 007 , Cafe\u0301 , <b>x</b> ,y,,sum, http://a/ ,p.png,2024-03-05\n"
        "8,,,,text/plain,,,,\n",
        map_id="id",
        map_title="t",
        map_body=["B1", "B2"],
        map_body_mime="M",
        body_mime="text/html",
        map_abstract="A",
        map_url="U",
        map_webshot_url="P",
        map_created_at="At",
    )
    assert loaded.items == [
        {
            "id": " 007 ",
            "title": "Café",
            "body": " <b>x</b> \ny",
            "mime_type": "text/html",
            "summary": "sum",
            "link": "http://a/",
            "webshot_url": "p.png",
            "created_at": "2024-03-05T00:00:00",
        },
        {"id": "8", "mime_type": "text/plain"},
    ]


def test_a_missing_column_is_refused_with_the_nearest(refusal):
    message = refusal("id,title\n1,a\n", map_title="titel")
    assert "--map-title" in message
    assert "Did you mean 'title'?" in message


def test_ids(load):
    ids = [12.0, 2**70, Decimal("3.50"), "4.0", None, "", " ", float("nan"), "a\0"]
    loaded = load([{"id": one} for one in ids], [{"id": 5.0}], map_id="id")
    assert [item["id"] for item in loaded.items] == ["12", str(2**70), "3.50", "4.0", "5"]
    assert loaded.reasons[:4] == ["the id is empty"] * 4
    assert "NUL" in loaded.reasons[4]


def test_several_key_columns_make_one_id(load):
    loaded = load('a,b\n"x""",1\n,2\n', key=["a", "b"])
    assert [json.loads(item["id"]) for item in loaded.items] == [['x"', "1"]]
    assert loaded.rejects[0].column == "a"


def test_default_ids_count_identical_rows_however_they_are_chunked(load):
    rows = [{"n": n} for n in "aabab"]
    ids = [item["id"] for item in load(rows).items]
    assert len(set(ids)) == 5
    assert [item["id"] for item in load(rows[:1], rows[1:4], rows[4:]).items] == ids
    assert {item["id"] for item in load(rows[::-1]).items} == set(ids)
    assert not {item["id"] for item in load(rows, source_name="other").items} & set(ids)


def test_default_ids_never_change(load):
    items = load("a,b\n1,x\n1,x\n", source_name="s").items
    assert [item["id"] for item in items] == [
        "85c8133295cf1b0eaf0a6e2cc510e884",
        "69c320b88fcf958fde41fe4c3abc46f0",
    ]


def test_with_no_mapping_every_column_is_a_text_facet(load):
    (item,) = load("Date,Team1,Team2,zip,region\n2012-08-18,Fulham,,00420,NA\n").items
    assert item["title"] == "2012-08-18 · Fulham"
    assert item["keywords"] == {
        "Date": ["2012-08-18"],
        "Team1": ["Fulham"],
        "zip": ["00420"],
        "region": ["NA"],
    }


def test_an_id_alone_keeps_the_content(load, cli, squirro):
    (item,) = load("id,author,Name\n1,<Ann>,Emma\n", map_id="id").items
    assert (item["title"], item["keywords"]["author"]) == ("Emma", ["<Ann>"])

    cli("--source-file", "in.csv", "--map-id", "id", *squirro.flags)
    body = "<p>author: &lt;Ann&gt;</p>\n<p>Name: Emma</p>"
    assert squirro.items["1"] == {"id": "1", "title": "Emma", "body": body}
    assert not squirro.facets


def test_columns_come_go_and_change_type(load):
    values = [
        1,
        "1b",
        [1, None, "x"],
        {"k": 1.5},
        Decimal("1.10"),
        b"\0\xff",
        date(2024, 3, 5),
        True,
    ]
    texts = [["1"], ["1b"], ["1", "x"], ['{"k":1.5}'], ["1.10"], ["AP8="], ["2024-03-05"], ["true"]]
    rows = [{"v": value} for value in values]
    loaded = load([{"a": 1}], rows, *([row] for row in rows), [{}], [{"v": None}], [{"v": []}])
    assert loaded.keywords("v") == [None, *texts, *texts, None, None, None]


@pytest.mark.parametrize(
    "data_type", [None, "string", "int", "decimal", "date", "datetime", "bool"]
)
@pytest.mark.parametrize("delimiter", [None, "|"])
@pytest.mark.parametrize("destination", ["items.jsonl", "rows.csv"])
def test_no_polars_type_stops_a_load(load, data_type, delimiter, destination):
    columns = [
        pl.Series([None, None]),
        pl.Series([1, None], dtype=pl.UInt64),
        pl.Series([1.5, None], dtype=pl.Float32),
        pl.Series([Decimal("1.0"), None]),
        pl.Series(["1", None], dtype=pl.Categorical),
        pl.Series([[1, None], None]),
        pl.Series([[1], [2]], dtype=pl.Array(pl.Int8, 1)),
        pl.Series([[["a"]], []]),
        pl.Series([{"a": 1}, None]),
        pl.Series([b"1", None]),
        pl.Series([True, None]),
        pl.Series([time(1), None]),
        pl.Series([timedelta(1), None]),
        pl.Series([datetime(2024, 3, 5), None]).dt.replace_time_zone("Asia/Tokyo"),
    ]
    frame = pl.DataFrame({f"c{number}": column for number, column in enumerate(columns)})
    facets = {"*": {"data_type": data_type, "delimiter": delimiter}}
    loaded = load(frame, frame.clear(), frame[1], facets=facets, destination=destination)
    assert loaded.report.read == 3


def test_column_names_are_never_patterns(load):
    row = {"*": "1", "^a$": "2|3", 'q"\\': "x", ",": "y", "id": "z", "keywords": "k"}
    facets = {name: {} for name in row} | {"*": {"data_type": "int"}, "^a$": {"delimiter": "|"}}
    loaded = load([row, {"^a$": "4"}], map_id="^a$", map_title="*", facets=facets)
    keywords = {name: [value] for name, value in row.items()} | {"*": [1], "^a$": ["2", "3"]}
    assert loaded.items == [
        {"id": "2|3", "title": "1", "keywords": keywords},
        {"id": "4", "keywords": {"^a$": ["4"]}},
    ]


def test_a_later_input_may_spell_a_mapped_column_in_another_case(load):
    loaded = load([{"id": 1, "t": "a"}], [{"ID": 2, "T ": "b"}], map_id="id", map_title="t")
    assert loaded.items == [{"id": "1", "title": "a"}, {"id": "2", "title": "b"}]


def test_a_flagged_row_needs_only_its_id(cli, write, squirro):
    flags = ["--map-id", "id", "--map-flag", "op", "--facets", '{n: {data_type: "int", min: 1}}']
    cli("--source-file", write("in.csv", "id,n,op\n1,1,i\n"), *flags, *squirro.flags)
    write("in.csv", "id,n,op\n2,2,\n1,junk, D\n")
    report = cli("--source-file", "in.csv", *flags, "--json", *squirro.flags).json
    assert (report["rejected"], report["deleted"], list(squirro.items)) == (0, 1, ["2"])


def test_files(load):
    content = base64.b64encode(b"%PDF\xff").decode()
    rows = [
        {"id": 1, "name": "a.pdf", "mime": None, "data": b"%PDF\xff", "gz": ""},
        {"id": 2, "name": "b", "mime": "x/y", "data": gzip.compress(b"%PDF\xff"), "gz": "Y"},
        {"id": 3, "name": "a.pdf", "data": content},
        {"id": 4, "name": "none"},
        {"id": 5, "data": b"plain", "gz": True},
        {"id": 6, "data": "not base64!"},
    ]
    parts = {"name": "name", "mime": "mime", "data": "data", "compressed": "gz"}
    loaded = load(rows, map_id="id", **{f"map_file_{key}": name for key, name in parts.items()})
    pdf = [{"name": "a.pdf", "mime_type": "application/pdf", "content": content}]
    other = [{"name": "b", "mime_type": "x/y", "content": content}]
    assert [item.get("files") for item in loaded.items] == [pdf, other, pdf, None]
    assert [reject.id for reject in loaded.rejects] == ["5", "6"]


def test_a_file_that_unpacks_past_the_limit_is_rejected(load, monkeypatch):
    monkeypatch.setattr("dataloader.mapping.items.builder.LARGEST_UNPACKED", 1 << 20)
    rows = [{"data": gzip.compress(bytes(2 << 20)), "gz": 1}]
    loaded = load(rows, map_file_data="data", map_file_compressed="gz")
    assert loaded.reasons == ["the file unpacks to more than 1 MB"]


TRICKY = st.lists(st.sampled_from([*'",:\\{}[]\n', "null", "title"]), min_size=1, max_size=6).map(
    "".join
)


@settings(max_examples=80)
@given(st.data(), st.lists(TRICKY, unique=True, max_size=3))
def test_json_has_exactly_the_values_given(data, names):
    def three(values):
        return data.draw(st.lists(st.none() | values, min_size=3, max_size=3))

    titles = three(TRICKY)
    keywords = {name: three(st.lists(TRICKY, min_size=1, max_size=3)) for name in names}
    texts = item_json(
        {"id": pl.Series(list("123")), "title": pl.Series(titles, dtype=pl.String)},
        {name: pl.Series(lists, dtype=pl.List(pl.String)) for name, lists in keywords.items()},
    )
    for row, text in enumerate(texts):
        present = {name: lists[row] for name, lists in keywords.items() if lists[row]}
        item = {"id": str(row + 1), "title": titles[row], "keywords": present}
        assert json.loads(text) == {key: value for key, value in item.items() if value}


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text('a",[ \\é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=5,
)


@given(st.lists(json_values, min_size=1, max_size=4), st.sampled_from([None, 1]))
def test_json_cells_are_split_as_parsing_them_would(cells, indent):
    texts = [None if cell is None else json.dumps(cell, indent=indent) for cell in cells]
    pairs = [text and {KIND: "json", TEXT: text} for text in texts]
    lists = lists_of(pl.Series(pairs, dtype=MIXED), wraps=True)
    if not any(texts):
        assert lists is None
        return
    expected = [
        one if isinstance(one, list) else [one] for one in map(from_json, filter(None, texts))
    ]
    assert lists.is_null().to_list() == [text is None for text in texts]
    assert lists.list.len().drop_nulls().to_list() == list(map(len, expected))
    entries = to_json(to_values(flattened(lists)))
    assert json.loads(entries) == json.loads(to_json([one for each in expected for one in each]))
