"""A SQLite table, a feed and another Squirro project, each to Squirro."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from email.utils import format_datetime
from functools import partial
from xml.sax.saxutils import escape

from scripts.benchmarks import articles
from scripts.benchmarks.harness import case, peer
from scripts.benchmarks.squirro import race_to_squirro
from tests.servers.api import Api
from tests.servers.http import in_thread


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


def serve_project(api):
    """Its query is the number of items to give. They are encoded ahead, so as not to time that."""
    templates = []
    for _, title, body, created_at, url, category, *_ in articles.rows(2000):
        fields = {"title": title, "body": body, "created_at": created_at, "link": url}
        templates.append(json.dumps({**fields, "keywords": {"category": [category]}})[1:].encode())

    def page(call):
        query = call.json
        start, total = (query.get("next_params") or {}).get("start", 0), int(query["query"])
        end = min(start + query["count"], total)
        items = (b'{"id": "%d", %b' % (n, templates[n % len(templates)]) for n in range(start, end))
        rest = {"next_params": {"start": end}, "total": total, "eof": end == total}
        return b'{"items": [%b], %b' % (b", ".join(items), json.dumps(rest)[1:].encode())

    project = "/api/topic/v0/mock/projects/mock-project"
    tokens = {"access_token": "mock-access", "refresh_token": "mock-refresh-token"}
    facets = [{"id": "1", "name": "category", "data_type": "string"}]
    api.routes = {
        "/api/user/oauth2/token": lambda call: {**tokens, "tenant": "mock", "user_id": "mock"},
        f"{project}/facets": lambda call: {"facets": facets},
        f"{project}/items/query": page,
    }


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


@case("feed-squirro", "An RSS feed to Squirro, a twentieth of the rows")
def from_feed(bench):
    def file(rows):
        return bench.cached(f"articles-{rows}.rss", partial(write_feed, rows))

    yield from race_to_squirro(
        bench,
        lambda rows: ["--source-type", "feed", "--source-file", file(rows)],
        lambda rows, url: peer("feedparser_itemuploader", file(rows), url),
        "feedparser + ItemUploader",
        rows=bench.rows // 20,
    )


def copy_project(bench, rows, latency):
    with in_thread(Api()) as origin:
        serve_project(origin)
        origin.guard = lambda call: time.sleep(latency)
        source = ["--source-type", "squirro", "--source-cluster", origin.url]
        source += ["--source-token", "mock-refresh-token", "--source-project-id", "mock-project"]
        yield from race_to_squirro(
            bench,
            lambda rows: [*source, "--source-query", rows],
            lambda rows, url: peer("scan_itemuploader", origin.url, rows, url),
            "SquirroClient.scan + ItemUploader",
            rows=rows,
            latency=latency,
        )


@case("squirro-squirro", "Squirro to Squirro, twice the rows")
def from_squirro(bench):
    yield from copy_project(bench, bench.rows * 2, latency=0)


@case("squirro-squirro-20ms", "The same, two fifths of the rows, 20 ms a request on both")
def from_slow_squirro(bench):
    yield from copy_project(bench, bench.rows * 2 // 5, latency=0.02)
