"""A real OpenSearch server on loopback. Its build has no login or TLS; a proxy adds those."""

import os
import shutil
import signal
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pytest
import requests

from tests.servers._programs import ACCOUNT, PROJECT, free_port, require, server_folder, serving

PREFIX = (PROJECT / ".cache/opensearch").resolve()
# Tests do little work, so Java's optimising compiler would cost more than it saves.
QUICK_START = "-Xms400m -Xmx400m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto"


@dataclass
class OpenSearch:
    url: str
    index: str = ""

    @property
    def destination(self):
        return f"opensearch+{self.url}/{self.index}"

    def call(self, method, path="", body=None):
        """A path without a leading slash is below the index."""
        path = path if path.startswith("/") else f"/{self.index}/{path}".rstrip("/")
        reply = requests.request(method, self.url + path, json=body, timeout=120)
        assert reply.ok, reply.text
        return reply.json()

    def indexes(self):
        return sorted(self.call("GET", f"/{self.index}*"))

    def search(self, query=None):
        """The documents by id."""
        if not self.indexes():
            return {}
        body = {"query": query or {"match_all": {}}, "size": 10_000}
        return {
            hit["_id"]: hit["_source"] for hit in self.call("POST", "_search", body)["hits"]["hits"]
        }


@contextmanager
def start_opensearch(java_options=QUICK_START):
    home = PREFIX / "libexec/opensearch"
    require("opensearch", home.exists())
    (home / "plugins").mkdir(exist_ok=True)
    with server_folder("opensearch") as folder:
        shutil.copytree(home / "config", folder / "config")
        (folder / "config/jvm.options").write_text("")  # the package's names relative log files
        for path in folder.rglob("*") if ACCOUNT else ():
            os.chown(path, ACCOUNT["user"], ACCOUNT["group"])
        port = free_port()
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "path.data": folder / "data",
            "path.logs": folder / "logs",
            "http.max_content_length": "8mb",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        agent = f"-javaagent:{home}/agent/opensearch-agent.jar"
        env = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": str(PREFIX / "lib/jvm"),
            "OPENSEARCH_PATH_CONF": str(folder / "config"),
            "OPENSEARCH_TMPDIR": str(folder),
            "OPENSEARCH_JAVA_OPTS": f"{java_options} {agent} -Djava.io.tmpdir={folder}",
        }
        command = [home / "bin/opensearch", *(f"-E{name}={one}" for name, one in settings.items())]
        server = OpenSearch(f"http://127.0.0.1:{port}")

        def connect():
            reply = requests.get(f"{server.url}/_cluster/health?wait_for_status=yellow", timeout=60)
            reply.raise_for_status()
            return reply

        with serving(command, folder, connect, signal.SIGKILL, env=env, seconds=400):
            yield server


@pytest.fixture(scope="session")
def opensearch_server():
    with start_opensearch() as server:
        yield server


@pytest.fixture
def opensearch(opensearch_server):
    """A name for an index. Mark the test with `xdist_group("opensearch")`, to share the server."""
    server = replace(opensearch_server, index=f"test-{uuid.uuid4().hex[:12]}")
    yield server
    for name in server.indexes():
        server.call("DELETE", f"/{name}")
