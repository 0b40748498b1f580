"""MinIO on loopback, with made-up credentials, behind a proxy that notes each request."""

import logging
import os
import signal
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

import pytest

from tests.servers._programs import find_program, free_port, server_folder, serving
from tests.servers.http import in_thread

KEY, SECRET, REGION = "made-up", "made-up-secret", "us-east-1"


@dataclass
class Bucket:
    name: str
    client: Any = None
    """botocore's, which goes past the proxy."""
    endpoint: str = ""
    requests: list[tuple[str, str]] = field(default_factory=list)
    on_request: Callable[[str, str], int | None] = lambda method, target: None
    """Sees each request before the server does. A status that it returns is the answer."""

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def options(self):
        """The options that a load needs to get in."""
        return {"s3_endpoint": self.endpoint}

    @property
    def downloads(self):
        prefix = f"/{self.name}/"
        gets = [path for method, path in self.requests if method == "GET"]
        return [path[len(prefix) - 1 :] for path in gets if path.startswith(prefix)]

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self):
        listing = self.client.list_objects_v2(Bucket=self.name)
        return [entry["Key"] for entry in listing.get("Contents", ())]


class _Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        bucket, length = self.server.bucket, int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        bucket.requests.append((self.command, unquote(urlsplit(self.path).path)))
        if status := bucket.on_request(self.command, self.path):
            self.send_error(status)
            return
        with closing(HTTPConnection("127.0.0.1", self.server.s3_port)) as s3:
            # The signature covers the Host header, so the headers go on as they came.
            s3.request(self.command, self.path, body, dict(self.headers))
            if len(body) < length:
                return
            answer = s3.getresponse()
            content = answer.read()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if answer.getheader("Content-Length") is None:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def _minio():
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    with server_folder("minio") as folder:
        command = [find_program("minio"), "server", "data", "--address", f"127.0.0.1:{port}"]
        variables = {
            "HOME": str(folder),
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }

        def connect():
            return urlopen(f"{endpoint}/minio/health/cluster", timeout=10)

        with serving(command, folder, connect, signal.SIGKILL, account={}, env=variables):
            yield port


@pytest.fixture
def s3_server(_minio, monkeypatch):
    yield from _new_bucket(_minio, monkeypatch)


@pytest.fixture
def moto_server(monkeypatch):
    """For keys that AWS takes and MinIO refuses, such as `a//b`."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with in_thread(make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)) as moto:
        yield from _new_bucket(moto.port, monkeypatch)


def _new_bucket(port, monkeypatch):
    """The environment points every AWS client at loopback, and nowhere else."""
    from botocore.session import Session

    bucket = Bucket(f"bucket-{uuid.uuid4().hex}")
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), _Proxy)
    proxy.bucket, proxy.s3_port = bucket, port
    proxy.handle_error = lambda *_: None  # tests kill clients
    bucket.endpoint = f"http://127.0.0.1:{proxy.server_port}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": bucket.endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    bucket.client = Session().create_client("s3", endpoint_url=f"http://127.0.0.1:{port}")
    bucket.client.create_bucket(Bucket=bucket.name)
    with in_thread(proxy):
        yield bucket
