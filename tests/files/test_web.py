import base64
import gzip
import json
import os
import pty
import signal
import stat
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest

import dataloader
from dataloader import LoadError
from dataloader.files import Downloads
from dataloader.files.http import HttpClient
from tests.files.loading import changes, failure, ids, table
from tests.servers.api import Answer


@pytest.fixture
def put(http_server):
    def put(name, content, age=3600):
        (http_server.root / name).write_bytes(content)
        os.utime(http_server.root / name, (time.time() - age,) * 2)
        return f"{http_server.url}/{name}"

    return put


def copies():
    return [path for path in Path("meta/cache").rglob("*.csv") if path.is_file()]


@pytest.mark.parametrize("etags", [True, False])
def test_only_a_changed_file_is_transferred_again(http_server, put, etags):
    http_server.sends_etags = etags
    url = put("a.csv", table(1))
    assert ids(url) == ids(url) == ["1"]
    assert len(http_server.downloads) == 1
    put("a.csv", table(2), age=7200)  # the same size, and older
    assert ids(url) == ["2"]
    assert len(http_server.downloads) == 2
    assert len(copies()) == 1


def test_two_edits_within_a_second_are_told_apart(http_server, put):
    http_server.sends_etags = False
    time.sleep(1 - time.time() % 1)
    assert ids(put("a.csv", table(1), age=0)) == ["1"]
    assert ids(put("a.csv", table(2), age=0)) == ["2"]


def test_a_file_without_time_or_etag_is_always_fetched(http_server):
    bodies = [table(2), table(1)]
    http_server.routes["/a.csv"] = lambda request: request.answer(200, bodies.pop())
    assert [ids(f"{http_server.url}/a.csv") for _ in range(2)] == [["1"], ["2"]]


@pytest.mark.parametrize(
    ("options", "transfers"), [({"refresh": True}, 2), ({"max_age": 0}, 2), ({"max_age": "1h"}, 1)]
)
def test_refresh_and_max_age(http_server, put, options, transfers):
    url = put("a.csv", table(1))
    changes(url)
    assert changes(url, **options).status == "unchanged"
    assert len(http_server.downloads) == transfers


@pytest.mark.parametrize("chunked", [False, True])
def test_a_broken_transfer_is_retried_and_never_kept(http_server, chunked):
    whole, breaks = table(1, 2), [True, True]

    def route(request):
        if not (breaks and breaks.pop()):
            return request.answer(200, whole)
        request.close_connection = True
        if chunked:
            start = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n11\r\n%s\r\n"
            return request.wfile.write(start % table(1))
        return request.answer(200, table(1), {"Content-Length": len(whole)})

    http_server.routes["/a.csv"] = route
    assert "/a.csv" in failure(f"{http_server.url}/a.csv", retry_seconds=0)
    assert not copies()
    assert ids(f"{http_server.url}/a.csv") == ["1", "2"]


def test_a_busy_server_is_waited_for_and_a_missing_file_is_named(http_server):
    answers = [(200, gzip.compress(table(1)), {"Content-Encoding": "gzip"}), (503,)]
    http_server.routes["/a.csv"] = lambda request: request.answer(*answers.pop())
    assert ids(f"{http_server.url}/a.csv") == ["1"]
    assert "/b.csv answered 404" in failure(f"{http_server.url}/b.csv")


@pytest.mark.parametrize("in_url", [False, True])
def test_credentials_go_only_to_their_host(http_server, start_http_server, in_url):
    other = start_http_server()
    (other.root / "c.csv").write_bytes(table(1))
    for path, to in (("/a.csv", "/b.csv"), ("/b.csv", f"{other.url}/c.csv")):
        http_server.routes[path] = lambda request, to=to: request.answer(302, b"", {"Location": to})
    url = f"{http_server.url}/a.csv".replace("://", "://ada:p%40ss%2F1@" if in_url else "://")
    login = {} if in_url else {"source_user": "ada", "source_password": "p@ss/1"}
    assert ids(url, source_header=["X-Key: made-up"], **login) == ["1"]

    def sent(server):
        return [(seen.headers["X-Key"], seen.headers["Authorization"]) for seen in server.requests]

    assert (
        sent(http_server) == [("made-up", f"Basic {base64.b64encode(b'ada:p@ss/1').decode()}")] * 2
    )
    assert sent(other) == [(None, None)]


def test_a_request_body_is_not_redirected_to_another_host(http_server, start_http_server):
    other = start_http_server()
    http_server.routes["/"] = lambda request: request.answer(307, b"", {"Location": other.url})
    with HttpClient(http_server.url) as client, pytest.raises(LoadError, match="another host"):
        client.call("POST", http_server.url, data={"client_secret": "made-up"})
    assert not other.requests


def test_credentials_for_two_hosts_are_refused(put, start_http_server):
    other = start_http_server()
    urls = [put("a.csv", table(1)), f"{other.url}/b.csv"]
    assert "second host" in failure(urls, 2, source_header="X-Key: made-up")
    assert not other.requests


def test_another_key_is_not_given_the_first_one_s_copy(http_server):
    headers = {"Last-Modified": formatdate(0, usegmt=True)}
    http_server.routes["/a.csv"] = lambda r: r.answer(200, table(r.headers["X-Key"][-1]), headers)
    for account in "12":
        assert ids(f"{http_server.url}/a.csv", source_header=f"X-Key: key-{account}") == [account]


def test_addresses_that_differ_only_in_a_secret_are_not_merged(put):
    url = put("a.csv", table(1))
    assert "both known as" in failure([f"{url}?key=first-1", f"{url}?key=second-2"], 2)


@pytest.mark.parametrize("name", ["a.csv", "missing.csv"])
def test_no_secret_is_shown_or_stored(cli, http_server, put, name):
    put("a.csv", table(1) + b"2,too,long\n")
    url = f"{http_server.url}/{name}?api_key=hush-1".replace("://", "://ada:hush-2@")
    result = cli(
        "--source-file", url, "--source-header", "X-Key: hush-3", "-vv", "--json", code=None
    )
    assert result.code == (3 if name == "a.csv" else 1)
    assert "hush-" not in result.out + result.err
    stored = [path for path in Path("meta").rglob("*") if path.is_file()]
    assert not [path for path in stored if b"hush-" in path.read_bytes()]
    assert not [p for p in Path("meta/cache").rglob("*") if stat.S_IMODE(p.stat().st_mode) & 0o77]


def test_a_header_stays_one_header(put):
    url = put("a.csv", table(1))
    assert "'Name: value'" in failure(url, 2, source_header="A: b\r\nC: d")


def test_the_certificate_is_checked(start_http_server, certificate, monkeypatch):
    server = start_http_server(certificate)
    (server.root / "a.csv").write_bytes(table(1))
    assert "REQUESTS_CA_BUNDLE" in failure(f"{server.url}/a.csv")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificate.issuer)
    assert ids(f"{server.url}/a.csv") == ["1"]


@pytest.mark.parametrize("options", [{}, {"changed_only": True}])
def test_files_download_side_by_side_and_load_in_order(http_server, options):
    together = threading.Barrier(3, timeout=30)
    for id in range(3):
        http_server.routes[f"/{id}.csv"] = lambda r, id=id: (
            together.wait(),
            r.answer(200, table(id)),
        )
    urls = [f"{http_server.url}/{id}.csv" for id in (2, 0, 1)]
    assert ids(urls, retry_seconds=0, **options) == ["2", "0", "1"]


def test_jobs_that_want_one_file_at_once_download_it_once(http_server, put):
    url = put("a.csv", table(1))

    def fetch(_):
        with Downloads("meta") as downloads:
            return downloads.fetch(url)[0].read_bytes()

    with ThreadPoolExecutor(4) as jobs:
        assert set(jobs.map(fetch, range(4))) == {table(1)}
    assert len(http_server.downloads) == 1


def test_a_job_keeps_its_copy_when_another_replaces_it(put):
    with Downloads("meta") as first:
        (file,) = first.find(put("a.csv", table(1)))
        file.checksum()
        assert ids(put("a.csv", table(2))) == ["2"]
        with file.open() as opened:
            assert opened.stream.read() == table(1)


@pytest.mark.parametrize("damage", ["body", "record", "format"])
def test_a_damaged_or_foreign_copy_is_fetched_again(http_server, put, damage):
    url = put("a.csv", table(1))
    ids(url)
    (copy,) = copies()
    record = copy.with_name(".record.json")
    newer = json.dumps({**json.loads(record.read_text()), "format": 99})
    (copy if damage == "body" else record).write_text(newer if damage == "format" else "{")
    assert ids(url) == ["1"]
    assert len(http_server.downloads) == 2


def test_unused_copies_and_the_leavings_of_killed_runs_are_removed(put, write):
    ids(put("old.csv", table(1)))
    write("meta/cache/runs/killed/half.csv", "id,")
    for path in Path("meta/cache").rglob("*"):
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    ids(put("new.csv", table(2)))
    assert [path.name for path in copies()] == ["new.csv"]


def test_a_dry_run_keeps_no_copy(put):
    assert dataloader.load(source_file=put("a.csv", table(1)), dry_run=True).read == 1
    assert not Path("meta/cache").exists()


def test_scraping_a_page_and_fetching_its_files(http_server, put, start_http_server, write):
    other = start_http_server()
    (other.root / "c.csv").write_bytes(table(3))
    put("a b.csv", table(1))
    links = ("a%20b.csv", "a%20b.csv#top", "../", "x.pdf", "file:///x.csv", f"{other.url}/c.csv")
    page = put("list.html", "".join(f'<A href="{link}">' for link in links).encode())
    with Downloads("meta", source_header={"X-Key": "made-up"}, max_age="7d") as downloads:
        urls = downloads.links(page, "*.csv")
        paths = downloads.fetch(*urls, write("local.csv", table(4)))
    assert urls == [f"{http_server.url}/a%20b.csv", f"{other.url}/c.csv"]
    assert [path.read_bytes() for path in paths] == [table(1), table(3), table(4)]
    assert {seen.headers["X-Key"] for seen in http_server.requests} == {"made-up"}
    assert other.requests[0].headers["X-Key"] is None


def test_progress_shows_on_a_terminal(put, monkeypatch):
    ours, theirs = pty.openpty()
    with open(theirs, "w") as terminal, open(ours, "rb", buffering=0) as screen:
        termios.tcsetwinsize(theirs, (24, 80))
        monkeypatch.setattr("sys.stderr", terminal)
        with Downloads("meta") as downloads:
            downloads.fetch(put("a.csv", table(1)))
        assert b"Downloading" in screen.read(4096)


def test_stopping_does_not_wait_for_a_silent_server(cli, http_server, wait_until):
    released = threading.Event()
    http_server.routes["/a.csv"] = lambda request: released.wait(60)
    process = cli.start("--source-file", f"{http_server.url}/a.csv")
    wait_until(lambda: http_server.requests)
    process.send_signal(signal.SIGTERM)
    _, message = process.communicate(timeout=30)
    released.set()
    assert process.returncode != 0
    assert b"Traceback" not in message


def test_a_refusal_quotes_the_server_but_not_the_key(http_server):
    http_server.routes["/a.csv"] = lambda asked: asked.answer(400, b"north is shut to sesame")
    headers = ["X-Region: north", "X-Key: sesame"]
    said = failure(f"{http_server.url}/a.csv", source_header=headers)
    assert said.endswith("It said: north is shut to ***")


def test_a_cut_file_that_is_sent_as_gzip_is_refused(api):
    cut = gzip.compress(table(*range(5000)))[:-500]
    api.routes["/a.csv"] = lambda call: Answer(cut, 200, {"Content-Encoding": "gzip"})
    assert "truncated or damaged" in failure(f"{api.url}/a.csv")
    cut = gzip.compress(table(*range(5000))) + b"\n"
    assert len(ids(f"{api.url}/a.csv")) == 5000


@pytest.mark.parametrize("etag", [{}, {"ETag": '"of size and time"'}])
def test_a_redirect_that_leads_to_a_twin_is_followed(http_server, etag):
    def file(number):
        headers = {"Last-Modified": formatdate(10**9, usegmt=True), **etag}
        return lambda request: (
            request.answer(304, b"", headers)
            if request.headers.get("If-None-Match")
            else request.answer(200, table(number), headers)
        )

    for number in (1, 2, 2):
        to = {"Location": f"/{number}.csv"}
        http_server.routes[to["Location"]] = file(number)
        http_server.routes["/latest.csv"] = lambda request, to=to: request.answer(302, b"", to)
        assert ids(f"{http_server.url}/latest.csv") == [str(number)]
