import json
import os
import signal
from pathlib import Path

import pytest

from dataloader.errors import ConfigError
from dataloader.handler import watch
from dataloader.handler.options import Watching
from dataloader.handler.watch import Watcher
from tests.handler.drops import drop, tree

WATCH = ("handle", "--watch", "in", "--upload-to", "public", "--settle", "0.1")
SWALLOWING_HANDLER = """
import pathlib, time
from dataloader import Handler

class Swallowing(Handler):
    def preprocess(self):
        try:
            pathlib.Path("working").touch()
            time.sleep(60)
        except:
            pass
"""


def test_files_are_taken_and_put_away_until_the_watch_is_stopped(cli, write, wait_until):
    write("in/early.txt", "E"), write("in/.hidden", "H"), write("in/big.txt.part", "P")
    os.symlink(os.path.abspath(write("private.txt", "X")), "in/link.txt")
    process = cli.start(*WATCH, "--json")
    try:
        wait_until(Path("in/done/early.txt").exists)
        for count in (2, 4):
            os.rename(write("bad.pdf", "text"), "in/bad.pdf")
            wait_until(lambda count=count: len(os.listdir("in/error")) == count)
        os.rename("in/big.txt.part", "in/big.txt")
        wait_until(Path("in/done/big.txt").exists)
        process.send_signal(signal.SIGTERM)
        out, err = process.communicate(timeout=60)
    finally:
        process.kill()

    assert process.returncode == 0, err
    assert tree("public") == {"early.txt": "E", "big.txt": "P"}
    assert sorted(os.listdir("in")) == [".hidden", "done", "error", "link.txt"]
    assert Path("in/error/bad.pdf").read_text() == "text"
    report = json.loads(Path("in/error/bad.pdf.report.json").read_text())
    assert "not a PDF" in report["files"][0]["reason"]
    assert [json.loads(line)["status"] for line in out.splitlines()][:3] == [
        "success",
        "failed",
        "failed",
    ]


def test_a_stop_while_a_report_is_printed_is_a_clean_end(cli):
    os.mkdir("in")
    drop({f"{number}.txt": "A" for number in range(1000)}, "in/a.zip")
    with cli.start(*WATCH, "--json") as process:
        # The report is larger than the pipe, so the command is still printing it.
        assert process.stdout.read(1)
        process.send_signal(signal.SIGTERM)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 0, err
    assert os.listdir("in/done") == ["a.zip"]


def test_a_hook_that_swallows_the_stop_publishes_nothing(cli, write, wait_until):
    write("in/a.txt", "A")
    process = cli.start(*WATCH, "--handler", write("swallowing.py", SWALLOWING_HANDLER))
    try:
        wait_until(Path("working").exists)
        process.send_signal(signal.SIGTERM)
        _, err = process.communicate(timeout=60)
    finally:
        process.kill()
    assert b"Stopped by SIGTERM" in err
    assert tree("in") == {"a.txt": "A", "done": None, "error": None}
    assert not tree("public")


def test_a_file_is_left_while_it_grows(write, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += 1
            if self.now % 4 == 0 and self.now <= 12:
                with open("in/a.txt", "a") as file:
                    file.write("+")

    write("in/a.txt", "A")
    monkeypatch.setattr(watch, "time", Clock())
    reports = list(Watcher(Watching(watch="in", once=True), {"upload_to": "public"}).reports())
    assert len(reports) == 1
    assert tree("public") == {"a.txt": "A+++"}


def test_a_version_that_arrives_during_a_run_gets_its_own_turn(write):
    write("in/a.txt", "1")
    script = "test -e again || { touch again; printf 2 > in/a.txt; }"
    options = {"upload_to": "public", "harvest": {"h": {"command": ["sh", "-c", script]}}}
    assert len(list(Watcher(Watching(watch="in", settle=0, once=True), options).reports())) == 2
    assert tree("public") == tree("in/done") == {"a.txt": "2"}


def test_once_ends_with_the_code_of_a_failure(cli, write):
    write("in/a.txt", "A"), write("in/b.txt", "")
    cli(*WATCH, "--once", "--dry-run", code=1)
    assert tree("in") == {"a.txt": "A", "b.txt": ""}
    cli(*WATCH, "--once", "--error-folder", "refused", code=1)
    assert sorted(os.listdir("refused")) == ["b.txt", "b.txt.report.json"]


@pytest.mark.parametrize(
    "flags", [("--include-regex", "("), ("--upload-to", "in"), ("--watch", "none"), ("a.txt",)]
)
def test_wrong_options_stop_the_watch_before_it_moves_anything(cli, write, flags):
    write("in/a.txt", "A")
    cli(*WATCH, "--once", *flags, code=2)
    assert tree("in") == {"a.txt": "A"}


def test_the_config_file_can_hold_the_watch_and_still_serves_one_file(cli, write):
    write("etc/in/a.txt", "A")
    config = "{watch: in, settle: 0, once: true, done_folder: over, upload_to: public}"
    cli("handle", "--config", write("etc/h.yaml", config))
    cli("handle", write("b.txt", "B"), "--config", "etc/h.yaml")
    assert tree("etc/public") == {"a.txt": "A", "b.txt": "B"}
    assert tree("etc/over") == {"a.txt": "A"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"harvest": {"h": {"load": {"map_titel": "a"}}}}, "Did you mean 'map_title'"),
        ({"harvest": {"h": {"load": {"destination": "sqlite:///a.db"}}}}, "--table"),
        ({"harvest": {"h": {"load": {"destination": "all.csv"}}}}, "with each drop"),
        ({"harvest": {"h": {"load": {"facets_file": "gone.json"}}}}, "gone.json"),
        ({"facets_file": "gone.json"}, "gone.json"),
        ({"upload_to": "data@127.0.0.1:/srv/public"}, "sftp://"),
        ({"upload_to": "s3:/bucket"}, "s3://"),
        ({"upload_to": "in/a.csv"}, "not a folder"),
    ],
)
def test_a_wrong_setting_does_not_wait_for_a_file_to_fail(write, options, message):
    write("in/a.csv", "a\n1\n")
    with pytest.raises(ConfigError, match=message):
        Watcher(Watching(watch="in"), {"upload_to": "public", **options})
