"""From the URL that a user gives to a connection, and from its driver's errors to ours."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
from sqlalchemy.exc import NoSuchTableError

from dataloader.errors import ConfigError, LoadError
from dataloader.options import secrets
from dataloader.sql import VALUE
from dataloader.sql.dialects import dialect_of

# The password runs to the last "@" before the parameters: people leave an "@" unescaped.
_PASSWORD = re.compile(r"^([\w+]+://[^:/]*:)([^@]*(?:@[^?]*)?)@")
_TRANSPORT_PARAMETER = re.compile(r"ssl|timeout|keepalive|charset|encoding|application_name")
_MARKS = {"qmark": "?", "numeric": ":{}", "named": ":p{}", "numeric_dollar": "${}"}


def parse_url(text: str) -> sa.URL:
    """Read a database URL, choose its driver, and have its password masked from now on."""
    escaped = _PASSWORD.sub(lambda m: f"{m[1]}{m[2].replace('@', quote('@'))}@", text.strip())
    try:
        url = sa.make_url(escaped)
    except (sa.exc.ArgumentError, ValueError):
        # Without its shape, there is no telling which part of the text is the password.
        raise ConfigError(
            "The database URL is not of the form postgresql://USER@HOST:PORT/DATABASE, "
            "mysql://USER@HOST:PORT/DATABASE or sqlite:///FILE. Put :PASSWORD after USER."
        ) from None
    secrets.remember(url.password)
    for name, values in url.normalized_query.items():
        if _holds_secret(name):
            for value in values:
                secrets.remember(value)
    scheme = url.drivername.lower()
    dialect = dialect_of(scheme)
    return url.set(drivername=f"{dialect.name}+{dialect.driver}" if dialect.driver else scheme)


def database_file(url: sa.URL) -> str | None:
    """The absolute path that a SQLite or DuckDB URL names, or None."""
    if url.get_backend_name() not in ("sqlite", "duckdb") or "uri" in url.query:
        return None
    return None if url.database in (None, "", ":memory:") else os.path.abspath(str(url.database))


def identity(text: str) -> str:
    """Name the account and database without a secret, whichever driver or port form is given."""
    url = parse_url(text)
    dialect = dialect_of(url.drivername)
    parameters = {
        name: re.sub(r"(?i)\b(pwd|password)=(\{[^}]*\}|[^;]*)", "", str(value))
        for name, value in url.query.items()
        if not secrets.is_secret_name(name) and not _TRANSPORT_PARAMETER.search(name)
    }
    return sa.URL.create(
        dialect.name,
        username=url.username,
        host=url.host and url.host.lower(),
        port=None if url.port == dialect.port else url.port,
        database=database_file(url) or url.database,
        query=parameters,
    ).render_as_string()


def create_engine(text: str, **options: Any) -> sa.Engine:
    """An engine, by default without a pool, in UTC and UTF-8. Nothing connects yet."""
    url = parse_url(text)
    dialect = dialect_of(url.drivername)
    try:
        engine = sa.create_engine(
            url.set(query={**dialect.defaults, **url.query, **dialect.forced}),
            hide_parameters=True,
            **{"poolclass": sa.NullPool, **options},
        )
    except (sa.exc.NoSuchModuleError, ImportError) as error:
        raise ConfigError(
            f"No driver is installed for '{url.drivername}://' ({error}). Install its SQLAlchemy "
            "dialect and driver, or use postgresql://, mysql:// or sqlite://."
        ) from error
    except (sa.exc.ArgumentError, ValueError) as error:
        raise ConfigError(f"The database URL is wrong: {one_line(error)}") from error

    if dialect.has_unknown_types:
        known = engine.dialect.ischema_names  # type: ignore[attr-defined]
        vars(engine.dialect)["ischema_names"] = defaultdict(lambda: sa.types.NullType, known)

    @sa.event.listens_for(engine, "connect")
    def use_utc(connection: Any, record: Any) -> None:
        if dialect.use_utc:
            with closing(connection.cursor()) as cursor:
                cursor.execute(dialect.use_utc)
            connection.commit()

    return engine


class Connection:
    """Runs hand-written SQL, in which users' names stay names, on any driver.

    SQLAlchemy's compiler would find parameters in a name such as `%(x)s`, and in users' strings.
    """

    def __init__(self, engine: sa.Engine) -> None:
        self.engine, self.dialect = engine, dialect_of(engine.url.drivername)
        doing = f"Cannot connect to {identity(engine.url.render_as_string(hide_password=False))}"
        with translated_errors(engine, doing, if_lost=None):
            try:
                self.alchemy = engine.connect()
            except TypeError as error:
                raise ConfigError(f"{doing}: the URL has an unknown parameter ({error})") from error
            except RuntimeError as error:  # pymysql, for a password on MySQL without TLS
                raise ConfigError(f"{doing}: {error}. Install it, or connect with TLS.") from error
        self.driver: Any = self.alchemy.connection.driver_connection
        self.commit, self.rollback = self.alchemy.commit, self.alchemy.rollback
        self._savepoints = 0

    def close(self) -> None:
        with suppress(sa.exc.SQLAlchemyError):  # the connection is lost already
            self.alchemy.close()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo the block if it fails.

        `begin_nested` would leave the savepoint open then, and PostgreSQL holds a lock for each.
        """
        dialect, name = self.engine.dialect, f"dataloader_{self._savepoints}"
        dialect.do_savepoint(self.alchemy, name)
        self._savepoints += 1
        try:
            yield
        except Exception:
            if not self.alchemy.invalidated:
                dialect.do_rollback_to_savepoint(self.alchemy, name)
                dialect.do_release_savepoint(self.alchemy, name)
            raise
        finally:
            self._savepoints -= 1
        dialect.do_release_savepoint(self.alchemy, name)

    def refuse_writes(self) -> None:
        if self.dialect.read_only:
            self.run(self.dialect.read_only)

    def quote(self, name: str) -> str:
        dialect = self.engine.dialect
        if dialect.requires_name_normalize:  # Oracle's `NAME` is `name` to SQLAlchemy
            name = dialect.denormalize_name(name)
        opening = self.dialect.quote_mark or dialect.identifier_preparer.initial_quote
        closing = self.dialect.quote_mark or dialect.identifier_preparer.final_quote
        return opening + name.replace(closing, closing * 2) + closing

    def listed(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def run(self, statement: str, values: Sequence[Any] = ()) -> sa.CursorResult[*tuple[Any, ...]]:
        """Run a statement with one of `values` for each VALUE in it."""
        if not values:
            return self.alchemy.exec_driver_sql(statement, None, {"no_parameters": True})
        if self.engine.dialect.paramstyle == "named":
            named = {f"p{number}": value for number, value in enumerate(values, 1)}
            return self.alchemy.exec_driver_sql(self.spelled(statement), named)
        return self.alchemy.exec_driver_sql(self.spelled(statement), tuple(values))

    def spelled(self, statement: str) -> str:
        """The statement with its parameters as the driver wants them."""
        mark = _MARKS.get(self.engine.dialect.paramstyle)
        if mark is None:
            return statement.replace("%", "%%").replace(VALUE, "%s")
        first, *rest = statement.split(VALUE)
        return first + "".join(mark.format(number) + text for number, text in enumerate(rest, 1))

    def bound(self, statement: str, values: Sequence[Any]) -> Any:
        """The statement with the values written in, by psycopg2 or pymysql."""
        with self.driver.cursor() as cursor:
            return cursor.mogrify(self.spelled(statement), tuple(values))


@contextmanager
def translated_errors(
    engine: sa.Engine,
    doing: str,
    fixes: Mapping[str, str] | None = None,
    if_lost: str | None = " Running again is safe.",
) -> Iterator[None]:
    """Raise errors of SQLAlchemy or the driver as "`doing`: cause", on one line.

    A wrong statement, name or privilege is a ConfigError, and so is an error whose pattern is in
    `fixes`. Any other is a LoadError. `if_lost` is None while there is no connection to lose.
    """
    dialect = dialect_of(engine.url.drivername)
    try:
        yield
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        if if_lost is not None and any(
            getattr(each, "connection_invalidated", False) or matches(dialect.lost_connection, each)
            for each in with_earlier(error)
        ):
            database = identity(engine.url.render_as_string(hide_password=False))
            raise LoadError(f"{doing}: the connection to {database} was lost.{if_lost}") from error
        cause = getattr(error, "orig", None) or error
        message = f"{doing}: {one_line(cause)}"
        for pattern, fix in (fixes or {}).items():
            if matches(pattern, cause):
                raise ConfigError(f"{message.rstrip('.')}. {fix}") from error
        is_wrong = matches(dialect.wrong_request, cause) or isinstance(cause, NoSuchTableError)
        raise (ConfigError if is_wrong else LoadError)(message) from error


def with_earlier(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those before it. Cleaning up after a failure often fails too, and hides it."""
    while error:
        yield error
        error = error.__context__


def matches(pattern: str, error: BaseException) -> bool:
    """Whether a driver's error is of a kind that `SqlDialect` has a pattern for."""
    error = getattr(error, "orig", None) or error
    number = next((code for code in error.args[:1] if isinstance(code, int)), None)
    code = getattr(error, "pgcode", None) or number or type(error).__name__
    return re.match(pattern, " ".join([str(code), *str(error).split()])) is not None


def _holds_secret(parameter: str) -> bool:
    return secrets.is_secret_name(parameter) or parameter == "odbc_connect"


def one_line(error: BaseException) -> str:
    diagnosis = getattr(error, "diag", None)
    if diagnosis and diagnosis.message_primary:
        parts = (diagnosis.message_primary, diagnosis.message_detail, diagnosis.message_hint)
        message = ". ".join(part.rstrip(".") for part in parts if part)
    elif len(error.args) == 2 and isinstance(error.args[0], int):
        message = f"{error.args[1] or 'the connection is closed'} (error {error.args[0]})"
    else:
        message = str(error)
    return secrets.redact(" ".join(message.split()))
