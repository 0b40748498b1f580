"""A test's folder as JSON that opens in any other folder.

Job keys digest absolute paths and ports. A snapshot holds a placeholder for each such text, and
gets the texts of the present folder and servers when it is opened.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

_TABLES = "SELECT name FROM pragma_table_list WHERE type IN ('table', 'shadow') AND schema = 'main'"


def save(path, content, texts):
    text = json.dumps(content, separators=(",", ":"))
    for placeholder, here in sorted(texts.items(), key=lambda pair: -len(pair[1])):
        text = text.replace(here, placeholder)
    path.write_text(text + "\n")


def load(path, texts):
    text = path.read_text()
    for placeholder, here in texts.items():
        text = text.replace(placeholder, here)
    return json.loads(text)


def files_in(*patterns):
    paths = sorted(path for pattern in patterns for path in Path().glob(pattern))
    # `_dump` takes in what a killed run left in the log.
    files = [path for path in paths if path.is_file() and path.name[-4:] not in ("-wal", "-shm")]
    return {str(path): _content(path) for path in files}


def _content(path):
    content = path.read_bytes()
    return _dump(path) if content.startswith(b"SQLite format") else content.decode("latin-1")


def restore(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            Path(name).write_bytes(content.encode("latin-1"))
        else:
            _restore_database(name, **content)


def _dump(path):
    with closing(sqlite3.connect(path)) as db:
        implied = f"{_TABLES} AND (type = 'shadow' OR name LIKE 'sqlite%')"
        own = f"sql NOT NULL AND name NOT IN ({implied})"
        schema = db.execute(f"SELECT sql FROM sqlite_schema WHERE {own}").fetchall()
        return {
            "pragmas": {
                name: db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("user_version", "application_id", "journal_mode")
            },
            "schema": [" ".join(sql.split()) for (sql,) in schema],
            "tables": {
                name: [
                    [[cell.decode("latin-1")] if isinstance(cell, bytes) else cell for cell in row]
                    for row in db.execute(f'SELECT * FROM "{name}"')
                ]
                for (name,) in db.execute(f"{_TABLES} AND name != 'sqlite_schema'").fetchall()
            },
        }


def _restore_database(path, pragmas, schema, tables):
    triggers = [sql for sql in schema if sql.startswith("CREATE TRIGGER")]
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for name, value in {"synchronous": 0, **pragmas}.items():
            db.execute(f"PRAGMA {name} = {value}")
        db.executescript(";".join(sql for sql in schema if sql not in triggers))
        for name, rows in tables.items():
            db.execute(f'DELETE FROM "{name}"')
            for row in rows:
                cells = [one[0].encode("latin-1") if isinstance(one, list) else one for one in row]
                db.execute(f'INSERT INTO "{name}" VALUES ({",".join("?" * len(row))})', cells)
        db.executescript(";".join(triggers))
