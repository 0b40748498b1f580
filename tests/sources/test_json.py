import io
import json
import random
import weakref
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataloader
from dataloader.formats.json import blocks
from dataloader.formats.json import reader as json_reader
from dataloader.formats.json import scanner as json_text
from dataloader.formats.json.reader import read_json
from dataloader.formats.json.records import chunks_from_records
from dataloader.frames import row_texts, to_rows
from dataloader.values import from_json, to_json
from tests.files.loading import chunks, failure, ids, load, rows, source
from tests.sources.command import loaded, refusal

A, B = '{"id": 1, "t": "é"}', '{"id": 2, "t": "b"}'
BOTH = [{"id": 1, "t": "é"}, {"id": 2, "t": "b"}]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(json_text, "_BLOCK_CHARS", 100)
    monkeypatch.setattr(json_reader, "_CHUNK_CHARS", 2000)


def rejects(name, **options):
    found = chunks(name, **options)
    return {row.number: row.reason for chunk in found for row in chunk.unreadable}


@pytest.mark.parametrize(
    "content",
    [
        f"[{A},{B}]",
        f"[{A},{B},]",
        f"[{A}]\n[{B}]\n[]",
        f"{A}\n{B}",
        f"\n{A}\r\n  \r\n{B}\r\n\r\n",
        f"{A}\r{B}\r",
        f"{A}{B}",
        f"{A},\n{B},\n",
        f"\x1e{A}\n\x1e{B}\n",
        f"\ufeff{A}\n\ufeff{B}\n",
        "\n".join(json.dumps(row, indent=2) for row in BOTH),
        *(f"[{A},{B}]".encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
    ],
)
def test_each_layout_gives_the_same_rows(write, content):
    assert rows(write("a.json", content)) == BOTH


def test_no_records(write):
    assert load(write("a.json", "[]")).read == load(write("a.jsonl", "")).read == 0
    assert "is empty" in failure(write("a.json", ""))


def test_numbers_keep_every_digit(write):
    numbers = ["0.12345678901234567890", "123456789012345678901234567890", "1.50", "0.1", "7"]
    write("a.json", "[" + ",".join(f'{{"n": {n}, "list": [{n}]}}' for n in numbers) + "]")
    dataloader.load(source_file="a.json", destination="out.csv")
    assert Path("out.csv").read_text().split()[1:] == [f"{n},[{n}]" for n in numbers]
    assert [type(row["n"]) for row in rows("a.json")] == [Decimal, int, Decimal, float, int]


def test_nan_gives_no_value(write):
    write("a.jsonl", '{"id":1,"n":1.5}\n{"id":2,"n":NaN}\n{"id":3,"n":null}\n')
    facets = write("facets.json", '{"n": {"data_type": "float"}}')
    items = load("a.jsonl", map_id="id", map_title="id", facets_file=facets).items
    assert [item.get("keywords", {}).get("n") for item in items] == [[1.5], None, None]


def test_nested_fields_get_dotted_names_and_none_overwrites_another(write):
    write("a.jsonl", '{"a": {"b": {"c": 1}, "d": [{"e": 2}]}, "a.b.c": 3, "f": {}, "^.*$": 4}')
    assert rows("a.jsonl") == [{"a.b.c": 1, "a.d": [{"e": 2}], "a.b.c_2": 3, "f": {}, "^.*$": 4}]


@pytest.mark.parametrize("mapped", [{}, {"map_title": "note"}])
def test_a_late_field_and_a_late_type_load(write, small_chunks, mapped):
    write("a.jsonl", '{"code":12}\n' * 2000 + '{"code":"12B","note":"x"}\n')
    items = load("a.jsonl", map_id=None, **mapped).items
    assert len(items) == 2001
    if mapped:
        assert items[-1]["title"] == "x"
    else:
        assert [item["keywords"] for item in items[-2:]] == [
            {"code": ["12"]},
            {"code": ["12B"], "note": ["x"]},
        ]


def test_looking_ahead_for_a_column_loses_no_row(write, small_chunks):
    reader = source(write("a.jsonl", '{"a":1}\n' * 900 + '{"b":2}\n' + '{"a":3}\n' * 900))
    reader.connect()
    assert reader.getSchema() == ["a"]
    assert reader.findColumns(["B"]) == reader.findColumns(["never"]) == ["a", "b"]
    found = [row.get("a") for batch in reader.getDataBatch(50) for row in batch]
    reader.disconnect()
    assert found == [1] * 900 + [None] + [3] * 900


@pytest.mark.parametrize(
    ("content", "path"),
    [
        (f'{{"meta": {{"items": [[0]]}}, "data": {{"items": [{A},{B}]}}, "n": 2}}', "data.items"),
        (
            f'{{"pages": [{{"items": [{A}]}}, {{"items": null}}, {{"items": [{B}]}}]}}',
            "pages.items",
        ),
        (f'{{"items": [{A}]}}\n{{"items": []}}\n{{"items": [{B}]}}\n', "items"),
        (f'[{{"doc": {A}}}, {{"doc": {B}}}]', "doc"),
        (f'{{"a.b": {{"c": [{A},{B}]}}}}', "a.b.c"),
    ],
)
def test_records_at_a_path(write, content, path):
    assert rows(write("a.json", content), json_record_path=path) == BOTH


def test_an_envelope_is_not_silently_one_row(write):
    write("a.json", f'{{"count": 2, "data": {{"items": [{A},{B}]}}}}')
    assert "--json-record-path data.items" in failure("a.json", 2)
    assert "Did you mean 'data.items'?" in failure("a.json", 2, json_record_path="data.item")
    assert rows("a.json", json_record_path=".") == [{"count": 2, "data.items": BOTH}]
    assert rows(write("one.json", A)) == BOTH[:1]


@pytest.mark.parametrize(
    "content", [f'{{"items": [{A}]}}\n{{"error": 1}}\n', f'[{{"items": [{A}]}}, {{"error": 1}}]']
)
def test_a_part_without_the_path_is_a_reject(write, content):
    report = load(write("a.json", content), json_record_path="items")
    assert (report.delivered, report.rejected) == (1, 1)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"id": 9, "t": "open', "not valid JSON"),
        (b"{'id': 9}", "double quotes at column 2"),
        (b"Job finished", "expected an object"),
        (b"9", "expected an object"),
        (b'{"id": 9, "id": 8}', "the key 'id' has two different values"),
        (b'{"t": "\xe9"}', "--json-encoding"),
        (b'{"t": "\\ud83d"}', "not valid Unicode"),
        (b'{"n": 1e99999999999999999999}', "too long"),
        (b'{"n": %s}' % (b"9" * 5000), "too long"),
        (b'{"a": %s}' % (b"[" * 100 + b"]" * 100), "100 levels"),
        (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, "100 levels"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_line_is_a_reject_and_the_rest_load(write, name, position, line, reason):
    lines = [A.encode(), B.encode()]
    lines.insert(position, line)
    found = chunks(write(name, b"\n".join(lines) + b"\n"))
    (bad,) = [row for chunk in found for row in chunk.unreadable]
    assert (bad.number, reason in bad.reason) == (position + 1, True), bad.reason
    assert [row for chunk in found for row in to_rows(chunk.rows)] == BOTH
    assert [n for chunk in found for n in chunk.numbers] == sorted({1, 2, 3} - {position + 1})


def test_a_line_that_ends_early_does_not_swallow_the_next(write):
    write("a.jsonl", f'{A}\n{{"id": 9, "t":\n{B}\n')
    assert ids("a.jsonl") == ["1", "2"]
    assert rejects("a.jsonl") == {2: "not valid JSON: it ends early"}


def test_an_entry_that_is_no_object_is_a_reject(write):
    write("a.json", f"[{A}, 5, null, [1], {B}]")
    assert ids("a.json") == ["1", "2"]
    assert list(rejects("a.json")) == [2, 3, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"[{A},\n {B} {A}]", "line 2, column 22: not valid JSON: expected ',' or ']'"),
        ('{\n "a": [\n  {"b": 1}\n  {"b": 2}\n ]\n}', "line 4, column 3"),
        ("<html>\n<body>Sign in</body>", "line 1, column 1"),
        (f"[{A}] x\n", "more after the end"),
        (f"[{A},{B}", "truncated"),
        (f"{A}\n{B[:-3]}", "truncated"),
        (f'{A}\n{{"a": tr', "truncated"),
        (f'{A}\n{{"a": 1.', "truncated"),
        ("[" * 100_000, "100 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_damage_that_hides_records_fails_the_load(write, content, message):
    assert message in failure(write("a.json", content))


def test_another_encoding(write):
    write("a.json", f"[{A},{B}]".encode("cp1252"))
    assert rows("a.json", json_encoding="cp1252") == BOTH
    assert "not 'nope'" in failure("a.json", 2, json_encoding="nope")


def test_limits_on_a_record_and_on_fields(write, small_chunks, monkeypatch):
    wide = json.dumps([{f"key{n}": n for n in range(10_001)}])
    assert "10,000 different fields" in failure(write("a.json", wide))
    monkeypatch.setattr(json_text, "MAX_RECORD_CHARS", 1000)
    write("a.json", json.dumps({"skipped": BOTH * 100, "items": BOTH * 100}))
    assert "--json-record-path" in failure("a.json")
    assert len(rows("a.json", json_record_path="items")) == 200


def test_sparse_records_are_cut_into_small_frames(write):
    found = chunks(write("a.json", json.dumps([{f"key{n}": n} for n in range(1500)])))
    assert sum(map(len, found)) == 1500
    assert max(chunk.rows.width * chunk.rows.height for chunk in found) <= 1_000_000


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
keys = st.text('ab{}[],:"\\é', min_size=1)
values = scalars | st.lists(scalars | st.dictionaries(keys, scalars, max_size=2), max_size=3)
records = st.lists(st.dictionaries(keys, values, max_size=4), max_size=8)


def read(text, block, path=None):
    with patch.object(json_text, "_BLOCK_CHARS", block):
        return list(read_json(io.BytesIO(text.encode()), "a", path, file_name="a.jsonl"))


def without_nulls(row):
    return {key: value for key, value in row.items() if value is not None}


def cells(chunks):
    return [without_nulls(row) for chunk in chunks for row in to_rows(chunk.rows)]


@settings(max_examples=100)
@given(records, st.integers(1, 200), st.sampled_from([None, 1]), st.booleans())
def test_any_records_come_back_wherever_the_buffer_ends(records, block, indent, escaped):
    def dump(value):
        return json.dumps(value, indent=indent, ensure_ascii=escaped)

    texts = list(map(dump, records))
    for text, path in (
        (dump(records), None),
        (dump({"before": records, "at": records}), "at"),
        ("\n".join(texts), None),
    ):
        found = read(text, block, path)
        assert cells(found) == list(map(without_nulls, records))
    starts = [sum(text.count("\n") + 1 for text in texts[:n]) + 1 for n in range(len(texts))]
    assert [number for chunk in found for number in chunk.numbers] == starts


@given(records, st.integers(1, 200), st.floats(0, 1, exclude_max=True))
def test_an_array_cut_anywhere_is_a_failure(records, block, share):
    text = json.dumps(records)
    with pytest.raises(dataloader.LoadError, match="truncated"):
        read(text[: 1 + int((len(text) - 1) * share)], block)


@settings(max_examples=300)
@given(st.text('{}[],:"a1.e-\\\n ', max_size=30), st.integers(1, 20), st.sampled_from([None, "a"]))
def test_any_text_gives_rows_rejects_or_a_message(text, block, path):
    with suppress(dataloader.LoadError):
        assert sum(map(len, read(text, block, path))) == sum(map(len, read(text, 1000, path)))


USUAL = '{"i": 1, "f": 0.5, "s": "a", "o": {"b": true, "é": null}, "l": ["x"]}'
LITERALS = (
    '{"i": 1, "f": 0.50, "s": "a", "o": {"b": true, "f": 0.5}, "l": [7, {"s": "x", "i": null}]}'
)
SHUFFLED = '{"l": ["x"], "o": {"é": null, "b": true}, "s": "a", "f": 0.5, "i": 1}'
numbers = st.one_of(
    st.from_regex(r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,17})?([eE]-?[0-9])?", fullmatch=True),
    st.floats().map(json.dumps),
    st.floats(0, 0.001).map("{:.6f}".format),
)
strings = st.builds(json.dumps, st.text(st.characters()), ensure_ascii=st.just(True))
edits = st.one_of(
    st.tuples(st.sampled_from(["1", "0.5", "7", '"a"']), numbers),
    st.tuples(st.sampled_from(['"a"', '"x"', "0.5"]), strings),
    st.tuples(
        st.sampled_from(
            ["1", "7", "0.5", '"a"', "true", "null", '["x"]', '"x"', ",", "}", '"s"', '"b"', " "]
        ),
        st.sampled_from(
            [
                *("", ",", ",}", "null", "{}", "[]", "7", '"i"', '"f"', '"x",', "\n", "-0", "-0.0"),
                *('null, "i": 2', '1, "f": null', '"\\", \\"f\\": 1.0"', "[1 2]", '["a b", 1]'),
                *("NaN", "-NaN", "-Infinity", "[NaN, 1e-07]", '"NaN]"', "{ }", '{"b": 1}', "1e999"),
                *('[{"a": 1, "a": 2}]', '["\\u0022"]', "[" * 99 + "]" * 99, "[" * 100 + "]" * 100),
                *("9" * 5000, f"[0.{'0' * 1100}1]", "}\n\n{", "} {", "[-0]", '"\\udc00"', "01"),
            ]
        ),
    ),
)


@settings(max_examples=300)
@given(st.sampled_from([[USUAL], [LITERALS], [USUAL, SHUFFLED]]), edits, st.booleans())
def test_both_parsers_give_the_same_result(usual, edit, in_array):
    lines = (usual * 25)[:25] + [usual[0].replace(*edit, 1)] + usual * 3
    text = f"[{','.join(lines)}]" if in_array else "\n".join(lines)

    def outcome():
        try:
            found = read(text, 1200)
        except dataloader.LoadError as error:
            return str(error)
        rows = [repr(sorted(row.items())) for row in cells(found)]
        numbers = [number for chunk in found for number in chunk.numbers]
        digested = [text for chunk in found for text in row_texts(chunk.rows)]
        return rows, digested, numbers, [row for chunk in found for row in chunk.unreadable]

    expected = outcome()
    with (
        patch.object(json_reader, "_CHUNK_CHARS", 230 + len(edit[1])),
        patch.object(blocks, "parse", side_effect=blocks.parse) as parse,
    ):
        assert outcome() == expected
    assert parse.called or len(edit[1]) > 1000


@pytest.mark.parametrize("in_array", [False, True])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_everyday_records_are_read_in_blocks(in_array, is_shuffled):
    rng = random.Random(1)
    records = []
    for number in range(600):
        members = [
            *(("id", number), ("x", rng.random() * 10 ** rng.randint(-8, 20))),
            ("price", Decimal(rng.randrange(1000)).scaleb(-2)),
            ("code", rng.choice([7, "7", None, True, 10**30])),
            ("items", [{"n": rng.random(), "t": 'é "a"'}] * rng.randrange(3)),
            *[("at", {"x": 1, "tags": ["a b"]})] * rng.randrange(2),
            *[("rare", 0.5)] * (number == 400),
        ]
        records.append(dict(rng.sample(members, len(members)) if is_shuffled else members))
    text = "".join(f",{one}" if in_array else f"{one}\n" for one in map(to_json, records))
    parsed = from_json(f"[{','.join(map(to_json, records))}]")
    block = (blocks.leading_entries if in_array else blocks.leading_lines)(f"{text}]".encode())
    rows = blocks.parse(block).rows
    [expected] = chunks_from_records(parsed[: block.height])
    assert block.height >= 599
    assert rows.select(expected.rows.columns).schema == expected.rows.schema
    assert rows.select(expected.rows.columns).equals(expected.rows)


tricky = st.text('a"\\{}[]:, \né', max_size=5)
trees = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | tricky,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from('xy"\\'), inner),
    max_leaves=8,
)


@settings(max_examples=200)
@given(
    st.lists(st.dictionaries(st.sampled_from("abé"), trees), min_size=1, max_size=4),
    st.sampled_from([(",", ":"), (", ", ": "), (" ,\t", " : ")]),
    st.sampled_from([None, 2]),
    st.booleans(),
)
def test_a_block_gives_the_columns_of_its_records(records, separators, indent, escaped):
    records = [*records, {"id": 1}]
    text = json.dumps(records, separators=separators, indent=indent, ensure_ascii=escaped)
    rows = blocks.parse(blocks.all_entries(text.encode())).rows
    [expected] = chunks_from_records(records)
    assert dict(rows.schema) == dict(expected.rows.schema)
    assert to_rows(rows) == to_rows(expected.rows)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_blocks_keep_count_of_lines(small_chunks, ending, encoding):
    lines = ["" if at % 7 == 3 else f'{{"id": {at}, "t": "é"}}' for at in range(1, 900)]
    lines[499] = '{"id": é}'
    found = list(read_json(io.BytesIO(ending.join(lines).encode(encoding)), "a"))
    wanted = [at for at in range(1, 900) if at % 7 != 3 and at != 500]
    assert [row["id"] for row in cells(found)] == wanted
    assert [number for chunk in found for number in chunk.numbers] == wanted
    assert [row.number for chunk in found for row in chunk.unreadable] == [500]


@pytest.mark.parametrize("line", [b'{"t": "\xe9"}', b'{"\xe9": 1}', b'{"o": {"l": ["\xe9"]}}'])
def test_a_stray_byte_in_a_block_rejects_only_its_record(small_chunks, line):
    good = [A.encode()] * 300
    found = list(read_json(io.BytesIO(b"\n".join([*good, line, *good])), "a"))
    assert cells(found) == BOTH[:1] * 600
    assert [row.number for chunk in found for row in chunk.unreadable] == [301]


def test_a_fault_after_blocks_names_its_column(small_chunks):
    start = "[" + f"{A}, " * 900
    with pytest.raises(dataloader.LoadError, match=f"line 1, column {len(start) + 1}:"):
        list(read_json(io.BytesIO(f"{start}?{', 1' * 20}]".encode()), "a"))


def test_a_record_of_too_many_values_is_refused_before_it_is_read_whole(small_chunks, monkeypatch):
    monkeypatch.setattr(json_text, "MAX_RECORD_VALUES", 1000)
    dense = io.BytesIO(json.dumps({"items": [{}] * 100_000}).encode())
    with pytest.raises(dataloader.LoadError, match=r"over 1,000 values.*--json-record-path"):
        list(read_json(dense, "a.json"))
    assert dense.tell() < len(dense.getvalue()) / 2
    prose = {"t": 'a, "[b]", {c}\\' * 5000}
    [chunk] = read_json(io.BytesIO(json.dumps(prose).encode()), "a.json")
    assert to_rows(chunk.rows) == [prose]


def test_the_features_of_geojson_are_its_rows(write):
    write("a.geojson", json.dumps({"type": "FeatureCollection", "features": BOTH}, indent=1))
    assert rows("a.geojson") == BOTH
    assert len(rows("a.geojson", json_record_path=".")) == 1


USERS = {"u1": {"name": "a"}, "u2": {"name": "b"}}
KEYED = [{"_key": "u1", "name": "a"}, {"_key": "u2", "name": "b"}]
ONE = [{"id": "1", "name": "a"}]


@pytest.mark.parametrize("stray", [{"u3": None}, {"count": 2}])
def test_a_stray_value_does_not_hide_keyed_records(write, stray):
    assert "--json-record-path '*'" in failure(write("a.json", json.dumps(USERS | stray)), 2)


@pytest.mark.parametrize(
    ("document", "path", "expected"),
    [
        (USERS, "'*'", KEYED),
        ({"count": 2, "users": USERS}, "'users.*'", KEYED),
        ([{"page": 1}, ONE], "1", ONE),
        ([ONE, ONE], "'*'", ONE * 2),
        ({"range": "A1:B2", "values": [["id", "name"], [1, "a"]]}, "values", ONE),
        ({"columns": ["id", "name"], "index": [0], "data": [["1", "a"]]}, "data", ONE),
    ],
)
def test_the_refusal_names_a_path_that_loads(cli, write, document, path, expected):
    source = ("--source-file", write("a.json", json.dumps(document)))
    assert f"--json-record-path {path} " in refusal(cli, *source)
    assert loaded(cli, *source, "--json-record-path", path.strip("'")) == expected


def test_lists_of_cells_load_under_their_header(cli, write):
    assert loaded(cli, "--source-file", write("a.json", '[["id","name"],[1,"a"]]')) == ONE


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.jsonl", '["a","b"]\n[1,2]\n[3]\n', [{"a": 1, "b": 2}, {"a": 3, "b": None}]),
        ("a.json", '[[1,"x"]]', [{"column_1": 1, "column_2": "x"}]),
        ("a.json", '[["city","2024"],["x",5]]', [{"city": "x", "2024": 5}]),
        ("a.json", '{"id":1,"to":{"a":1},"from":{"a":2}}', [{"id": 1, "to.a": 1, "from.a": 2}]),
        ("a.json", '{"coordinates":[[1,2]]}', [{"coordinates": [[1, 2]]}]),
    ],
)
def test_other_layouts(write, name, text, expected):
    assert rows(write(name, text)) == expected


def test_a_first_row_that_may_be_data_is_not_guessed(write):
    write("a.json", '[["1","a"],["2","b"],["3","c","d"]]')
    assert "--json-columns" in failure("a.json", 2)
    report = load("a.json", json_columns=["id", "name"])
    assert (report.delivered, report.rejected) == (2, 1)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ('[["land",2019,2020],["CH",5,6]]', {"land": "CH", "2019": 5, "2020": 6}),
        ("[[2025,2020],[1.5,2000],[2.5,7]]", {"2025": 1.5, "2020": 2000}),
        ('[["Ann",1990],["Bob",1985],["Cy",null]]', {"column_1": "Ann", "column_2": 1990}),
    ],
)
def test_years_head_columns_of_other_numbers(write, text, first):
    assert rows(write("a.json", text))[0] == first


def test_one_year_may_be_a_name_or_a_value(write):
    write("a.json", '[["land",2019],["CH",5]]')
    assert "--json-columns" in failure("a.json", 2)
    assert rows("a.json", json_columns=["land", "2019"]) == [{"land": "CH", "2019": 5}]


def test_an_object_of_records_at_the_path(write):
    write("a.json", json.dumps({"users": USERS}))
    assert "'users.*'" in failure("a.json", 2, json_record_path="users")
    assert rows("a.json", json_record_path="users.") == [{"u1.name": "a", "u2.name": "b"}]


def test_a_number_in_the_path_may_be_a_key(write):
    write("a.json", f'[{{"1": [{A}]}}, {{"1": [{B}]}}]')
    assert rows("a.json", json_record_path="1") == BOTH


def test_a_dotted_key_keeps_its_column_in_any_order():
    records = [{"a.b": "flat", "a": {"b": "nested"}}, {"a": {"b": "nested"}, "a.b": "flat"}]
    [chunk] = chunks_from_records(records)
    assert chunk.rows.to_dicts() == [{"a.b": "nested", "a.b_2": "flat"}] * 2


def test_records_that_share_few_keys_are_still_read_in_blocks():
    records = [{"id": n, f"k{n % 400}": n, f"t{n % 97}": "x"} for n in range(90_000)]
    text = "".join(f"{json.dumps(one)}\n" for one in records)
    with patch.object(blocks, "parse", side_effect=blocks.parse) as parse:
        found = list(read_json(io.BytesIO(text.encode()), "in"))
    assert blocks.parse(*parse.call_args_list[0].args)
    whole = pl.concat([chunk.rows for chunk in found], how="diagonal")
    assert whole.equals(pl.DataFrame(records, infer_schema_length=None).select(whole.columns))
    assert [number for chunk in found for number in chunk.numbers] == list(range(1, 90_001))


def test_a_text_is_freed_as_soon_as_it_has_been_read():
    text = json_text.JsonText(io.BytesIO(A.encode()).read)
    assert text.value() == BOTH[0]
    watched = weakref.ref(text)
    del text
    assert watched() is None
