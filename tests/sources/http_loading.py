import json
import sqlite3
from contextlib import closing
from pathlib import Path

import dataloader


def load_api(url, **options):
    """Load into out.jsonl, which then holds what this run delivered."""
    Path("out.jsonl").unlink(missing_ok=True)
    defaults = {"json_record_path": "objects", "map_id": "id", "destination": "out.jsonl"}
    return dataloader.load(source_type="http", source_url=url, **defaults | options)


def loaded_ids():
    return [int(json.loads(line)["id"]) for line in Path("out.jsonl").read_text().splitlines()]


def table(query, file="out.db"):
    with closing(sqlite3.connect(file)) as database:
        return database.execute(query).fetchall()
