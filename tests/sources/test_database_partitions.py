import pickle
from argparse import Namespace
from contextlib import contextmanager

import pytest

from dataloader_sources.database import DatabaseSource
from tests.sources.databases import opened

KEYS = [-5, 1, 2, 2, 2, 2, 3, 10**6, 10**12, None, None]


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def db(request):
    is_file = request.param == "sqlite"
    url = "sqlite:///a.db" if is_file else request.getfixturevalue(f"{request.param}_url")
    with opened(url) as db:
        db("CREATE TABLE t (id bigint, n int)")
        db(*(f"INSERT INTO t VALUES ({key or 'NULL'}, {n})" for n, key in enumerate(KEYS)))
        yield db


@contextmanager
def connected(db, query="SELECT * FROM t", cursor=None, mark=None, store=None, partition=None):
    source = DatabaseSource()
    source.args = Namespace(db_connection=db.url, input_query=query, map_id="id")
    vars(source.args).update(input_table=None, input_file=None, incremental_lookback=0)
    source.key_value_store = {} if store is None else store
    source.partition = pickle.loads(pickle.dumps(partition))
    try:
        source.connect(cursor, mark)
        yield source
    finally:
        source.disconnect()


def read(db, **options):
    with connected(db, **options) as source:
        return [row["n"] for batch in source.getDataBatch(100) for row in batch]


@pytest.mark.parametrize("query", ["SELECT * FROM t", "SELECT t.*, id FROM t WHERE n % 1 = 0"])
@pytest.mark.parametrize(("cursor", "mark"), [(None, None), ("n", 2)])
def test_the_parts_hold_each_row_once_and_an_id_together(db, query, cursor, mark):
    options = {"query": query, "cursor": cursor, "mark": mark}
    with connected(db, **options) as source:
        parts = [read(db, partition=part, **options) for part in source.getPartitions(4)]
    assert len(parts) > 1
    assert sorted(n for part in parts for n in part) == list(range(mark or 0, len(KEYS)))
    assert any({2, 3, 4, 5} <= set(part) for part in parts)


def test_a_change_in_a_part_that_was_read_already_is_found_next_time(db):
    store = {}
    with connected(db, cursor="n", store=store) as source:
        first, *later = source.getPartitions(4)
    read(db, cursor="n", partition=first)
    db("UPDATE t SET n = 11 WHERE id = -5", "UPDATE t SET n = 9000 WHERE id = 1000000")
    mark = max(n for part in later for n in read(db, cursor="n", partition=part))
    assert mark == 9000
    assert read(db, cursor="n", mark=mark, store=store) == [10, 11, 9000]
    assert read(db, cursor="n", mark=mark, store=store) == [9000]


@pytest.mark.parametrize(
    "query", ["SELECT * FROM t LIMIT 5", "SELECT * FROM t ORDER BY n", "SELECT 'a' AS id"]
)
def test_a_read_whose_parts_would_differ_from_the_whole_is_not_shared(db, query):
    with connected(db, query) as source:
        assert source.getPartitions(4) is None
