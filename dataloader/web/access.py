"""Who may read the pages."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Collection
from dataclasses import dataclass, field

from flask import abort, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    host_names: Collection[str] = ()
    """The names, besides localhost, that the server is reached by."""

    def check(self) -> None:
        """Refuse the current request unless it may be answered."""
        if not self._is_our_host(request.headers.get("Host", "")):
            abort(400, "This server does not go by that name. Allow it with --allow-host.")
        if self.token and not hmac.compare_digest(_bytes(_presented()), _bytes(self.token)):
            raise Unauthorized(
                "Give the token as the password, with any user name, or as a bearer token.",
                www_authenticate=WWWAuthenticate("basic", {"realm": "dataloader"}),
            )

    def _is_our_host(self, header: str) -> bool:
        # Another site can point its own name at this address, and so read the pages as its own.
        host = header[1:].partition("]")[0] if header[:1] == "[" else header.partition(":")[0]
        if host.lower() in {"localhost", *map(str.lower, self.host_names)}:
            return True
        try:
            return ipaddress.ip_address(host).is_loopback or bool(self.token)
        except ValueError:
            return False


def _presented() -> str:
    given = request.authorization
    return (given and (given.token or given.password)) or ""


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
