"""openpyxl in read-only mode and Squirro's ItemUploader: openpyxl_itemuploader.py FILE URL."""

import sys

import openpyxl
from itemuploader import SQUIRRO_TIME, upload


def to_item(row):
    return {
        "id": str(row["id"]),
        "title": row["title"],
        "body": row["body"],
        "created_at": row["created_at"].strftime(SQUIRRO_TIME),
        "link": row["url"],
        "keywords": {
            "category": [row["category"]],
            "tags": row["tags"].split("|"),
            "views": [row["views"]],
            "score": [float(row["score"])],
            "due": [row["due"].strftime(SQUIRRO_TIME)],
        },
    }


rows = openpyxl.load_workbook(sys.argv[1], read_only=True, data_only=True).active.values
names = next(rows)
upload((to_item(dict(zip(names, row, strict=True))) for row in rows), sys.argv[2])
