"""Skipping unchanged files must give the result of reading them all.

MODEL_STORIES is the number of random stories.
"""

import json
import os
import random
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

import dataloader
from dataloader import LoadError
from dataloader_sources.csv import CsvSource

STORIES = int(os.environ.get("MODEL_STORIES", 1))
REFUSED, UNTYPABLE = "refused", "many"


@pytest.fixture
def load(squirro, write):
    squirro.fail = lambda _, items: 422 if any(i["title"] == REFUSED for i in items) else None
    facets = write("f.json", "{n: {data_type: 'int'}}")
    fixed = {"source_file": "*.csv", "map_id": "id", "map_title": "title", "facets_file": facets}
    usual = {"changed_only": True, "max_deletes": 99, "retry_seconds": 0}

    def load(source=None, /, **keywords):
        for name in keywords.keys() & set("abc"):
            write(f"{name}.csv", "\n".join(["id,title,n", *keywords.pop(name), ""]))
        return dataloader.load(source, **{**fixed, **usual, **squirro.options, **keywords})

    return load


def titles(squirro):
    return {key: item["title"] for key, item in squirro.items.items()}


def open_rejects():
    """The file and title of each, by id."""
    (path,) = Path("meta").glob("*.jobs/*.db")
    with closing(sqlite3.connect(path)) as state:
        rows = state.execute("SELECT id, origin, cells FROM rejects WHERE cells NOT NULL")
        return {key: (Path(at).stem, json.loads(cells)["title"][1]) for key, at, cells in rows}


@pytest.mark.parametrize("others", [{}, {"c": ["9,x,1"]}])
def test_a_row_that_left_one_file_arrives_from_an_earlier_one(load, squirro, others):
    load(b=["1,open,1", "2,open,1"], **others)
    load(b=["2,open,1"])
    load(a=["1,closed,1"])
    assert titles(squirro)["1"] == "closed"


def test_cancelled_deletes_are_made_up_for(load, squirro):
    load(a=["1,x,1", "2,x,1"], b=["3,x,1", "4,x,1"], delete_missing=True)
    assert load(a=["1,x,1"], b=["3,x,1", "4,broken"], delete_missing=True).notes
    assert load(delete_missing=True).status == "unchanged"
    assert load(a=["1,y,1"], delete_missing=True).deleted == 0
    load(b=["3,x,1", "4,x,1"], delete_missing=True)
    assert set(squirro.items) == {"1", "3", "4"}


def test_a_file_that_went_while_deletes_were_off_is_deleted_later(load, squirro):
    load(a=["1,x,1"], b=["2,x,1"], delete_missing=True)
    Path("b.csv").unlink()
    load()
    assert load(delete_missing=True).deleted == 1


def test_rows_that_do_not_name_their_file_are_not_taken_for_missing(load, squirro):
    class Edited(CsvSource):
        def getDataBatch(self, batch_size):
            yield from super().getDataBatch(batch_size)

    load(Edited(), a=["1,x,1", "3,x,many"], b=["2,x,1"], delete_missing=True)
    report = load(Edited(), b=["2,y,1"], delete_missing=True)
    assert (titles(squirro), report.open_rejects) == ({"1": "x", "2": "y"}, 1)
    assert load(Edited(), delete_missing=True).status == "unchanged"


def test_an_empty_file_does_not_take_the_rows_of_the_next(load, squirro):
    load(a=[], b=["1,x,1"], delete_missing=True)
    load(a=["2,x,1"], delete_missing=True)
    assert set(squirro.items) == {"1", "2"}


def test_a_renamed_document_is_a_new_item(write):
    options = {"source_type": "filesystem", "source_file": "docs", "changed_only": True}
    write("docs/a.txt", "text")
    dataloader.load(**options)
    Path("docs/a.txt").rename("docs/b.txt")
    assert dataloader.load(**options).delivered == 1


def test_only_the_last_version_of_an_id_stays_a_reject(load):
    load(a=["9,x,1"], b=["1,good,1", "2,new,many", "3,new,many"])
    load(a=["1,old,many", "2,old,1", "3,old,many", f"4,{REFUSED},1", "4,new,many"])
    assert open_rejects() == {"2": ("b", "new"), "3": ("b", "new"), "4": ("a", "new")}


@pytest.mark.parametrize("seed", range(STORIES))
def test_the_destination_and_the_rejects_follow_the_files(load, squirro, seed):
    rng, files, told = random.Random(seed), {}, []
    refuse = squirro.fail

    def new_row():
        title = rng.choices(["x", "y", "z", REFUSED], [4, 4, 4, 1])[0]
        return str(rng.randrange(8)), title, rng.choices(["1", UNTYPABLE], [6, 1])[0]

    for _ in range(25):
        for name in rng.sample("abc", rng.choice([1, 1, 1, 2])):
            if name in files and len(files) > 1 and rng.random() < 0.15:
                del files[name]
                Path(f"{name}.csv").unlink()
            else:
                kept = [row for row in files.get(name, ()) if rng.random() < 0.6]
                files[name] = kept + [new_row() for _ in range(rng.randrange(3))]
        odd = [{}, {"changed_only": False}, {"limit": 2}, {"reset": True}, {"dry_run": True}]
        options = {"delete_missing": rng.random() < 0.5, **rng.choices(odd, [20, 1, 1, 1, 1])[0]}
        squirro.fail = refuse if rng.random() < 0.9 else lambda *_: 503
        told.append(f"{sorted(files.items())} {options} outage={squirro.fail is not refuse}")
        try:
            report = load(**{name: map(",".join, rows) for name, rows in files.items()}, **options)
        except LoadError as error:
            assert "503" in str(error)
            continue
        counts = report.delivered + report.unchanged + report.dropped + report.rejected
        story = "\n".join(told[-6:])
        assert report.read == counts, story
        if options.keys() & {"limit", "dry_run"}:
            continue
        newest = {row[0]: (name, *row[1:]) for name in sorted(files) for row in files[name]}
        bad = {key: row[:2] for key, row in newest.items() if {REFUSED, UNTYPABLE} & set(row)}
        good = {key: row[1] for key, row in newest.items() if key not in bad}
        assert {key: titles(squirro).get(key) for key in good} == good, story
        assert {key: one for key, one in open_rejects().items() if key in newest} == bad, story
        if options["delete_missing"]:
            assert open_rejects().keys() <= newest.keys(), story
            assert not (squirro.items.keys() & known(squirro)) - newest.keys(), story


def known(squirro):
    """The ids that the job has sent since it first kept a ledger."""
    (path,) = Path("meta").glob("*.jobs/*.db")
    with closing(sqlite3.connect(path)) as state:
        return {key for (key,) in state.execute("SELECT id FROM ledger")}


@pytest.mark.parametrize("members", [2, 40])
def test_each_member_of_an_archive_settles_its_own_date_order(squirro, members):
    with zipfile.ZipFile("all.zip", "w") as archive:
        for number in range(members):
            telling = "01/13/2024" if number == members - 1 else "13/01/2024"
            archive.writestr(
                f"{number:02}.csv", f"id,day\n{number},01/02/2024\nx{number},{telling}\n"
            )
    report = dataloader.load(
        source_file="all.zip", map_id="id", map_created_at="day", **squirro.options
    )
    assert report.rejected == 0
    assert squirro.items["0"]["created_at"].startswith("2024-02-01")
    assert squirro.items[str(members - 1)]["created_at"].startswith("2024-01-02")
