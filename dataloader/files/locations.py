"""Reads the paths and URLs that users give."""

from __future__ import annotations

import os
import posixpath
import re
from urllib.parse import SplitResult, unquote, urlsplit

from dataloader.errors import ConfigError
from dataloader.options import secrets

STANDARD_INPUT = "-"
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_DATABASE = re.compile(
    r"(sqlite|postgres|postgresql|mysql|mariadb|mssql|oracle|duckdb|snowflake)(\+\w+)?://",
    re.IGNORECASE,
)
# What upload programs and browsers call a file until it is complete. Office's locks start with ~$.
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


def scheme_of(location: str) -> str:
    """The URL's scheme, or "" for a local path or a `file://` URL."""
    match = _SCHEME.match(location)
    return match[1].lower() if match and match[1].lower() != "file" else ""


def is_http(location: str) -> bool:
    return scheme_of(location) in ("http", "https")


def is_output_file(destination: str | None) -> bool:
    """Whether a --destination is a path, or a file on a server that we write to."""
    if destination is None or destination == STANDARD_INPUT:
        return False
    return "://" not in destination or scheme_of(destination) in ("s3", "sftp")


def local_path(location: str) -> str:
    if location.lower().startswith("file://"):
        return unquote(location[len("file://") :].removeprefix("localhost"))
    return os.path.expanduser(location)


def split_url(url: str) -> SplitResult:
    """As `urlsplit`, except that outside HTTP a `?` or `#` belongs to the path."""
    if database := _DATABASE.match(url):
        raise ConfigError(
            f"A {database[0]} address names a database, not a file. To read it, use "
            "--source-type database with --db-connection."
        )
    try:
        parts = urlsplit(url if is_http(url) else url.replace("?", "%3F").replace("#", "%23"))
        if parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise ConfigError(
        f"{secrets.redact(url)} has no valid host and port. In a password, write / as %2F, "
        "? as %3F and # as %23."
    )


def public_name(location: str) -> str:
    """An absolute path, or a URL that is safe to show and is the same under a new password."""
    if not scheme_of(location):
        return printable(os.path.abspath(local_path(location)))
    parts = split_url(location)
    secrets.remember(parts.password)
    # Without a password, the user in an HTTP address is usually a token.
    is_token = is_http(location) and not parts.password
    secrets.remember(parts.username if is_token else None)
    user = f"{parts.username}@" if parts.username and not is_token else ""
    host = parts.netloc.rpartition("@")[2]
    if not is_http(location):
        return f"{parts.scheme}://{user}{host}{printable(remote_path(location))}"
    query = secrets.unsigned(secrets.without_credentials(f"?{parts.query}")) if parts.query else ""
    return f"{parts.scheme}://{user}{host}{parts.path}{query}"


def remote_path(url: str) -> str:
    """The path on the server. An S3 key is taken as it is written, as AWS's own tools do."""
    if scheme_of(url) == "s3":
        return "/" + url[len("s3://") :].partition("/")[2]
    return (
        unquote(split_url(url).path, errors="replace" if is_http(url) else "surrogateescape") or "/"
    )


def file_name(location: str) -> str:
    """The last part of a path or URL."""
    path = printable(remote_path(location)) if scheme_of(location) else public_name(location)
    return posixpath.basename(path.rstrip("/"))


def is_unfinished(name: str, pattern: str) -> bool:
    """Whether a wildcard should pass over this file, as one that is still being written."""
    return _looks_unfinished(name) and not _looks_unfinished(pattern)


def _looks_unfinished(name: str) -> bool:
    return name.startswith("~$") or name.lower().endswith(_UNFINISHED)


def printable(path: str) -> str:
    """Spell out the bytes of a file name that are not UTF-8, so that it can be stored."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
