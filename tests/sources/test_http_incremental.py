from datetime import UTC, datetime

import pytest

from dataloader import LoadError
from tests.servers.api import Answer
from tests.sources.http_loading import load_api, table

OPTIONS = {"incremental_column": "updated", "destination": "sqlite:///out.db", "table": "t"}


def at(number, clock):
    return {"id": number, "updated": f"2024-05-01T{clock}:00Z"}


def run(api, **options):
    api.calls.clear()
    return load_api(f"{api.url}/link", **{"mark_param": "since", **OPTIONS, **options})


def test_ties_and_late_records_arrive_once(api):
    api.records = [at(1, "06:00"), at(2, "10:00")]
    run(api)
    assert api.calls[0].query == {}
    api.records += [at(3, "10:00"), at(4, "09:00")]
    report = run(api)
    assert api.calls[0].query == {"since": "2024-05-01T08:00:00Z"}
    assert (report.read, report.delivered, report.unchanged) == (3, 2, 1)
    assert table("SELECT count(*) FROM t") == [(4,)]


def test_a_tie_arrives_without_a_look_back(api):
    api.records = [at(1, "10:00")]
    run(api, incremental_lookback=0)
    api.records += [at(2, "10:00")]
    assert run(api, incremental_lookback=0).delivered == 1


def test_a_run_that_finds_nothing_keeps_the_mark(api):
    api.records = [at(1, "10:00")]
    mark = run(api).mark
    api.records = []
    report = run(api)
    assert (report.status, report.read, report.mark) == ("success", 0, mark)


def test_the_mark_waits_for_the_last_page(api):
    api.page_size, api.records = 1, [at(1, "20:00"), at(2, "01:00"), at(3, "05:00")]
    api.guard = lambda call: Answer({}, 403) if call.query.get("from") == "2" else None
    with pytest.raises(LoadError):
        run(api)
    api.guard = lambda call: None
    assert run(api).mark == "2024-05-01T20:00:00Z"
    assert table("SELECT count(*) FROM t") == [(3,)]


def test_a_read_from_the_mark_lists_all_ids_to_find_deletes(api):
    api.records = [at(number, f"{number:02}:00") for number in range(1, 11)]
    run(api, delete_missing=True)
    assert run(api, delete_missing=True).deleted == 0
    del api.records[0]
    assert run(api, delete_missing=True).deleted == 1


@pytest.mark.parametrize(
    ("mark", "time_format", "since"),
    [
        ("2024-05-01T10:00:00.123Z", None, "2024-05-01T08:00:00.000Z"),
        ("2024-05-01 10:00:00", None, "2024-05-01 08:00:00"),
        ("2024-05-01T10:00:00+0200", None, "2024-05-01T08:00:00+0200"),
        ("2024-05-01T10:00:00+02:00", "%Y-%m-%dT%H:%M:%SZ", "2024-05-01T06:00:00Z"),
        ("2024-05-01T10:00:00+09:00", "at:>'%Y-%m-%dT%H:%MZ'", "at:>'2024-04-30T23:00Z'"),
        ("2024-05-01T10:00:00+09:00", "%Y-%m-%d %H:%M GMT", "2024-04-30 23:00 GMT"),
        ("2024-05-01", None, "2024-04-30"),
        ("2024/05/01 10:00", None, "2024/05/01 08:00"),
        ("2024-05-01T10:00:00.123456789+02", None, "2024-05-01T08:00:00.000000000+02"),
        ("Wed, 01 May 2024 10:00:00 GMT", None, "Wed, 01 May 2024 08:00:00 GMT"),
        ("2024-05-01T10:00:00Z", "%s", "1714550400"),
        ("2024-05-01T10:00:00Z", "%d.%m.%Y", "01.05.2024"),
        (1714557600, "%s", "1714550400"),
        (1714557600000, "ms", "1714550400000"),
        (5000, None, "3999"),
        ("5000", None, "3999"),
        (50, None, None),
        ("rev-b", None, None),
    ],
)
def test_the_parameter_is_spelled_as_the_api_spells_it(api, mark, time_format, since):
    api.records = [{"id": 1, "updated": mark}]
    for _ in range(2):
        run(api, mark_param="after", mark_format=time_format)
    assert api.calls[0].query.get("after") == since


@pytest.mark.parametrize("secret", ["bearer_token", "api_key"])
def test_another_account_does_not_start_at_the_mark_of_the_first(api, secret):
    api.records = [at(1, "20:00")]
    run(api, **{secret: "first-account"})
    api.records = [at(2, "06:00")]
    assert run(api, **{secret: "second-account"}).delivered == 1
    run(api, **{secret: "second-account"})
    assert "since" in api.calls[0].query


def test_a_job_id_keeps_the_mark_through_a_new_token(api):
    api.records = [at(1, "20:00")]
    run(api, bearer_token="first-token", job_id="shop")
    run(api, bearer_token="second-token", job_id="shop")
    assert "since" in api.calls[0].query


def test_a_future_date_is_not_sent_as_the_mark(api):
    api.records = [{"id": 1, "updated": "2024/01/05"}, {"id": 2, "updated": "2099/01/01"}]
    for _ in range(2):
        run(api, mark_param="after")
    assert api.calls[0].query["after"] == "2024/01/04"


def test_a_record_that_an_edit_pushed_into_a_page_already_read_arrives_in_the_next_run(api):
    records = [at(number, f"{number:02}:00") for number in range(9)]

    def answer(call):
        start = int(call.query["offset"])
        if start == 3 and records[0]["id"] == 0:
            records.append(records.pop(0) | {"updated": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}Z"})
        newer = [one for one in records if one["updated"] >= call.query.get("since", "")]
        return {"objects": newer[start : start + 3]}

    api.routes["/x"] = answer
    for count in (8, 9):
        load_api(f"{api.url}/x", paging="offset", mark_param="since", **OPTIONS)
        assert table("SELECT count(*) FROM t") == [(count,)]
