import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader import ConfigError, LoadError
from tests.servers.api import Answer
from tests.sources.command import loaded, refusal
from tests.sources.http_loading import load_api, loaded_ids, table

ALL = list(range(1, 16))
KINDS = {
    "page": {},
    "offset": {},
    "cursor": {"next_path": "meta.next_cursor"},
    "next-url": {"next_path": "next"},
    "link": {},
}
SQLITE = {"destination": "sqlite:///out.db", "table": "t"}


def serve(api, answer):
    api.routes["/x"] = answer
    return f"{api.url}/x"


def page_of(api, call, first=1):
    start = (int(call.query.get("page", first)) - first) * 5
    return api.records[start : start + 5]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_loads_everything_from_a_flaky_api(api, kind):
    api.page_size = 2
    faults = api.be_flaky(kind)
    report = load_api(f"{api.url}/{kind}", paging=kind, **KINDS[kind])
    assert any(faults)
    assert (report.read, report.delivered, loaded_ids()) == (15, 15, ALL)


@settings(max_examples=30)
@given(st.sampled_from(list(KINDS)), st.integers(1, 12), st.integers(1, 6))
def test_any_count_and_page_size(api, kind, count, size):
    api.records, api.page_size = [{"id": number} for number in range(count)], size
    load_api(f"{api.url}/{kind}", paging=kind, **KINDS[kind])
    assert loaded_ids() == list(range(count))


def test_the_command(api, cli):
    result = cli(
        *("--source-type", "http", "--source-url", f"{api.url}/page", "--paging", "page"),
        *("--json-record-path", "objects", "--map-id", "id", "--destination", "-"),
    )
    assert [item["id"] for item in result.items] == list(map(str, ALL))


@pytest.mark.parametrize("path", ["link", "next-url"])
def test_links_are_followed_unasked(api, path):
    load_api(f"{api.url}/{path}")
    assert loaded_ids() == ALL
    load_api(f"{api.url}/{path}", paging="none")
    assert loaded_ids() == ALL[:5]


@pytest.mark.parametrize(
    "sign",
    [
        {"has_more": True},
        {"nextPageToken": "abc"},
        {"meta": {"total": 15}},
        {"total_pages": 3},
        {"pageInfo": {"hasNextPage": True}},
        {"IsTruncated": True},
        {"exceededTransferLimit": True},
        {"NextMarker": "abc"},
        {"response": {"numFound": 15}},
        {"hits": {"total": {"value": 15}}},
        {"result": {"count": 15}},
        {"totalRecordCount": 15},
        {"nbPages": 3},
        {"LastEvaluatedKey": "k"},
    ],
)
def test_the_first_page_is_never_taken_for_all(api, sign):
    with pytest.raises(ConfigError, match="--paging") as failure:
        load_api(serve(api, lambda call: {"objects": api.records[:5], **sign}))
    assert failure.value.report.delivered == 0


@pytest.mark.parametrize(
    "header",
    ["Content-Range: 0-4/15", "X-Pagination-Total-Count: 15", "X-Total-Pages: 3", "X-Per-Page: 5"],
)
def test_a_header_may_tell_of_further_pages(api, header):
    answer = Answer({"objects": api.records[:5]}, headers=dict([header.split(": ")]))
    with pytest.raises(ConfigError, match=header.partition(":")[0]):
        load_api(serve(api, lambda call: answer))


@pytest.mark.parametrize("header", ["Content-Range: 0-4/5", "X-RateLimit-Total: 5000"])
def test_other_headers_do_not(api, header):
    answer = Answer({"objects": api.records[:5]}, headers=dict([header.split(": ")]))
    assert load_api(serve(api, lambda call: answer)).read == 5


@pytest.mark.parametrize("kind", ["page", "offset"])
def test_a_page_that_says_nothing_is_found_out_by_asking_for_the_next(api, kind):
    api.page_size = 10
    with pytest.raises(ConfigError, match=f"Give --paging {kind}") as failure:
        load_api(f"{api.url}/{kind}")
    assert failure.value.report.delivered == 0
    api.records = api.records[:10]
    assert load_api(f"{api.url}/{kind}").read == 10


def test_a_post_is_not_repeated_to_find_further_pages(api, caplog):
    api.page_size = 10
    load_api(f"{api.url}/page", http_body="{}")
    assert len(api.calls) == 1
    assert "as a page may" in caplog.text


def test_pages_that_end_below_the_total_delete_nothing(api):
    url = serve(api, lambda call: {"objects": page_of(api, call), "total": 15})
    load_api(url, paging="page", delete_missing=True, **SQLITE)
    api.records.pop()
    with pytest.raises(LoadError, match="nothing is deleted"):
        load_api(url, paging="page", delete_missing=True, **SQLITE)
    assert table("SELECT count(*) FROM t") == [(15,)]


@pytest.mark.parametrize("sign", [{}, {"has_more": False, "next": "k"}, {"total": 5, "next": None}])
def test_a_single_page_needs_no_option(api, sign):
    assert load_api(serve(api, lambda call: {"objects": api.records[:5], **sign})).read == 5


@pytest.mark.parametrize("first", [0, 1])
def test_pages_may_count_from_zero_or_one(api, first):
    load_api(serve(api, lambda call: {"objects": page_of(api, call, first)}), paging="page")
    assert loaded_ids() == ALL


def test_an_api_that_gives_everything_without_a_page_number(api):
    api.guard = lambda call: None if "page" in call.query else {"objects": api.records}
    assert load_api(f"{api.url}/page", paging="page").read == 15


def test_records_that_differ_on_each_request(api):
    def answer(call):
        return {"objects": [{**one, "signed": len(api.calls)} for one in page_of(api, call)]}

    assert load_api(serve(api, answer), paging="page").read == 15


def test_a_list_of_links(api):
    links = [{"relation": "self", "url": "/x"}, {"relation": "next", "url": "/link?from=5"}]
    load_api(serve(api, lambda call: {"link": links, "objects": api.records[:5]}))
    assert loaded_ids() == ALL


def test_pages_that_end_while_the_api_says_more(api, caplog):
    url = serve(api, lambda call: {"objects": page_of(api, call), "has_more": True})
    with pytest.raises(LoadError, match="'has_more' that more follows"):
        load_api(url, paging="page")
    load_api(serve(api, lambda call: {"objects": page_of(api, call), "total": 99}), paging="page")
    assert "may cap its results" in caplog.text


def test_an_api_that_insists_on_the_page_number(api):
    api.guard = lambda call: None if "page" in call.query else Answer({}, 400)
    load_api(f"{api.url}/page", paging="page")
    assert loaded_ids() == ALL


def test_a_given_first_page_is_not_probed(api):
    load_api(f"{api.url}/page?page=2&fields=a,b", paging="page")
    assert [call.query for call in api.calls] == [{"fields": "a,b", "page": n} for n in "234"]


def test_a_token_on_the_last_page(api):
    url = serve(api, lambda call: {"items": [], "next": "k", "more": False})
    options = {"paging": "cursor", "next_path": "next", "json_record_path": "items"}
    assert load_api(url, more_path="more", **options).read == 0
    assert len(api.calls) == 1
    with pytest.raises(LoadError, match=r"never end.*--more-path"):
        load_api(url, **options)


def test_endless_empty_pages(api, monkeypatch):
    monkeypatch.setattr("dataloader_sources.http.paging.MAX_EMPTY_PAGES", 20)
    url = serve(api, lambda call: {"objects": [], "next": len(api.calls)})
    with pytest.raises(LoadError, match="20 pages in a row"):
        load_api(url, paging="cursor", next_path="next")


def test_an_empty_page_with_a_cursor_is_not_the_end(api):
    pages = {None: ([1], "a"), "a": ([], "b"), "b": ([2], "")}

    def answer(call):
        ids, following = pages[call.query.get("cursor")]
        return {"objects": [{"id": one} for one in ids], "next": following}

    load_api(serve(api, answer), paging="cursor", next_path="next")
    assert loaded_ids() == [1, 2]


def test_a_parameter_that_the_api_ignores(api):
    with pytest.raises(LoadError, match="check --page-param"):
        load_api(f"{api.url}/offset", paging="offset", page_param="skip")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"next_path": "meta.next_curser"}, "Did you mean 'meta.next_cursor'"),
        ({"more_path": "more"}, "--more-path: .* has no 'more'"),
        ({"total_path": "total"}, "--total-path: .* has no 'total'"),
        ({"json_record_path": "object"}, "Did you mean 'objects'"),
        ({"json_record_path": None}, "--json-record-path objects"),
        ({"next_path": None}, "needs --next-path"),
        ({"paging": None}, "--paging cursor"),
        ({"rate_limit": "fast"}, "--rate-limit takes"),
        ({"http_body": "{a"}, "--http-body is not JSON"),
        ({"params_in": "body"}, "needs an --http-body"),
        ({"oauth_client_id": "a"}, "--oauth-url"),
    ],
)
def test_wrong_options(api, options, message):
    with pytest.raises(ConfigError, match=message):
        load_api(f"{api.url}/cursor", **{"paging": "cursor", **KINDS["cursor"], **options})


@pytest.mark.parametrize(("count", "extra"), [(12, {}), (15, {"total": 15}), (3, {"next": None})])
def test_404_after_the_last_page(api, count, extra):
    del api.records[count:]

    def answer(call):
        return {"objects": found, **extra} if (found := page_of(api, call)) else Answer({}, 404)

    load_api(serve(api, answer), paging="page")
    assert loaded_ids() == ALL[:count]


@pytest.mark.parametrize(
    "fault",
    [
        Answer({}, 404),
        Answer({}, 500),
        Answer(b"<html>Sign in</html>", headers={"Content-Type": "text/html"}),
        Answer(b'{"objects": [{"id": 6}, {"id"'),
        Answer(b""),
        Answer({"message": "try later"}),
        Answer({"objects": None, "errors": [{"message": "timed out"}]}),
        Answer({"objects": [], "error": {"message": "quota"}}),
    ],
)
def test_a_broken_page_fails_and_deletes_nothing(api, fault):
    options = {"paging": "page", "delete_missing": True, "max_deletes": 99, **SQLITE}
    load_api(f"{api.url}/page", **options)
    api.guard = lambda call: fault if call.query.get("page") == "2" else None
    with pytest.raises(LoadError) as failure:
        load_api(f"{api.url}/page", retry_seconds=0, **options)
    assert failure.value.exit_code == 1
    assert table("SELECT count(*) FROM t") == [(15,)]


def test_the_total_ends_paging_and_shows_a_gap(api):
    url = serve(api, lambda call: {"objects": page_of(api, call), "n": 15})
    load_api(url, paging="page", first_page=1, total_path="n")
    assert len(api.calls) == 3
    del api.records[10:]
    with pytest.raises(LoadError, match=r"announced 15 records.* after 10"):
        load_api(url, paging="page", total_path="n")


def test_a_cursor_from_the_last_record_or_a_header(api):
    def answer(call):
        found = api.records[int(call.query.get("after", 0)) :][:4]
        more = found[-1]["id"] < 15
        return Answer({"objects": found, "more": more}, headers={"X-At": found[-1]["id"]})

    for path in ("last:id", "header:x-at"):
        url = serve(api, answer)
        load_api(url, paging="cursor", page_param="after", next_path=path, more_path="more")
        assert loaded_ids() == ALL


def test_graphql(api):
    def answer(call):
        start = call.json["variables"].get("after", 0)
        info = {"endCursor": start + 5, "hasNextPage": start < 10}
        return {"data": {"all": {"nodes": api.records[start : start + 5], "pageInfo": info}}}

    load_api(
        serve(api, answer),
        http_body='{"query": "q", "variables": {"n": 5}}',
        json_record_path="data.all.nodes",
        paging="cursor",
        params_in="body",
        page_param="variables.after",
        next_path="data.all.pageInfo.endCursor",
        more_path="data.all.pageInfo.hasNextPage",
    )
    assert loaded_ids() == ALL
    assert api.calls[-1].method == "POST"
    assert api.calls[-1].json == {"query": "q", "variables": {"n": 5, "after": 10}}


def test_a_limit_spares_the_api(api):
    api.records = [{"id": number} for number in range(5000)]
    load_api(f"{api.url}/link", limit=3)
    assert loaded_ids() == [0, 1, 2]
    assert len(api.calls) < 10


def test_values_keep_their_digits_and_late_fields_load(api):
    late = b'{"id": 12345678901234567890123, "a": {"b": 0.12345678901234567890}, "zip": "00420"}'
    pages = {"1": b'[{"id": 1}]', "2": b"[" + late + b", 7]", "3": b"[]"}
    url = serve(api, lambda call: pages[call.query.get("page", "1")])
    report = load_api(url, paging="page", json_record_path=None, map_title="zip", map_body="a.b")
    assert (report.read, report.delivered, report.rejected) == (3, 2, 1)
    with open("out.jsonl") as lines:
        item = json.loads(list(lines)[1])
    assert (item["id"], item["title"]) == ("12345678901234567890123", "00420")
    assert "0.12345678901234567890" in item["body"]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ('[{"id": 1, "t": "Zürich"}]'.encode("utf-8-sig"), "text/plain"),
        ('[{"id": 1, "t": "Zürich"}]'.encode("utf-16"), "application/json"),
        ('[{"id": 1, "t": "Zürich"}]'.encode("latin-1"), "application/json; charset=ISO-8859-1"),
        ('{"id": 1, "t": "Zürich"}\n'.encode(), "application/x-ndjson"),
        ('{"id": 1, "t": "Zürich", "tags": ["a"]}'.encode(), "application/json"),
    ],
)
def test_forms_of_an_answer(api, body, kind):
    url = serve(api, lambda call: Answer(body, headers={"Content-Type": kind}))
    load_api(url, json_record_path=None, **SQLITE)
    assert table("SELECT id, t FROM t") == [(1, "Zürich")]


def test_one_long_answer(api):
    api.records = [{"id": number, "text": "x" * 1000} for number in range(6000)]
    api.page_size = 6000
    load_api(f"{api.url}/next-url")
    assert loaded_ids() == list(range(6000))


@pytest.mark.parametrize(
    ("query", "beside", "advice"),
    [
        ("", {"isLast": False}, "--paging page"),
        ("", {"last": False}, "--paging page"),
        ("", {"offset": "itr8/rec5"}, "--next-path offset"),
        ("", {"page": 1, "per_page": 5}, "full page"),
        ("?limit=5", {}, "full page"),
    ],
)
def test_a_first_page_is_not_taken_for_all(api, query, beside, advice):
    api.routes["/x"] = lambda call: {"objects": api.records[:5], **beside}
    with pytest.raises(ConfigError, match=advice):
        load_api(f"{api.url}/x{query}")
    assert load_api(f"{api.url}/x{query}", paging="none").read == 5


@pytest.mark.parametrize("beside", [{"isLast": True}, {"total": 5}, {"next": None, "offset": 0}])
def test_a_full_page_that_says_it_is_the_last_is_all(api, beside):
    api.routes["/x"] = lambda call: {"objects": api.records[:5], **beside}
    assert load_api(f"{api.url}/x?limit=5").read == 5


def test_a_flag_for_the_last_page_is_read_that_way_round(api):
    api.routes["/x"] = lambda call: {**api._offset(call), "isLast": call.query["offset"] == "10"}
    assert load_api(f"{api.url}/x", paging="offset", more_path="isLast").read == 15


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("total_path", [None, "total"])
def test_offsets_that_count_from_one_lose_and_repeat_nothing(api, size, total_path):
    def from_one(call):
        start = max(int(call.query["offset"]), 1) - 1
        return {"objects": api.records[start : start + size], "total": 15}

    api.routes["/x"] = from_one
    assert load_api(f"{api.url}/x", paging="offset", total_path=total_path).read == 15
    assert loaded_ids() == list(range(1, 16))


@pytest.mark.parametrize("fault", [{"status": "error"}, {"success": False}, {"ok": False}])
def test_a_failure_under_status_200_is_not_the_end(api, fault):
    failed = {"objects": [], "message": "backend down", **fault}
    api.guard = lambda call: failed if call.query.get("page") == "2" else None
    with pytest.raises(LoadError, match="backend down"):
        load_api(f"{api.url}/page", paging="page")


def source(url, *options):
    return "--source-type", "http", "--source-url", url, *options


def ids_of(rows):
    return [int(row["id"]) for row in rows]


@pytest.mark.parametrize("beside", [{"pagination": {"cursor": "abc"}}, {"moreResult": True}])
def test_the_command_stops_at_a_sign_of_more(api, cli, beside):
    url = serve(api, lambda call: {"objects": api.records[:3], **beside})
    assert "--paging none" in refusal(cli, *source(url, "--json-record-path", "objects"))


@pytest.mark.parametrize(
    "beside",
    [
        {"weiter": True},
        {"moreResult": "Y"},
        {"complete": False},
        {"truncated": 1},
        {"next_id": 4},
        {"search_after": [1700000000, "a"]},
        {"recordCount": 250},
        {"meta": {"page": {"info": {"token": "eyJpZCI6M30="}}}},
        {"meta": {"partial": "true"}},
        {"resume": "eyJpZCI6M30="},
        {"paging": {"cursors": {"before": "QQ", "after": "Qg"}}},
        {"paging": {"position": "WzE2MDld"}, "total": 3},
        {"links": {"suivant": "/x?p=2"}},
        {"cursor_id": "c", "meta": {"page_token": 7}},
    ],
)
def test_a_way_on_is_known_by_its_shape(api, beside):
    url = serve(api, lambda call: {"objects": api.records[:3], **beside})
    with pytest.raises(ConfigError, match="--paging none"):
        load_api(url)
    assert load_api(url, paging="none").read == 3


@pytest.mark.parametrize(
    "beside",
    [
        {"success": True, "status": "OK", "request_id": "9f86d081884c7d65", "took": 15},
        {"generated": "2024-01-02T03:04:05Z", "apiVersion": "2024-01.beta", "cached": True},
        {"moreResult": False, "resume": "eyJpZCI6M30="},
        {"pagination": {"cursor": None, "prev_cursor": "eyJpZCI6M30="}},
        {"hasMore": "N"},
        {"server": "web-prod-01", "timezone": "America/New_York", "complete": True},
        {"total": 3, "account": "AC9f86d081884c"},
        {"source": "https://example.com/about", "base": "EUR", "links": {"self": "/x?p=1"}},
    ],
)
def test_what_an_answer_says_of_itself_is_no_way_on(api, beside):
    assert load_api(serve(api, lambda call: {"objects": api.records[:3], **beside})).read == 3


def test_a_link_may_hold_semicolons_and_commas(api, cli):
    def answer(call):
        page = int(call.query.get("page", 1))
        link = '</x>; title="a, <b>; rel=next"; rel=first'
        link += f', </x?q=a==1;b==2,3&page={page + 1}>; rel="next"' * (page < 3)
        return Answer(page_of(api, call), headers={"Link": link})

    assert ids_of(loaded(cli, *source(serve(api, answer)))) == ALL
    assert api.calls[-1].query["q"] == "a==1;b==2,3"


@pytest.mark.parametrize("status", [301, 302])
def test_a_redirected_post_keeps_its_body(api, other_api, cli, status):
    api.routes["/new"] = lambda call: api.records[: call.json["n"] if call.body else 9]
    url = serve(api, lambda call: Answer({}, status, {"Location": "/new"}))
    assert ids_of(loaded(cli, *source(url, "--http-body", '{"n": 2}'))) == [1, 2]
    serve(api, lambda call: Answer({}, status, {"Location": f"{other_api.url}/page"}))
    assert "another host" in refusal(cli, *source(url, "--http-body", "{}"), code=1)
    assert not other_api.calls


def test_metadata_and_records_in_one_list(api, cli):
    url = serve(api, lambda call: [{"pages": 3, "total": 15}, page_of(api, call) or None])
    assert "--json-record-path 1 " in refusal(cli, *source(url, "--paging", "page"))
    assert "--paging" in refusal(cli, *source(url, "--json-record-path", "1"))
    options = ("--paging", "page", "--json-record-path", "1", "--total-path", "0.total")
    assert ids_of(loaded(cli, *source(url, *options[:4]))) == ALL
    assert ids_of(loaded(cli, *source(url, *options))) == ALL


@pytest.mark.parametrize(("body", "status"), [({}, 202), ([], 202), ({"message": "busy"}, 200)])
def test_a_page_that_is_not_ready_is_a_failure(api, cli, body, status):
    def answer(call):
        return Answer(body, status) if call.query.get("page") == "2" else page_of(api, call)

    refusal(cli, *source(serve(api, answer), "--paging", "page"), code=1)


@pytest.mark.parametrize("headers", [{"Retry-After": 0}, {"X-RateLimit-Remaining": 0}])
def test_a_rate_limit_under_status_403_is_waited_out(api, cli, headers):
    url = serve(api, lambda call: api.records if api.calls[1:] else Answer({}, 403, headers))
    assert ids_of(loaded(cli, *source(url))) == ALL


def test_a_record_that_an_offset_skipped_is_not_deleted(api, cli):
    def remove_the_first(call):
        if call.query["offset"] == "5" and len(api.records) == 15:
            del api.records[0]

    command = source(f"{api.url}/offset", "--paging", "offset", "--json-record-path", "objects")
    command += ("--destination", "sqlite:///out.db", "--table", "t", "--key", "id")
    cli(*command, "--delete-missing")
    api.guard = remove_the_first
    assert cli(*command, "--delete-missing", "--json").json["deleted"] == 0
    cli(*command, "--delete-missing")
    assert table("SELECT id FROM t ORDER BY id") == [(id,) for id in ALL[1:]]


@pytest.mark.parametrize(
    "answer",
    [
        {"status": "error", "message": "Invalid API key"},
        {"message": "API rate limit exceeded", "documentation_url": "/limits"},
        {"code": 429, "msg": "Too many requests", "data": None},
        {"success": False},
    ],
)
def test_a_bare_message_replaces_no_table(api, answer):
    options = {"json_record_path": None, "map_id": None, **SQLITE}
    load_api(serve(api, lambda call: api.records), **options)
    with pytest.raises(LoadError, match="answered with an error"):
        load_api(serve(api, lambda call: answer), **options)
    assert table("SELECT count(*) FROM t") == [(15,)]


@pytest.mark.parametrize(
    "record",
    [{"id": 1, "status": "failed", "message": "No stock"}, {"status": "ok", "message": "Running"}],
)
def test_a_lone_record_may_have_a_status_and_a_message(api, record):
    load_api(serve(api, lambda call: record), json_record_path=None, map_id=None, **SQLITE)
    assert table("SELECT message FROM t") == [(record["message"],)]


@pytest.mark.parametrize("last", [{}, {"objects": None, "message": "Slow down"}])
def test_an_earlier_page_s_total_stops_deletes(api, last):
    def answer(call):
        start = int(call.query.get("cursor", 0))
        following = start + 7 if start < 14 else None
        page = {"objects": api.records[start : start + 7], "total": 15, "next": following}
        return last if is_failing and start == 14 else page

    options = {"paging": "cursor", "next_path": "next", "delete_missing": True, **SQLITE}
    is_failing = False
    load_api(serve(api, answer), **options)
    is_failing = True
    with pytest.raises(LoadError, match="nothing is deleted"):
        load_api(serve(api, answer), **options)
    assert table("SELECT count(*) FROM t") == [(15,)]


def test_an_empty_page_before_the_last_one_does_not_end_the_paging(api):
    def answer(call):
        return {"objects": [] if call.query.get("page") == "2" else page_of(api, call), "pages": 3}

    load_api(serve(api, answer), paging="page")
    assert loaded_ids() == ALL[:5] + ALL[10:]


@pytest.mark.parametrize("flag", ["finished", "isDone", "done", "last", "end_of_list", "no_more"])
def test_a_flag_may_say_that_nothing_follows(api, flag):
    def answer(call):
        return {"objects": page_of(api, call), "meta": {flag: call.query.get("page") == "3"}}

    load_api(serve(api, answer), paging="page", more_path=f"meta.{flag}")
    assert loaded_ids() == ALL


def test_repeated_records_do_not_count_toward_the_total(api):
    def answer(call):
        start = int(call.query.get("cursor", 1)) - 1
        return {"objects": api.records[start : start + 5], "total": 15}

    load_api(serve(api, answer), paging="cursor", next_path="last:id", total_path="total")
    assert sorted(set(loaded_ids())) == ALL


def test_a_total_may_count_what_remains(api):
    def answer(call):
        return {"objects": page_of(api, call), "total": 20 - 5 * int(call.query.get("page", 1))}

    load_api(serve(api, answer), paging="page", total_path="total")
    assert loaded_ids() == ALL


@pytest.mark.parametrize("flag", ["unfinished", "not_done"])
def test_a_negated_end_flag_says_that_more_follows(api, flag):
    def answer(call):
        return {"objects": page_of(api, call), flag: call.query.get("page") != "3", "total": 16}

    load_api(serve(api, answer), paging="page", more_path=flag, delete_missing=True, **SQLITE)
    assert table("SELECT count(*) FROM t") == [(15,)]


def test_a_total_that_shrinks_still_ends_the_paging(api):
    def answer(call):
        page = {"objects": page_of(api, call), "total": 15 + (call.query["page"] == "1")}
        return page if page["objects"] else Answer({}, 404)

    load_api(serve(api, answer), paging="page", first_page=1, total_path="total")
    assert loaded_ids() == ALL


def chain(api, last, **beside):
    """Pages of five that each lead on, and then `last`."""

    def answer(call):
        start = int(call.query.get("cursor", 0))
        page = {"objects": api.records[start : start + 5], "next": str(start + 5), **beside}
        return {"data": page} if start < 15 else last

    options = {"paging": "cursor", "next_path": "data.next", "json_record_path": "data.objects"}
    return {"url": serve(api, answer), **options}


@pytest.mark.parametrize("last", [{"data": None}, {}, Answer(b"", 204)])
def test_a_blank_answer_is_no_end_after_a_flag_has_promised_more(api, last):
    with pytest.raises(LoadError, match=r"said in 'data\.has_more' that more follows"):
        load_api(**chain(api, last, has_more=True))
    assert load_api(**chain(api, last)).read == 15


@pytest.mark.parametrize(
    "beside",
    [
        {"status": "OVER_QUERY_LIMIT"},
        {"code": 40100, "message": "Too many requests"},
        {"Errors": [{"Message": "no"}]},
    ],
)
def test_an_empty_page_that_tells_of_a_failure_is_no_end(api, beside):
    with pytest.raises(LoadError, match="answered with an error"):
        load_api(**chain(api, {"data": {"objects": []}, **beside}))
    last = {"data": {"objects": []}, "message": "No more results"}
    assert load_api(**chain(api, last, has_more=True)).read == 15


@pytest.mark.parametrize("past", ["empty", "refused", "message", "again"])
def test_a_cursor_is_followed_past_a_stale_total(api, past):
    again = api.records[:5] if past == "again" else []
    last = {"data": {"objects": again, "next": "99", "total": 10}}
    last = {"refused": Answer({}, 400), "message": {"error": "no more"}}.get(past, last)
    options = chain(api, last, total=10)
    load_api(**options, total_path="data.total")
    assert loaded_ids() == ALL


def test_a_search_that_gave_up_deletes_nothing(api):
    url = serve(api, lambda _: {"objects": api.records, "incomplete_results": True})
    with pytest.raises(LoadError, match="by its 'incomplete_results', so nothing is deleted"):
        load_api(url, paging="none", delete_missing=True, **SQLITE)
