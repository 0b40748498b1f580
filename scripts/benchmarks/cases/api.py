"""A paged JSON API."""

import json
import sqlite3
from contextlib import closing
from itertools import islice

from scripts.benchmarks import articles
from scripts.benchmarks.harness import Race, case, dataloader, peer
from tests.servers.api import Api
from tests.servers.http import in_thread

PAGE_SIZE = 200


def _write_pages(path, count):
    """A page on each line."""
    records = (dict(zip(articles.COLUMNS, row, strict=True)) for row in articles.rows(count))
    with open(path, "w", encoding="utf-8") as out:
        while page := list(islice(records, PAGE_SIZE)):
            print(json.dumps({"objects": page}), file=out)


@case("api-sqlite", "Paged API to a SQLite table, two fifths of the rows", must=2, goal=4)
def paged_api(bench):
    count = bench.rows * 2 // 5
    file = bench.cached(f"api-pages-{count}.jsonl", lambda path: _write_pages(path, count))
    pages = dict(enumerate(file.read_bytes().splitlines(), 1))
    database = bench.folder / "api.db"
    url = f"sqlite:///{database}"

    def remove_database(side):
        for path in bench.folder.glob("api*.db*"):
            path.unlink()

    def totals(side):
        with closing(sqlite3.connect(database)) as connection:
            sums = "count(DISTINCT id), count(*), sum(views), sum(length(body)), max(score)"
            return connection.execute(f"SELECT {sums} FROM articles").fetchone()

    with in_thread(Api()) as api:
        api.routes["/articles"] = lambda call: pages.get(
            int(call.query.get("page", 1)), {"objects": []}
        )
        ours = dataloader(
            *("--source-type", "http", "--source-url", f"{api.url}/articles", "--paging", "page"),
            *("--json-record-path", "objects"),
            *("--destination", url, "--table", "articles", "--key", "id"),
        )
        yield Race(ours, peer("dlt_rest", api.url, url), "dlt REST source", remove_database, totals)
