"""orjson and Squirro's ItemUploader, for typed JSON Lines: FILE URL BODY_COLUMN FACET_TYPES."""

import sys
from datetime import datetime

import orjson
from itemuploader import SQUIRRO_TIME, upload

path, url, body, types = sys.argv[1:]
times = {name for name, kind in orjson.loads(types).items() if kind == "datetime"}


def to_item(record):
    item, keywords = {"id": str(record.pop("id"))}, {}
    if text := record.pop(body, None):
        item["body"] = text
    for name, value in record.items():
        if value is None:
            continue
        if name in times:
            keywords[name] = [datetime.fromisoformat(value).strftime(SQUIRRO_TIME)]
        elif isinstance(value, bool):
            keywords[name] = ["true" if value else "false"]
        elif isinstance(value, dict):
            keywords.update({f"{name}.{key}": [inner] for key, inner in value.items()})
        elif not isinstance(value, list):
            keywords[name] = [value]
        elif value:
            keywords[name] = value
    return item | {"keywords": keywords}


with open(path, "rb") as lines:
    upload(map(to_item, map(orjson.loads, lines)), url)
