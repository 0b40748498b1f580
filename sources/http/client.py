"""Fetches pages, with the credentials and at the pace that the options give."""

from __future__ import annotations

import logging
import math
import threading
import time
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import quote_plus

import requests

from dataloader.errors import ConfigError, LoadError
from dataloader.files.http import HttpClient, basic_auth, parse_headers, refusal
from dataloader.files.locations import public_name
from dataloader.options import secrets
from dataloader.options.declaring import seconds
from dataloader.retry import DEFAULT_SECONDS, Retry
from dataloader.values import to_json

from .page import Page
from .request import Request, checked_url, with_query

log = logging.getLogger(__name__)

MAX_ANSWER_GB = 10
_IN_MEMORY_BYTES = 4_000_000
_RENEW_EARLY_SECONDS = 30
_FORM = "application/x-www-form-urlencoded"


class Pace:
    """Keeps a gap between the requests of any number of threads."""

    def __init__(self, gap: float) -> None:
        self._gap, self._free_at, self._lock = gap, 0.0, threading.Lock()

    def wait(self, stop: threading.Event) -> bool:
        """False if it was stopped."""
        with self._lock:
            is_stopped = stop.wait(max(0, self._free_at - time.monotonic()))
            self._free_at = time.monotonic() + self._gap
        return not is_stopped


class ApiClient(HttpClient):
    moved_statuses = (301, 302)  # a query without its body would load other records

    def __init__(self, url: str, args: Namespace, paces: dict[str | None, Pace]) -> None:
        """Clients that share `paces` share each rate limit."""
        retry = Retry(getattr(args, "retry_seconds", DEFAULT_SECONDS))
        super().__init__(url, _headers(args), retry, args.source_timeout)
        self._args = args
        uses_oauth = args.oauth_url or args.oauth_client_id or args.oauth_client_secret
        self._tokens = _Tokens(args, retry) if uses_oauth else None
        self._pace = paces.setdefault(args.rate_limit, Pace(_gap(args.rate_limit)))

    def fetch(self, request: Request) -> Page:
        with SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
            save = partial(_save, file)
            call = partial(self.call, request.method, request.url, save, **self._body(request))
            reply = call()
            if reply.status_code == 401 and self._tokens:
                self._tokens.discard(reply.request.headers.get("Authorization"))
                reply = call()
            if not 200 <= reply.status_code < 300:
                raise refusal(reply, request.url)
            if reply.status_code == 202:
                raise LoadError(
                    f"{public_name(request.url)} answered 202: it took the request, but has no "
                    "records ready. Run again later."
                )
            if reply.status_code != 200:
                save(reply)
            page = Page(reply, file, self._args.json_record_path, self._args.json_columns)
        log.info("%s: %d records", page.name, page.count)
        return page

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """Runs for each attempt, so a token is never older than the pause before it."""
        self._wait_for_turn()
        if self._tokens:
            self.credentials |= self._tokens.header()
        prepared = super().prepare_request(request)
        self._add_key(prepared)
        return prepared

    def rebuild_auth(
        self, prepared_request: requests.PreparedRequest, response: requests.Response
    ) -> None:
        self._wait_for_turn()
        super().rebuild_auth(prepared_request, response)
        self._add_key(prepared_request)

    def _add_key(self, request: requests.PreparedRequest) -> None:
        url = request.url or ""
        if self._args.key_param and self.is_home(url):
            request.url = with_query(url, self._args.key_param, self._args.api_key)

    def _body(self, request: Request) -> dict[str, Any]:
        if request.body is None:
            return {}
        kind = str(self.headers.get("Content-Type", "application/json"))
        is_form = kind.lower().startswith(_FORM) and isinstance(request.body, Mapping)
        data = request.body if is_form else to_json(request.body).encode()
        return {"data": data, "headers": {"Content-Type": kind}}

    def _wait_for_turn(self) -> None:
        if not self._pace.wait(self.retry.stop):
            raise LoadError("Stopped while waiting for the API.")


class _Tokens:
    """Access tokens by OAuth's client credentials grant (RFC 6749, section 4.4)."""

    def __init__(self, args: Namespace, retry: Retry) -> None:
        if not (args.oauth_url and args.oauth_client_id and args.oauth_client_secret):
            raise ConfigError(
                "OAuth needs all of --oauth-url, --oauth-client-id and --oauth-client-secret."
            )
        self._args, self._retry = args, retry
        self._url = checked_url(args.oauth_url, "--oauth-url")
        self._header: dict[str, str] = {}
        self._good_until = -math.inf
        self._lock = threading.Lock()

    def header(self) -> dict[str, str]:
        with self._lock:
            if time.monotonic() >= self._good_until:
                self._renew()
            return self._header

    def discard(self, refused: str | bytes | None) -> None:
        """Another thread may have renewed it already, and a new token may end the one before."""
        with self._lock:
            if refused in self._header.values():
                self._good_until = -math.inf

    def _renew(self) -> None:
        client_id, secret = self._args.oauth_client_id, self._args.oauth_client_secret
        reply = self._ask(basic_auth(quote_plus(client_id), quote_plus(secret)), {})
        if reply.status_code in (400, 401, 403):  # the standard's other way, which some insist on
            reply = self._ask({}, {"client_id": client_id, "client_secret": secret})
        if reply.status_code != 200:
            raise LoadError(f"Cannot get an OAuth token: {refusal(reply, self._url)}")
        try:
            grant = reply.json()
            token = str(grant["access_token"])
        except (ValueError, TypeError, KeyError):
            raise LoadError(
                f"{public_name(self._url)} answered without an access_token. Check --oauth-url."
            ) from None
        secrets.remember(token)
        self._header = parse_headers({"Authorization": f"Bearer {token}"}, "The OAuth token")
        self._good_until = math.inf
        with suppress(KeyError, TypeError, ValueError):
            life = float(grant["expires_in"])
            self._good_until = time.monotonic() + life - min(_RENEW_EARLY_SECONDS, life / 4)

    def _ask(self, headers: dict[str, str], fields: dict[str, str]) -> requests.Response:
        args = self._args
        form = {"scope": args.oauth_scope, "audience": args.oauth_audience, **fields}
        headers = {"Accept": "application/json", **headers}
        with HttpClient(self._url, headers, self._retry, args.source_timeout) as client:
            # A redirect would take the secret in the form along.
            return client.call(
                "POST",
                self._url,
                data={"grant_type": "client_credentials", **form},
                allow_redirects=False,
            )


def _headers(args: Namespace) -> dict[str, str]:
    has_basic = args.source_user or args.source_password
    if sum(map(bool, (has_basic, args.bearer_token, args.oauth_url))) > 1:
        raise ConfigError("Give only one of --source-user, --bearer-token and --oauth-url.")
    if (args.key_header or args.key_param) and not args.api_key:
        raise ConfigError("--key-header and --key-param need --api-key.")
    headers = {"Accept": "application/json, */*;q=0.5"}
    if has_basic:
        headers |= basic_auth(args.source_user or "", args.source_password or "")
    if args.bearer_token:
        token = args.bearer_token.strip().removeprefix("Bearer ")
        headers |= parse_headers({"Authorization": f"Bearer {token}"}, "--bearer-token")
    if args.api_key and (args.key_header or not args.key_param):
        headers |= parse_headers({args.key_header or "X-API-Key": args.api_key}, "--api-key")
    return headers | parse_headers(args.source_header, "--source-header")


def _gap(rate: str | None) -> float:
    """The seconds between requests."""
    if not rate:
        return 0
    count, _, period = rate.replace(" ", "").lower().partition("/")
    try:
        if float(count) > 0:
            return seconds(period if period[:1].isdigit() else f"1{period or 's'}") / float(count)
    except ValueError:
        pass
    raise ConfigError(f"--rate-limit takes a rate such as 5/s, 100/m or 900/15m, not '{rate}'.")


def _save(file: IO[bytes], reply: requests.Response) -> None:
    file.seek(0)
    file.truncate()
    for block in reply.iter_content(1 << 18):
        file.write(block)
        if file.tell() > MAX_ANSWER_GB * 1e9:
            raise LoadError(
                f"{public_name(reply.url)} answered with over {MAX_ANSWER_GB} GB. Ask for pages."
            )
    file.seek(0)
