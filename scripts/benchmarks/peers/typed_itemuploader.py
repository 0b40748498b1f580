"""A streaming cursor over any columns, and ItemUploader: DATABASE_URL QUERY BODY_COLUMN URL."""

import json
import sys
from datetime import date, datetime
from decimal import Decimal

import psycopg2
from itemuploader import SQUIRRO_TIME, upload

SPELLINGS = {
    bool: lambda value: "true" if value else "false",
    Decimal: float,
    date: lambda value: value.strftime(SQUIRRO_TIME),
    datetime: lambda value: value.strftime(SQUIRRO_TIME),
    dict: lambda value: json.dumps(value, ensure_ascii=False, separators=(",", ":")),
}


def items(cursor, body):
    names = None
    for row in cursor:
        names = names or [column.name for column in cursor.description]
        keywords = {
            name: [SPELLINGS[type(value)](value) if type(value) in SPELLINGS else value]
            for name, value in zip(names, row, strict=True)
            if value is not None
        }
        item = {"id": str(keywords.pop("id")[0]), "keywords": keywords}
        if body in keywords:
            [item["body"]] = keywords.pop(body)
        yield item


url, query, body, cluster = sys.argv[1:]
cursor = psycopg2.connect(url).cursor("rows")
cursor.execute(query)
upload(items(cursor, body), cluster)
