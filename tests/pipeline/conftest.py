import sqlite3
from contextlib import closing

import pytest

from dataloader import DataSource


@pytest.fixture
def query():
    def query(statement, file="out.db"):
        with closing(sqlite3.connect(file)) as database, database:
            return database.execute(statement).fetchall()

    return query


@pytest.fixture
def rows_source():
    """A plugin that yields these rows, and counts how often it is asked to."""

    class Rows(DataSource):
        def __init__(self, rows):
            self.rows, self.reads, self.is_open = rows, 0, False

        def connect(self, inc_column=None, max_inc_value=None):
            self.is_open = True

        def disconnect(self):
            self.is_open = False

        def getSchema(self):
            return list(self.rows[0])

        def getDataBatch(self, batch_size):
            self.reads += 1
            for start in range(0, len(self.rows), batch_size):
                yield self.rows[start : start + batch_size]

    return Rows
