"""Sources and destinations for the model test. The oracles here use nothing of dataloader's."""

import csv
import json
import shutil
import sqlite3
import uuid
from collections import Counter
from contextlib import closing
from pathlib import Path

import pyarrow as pa

MIRROR = ["--changed-only", "--delete-missing", "--max-deletes=999"]


class Sql:
    """A table, through the driver alone."""

    COLUMNS = 'id, v, w, "owner.name"'

    def __init__(self, url):
        self.url, self.flags = url, [f"--destination={url}", "--table=t"]
        self.is_postgres = url.startswith("postgres")

    def __call__(self, statement, rows=None):
        import psycopg2

        db = (
            psycopg2.connect(self.url)
            if self.is_postgres
            else sqlite3.connect("out.db", timeout=60)
        )
        with closing(db), db:
            cursor = db.cursor()
            if rows is not None:
                cursor.executemany(statement.replace("?", "%s" if self.is_postgres else "?"), rows)
                return None
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create(self):
        key = "uuid" if self.is_postgres else "integer"
        self(f'CREATE TABLE t (id {key} PRIMARY KEY, v text, w text, "owner.name" text)')

    def held(self):
        return Counter(self.back_up())

    def back_up(self):
        return self(f"SELECT {self.COLUMNS} FROM t")

    def restore(self, rows):
        self.empty()
        self(f"INSERT INTO t ({self.COLUMNS}) VALUES (?, ?, ?, ?)", rows)

    def empty(self):
        self("DELETE FROM t")


class Columnar:
    """A table of DuckDB or Delta Lake, through its own library."""

    is_postgres = False

    def __init__(self, lake, mode):
        self.lake, self.mode = lake, mode
        self.flags = [f"--destination={lake.url}", "--table=t"]
        self.flags += [] if mode == "upsert" else [f"--mode={mode}", "--changed-only"]

    def create(self):
        texts = dict.fromkeys(("v", "w", "owner.name"), pa.string())
        self.lake.put(pa.schema({"id": pa.int32(), **texts}).empty_table())

    def held(self):
        columns = ("id", "v", "w", "owner.name") if self.mode == "upsert" else "ab"
        return Counter(self.lake.rows(*columns) if self.lake.exists() else ())

    def back_up(self):
        return shutil.copytree("lake", f"backups/{uuid.uuid4()}")

    def restore(self, backup):
        shutil.rmtree("lake")
        shutil.copytree(backup, "lake")

    def empty(self):
        if self.mode == "upsert":
            self.create()
        else:
            shutil.rmtree("lake")
            Path("lake").mkdir()


class File:
    """A destination that is one file, with a function that reads it."""

    def __init__(self, name, flags, read):
        self.path, self.flags, self._read = Path(name), flags, read

    def held(self):
        return Counter(self._read(self.path) if self.path.exists() else ())

    def back_up(self):
        self.held()  # SQLite folds its log into the file
        return self.path.read_bytes()

    def restore(self, content):
        self.empty()
        self.path.write_bytes(content)

    def empty(self):
        for path in self.path.parent.glob(f"{self.path.name}*"):
            path.unlink()


def _query(statement):
    def read(path):
        with closing(sqlite3.connect(path)) as db:
            has_tables = db.execute("SELECT 1 FROM sqlite_master WHERE name IN ('t', 'items')")
            return db.execute(statement).fetchall() if has_tables.fetchall() else []

    return read


def _csv_rows(path):
    with open(path, newline="") as file:
        return list(map(tuple, csv.reader(file)))[1:]


def store():
    titles = "SELECT json_extract(json, '$.title'), json_extract(json, '$.link') FROM items"
    return File("meta/store.db", ["--map-title=a", "--map-url=b", *MIRROR], _query(titles))


def sqlite_file(*flags):
    where = ["--destination=sqlite:///out.db", "--table=t", "--changed-only", "--allow-empty"]
    return File("out.db", [*where, *flags], _query("SELECT a, b FROM t"))


def csv_file(*flags):
    return File("out.csv", ["--destination=out.csv", "--changed-only", *flags], _csv_rows)


class Squirro:
    def __init__(self, mock):
        self.mock = mock
        self.flags = [*mock.flags, "--map-title=a", "--map-url=b", "--indexing-time=0", *MIRROR]

    def held(self):
        return Counter((item["title"], item["link"]) for item in self.mock.held.values())

    back_up = None

    def empty(self):
        self.mock.lose()


class Index:
    def __init__(self, server, *flags):
        self.server = server
        mapping = ["--map-title=a", "--map-url=b", "--batch-size=3"]
        self.flags = [f"--destination={server.destination}", *mapping, *MIRROR, *flags]

    def held(self):
        return Counter((item["title"], item["link"]) for item in self.back_up().values())

    def back_up(self):
        self.server.call("POST", "_refresh")
        return self.server.search()

    def restore(self, items):
        self.empty()
        for name, item in items.items():
            self.server.call("PUT", f"_doc/{name}", item)

    def empty(self):
        self.server.call("POST", "_refresh")
        self.server.call("POST", "_delete_by_query", {"query": {"match_all": {}}})

    def is_idle(self):
        return not self.server.call("GET", "/_tasks?actions=indices:*write*,indices:admin*")[
            "nodes"
        ]


class SharedTable:
    """Two jobs with a key, whose rows move between them, change spelling and lose fields."""

    jobs = ("a", "b")
    FIELDS = ("v", "w", "owner")

    def __init__(self, rng, table):
        self.rng, self.table, self.rows = rng, table, {}
        table.create()
        self.events = [self.insert, self.insert, self.delete, self.move, self.respell]
        self.events += [self.update, self.null, self.remove_field, self.remove_column]
        for _ in range(12):
            self.insert()

    def flags(self, job):
        return [f"--source-file={job}.jsonl", f"--job-id={job}", "--key=id", *MIRROR]

    def pick(self):
        if not self.rows:
            self.insert()
        return self.rows[self.rng.choice(sorted(self.rows))]

    def values(self):
        v, w, name = self.rng.choices("xy", k=3)
        return {"v": v, "w": w, "owner": {"name": name}}

    def insert(self):
        key, job = self.rng.randrange(10, 40), self.rng.choice(self.jobs)
        self.rows[key] = {"key": key, "job": job, "is_respelled": False, "cells": self.values()}

    def delete(self):
        del self.rows[self.pick()["key"]]

    def move(self):
        self.pick()["job"] = self.rng.choice(self.jobs)

    def respell(self):
        self.pick()["is_respelled"] ^= True

    def update(self):
        self.pick()["cells"] = self.values()

    def null(self):
        self.pick()["cells"][self.rng.choice(self.FIELDS)] = None

    def remove_field(self):
        self.pick()["cells"].pop(self.rng.choice(self.FIELDS), None)

    def remove_column(self):
        field = self.rng.choice(self.FIELDS)
        for row in self.rows.values():
            row["cells"].pop(field, None)

    def key(self, number, is_respelled=False):
        if not self.table.is_postgres:
            return f"{number}.0" if is_respelled else str(number)
        text = str(uuid.UUID(int=0xABC000 + number))
        return text.upper() if is_respelled else text

    def write(self, is_new):
        """A job without state is shown every column, or it could not know them for its own."""
        self.written = [
            {"key": number, "job": job, "is_respelled": False, "cells": cells}
            for number, job in enumerate(self.jobs)
            for cells in [{"v": "x", "w": "x", "owner": {"name": "x"}} if is_new else {}]
        ] + list(self.rows.values())
        for job in self.jobs:
            lines = [
                json.dumps({"id": self.key(row["key"], row["is_respelled"]), **row["cells"]}) + "\n"
                for row in self.written
                if row["job"] == job
            ]
            _write_if_changed(f"{job}.jsonl", "".join(lines))

    def wanted(self):
        return Counter(
            (
                self.key(row["key"]) if self.table.is_postgres else row["key"],
                *map(row["cells"].get, "vw"),
                (row["cells"].get("owner") or {}).get("name"),
            )
            for row in self.written
        )


class DailyFiles:
    """One job without a key, over files that hold the same few rows again and again."""

    jobs = ("days",)

    def __init__(self, rng, *, only_grows):
        self.rng, self.files = rng, {0: [("first", "row")]}
        self.events = [self.add, self.add]
        self.events += [] if only_grows else [self.edit, self.remove, self.remove_file]
        for _ in range(8):
            self.add()

    def flags(self, job):
        return ["--source-file=days/*.csv", f"--job-id={job}", "--csv-header-rows=1"]

    def add(self):
        rows = self.files.setdefault(self.rng.randrange(1, 5), [])
        rows.append((self.rng.choice(["coffee", "tea"]), self.rng.choice(["small", "large"])))

    def remove(self):
        if rows := self.files.get(self.rng.randrange(1, 5)):
            rows.pop(self.rng.randrange(len(rows)))

    def edit(self):
        self.remove()
        self.add()

    def remove_file(self):
        self.files.pop(self.rng.randrange(1, 5), None)

    def write(self, is_new):
        Path("days").mkdir(exist_ok=True)
        for day in range(5):
            if rows := self.files.get(day):
                _write_if_changed(
                    f"days/{day}.csv", "".join(f"{a},{b}\n" for a, b in ["ab", *rows])
                )
            else:
                Path(f"days/{day}.csv").unlink(missing_ok=True)

    def wanted(self):
        return Counter(row for rows in self.files.values() for row in rows)


def lose_state():
    for path in Path("meta").iterdir():
        if not path.name.startswith("store.db"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _write_if_changed(name, text):
    if not (path := Path(name)).exists() or path.read_text() != text:
        path.write_text(text)
