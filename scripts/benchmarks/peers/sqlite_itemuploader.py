"""A SQLite cursor and Squirro's ItemUploader: sqlite_itemuploader.py FILE URL."""

import sqlite3
import sys

from itemuploader import to_item, upload

path, url = sys.argv[1:]
database = sqlite3.connect(path)
database.row_factory = sqlite3.Row
rows = database.execute("SELECT * FROM articles")
upload(({**to_item(row), "id": str(row["id"])} for row in rows), url)
