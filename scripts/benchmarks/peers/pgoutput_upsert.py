"""Applies a slot's changes to a table with psycopg2: pgoutput_upsert.py URL SLOT TO_URL TABLE.

The publication has the slot's name, and the key is the first column. Values stay text.
"""

import select
import struct
import sys

import psycopg2
from psycopg2.extras import LogicalReplicationConnection, execute_values

url, slot, to_url, table = sys.argv[1:]
target = psycopg2.connect(to_url).cursor()
target.execute(f"SELECT * FROM {table} LIMIT 0")
key, *others = (column.name for column in target.description)
changes = ", ".join(f"{name} = excluded.{name}" for name in others)
upsert = f"INSERT INTO {table} VALUES %s ON CONFLICT ({key}) DO UPDATE SET {changes}"


def read_row(message, at):
    (count,), at, row = struct.unpack_from(">h", message, at + 1), at + 3, []
    for _ in range(count):
        if message[at] == 116:
            start = at + 5
            at = start + int.from_bytes(message[at + 1 : start], "big")
            row.append(message[start:at].decode())
        else:
            row.append(None)
            at += 1
    return row, at


def apply(latest):
    if gone := tuple(one for one, row in latest.items() if row is None):
        target.execute(f"DELETE FROM {table} WHERE {key} IN %s", [gone])
    execute_values(target, upsert, list(filter(None, latest.values())), page_size=1000)
    target.connection.commit()
    latest.clear()


log = psycopg2.connect(url, connection_factory=LogicalReplicationConnection).cursor()
log.execute("SELECT pg_current_wal_flush_lsn() - '0/0'")
end = int(log.fetchone()[0])
log.start_replication(slot, options={"proto_version": "1", "publication_names": slot})
latest, is_open = {}, False
while is_open or log.wal_end < end:
    if (message := log.read_message()) is None:
        log.send_feedback(reply=not is_open)
        select.select([log], [], [], 0.05)
        continue
    payload, at = message.payload, 5
    kind = payload[:1]
    if kind in b"BC":
        is_open = kind == b"B"
    elif kind in b"IUD":
        if payload[at] != 78:
            old, at = read_row(payload, at)
            latest[old[0]] = None
        if kind != b"D":
            row, _ = read_row(payload, at)
            latest[row[0]] = tuple(row)
        if len(latest) >= 10_000:
            apply(latest)
apply(latest)
log.send_feedback(flush_lsn=end, force=True)
