"""Schemas that are hard to copy, a night of changes to each, and ways to compare the copies."""

import json
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

POSTGRES = r"""
CREATE TYPE mood AS ENUM ('sad', 'ok', 'it''s fine');
CREATE DOMAIN percent AS numeric(5,2) CHECK (VALUE BETWEEN 0 AND 100);
CREATE TYPE place AS (street text, feeling mood);
CREATE TABLE customers (id serial PRIMARY KEY, name varchar(20) NOT NULL UNIQUE, note text);
INSERT INTO customers (name, note) SELECT 'c' || n, repeat('é', n) FROM generate_series(1, 60) n;
CREATE TABLE bills (
    id bigint PRIMARY KEY, customer int NOT NULL REFERENCES customers, total numeric(10,2)
);
CREATE INDEX large_bills ON bills (total DESC) WHERE total > 50;
INSERT INTO bills SELECT n, n % 60 + 1, n * 1.25 FROM generate_series(1, 120) n;
CREATE TABLE bill_lines (bill bigint REFERENCES bills, line smallint, PRIMARY KEY (bill, line));
INSERT INTO bill_lines SELECT id, n FROM bills, generate_series(1, 2) n;
CREATE TABLE arrays (id int PRIMARY KEY, numbers int[], words text[], amounts numeric(6,2)[]);
INSERT INTO arrays VALUES (1, '{1,NULL,3}', '{"a,b","q\"","NULL",NULL}', '{1.50}'),
    (2, '{}', '{}', '{}'), (3, NULL, NULL, NULL);
CREATE TABLE grids (id int PRIMARY KEY, cells int[][], days date[]);
INSERT INTO grids VALUES (1, '{{1,2},{3,4}}', '{2020-02-29}');
CREATE TABLE moods (id int PRIMARY KEY, now mood NOT NULL, before mood[]);
INSERT INTO moods VALUES (1, 'it''s fine', '{sad,ok}'), (2, 'sad', NULL);
CREATE TABLE spans (id int PRIMARY KEY, span interval, days daterange, clock timetz);
INSERT INTO spans VALUES (1, '1 mon 2 days 00:00:03', '[2020-01-01,2021-01-01)', '10:00+02'),
    (2, '-04:00:00', 'empty', NULL);
CREATE TABLE numbers (
    id int PRIMARY KEY, tiny smallint, single real, wide double precision, exact numeric(30,10),
    open numeric, share percent
);
INSERT INTO numbers VALUES
    (1, -32768, 1.1, 0.1 + 0.2, 12345678901234567890.0123456789, 1e-7, 99.5),
    (2, 7, NULL, 1e300, 0, 123456789012345678901234, 0);
CREATE TABLE times (id int PRIMARY KEY, day date, bare timestamp(3), zoned timestamptz, at time);
INSERT INTO times VALUES
    (1, '1969-12-31', '2020-01-02 03:04:05.678', '2020-06-01 12:00:00.000001+02', '23:59:59');
CREATE TABLE far_times (id int PRIMARY KEY, until date NOT NULL);
INSERT INTO far_times VALUES (1, 'infinity'), (2, '2020-01-01');
CREATE TABLE texts (id int PRIMARY KEY, short varchar(3), padded char(4), body text NOT NULL);
INSERT INTO texts VALUES (1, 'ab ', 'full', E'tab\t line\n \\ "q" 🙂'), (2, '', NULL, '');
CREATE TABLE documents (id uuid PRIMARY KEY, sorted jsonb, raw json);
INSERT INTO documents VALUES
    ('00000000-0000-4000-8000-000000000001', '{"a": [1, 2.50]}', '{"z":1,  "a":null}');
CREATE TABLE blobs (id bytea PRIMARY KEY, content bytea, is_new boolean NOT NULL);
INSERT INTO blobs VALUES ('\x00ff', '\x', true), ('\x01', NULL, false);
CREATE TABLE networks (address inet PRIMARY KEY, card macaddr, flags bit(3));
INSERT INTO networks VALUES ('10.0.0.1/8', '08:00:2b:01:02:03', '101');
CREATE TABLE homes (id int PRIMARY KEY, at place);
INSERT INTO homes VALUES (1, ROW('High "St"', 'ok'));
CREATE TABLE repeats (kind text, amount int);
INSERT INTO repeats VALUES ('a', 1), ('a', 1), ('a', 1), (NULL, NULL), (NULL, NULL), ('b', 2);
CREATE TABLE queue (task text);
INSERT INTO queue VALUES ('one'), ('two');
CREATE TABLE few (id int PRIMARY KEY);
INSERT INTO few VALUES (1), (2), (3);
CREATE TABLE vacant (id int PRIMARY KEY, tags text[] NOT NULL, price numeric(7,3), felt mood);
CREATE TABLE "Odd Name" ("Key" text PRIMARY KEY, "select" int, "100%" text);
INSERT INTO "Odd Name" VALUES ('a', 1, 'x'), ('A', 2, 'y'), ('a ', 3, 'z');
CREATE TABLE events (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
CREATE TABLE events_new PARTITION OF events DEFAULT;
INSERT INTO events VALUES (1, '2019-01-01'), (2, '2021-01-01');
CREATE TABLE computed (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int,
    twice int GENERATED ALWAYS AS (n * 2) STORED
);
INSERT INTO computed (n) VALUES (4), (5);
CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff);
INSERT INTO staff VALUES (1, 2), (2, NULL);
CREATE TABLE changing (
    id int PRIMARY KEY, code varchar(2), n smallint, old text NOT NULL, kind text
);
INSERT INTO changing VALUES (1, 'ab', 1, 'x', 'yes'), (2, 'cd', 2, 'y', 'no');
CREATE TABLE leaving (id int PRIMARY KEY);
INSERT INTO leaving VALUES (1);
CREATE VIEW rich AS SELECT * FROM bills WHERE total > 100;
"""
POSTGRES_NIGHT = r"""
DELETE FROM bill_lines WHERE bill IN (SELECT id FROM bills WHERE customer <= 3);
DELETE FROM bills WHERE customer <= 3;
DELETE FROM customers WHERE id <= 3;
INSERT INTO customers (name) VALUES ('late');
INSERT INTO bills VALUES (1000, 61, 5);
UPDATE bills SET total = total + 1 WHERE id % 7 = 0;
UPDATE arrays SET numbers = '{9}' WHERE id = 2;
UPDATE moods SET now = 'glad' WHERE id = 2;
UPDATE spans SET span = '2 years' WHERE id = 2;
DELETE FROM repeats WHERE ctid = (SELECT min(ctid) FROM repeats WHERE kind = 'a');
INSERT INTO repeats VALUES ('b', 2);
DELETE FROM queue;
DELETE FROM few WHERE id < 3;
DELETE FROM blobs WHERE is_new;
DELETE FROM "Odd Name" WHERE "Key" = 'A';
INSERT INTO vacant VALUES (1, '{x}', 1.5, 'glad');
UPDATE events SET day = '2022-02-02' WHERE id = 1;
ALTER TABLE changing ALTER code TYPE varchar(9), ALTER n TYPE bigint, DROP old,
    ALTER kind TYPE int USING length(kind), ADD added numeric(4,1) NOT NULL DEFAULT 2.5;
UPDATE changing SET code = 'longer', n = 5e9 WHERE id = 1;
ALTER TABLE texts ALTER body DROP NOT NULL;
INSERT INTO texts (id) VALUES (3);
ALTER TABLE networks RENAME address TO host;
DROP TABLE leaving;
CREATE TABLE arriving AS SELECT 1 AS n;
"""
MYSQL = """
CREATE TABLE customers (id int AUTO_INCREMENT PRIMARY KEY, name varchar(20) NOT NULL, KEY (name));
INSERT INTO customers (name) VALUES ('a'), ('b'), ('c'), ('d'), ('e'), ('f');
CREATE TABLE bills (
    id bigint unsigned PRIMARY KEY, customer int, total decimal(10,2),
    FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE
);
INSERT INTO bills VALUES (18446744073709551615, 1, 1.5), (1, 2, 2), (2, 2, 3), (3, 3, 4);
CREATE TABLE kinds (
    id tinyint unsigned PRIMARY KEY, flag tinyint(1), size enum('s','m'), tags set('x','y'),
    born year, span time, at datetime(3), stamp timestamp NULL, ratio float, data varbinary(4)
);
INSERT INTO kinds VALUES
    (255, 5, 'm', 'x,y', 2001, '-800:00:01', '2020-01-02 03:04:05.678', '2020-01-02', 1.5, X'00ff');
CREATE TABLE documents (id char(3) PRIMARY KEY, body json, note mediumtext);
INSERT INTO documents VALUES ('abc', '{"a": [1, 2]}', '🙂');
CREATE TABLE repeats (kind varchar(5), amount int);
INSERT INTO repeats VALUES ('a', 1), ('a', 1), (NULL, NULL), (NULL, NULL);
CREATE TABLE vacant (id int PRIMARY KEY, price decimal(7,3) NOT NULL);
CREATE TABLE changing (id int PRIMARY KEY, code varchar(2), old text NOT NULL);
INSERT INTO changing VALUES (1, 'ab', 'x');
CREATE TABLE bill_lines (
    bill bigint unsigned, line smallint, PRIMARY KEY (bill, line),
    FOREIGN KEY (bill) REFERENCES bills (id) ON DELETE CASCADE
);
INSERT INTO bill_lines SELECT id, 1 FROM bills;
CREATE TABLE integers (id int PRIMARY KEY, a tinyint, b mediumint unsigned, c bigint);
INSERT INTO integers VALUES (1, -128, 16777215, -9223372036854775808), (2, NULL, 0, 0);
CREATE TABLE numbers (id int PRIMARY KEY, wide double, exact decimal(65,30), whole decimal(20));
INSERT INTO numbers VALUES (1, 0.30000000000000004, 1.000000000000000000000000000001, 1e19);
CREATE TABLE times (id int PRIMARY KEY, day date, at datetime(6));
INSERT INTO times VALUES (1, '1000-01-01', '9999-12-31 23:59:59.999999'), (2, NULL, NULL);
CREATE TABLE texts (id int PRIMARY KEY, short varchar(3), body longtext NOT NULL);
INSERT INTO texts VALUES (1, 'ab ', 'tab\\t line\\n \\\\N'), (2, '', '');
CREATE TABLE western (id int PRIMARY KEY, name varchar(9) CHARACTER SET latin1);
INSERT INTO western VALUES (1, 'Müller');
CREATE TABLE blobs (id binary(2) PRIMARY KEY, content blob);
INSERT INTO blobs VALUES (X'00ff', X''), (X'0100', NULL);
CREATE TABLE logins (name varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, visits int);
INSERT INTO logins VALUES ('ann', 1), ('bob', 2);
CREATE TABLE mails (id int PRIMARY KEY, address varchar(9) UNIQUE);
INSERT INTO mails VALUES (1, 'a@x'), (2, 'b@x');
CREATE TABLE "Odd Name" ("Key" int PRIMARY KEY, "select" int, "100%" text);
INSERT INTO "Odd Name" VALUES (1, 1, 'x'), (2, 2, 'y');
CREATE TABLE events (id int, day date, PRIMARY KEY (id, day)) PARTITION BY HASH (id) PARTITIONS 2;
INSERT INTO events VALUES (1, '2019-01-01'), (2, '2021-01-01');
CREATE TABLE computed (id int PRIMARY KEY, n int, twice int AS (n * 2) STORED);
INSERT INTO computed (id, n) VALUES (1, 4);
CREATE TABLE staff (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES staff (id));
INSERT INTO staff VALUES (2, NULL), (1, 2);
CREATE TABLE queue (task text);
INSERT INTO queue VALUES ('one'), ('two');
CREATE TABLE few (id int PRIMARY KEY);
INSERT INTO few VALUES (1), (2), (3);
CREATE TABLE old_engine (id int PRIMARY KEY, v char(2)) ENGINE=MyISAM;
INSERT INTO old_engine VALUES (1, 'x');
CREATE TABLE renaming (id int PRIMARY KEY, was int);
INSERT INTO renaming VALUES (1, 5);
CREATE TABLE leaving (id int PRIMARY KEY);
INSERT INTO leaving VALUES (1);
CREATE VIEW rich AS SELECT * FROM bills
"""
MYSQL_NIGHT = """
DELETE FROM customers WHERE id = 1;
UPDATE bills SET total = 9 WHERE id = 2;
DELETE FROM repeats WHERE kind = 'a' LIMIT 1;
ALTER TABLE changing MODIFY code varchar(9), DROP old, ADD added int NOT NULL DEFAULT 3;
UPDATE changing SET code = 'longer';
UPDATE logins SET name = 'Ann', visits = 3 WHERE name = 'ann';
UPDATE mails SET id = 3 WHERE id = 1;
UPDATE events SET day = '2022-02-02' WHERE id = 1;
UPDATE computed SET n = 5;
DELETE FROM blobs WHERE content IS NULL;
DELETE FROM queue;
DELETE FROM few WHERE id < 3;
INSERT INTO vacant VALUES (1, 1.5);
ALTER TABLE renaming RENAME COLUMN was TO now;
DROP TABLE leaving;
CREATE TABLE arriving AS SELECT 1 AS n
"""
_READ_BY_DRIVERS = re.compile(r"(small|big)?int(eger)?\b|numeric|real|double|bool|bytea|date$")


def postgres_columns(db):
    """By table, each column's name, type and NOT NULL; and whether it is in the primary key."""
    tables = {}
    for table, *column in db.sql(
        "SELECT relname, attname, format_type(atttypid, atttypmod), attnotnull, EXISTS ("
        " SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND attnum = ANY (indkey)"
        ") FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0"
        " WHERE relkind IN ('r', 'p') AND NOT relispartition AND NOT attisdropped"
        " AND relnamespace = 'public'::regnamespace ORDER BY relname, attnum"
    ):
        tables.setdefault(table, []).append(tuple(column))
    return tables


def postgres_values(db, table, columns):
    """The rows as values that any database can hold."""

    def selected(name, declared):
        if declared.endswith("[]") or declared == "place":
            return f'to_json("{name}")::text'
        is_plain = _READ_BY_DRIVERS.match(declared) and declared != "date"
        return f'"{name}"' if is_plain else f'"{name}"::text'

    listed = ", ".join(selected(name, declared) for name, declared, *_ in columns)
    return db.sql(f'SELECT {listed} FROM "{table}"')


def comparable(rows):
    return sorted((list(map(_plain, row)) for row in rows), key=repr)


def _plain(value):
    if isinstance(value, str):
        if value.startswith(("[", "{")):
            with suppress(ValueError):
                return _plain(json.loads(value, parse_float=Decimal))
        if re.fullmatch(r"\d{4}-\d\d-\d\d[ T]\d.*", value):
            return _plain(datetime.fromisoformat(value))
        if clock := re.fullmatch(r"(-?)(\d+):(\d\d):(\d\d)", value):
            span = timedelta(hours=int(clock[2]), minutes=int(clock[3]), seconds=int(clock[4]))
            return -span if clock[1] else span
        return (
            _plain(Decimal(value))
            if re.fullmatch(r"-?[\d.]+(E-?\d+)?", value) and value.count(".") < 2
            else value
        )
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    if isinstance(value, date | time | UUID):
        return _plain(str(value))
    if isinstance(value, int | float | Decimal):
        text = f"{Decimal(str(+value if isinstance(value, bool) else value)):f}"
        return Decimal(text.rstrip("0").rstrip(".") if "." in text else text)
    return bytes(value) if isinstance(value, memoryview) else value
