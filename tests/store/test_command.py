import json
import os
import stat
import subprocess
import sys

import pytest

import dataloader

MATCHES = (
    "Date,Team1,Team2,FT,HT\n"
    "2012-08-18,Arsenal,Sunderland,0-0,0-0\n"
    "2012-08-18,Fulham,,5-0,2-0\n"
    "2012-08-26,Stoke,Arsenal,0-0,0-0\n"
)


def numbered(count, word="row"):
    return "id,title\n" + "".join(f"{n},{word} {n}\n" for n in range(count))


def test_an_unmapped_pipe_is_searchable_in_every_column(cli, tmp_path):
    cli("--source-type", "csv", "--source-batch-size", 500, stdin=MATCHES)
    found = cli("search", "Arsenal", "--json").json
    assert found["total"] == 2
    assert {item["keywords"]["Team1"][0] for item in found["items"]} == {"Arsenal", "Stoke"}
    assert found["facets"]["FT"] == {"0-0": 2}
    shown = cli("search", "--facet", "team1=Stoke", "Arsenal").out
    assert "Team2: Arsenal" in shown
    assert shown.endswith("\n1 item\n")
    assert stat.S_IMODE((tmp_path / "meta/store.db").stat().st_mode) == 0o600


def test_ranges_sources_and_pages(cli, write):
    facets = write("facets.json", '{Date: {data_type: "datetime"}, Team1: {}}')
    options = {"source_file": write("m.csv", MATCHES), "map_title": "Team1", "facets_file": facets}
    dataloader.load(**options, map_created_at="Date")
    dataloader.load(**options, source_name="copy")

    def titles(*flags):
        return [item["title"] for item in cli("search", "--json", *flags).json["items"]]

    assert titles("--range", "Date=2012-08-20..", "--source", "copy") == ["Stoke"]
    assert titles("--until", "2012-08-18", "--limit", 1, "--page", 2) == ["Arsenal"]
    assert "Did you mean 'Team1'" in cli("search", "--facet", "Team=x", code=2).err
    assert "NAME=VALUE" in cli("search", "--facet", "Team1", code=2).err


@pytest.mark.parametrize("typed", ["-5", "-minus", '"open', "AND", "c++", "*"])
def test_whatever_is_typed_is_searched_for(cli, store, typed):
    store.put({"title": f"with {typed}"}, {"title": "without"})
    assert [item["id"] for item in cli("search", typed, "--json").json["items"]] == ["0"]


def test_an_item_cannot_steer_the_terminal(cli, store):
    store.put({"id": "\x1b[1m", "title": "a\x1b[2J\x01", "keywords": {"\x1b": ["\x9b"]}})
    assert cli("search").out.replace("\n", "").isprintable()


def test_a_search_creates_nothing(cli, tmp_path):
    result = cli("search", "word", "--json")
    assert (result.json["total"], result.json["items"]) == (0, [])
    assert "Nothing has been loaded" in result.err
    assert not (tmp_path / "meta").exists()


def test_a_search_imports_no_heavy_library(cli, store):
    store.put({"title": "word"})
    imports = cli("search", "word", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "sqlite3" in imports
    assert not [name for name in ("polars", "requests", "sqlalchemy") if name in imports]


def test_missing_rows_are_deleted_and_a_removed_store_is_filled_again(store, write):
    options = {"source_file": "n.csv", "map_id": "id", "delete_missing": True, "changed_only": True}
    write("n.csv", numbered(10))
    dataloader.load(**options)
    write("n.csv", numbered(9))
    assert dataloader.load(**options).deleted == 1
    assert store.ids("row") == list("012345678")
    os.remove(store.folder / "store.db")
    assert dataloader.load(**options).delivered == store.search("row").total == 9


def test_two_jobs_load_at_once_while_searches_answer(cli, store, write):
    files = [write(f"{word}.csv", numbered(25_000, word)) for word in ("left", "right")]
    loads = [cli.start("--source-file", file, "--map-title", "title") for file in files]
    totals = []
    while any(load.poll() is None for load in loads):
        found = store.search("left")
        assert found.total == sum(found.sources.values())
        totals.append(found.total)
    for load in loads:
        assert load.wait() == 0, load.communicate()
    assert totals == sorted(totals)
    assert store.search().sources == {"left.csv": 25_000, "right.csv": 25_000}


def test_what_was_acknowledged_is_found_after_a_kill(store):
    program = """
import itertools, sys
from pathlib import Path
from tests.store.conftest import Store
store = Store(Path(sys.argv[1]))
with store.opened() as destination:
    for batch in itertools.count():
        items = [{"id": f"{batch}.{n}", "title": f"batch{batch}"} for n in range(500)]
        destination.write(store.records(items))
        print(batch, flush=True)
"""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program, store.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as process:
        acknowledged = [process.stdout.readline() for _ in range(5)]
        process.kill()
        acknowledged += process.stdout.readlines()
    assert {store.search(f"batch{json.loads(line)}").total for line in acknowledged} == {500}
    assert store.search().total == store.search("batch*").total
