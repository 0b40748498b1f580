"""Credentials, retries and the rate limit."""

import base64
import threading
import time
from email.utils import formatdate
from pathlib import Path
from urllib.parse import parse_qsl, quote

import pytest

import dataloader
from dataloader import LoadError
from tests.servers.api import Answer
from tests.sources.http_loading import load_api, loaded_ids

KEY = "made/up+key@42"
BASIC = "Basic " + base64.b64encode(f"ann:{KEY}".encode()).decode()
WAYS = {
    "bearer": ({"bearer_token": KEY}, "Authorization", f"Bearer {KEY}"),
    "basic": ({"source_user": "ann", "source_password": KEY}, "Authorization", BASIC),
    "key": ({"api_key": KEY}, "X-API-Key", KEY),
    "named key": ({"api_key": KEY, "key_header": "Apikey"}, "Apikey", KEY),
    "parameter": ({"api_key": KEY, "key_param": "appid"}, "appid", KEY),
    "header": ({"source_header": [f"X-Pass: {KEY}"]}, "X-Pass", KEY),
}


def sent(call, name):
    return call.query.get(name) or call.headers[name]


@pytest.fixture
def oauth(api, other_api):
    """Tokens come from `other_api`. `issued` has the time at which each stops working."""
    issued = {}

    def grant(call):
        token = f"token-{len(issued)}"
        issued[token] = time.monotonic() + other_api.life
        return {"access_token": token, "expires_in": other_api.life}

    def guard(call):
        token = call.headers["Authorization"].removeprefix("Bearer ")
        return None if time.monotonic() < issued.get(token, 0) else Answer({}, 401)

    other_api.routes["/token"], other_api.life, api.guard = grant, 3600, guard
    options = {"oauth_client_id": "me", "oauth_client_secret": KEY, "oauth_scope": "read"}
    return issued, {"oauth_url": f"{other_api.url}/token", **options}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("hop", ["next", "redirect"])
def test_credentials_stay_with_their_host(api, other_api, way, hop):
    options, name, value = WAYS[way]
    elsewhere = f"{other_api.url}/next-url?from=10"
    api.routes["/a"] = lambda call: {"objects": api.records[:5], "next": "/b?x=1"}
    api.routes["/b"] = lambda call: (
        {"objects": [], "next": elsewhere}
        if hop == "next"
        else Answer(status=302, headers={"Location": elsewhere})
    )
    assert load_api(f"{api.url}/a", **options).read == 10
    assert [sent(call, name) for call in api.calls] == [value, value]
    assert [sent(call, name) for call in other_api.calls] == [None]


def test_a_body_stays_with_its_host(api, other_api):
    elsewhere = f"{other_api.url}/link"
    api.routes["/a"] = lambda call: {"objects": [], "next": elsewhere}
    api.routes["/b"] = lambda call: Answer(status=307, headers={"Location": elsewhere})
    assert load_api(f"{api.url}/a", http_body={"secret": KEY}).read == 15
    with pytest.raises(LoadError):
        load_api(f"{api.url}/b", http_body={"secret": KEY})
    assert not any(call.body for call in other_api.calls)


def test_a_form_as_the_body(api):
    form = "Content-Type: application/x-www-form-urlencoded"
    load_api(f"{api.url}/page", http_body={"q": "a&b"}, source_header=[form])
    assert api.calls[0].body == b"q=a%26b"


@pytest.mark.parametrize(
    "flags",
    [
        ["--source-url", "{url}?api_key=" + quote(KEY, safe="")],
        ["--source-url", "{url}", "--api-key", KEY, "--key-param", "appid"],
        ["--source-url", "{url}", "--bearer-token", KEY],
        ["--source-url", "{url}", "--http-body", f'{{"client": {{"secret": "{KEY}"}}}}'],
    ],
)
def test_secrets_reach_no_log_report_or_state(api, cli, flags):
    api.routes["/x"] = lambda call: Answer({"detail": f"bad key {KEY}"}, 400)
    flags = [flag.replace("{url}", f"{api.url}/x") for flag in flags]
    result = cli("--source-type", "http", *flags, "-vv", "--json", code=1)
    assert "400" in result.json["error"]
    assert "bad key" in result.json["error"]
    stored = b"".join(path.read_bytes() for path in Path("meta").rglob("*") if path.is_file())
    for spelling in (KEY, quote(KEY, safe="")):
        assert spelling not in result.out + result.err + stored.decode("latin-1")


def test_the_job_outlives_a_key_but_not_a_tenant(api):
    def job(key, tenant):
        headers = [f"X-Key: {key}", f"X-Tenant: {tenant}"]
        return load_api(f"{api.url}/link?api_key={key}", source_header=headers).job_id

    assert job("first-key", 1) == job("second-key", 1) != job("second-key", 2)


def test_oauth_asks_once(api, other_api, oauth):
    assert load_api(f"{api.url}/link", **oauth[1]).read == 15
    (call,) = other_api.calls
    assert call.body == b"grant_type=client_credentials&scope=read"
    assert base64.b64decode(call.headers["Authorization"][6:]) == b"me:made%2Fup%2Bkey%4042"


def test_oauth_with_the_secret_in_the_form(api, other_api, oauth):
    def guard(call):
        is_right = dict(parse_qsl(call.body.decode())).get("client_secret") == KEY
        return None if is_right else Answer({"error": "invalid_client"}, 401)

    other_api.guard = guard
    assert load_api(f"{api.url}/link", **oauth[1]).read == 15
    with pytest.raises(LoadError, match=r"Cannot get an OAuth token.*401"):
        load_api(f"{api.url}/link", **oauth[1] | {"oauth_client_secret": "wrong"})


def test_a_token_that_expires_during_a_pause(api, other_api, oauth):
    other_api.life = 2
    check, busy, seen = api.guard, [Answer({}, 429, {"Retry-After": 3})], []

    def guard(call):
        seen.append(check(call))
        return seen[-1] or (busy.pop() if busy and "from" in call.query else None)

    api.guard = guard
    load_api(f"{api.url}/link", **oauth[1])
    assert loaded_ids() == list(range(1, 16))
    assert len(other_api.calls) >= 2
    assert not any(seen)


def test_parallel_requests_share_one_renewal(api, other_api, oauth):
    issued, options = oauth
    together = threading.Barrier(4, timeout=20)

    def guard(call):
        token = call.headers["Authorization"].removeprefix("Bearer ")
        if token == "token-0" and "of" in call.query:
            time.sleep(together.wait() / 10)
            return Answer({}, 401)
        return None if token == list(issued)[-1] else Answer({}, 401)

    api.guard, api.routes["/x"] = guard, lambda call: [{"id": n} for n in range(4)]
    streams = {"a": {"endpoint": "x"}, "b": {"parent": "a", "endpoint": "x?of={id}"}}
    dataloader.load(
        source_type="http",
        source_url=api.url,
        streams=streams,
        key="id",
        destination="sqlite:///out.db",
        **options,
    )
    assert len(issued) == 2


def test_one_renewal_on_401(api, other_api, oauth):
    issued, options = oauth
    check = api.guard

    def revoke_first(call):
        if "from" in call.query:
            issued["token-0"] = 0
        return check(call)

    api.guard = revoke_first
    assert load_api(f"{api.url}/link", **options).read == 15
    api.guard, api.calls = (lambda call: Answer({}, 401)), []
    with pytest.raises(LoadError, match="401"):
        load_api(f"{api.url}/link", **options)
    assert len(api.calls) == 2


def test_retry_after_as_a_date(api):
    until = int(time.time()) + 3
    busy = [Answer({}, 503, {"Retry-After": formatdate(until, usegmt=True)})]
    asked_at = []
    api.guard = lambda call: busy.pop() if busy else asked_at.append(time.time())
    assert load_api(f"{api.url}/link").read == 15
    assert asked_at[0] >= until - 0.05


def test_an_endless_retry_after_fails_and_frees_the_lock(api):
    api.guard = lambda call: Answer({}, 429, {"Retry-After": 90000})
    with pytest.raises(LoadError, match="pause of 90000 s") as failure:
        load_api(f"{api.url}/link")
    assert (failure.value.exit_code, len(api.calls)) == (1, 1)
    api.guard = lambda call: None
    assert load_api(f"{api.url}/link").read == 15


def test_a_transfer_that_breaks_is_repeated(api):
    cut = [Answer(b'{"objects": [{"id": 6}', headers={"Content-Length": 99, "Connection": "close"})]
    api.guard = lambda call: cut.pop() if cut and "from" in call.query else None
    load_api(f"{api.url}/link")
    assert loaded_ids() == list(range(1, 16))


@pytest.mark.parametrize("rate", ["10", "10/s", "600/min", "9000/15m"])
def test_the_rate_limit(api, rate):
    start = time.monotonic()
    load_api(f"{api.url}/link", rate_limit=rate)
    assert [call.time - start >= at / 10 for at, call in enumerate(api.calls)] == [True] * 3
