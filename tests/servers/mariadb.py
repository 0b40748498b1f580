"""A real MariaDB server on loopback."""

import signal
import uuid
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.servers._programs import find_program, free_port, run, server_folder, serving

USER, PASSWORD = "loader", "my-s3cret-word"


@dataclass
class MariaDb:
    port: int

    def connect(self, database=None, **options):
        """An administrator's connection that commits each statement."""
        import pymysql

        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="admin",
            password=PASSWORD,
            database=database,
            autocommit=True,
            ssl_disabled=True,
            **options,
        )

    def execute(self, *statements, database=None):
        """Run the statements and return the rows of the last."""
        with closing(self.connect(database)) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall()

    @contextmanager
    def database(self):
        """The URL of a new database, for an account that has no privilege outside it."""
        import pymysql

        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(
            f"CREATE DATABASE {name} CHARACTER SET utf8mb4", f"GRANT ALL ON {name}.* TO {USER}"
        )
        try:
            yield f"mysql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"
        finally:
            sessions = f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"
            for (session,) in self.execute(sessions):
                with suppress(pymysql.Error):  # it ended meanwhile
                    self.execute(f"KILL {session}")
            self.execute(f"DROP DATABASE {name}")


@contextmanager
def start_mariadb(durable=False):
    """Run a server for the length of the block. Its default character set is latin1."""
    server = MariaDb(free_port())
    with server_folder("mariadb") as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}"]
        options += ["--innodb-log-file-size=16M", "--skip-name-resolve"]
        options += [] if durable else ["--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
        installer = find_program("mariadb-install-db")
        base = f"--basedir={Path(installer).parents[1]}"
        run([installer, *options, base, "--skip-test-db"], folder)
        (folder / "accounts.sql").write_text(
            f"CREATE USER admin IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"
            f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';\n"
        )
        (folder / "accounts.sql").chmod(0o644)
        options += [f"--init-file={folder}/accounts.sql", f"--socket={folder}/socket"]
        options += ["--bind-address=127.0.0.1", f"--port={server.port}"]
        options += ["--character-set-server=latin1", "--default-time-zone=+00:00"]
        with serving([find_program("mariadbd"), *options], folder, server.connect, signal.SIGKILL):
            yield server


@pytest.fixture(scope="session")
def mariadb():
    with start_mariadb() as server:
        yield server


@pytest.fixture
def mariadb_url(mariadb):
    with mariadb.database() as url:
        yield url
