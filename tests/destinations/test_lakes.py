"""DuckDB and Delta Lake as destinations, and DuckDB as a source."""

import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import deltalake
import polars as pl
import pyarrow as pa
import pytest

import dataloader
from dataloader import ConfigError, LoadError
from dataloader.destinations.staged import delta
from dataloader.frames import partitions
from dataloader.run.runner import run
from dataloader.run.setup import configure
from dataloader.run.stream_run import StreamRun
from dataloader.testing import assert_destination
from tests.destinations.lakes import LAKES, Delta, DuckDb
from tests.destinations.tables import Batches, Database, break_off, load, rejects
from tests.servers.s3 import KEY, SECRET

NOON = datetime(2024, 1, 2, 12, 0, 0, 123456)
VALUES = [
    (2**63 - 1, "BIGINT", "long"),
    (0.1, "DOUBLE", "double"),
    (Decimal("1234567890123456789.0123456789"), "DECIMAL(38,10)", "decimal(38,10)"),
    (True, "BOOLEAN", "boolean"),
    ("it's \0 東京", "VARCHAR", "string"),
    (b"\0\xff", "BLOB", "binary"),
    (date(1, 1, 1), "DATE", "date"),
    (NOON, "TIMESTAMP", "timestamp_ntz"),
    (NOON.replace(tzinfo=UTC), "TIMESTAMP WITH TIME ZONE", "timestamp"),
    (time(1, 2, 3, 4), "TIME", "string"),
    (timedelta(hours=-30, microseconds=5), "INTERVAL", "string"),
    (UUID(int=0xABC), "UUID", "string"),
    ([1, {"a": Decimal("0.10")}], "JSON", "string"),
    (10**40, "VARCHAR", "string"),
]


@pytest.fixture(params=LAKES)
def lake(request):
    return LAKES[request.param]()


def differences(lake, *batches, **options):
    """What `verify` would count as missing, different and extra."""
    setup = configure({"destination": lake.url, "table": "t", **options}, Batches(*batches))
    found = run(replace(setup, options=replace(setup.options, verify="compare", dry_run=True)))
    return found.differences.missing, found.differences.different, found.differences.extra


def test_it_keeps_the_contract(lake):
    assert_destination(lambda: lake.arrow().to_pylist(), destination=lake.url, table="t")


def test_a_table_on_s3_keeps_the_contract(s3_server, monkeypatch):
    # The library holds the GIL while it reads, which would stall a proxy in this process.
    endpoint = s3_server.client.meta.endpoint_url
    storage = {"AWS_ALLOW_HTTP": "true", "AWS_ENDPOINT_URL": endpoint}

    def read_back():
        table = deltalake.DeltaTable(f"{s3_server.url}/lake/t", storage_options=storage)
        return pa.table(table.scan().read_all()).to_pylist()

    place = {"destination": f"delta+{s3_server.url}/lake", "table": "t", "s3_endpoint": endpoint}
    assert_destination(read_back, **place)
    place |= {"destination_user": KEY, "source_file": "in.csv", "key": "id"}
    Path("in.csv").write_text("id,title\n1,a\n")
    with pytest.raises(LoadError, match="Cannot read Delta table s3://") as wrong:
        dataloader.load(**place, destination_password="hush-hush")
    assert "hush" not in str(wrong.value)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-this-one")
    assert dataloader.load(**place, destination_password=SECRET).delivered == 1


def test_values_keep_their_types_and_digits(lake):
    row = {"id": 1} | {f'^c "{at}".x$': one[0] for at, one in enumerate(VALUES)}
    for _ in range(2):
        assert lake.load([row], key="id").delivered == 1
    assert lake.types()[1:] == [one[1 if isinstance(lake, DuckDb) else 2] for one in VALUES]
    [found] = lake.rows(*list(row)[1:10])
    assert list(found) == [one[0] for one in VALUES[:9]]
    assert differences(lake, [row], key="id") == (0, 0, 0)
    assert differences(lake, [row | {'^c "0".x$': 2**63 - 2}], key="id") == (0, 1, 0)


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (None, 2, [None, 2]),
        (1, 2.7, [1.0, 2.7]),
        (2**53 + 1, 2.7, ["9007199254740993", "2.7"]),
        (1, 2**70, [Decimal(1), Decimal(2**70)]),
        (Decimal("1.5"), Decimal("0.0001"), [Decimal("1.5"), Decimal("0.0001")]),
        (1e-7, "x", ["1e-7", "x"]),
        (-1.5e-5, "x", ["-0.000015", "x"]),
        (1, True, ["1", "true"]),
        (NOON.date(), NOON, [datetime(2024, 1, 2), NOON]),
        (NOON.replace(tzinfo=UTC), "never", ["2024-01-02T12:00:00.123456+00:00", "never"]),
        (b"\xff", "text", ["/w==", "text"]),
    ],
)
def test_a_column_widens_within_a_run_and_between_runs(lake, first, second, wanted):
    rows = [{"id": 1, "v": first}], [{"id": 2, "v": second}]
    lake.load(*rows, key="id", table="together")
    for batch in rows:
        lake.load(batch, key="id")
    assert lake.rows() == lake.rows(table="together") == list(enumerate(wanted, 1))


def test_someone_elses_table_rejects_misfits_and_keeps_its_other_rows_and_columns(lake, cli):
    schema = pa.schema({"id": pa.int32(), "n": pa.decimal128(4, 2), "own": pa.list_(pa.int8())})
    old = [(1, 1, [1]), (2, 2, [2]), (2, 2, [3]), (None, 3, [4])]
    lake.put(pa.Table.from_pylist([dict(zip(schema.names, r, strict=True)) for r in old], schema))
    with pytest.raises(ConfigError, match="did not create"):
        lake.load([{"id": 1}])
    with pytest.raises(ConfigError, match="cannot be written exactly"):
        lake.load([{"id": 1, "own": [1.5]}], key="id")
    given = [("1.0", "1.500"), ("3", ".5"), ("4", "1.005"), ("2.7", "1"), ("0", "+1.")]
    report = lake.load([{"ID": key, "n": n, "new": 7} for key, n in given], key="ID")
    assert (report.delivered, report.rejected) == (3, 2)
    assert "'1.005' does not fit" in rejects(cli, report)
    assert lake.rows() == [
        (0, 1, None, 7),
        (1, 1.5, [1], 7),
        *[(2, 2, [2], None), (2, 2, [3], None)],
        (3, 0.5, None, 7),
        (None, 3, [4], None),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_last_word_on_each_key_wins(lake, seed, monkeypatch):
    monkeypatch.setattr(partitions, "_BUFFER_BYTES", 200 if seed else 10**6)
    monkeypatch.setattr(partitions, "_BUCKETS", 3)
    monkeypatch.setattr(delta, "_LISTED_KEYS", 5 if seed == 1 else 1000)
    rng, wanted = random.Random(seed), {}
    spell = [int, "it's {}".format, lambda day: date(2024, 1, 1 + day)][seed]
    for night in range(4):
        batches = [
            [
                {
                    "a": spell(rng.randrange(night, night + 4)),
                    "b": rng.randrange(3),
                    "v": rng.random(),
                }
                | {"flag": "d" if rng.random() < 0.25 else "u"}
                for _ in range(8)
            ]
            for _ in range(3)
        ]
        lake.load(*batches, key=["a", "b"], map_flag="flag")
        for row in (row for batch in batches for row in batch):
            wanted[row["a"], row["b"]] = row["flag"] == "u" and row["v"]
        assert lake.rows("a", "b", "v") == sorted(
            ((*k, v) for k, v in wanted.items() if v), key=repr
        )


def test_partial_rows_leave_the_other_columns(lake):
    options = {"key": "id", "partial_rows": True}
    lake.load([{"id": 1, "a": "x", "b": "x"}, {"id": 2, "a": "x", "b": "x"}], **options)
    lake.load([{"id": 1, "a": "y"}], [{"id": 1, "b": "z"}, {"id": 3, "b": "z"}], **options)
    assert lake.rows() == [(1, "y", "z"), (2, "x", "x"), (3, None, "z")]


def test_a_replace_is_whole_or_not_at_all(lake):
    lake.load([{"v": "a"}, {"v": "a"}])
    with pytest.raises(LoadError, match="broke off"):
        lake.load([{"v": "b"}], break_off)
    with pytest.raises(LoadError, match="--allow-empty"):
        lake.load(pl.DataFrame(schema={"v": pl.String}))
    assert lake.rows() == [("a",), ("a",)]
    lake.load([{"v": 1}], [{"v": 2, "w": 2}])
    assert lake.rows() == [(1, None), (2, 2)]
    lake.load(pl.DataFrame(schema={"v": pl.String}), allow_empty=True)
    assert lake.rows() == []


def test_an_append_whose_commit_went_unrecorded_is_not_repeated(lake, monkeypatch):
    rows = [{"v": 1}]
    with monkeypatch.context() as patch:
        patch.setattr(StreamRun, "_remember", lambda *_, **__: break_off())
        for batches in [rows], [rows, break_off], [rows]:
            with pytest.raises(LoadError, match="broke off"):
                lake.load(*batches, mode="append")
    lake.load(rows, mode="append")
    assert lake.rows() == [(1,)]
    lake.load(rows, mode="append")
    assert lake.rows() == [(1,), (1,)]


def test_each_table_of_a_database_gets_one(lake):
    shop = Database("sqlite:///shop.db")
    shop.sql("CREATE TABLE a (id integer PRIMARY KEY)", 'CREATE TABLE "../b" (v text)')
    shop.sql("INSERT INTO a VALUES (1), (2)", "INSERT INTO \"../b\" VALUES ('x')")
    options = {"source_type": "database", "db_connection": shop.url, "input_table": "*"}
    dataloader.load(**options, destination=lake.url, delete_missing=True)
    shop.sql("DELETE FROM a WHERE id = 1")
    dataloader.load(**options, destination=lake.url, delete_missing=True)
    assert lake.rows(table="a") == [(2,)]
    assert lake.rows(table='"../b"' if isinstance(lake, DuckDb) else "_._b") == [("x",)]


def test_delta_rewrites_no_file_without_need_and_keeps_partitions():
    lake = Delta()
    lake.put(pa.table({"id": [1, 2], "part": ["a", "b"]}), partition_by="part")
    before = set(deltalake.DeltaTable("lake/t").file_uris())
    lake.load([{"id": 3, "part": "a"}], key="id")
    assert before < set(deltalake.DeltaTable("lake/t").file_uris())
    lake.load([{"id": 2, "part": "c"}], key="id")
    assert len(before & set(deltalake.DeltaTable("lake/t").file_uris())) == 1
    assert lake.rows() == [(1, "a"), (2, "c"), (3, "a")]


def test_delta_rejects_empty_text_in_a_partition_column():
    lake = Delta()
    lake.put(pa.table({"id": [1], "part": ["a"]}), partition_by="part")
    DuckDb().sql("CREATE TABLE t AS FROM (VALUES (1, ''), (2, NULL)) AS given (id, part)")
    source = {"source_type": "database", "db_connection": DuckDb.url, "input_table": "t"}
    report = dataloader.load(**source, destination=lake.url, key="id", max_rejects=1)
    assert (report.rejected, lake.rows()) == (1, [(1, "a"), (2, None)])


def test_delta_keeps_a_tables_definition_when_columns_widen_or_come():
    lake = Delta()
    lake.load([{"id": 1, "v": 1, "part": "a"}], key="id")
    rows, mark = lake.arrow(), deltalake.DeltaTable("lake/t").metadata().description
    rows = rows.cast(rows.schema.set(1, pa.field("v", pa.int64(), False, {"comment": "mine"})))
    shutil.rmtree("lake/t")
    lake.put(rows, partition_by="part", description=mark)
    lake.load([{"id": 2, "v": 2, "part": "b", "new": 1}], key="id")
    lake.load([{"id": 3, "v": 0.5, "part": "b", "new": 1}], key="id")
    table = deltalake.DeltaTable("lake/t")
    [field] = [one for one in table.schema().fields if one.name == "v"]
    assert (field.nullable, field.metadata) == (False, {"comment": "mine"})
    assert table.metadata().partition_columns == ["part"]
    assert lake.rows("id", "v", "part") == [(1, 1, "a"), (2, 2, "b"), (3, 0.5, "b")]


def test_duckdb_tells_keys_apart_whatever_their_collation():
    lake = DuckDb()
    lake.sql("CREATE TABLE t (id text COLLATE NOCASE PRIMARY KEY, v int)")
    lake.load([{"id": name, "v": 1} for name in "aAbB"], key="id")
    changes = [{"id": "a", "v": 2, "flag": "u"}, {"id": "b", "v": 2, "flag": "d"}]
    lake.load(changes, key="id", map_flag="flag")
    assert lake.rows("id", "v") == [("A", 1), ("B", 1), ("a", 2)]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_duckdb_upserts_into_row_groups_larger_than_ours(key):
    lake = DuckDb()
    lake.sql(f"CREATE TABLE t (id bigint {key}, v bigint, own bigint)")
    lake.sql("INSERT INTO t SELECT range, 0, range FROM range(100000)")
    ids = pl.DataFrame({"id": range(60_000, 140_000)})
    flag = pl.when(pl.col("id") < 70_000).then(pl.lit("d")).otherwise(pl.lit("u"))
    lake.load(ids.with_columns(v=1, flag=flag), key="id", map_flag="flag")
    found = lake.sql("SELECT count(DISTINCT id), count(*), sum(v), count_if(own = id) FROM t")
    assert [column[0].as_py() for column in found] == [130_000, 130_000, 70_000, 90_000]


@pytest.mark.parametrize("name", ["memory.db", "main.db", 'it\'s "a".b.csv'])
def test_a_duckdb_file_of_any_name_is_source_and_destination_at_once(name):
    url = f"duckdb:///{name}"
    load(url, [{"id": 1}], key="id")
    source = {"source_type": "database", "db_connection": url}
    dataloader.load(**source, input_table="t", destination=url, table="copy")
    dataloader.load(**source, input_table="copy", destination="out.csv")
    assert Path("out.csv").read_text().split() == ["id", "1"]


def test_a_broken_constraint_of_duckdb_changes_nothing():
    lake = DuckDb()
    lake.sql("CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v > 0), w int DEFAULT 9)")
    for v in (1, 2):
        lake.load([{"id": 1, "v": v}], key="id")
    with pytest.raises(LoadError, match="CHECK constraint"):
        lake.load([{"id": 2, "v": 1}], [{"id": 3, "v": 0}], key="id")
    assert lake.rows() == [(1, 2, 9)]


def test_duckdb_spills_beside_its_file():
    DuckDb().sql("SELECT 1")
    read(input_query="SELECT current_setting('temp_directory') AS v", destination="out.csv")
    assert pl.read_csv("out.csv").item() == str(Path("lake/out.duckdb.tmp").absolute())


def test_a_duckdb_file_in_use_or_of_another_kind_is_an_error(write):
    lake = DuckDb()
    hold = "import duckdb; c = duckdb.connect('lake/out.duckdb'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(LoadError, match="Another connection has"):
            lake.load([{"v": 1}], retry_seconds=0)
        other.communicate(b"\n")
    file = write("in.csv", "v\n1\n")
    with pytest.raises(LoadError, match="not a valid DuckDB"):
        dataloader.load(source_file=file, destination="duckdb:///in.csv", table="t")


@pytest.mark.parametrize(
    ("library", "flags"),
    [
        ("duckdb", ["--source-file=in.csv", "--destination=duckdb:///x"]),
        ("duckdb", ["--source-type=database", "--db-connection=duckdb:///x", "--input-table=t"]),
        ("deltalake", ["--source-file=in.csv", "--destination=delta+file://x"]),
    ],
)
def test_a_missing_extra_gives_its_install_command(cli, write, library, flags):
    write("in.csv", "id\n1\n")
    write(f"site/{library}.py", "raise ImportError('absent')")
    error = cli(*flags, env={"PYTHONPATH": "site"}, code=2).err
    assert f"pip install '.[{library.removesuffix('lake')}]'" in error


def read(**options):
    return dataloader.load(source_type="database", db_connection=DuckDb.url, **options)


def test_duckdb_is_read_exactly_and_downloads_no_extension():
    cells = {
        "current_setting('autoinstall_known_extensions')": "false",
        "170141183460469231731687303715884105727::HUGEINT": str(2**127 - 1),
        "18446744073709551615::UBIGINT": str(2**64 - 1),
        "1.1::FLOAT": "1.1",
        "0.10::DECIMAL(30,2)": "0.10",
        "'infinity'::DATE": "infinity",
        "'2024-01-02 14:00+02'::TIMESTAMPTZ": "2024-01-02T12:00:00+00:00",
        "'2024-01-02 12:00:00.123456789'::TIMESTAMP_NS": "2024-01-02 12:00:00.123456789",
        "INTERVAL 1 MONTH": "1 month",
        "{'a': [1, NULL]}": '{"a":[1,null]}',
        "'a'::ENUM('a')": "a",
        "'\\xff'::BLOB": "/w==",
        "NULL": None,
    }
    DuckDb().sql("SELECT 1")
    query = "SELECT " + ", ".join(f"{cell} AS c{at}" for at, cell in enumerate(cells))
    read(input_query=query, destination="out.csv")
    assert pl.read_csv("out.csv", infer_schema=False).rows() == [tuple(cells.values())]
    with pytest.raises(ConfigError, match="nowhere"):
        read(input_query="SELECT * FROM nowhere", destination="out.csv")
    with pytest.raises(LoadError, match="late"):
        query = "SELECT if(range < 300000, 1, error('late')) AS v FROM range(400000)"
        read(input_query=query, destination="out.csv")


def test_duckdbs_tables_are_followed_by_their_keys_and_cursor(lake):
    source = DuckDb()
    source.sql(
        "CREATE SCHEMA s; CREATE TABLE s.a (id int PRIMARY KEY, n decimal(5,2), d timestamptz)"
    )
    source.sql("INSERT INTO s.a VALUES (1, 1.5, '2020-01-01'), (2, 2, '2021-01-01')")
    options = {"input_table": "s.*", "destination": lake.url, "incremental_column": "d"}
    options["streams"] = {"s.a": {"table": "t"}}
    options["table"] = "copy_{stream}"
    read(**options)
    source.sql("UPDATE s.a SET n = 3, d = '2022-01-01' WHERE id = 2")
    assert read(**options).read == 1
    assert lake.rows("id", "n") == [(1, 1.5), (2, 3)]
    assert [name.lower() for name in lake.types()[:2]] == ["integer", "decimal(5,2)"]


def test_text_that_resembles_a_float_key_replaces_no_row(lake):
    report = lake.load([{"id": 1.1, "v": "a"}], [{"id": "1.10", "v": "b"}], key=["id"])
    assert (report.rejected, lake.rows()) == (1, [(1.1, "a")])


@pytest.mark.parametrize(("early", "late"), [(Decimal("2.5"), Decimal("2.75")), (7, "+7")])
def test_a_key_widens_and_still_finds_its_row(lake, early, late):
    mirror = {"key": ["id"], "delete_missing": True}
    lake.load([{"id": early}], **mirror)
    assert lake.load([{"id": early}], [{"id": late}], **mirror).rejected == 0
    assert len(lake.rows()) == 2
    assert lake.load([{"id": late}], **mirror).deleted == 1
    assert lake.rows() == [(late,)]


def test_loads_in_threads_take_turns_at_a_duckdb_file(write):
    options = {"source_file": write("in.csv", "v\n1\n"), "destination": "duckdb:///o.duckdb"}
    with ThreadPoolExecutor(4) as pool:
        reports = pool.map(lambda name: dataloader.load(**options, table=name, job_id=name), "abcd")
        assert [one.delivered for one in reports] == [1] * 4


@pytest.mark.parametrize("table", ["t", "s.t"])
def test_duckdb_widens_a_column_beside_a_users_index(table):
    lake = DuckDb()
    lake.load([{"id": 1, "v": 1}], key="id", table=table)
    lake.sql(f'CREATE UNIQUE INDEX "by id" ON {table} (id)')
    lake.load([{"id": 1, "v": 1.5}, {"id": 2, "v": 2}], key="id", table=table)
    assert lake.rows(table=table) == [(1, 1.5), (2, 2)]
    assert lake.sql("FROM duckdb_indexes()")["index_name"].to_pylist() == ["by id"]
