"""Real MariaDB and MySQL servers on loopback."""

import signal
import subprocess
import uuid
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.servers._programs import (
    PROJECT,
    find_program,
    free_port,
    require,
    run,
    server_folder,
    serving,
)

USER, PASSWORD = "loader", "my-s3cret-word"
_QUICK = ["--innodb-flush-log-at-trx-commit=0"]


@dataclass
class Server:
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
    def configured(self, **settings):
        """Change the server's settings for the sessions that begin within the block."""
        before = self.execute(f"SELECT {', '.join(f'@@GLOBAL.{name}' for name in settings)}")[0]
        try:
            self.execute(*(f"SET GLOBAL {name} = {value!r}" for name, value in settings.items()))
            yield
        finally:
            self.execute(
                *(f"SET GLOBAL {n} = {v!r}" for n, v in zip(settings, before, strict=True))
            )


@contextmanager
def start_mariadb(durable=False):
    """Run a server for the length of the block. Its default character set is latin1."""
    with server_folder("mariadb") as folder:
        options = [*_in_folder(folder), "--innodb-log-file-size=16M"]
        installer = find_program("mariadb-install-db")
        base = f"--basedir={Path(installer).parents[1]}"
        quick = [] if durable else [*_QUICK, "--debug-no-sync"]
        run([installer, *options, *quick, base, "--skip-test-db"], folder)
        log = [] if durable else ["--log-bin=bin", "--server-id=1", "--binlog-format=ROW"]
        with _serve([find_program("mariadbd"), *options, *quick, *log], folder) as server:
            yield server


@contextmanager
def start_mysql():
    """MySQL itself, where accounts have `caching_sha2_password` and the server has TLS."""
    with server_folder("mysql") as folder:
        # Debian's MariaDB has a mysqld too.
        installed = PROJECT / ".cache/servers/bin/mysqld"
        program = installed if installed.exists() else find_program("mysqld")
        version = subprocess.check_output([program, "--version"], text=True)
        require("mysqld", "MariaDB" not in version)
        command = [program, *_in_folder(folder), *_QUICK, "--innodb-redo-log-capacity=16M"]
        command += ["--skip-innodb-doublewrite", "--performance-schema=OFF"]
        run([*command, "--initialize-insecure"], folder)
        command += ["--mysqlx=OFF", "--sync-binlog=0", "--max-allowed-packet=16M"]
        command += ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]
        with _serve(command, folder) as server:
            yield server


def _in_folder(folder):
    return [
        "--no-defaults",
        f"--datadir={folder}/data",
        f"--tmpdir={folder}",
        "--skip-name-resolve",
    ]


@contextmanager
def _serve(command, folder):
    server = Server(free_port())
    (folder / "accounts.sql").write_text(
        f"CREATE USER admin IDENTIFIED BY '{PASSWORD}';\n"
        "GRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"
        f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';\n"
    )
    (folder / "accounts.sql").chmod(0o644)
    options = [f"--init-file={folder}/accounts.sql", f"--socket={folder}/socket"]
    options += ["--bind-address=127.0.0.1", f"--port={server.port}"]
    options += ["--character-set-server=latin1", "--default-time-zone=+00:00"]
    options += ["--binlog-row-metadata=FULL", "--log-bin-trust-function-creators"]
    with serving([*command, *options], folder, server.connect, signal.SIGKILL):
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with start_mariadb() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with start_mysql() as server:
        yield server


@pytest.fixture
def mariadb_url(mariadb):
    with mariadb.database() as url:
        yield url


@pytest.fixture
def mysql_url(mysql):
    with mysql.database() as url:
        yield url
