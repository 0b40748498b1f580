import json
import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

import dataloader
from dataloader.errors import LoadError
from dataloader.state.folder import StateFolder
from dataloader.web.access import AccessRules
from dataloader.web.app import create_app
from tests.servers._programs import find_program

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
SCRIPT = "<script>document.title='ran'</script><img src=/x onerror=document.title='ran'>"
TICKETS = f"""id,title,body,team,hours,note,link
1,Invoice is wrong,<p>The <b>invoice</b> shows two totals</p>,Billing,2,secret,https://example.com/1
2,Invoice is late,Still waiting,Post,8,secret,
3,Invoice {SCRIPT},<p>Harmless</p>{SCRIPT}<a href=javascript:x()>go</a>,{SCRIPT},1,,javascript:x()
4,No hours,x,Billing,=two,,
5,No hours either,x,Post,{SCRIPT},,
6,short
"""
FACETS = """{
  team: {display_name: "Team", group_name: "Routing"}
  hours: {data_type: "float"}
  note: {visible: false}
}"""
FAILING = """
from squirro.dataloader.data_source import DataSource

class Failing(DataSource):
    def connect(self, inc_column=None, max_inc_value=None): pass
    def disconnect(self): pass
    def getSchema(self): return ["id"]
    def getJobId(self): return "ledger-import"
    def getArguments(self): return [{"name": "api_password"}]
    def getDataBatch(self, batch_size): raise OSError("the <b>share</b> is gone")
"""


@pytest.fixture(scope="module")
def browser():
    program = find_program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


@pytest.fixture
def folder(tmp_path):
    return StateFolder.at(tmp_path / "meta")


@pytest.fixture
def client(folder):
    return create_app(folder, AccessRules()).test_client()


@pytest.fixture
def night(write, client):
    """A job with rejects and a failed one, by name."""
    dataloader.load(
        source_file=write("tickets.csv", TICKETS),
        facets_file=write("facets.json", FACETS),
        source_name="tickets",
        map_id="id",
        map_title="title",
        map_body=["body"],
        map_url="link",
    )
    with pytest.raises(LoadError):
        dataloader.load(source_script=write("ledger.py", FAILING), api_password="open-sesame")
    return {job["name"]: job for job in client.get("/api/jobs").json["jobs"]}


@pytest.fixture
def serving(cli):
    @contextmanager
    def serving(*flags, **keywords):
        with cli.start("serve", "--port", 0, "--json", *flags, **keywords) as process:
            try:
                yield json.loads(process.stdout.readline() or process.stderr.read())["url"]
            finally:
                process.terminate()
            assert process.wait() == 0
            assert not re.search(b"Traceback|Any user", process.stderr.read())

    return serving
