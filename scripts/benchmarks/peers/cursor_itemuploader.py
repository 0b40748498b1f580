"""A streaming cursor and ItemUploader: cursor_itemuploader.py DATABASE_URL TABLE URL."""

import sys
from datetime import datetime
from urllib.parse import urlsplit

from itemuploader import SQUIRRO_TIME, upload


def open_cursor(url):
    if url.startswith("postgres"):
        import psycopg2

        return psycopg2.connect(url).cursor("articles")
    import pymysql

    parts = urlsplit(url)
    connection = pymysql.connect(
        host=parts.hostname,
        port=parts.port,
        user=parts.username,
        password=parts.password,
        database=parts.path[1:],
    )
    return connection.cursor(pymysql.cursors.SSCursor)


def to_item(row):
    key, title, body, created_at, url, category, tags, views, score, due = row
    return {
        "id": str(key),
        "title": title,
        "body": body,
        "created_at": created_at.strftime(SQUIRRO_TIME),
        "link": url,
        "keywords": {
            "category": [category],
            "tags": tags.split("|"),
            "views": [views],
            "score": [score],
            "due": [datetime.strptime(due, "%d.%m.%Y").strftime(SQUIRRO_TIME)],
        },
    }


if __name__ == "__main__":
    cursor = open_cursor(sys.argv[1])
    cursor.execute(f"SELECT * FROM {sys.argv[2]}")
    upload(map(to_item, cursor), sys.argv[3])
