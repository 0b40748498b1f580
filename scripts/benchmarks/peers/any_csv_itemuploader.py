"""Any CSV file to Squirro: any_csv_itemuploader.py FILE URL [--digest-ids].

The columns id, title and body are those fields; the others are keywords.
"""

import csv
import hashlib
import sys

from itemuploader import open_text, upload


def to_item(row, digest_ids):
    item = {name: value for name in ("id", "title", "body") if (value := row.pop(name))}
    if keywords := {name: [value] for name, value in row.items() if value}:
        item["keywords"] = keywords
    if digest_ids:
        item["id"] = hashlib.sha256(repr(item).encode()).hexdigest()
    return item


path, url, *flags = sys.argv[1:]
csv.field_size_limit(2**30)
with open_text(path) as file:
    upload((to_item(row, bool(flags)) for row in csv.DictReader(file)), url)
