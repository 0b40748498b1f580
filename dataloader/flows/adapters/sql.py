"""`sql`: one statement with bound parameters for each run."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date, time
from decimal import Decimal
from typing import Any, ClassVar

import sqlalchemy as sa

from dataloader.errors import ConfigError, LoadError
from dataloader.flows.adapters.base import Adapter, action
from dataloader.flows.results import Result
from dataloader.options.config_file import anchored
from dataloader.options.sandbox import as_text
from dataloader.options.templates import Guard, in_sql
from dataloader.sql import databases

Parameters = Mapping[str, Any] | list[Mapping[str, Any]] | None


class SqlAdapter(Adapter):
    guards: ClassVar[Mapping[str, Guard]] = {"query": in_sql}
    empty = list

    @action(writes=False)
    def query(self, connection: str, query: str, parameters: Parameters = None) -> Result:
        """Respond with the rows. The database refuses a statement that writes."""
        connection = anchored(connection, self.context.files)
        file = databases.database_file(databases.parse_url(connection))
        if file and not os.path.exists(file):
            raise LoadError(f"There is no database {file}.")
        with _connected(connection) as open_connection:
            open_connection.refuse_writes()
            return _run(open_connection, query, parameters)

    @action()
    def execute(self, connection: str, query: str, parameters: Parameters = None) -> Result:
        """Run and commit. A list of `parameters` runs it for each, in one transaction."""
        if parameters == []:
            return Result([], metrics={"rows": 0})
        connection = anchored(connection, self.context.files)
        with _connected(connection) as open_connection, open_connection.alchemy.begin():
            return _run(open_connection, query, parameters)

    def check(self, method: str, params: dict[str, Any], pending: Collection[str]) -> None:
        if "connection" in params:
            databases.parse_url(str(params["connection"]))
        if "query" in params and "parameters" not in pending:
            _bound(str(params["query"]), params.get("parameters"), is_sqlite=False)


@contextmanager
def _connected(url: str) -> Iterator[databases.Connection]:
    engine = databases.create_engine(url)
    with (
        databases.translated_errors(
            engine, f"The statement failed on {databases.identity(url)}", if_lost=""
        ),
        closing(databases.Connection(engine)) as connection,
    ):
        yield connection


def _run(connection: databases.Connection, query: str, parameters: Parameters) -> Result:
    statement, rows = _bound(query, parameters, is_sqlite=connection.dialect.name == "sqlite")
    result = connection.alchemy.execute(statement, rows)
    if not result.returns_rows:
        return Result([], metrics={"rows": max(result.rowcount, 0)})
    names = list(result.keys())
    if len(set(names)) < len(names):
        from dataloader.frames import distinct_names

        names = distinct_names(names)
    found = [dict(zip(names, row, strict=True)) for row in result]
    return Result(found, metrics={"rows": len(found)})


def _bound(
    query: str, parameters: Parameters, *, is_sqlite: bool
) -> tuple[sa.TextClause, list[dict[str, Any]]]:
    statement = sa.text(query)
    wanted = list(statement.compile().params)
    given = parameters if isinstance(parameters, list) else [parameters or {}]
    for number, row in enumerate(given, 1):
        if not isinstance(row, Mapping):
            raise ConfigError("'parameters' takes values by name, or a list of such rows.")
        for name in set(wanted).difference(row):
            where = f" in row {number}" if len(given) > 1 else ""
            raise ConfigError(
                f"'parameters' lacks '{name}'{where}. If :{name} is meant as text, write \\:{name}."
            )

    def value_of(value: Any) -> Any:
        has_no_type = is_sqlite and isinstance(value, Decimal | date | time)
        return as_text(value) if has_no_type or isinstance(value, Mapping | list) else value

    rows = [{name: value_of(row[name]) for name in wanted} for row in given]
    for name in wanted if isinstance(parameters, Mapping) else ():
        if isinstance(given[0][name], list):  # for `IN :name`
            statement = statement.bindparams(sa.bindparam(name, expanding=True))
            rows[0][name] = list(map(value_of, given[0][name]))
    return statement, rows
