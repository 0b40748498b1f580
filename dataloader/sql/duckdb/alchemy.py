"""As much of an SQLAlchemy dialect as listing and reading tables takes.

The dialects on PyPI do not run with DuckDB 2.
"""

from __future__ import annotations

import os
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect

from dataloader.errors import ConfigError
from dataloader.retry import Retry
from dataloader.sql.duckdb.engine import connect, duckdb

_HERE = "database_name = current_database() AND schema_name = ?"


class ReadOnlyDuckDb(DefaultDialect):
    name, driver = "duckdb", "dataloader"
    supports_statement_cache = False

    @classmethod
    def import_dbapi(cls) -> Any:
        return duckdb

    def connect(self, *_: Any, **url: Any) -> Any:
        path = os.path.abspath(url.pop("database", ""))
        if url or not os.path.isfile(path):
            raise ConfigError(
                f"There is no DuckDB database at {path}. Write duckdb:///FILE for a relative "
                "path, and duckdb:////FOLDER/FILE for an absolute one, with nothing after it."
            )
        return connect(path, Retry())

    def do_rollback(self, dbapi_connection: Any) -> None:
        """Each statement is a transaction of its own."""

    do_commit = do_rollback

    def _get_default_schema_name(self, connection: sa.Connection) -> str:
        return "main"

    def get_schema_names(self, connection: sa.Connection, **_: Any) -> list[str]:
        query = "SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()"
        return _column(connection, query)

    def get_table_names(self, connection: Any, schema: str | None = None, **_: Any) -> list[str]:
        query = f"SELECT table_name FROM duckdb_tables() WHERE {_HERE}"
        return _column(connection, query, schema or "main")

    def get_view_names(self, connection: Any, schema: str | None = None, **_: Any) -> list[str]:
        query = f"SELECT view_name FROM duckdb_views() WHERE {_HERE}"
        return _column(connection, query, schema or "main")

    def has_table(
        self, connection: Any, table_name: str, schema: str | None = None, **_: Any
    ) -> bool:
        return table_name in self.get_table_names(connection, schema)

    def get_pk_constraint(
        self, connection: Any, table_name: str, schema: str | None = None, **_: Any
    ) -> Any:
        query = (
            "SELECT unnest(constraint_column_names) FROM duckdb_constraints() "
            f"WHERE {_HERE} AND table_name = ? AND constraint_type = 'PRIMARY KEY'"
        )
        return {"constrained_columns": _column(connection, query, schema or "main", table_name)}

    def get_indexes(self, *_: Any, **__: Any) -> NoReturn:
        raise ConfigError("DuckDB's indexes cannot be copied. Leave out --copy-indexes.")


def _column(connection: sa.Connection, query: str, *values: str) -> list[str]:
    return list(connection.exec_driver_sql(query, values).scalars())
