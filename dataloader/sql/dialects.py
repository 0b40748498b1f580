"""How each kind of database is reached, spells its SQL and reports its errors.

To add a database, give it an entry here, and a package with a subclass of `QueryReader` and one of
`SqlTable`. Without them it gets standard SQL.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

_GRANT = (
    "The account needs INSERT on the table; SELECT and UPDATE for an upsert; and SELECT and "
    "DELETE to replace or delete. GRANT what it lacks."
)


@dataclass(frozen=True, kw_only=True)
class SqlDialect:
    name: str
    reader: str = "dataloader.sql.reader:QueryReader"
    table: str = "dataloader.sql.table:SqlTable"
    driver: str | None = None
    """Used whichever driver a URL names, since bulk reads and writes rely on it."""
    port: int | None = None
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Connection parameters that the URL may override."""
    forced: Mapping[str, str] = field(default_factory=dict)
    use_utc: str | None = None
    read_only: str | None = None
    """The statement after which the session refuses to write."""
    quote_mark: str | None = None
    """Where SQLAlchemy's depends on settings that a session changes."""
    has_unknown_types: bool = False
    """SQLAlchemy would print a warning for each type that it lacks, such as MariaDB's inet6."""
    limit: str = ""
    """Ends a query, so that it gives no more than {} rows."""
    comment: str = r"--[^\n]*|/\*.*?\*/"
    quoted: str = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]"""
    # Patterns for the start of an error's "CODE MESSAGE". An error without a code has its class.
    wrong_request: str = "ProgrammingError"
    """A change of the options cures it, and a retry does not."""
    bad_row: str = "(?!)"
    """It blames a row's values, as the driver's integrity and data errors also do."""
    deadlock: str = "(?!)"
    lost_connection: str = "(?!)"
    write_fixes: Mapping[str, str] = field(default_factory=dict)
    """By pattern, what a user can do about an error of the destination."""


POSTGRESQL = SqlDialect(
    name="postgresql",
    reader="dataloader.sql.postgresql.reader:PostgresqlReader",
    table="dataloader.sql.postgresql.table:PostgresqlTable",
    driver="psycopg2",
    port=5432,
    defaults={
        "application_name": "dataloader",
        "connect_timeout": "20",
        "keepalives_idle": "30",
        "keepalives_interval": "10",
        "keepalives_count": "6",
    },
    forced={"client_encoding": "utf8"},
    use_utc="SET TIME ZONE 'UTC'",
    limit=" LIMIT {}",
    read_only="SET TRANSACTION READ ONLY",
    comment=r"--[^\n]*|/\*(?:(?>/\*.*?\*/)|.)*?\*/",
    quoted=r"""[eE]'(?:\\.|''|[^'\\])*+'|'[^']*'|"[^"]*"|(?P<tag>\$\w*\$).*?(?P=tag)""",
    # psycopg2 gives no SQLSTATE for a failure to connect.
    wrong_request=r'0A|25006|3D|3F|42|ProgrammingError|.*FATAL: database ".*" does not exist',
    # A key twice in one statement, too long for an index, a trigger's RAISE.
    # Before version 16, hstore calls a malformed value an internal error.
    bad_row="21000|22|23|54000|P0001|XX000 (Unexpected end of string|Syntax error near)"
    "|42501 new row violates row-level",
    deadlock="40P01",
    # libpq's own errors have no SQLSTATE.
    lost_connection="57P0[125]|25P0[34]|080|InterfaceError|(Database|Operational)Error",
    write_fixes={
        "42501 .*temporary": "Rows pass through such a table. GRANT TEMPORARY ON DATABASE.",
        "42501": _GRANT,
        "55006": "A replace cannot change columns while a deferred foreign key waits to be "
        "checked. Change them first, or use --mode upsert.",
    },
)
MYSQL = SqlDialect(
    name="mysql",
    reader="dataloader.sql.mysql.reader:MysqlReader",
    table="dataloader.sql.mysql.table:MysqlTable",
    driver="pymysql",
    port=3306,
    defaults={"connect_timeout": "20"},  # pymysql turns keepalives on by itself
    forced={"charset": "utf8mb4"},
    quote_mark="`",
    has_unknown_types=True,
    use_utc="SET time_zone = '+00:00'",
    limit=" LIMIT {}",
    read_only="SET SESSION TRANSACTION READ ONLY",
    comment=r"(?:#|--(?=\s|$))[^\n]*|/\*(?!M?!).*?\*/",
    quoted=r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|`[^`]*`|/\*.*?\*/""",
    wrong_request="(1044|1046|1049|1052|1054|1060|1064|1142|1143|1146|1305|1792) ",
    # Another row in an upsert's way, a bad date or string, a missing value, a row too large for
    # its page, a trigger's SIGNAL, bad JSON, a check constraint in each server, bad geometry.
    bad_row="(1242|1292|1366|1364|1118|1644|3140|3819|4025|1416|1958|3037|3643) ",
    deadlock="1213 ",
    lost_connection="(1053|1927|2006|2013|4031) |InterfaceError",
    write_fixes={
        "114[23] ": _GRANT,
        "(1173|3750) ": "Give --key without --mode append, or create the table with a primary key.",
        "(1117|1118) ": "Leave columns out with --drop-columns, or create the table with narrower "
        "types. On MySQL, an account with SESSION_VARIABLES_ADMIN can make a wider table.",
    },
)
SQLITE = SqlDialect(
    name="sqlite",
    reader="dataloader.sql.sqlite.reader:SqliteReader",
    table="dataloader.sql.sqlite.table:SqliteTable",
    limit=" LIMIT {}",
    read_only="PRAGMA query_only = ON",
    wrong_request=".*(no such |syntax error|incomplete input|one statement|readonly)",
)
DUCKDB = SqlDialect(
    name="duckdb",
    reader="dataloader.sql.duckdb.reader:DuckDbReader",
    table="dataloader.sql.duckdb.reader:DuckDbTable",
    driver="dataloader",
    limit=" LIMIT {}",
    comment=POSTGRESQL.comment,
    quoted=POSTGRESQL.quoted,
    wrong_request="(Binder|Catalog|Parser)Exception",
)
_BY_SCHEME = {"postgres": POSTGRESQL, "mariadb": MYSQL} | {
    dialect.name: dialect for dialect in (POSTGRESQL, MYSQL, SQLITE, DUCKDB)
}


def dialect_of(scheme: str) -> SqlDialect:
    backend = scheme.partition("+")[0]
    return _BY_SCHEME.get(backend) or SqlDialect(name=backend)
