"""Loads into a real CKAN. Faults come from a proxy in front of it."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler
from uuid import UUID

import pytest
import requests

from dataloader import ConfigError, LoadError
from dataloader.destinations.ckan import CkanDestination
from dataloader.destinations.ckan.resource import Resource
from dataloader.testing import assert_destination
from tests.destinations.tables import break_off, load, rejects
from tests.servers.ckan import serving_http

pytestmark = pytest.mark.xdist_group("ckan")


class Dataset:
    def __init__(self, ckan):
        self.ckan, self.name, self.portal = ckan, ckan.new_dataset(private=True), ckan.url

    def load(self, *batches, **options):
        options.setdefault("token", self.ckan.token)
        return load(f"ckan+{self.portal}/{self.name}", *batches, **options)

    def resources(self, name="t"):
        listed = self.ckan.call("package_show", id=self.name)["resources"]
        return [resource for resource in listed if resource["name"] == name]

    def table(self, name="t"):
        (resource,) = self.resources(name)
        return self.ckan.call("datastore_search", resource_id=resource["id"], sort="_id")

    def rows(self, name="t"):
        return [tuple(record.values())[1:] for record in self.table(name)["records"]]

    def create(self, types, name="t", **arguments):
        resource = self.ckan.call(
            "resource_create", package_id=self.name, name=name, url="#", url_type="datastore"
        )
        fields = [{"id": field, "type": type_} for field, type_ in types.items()]
        arguments |= {"resource_id": resource["id"], "fields": fields, "force": True}
        self.ckan.call("datastore_create", **arguments)


@pytest.fixture
def dataset(ckan):
    return Dataset(ckan)


def test_it_keeps_the_contract(dataset):
    address = f"ckan+{dataset.portal}/{dataset.name}"
    options = {"destination": address, "table": "t", "token": dataset.ckan.token}
    assert_destination(lambda: dataset.table()["records"], **options)


@pytest.fixture
def faults(dataset):
    """Per action, a list of (status, whether CKAN gets the call) for its next calls with rows."""
    planned = {}

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            coming = [] if b"dry_run" in body else planned.get(self.path.rpartition("/")[2])
            status, is_passed = coming.pop(0) if coming else (None, True)
            content = b"<html>"
            if len(body) > 5000:
                status = 413
            elif is_passed:
                reply = requests.post(dataset.ckan.url + self.path, body, headers=self.headers)
                content, status = (
                    (content, status) if status else (reply.content, reply.status_code)
                )
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with serving_http(Proxy) as dataset.portal:
        yield planned


def rows(*ids, value="a"):
    return [{"id": number, "v": value} for number in ids]


def pairs(*ids, value="a"):
    return [(number, value) for number in ids]


def test_the_command_creates_a_typed_table_then_upserts(dataset, cli, write):
    dataset.create({"id": "int"}, "Permits 2015")
    write("facets.json", '{"id": {"data_type": "int"}, "fee": {"data_type": "decimal"}}')
    flags = ["--source-file", "in.csv", "--facets-file", "facets.json", "--key", "id", "-vv"]
    flags += [
        "--destination",
        f"ckan+{dataset.portal}/dataset/{dataset.name}/",
        "--table",
        "Permits",
    ]
    for content in ("id,zip,fee\n1,00420,1.5\n2,NA,\n", "id,zip,fee,new\n2,007,2.25,x\n"):
        write("in.csv", content)
        result = cli(*flags, "--token", dataset.ckan.token)
    assert dataset.ckan.token not in result.err
    assert dataset.rows("Permits") == [(1, "00420", 1.5, None), (2, "007", 2.25, "x")]
    types = [field["type"] for field in dataset.table("Permits")["fields"][1:]]
    assert types == ["int8", "text", "numeric", "text"]
    assert dataset.rows("Permits 2015") == []
    (resource,) = dataset.resources("Permits")
    assert resource["url"].endswith(f"/datastore/dump/{resource['id']}")


EVERY_TYPE = {
    "n": (Decimal("12345678901234567890.1234567890"), 1.2345678901234567e19),
    "f": (0.1 + 0.2, 0.1 + 0.2),
    "b": (True, True),
    "d": (date(2024, 1, 2), "2024-01-02"),
    "m": (datetime(2024, 1, 2, 3, 4, 5, 678901), "2024-01-02T03:04:05.678"),
    "i": (datetime.fromisoformat("2024-01-02T05:00+02:00"), "2024-01-02T03:00:00+00:00"),
    "c": (time(1, 2, 3, 500000), "01:02:03.5"),
    "l": (timedelta(hours=100), "100:00:00"),
    "u": (UUID(int=1), str(UUID(int=1))),
    "y": (b"\xff", "/w=="),
    "^j$": ({"bb": [1], "a": None}, {"bb": [1], "a": None}),
    "50% a:b, 'é'": ("📦", "📦"),
}


def test_values_of_every_type_arrive_and_are_known_again(dataset):
    row = {name: cell for name, (cell, _) in EVERY_TYPE.items()}
    for _ in range(2):
        dataset.load([row], key=list(row)[:9], mode="replace")
    assert dataset.rows() == [tuple(shown for _, shown in EVERY_TYPE.values())]
    (resource,) = dataset.resources()
    dump = f"{dataset.portal}/datastore/dump/{resource['id']}"
    assert str(row["n"]) in requests.get(dump, headers={"Authorization": dataset.ckan.token}).text

    with pytest.raises(LoadError):
        dataset.load([row], break_off, mode="append", table="log")
    dataset.load([row], mode="append", table="log")
    assert len(dataset.rows("log")) == 1


def test_what_ckan_would_change_or_fail_on_rejects_only_its_row(dataset, cli):
    types = {"id": "int", "n": "numeric(4,2)", "v": "text", "at": "timestamp", "j": "json"}
    dataset.create(types | {"ip": "inet"}, primary_key="id")
    good = {"id": "1", "n": "1.5", "v": "x", "at": "2024-01-02T05:00+02:00", "j": {"a": [1.5]}}
    bad = [{"id": 2.5}, {"n": "1.005"}, {"v": "a\0"}, {"at": "01/02/2024"}, {"ip": "nowhere"}]
    bad += [{"j": [Decimal("0.12345678901234567890")]}]
    batch = [good | {"id": number} | change for number, change in enumerate(bad, 10)]
    report = dataset.load([*batch, good], key=["id"])
    assert dataset.rows() == [(1, 1.5, "x", "2024-01-02T03:00:00.000", {"a": [1.5]}, None)]
    assert report.rejected == len(bad)
    assert "NUL" in rejects(cli, report)


@pytest.mark.parametrize("key", [["id"], ["id", "v"], []])
def test_replace_removes_old_rows_only_after_a_complete_read(dataset, key):
    options = {"key": key, "mode": "replace"} if key else {}
    dataset.load(rows(1, 2), **options)
    stamp = dataset.resources()[0]["last_modified"]
    assert abs(datetime.fromisoformat(f"{stamp}Z") - datetime.now(UTC)) < timedelta(minutes=10)
    for batches in ([rows(3), break_off], [[]]):
        with pytest.raises(LoadError):
            dataset.load(*batches, **options)
    assert dataset.rows()[:2] == pairs(1, 2)
    assert dataset.resources()[0]["last_modified"] == stamp
    dataset.load(rows(2, 4), **options)
    assert dataset.rows() == pairs(2, 4)
    assert dataset.resources()[0]["last_modified"] > stamp
    dataset.load([], allow_empty=True, **options)
    assert dataset.rows() == []


def test_deletes_with_a_key_of_two_columns(dataset):
    def some(*keys, flag=""):
        return [{"a": int(key[0]), "b": key[1], "op": flag} for key in keys]

    options = {"key": ["a", "b"], "map_flag": "op", "delete_missing": True, "max_deletes": 9}
    dataset.load(some("1x", "1y", "2x", "2y", "3z"), **options)
    report = dataset.load(some("1y", "2x") + some("1x", "2y", "9x", flag="d"), **options)
    assert [row[:2] for row in dataset.rows()] == [(1, "y"), (2, "x")]
    assert report.deleted == 3


def test_nothing_new_sends_nothing_and_a_dropped_table_is_loaded_again(dataset):
    options = {"key": ["id"], "changed_only": True}
    dataset.load(rows(1), **options)
    (before,) = dataset.resources()
    assert dataset.load(rows(1), **options).unchanged == 1
    assert dataset.resources()[0]["last_modified"] == before["last_modified"]
    dataset.ckan.call("datastore_delete", resource_id=before["id"])
    dataset.load(rows(1), **options)
    assert dataset.rows() == pairs(1)


def test_a_table_of_others_is_never_replaced_or_rekeyed_unasked(dataset):
    dataset.create({"id": "int", "v": "text"}, primary_key="id", records=rows(1))
    for options, reason in [
        ({}, "did not create"),
        ({"mode": "replace"}, "--key id"),
        ({"key": ["v"]}, "is id, not v"),
    ]:
        with pytest.raises(ConfigError, match=reason):
            dataset.load(rows(2), **options)
    assert dataset.load(rows(1, 2), mode="append").rejected == 1
    assert dataset.rows() == pairs(1, 2)


def test_a_table_without_a_key_gets_one(dataset):
    dataset.create({"id": "int", "v": "text"}, records=rows(1))
    dataset.load(rows(1, value="b"), key=["id"])
    assert dataset.rows() == pairs(1, value="b")


def test_the_address_of_a_resource_page_names_its_dataset(dataset):
    page = f"{dataset.portal}/dataset/{dataset.name}/resource/0b1c"
    with pytest.raises(ConfigError, match=r"put ckan\+ before it"):
        load(page, rows(1))
    load(f"ckan+{page}", rows(1), token=dataset.ckan.token)
    assert dataset.rows() == pairs(1)


def test_a_type_or_key_that_comes_too_late_says_what_to_do(dataset, caplog):
    dataset.load([{"n": "1"}, {"n": "1"}])
    dataset.load([{"n": "2"}, {"n": "2"}], facets={"n": {"data_type": "int"}})
    assert "delete the resource and load again" in caplog.text
    with pytest.raises(ConfigError, match=r"\(Key \(n\)=\(2\) is duplicated\)\. Remove"):
        dataset.load([{"n": "2"}], key=["n"])


def test_every_wrong_name_is_told_at_once(dataset):
    with pytest.raises(ConfigError, match=r"'_a' .* 'b\\nc' .* --lower-snake"):
        dataset.load([{"_a": 1, "b\nc": 2}])


def test_names_that_ckan_cannot_take_are_refused_before_any_write(dataset):
    for name in ["_id", 'a"b', "a\u200b", "é" * 40, "xmin", "a :b"]:
        with pytest.raises(ConfigError, match="--rename-columns"):
            dataset.load([{name: 1}])
    assert dataset.resources() == []


def test_wrong_addresses_and_tokens_name_the_fix(dataset):
    for destination, token, reason in [
        (f"ckan+{dataset.portal}/{dataset.name}", "not-a-token", "--token"),
        (f"ckan+{dataset.portal}/{dataset.name}", None, "--token"),
        (f"ckan+{dataset.portal}/absent", dataset.ckan.token, "no dataset 'absent'"),
        (f"ckan+{dataset.portal}/elsewhere/x", dataset.ckan.token, "not as CKAN does"),
        (f"ckan+{dataset.portal}", dataset.ckan.token, "HOST/DATASET"),
    ]:
        with pytest.raises(ConfigError, match=reason):
            load(destination, rows(1), token=token)


def test_a_dry_run_tests_the_token_for_a_new_resource_and_creates_none(dataset):
    dataset.ckan.call("package_patch", id=dataset.name, private=False)
    before = dataset.ckan.call("package_show", id=dataset.name)
    with pytest.raises(ConfigError, match="--token"):
        dataset.load(rows(1), dry_run=True, token="not-a-token")
    assert dataset.load(rows(1), dry_run=True).read == 1
    assert dataset.ckan.call("package_show", id=dataset.name) == before


def test_a_portal_that_tells_no_field_types_is_refused(dataset, monkeypatch):
    dataset.create({"id": "int"})
    monkeypatch.setattr(Resource, "_info", lambda _: {"schema": {}, "meta": {"count": 0}})
    with pytest.raises(ConfigError, match=r"CKAN 2\.10"):
        dataset.load(rows(1), mode="append")


@pytest.mark.parametrize("url_type", ["upload", None])
def test_a_resource_with_a_file_of_its_own_is_refused(dataset, cli, write, url_type):
    file = {"url": f"{dataset.portal}/old.csv", "url_type": url_type, "format": "CSV"}
    resource = dataset.ckan.call("resource_create", package_id=dataset.name, name="t", **file)
    flags = ["--source-file", write("in.csv", "id\n1\n"), "--table=t", "--mode=replace"]
    flags += [f"--destination=ckan+{dataset.portal}/{dataset.name}", "--token", dataset.ckan.token]
    assert "resource_patch" in cli(*flags, code=2).err
    assert dataset.resources()[0]["metadata_modified"] == resource["metadata_modified"]
    dataset.ckan.call("resource_patch", id=resource["id"], url_type="datastore")
    cli(*flags)
    assert dataset.rows() == [("1",)]


def test_a_respelled_key_keeps_its_row_and_a_field_that_went_is_emptied(dataset):
    dataset.create({"id": "numeric", "v": "text", "own": "text"}, primary_key=["id"])
    options = {"key": ["id"], "changed_only": True, "delete_missing": True, "max_deletes": 1}
    dataset.load([{"id": "1.0", "v": "a"}], **options)
    dataset.load([{"id": "1"}], **options)
    assert dataset.rows() == [(1, None, None)]


def test_two_resources_of_one_name_are_told_apart_by_id(dataset):
    for _ in range(2):
        dataset.ckan.call("resource_create", package_id=dataset.name, name="t")
    with pytest.raises(ConfigError, match="2 resources"):
        dataset.load(rows(1))
    assert dataset.load(rows(1), table=dataset.resources()[1]["id"]).delivered == 1


def test_an_error_after_the_commit_makes_no_second_resource_or_row(dataset, faults):
    faults["resource_create"] = [(500, True)]
    faults["datastore_upsert"] = [(500, True), (503, False)]
    dataset.load(rows(1, 2, 3), mode="append", batch_size=2)
    assert dataset.rows() == pairs(1, 2, 3)


def test_a_first_upsert_that_is_sent_again_rejects_nothing(dataset, faults):
    faults["datastore_upsert"] = [(500, True)]
    report = dataset.load(rows(1, 2, 3), key=["id"], batch_size=2)
    assert (report.delivered, report.rejected) == (3, 0)
    assert dataset.rows() == pairs(1, 2, 3)


def test_a_resumed_append_adds_no_copies(dataset, faults, monkeypatch):
    dataset.load(rows(1), mode="append")
    faults["datastore_upsert"] = [(None, True), (504, False)]
    with pytest.raises(LoadError, match="may still carry it out"):
        dataset.load(rows(1, 1, 1, 2), mode="append", batch_size=2)
    commit = CkanDestination.commit
    with monkeypatch.context() as patch, pytest.raises(LoadError):
        patch.setattr(CkanDestination, "commit", lambda self: (commit(self), break_off()))
        dataset.load(rows(1, 1, 1, 2), mode="append")
    dataset.load(rows(1, 1, 1, 2), mode="append")
    dataset.load(rows(2), mode="append")
    assert dataset.rows() == pairs(1, 1, 1, 1, 2, 2)


def test_a_request_that_is_too_large_is_split(dataset, faults):
    batch = rows(1, 2, 3, value="x" * 2000) + rows(4, value="x" * 6000)
    report = dataset.load(batch, key=["id"])
    assert (report.delivered, report.rejected) == (3, 1)


def test_a_replace_empties_the_columns_that_another_job_filled(dataset):
    dataset.load([{"id": 1, "phone": "555"}], key="id", mode="replace", job_id="first")
    dataset.load([{"id": 1}], key="id", mode="replace", job_id="second")
    assert dataset.rows() == [(1, None)]


def test_a_delete_tells_times_within_one_millisecond_apart(dataset):
    early, late = (datetime(2024, 1, 2, microsecond=one) for one in (123_100, 123_200))
    rows = [{"k": "a", "at": late}, {"k": "a", "at": early}, {"k": "b", "at": late}]
    options = {"key": ["k", "at"], "delete_missing": True, "max_deletes": 2}
    dataset.load(rows, **options)
    dataset.load(rows[:1], **options)
    assert [row[0] for row in dataset.rows()] == ["a"]
