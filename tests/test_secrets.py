"""A run masks its own secrets, and no other run's."""

import json
import random
import re
import string
from pathlib import Path

import pytest

import dataloader
from dataloader.flows import run_flow
from dataloader.state.folder import StateFolder
from dataloader.testing import assert_source
from dataloader.web.access import AccessRules
from dataloader.web.app import create_app
from tests.servers._programs import free_port
from tests.servers.api import Answer

FAILING = """
import logging, threading
from dataloader import DataSource

class Failing(DataSource):
    def getArguments(self): return [{"name": "password"}]
    def getJobId(self): return "failing"
    def getSchema(self): return ["id"]
    def getPartitions(self, count): return [1]
    def getDataBatch(self, size):
        text = f"{self.args.password} is refused by postgresql://db"
        thread = threading.Thread(target=logging.getLogger("plugin").error, args=[text])
        thread.start()
        thread.join()
        raise RuntimeError(text)
        yield
"""
FLOW = """
vars: {password: ""}
steps:
  - action: dataloader.load
    params: {source_script: failing.py, password: "{{ vars.password }}"}
"""


class Failing(dataloader.Handler):
    arguments = ({"name": "password"},)

    def process(self):
        raise RuntimeError(f"{self.password} is refused by postgresql://db")


SCRIPT = {"source_script": "failing.py"}
WAYS_IN = {
    "load": lambda **secret: dataloader.load(**SCRIPT, **secret),
    "read": lambda **secret: list(dataloader.read(**SCRIPT, **secret)),
    "pipeline": lambda **secret: dataloader.Pipeline("p").extract(**SCRIPT, **secret).load().run(),
    "flow": lambda **secret: run_flow("flow.yaml", variables=secret),
    "handler": lambda **secret: Failing("flow.yaml", upload_to="out", **secret).run(),
    "check": lambda **secret: assert_source(**SCRIPT, **secret),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_secret_belongs_to_its_run(write, way):
    write("failing.py", FAILING), write("flow.yaml", FLOW)
    for password, shown in [("postgres", "***ql://db"), ("hush-hush", "postgresql://db")]:
        with pytest.raises((dataloader.LoadError, AssertionError)) as raised:
            WAYS_IN[way](password=password)
        assert f"*** is refused by {shown}" in str(raised.value)


@pytest.mark.parametrize("words", [[], ["--workers", 1], ["inspect"], ["plugin", "check"]], ids=str)
def test_the_command_masks_what_any_thread_logs(cli, write, words):
    script = write("failing.py", FAILING)
    result = cli(*words, "--source-script", script, "--password", "hush-hush", code=None)
    assert (result.out + result.err).count("*** is refused by postgresql://db") >= 2
    assert "hush" not in result.out + result.err


PLUGIN = """
from dataloader import DataSource

class Quoting(DataSource):
    def getArguments(self): return [{"name": "url"}, {"name": "account"}]
    def getJobId(self): return self.args.url or "quoting"
    def getSchema(self): return ["id"]
    def getDataBatch(self, size):
        raise RuntimeError(f"{self.args.account} may not read {self.args.url}")
        yield
"""


def places(api, dead):
    """Options that hold the secret `{}`, for a load that succeeds, has rejects or fails."""
    web, database = api.removeprefix("http://"), {"source_type": "database", "input_table": "t"}
    for path in ("rows.csv", "refused.csv"):
        for url in [f"{api}/{path}?{name}={{}}" for name in ("code", "jwt", "x", "user", "key")]:
            yield {"source_file": url, "changed_only": True}
        for url in (f"{{}}@{web}/{path}", f"me:{{}}@{web}/{path}", f"{web}/{{}}/{path}"):
            yield {"source_file": f"http://{url}"}
        yield {"source_file": f"{api}/{path}", "source_header": ["X-Magic: {}"]}
    for path in ("rows", "refused"):
        http = {"source_type": "http", "source_url": f"{api}/{path}"}
        yield {**http, "source_url": f"{api}/{path}?code={{}}&page=1"}
        yield {**http, "http_body": '{"k": "{}", "deep": [{"code": "{}"}]}'}
        yield {**http, "http_body": {"k": "{}"}}
        yield {**http, "api_key": "{}", "key_param": "k"}
        for name in ("source_user", "source_password", "bearer_token"):
            yield {**http, name: "{}"}
        for end in ("{}", "{}/", "{}?page=1"):
            yield {"source_type": "csv", "source_file": f"{api}/{path}.csv/{end}"}
            yield {**http, "source_url": f"{api}/{path}/{end}"}
    yield {"source_file": f"http://{dead}/a.csv?code={{}}"}
    yield {"source_type": "feed", "source_file": f"{api}/feed.xml?code={{}}"}
    for scheme in ("postgresql", "mysql"):
        for rest in ("me:{}@", "me:a {} b@", "me:12/{}@", "me:a@{}@"):
            yield {**database, "db_connection": f"{scheme}://{rest}{dead}/shop"}
            yield {
                "source_file": f"{api}/rows.csv",
                "destination": f"{scheme}://{rest}{dead}/shop",
                "table": "t",
            }
    yield {**database, "db_connection": f"postgresql://me@{dead}/shop?jwt={{}}"}
    yield {
        "source_file": f"{api}/rows.csv",
        "destination": f"postgresql://me@{dead}/shop?jwt={{}}",
        "table": "t",
    }
    for url in (f"{api}/x?code={{}}", f"postgresql://me:12/{{}} b@{dead}/shop"):
        yield {"source_script": "quoting.py", "url": url}
    yield {"source_script": "quoting.py", "account": "{}"}


def test_no_secret_is_kept_or_shown_wherever_it_is_given(write, api, caplog):
    def answer(call):
        if call.path == "/hook":
            return told.append(call.body.decode()) or Answer({})
        if "refused" in call.path:
            sent = f"{call.path} {call.query} {call.body} {call.headers.get('X-Magic')}"
            return Answer({"you sent": sent}, 403)
        if "feed" in call.path:
            return Answer(b"<rss><channel><item><guid>a</guid></item></channel></rss>")
        return Answer(b"id,n\n1,1\n2,two\n" if ".csv" in call.path else [{"id": 1, "n": "one"}])

    told, shown, secrets, chance, api.guard = [], [], [], random.Random(16), answer
    write("quoting.py", PLUGIN)
    common = {"facets": {"n": {"data_type": "int"}}, "retry_seconds": 0, "notify_on": "always"}
    common["notify"] = api.url.replace("http", "json") + "/hook"
    for options in places(api.url, f"127.0.0.1:{free_port()}"):
        secrets.append("k7" + "".join(chance.choices(string.ascii_letters + string.digits, k=18)))
        options = json.loads(json.dumps(options).replace("{}", secrets[-1]))
        try:
            report = dataloader.load(**common, **options)
        except dataloader.LoadError as error:
            report = error.report
        shown.append(report.to_json())
    assert len(told) == len(secrets)

    pages, links = (
        create_app(StateFolder.at("meta"), AccessRules()).test_client(),
        ["/", "/metrics"],
    )
    for link in links:
        shown.append(pages.get(link).get_data().decode(errors="replace"))
        links += set(re.findall(r'href="(/(?:jobs|runs)/[^"?]*)"', shown[-1])) - set(links)
    assert any(link.endswith("rejects.csv") for link in links)
    kept = {
        str(path): path.read_text("latin-1") for path in Path("meta").rglob("*") if path.is_file()
    }
    found = {"shown": "\n".join(shown), "told": "\n".join(told), "logged": caplog.text, **kept}
    assert [
        (where, text[max(at - 70, 0) : at + 30])
        for where, text in found.items()
        for secret in secrets
        if (at := f"{text}{where}".find(secret)) >= 0
    ] == []


@pytest.mark.parametrize(
    "signing",
    [
        "X-Amz-Credential=K%2F{0}&X-Amz-Date=2027010{0}T000000Z&X-Amz-Expires=60&X-Amz-Signature=abc{0}",
        "AWSAccessKeyId=KEY{0}&Expires=180000000{0}&Signature=abc{0}",
        "sv=2022-11-02&se=2027-01-0{0}&sr=b&sp=r&sig=abc{0}",
    ],
)
def test_a_presigned_url_with_a_new_signature_is_the_same_job(api, signing):
    def load(day, version):
        url = f"{api.url}/a.csv?versionId={version}&{signing.format(day)}"
        report = dataloader.load(source_file=url, changed_only=True)
        return report.job_id, report.delivered

    api.routes["/a.csv"] = lambda call: b"id\n1\n"
    job_id, _ = load(1, "first")
    assert load(2, "first") == (job_id, 0)
    assert load(2, "second")[0] != job_id


ASKING = """
steps:
  - action: requests.get
    params: {url: "API/refused?code=SECRET", params: {jwt: SECRET}, headers: {X-Magic: SECRET}}
"""
QUERYING = """
steps:
  - action: sql.query
    params: {connection: "postgresql://me:12/SECRET b@DEAD/shop", query: SELECT 1}
"""
HARVESTING = """
harvest:
  rows:
    regex: ".*"
    load: {destination: "postgresql://me:a SECRET@DEAD/shop?jwt=SECRET", table: t, key: id}
"""


@pytest.mark.parametrize(
    ("words", "settings"),
    [(["flow"], ASKING), (["flow"], QUERYING), (["handle", "a.csv", "--config"], HARVESTING)],
)
def test_nor_does_a_flow_or_a_handler_keep_or_show_one(cli, write, api, words, settings):
    api.guard = lambda call: Answer({"you sent": f"{call.query} {call.headers['X-Magic']}"}, 403)
    values = {"API": api.url, "DEAD": f"127.0.0.1:{free_port()}", "SECRET": "hush.4x"}
    write("a.csv", "id\n1\n")
    file = write("a.yaml", re.sub("|".join(values), lambda match: values[match[0]], settings))
    result = cli(*words, file, "--json", "-vv", code=None)
    assert re.search("Cannot connect|403", result.json["error"])
    kept = [path.read_text("latin-1") for path in Path("meta").rglob("*") if path.is_file()]
    assert not re.findall(".{0,80}hush", "\n".join([result.out, result.err, *kept]))


def test_a_secret_of_any_shape_in_a_path_is_not_stored(cli, write, api, monkeypatch):
    monkeypatch.setenv("SHARE", secret := "k7Qp-Zr2Lm_9XwT4-bN8cVd1")
    api.routes[f"/{secret}/a.json"] = lambda call: [{"id": 1}, {"id": None}]
    config = write("c.yaml", f'source_file: "{api.url}/{{{{ secrets.SHARE }}}}/a.json"\nmap_id: id')
    cli("--config", config, "--changed-only", code=3)
    stored = [one.read_bytes() for one in Path("meta").rglob("*") if one.is_file()]
    assert stored and not any(secret.encode() in one for one in stored)


@pytest.mark.parametrize(
    "line", ["destination: postgresql:/me:Zq9word7@db/a", "hash_key: *Zq9word7"]
)
def test_a_mistyped_setting_shows_no_password(cli, write, line):
    config = write("c.yaml", f"source_file: {write('a.csv', 'id')}\n{line}\n")
    result = cli("--config", config, "--json", code=2)
    assert "Zq9word7" not in result.out + result.err
