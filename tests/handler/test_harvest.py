import html
import json
import os
import sys
from pathlib import Path

import pytest

from dataloader.errors import ConfigError, LoadError
from dataloader.handler import BadDataError, Handler, handle
from tests.handler.drops import PDF, drop, failure, query, reasons, tree

RECORD = "import json, sys; print(json.dumps(sys.argv[1:]), file=open('calls', 'a'))"
NAMES = [
    "two words.txt",
    'it\'s "quoted".txt',
    "$(touch made) `touch made`;.txt",
    "line\nBcc: break.txt",
    "<img src=x onerror=alert(1)>.txt",
    "--help",
    "{files} *[a].txt",
]
DATABASE = "sqlite:///data.db"


def recording(*words):
    return [sys.executable, "-Sc", RECORD, *words]


def calls():
    return [json.loads(line) for line in Path("calls").read_text().splitlines()]


def loading(url=DATABASE, **options):
    return {"regex": r".*\.csv$", "load": {"destination": url, "table": "levels", **options}}


def test_a_bad_zip_is_refused_by_mail_and_the_mended_one_goes_everywhere(
    cli, write, smtp_server, postgres_url
):
    write("etc/rules.json", '{"level": {"data_type": "int"}}')
    config = rf"""
archive_input_file: true
notify_success: {smtp_server.url("all")}
notify_error: {smtp_server.url("sender")}
harvest:
  levels:
    regex: .*\.csv$
    load:
      destination: ${{LEVELS_URL}}
      table: levels
      key: no
      facets_file: rules.json
"""
    files = {"a.csv": "no,level\na,1\n", "x/b.csv": "no,level\nb,2\n", "x/map.pdf": "<html>"}
    command = ("handle", "drop.zip", "--upload-to", "public", "--archive-to", "archive")
    command += ("--config", write("etc/h.yaml", config))

    drop(files)
    assert "x/map.pdf" in cli(*command, code=1, env={"LEVELS_URL": postgres_url}).err
    assert sorted(os.listdir()) == ["drop.zip", "etc", "meta"]
    assert query(postgres_url, "SELECT to_regclass('levels')") == [(None,)]
    (mail,) = smtp_server.messages
    assert mail.recipients == ["sender@example.test"]
    assert "<td>x/map.pdf</td><td>failed</td><td>it is not a PDF file" in mail.html

    files["x/map.pdf"] = PDF.decode()
    drop(files)
    cli(*command, env={"LEVELS_URL": postgres_url})
    assert Path("archive/drop.zip").read_bytes() == Path("drop.zip").read_bytes()
    os.remove("archive/drop.zip")
    assert tree("public") == tree("archive") == files
    assert query(postgres_url, "SELECT * FROM levels ORDER BY 1") == [("a", 1), ("b", 2)]
    assert smtp_server.to("all")[0]["Subject"] == "Published: drop.zip"
    stored = b"".join(path.read_bytes() for path in Path("meta").rglob("*") if path.is_file())
    assert b"pg-s3cret-word" not in stored


def test_rows_that_a_harvest_would_reject_are_found_with_the_other_faults():
    files = {"good.csv": "a,b\n1,2\n", "bad.csv": "a,b\n3,4\n5,6,7\n8,9\n", "c.csv": "x,b\n1,2\n"}
    harvest = {"levels": loading(key="a")}
    found = reasons(failure(drop({**files, "d.png": "?"}), BadDataError, harvest=harvest))
    assert list(found) == ["bad.csv", "c.csv", "d.png"]
    assert "line 3" in found["bad.csv"]
    assert sorted(os.listdir()) == ["drop.zip", "meta"]


@pytest.mark.parametrize("how", [{"mode": "append"}, {"mode": "replace"}])
def test_rows_that_only_the_database_refuses_undo_the_upload(write, postgres_url, how):
    query(postgres_url, "CREATE TABLE levels (level int CHECK (level < 9))")
    harvest = {"levels": loading(postgres_url, **how)}
    handle(write("a.csv", "level\n1\n"), upload_to="public", harvest=harvest)

    error = failure(write("a.csv", "level\n2\n99\n3\n"), BadDataError, harvest=harvest)

    assert "a.csv, line 3" in str(error)
    assert tree("public") == {"a.csv": "level\n1\n"}
    assert query(postgres_url, "SELECT * FROM levels") == [(1,)]


def test_a_database_that_is_down_is_not_the_senders_fault(write, postgres_url):
    harvest = {"levels": loading(f"{postgres_url}_gone", key="a")}
    assert not isinstance(failure(write("a.csv", "a\n1\n"), harvest=harvest), BadDataError)
    assert not Path("public").exists()


@pytest.mark.parametrize(
    "where",
    [
        "dataloader.mapping.mapper.Mapper.bind",
        "dataloader_sources.csv.CsvSource.getSchema",
        "dataloader.destinations.sql.SqlDestination.commit",
    ],
)
def test_a_crash_of_the_load_is_not_the_senders_fault(write, monkeypatch, where):
    monkeypatch.setattr(where, lambda *args, **keywords: 1 / 0)
    harvest = {"levels": loading(key="a", max_rejects=1)}
    error = failure(write("a.csv", "a,b\n1,2\n3,4,5\n"), harvest=harvest)
    assert "ZeroDivisionError" in str(error)
    assert not isinstance(error, BadDataError)


def test_a_committed_load_is_named_and_a_retry_does_not_append_twice(write):
    harvest = {"levels": loading(mode="append"), "index": {"command": ["test", "-e", "mended"]}}
    name = write("a.csv", "a\n1\n1\n")

    error = failure(name, harvest=harvest)
    assert "What the harvest 'levels' did stays" in str(error)
    assert tree("public") == {}

    write("mended", "")
    handle(name, upload_to="public", harvest=harvest)
    assert query(DATABASE, "SELECT * FROM levels") == [("1",)] * 2
    handle(write("b.csv", "a\n1\n"), upload_to="public", harvest=harvest)
    assert query(DATABASE, "SELECT * FROM levels") == [("1",)] * 3


def test_names_stay_text_in_commands_and_mail(smtp_server):
    harvest = {"index": {"command": recording("{dest_path}", "{file}")}}
    people = {"notify_success": smtp_server.url("ann"), "notify_error": smtp_server.url("ann")}
    name = "<b>\nBcc: $(x).zip"
    failure(drop(dict.fromkeys(NAMES, ""), name), harvest=harvest, **people)
    handle(drop(dict.fromkeys(NAMES, "1"), name), upload_to="public", harvest=harvest, **people)

    assert tree("public") == dict.fromkeys(NAMES, "1")
    assert [dest for dest, _ in calls()] == [one.replace("--help", "./--help") for one in NAMES]
    assert [os.path.basename(file) for _, file in calls()] == NAMES
    assert not Path("made").exists()
    assert len(smtp_server.messages) == 2
    for mail in smtp_server.messages:
        assert mail["Subject"].endswith(": <b>\\nBcc: $(x).zip")
        assert (mail["Bcc"], mail.recipients) == (None, ["ann@example.test"])
        assert "<img" not in mail.html and "<b>" not in mail.html
        assert all(html.escape(one.replace("\n", "\\n")) in mail.html for one in NAMES)


def test_a_load_takes_names_that_look_like_wildcards():
    files = {"[a].csv": "a\n1\n", "a.csv": "a\n2\n", "*\n.csv": "a\n3\n"}
    handle(drop(files), harvest={"levels": loading(mode="replace")})
    assert query(DATABASE, "SELECT * FROM levels ORDER BY 1") == [("1",), ("2",), ("3",)]


def test_commands_get_slices_and_removals_come_first(write):
    index = {"command": recording("add", "{dest_paths}"), "slice_size": 2}
    lines = [f">f+++++++++ {write(name, '1')}" for name in "abc"] + ["*deleting   old"]
    name = write("a.rsync_manifest", "\n".join(lines))
    options = {"harvest": {"index": index}, "allow_delete_manifests": True}

    assert "cannot withdraw old" in str(failure(name, ConfigError, **options))
    index["remove"] = recording("drop", "{dest_path}")
    handle(name, upload_to="public", **options)
    assert calls() == [["drop", "old"], ["add", "a", "b"], ["add", "c"]]


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo no room >&2; exit 3", "ended with code 3. no room"), ("sleep 99", "took longer")],
)
def test_a_failing_command_undoes_the_upload(write, script, message):
    write("public/a.txt", "old")
    harvest = {
        "index": {"command": ["sh", "-c", script], "timeout": 0.2 if "sleep" in script else 99}
    }
    assert message in str(failure(write("a.txt", "new"), harvest=harvest))
    assert tree("public") == {"a.txt": "old"}


def test_a_file_that_nothing_takes_is_not_passed_over(write):
    harvest = {"levels": loading(key="a")}
    with pytest.raises(LoadError, match=r"a\.txt: no harvest takes it"):
        Handler(write("a.txt", "A"), harvest=harvest).run()
    assert "none matches" in str(failure("a.txt", harvest=harvest, addition_type="harvest_upload"))


@pytest.mark.parametrize("allowed", ["*.zip", ".tar,.zip", "tar ZIP"])
def test_an_ending_counts_however_it_is_spelled(allowed):
    name = drop({"x/A.CSV": "a\n1\n", "A.BAK": "old"}, "drop.ZIP")
    options = {"allowed_extensions": allowed, "exclude_regex": r".*\.bak$"}
    handle(name, upload_to="public", harvest={"levels": loading(key="a")}, **options)
    assert list(tree("public")) == ["x/A.CSV"]
    assert query(DATABASE, "SELECT * FROM levels") == [("1",)]


def test_one_harvest_takes_several_formats():
    harvest = {"levels": {"load": loading(key="a")["load"]}}
    handle(drop({"a.csv": "a\n1\n", "b.jsonl": '{"a": "2"}\n'}), harvest=harvest)
    assert query(DATABASE, "SELECT * FROM levels ORDER BY 1") == [("1",), ("2",)]


def test_a_config_file_names_places_and_people_by_variables(write, monkeypatch, smtp_server):
    config = write("etc/h.yaml", "upload_to: ${PLACE}/x\nnotify_success: ${WHO}")
    monkeypatch.setenv("PLACE", os.path.abspath("public"))
    with pytest.raises(ConfigError, match="WHO, which is not set"):
        handle(write("a.txt", "A"), config=config)
    monkeypatch.setenv("WHO", smtp_server.url("ann"))
    handle("a.txt", config=config)
    assert (tree("public"), len(smtp_server.to("ann"))) == ({"x/a.txt": "A"}, 1)


def test_a_hook_that_returns_no_path_is_named(write):
    class Forgetful(Handler):
        def dest_path(self, file):
            pass

    with pytest.raises(LoadError, match=r"dest_path\(\) must return a path for a\.txt"):
        Forgetful(write("a.txt", "A"), upload_to="public").run()


@pytest.mark.parametrize(
    ("file", "how"), [("all.csv", {"mode": "append"}), ("all.jsonl", {"changed_only": True})]
)
def test_a_file_can_gather_the_drops(write, file, how):
    harvest = {"levels": {"load": {"destination": file, **how}}}
    for name in ("first", "second"):
        handle(write(f"{name}.csv", f"a\n{name}\n"), harvest=harvest)
    assert "first" in Path(file).read_text() and "second" in Path(file).read_text()


def test_a_mended_drop_appends_only_its_changed_files(write):
    harvest = {"levels": loading(mode="append"), "index": {"command": ["test", "-e", "mended"]}}
    failure(drop({"a.csv": "a\n1\n", "b.csv": "a\n2\n"}), harvest=harvest)
    write("mended", "")
    for name, text in (("b.csv", "a\n3\n"), ("c.csv", "a\n1\n"), ("b.csv", "a\n3\n")):
        handle(drop({"a.csv": "a\n1\n", name: text}), harvest=harvest, upload_to="public")
    assert sorted(query(DATABASE, "SELECT * FROM levels")) == [("1",), ("1",), ("2",), ("3",)]


def test_a_file_that_was_withdrawn_is_appended_again(write):
    harvest = {"levels": {**loading(mode="append"), "remove": ["true"]}}
    options = {"upload_to": "public", "harvest": harvest, "allow_delete_manifests": True}
    for _ in range(3):
        handle(write("a.csv", "a\n1\n"), **options)
        assert query(DATABASE, "SELECT * FROM levels") == [("1",)]
        handle(write("a.delete_manifest", "a.csv"), **options)
        query(DATABASE, "DELETE FROM levels")


def test_rejects_that_a_harvest_lets_pass_are_told(write, smtp_server):
    harvest = {"levels": loading(key="a", max_rejects=1)}
    name = write("a.csv", "a,b\n1,2\n3,4,5\n6,7\n")
    report = handle(
        name, upload_to="public", harvest=harvest, notify_success=smtp_server.url("ann")
    )
    assert (report.status, report.exit_code, report.delivered) == ("rejected", 3, 1)
    [mail] = smtp_server.messages
    text = mail.get_body().get_content()
    assert "rejected 1 row" in text and "a.csv, line 3" in text and "scratch" not in text
