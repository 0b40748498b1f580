"""The tables that --input-table names, as the streams of one job."""

from __future__ import annotations

import re
from argparse import Namespace
from contextlib import closing
from pkgutil import resolve_name

from dataloader.errors import ConfigError
from dataloader.plugins.streams import Stream
from dataloader.sql import databases
from dataloader.sql.catalog import ListedTable, list_tables
from dataloader.sql.reader import QueryReader
from dataloader.sql.snapshots import Readers, snapshot

from .background import BackgroundRead, in_background

_SUBJECT = "the list of tables"


class Tables:
    def __init__(self, args: Namespace) -> None:
        self._args = args
        self.listed: dict[str, ListedTable] = {}
        engine = databases.create_engine(args.db_connection)
        # A few rows of each table are no copy, and a snapshot may read its tables whole.
        # A change log takes its own.
        is_copy = getattr(args, "limit", None) is None and not args.change_log
        readers = snapshot if is_copy else Readers
        with databases.translated_errors(engine, f"Cannot read {_SUBJECT}"):
            self.readers: Readers = in_background(readers, engine)

    def streams(self) -> list[Stream]:
        with closing(BackgroundRead(self.readers, _SUBJECT)) as session:
            return session.call(self._list, session.reader)

    def _list(self, reader: QueryReader) -> list[Stream]:
        given = self._args.input_table
        wanted = [given] if isinstance(given, str) else given
        found = list_tables(reader.connection, wanted, self._args.exclude_tables or ())
        found = [table for table in found if not self._is_a_copy(table)]
        if not found:
            raise ConfigError(
                f"--input-table {' '.join(map(repr, wanted))} leaves no table to read. Another "
                "schema's tables are 'SCHEMA.*', and a view must be given by its name."
            )
        self.listed = {table.label: table for table in found}
        return [
            Stream(table.label, self._columns(reader, table), table.key, is_table=True)
            for table in found
        ]

    def _columns(self, reader: QueryReader, table: ListedTable) -> list[str]:
        """Only a cursor needs them ahead of the read."""
        if not (table.exists and getattr(self._args, "incremental_column", None)):
            return []
        kind = resolve_name(reader.connection.dialect.table)
        return list(kind(reader.connection, table.name, table.schema).columns())

    def _is_a_copy(self, table: ListedTable) -> bool:
        """With `--table 'copy_{stream}'` in one database, each run would copy the last one's."""
        template = getattr(self._args, "table", None) or ""
        if "{stream}" not in template or not writes_where_it_reads(self._args):
            return False
        pattern = re.escape(template).replace(re.escape("{stream}"), ".+")
        return bool(re.fullmatch(pattern, table.label, re.IGNORECASE))


def writes_where_it_reads(args: Namespace) -> bool:
    destination = getattr(args, "destination", None) or ""
    if not re.match(r"(?!ckan|http)[\w+]+://", destination):
        return False
    return databases.identity(destination) == databases.identity(args.db_connection)
