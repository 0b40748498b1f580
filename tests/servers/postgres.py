"""A real PostgreSQL server on loopback."""

import signal
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest

from tests.servers._programs import find_program, free_port, run, server_folder, serving

USER, PASSWORD = "loader", "pg-s3cret-word"


@dataclass
class Postgres:
    port: int

    def connect(self, database="postgres"):
        """A superuser's connection that commits each statement."""
        import psycopg2

        connection = psycopg2.connect(
            host="127.0.0.1", port=self.port, user="postgres", password=PASSWORD, dbname=database
        )
        connection.autocommit = True
        return connection

    def execute(self, *statements, database="postgres"):
        with closing(self.connect(database)) as connection:
            for statement in statements:
                connection.cursor().execute(statement)

    @contextmanager
    def database(self):
        """The URL of a new database, for its owner, who has no other privilege."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name} OWNER {USER}")
        try:
            yield f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"
        finally:
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def start_postgres(durable=False, settings=()):
    """Run a server for the length of the block. Benchmarks of writes want it `durable`."""
    with server_folder("postgres") as folder:
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = "-D data -U postgres --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        run([find_program("initdb"), *options.split()], folder)
        with _serve(folder, durable, settings) as server:
            server.execute(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")
            yield server


@contextmanager
def start_standby(primary):
    """Run a read-only server that follows `primary`."""
    address = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{primary.port}"
    with server_folder("standby") as folder:
        options = f"-D data -d {address} --write-recovery-conf --checkpoint=fast --no-sync"
        run([find_program("pg_basebackup"), *options.split()], folder)
        with _serve(folder, durable=False) as server:
            yield server


@contextmanager
def _serve(folder, durable, more=()):
    server = Postgres(free_port())
    settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC"]
    settings += ["max_prepared_transactions=2"]
    settings += [] if durable else ["fsync=off", "full_page_writes=off", "wal_level=logical"]
    command = [find_program("postgres"), "-D", "data", "-p", str(server.port)]
    command += [f"--{setting}" for setting in (*settings, *more)]
    with serving(command, folder, server.connect, signal.SIGQUIT):
        yield server


@pytest.fixture(scope="session")
def postgres():
    with start_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture(params=["postgres", "mariadb"])
def database_url(request):
    """A new database on each of the two servers in turn."""
    return request.getfixturevalue(f"{request.param}_url")
