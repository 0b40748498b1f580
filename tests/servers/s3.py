"""moto's S3 server on loopback, with made-up credentials."""

import logging
import os
import uuid
from dataclasses import dataclass

import pytest

from tests.servers.http import in_thread


@dataclass
class Bucket:
    name: str
    endpoint: str
    requests: list[tuple[str, str]]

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
        self.call("PUT", key, content.encode() if isinstance(content, str) else content)

    def call(self, method, key="", content=b""):
        import requests

        headers = {"Content-Type": "application/octet-stream", "Authorization": "AWS made-up:x"}
        url = f"{self.endpoint}/{self.name}/{key}".removesuffix("/" if not key else "")
        reply = requests.request(method, url, data=content, headers=headers)
        reply.raise_for_status()
        return reply.content


@pytest.fixture(scope="session")
def _moto():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app, requests = create_backend_app("s3"), []

    def recording(environ, start_response):
        requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        return app(environ, start_response)

    with in_thread(make_server("127.0.0.1", 0, recording, threaded=True)) as server:
        yield f"http://127.0.0.1:{server.port}", requests


@pytest.fixture
def s3_server(_moto, monkeypatch):
    """A new bucket. The environment points every AWS client at loopback, and nowhere else."""
    endpoint, requests = _moto
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    bucket = Bucket(f"bucket-{uuid.uuid4().hex}", endpoint, requests)
    bucket.call("PUT")
    return bucket
