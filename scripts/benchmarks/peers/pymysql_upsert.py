"""CSV into a MariaDB table with PyMySQL's multi-row upserts: pymysql_upsert.py FILE URL."""

import csv
import sys
from itertools import islice
from urllib.parse import urlsplit

import pymysql

path, url = sys.argv[1], urlsplit(sys.argv[2])
connection = pymysql.connect(
    host=url.hostname,
    port=url.port,
    user=url.username,
    password=url.password,
    database=url.path[1:],
)
with open(path, newline="", encoding="utf-8") as file, connection.cursor() as cursor:
    rows = csv.reader(file)
    _, *names = next(rows)
    columns = ", ".join(f"{name} longtext" for name in names)
    cursor.execute(f"CREATE TABLE articles (id varchar(255) PRIMARY KEY, {columns})")
    changes = ", ".join(f"{name} = VALUES({name})" for name in names)
    marks = "%s" + ", %s" * len(names)
    while batch := list(islice(rows, 10_000)):
        cursor.executemany(
            f"INSERT INTO articles VALUES ({marks}) ON DUPLICATE KEY UPDATE {changes}", batch
        )
connection.commit()
