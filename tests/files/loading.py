"""Runs loads in this process, and reads back what they delivered."""

import json
from pathlib import Path

import pytest

import dataloader
from dataloader.run.setup import configure


def load(source_file, **options):
    """The report, with the delivered `items`."""
    report = dataloader.load(source_file=source_file, destination="items.jsonl", **options)
    written = Path("items.jsonl")
    report.items = list(map(json.loads, written.read_bytes().splitlines()))
    return report


def ids(source_file, **options):
    return [item["id"] for item in load(source_file, map_id="id", **options).items]


def changes(source_file, **options):
    """The report of a run that sends only what has changed, to the local store."""
    return dataloader.load(source_file=source_file, map_id="id", changed_only=True, **options)


def failure(source_file, code=1, **options):
    """The message of a load that must fail and leave no output."""
    with pytest.raises(dataloader.LoadError) as caught:
        dataloader.load(source_file=source_file, destination="never.jsonl", **options)
    assert caught.value.exit_code == code, caught.value
    assert not Path("never.jsonl").exists()
    return str(caught.value)


def source(source_file, **options):
    return configure({"source_file": source_file, **options}).source


def chunks(source_file, **options):
    reader = source(source_file, **options)
    reader.connect()
    try:
        return list(reader.getFrames(100))
    finally:
        reader.disconnect()


def rows(source_file, **options):
    reader = source(source_file, **options)
    reader.connect()
    try:
        return [row for batch in reader.getDataBatch(100) for row in batch]
    finally:
        reader.disconnect()


def table(*ids):
    return ("id,title\n" + "".join(f"{id},row {id}\n" for id in ids)).encode()
