import json
import os
from pathlib import Path

import pytest

import dataloader
from dataloader.errors import ConfigError, JobLockedError, LoadError
from dataloader.handler import BadDataError, CheckType, Handler, PublishType, handle
from tests.handler.drops import PDF, drop, failure, reasons, tree

STEPS = "initialise resolve preprocess check process publish postprocess notify"


class Survey(dataloader.Handler):
    arguments = ({"name": "year", "type": "int", "required": True},)
    exclude_regex = r".*\.bak$"

    def preprocess(self):
        self.file_collection["draft.pdf"].check_type = CheckType.NONEMPTY_CHECK
        self.file_collection["draft.pdf"].publish_type = PublishType.ARCHIVE_ONLY

    def process(self):
        index = self.scratch / "index.txt"
        index.write_text(" ".join(file.name for file in self.file_collection.selected))
        self.file_collection.add(index, publish_type=PublishType.UPLOAD_ONLY)
        self.file_collection.add_deletion("stale.txt")

    def postprocess(self):
        self.live = sorted(name for name in tree("public") if not name.startswith("."))

    def dest_path(self, file):
        return f"{self.year}/{file.name}"


def test_a_subclass_can_be_inspected_before_and_after(write):
    write("public/stale.txt", "old")
    name = drop({"a.txt": "A", "draft.pdf": "D", "a.bak": "B"})
    handler = Survey(name, upload_to="public", archive_to="archive", year="2024")
    assert (handler.year, handler.upload_to, len(handler.file_collection)) == (2024, "public", 0)
    with pytest.raises(AttributeError, match="read-only"):
        handler.year = 2025

    report = handler.run()

    assert handler.steps_done == STEPS.split()
    assert handler.live == ["2024/a.txt", "2024/index.txt"]
    assert tree("public") == {"2024/a.txt": "A", "2024/index.txt": "a.txt draft.pdf"}
    assert tree("archive") == {"2024/a.txt": "A", "2024/draft.pdf": "D"}
    assert handler.file_collection["a.txt"].publish_type is PublishType.ARCHIVE_UPLOAD
    assert [file.name for file in handler.file_collection if not file.is_published] == ["a.bak"]
    assert (report.read, report.delivered, report.deleted, report.dropped) == (5, 3, 1, 1)
    assert not handler.scratch.exists()
    with pytest.raises(LoadError, match="runs once"):
        handler.run()


def test_the_order_is_fixed(write):
    with pytest.raises(ConfigError, match="defines publish, which is fixed"):
        type("Eager", (Handler,), {"publish": lambda self: None})
    late = type("Late", (Handler,), {"postprocess": lambda self: self.file_collection.add("a")})
    with pytest.raises(LoadError, match="after the publish step"):
        late(write("a.txt", "A"), upload_to="public").run()


def test_a_file_that_process_adds_is_checked(write):
    class Adding(Handler):
        def process(self):
            self.file_collection.add(write("made.png", "text"))

    with pytest.raises(BadDataError, match=r"made\.png: it is not a PNG file"):
        Adding(write("a.txt", "A"), upload_to="public").run()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upload_to": None}, "Say where files go"),
        ({"uplaod_to": "x"}, "Did you mean 'upload_to'"),
        ({"archive_to": "./public/"}, "the same place"),
        ({"upload_to": "https://127.0.0.1/x"}, "Give a folder, or an s3:// or sftp://"),
        ({"include_regex": "*.csv"}, "For the wildcard *"),
        ({"addition_type": "delete_only"}, "takes one of"),
        ({"addition_type": "archive_only"}, "needs --archive-to"),
        ({"archive_input_file": True}, "needs --archive-to"),
        ({"notify_owner": "nosuch://x"}, "not one that apprise can use"),
        ({"handler": "none.py"}, "There is no file"),
        ({"harvest": ["x"]}, "holds settings under names"),
        ({"harvest": {"h": {"command": "true {file}"}}}, "as a list"),
        ({"harvest": {"h": {"command": ["sh", "-c", "cat {file}"]}}}, "whole arguments"),
        ({"harvest": {"h": {"command": ["no-such-program"]}}}, "not a program here"),
        ({"harvest": {"h": {"load": {"table": "t"}}}}, "rows of earlier drops"),
        ({"harvest": {"h": {"load": {"token": "${NOT_SET_HERE}"}}}}, "which is not set"),
        ({"harvest": {"h": {"load": {"map_idd": "a"}}}}, "Did you mean 'map_id'"),
    ],
)
def test_wrong_options_write_nothing(write, options, message):
    error = failure(write("a.csv", "a\n1\n"), ConfigError, **options)
    assert message in str(error)
    assert error.report.exit_code == 2
    assert not Path("public").exists()


def test_destinations_can_be_restricted_and_never_replace_a_folder(write):
    write("public/site/a/old.txt", "old"), write("public/site/b", "old")
    name = drop({"site/a": "1", "site/b/c": "2", "other/d": "3", "site/e": "4"})
    found = reasons(failure(name, allowed_dest_path_regex="site/"))
    assert list(found) == ["site/a", "site/b/c", "other/d"]
    assert tree("public") == {"site/a/old.txt": "old", "site/b": "old"}


def test_the_command_with_a_handler_and_a_config_file(cli, write):
    script = """
from dataloader import Handler

class ByStation(Handler):
    arguments = [{"name": "station"}]

    def dest_path(self, file):
        print("chatter")
        return f"{self.station}/{file.name}"
"""
    write("etc/mine.py", script)
    write("etc/h.yaml", "handler: mine.py\nupload-to: public\nstation: 0420\n")
    write("etc/public/0420/a.pdf", "old")

    result = cli("handle", write("a.pdf", PDF), "--config", "etc/h.yaml", "--json")

    assert Path("etc/public/0420/a.pdf").read_bytes() == PDF
    assert result.json["files"] == [
        {
            "file": "a.pdf",
            "check": "passed",
            "reason": "",
            "action": "upload_only",
            "dest_path": "0420/a.pdf",
            "overwrite": True,
            "published": True,
        }
    ]
    assert "a.pdf: 1 found, 1 published in" in result.err
    (job,) = cli("status", "--json").json["jobs"]
    assert (job["name"], job["status"]) == ("ByStation", "success")


def test_the_config_file_can_name_the_state_folder(cli, write, monkeypatch, tmp_path):
    monkeypatch.delenv("DATALOADER_META_DB_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    config = write("h.yaml", "{meta_db_dir: state, archive_to: kept, archive_input_file: true}")
    cli("handle", write("a.txt", "A"), "--config", config)
    assert sorted(os.listdir()) == ["a.txt", "h.yaml", "kept", "state"]
    assert tree("kept") == {"a.txt": "A"}


def test_the_command_reports_failures(cli, write):
    result = cli("handle", drop({"a.pdf": "x", "b": ""}), "--upload-to", "p", "--json", code=1)
    assert "a.pdf: it is not a PDF file" in result.err
    assert [row["check"] for row in result.json["files"]] == ["failed", "failed"]
    assert cli("handle", "--upload-to", "p", "--json", code=2).json["status"] == "failed"
    assert "There is no file" in cli("handle", "none", "--upload-to", "p", code=2).err


def test_a_dry_run_shows_the_plan_and_writes_nothing(cli, write, smtp_server):
    write("public/a.txt", "old")
    flags = ("--upload-to", "public", "--notify-success", smtp_server.url("ann"), "--dry-run")
    result = cli("handle", drop({"a.txt": "new"}), *flags)
    assert result.out.split("\n")[1].split() == ["a.txt", "passed", "upload_only", "a.txt", "yes"]
    assert tree("public") == {"a.txt": "old"}
    assert sorted(os.listdir()) == ["drop.zip", "public"]
    assert smtp_server.messages == []


def test_changed_only_skips_just_a_repeat_of_the_last_run(write):
    def status(content, **options):
        name = write("a.txt", content)
        return handle(name, upload_to="public", changed_only=True, **options).status

    assert [status(one) for one in "AAABA"] == ["success", "unchanged", "unchanged"] + [
        "success"
    ] * 2
    assert status("A", archive_to="archive") == "success"


def test_changed_only_sees_a_change_to_a_harvest_or_to_the_handler(write):
    code = "import dataloader\nclass Own(dataloader.Handler): arguments = [{'name': 'year'}]\n"
    name = write("a.txt", "A")
    options = {"upload_to": "public", "changed_only": True, "handler": write("own.py", code)}

    def statuses(**changes):
        options.update(changes)
        return [handle(name, **options).status for _ in range(2)]

    assert statuses(year="2024", harvest={"h": {"command": ["true"]}}) == ["success", "unchanged"]
    assert statuses(year="2025") == ["success", "unchanged"]
    assert statuses(harvest={"h": {"command": ["true", "{file}"]}}) == ["success", "unchanged"]
    write("own.py", code + "# edited\n")
    assert statuses() == ["success", "unchanged"]


def test_nobody_is_told_that_a_skipped_input_was_published(write, smtp_server):
    options = {"upload_to": "public", "notify_success": smtp_server.url("ann")}
    for _ in range(2):
        handle(write("a.txt", "A"), changed_only=True, **options)
    assert len(smtp_server.messages) == 1


def test_one_run_at_a_time_publishes_to_a_place(write):
    class Nested(Handler):
        def process(self):
            self.second = failure("a.txt", JobLockedError)

    handler = Nested(write("a.txt", "A"), upload_to="public/")
    handler.run()
    assert handler.second.exit_code == 75


@pytest.mark.parametrize(
    ("content", "error", "options", "told"),
    [
        ("A", None, {}, {"all": "Published"}),
        ("A", None, {"notify_owner_success": True}, {"all": "Published", "owner": "Published"}),
        ("", None, {}, {"sender": "Refused"}),
        ("", None, {"notify_owner_error": True}, {"sender": "Refused", "owner": "Refused"}),
        ("A", None, {"allowed_regex": "b"}, {"sender": "Refused"}),
        ("A", BadDataError("No site."), {}, {"sender": "Refused"}),
        ("A", KeyError("site"), {}, {"owner": "System fault"}),
    ],
)
def test_who_is_told(write, smtp_server, content, error, options, told):
    class Failing(Handler):
        notify_success = smtp_server.url("all")
        notify_error = smtp_server.url("sender")
        notify_owner = smtp_server.url("owner")

        def process(self):
            if error:
                raise error

    handler = Failing(write("a.txt", content), upload_to="public", **options)
    try:
        handler.run()
    except LoadError as caught:
        assert handler.error is caught

    mails = {mail.recipients[0].partition("@")[0]: mail for mail in smtp_server.messages}
    assert {who: mail["Subject"] for who, mail in mails.items()} == {
        who: f"{subject}: a.txt" for who, subject in told.items()
    }
    has_trace = any(
        "Traceback" in str(part.get_payload(decode=True))
        for mail in mails.values()
        for part in mail.walk()
    )
    assert has_trace == isinstance(error, KeyError)
    assert "127.0.0.1" not in json.dumps(handler.report.details)
