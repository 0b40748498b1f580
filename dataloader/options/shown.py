"""An option's value as it may be stored and shown."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dataloader.options import secrets
from dataloader.options.config_file import anchored
from dataloader.options.declaring import Argument

_ANY_HOST = "https://host/"


def shown(argument: Argument, value: Any) -> Any:
    """Without credentials. This goes into job keys, so it must stay as it is."""
    if argument.is_secret:
        return secrets.MASK
    if isinstance(value, list | tuple):
        return [shown(argument, one) for one in value]
    if isinstance(value, Mapping):
        return {
            str(key): secrets.MASK if _names_secret(key, inner) else shown(argument, inner)
            for key, inner in value.items()
        }
    if not isinstance(value, str):
        return value
    if argument.type == "any" and value.lstrip().startswith("{"):
        with suppress(ValueError):
            return shown(argument, json.loads(value))
    is_file = argument.type == "path" or argument.name == "destination"
    if is_file:
        return secrets.without_credentials(anchored(value, Path()))
    if argument.metavar == "COMMAND":
        return secrets.masked_command(value)
    name, colon, rest = value.partition(":")
    if argument.is_list and colon and secrets.is_secret_name(name):  # a header
        secrets.remember(rest.strip())
        return f"{name}: {secrets.MASK}"
    return secrets.without_credentials(value)


def holds_secret(argument: Argument, value: Any) -> bool:
    return secrets.MASK in str(shown(argument, value)) or bool(secrets.known_in(str(value)))


def _names_secret(key: Any, value: Any) -> bool:
    return isinstance(value, str) and secrets.is_secret_name(str(key))


def stored(options: Mapping[str, Any], is_vouched_for: Callable[[str], bool]) -> dict[str, Any]:
    """Options as the state keeps them: only what is known to be harmless."""

    def kept(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple) and name != "http_body":
            return [kept(name, one) for one in value]
        if isinstance(value, str) and secrets.is_address(value):
            return secrets.harmless("", value)
        if name == "endpoint" and is_vouched_for(name):  # the end of an address
            return secrets.harmless("", _ANY_HOST + value).removeprefix(_ANY_HOST)
        if name in ("source_header", "http_body"):
            return _of_request(name, value)
        # Without a password, the user is usually a key.
        is_key = name == "source_user" and "source_password" not in options
        if isinstance(value, int | float) or (is_vouched_for(name) and not is_key):
            return value
        # Most such values name a table or a column, which messages must be able to name too.
        is_suspect = not isinstance(value, str) or secrets.is_secret(name, value)
        with secrets.scope(None if is_suspect else {}):
            return secrets.harmless(name, value)

    return {name: kept(name, value) for name, value in options.items()}


def _of_request(name: str, value: Any) -> Any:
    if isinstance(value, str) and name == "http_body":
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    elif isinstance(value, str) and ":" in value:
        header, _, text = value.partition(":")
        return f"{header}: {secrets.harmless(header.strip(), text.strip())}"
    return secrets.harmless(name, value)
