"""A database whose change log is followed into another."""

import uuid
from contextlib import contextmanager

import dataloader
from tests.destinations.tables import Database
from tests.servers.postgres import USER

KINDS = ["postgres", "mariadb", "mysql"]
PASSWORD = "log-s3cret-word"


class Mirror:
    def __init__(self, kind, server, url):
        self.kind, self.server, self.name = kind, server, url.rpartition("/")[2]
        self.source, self.copy = Database(url), Database("sqlite:///copy.db")
        self.account = f"follower_{uuid.uuid4().hex[:8]}"
        self.url = f"{self.source.kind}://{self.account}:{PASSWORD}@{url.partition('@')[2]}"
        self.sql = self.source.sql

    def admin(self, *statements):
        return self.server.execute(*statements, database=self.name)

    def options(self, **options):
        read = {"source_type": "database", "db_connection": self.url, "input_table": "*"}
        return {**read, "change_log": True, "destination": self.copy.url, **options}

    def flags(self, **options):
        given = self.options(**options).items()
        words = (f"--{name.replace('_', '-')}={value}" for name, value in given if value)
        return [word.removesuffix("=True") for word in words]

    def run(self, **options):
        return dataloader.load(**self.options(**options))

    def reads(self, **options):
        """Run, check that the copy is equal, and return how many rows each table gave."""
        streams = self.run(**options).streams
        for table in streams:
            rows = (sorted(map(repr, one.rows(table=table))) for one in (self.source, self.copy))
            assert next(rows) == next(rows), (
                table,
                self.source.rows(table=table),
                self.copy.rows(table=table),
            )
        return {table: one.read for table, one in streams.items() if one.read}

    def table(self, name="t", rows=10, key="PRIMARY KEY"):
        values = ", ".join(f"({number}, 'v{number}')" for number in range(rows))
        self.sql(
            f"CREATE TABLE {name} (id int {key}, v text)", f"INSERT INTO {name} VALUES {values}"
        )

    @contextmanager
    def session(self):
        """An administrator's function that runs a statement, always in the same session."""
        connection = self.server.connect(self.name)
        try:
            yield connection.cursor().execute
        finally:
            connection.close()


@contextmanager
def mirror_of(kind, server, *, has_rights=True):
    with server.database() as url:
        mirror = Mirror(kind, server, url)
        account = mirror.account
        if kind == "postgres":
            rights = f"REPLICATION IN ROLE {USER}" if has_rights else ""
            server.execute(f"CREATE ROLE {account} LOGIN PASSWORD '{PASSWORD}' {rights}")
        else:
            server.execute(
                f"CREATE USER {account} IDENTIFIED BY '{PASSWORD}'",
                f"GRANT SELECT ON {mirror.name}.* TO {account}",
                *[f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}"] * has_rights,
            )
        yield mirror
