"""sqlite-utils as a searchable store: `load DB FILE.csv`, or `search DB WORD`.

Its commands are run in one process, so that it starts only once.
"""

import sys

from sqlite_utils.cli import cli

FOUND = "items.rowid IN (SELECT rowid FROM items_fts WHERE items_fts MATCH :word)"
TAGS = """json_each('["' || replace(tags, '|', '","') || '"]')"""
COMMONEST = "GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10"
FACET_QUERIES = [
    f"SELECT category AS value, count(*) AS n FROM items WHERE {FOUND} {COMMONEST}",
    f"SELECT value, count(*) AS n FROM items, {TAGS} WHERE {FOUND} {COMMONEST}",
    "SELECT count(*) AS total, min(views), max(views), min(score), max(score), min(due), max(due), "
    f"min(created_at), max(created_at) FROM items WHERE {FOUND}",
]


def run(*words):
    cli.main(list(words), standalone_mode=False)


def load(database, file):
    run("upsert", database, "items", file, "--csv", "--pk", "id", "--silent")
    run("enable-fts", database, "items", "title", "body", "category", "tags", "--replace")


def search(database, word):
    run("search", database, "items", word, "--limit", "10", "--nl")
    for query in FACET_QUERIES:
        run("query", database, query, "-p", "word", word, "--nl")


if __name__ == "__main__":
    {"load": load, "search": search}[sys.argv[1]](*sys.argv[2:])
