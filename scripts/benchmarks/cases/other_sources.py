"""A SQLite table, a feed and another Squirro project, each to Squirro."""

import sqlite3
from contextlib import closing
from datetime import datetime
from email.utils import format_datetime
from functools import partial
from xml.sax.saxutils import escape

from scripts.benchmarks import articles
from scripts.benchmarks.harness import case, peer
from scripts.benchmarks.squirro import race_to_squirro
from tests.servers.squirro import MockSquirro


def write_database(count, path):
    names = ", ".join(articles.COLUMNS[1:7])
    with closing(sqlite3.connect(path)) as database, database:
        columns = f"id INTEGER PRIMARY KEY, {names}, views INTEGER, score REAL, due"
        database.execute(f"CREATE TABLE articles ({columns})")
        database.executemany(f"INSERT INTO articles VALUES (?{', ?' * 9})", articles.rows(count))


def write_feed(count, path):
    with open(path, "w", encoding="utf-8") as out:
        out.write('<?xml version="1.0" encoding="utf-8"?><rss version="2.0"><channel>')
        out.write("<title>Articles</title>")
        for _, title, body, created_at, url, category, *_ in articles.rows(count):
            fields = {"guid": url, "link": url, "title": title, "description": body}
            fields["pubDate"] = format_datetime(datetime.fromisoformat(created_at + "Z"))
            fields["category"] = category
            tags = "".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in fields.items())
            out.write(f"<item>{tags}</item>\n")
        out.write("</channel></rss>")


class Origin(MockSquirro):
    """Its query is the number of items to give. They are made a page at a time."""

    def __init__(self):
        super().__init__()
        self._add_facet({"name": "category"})
        self._rows = list(articles.rows(2000))

    def _topic(self, verb, path, data):
        if path != ["items", "query"]:
            return super()._topic(verb, path, data)
        start, total = (data.get("next_params") or {}).get("start", 0), int(data["query"])
        end = min(start + data["count"], total)
        page = {"items": list(map(self._item, range(start, end))), "next_params": {"start": end}}
        return 200, {**page, "count": end - start, "total": total, "eof": end == total}

    def _item(self, number):
        _, title, body, created_at, url, category, *_ = self._rows[number % len(self._rows)]
        fields = {"id": str(number), "title": title, "body": body, "created_at": created_at}
        return {**fields, "link": url, "keywords": {"category": [category]}}


@case("sqlite-squirro", "SQLite to Squirro", must=1, goal=3)
def from_sqlite(bench):
    def file(rows):
        return bench.cached(f"articles-{rows}.db", partial(write_database, rows))

    source = ["--source-type", "database", "--input-table", "articles", *articles.MAPPING]
    yield from race_to_squirro(
        bench,
        lambda rows: [*source, "--db-connection", f"sqlite:///{file(rows)}"],
        lambda rows, url: peer("sqlite_itemuploader", file(rows), url),
        "sqlite3 + ItemUploader",
    )


@case("feed-squirro", "An RSS feed to Squirro, a fiftieth of the rows")
def from_feed(bench):
    def file(rows):
        return bench.cached(f"articles-{rows}.rss", partial(write_feed, rows))

    yield from race_to_squirro(
        bench,
        lambda rows: ["--source-type", "feed", "--source-file", file(rows)],
        lambda rows, url: peer("feedparser_itemuploader", file(rows), url),
        "feedparser + ItemUploader",
        rows=bench.rows // 50,
    )


@case("squirro-squirro", "Squirro to Squirro, two fifths of the rows")
def from_squirro(bench):
    with Origin() as origin:
        source = [word.replace("--", "--source-") for word in origin.flags]
        yield from race_to_squirro(
            bench,
            lambda rows: ["--source-type", "squirro", *source, "--source-query", rows],
            lambda rows, url: peer("scan_itemuploader", origin.url, rows, url),
            "SquirroClient.scan + ItemUploader",
            rows=bench.rows * 2 // 5,
        )
