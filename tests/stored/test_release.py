"""Jobs that 0.2.0 began go on, and new ones get the keys, names, ids and fingerprints that it gave.

`0.2.0/` holds what that release left behind in each case. To add a case, copy `tests/` to an
empty folder, and run this file there with the release installed and RECORD=1.
"""

import hashlib
import json
import operator
import os
import sqlite3
import sys
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl
import pytest

import dataloader
from dataloader import Pipeline
from tests.conftest import Command
from tests.stored import snapshots

RECORDED = Path(__file__).with_name("0.2.0")
ROWS = [{"id": 1, "text": "Rent", "city": "Zürich"}, {"id": 2, "text": "Tea", "city": "北京"}]
CSV = "id,text,city\n1,Rent,Zürich\n2,Tea,北京\n"
FEED = """<rss version="2.0"><channel><title>News</title><item><guid>n1</guid><title>Rent</title>
<pubDate>Wed, 01 May 2024 08:00:00 GMT</pubDate></item></channel></rss>"""
SCRIPT = """
from squirro.dataloader.data_source import DataSource

class Counter(DataSource):
    def getArguments(self):
        return [{"name": "account"}]

    def getJobId(self):
        return "counter"

    def getSchema(self):
        return ["text"]

    def getDataBatch(self, batch_size):
        if not self.key_value_store.get("done"):
            yield [{"text": "Rent"}]
        self.key_value_store["done"] = True
"""
PIPELET = """
from squirro.sdk import PipeletV1

class Shout(PipeletV1):
    def __init__(self, config):
        self.end = config["end"]

    def consume(self, item):
        return {**item, "title": item["title"].upper() + self.end}
"""
INPUTS = {
    "rows.csv": CSV,
    "twice.csv": CSV + "2,Tea,北京\n",
    "rows.json": json.dumps({"data": ROWS}),
    "news.xml": FEED,
    "notes/rent.txt": "Rent",
    "counter.py": SCRIPT,
    "shout.py": PIPELET,
    "pipelets.json": '{Shout: {file_location: "shout.py", config: {end: "!"}}}',
    "body.j2": '{% include "city.j2" %}: {{ item.title }}',
    "city.j2": "{{ row.city }}",
}
TITLED = {"map_title": "text"}
TITLED_FINGERPRINT = "bb124bef0bb5ce0ff84c47c6b78a3de7fc7712a5abf9ecb2375705c9777be3d7"
SQUIRRO_FINGERPRINT = "22d084a65d25726887b38cbd928d23ffa7a84ae95b23bf3a89a31a3ba26f7796"


def digest(*parts):
    """This and `job_id` are the release's formulas."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def job_id(label, *identity):
    return f"{label}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:10]}"


def file_job(name, *choices):
    return job_id(name, [os.path.abspath(name)], [None] * 3, choices)


@dataclass
class Place:
    """The folder and the servers of one test."""

    request: pytest.FixtureRequest
    texts: dict = field(default_factory=dict)
    """By placeholder, what differs from one place to the next."""

    def note(self, name, text):
        self.texts[f"<{name}>"] = text
        return text

    @cached_property
    def squirro(self):
        server = self.request.getfixturevalue("squirro")
        self.note("squirro", server.url)
        return server

    def key(self, job, identity, account=None):
        name, holder = f"job {len(self.texts)}", digest(job, account)
        key = self.note(f"key of {name}", digest(holder, identity, None, None))
        self.note(f"marker of {name}", hashlib.sha256(key.encode()).hexdigest()[:16])
        self.note(f"holder of {name}", holder)
        if job[-11:-10] == "-":
            self.note(name, job)
        return key

    def load(self, job, account=None, /, into=None, **options):
        """The function that runs this load, and the key that it must get."""
        identity, destination = into or (
            f"{self.squirro.url}, project {self.squirro.project_id}",
            self.squirro.options,
        )
        options = {"changed_only": True, **options, **destination}
        return lambda: [dataloader.load(**options)], [self.key(job, identity, account)]

    def load_remote(self, job, given, **options):
        """For a source whose address is part of the job's settings."""
        self.note("settings", digest(TITLED_FINGERPRINT, given))
        return self.load(job, **TITLED, **given, **options)

    def load_csv(self, into=None, name="rows.csv", **options):
        return self.load(file_job(name), into=into, source_file=name, **options)

    def run(self, pipeline, *identities):
        return lambda: pipeline.run().loads, [self.key("rents", one) for one in identities]


def in_file(name, **options):
    return os.path.abspath(name), {"destination": name, **options}


def in_sqlite(**options):
    url = f"sqlite:///{os.path.abspath('out.db')}"
    return f"table rents of {url}", {"destination": url, "table": "rents", **options}


def excel(place):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [list(ROWS[0]), *(list(row.values()) for row in ROWS)]:
        book.active.append(row)
    job = file_job("rows.xlsx", "Sheet")
    load, keys = place.load(job, source_file="rows.xlsx", excel_sheet="Sheet", **TITLED)

    def save_and_load():  # a workbook holds the time of saving, so let no two be the same
        book.properties.title = uuid.uuid4().hex
        book.save("rows.xlsx")
        return load()

    return save_and_load, keys


def parquet(place):
    pl.DataFrame(ROWS).write_parquet("rows.parquet")
    return place.load(file_job("rows.parquet"), source_file="rows.parquet", **TITLED)


def filesystem(place):
    return place.load(file_job("notes"), source_file="notes", source_type="filesystem")


def http(place):
    server = place.request.getfixturevalue("http_server")
    server.routes["/rents"] = lambda request: request.answer(200, json.dumps(ROWS).encode())
    url = place.note("api", server.url) + "/rents"
    job = job_id("rents", ["GET", url, None], None, [None, None], [])
    return place.load_remote(job, {"source_url": url}, source_type="http")


def database(place):
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.execute("CREATE TABLE rents (id INTEGER PRIMARY KEY, text, city)")
        db.executemany("INSERT INTO rents VALUES (:id, :text, :city)", ROWS)
    url = f"sqlite:///{os.path.abspath('shop.db')}"
    given = {"db_connection": url, "input_table": "rents"}
    job = job_id("rents", url, "rents")
    return place.load_remote(job, given, source_type="database", incremental_column="id")


def squirro(place):
    server = place.squirro
    server.items["a"] = server.held["a"] = {
        "id": "a",
        "title": "Rent",
        "created_at": "2024-05-01T08:00:00",
    }
    given = {"source_cluster": server.url, "source_project_id": server.project_id}
    job = job_id("squirro-mock-project", *given.values(), None)
    place.note("settings", digest(SQUIRRO_FINGERPRINT, given))
    into = in_file("out.jsonl")
    return place.load(job, into=into, source_type="squirro", source_token=server.token, **given)


def script(place):
    account = ["counter", {"account": "ada"}]
    return place.load("counter", account, source_script="counter.py", account="ada", **TITLED)


def ckan(place):
    server = place.request.getfixturevalue("ckan")
    dataset = place.note("dataset", server.new_dataset())
    url = place.note("portal", server.url)
    options = {"destination": f"ckan+{url}/{dataset}", "table": "Rents", "key": "id"}
    identity = f"resource Rents of {url}/dataset/{dataset}"
    return place.load_csv((identity, {**options, "token": server.token}))


class Once(dataloader.DataSource):
    def getSchema(self):
        return list(ROWS[0])

    def getDataBatch(self, batch_size):
        if not self.key_value_store.get("done"):
            yield ROWS
        self.key_value_store["done"] = True


def pipeline_with_stored_values(place):
    identity, options = in_sqlite(key="id", mode="upsert")
    return place.run(Pipeline("rents").extract(Once()).load(**options), identity)


def pipeline_with_several_loads(place):
    identity, options = in_sqlite(key="id")
    pipeline = Pipeline("rents", "All rents").extract("rows.csv")
    pipeline.schema({"id": {"data_type": "int"}, "text": {}}).load(**options).load("out.csv")
    return place.run(pipeline, identity, os.path.abspath("out.csv"))


def pipeline_with_steps(place):
    pipeline = (
        Pipeline("rents").extract("rows.csv").schema({"id": {"data_type": "int"}, "text": {}})
    )
    pipeline.transform(operator.methodcaller("drop_nulls")).load("out.jsonl", **TITLED)
    return place.run(pipeline, os.path.abspath("out.jsonl"))


def without_tea(frame):
    return frame.filter(frame["text"] != "Tea")


def pipeline_with_function(place):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("The fingerprint of a function covers its bytecode.")
    identity, options = in_sqlite(key="id")
    pipeline = Pipeline("rents").extract("rows.csv").transform(without_tea).load(**options)
    return place.run(pipeline, identity)


CASES = {
    "csv": lambda place: place.load_csv(name="twice.csv", **TITLED),
    "json": lambda place: place.load(
        file_job("rows.json", "data"), source_file="rows.json", json_record_path="data", **TITLED
    ),
    "feed": lambda place: place.load(
        file_job("news.xml"), source_file="news.xml", source_type="feed"
    ),
    "templates_and_pipelets": lambda place: place.load_csv(
        body_template_file="body.j2",
        pipelets_file="pipelets.json",
        facets={"city": {"name": "town"}},
        map_id="id",
        **TITLED,
    ),
    "into_store": lambda place: place.load_csv(("the local store", {})),
    "into_sql": lambda place: place.load_csv(in_sqlite(key="id")),
    "into_sql_appending": lambda place: place.load_csv(in_sqlite(mode="append")),
    "into_csv": lambda place: place.load_csv(in_file("out.csv")),
    "into_parquet": lambda place: place.load_csv(in_file("out.parquet")),
    "into_jsonl": lambda place: place.load_csv(in_file("out.jsonl")),
    "into_ckan": ckan,
} | {
    case.__name__: case
    for case in (
        *(excel, parquet, filesystem, http, database, squirro, script),
        *(pipeline_with_stored_values, pipeline_with_several_loads),
        *(pipeline_with_steps, pipeline_with_function),
    )
}


class Case:
    def __init__(self, request, write):
        self.place = place = Place(request)
        self.path = RECORDED / f"{request.param}.json"
        place.note("folder", os.getcwd())
        for name, text in INPUTS.items():
            os.utime(write(name, text), (1714550400, 1714550400))
        for name in [*INPUTS, "rows.xlsx", "rows.parquet"]:
            number = hashlib.sha256(os.fsencode(os.path.abspath(name))).digest()[:5]
            place.texts[f'"<number of {name}>"'] = str(int.from_bytes(number))
        self.run, self.keys = CASES[request.param](place)
        self.ckan = request.getfixturevalue("ckan") if request.param == "into_ckan" else None

    @cached_property
    def released(self):
        return snapshots.load(self.path, self.place.texts)

    def record(self):
        self.run()
        content = {
            "jobs": jobs(),
            "delivered": self.delivered(),
            "files": snapshots.files_in("meta/*.db", "meta/*.jobs/*.db", "out.*"),
            "squirro": {
                name: vars(self.place.squirro)[name] for name in ("sources", "facets", "items")
            },
        }
        if self.ckan:
            content["resource"] = resource = self.resource()
            self.place.note("resource", resource["id"])
        snapshots.save(self.path, content | {"again": self.run_again()}, self.place.texts)

    def restore(self):
        if self.ckan:
            self.place.note("resource", str(uuid.uuid4()))
            resource, rows = self.released["resource"], self.released["delivered"]["ckan"]
            dataset = self.place.texts["<dataset>"]
            self.ckan.call("resource_create", **resource | {"package_id": dataset})
            table = {"fields": [{"id": name, "type": "text"} for name in rows[0]], "records": rows}
            self.ckan.call(
                "datastore_create", resource_id=resource["id"], primary_key="id", **table
            )
        snapshots.restore(self.released["files"])
        vars(self.place.squirro).update(self.released["squirro"])

    def run_again(self):
        """The counts of a run on the same files, and of one on the same rows in other bytes."""
        reports = self.run()
        assert not any(report.delivered for report in reports)
        for name in ("rows.csv", "twice.csv", "rows.json"):
            Path(name).write_text(INPUTS[name] + "\n")
        return [
            [one.status, one.read, one.unchanged, one.delivered] for one in reports + self.run()
        ]

    def resource(self):
        return self.ckan.call("package_show", id=self.place.texts["<dataset>"])["resources"][0]

    def delivered(self):
        """What each destination holds, ids included."""
        found = {path.name: path.read_text() for path in Path().glob("out.[cj]s*")}
        found["squirro"] = self.place.squirro.items
        if Path("out.parquet").exists():
            found["parquet"] = pl.read_parquet("out.parquet").to_dicts()
        if Path("out.db").exists():
            found["table"] = snapshots.files_in("out.db")["out.db"]["tables"]["rents"]
        if Path("meta/store.db").exists():
            found["store"] = Command()("search", "--json").json["items"]
        if self.ckan:
            asked = {"resource_id": self.resource()["id"], "fields": list(ROWS[0]), "sort": "id"}
            found["ckan"] = self.ckan.call("datastore_search", **asked)["records"]
        return json.loads(json.dumps(found))


def jobs():
    """By key: the job id, the source name, the destination, and the digest of the mapping."""
    found = {}
    for key, *names in query("meta/state.db", "SELECT key, job_id, name, destination FROM jobs"):
        state = f"meta/state.db.jobs/{key}.db"
        found[key] = [*names, *query(state, "SELECT value FROM facts WHERE name = 'settings'")[0]]
    return found


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


@pytest.fixture(params=CASES)
def case(request, write):
    return Case(request, write)


def test_a_new_job_is_named_and_delivers_as_in_the_release(case):
    if os.environ.get("RECORD"):
        case.record()
        return
    case.run()
    assert sorted(jobs()) == sorted(case.keys)
    assert jobs() == case.released["jobs"]
    assert case.delivered() == case.released["delivered"]


def test_a_job_of_the_release_goes_on_and_sends_nothing(case):
    case.restore()
    for now, then in zip(case.run_again(), case.released["again"], strict=True):
        # A database's look-back reads fewer rows as the stored state ages.
        (status, read, unchanged, delivered), fewer = now, then[1] - now[1]
        assert read > 0 or not fewer
        assert fewer >= 0 and [status, read + fewer, unchanged + fewer, delivered] == then
    assert jobs() == case.released["jobs"]
    assert case.delivered() == case.released["delivered"]


def test_an_appended_decimal_key_has_the_id_that_the_release_gave_it(tmp_path):
    """With another, the rows that the release appended would be appended again."""
    pl.DataFrame({"id": ["1.00"]}).cast(pl.Decimal(10, 2)).write_parquet(tmp_path / "in.parquet")
    place = {"destination": f"sqlite:///{tmp_path}/out.db", "table": "t", "mode": "append"}
    options = {"key": "id", "changed_only": True, "meta_db_dir": tmp_path / "own"}
    dataloader.load(source_file=tmp_path / "in.parquet", **place, **options)
    [state] = (tmp_path / "own/state.db.jobs").glob("*.db")
    assert query(state, "SELECT id FROM ledger")[0][0].startswith("1 ")


@pytest.mark.parametrize("case", ["pipeline_with_steps"], indirect=True)
def test_a_pipeline_of_the_release_keeps_what_its_steps_remember(case):
    case.restore()
    case.run()
    state = f"meta/state.db.jobs/{case.keys[0]}.db"
    assert query(state, "SELECT space FROM plugin_values") == [("steps",)] * 3
