"""The Singer protocol, with a tap that prints what each test tells it to."""

import gzip
import json
import os
import shlex
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataloader
from dataloader import ConfigError, LoadError, Stream
from dataloader.frames import to_rows, to_values
from dataloader.frames.schema import DECIMAL
from dataloader.options import secrets
from dataloader.plugins.session import SourceSession
from dataloader.run.setup import configure
from dataloader.testing import assert_source
from dataloader.values import from_json, to_json
from dataloader_sources.singer.records import Records
from tests.destinations.tables import Database

TAP = shlex.join([sys.executable, "-SE", str(Path(__file__).with_name("scripted_tap.py"))])
SOURCE = {"source_type": "singer", "tap": TAP, "tap_config": "tap/config.json"}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SOURCE.items()]
FULL, BY_CURSOR = {"replication_method": "FULL_TABLE"}, {"replication_key": "id"}
WAYS = pytest.mark.parametrize("way", [FULL, BY_CURSOR, {}], ids=["full", "cursor", "unsaid"])
PAUSE = "#sleep 0.6"


def entry(name="t", key=("id",), columns=None, **more):
    columns = {"id": {"type": "integer"}, "v": {"type": ["string", "null"]}, **(columns or {})}
    schema = {"type": "object", "properties": columns}
    return {"tap_stream_id": name, "stream": name, "key_properties": key, "schema": schema, **more}


def schema(name="t", key=()):
    return {"type": "SCHEMA", "stream": name, "schema": {}, "key_properties": key}


def record(fields, name="t", **more):
    return {"type": "RECORD", "stream": name, "record": fields, **more}


def records(*ids, **more):
    return [record({"id": one}, **more) for one in ids]


def state(mark):
    return {"type": "STATE", "value": {"mark": mark}}


def activate(version):
    return {"type": "ACTIVATE_VERSION", "stream": "t", "version": version}


class Tap:
    def __init__(self):
        Path("tap").mkdir()
        self.configure({})

    def configure(self, config):
        Path("tap/config.json").write_text(json.dumps(config))

    def has(self, *entries):
        Path("tap/catalog").write_text(json.dumps({"streams": entries}))

    def prints(self, *lines):
        texts = (line if isinstance(line, str) else to_json(line) for line in lines)
        text = "".join(f"{line}\n" for line in texts)
        Path("tap/script").write_text(text, errors="surrogateescape")

    def load(self, *lines, destination="sqlite:///out.db", **options):
        self.prints(*lines)
        return dataloader.load(**SOURCE, destination=destination, **options)

    @property
    def calls(self):
        return list(map(json.loads, Path("tap/calls").read_text().splitlines()))

    @property
    def given_state(self):
        return from_json(self.calls[-1].get("state", "{}")).get("mark")

    def selected(self, call=-1):
        streams = json.loads(self.calls[call]["catalog"])["streams"]
        roots = {one["tap_stream_id"]: one["metadata"][-1]["metadata"] for one in streams}
        return {name: one.get("replication-key") for name, one in roots.items() if one["selected"]}


@pytest.fixture
def tap():
    return Tap()


def query(statement):
    with closing(sqlite3.connect("out.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def ids(table="t"):
    return [one for (one,) in query(f'SELECT id FROM "{table}" ORDER BY id')]


@WAYS
def test_no_output_is_no_empty_source(tap, way):
    tap.has(entry(**way))
    tap.load(schema(), *records(1), state(1), delete_missing=True)
    with pytest.raises(LoadError, match=r"(?s)sent nothing of 't'.*none selected"):
        tap.load("#log none selected", delete_missing=True, max_deletes="100%", allow_empty=True)
    assert ids() == [1]


@WAYS
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ('#exit 1 {"type": "REC', "exited with 1"),
        ("Connecting...", "no Singer message, on line 5: 'Connecting...'"),
        ("[]", "no Singer message"),
        ({"type": "ROWS", "stream": "t"}, "unknown type 'ROWS'"),
        (record({"id": 9}, "other"), "which its catalog lacks"),
        ({"type": "BATCH", "stream": "t"}, "without a manifest"),
    ],
)
def test_a_tap_that_fails_deletes_nothing_and_moves_no_state(tap, way, ending, words):
    tap.has(entry(**way))
    tap.load(schema(), activate(1), *records(1, 2, version=1), state(1))
    with pytest.raises(LoadError, match=words):
        lines = [schema(), activate(2), *records(2, version=2), state(2), ending]
        tap.load(*lines, delete_missing=True, max_deletes="100%")
    assert ids() == [1, 2]
    tap.load(schema())
    assert tap.given_state == (None if way == FULL else 1)


def test_a_state_is_saved_with_the_rows_before_it_and_handed_back_exactly(tap):
    mark = Decimal("12345678901234567890.0123456789")
    tap.has(entry(**BY_CURSOR))
    with pytest.raises(LoadError):
        tap.load(schema(), *records(1, 2), PAUSE, state(mark), PAUSE, *records(3), "#exit 1")
    assert ids() == [1, 2]
    # The state comes before the schema, and the row at the bookmark comes again.
    report = tap.load(state(mark), schema(), *records(2, 3), state(3))
    assert (tap.given_state, report.delivered, report.unchanged) == (mark, 1, 1)
    assert ids() == [1, 2, 3]


def test_a_state_is_not_saved_when_the_destination_fails(tap, squirro):
    tap.has(entry(**BY_CURSOR))
    options = {"destination": None, "map_title": "v", "retry_seconds": 0, **squirro.options}
    tap.load(schema(), *records(1), state(1), **options)
    squirro.fail = lambda number, items: 503
    with pytest.raises(LoadError):
        tap.load(schema(), *records(2), state(2), **options)
    squirro.fail = None
    tap.load(schema(), *records(2), state(2), **options)
    assert (tap.given_state, sorted(squirro.items)) == (1, ["1", "2"])


def test_the_state_outlives_a_new_token_but_not_another_account_or_a_lost_table(tap):
    def given_state(**config):
        tap.configure(config)
        tap.load(schema(), *records(1), state(1))
        return tap.given_state

    tap.has(entry(**BY_CURSOR))
    given_state(account=1, access_token="first-token", expires_at=1)
    assert given_state(account=1, access_token="second-token", expires_at=2) == 1
    assert given_state(account=2) is None
    assert given_state(account=2, project_key="A", api_key="first-key") is None
    assert given_state(account=2, project_key="A", api_key="second-key") == 1
    assert given_state(account=2, project_key="B") is None
    given_state(account=2)
    query("DROP TABLE t")
    assert (given_state(account=2), ids()) == (None, [1])


def test_a_position_of_format_1_is_read_and_a_newer_one_is_refused(tap):
    tap.has(entry(**BY_CURSOR))
    tap.prints(schema())
    saved = {"format": 1, "reading": "job-be258ab1b6", "state": '{"mark": 7}', "versions": {}}
    session = SourceSession(configure(SOURCE).source, 1)
    with session.connected():
        session.resume_from(saved)
        assert [one.position for one in session.messages()] == [saved]
        with pytest.raises(LoadError, match="newer dataloader"):
            session.resume_from({"format": 2})


def test_a_row_that_an_incremental_run_lacks_stays(tap):
    """As one does whose replication key is null."""
    tap.has(entry(replication_key="v"))
    tap.load(schema(), record({"id": 1}), record({"id": 2, "v": "a"}), state("a"))
    tap.load(schema(), record({"id": 2, "v": "a"}), state("a"), delete_missing=True)
    assert ids() == [1, 2]


def test_a_full_table_gets_no_state_and_loads_as_a_table_does(tap):
    tap.has(entry(**FULL), entry("new", **BY_CURSOR), entry("keyless", key=[], **FULL))
    others = [*records(7, name="new"), *records(5, 5, name="keyless"), state(7)]
    tap.load(*records(1, 2), *others, delete_missing=True)
    report = tap.load(*records(2), *others, delete_missing=True)
    assert (report.deleted, ids(), ids("new"), ids("keyless")) == (1, [2], [7], [5, 5])
    assert (tap.selected(-2), tap.selected()) == ({"t": None, "keyless": None}, {"new": "id"})
    assert ["state" in call for call in tap.calls] == [False, False, False, True]


@WAYS
@pytest.mark.parametrize("when", ["before", "after", "both"])
def test_a_new_version_takes_the_old_ones_place_once_the_tap_has_succeeded(tap, way, when):
    def sync(version, *numbers):
        first, *rest = records(*numbers, version=version)
        before, after = ([activate(version)] * (when != other) for other in ("after", "before"))
        pause = [PAUSE] * (version == 2)
        return tap.load(schema(), *before, first, *pause, state(1), *rest, *after, state(2))

    tap.has(entry(**way))
    sync(1, *range(10))
    assert (sync(2, *range(1, 10)).deleted, ids()) == (1, list(range(1, 10)))
    with pytest.raises(LoadError, match="--max-deletes 8"):
        sync(3, 1)


@pytest.mark.parametrize("way", [BY_CURSOR, {}])
def test_a_version_that_goes_on_deletes_nothing(tap, way, caplog):
    tap.has(entry(**way))
    tap.load(schema(), activate(1), *records(1, 2, version=1), state(1))
    tap.load(schema(), activate(1), *records(3, version=1), state(2), max_deletes="100%")
    tap.load(schema(), *records(1, version=2), state(3), max_deletes="100%")
    tap.load(schema(), *records(2, version=2), activate(2), state(4), max_deletes="100%")
    assert ids() == [1, 2, 3]
    assert "comes in parts" in caplog.text


def test_a_version_that_only_the_end_names_keeps_the_rows_before_a_state(tap):
    tap.has(entry())
    for version, numbers in ((1, (2, 3)), (2, (2,))):
        lines = [*records(1), PAUSE, state(1), PAUSE, *records(*numbers), activate(version)]
        tap.load(*lines, max_deletes="100%")
        assert ids() == [1, *numbers]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_a_full_table_replaces_a_file(tap, name):
    tap.has(entry(**FULL))
    for version in (1, 2):
        tap.load(activate(version), *records(version), destination=name)
    read = pl.read_ndjson if "json" in name else pl.read_parquet
    assert read(name)["id"].cast(int).to_list() == [2]


@WAYS
def test_batches_are_read_in_order_with_the_records(tap, way):
    def batch(file, form):
        encoding = {"format": form, "compression": "gzip"}
        urls = [Path(file).absolute().as_uri()]
        return {"type": "BATCH", "stream": "t", "encoding": encoding, "manifest": urls}

    tap.has(entry(**way))
    Path("a b.json.gz").write_bytes(gzip.compress(b'{"id":1,"v":"b"}\n\n{"id":2}\n{"id":\n'))
    pl.DataFrame({"id": [3]}).write_parquet("c.parquet")
    batches = [batch("a b.json.gz", "jsonl"), batch("c.parquet", "parquet")]
    report = tap.load(record({"id": 1, "v": "a"}), *batches, record({"id": 2, "v": "c"}))
    assert (report.rejected, query("SELECT * FROM t")) == (1, [(1, "b"), (2, "c"), (3, None)])
    Path("a b.json.gz").write_bytes(gzip.compress(b'{"id":1}\n')[:-4])
    for bad in (batches[0], batch("gone", "jsonl"), batch("c.parquet", "avro")):
        with pytest.raises(LoadError, match="the tap's batch"):
            tap.load(bad)


@WAYS
def test_values_keep_each_digit_and_take_their_schemas_types(tap, way, postgres_url):
    number = Decimal("12345678901234567890.0123456789")
    time, day = ({"type": "string", "format": one} for one in ("date-time", "date"))
    columns = {
        "n": ({"type": "number"}, number, number),
        "d": ({"type": "string", "format": "singer.decimal"}, str(number), number),
        "at": (
            {"anyOf": [time, {"type": "null"}]},
            "2024-01-02T04:04:05.000006+01:00",
            datetime(2024, 1, 2, 3, 4, 5, 6, UTC),
        ),
        "day": (day, "2024-01-02", date(2024, 1, 2)),
        "hex": ({"type": "string"}, "0010", "0010"),
        "o": ({"type": "object"}, {"a": {"b": [1]}}, {"a": {"b": [1]}}),
        "never": ({"type": ["boolean", "null"]}, None, None),
    }
    tap.has(entry(columns={name: one[0] for name, one in columns.items()}, **way))
    row = {"id": 1, "v": "", **{name: one[1] for name, one in columns.items()}, "late": True}
    tap.load(record(row), record({"id": 2}), destination=postgres_url)
    db = Database(postgres_url)
    assert db.rows() == [(1, "", *(one[2] for one in columns.values()), True), (2, *[None] * 9)]
    assert db.rows("pg_typeof(never)::text")[0] == ("boolean",)


def test_a_long_number_in_a_later_run_changes_no_earlier_one(tap, postgres_url):
    numbers = [Decimal("0.14285714285714285"), Decimal("12345678901234567890.0123456789")]
    tap.has(entry(columns={"n": {"type": "number"}}, **BY_CURSOR))
    for at, number in enumerate(numbers):
        tap.load(record({"id": at, "n": number}), state(at), destination=postgres_url)
    assert Database(postgres_url).rows("n") == [(number,) for number in numbers]


@WAYS
def test_a_number_gets_an_exact_type_whatever_its_first_values(tap, way, postgres_url):
    firsts = {"price": 9.99, "whole": 10, "small": 1e-7, "never": None}
    tap.has(entry(columns={name: {"type": "number"} for name in ["id", *firsts]}, **way))
    lines = [record({"id": 1, **firsts}), record({"id": 2})]
    tap.load(*lines, destination=postgres_url)
    types = ", ".join(f"pg_typeof({name})::text" for name in ["id", *firsts])
    assert Database(postgres_url).rows(types)[0] == ("bigint", *["numeric"] * 4)
    assert Database(postgres_url).rows("price, whole, small") == [
        (Decimal("9.99"), 10, Decimal("1e-7")),
        (None, None, None),
    ]


def test_what_is_no_number_stays_as_it_is_among_decimals():
    held = Records(Stream("t", {"n": DECIMAL}))
    given = [1.5, 2, "3.10", "007", "n/a", True, None, [1]]
    held.waiting = [to_json({"n": one}).encode() for one in given]
    (chunk,) = held.chunks()
    expected = [*map(Decimal, ("1.5", "2", "3.10")), *given[3:]]
    assert repr(to_values(chunk.rows["n"])) == repr(expected)


def test_a_time_that_does_not_fit_stays_text_and_changes_no_other(tap):
    tap.has(entry(columns={"at": {"type": "string", "format": "date-time"}}, **FULL))
    odd = ["0000-00-00T00:00:00Z", "2024-02-30T00:00:00Z", "2024-01-01T00:00:00.123456789Z"]
    rows = [record({"id": 1, "at": one}) for one in ["2024-01-01T01:00:00+01:00", *odd]]
    tap.load(*rows, destination="t.csv")
    assert pl.read_csv("t.csv")["at"].to_list() == ["2024-01-01T00:00:00+00:00", *odd]


@WAYS
def test_a_bad_record_is_a_reject(tap, way, cli):
    tap.has(entry(columns={"n": {"type": "number"}}, **way))
    start = '{"type": "RECORD", "stream": "t", "record": '
    bad = ["[1]", '{"id": 1, "v": "\\ud800"}', '{"id": 2, "v": "\udcff"}', '{"id": 3, "id": 4}']
    lines = [f"{start}{one}}}" for one in (*bad, '{"id": 5, "n": NaN}', '{"id": 6}')]
    report = tap.load(*lines, "", {"type": "RECORD", "stream": "t"}, max_rejects=9)
    assert (report.read, report.rejected, ids()) == (7, 5, [5, 6])
    assert "record 4" in cli("rejects", report.job_id).out


_numbers = st.decimals(allow_nan=False, allow_infinity=False) | st.integers()
_values = st.recursive(
    st.none() | st.booleans() | st.text(max_size=4) | _numbers,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@settings(max_examples=150)
@given(st.lists(st.dictionaries(st.sampled_from("abc"), _values), min_size=1, max_size=4))
def test_any_records_come_through_as_they_were_written(rows):
    held = Records(Stream("t"))
    held.waiting = [to_json(row).encode() for row in rows]
    (chunk,) = held.chunks()

    def filled(row):
        return to_json({name: row[name] for name in sorted(row) if row[name] is not None})

    expected = [from_json(to_json(row)) for row in rows]
    assert list(map(filled, to_rows(chunk.rows))) == list(map(filled, expected))


def test_streams_are_chosen_by_name_and_others_are_passed_over(tap):
    tap.has(entry("s-a", stream="a"), entry("s-b"), entry("parent"))
    lines = [*records(1, name="a"), *records(2, name="s-b"), *records(3, name="parent")]
    assert tap.load(*lines, tap_streams=["s-*"]).read == 2
    assert (list(tap.selected()), ids("s-a"), ids("s-b")) == (["s-a", "s-b"], [1], [2])
    with pytest.raises(ConfigError, match="Did you mean 'parent'"):
        tap.load(tap_streams=["parents"])


def test_the_incremental_column_becomes_the_replication_key(tap):
    at = {"at": {"type": "string"}}
    tables = [entry("a", columns=at), entry("b"), entry("c"), entry("keyless", [], at)]
    tap.has(*({**one, "table_name": "x"} for one in tables))
    lines = map(schema, ("a", "b", "c", "keyless"))
    tap.load(*lines, incremental_column="AT", streams={"b": {"incremental_column": "id"}})
    assert (tap.selected(0), tap.selected()) == (
        {"c": None, "keyless": None},
        {"a": "at", "b": "id"},
    )
    with pytest.raises(ConfigError, match="--incremental-column"):
        tap.load(incremental_column="nothing")


def test_an_own_catalog_keeps_its_selection_and_a_logs_deletes_are_carried_out(tap, write):
    root = {"breadcrumb": [], "metadata": {"selected": True, "replication-method": "LOG_BASED"}}
    left_out = {"breadcrumb": ["properties", "v"], "metadata": {"selected": False}}
    catalog = {"streams": [entry(metadata=[left_out, root], **FULL), entry("other")]}
    gone = [record({"id": one, "_sdc_deleted_at": "2024-01-01T00:00:00Z"}) for one in (1, 2)]
    file = write("catalog.json", json.dumps(catalog))
    tap.load(*records(1, 2, 3), state(1), tap_catalog=file)
    tap.load(*gone, *records(2), state(2), tap_catalog=file)
    assert (list(tap.selected()), ids()) == (["t"], [2, 3])
    assert "v" not in [column[1] for column in query("PRAGMA table_info(t)")]


def test_a_key_that_the_catalog_does_not_have_must_be_chosen(tap):
    tap.has(entry())
    lines = [schema(key=["id", "v"]), *(record({"id": 1, "v": one}) for one in "ab")]
    with pytest.raises(ConfigError, match="--key"):
        tap.load(*lines)
    tap.load(*lines, key=["id", "v"])
    assert ids() == [1, 1]


def test_the_config_is_secret_and_so_are_our_variables(tap, cli):
    tap.has(entry())
    hidden = ["hunter2-word", "MIIEvQIBADANBgkqhkiG9w0", "x9-unnamed-7731"]
    key = f"-----BEGIN-----\n{hidden[1]}\n-----END-----"
    tap.configure({"password": hidden[0], "ssh": {"pem": key}, "tenant": [hidden[2]]})
    cut_off = "#log " + "x" * 290 + hidden[0]
    tap.prints(*(f"#log denied: {one}" for one in hidden), cut_off, "#exit 3")
    result = cli(*FLAGS, "-v", "--json", env={"DATALOADER_TOKEN": "ours"}, code=1)
    assert "exited with 3" in result.err and result.json["error"].count("denied: ***") == 3
    kept = b"".join(path.read_bytes() for path in Path("meta").rglob("*") if path.is_file())
    for one in hidden:
        assert one[:8] not in result.err + result.out + kept.decode(errors="replace")
    assert not [name for name in tap.calls[0]["variables"] if name.startswith("DATALOADER")]


def test_credentials_in_the_taps_command_and_variables_are_secret_too(tap, cli):
    def run(token, *lines, code):
        tap.prints(*lines)
        command = f"--tap=env API_TOKEN={token} {TAP}"
        env = {"TAP_PASSWORD": "hidden-variable"}
        return cli(*FLAGS, command, "--json", env=env, code=code)

    tap.has(entry())
    failed = run("hidden-1", "#log no hidden-1 hidden-variable", "#exit 1", code=1)
    assert "no *** ***" in failed.err
    assert run("hidden-2", *records(1), code=0).json["job_id"] == failed.json["job_id"]
    for path in filter(Path.is_file, Path("meta").rglob("*")):
        assert b"hidden-" not in path.read_bytes()


@pytest.mark.parametrize("words", ["--password 'a b'", "--api-key=abcd", '--env "X_TOKEN=abcd"'])
def test_a_command_is_kept_without_its_credentials(words):
    with secrets.scope({}):
        masked = secrets.masked_command(f"tap --quiet {words} --region eu")
    assert masked == f"tap --quiet {words} --region eu".replace("'a b'", "***").replace(
        "abcd", "***"
    )


def test_an_older_tap_gets_its_catalog_as_properties(tap):
    tap.has(entry())
    with pytest.raises(LoadError, match="may need --tap-properties"):
        tap.load()
    tap.load(*records(1), tap_properties=True)
    assert "catalog" not in tap.calls[-1]
    assert json.loads(tap.calls[-1]["properties"])["streams"][0]["schema"]["selected"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tap": "./no-such-tap"}, "Cannot run ./no-such-tap"),
        ({"tap": "'open"}, "quotes"),
        ({"tap": "echo hello"}, "printed no catalog"),
        ({"tap": "echo {}", "tap_config": None}, "printed no catalog"),
        ({"tap_config": '{"password": "inline-secret"}'}, "names no file"),
        ({"tap_catalog": "tap/config.json"}, "no Singer catalog"),
    ],
)
def test_a_wrong_set_up_is_explained(tap, options, words):
    with pytest.raises(LoadError, match=words) as failure:
        dataloader.load(**SOURCE | options)
    assert "inline-secret" not in str(failure.value)


@WAYS
def test_inspect_lists_the_streams_and_stops_the_tap(tap, way, cli):
    tap.has(entry(**way))
    tap.prints(schema(), *[record({"id": 1, "v": "x" * 5000})] * 1500, "#sleep 100")
    out = cli("inspect", *FLAGS, "--limit", 5, timeout=60).out
    assert "id" in out and "t" in out.split()
    with pytest.raises(ProcessLookupError):
        os.kill(tap.calls[0]["pid"], 0)


@WAYS
def test_verify_reads_the_tap_from_its_start(tap, way, cli):
    tap.has(entry(**way))
    report = tap.load(schema(), *records(1, 2), state(2))
    with closing(sqlite3.connect("out.db")) as connection, connection:
        connection.execute("UPDATE t SET id = 3 WHERE id = 1")
    found = cli("verify", report.job_id, "--json", code=None).json
    assert (found["missing"], found["extra"], tap.given_state) == (1, 1, None)


@WAYS
def test_a_repair_brings_what_the_tap_missed_and_deletes_what_is_gone(tap, way, cli):
    tap.has(entry(**way))
    report = tap.load(schema(), *records(*range(10)), state(9))
    tap.prints(schema(), record({"id": 1, "v": "new"}), *records(*range(2, 10)), state(9))
    cli("verify", report.job_id, "--repair")
    assert query("SELECT * FROM t ORDER BY id") == [(1, "new"), *((n, None) for n in range(2, 10))]


@WAYS
def test_it_keeps_the_contract(tap, way):
    tap.has(entry(**way))
    tap.prints(schema(), *records(1, 2), state(2))
    assert_source(**SOURCE)


def test_a_log_deletes_by_a_given_key_and_what_no_longer_passes_the_filter(tap, write):
    root = {"breadcrumb": [], "metadata": {"selected": True, "replication-method": "LOG_BASED"}}
    file = write("catalog.json", json.dumps({"streams": [entry(key=(), metadata=[root])]}))
    options = {"tap_catalog": file, "key": ["id"], "filter": "v = 'open'"}
    tap.load(*(record({"id": one, "v": "open"}) for one in (1, 2, 3)), state(1), **options)
    changes = [{"id": 1, "_sdc_deleted_at": "2024-01-01T00:00:00Z"}, {"id": 2, "v": "closed"}]
    changes += [{"id": 4, "v": "open"}, {"id": 4, "v": "closed"}]
    changes += [{"id": 5, "v": "closed"}]
    query("INSERT INTO t (id, v) VALUES (5, 'of another job')")
    assert tap.load(*map(record, changes), state(2), **options).dropped == 1
    assert ids() == [3, 5]


@pytest.mark.parametrize(
    ("way", "left"), [({"replication_method": "LOG_BASED"}, [2]), (BY_CURSOR, [1, 2])]
)
def test_a_new_stream_costs_a_log_no_deletes_and_a_cursor_no_history(tap, way, left):
    tap.has(entry(**way))
    tap.load(schema(), activate(1), *records(1, 2, version=1), state(1))
    tap.has(entry(**way), entry("u", **BY_CURSOR))
    tap.load(schema(), activate(2), *records(2, version=2), schema("u"), state(2))
    assert ids() == left
