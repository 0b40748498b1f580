"""A web server on loopback that serves a folder, and any routes that a test adds."""

import hashlib
import ssl
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    status: int | None = None


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.root)

    def answer(self, status, body=b"", headers=None):
        """For routes. A Content-Length among `headers` may be a false one."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        self.seen = Seen(self.command, self.path, self.headers)
        self.server.requests.append(self.seen)
        file = Path(self.translate_path(self.path))
        if route := self.server.routes.get(urlsplit(self.path).path):
            route(self)
        elif self.server.sends_etags and file.is_file():
            body = file.read_bytes()
            etag = f'"{hashlib.sha256(body).hexdigest()}"'
            is_same = self.headers["If-None-Match"] == etag
            self.answer(304 if is_same else 200, b"" if is_same else body, {"ETag": etag})
        elif self.command == "HEAD":
            super().do_HEAD()
        else:
            super().do_GET()

    do_HEAD = do_POST = do_GET

    def log_request(self, code="-", size="-"):
        self.seen.status = int(code)

    def log_message(self, *_):
        pass


class WebServer(ThreadingHTTPServer):
    """`routes` maps a path to a function of the `Handler`. Without ETags it sends file times."""

    def __init__(self, root, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.root = root
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.routes = {}
        self.requests = []
        self.sends_etags = True

    @property
    def downloads(self):
        """The path of each request that was answered with a body."""
        return [seen.path for seen in self.requests if (seen.method, seen.status) == ("GET", 200)]

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


@contextmanager
def in_thread(server):
    thread = threading.Thread(target=server.serve_forever, args=[0.01], daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@dataclass
class Certificate:
    issuer: str
    """The file that a client must trust."""
    key_and_chain: str


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    import trustme

    folder, issuer = tmp_path_factory.mktemp("tls"), trustme.CA()
    issuer.cert_pem.write_to_path(folder / "issuer.pem")
    issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    return Certificate(str(folder / "issuer.pem"), str(folder / "own.pem"))


@pytest.fixture
def start_http_server(tmp_path_factory):
    """Start another server, with TLS if given the `certificate` fixture."""

    def start(certificate=None):
        tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if tls:
            tls.load_cert_chain(certificate.key_and_chain)
        return servers.enter_context(in_thread(WebServer(tmp_path_factory.mktemp("web"), tls)))

    with ExitStack() as servers:
        yield start


@pytest.fixture
def http_server(start_http_server):
    return start_http_server()
