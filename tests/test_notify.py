import json
import sys

import pytest

import dataloader
from dataloader.errors import ConfigError, LoadError
from dataloader.notify import MAX_ROWS, check_urls, notify, notify_of_load
from dataloader.run.report import Report
from tests.servers._programs import free_port


@pytest.fixture
def webhook(http_server):
    def receive(request):
        received.append(json.loads(request.rfile.read(int(request.headers["Content-Length"]))))
        request.answer(200)

    received = []
    http_server.routes["/hook"] = receive
    return f"json://127.0.0.1:{http_server.server_port}/hook", received


@pytest.mark.parametrize(
    ("when", "told"),
    [
        ("failure", ["failed"]),
        ("problem", ["finished with rejected rows", "failed"]),
        ("always", ["succeeded", "finished with rejected rows", "failed"]),
    ],
)
def test_a_load_tells_the_results_asked_for(write, smtp_server, when, told):
    options = {"notify": smtp_server.url("ann"), "notify_on": when, "source_name": "orders"}
    dataloader.load(source_file=write("good.csv", "a,b\n1,2\n"), **options)
    dataloader.load(source_file=write("bad.csv", "a,b\n1,2\n3,4,5\n6,7\n"), **options)
    with pytest.raises(LoadError):
        dataloader.load(source_file="bad.csv", max_rejects=0, **options)

    mails = smtp_server.to("ann")
    assert [mail["Subject"] for mail in mails] == [f"dataloader: orders {one}" for one in told]
    assert "bad.csv, line 3" in mails[-1].html


def test_a_locked_job_is_no_failure(smtp_server):
    notify_of_load(Report(status="locked"), [smtp_server.url("ann")], "problem")
    assert smtp_server.messages == []


def test_a_failed_send_changes_nothing_and_shows_no_secret(cli, write, webhook):
    url, received = webhook
    dead = f"json://ann:made-up-word@127.0.0.1:{free_port()}/made-up-path"
    flags = ("--notify", dead, "--notify", url, "--notify-on", "always", "--json", "-vv")
    result = cli("--source-file", write("a.csv", "a\n1\n"), *flags)

    assert result.json["status"] == "success"
    assert "Cannot notify by JSON" in result.err
    assert "made-up" not in result.err + result.out
    assert received[0]["type"] == "success"
    assert "1 delivered" in received[0]["message"]


@pytest.mark.parametrize("url", ["nosuch://made-up-token", "made-up-token", "json://"])
def test_an_unusable_url_is_refused_and_not_shown(url, caplog, capfd):
    with pytest.raises(ConfigError, match="URL 1 of 1") as caught:
        check_urls([url])
    assert "made-up" not in f"{caught.value}{caplog.text}{capfd.readouterr()}"


def test_a_missing_extra_gives_its_install_command(monkeypatch, write):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[notify\]'"):
        dataloader.load(source_file=write("a.csv", "a\n1\n"), notify="json://127.0.0.1")


def test_text_stays_text_in_mail_and_chat(smtp_server, webhook):
    url, received = webhook
    table = [{"file": "<img src=x>\n@everyone <!channel>", "reason": "a & b"}]
    assert notify([smtp_server.url("ann"), url], "Hi\r\nBcc: x", "<b>hi</b>", table=table)

    (mail,) = smtp_server.messages
    assert (mail["Subject"], mail["Bcc"]) == ("Hi\\r\\nBcc: x", None)
    assert "<td>&lt;img src=x&gt;\\n@everyone" in mail.html
    assert "<b>" not in mail.html
    assert received[0]["message"].replace("\u200b", "_").split("\n") == [
        "<b>hi</b>",
        "<img src=x>\\n@_everyone <_!channel> | a & b",
    ]


def test_a_long_table_is_cut_and_says_so(smtp_server):
    notify([smtp_server.url("ann")], "Hi", "Files", table=[{"n": n} for n in range(5000)])
    assert smtp_server.messages[0].html.count("<td>") == MAX_ROWS
    assert "first 100 of 5,000" in smtp_server.messages[0].html
