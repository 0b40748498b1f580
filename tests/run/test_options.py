import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import dataloader
from dataloader.options.declaring import seconds
from dataloader.options.secrets import redact

PLUGIN = """
from squirro.dataloader.data_source import DataSource

class Echo(DataSource):
    def __init__(self): print("noise")
    def getJobId(self): return "constant"
    def getSchema(self): return ["id", "title"]
    def getArguments(self):
        return [
            {"name": "account", "help": "100% yours", "required": True, "default": "main"},
            {"name": "limit", "type": "int", "display_label": None},
            {"name": "api-key"},
        ]
    def getDataBatch(self, size):
        print("noise")
        if self.args.account == "broken":
            raise RuntimeError(f"refused {self.args.api_key}")
        yield [{"id": n, "title": f"{self.args.account} {self.args.limit}"} for n in range(3)]
"""
MAPPED = ["--map-id", "id", "--map-title", "title"]


def test_flags_beat_variables_and_those_the_config_file(cli, write):
    write("job/in.csv", "no,a,b,c\n1,A,B,C\n")
    write("job/load.yaml", "source-file: in.csv\nmap_id: no\nmap_title: a\ndestination: '-'\n")
    config = ["--config", "job/load.yaml"]
    variable = {"DATALOADER_MAP_TITLE": "b"}
    assert cli(*config).items == [{"id": "1", "title": "A"}]
    assert cli(*config, env=variable).items[0]["title"] == "B"
    assert cli(*config, "--map-title", "c", env=variable).items[0]["title"] == "C"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("map_idd: id", "Did you mean 'map_id'"),
        ("a: 1\ntoken: @hush-hush", "line 2"),
        ("token: a{%hush", "line 1: .* start a template"),
        ("- a", "by name"),
    ],
)
def test_a_wrong_config_file_is_explained(write, text, words):
    with pytest.raises(dataloader.ConfigError, match=words) as failure:
        dataloader.load(source_type="csv", config=write("load.yaml", text))
    assert "hush" not in str(failure.value)


def test_a_plugin_s_flags_show_in_the_help_and_win_over_ours(cli, write):
    script = ["--source-script", write("echo.py", PLUGIN)]
    assert "100% yours" in cli(*script, "--help").out
    items = cli(*script, *MAPPED, "--limit", 1, "--destination", "-").items
    assert [item["title"] for item in items] == ["main 1"] * 3


def test_plugin_options_but_not_secrets_separate_state(write):
    def delivered(**options):
        script = write("echo.py", PLUGIN)
        return dataloader.load(source_script=script, changed_only=True, **options).delivered

    assert delivered(account="a", api_key="first-key") == 3
    assert delivered(account="b", api_key="first-key") == 3
    assert delivered(account="a", api_key="second-key") == 0


def test_a_plugin_s_exception_names_its_line_and_no_secret(cli, write):
    flags = ["--account", "broken", "--api-key", "hush-hush", "--json", "-vv"]
    result = cli("--source-script", write("echo.py", PLUGIN), *flags, code=1)
    assert "echo.py, line 17: RuntimeError: refused ***" in json.loads(result.out)["error"]
    stored = b"".join(path.read_bytes() for path in Path("meta").rglob("*") if path.is_file())
    assert "hush" not in result.out + result.err and b"hush" not in stored


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("mysql://me:p@ss/w0rd@db:3306/shop", "mysql://me:***@db:3306/shop"),
        (
            "GET https://api/x?page=2&api_key=k3y%21 failed",
            "GET https://api/x?page=2&api_key=*** failed",
        ),
        ("host=db password=w0rd-a user=me", "host=db password=*** user=me"),
        ("Server=db;PWD={w0rd;b};UID=me", "Server=db;PWD=***;UID=me"),
        ("http://host:8080/users/@me", "http://host:8080/users/@me"),
    ],
)
def test_urls_lose_their_secrets(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("words", [["--help"], ["--version"], ["status"]])
def test_quick_commands_import_nothing_heavy(cli, write, words):
    dataloader.load(source_file=write("in.csv", "id\n1\n"))
    imported = cli(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert not any(name in imported for name in ("polars", "squirro_client", "requests"))


def test_a_closed_pipe_ends_quietly(write):
    dataloader.load(source_file=write("in.csv", "id\n1\n"))
    program = Path(sys.executable).with_name("dataloader")
    for words in (["status"], ["--source-file", "in.csv", "--destination", "-"]):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run([program, *words], stdout=writer, stderr=subprocess.PIPE)
        assert done.stderr == b""
        # A load that could not deliver must not look like a success.
        assert done.returncode == (0 if words == ["status"] else 1)


def test_a_plugin_s_keys_and_connection_strings_are_not_stored():
    class Keyed(dataloader.DataSource):
        def getArguments(self):
            return [{"name": name} for name in ("key", "project_key", "db_pw", "dsn")]

        def getSchema(self):
            return ["id"]

        def getDataBatch(self, batch_size):
            yield [{"id": 1}]

    secrets = {"key": "hush0123456789abc", "db_pw": "hush-pw", "dsn": "user=me password=hush-dsn"}
    dataloader.load(Keyed(), project_key="SALES", **secrets)
    stored = Path("meta/state.db").read_bytes()
    assert b"project_key" in stored and b"hush" not in stored


def test_durations_are_read_as_people_write_them():
    texts = ["90", "1.5m", "1h30m", "1 day", "2 hours 5 min"]
    assert list(map(seconds, texts)) == [90, 90, 5400, 86400, 7500]
    for text in ("1 month", "5ms", "1h30", "."):
        with pytest.raises(ValueError):
            seconds(text)


def test_a_flag_of_another_source_names_that_source(cli):
    assert "needs --source-type database" in cli("--input-table", "t", code=2).err


def test_a_search_word_may_begin_like_a_short_flag(cli, write):
    dataloader.load(source_file=write("in.csv", "title\nhello\n"))
    assert "total" in cli("search", "-hello", "-value", "--json").json


def test_a_column_that_a_plugin_no_longer_has_is_refused():
    class Renamed(dataloader.DataSource):
        column = "title"

        def getSchema(self):
            return ["id", self.column]

        def getDataBatch(self, size):
            yield [{"id": 1, self.column: "text"}]

    dataloader.load(Renamed(), map_id="id", map_title="title")
    Renamed.column = "headline"
    with pytest.raises(dataloader.ConfigError, match="'title'"):
        dataloader.load(Renamed(), map_id="id", map_title="title")


def test_a_value_with_spaces_may_follow_its_flag_after_an_equals_sign(cli, write):
    spaced = "--filter=a = '2'"
    load = ("--source-file", write("in.csv", "a\n1\n2\n"), spaced, "--destination=my out.csv")
    job = cli(*load, "--json").json["job_id"]
    assert Path("my out.csv").read_text().split() == ["a", "2"]
    cli("verify", spaced, job)
    assert "Did you mean '--filter'" in cli(*load[:2], "--filtr=a = 1", code=2).err
