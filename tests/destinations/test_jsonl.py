import json
from pathlib import Path

import pytest

import dataloader


@pytest.fixture
def load(write):
    def load(text, **options):
        write("in.csv", f"id,title\n{text}")
        mapping = {"map_id": "id", "map_title": "title"}
        return dataloader.load(source_file="in.csv", destination="out.jsonl", **mapping, **options)

    return load


def titles():
    return [json.loads(line)["title"] for line in Path("out.jsonl").read_text().splitlines()]


def test_a_complete_run_replaces_the_file_and_keeps_its_mode(load):
    load("1,a\n2,b\n")
    Path("out.jsonl").chmod(0o640)
    load("3,c\n")
    assert titles() == ["c"]
    assert Path("out.jsonl").stat().st_mode & 0o777 == 0o640


def test_a_partial_run_adds_to_the_file_and_starts_again_once_it_is_gone(load):
    load("1,a\n", changed_only=True)
    assert load("1,a\n2,b\n", changed_only=True).delivered == 1
    assert titles() == ["a", "b"]
    Path("out.jsonl").unlink()
    assert load("1,a\n2,b\n", changed_only=True).delivered == 2


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", {}, "--allow-empty"),
        ("2,b\n", {"limit": 1}, "--limit"),
        ('2,b\n3,"cut off', {}, "ends inside"),
    ],
)
def test_an_empty_limited_or_failed_run_leaves_the_file(load, text, options, words):
    load("1,a\n")
    with pytest.raises(dataloader.LoadError, match=words) as failure:
        load(text, **options)
    assert titles() == ["a"]
    assert failure.value.report.delivered == 0
    assert not list(Path().glob(".out*"))


def test_allow_empty_empties_the_file(load):
    load("1,a\n")
    load("", allow_empty=True)
    assert titles() == []
