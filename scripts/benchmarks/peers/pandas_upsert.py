"""CSV into a SQLite table with pandas' to_sql and an upsert: pandas_upsert.py FILE URL."""

import sqlite3
import sys

import pandas as pd

path, url = sys.argv[1:]


def upsert(table, cursor, names, rows):
    changes = ", ".join(f"{name} = excluded.{name}" for name in names if name != "id")
    marks = ", ".join("?" * len(names))
    statement = f"INSERT INTO articles VALUES ({marks}) ON CONFLICT (id) DO UPDATE SET {changes}"
    cursor.executemany(statement, rows)


connection = sqlite3.connect(url.removeprefix("sqlite:///"))
for frame in pd.read_csv(path, dtype=object, keep_default_na=False, chunksize=50_000):
    columns = ", ".join(f"{name} TEXT" for name in frame.columns)
    connection.execute(f"CREATE TABLE IF NOT EXISTS articles ({columns}, PRIMARY KEY (id))")
    frame.to_sql("articles", connection, if_exists="append", index=False, method=upsert)
connection.close()
