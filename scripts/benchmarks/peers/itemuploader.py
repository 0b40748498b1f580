"""csv.DictReader, plain Python mapping and Squirro's ItemUploader: itemuploader.py FILE URL.

Other peers import `upload` and `to_item`.
"""

import csv
import gzip
import itertools
import os
import sys
from datetime import datetime

from squirro_client import ItemUploader

BATCH_SIZE = 1000
SQUIRRO_TIME = "%Y-%m-%dT%H:%M:%S"


def open_text(path):
    opener = gzip.open if path.endswith(".gz") else open
    return opener(path, "rt", newline="", encoding="utf-8")


def to_item(row):
    return {
        "id": row["id"],
        "title": row["title"],
        "body": row["body"],
        "created_at": datetime.fromisoformat(row["created_at"]).strftime(SQUIRRO_TIME),
        "link": row["url"],
        "keywords": {
            "category": [row["category"]],
            "tags": row["tags"].split("|"),
            "views": [int(row["views"])],
            "score": [float(row["score"])],
            "due": [datetime.strptime(row["due"], "%d.%m.%Y").strftime(SQUIRRO_TIME)],
        },
    }


def upload(items, url, batch_size=BATCH_SIZE):
    uploader = ItemUploader(
        cluster=url,
        token="mock-refresh-token",
        project_id="mock-project",
        source_name="bench",
        batch_size=batch_size,
        config_file=os.devnull,
    )
    while batch := list(itertools.islice(items, batch_size)):
        uploader.upload(batch)


if __name__ == "__main__":
    with open_text(sys.argv[1]) as source:
        upload(map(to_item, csv.DictReader(source)), sys.argv[2])
