"""A real CKAN with its DataStore on loopback, on PostgreSQL, Redis and a stand-in for Solr."""

import ctypes.util
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.servers._programs import (
    PROJECT,
    find_program,
    free_port,
    require,
    server_folder,
    serving,
)

VERSION = "2.12.0"


@dataclass
class Ckan:
    url: str
    token: str

    def call(self, action, **arguments):
        import requests

        reply = requests.post(
            f"{self.url}/api/3/action/{action}",
            json=arguments,
            headers={"Authorization": self.token},
            timeout=120,
        )
        assert reply.ok, reply.text
        return reply.json()["result"]

    def new_dataset(self, **properties):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.call("package_create", name=name, owner_org="tests", **properties)
        return name


class _Solr(BaseHTTPRequestHandler):
    """Takes every document and finds none. CKAN then reads datasets from its database."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b'{"responseHeader": {"status": 0}, "response": {"numFound": 0, "docs": []}}'
        if "/schema" in self.path:
            body = f'<schema name="ckan-{VERSION.rpartition(".")[0]}"/>'.encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving_http(handler):
    """Serve on a thread; gives the address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _environment():
    """With what scripts/install-servers may have put into .cache/servers."""
    servers = PROJECT / ".cache/servers"
    folders = [os.environ["PATH"], os.path.dirname(find_program("pg_config")), servers / "bin"]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CKAN")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command compiles CKAN again
    variables["PATH"] = os.pathsep.join(map(str, folders))
    if servers.exists():
        variables["LD_LIBRARY_PATH"] = str(servers / "lib")
    return variables


def _run(*command, folder=None):
    done = subprocess.run(command, cwd=folder, env=_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _require_build_tools():
    """CKAN compiles its PostgreSQL driver."""
    find_program("cc")
    require("Python.h", Path(sysconfig.get_path("include"), "Python.h").exists())
    require("libpq-fe.h", Path(_run("pg_config", "--includedir").strip(), "libpq-fe.h").exists())


def _installed():
    """CKAN's command, in an environment of its own, since it pins all its libraries."""
    from filelock import FileLock

    home = PROJECT / f".cache/ckan-{VERSION}-{sys.implementation.cache_tag}"
    home.parent.mkdir(exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not (home / "complete").exists():
            _require_build_tools()
            _run(sys.executable, "-m", "venv", "--clear", home)
            _run(home / "bin/pip", "install", "--no-compile", f"ckan[requirements]=={VERSION}")
            (home / "complete").touch()
    return home / "bin/ckan"


@contextmanager
def start_ckan(postgres):
    import requests

    from tests.servers.postgres import PASSWORD

    redis = find_program("redis-server")
    from_conda = any(PROJECT.glob(".cache/servers/lib/libmagic.*"))
    require("libmagic", from_conda or ctypes.util.find_library("magic"))
    program, port, redis_port = _installed(), free_port(), free_port()
    url = f"http://127.0.0.1:{port}"
    postgres.execute(
        *(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'" for role in ("ckan", "ckan_reader")),
        *(f"CREATE DATABASE {name} OWNER ckan" for name in ("ckan", "datastore")),
    )
    server = f"{PASSWORD}@127.0.0.1:{postgres.port}"
    with ExitStack() as running:
        folder = running.enter_context(server_folder("ckan"))
        running.enter_context(
            serving(
                [redis, "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""],
                running.enter_context(server_folder("redis")),
                lambda: socket.create_connection(("127.0.0.1", redis_port)),
                signal.SIGKILL,
            )
        )
        settings = {
            "sqlalchemy.url": f"postgresql://ckan:{server}/ckan",
            "ckan.datastore.write_url": f"postgresql://ckan:{server}/datastore",
            "ckan.datastore.read_url": f"postgresql://ckan_reader:{server}/datastore",
            "ckan.redis.url": f"redis://127.0.0.1:{redis_port}/0",
            "solr_url": running.enter_context(serving_http(_Solr)) + "/solr/ckan",
            "ckan.site_url": url,
            "ckan.plugins": "datastore",
            "ckan.storage_path": folder,
            "ckan.cache_dir": folder,
            "cache_dir": folder,
        }
        _run(program, "generate", "config", "ckan.ini", folder=folder)
        assignments = [f"{name}={value}" for name, value in settings.items()]
        _run(program, "config-tool", "ckan.ini", *assignments, folder=folder)

        def manage(*arguments):
            return _run(program, "-c", "ckan.ini", *arguments, folder=folder)

        manage("db", "init")
        grants = manage("datastore", "set-permissions")
        _run(
            find_program("psql"),
            f"postgresql://postgres:{server}/postgres",
            "-f",
            _saved(folder, grants),
        )
        # The site's own user is an administrator.
        token = manage("user", "token", "add", "default", "tests", "-q").split()[-1]
        command = [program, "-c", "ckan.ini", "run", "-H", "127.0.0.1", "-p", str(port)]
        running.enter_context(
            serving(
                [*command, "--disable-reloader"],
                folder,
                lambda: requests.get(f"{url}/api/3/action/status_show", timeout=60),
                signal.SIGKILL,
                account={},
                env=_environment(),
            )
        )
        ckan = Ckan(url, token)
        ckan.call("organization_create", name="tests")
        yield ckan


def _saved(folder, script):
    (folder / "script.sql").write_text(script)
    return folder / "script.sql"


@pytest.fixture(scope="session")
def ckan(postgres):
    with start_ckan(postgres) as server:
        yield server
