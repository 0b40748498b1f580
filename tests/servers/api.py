"""A JSON API on loopback that serves the same records under each kind of paging."""

import json
import random
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes
    time: float

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    body: object = b""
    status: int = 200
    headers: dict | None = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(parts.query))
        answer = self.server.answer(
            Call(self.command, parts.path, query, self.headers, sent, time.monotonic())
        )
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        self.send_response(answer.status)
        for name, value in (headers | (answer.headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Api(ThreadingHTTPServer):
    """`routes` maps a path to a function of the `Call` that returns a body or an `Answer`.

    `guard` sees each call first, and may answer in its place. `since=X` selects the records
    whose `updated` is after X.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.records = [{"id": number, "name": f"name {number}"} for number in range(1, 16)]
        self.page_size = 5
        self.calls = []
        self.guard = lambda call: None
        kinds = ("page", "offset", "cursor", "next_url", "link")
        self.routes = {f"/{kind.replace('_', '-')}": getattr(self, f"_{kind}") for kind in kinds}

    def be_flaky(self, seed):
        """Answer 429 or 503 at random, but never thrice in a row, which would take long."""
        chance, faults = random.Random(seed), []

        def guard(call):
            faults.append(faults[-2:] != [True, True] and chance.random() < 0.4)
            return Answer({}, chance.choice((429, 503))) if faults[-1] else None

        self.guard = guard
        return faults

    def answer(self, call):
        self.calls.append(call)
        route = self.routes.get(call.path, lambda call: Answer({"detail": "Not found"}, 404))
        answer = self.guard(call) or route(call)
        return answer if isinstance(answer, Answer) else Answer(answer)

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def _slice(self, call, start):
        """The records from `start` on, and where the next page starts, if there is one."""
        since = call.query.get("since")
        records = [one for one in self.records if one["updated"] > since] if since else self.records
        end = start + self.page_size
        return records[start:end], end if end < len(records) else None

    def _page(self, call):
        start = (int(call.query.get("page", 1)) - 1) * self.page_size
        return {"objects": self._slice(call, start)[0]}

    def _offset(self, call):
        return {"objects": self._slice(call, int(call.query.get("offset", 0)))[0]}

    def _cursor(self, call):
        objects, end = self._slice(call, int(call.query.get("cursor", "0").lstrip("a+/=")))
        return {"objects": objects, "meta": {"next_cursor": end and f"a+/={end}"}}

    def _next_url(self, call):
        objects, end = self._slice(call, int(call.query.get("from", 0)))
        return {"objects": objects, "next": end and self._address(call, end)}

    def _link(self, call):
        objects, end = self._slice(call, int(call.query.get("from", 0)))
        links = [f'<{self.url}/link>; rel="first"']
        links += [f'<{self._address(call, end)}>; rel="next"'] if end else []
        return Answer({"objects": objects}, headers={"Link": ", ".join(links)})

    def _address(self, call, start):
        return f"{self.url}{call.path}?{urlencode({**call.query, 'from': start})}"


def _serving():
    from tests.servers.http import in_thread

    with in_thread(Api()) as server:
        yield server


api = pytest.fixture(_serving, name="api")
other_api = pytest.fixture(_serving, name="other_api")
