"""Runs hand-written SQL, in which users' names stay names, on any driver."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

VALUE = "\0"
"""Stands for a parameter in a statement. No name can hold this character."""

_MARKS = {"qmark": "?", "numeric": ":{}", "named": ":p{}", "numeric_dollar": "${}"}


class Session:
    """SQLAlchemy's own compiler reads a name such as `%(x)s` as a parameter, so it is not used."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self._preparer = connection.dialect.identifier_preparer

    def close(self) -> None:
        with suppress(sa.exc.SQLAlchemyError):  # the connection is lost already
            self.connection.close()

    def quote(self, name: str) -> str:
        opening, closing = self._preparer.initial_quote, self._preparer.final_quote
        return opening + name.replace(closing, closing * 2) + closing

    def listed(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def run(self, statement: str, values: Sequence[Any] = ()) -> sa.CursorResult[*tuple[Any, ...]]:
        if not values:
            return self.connection.exec_driver_sql(statement, None, {"no_parameters": True})
        return self.run_prepared(self.prepare(statement), values)

    def prepare(self, statement: str) -> str:
        """Spell the parameters as the driver wants them."""
        mark = _MARKS.get(self.connection.dialect.paramstyle)
        if mark is None:
            return statement.replace("%", "%%").replace(VALUE, "%s")
        if "{}" not in mark:
            return statement.replace(VALUE, mark)
        first, *rest = statement.split(VALUE)
        return first + "".join(mark.format(number) + text for number, text in enumerate(rest, 1))

    def run_prepared(
        self, statement: str, values: Sequence[Any]
    ) -> sa.CursorResult[*tuple[Any, ...]]:
        if self.connection.dialect.paramstyle == "named":
            named = {f"p{number}": value for number, value in enumerate(values, 1)}
            return self.connection.exec_driver_sql(statement, named)
        return self.connection.exec_driver_sql(statement, tuple(values))
