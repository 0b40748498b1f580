"""Keeps passwords and tokens out of logs, errors, state and reports.

What is shown or stored keeps only the parts of an address or a request that are known to be
harmless. Job keys need the opposite rule, as any part may tell two jobs apart: they leave out only
credentials, so that a new password is no new job. That rule is a stored format, and stays as it is.
"""

from __future__ import annotations

import json
import logging
import re
import traceback
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus, unquote, unquote_plus

T = TypeVar("T")
Registry = dict[str, bool]
"""The values to mask, each with whether it is a credential."""

MASK = "***"

# Credentials.
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|credential|authorization|cookie|signature"
    r"|(api|access|private|account|subscription|license|app|auth)[-_ ]?key"
    r"|(?<!page)(?<!page[-_])token$|(^|[-_ ])(pwd?|pass|auth|sig|bearer)$",
    re.IGNORECASE,
)
_SECRET_HEADER = re.compile("key|token|auth|session|jwt", re.IGNORECASE)
# People leave "@" and "/" in passwords unescaped. Only on the web is a later "@" common.
_URL_PASSWORD = re.compile(
    r"((https?)?://[^/\s:\[]*:)(?!\d+(?:[/?\s]|$))([^\s@]*@(?(2)(?:[^\s/?@]*@)*|(?:[^\s?@]*@)*))"
)
_URL_PARAMETER = re.compile(r"([?&;]([\w.-]+)=)([^&;#\s'\"]+)")
# As in PostgreSQL's and ODBC's connection strings.
_SETTING = re.compile(r"((?:^|[\s;])(password|pwd)=)('[^']+'|\{[^}]+\}|[^;\s'\"]+)", re.IGNORECASE)
_ARGUMENT = re.compile(r"""(?<![\w-])([\w-]+=|--[\w-]+ +(?!-))(?=('[^']+'|"[^"]+"|[^\s'"]+))""")
_OPAQUE = re.compile(r"(?=.*\d)[\w+=-]{16,}")
# What comes and goes with the signature of a presigned URL.
_SIGNATURE = re.compile(r"(?:^|&)(?:x-\w+-)?sig(?:nature)?=", re.IGNORECASE)
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|expires|policy|key-pair-id|\w+access(key)?id", re.IGNORECASE
)
_AZURE_SIGNING = re.compile(r"s[eiprstv]|spr|sip|srt|sdd|ses|sk\w+|s[au]*oid|scid")

# What is known to be harmless.
_HARMLESS_NAME = re.compile(
    r"\$?(page|(per|max)[-_]?(page|results)|(page[-_]?)?size|limit|offset|skip|top|count|format"
    r"|sort|order([-_]?by)?|fields|select|lang|(api[-_])?version|accept(-.*)?|content-type"
    r"|user-agent|host|port|user|dbname|driver|charset|\w*encoding|\w*timeout|keepalives\w*"
    r"|ssl\w*|application_name|options|service|target_session_attrs|unix_socket|mode|uri)",
    re.IGNORECASE,
)
_HARMLESS_VALUE = re.compile(
    r"-?\d{0,3}|true|false|yes|no|\d{4}-\d\d-\d\d([T ][\d:.+ Z-]+)?", re.IGNORECASE
)
_ADDRESS = re.compile(
    r"(?P<scheme>[\w+.-]*://)?"
    r"(?P<user>(?<=://)(?:(?<=http://)|(?<=https://))[^/?]*@"
    r"|(?<=://)(?<!http://)(?<!https://)[^:/]*:[^@]*(?:@[^?]*)?@)?"
    r"(?P<path>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL | re.IGNORECASE,
)
_ADDRESS_IN_TEXT = re.compile(
    r"""(?:(?<![\w+.-])[\w+.-]+://|(?<=\s)/(?=[^\s?]*\?))[^\s'"<>]*[^\s'"<>.,:;)\]]"""
)
_DATABASE_PASSWORD = re.compile(r"((?<!http)(?<!https)://[^:/@\s]*:)[^@]*(?:@[^?\s]*)?@")
_TOKEN = re.compile(
    r"(?<![^\W_])(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[\da-f]{8}(-[\da-f]{4}){4}", re.IGNORECASE
)
_STAND_IN = re.compile(r"\*\*\*([\da-f]{12})?")

# Masking these in every message would garble it, and give them away by doing so.
_SHORTEST_MASKED = 4
_PLAIN = re.compile(r"[A-Za-z][a-z]{0,9}([_. -][A-Za-z][a-z]{0,9}){0,2}|[A-Z]{1,9}|\d{1,5}")
_SUSPECT_NAME = re.compile(r"token|(^|[-_])(key|pat|pin)([-_]|$)", re.IGNORECASE)

_registry: ContextVar[Registry] = ContextVar("secrets")
PROCESS: Registry = {}
"""The registry of a thread that is in no scope. The command, being one run, uses it for all."""


@contextmanager
def scope(known: Registry | None = None) -> Iterator[None]:
    """Collect a run's secrets in `known`, else with those of the run around it, else anew."""
    token = _registry.set(_registry.get({}) if known is None else known)
    try:
        yield
    finally:
        _registry.reset(token)


def in_scope(known: Registry, values: Generator[T, None, None]) -> Iterator[T]:
    """Iterate within a scope that the caller stays out of."""
    with closing(values), suppress(StopIteration):
        while True:
            with scope(known):
                value = next(values)
            yield value


def registry() -> Registry:
    return _registry.get(PROCESS)


def remember(secret: str | None, *, is_credential: bool = True) -> None:
    """Have `redact` mask this value for the rest of the run, plain, percent-encoded or escaped."""
    if secret and len(secret) >= _SHORTEST_MASKED and not _STAND_IN.fullmatch(secret):
        plain, known = unquote(secret), registry()
        encodings = (quote, partial(quote, safe=""), quote_plus)
        encoded = [encode(one) for one in (secret, plain) for encode in encodings]
        quoted = (repr(secret), json.dumps(secret), json.dumps(secret, ensure_ascii=False))
        for form in (secret, plain, *encoded, *(one[1:-1] for one in quoted)):
            known[form] = is_credential or known.get(form, False)


def known_in(text: str) -> Registry:
    """The remembered secrets that `text` holds."""
    plain = unquote(text)
    known = registry().copy()
    return {one: kind for one, kind in known.items() if unquote(one) in plain or one in text}


def redact(text: str, known: Iterable[str] | None = None) -> str:
    """Make a message safe to show or store."""
    text = without_credentials(_masked(text, registry() if known is None else known))
    if "://" not in text and "?" not in text:
        return text
    return _ADDRESS_IN_TEXT.sub(lambda match: _address(match[0], [], digests=False), text)


def redact_record(record: logging.LogRecord, known: Iterable[str] | None = None) -> None:
    try:
        text = record.getMessage()
    except Exception:  # logging would print the arguments as they are
        text = f"{record.pathname}, line {record.lineno}: a log message does not fit its arguments"
    record.msg, record.args = redact(text, known), ()
    if record.exc_info and record.exc_info[1]:
        trace = "".join(traceback.format_exception(record.exc_info[1]))
        record.exc_info, record.exc_text = None, redact(trace, known).rstrip()


class _Redacting(logging.Handler):
    """Masks our records on their way to the handlers of the program that calls us."""

    def emit(self, record: logging.LogRecord) -> None:
        redact_record(record)
        # Python uses its last resort only where there is no handler at all, not even this one.
        own = logging.getLogger(record.name.partition(".")[0])
        fallback = None if logging.root.handlers or own.handlers != [self] else logging.lastResort
        if fallback and record.levelno >= fallback.level:
            fallback.handle(record)


for _package in ("dataloader", "dataloader_sources"):
    logging.getLogger(_package).addHandler(_Redacting())


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, an option or a header is masked wherever its value turns up."""
    is_opaque = _OPAQUE.fullmatch(value) and any(map(str.isalpha, value))
    return bool(is_secret_name(name) or _SUSPECT_NAME.search(name) or is_opaque)


def harmless(name: str, value: Any) -> Any:
    """What may be kept of an address, a header, a body or a plugin's option.

    The rest is masked from now on. A presigned URL comes out the same under a new signature.
    """
    if isinstance(value, Mapping):
        return {str(key): harmless(str(key), one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [harmless(name, one) for one in value]
    if value is None or isinstance(value, bool) or _is_harmless(name, text := str(value)):
        return value
    hidden = [(name, text), (name, text.rpartition(" ")[2])]
    shown = MASK
    if is_address(text) and not is_secret_name(name):
        hidden = []
        shown = _address(unsigned(text.strip()), hidden, digests=is_signed(text))
    for part, secret in hidden:
        if is_secret_name(part) or not _PLAIN.fullmatch(secret):
            remember(secret, is_credential=False)
    return shown


def stored_name(name: str) -> str:
    """Stands for an input in the state: free of secrets, yet unlike any other input's."""
    return (
        _address(unsigned(name), [], digests=True)
        if name.startswith(("http://", "https://"))
        else name
    )


def stored_id(job_id: str) -> str:
    """The same for a job id, which a plugin may have made of an address."""
    job_id = _DATABASE_PASSWORD.sub(rf"\1{MASK}@", job_id)
    return _ADDRESS_IN_TEXT.sub(lambda match: _address(match[0], [], digests=True), job_id)


def without_token(label: str) -> str:
    """A source name or job id, or a digest of it if it shows the token that ends an address."""
    token = _TOKEN.search(label)
    is_hidden = token and any(token[0] in secret for secret in registry().copy())
    return f"url-{_digest(label)}" if is_hidden else label


def stored_place(identity: str) -> str:
    """The same for a destination, whose path is known to be harmless."""
    if "://" not in identity:
        return identity
    identity = _DATABASE_PASSWORD.sub(rf"\1{MASK}@", identity)
    return re.sub(r"\?\S*[^\s,]", lambda match: _address(match[0], [], digests=True), identity)


def is_address(text: str) -> bool:
    return re.match(r"\s*[\w+.-]+://", text) is not None


def _is_harmless(name: str, value: str) -> bool:
    if _STAND_IN.fullmatch(value):
        return True
    is_known = _HARMLESS_NAME.fullmatch(name) or _HARMLESS_VALUE.fullmatch(value)
    return (
        bool(is_known)
        and not is_secret_name(name)
        and "://" not in value
        and not _TOKEN.search(value)
    )


def _address(url: str, hidden: list[tuple[str, str]], *, digests: bool) -> str:
    """Mask all but the harmless parts of a URL, and add the others to `hidden`, with names.

    With `digests`, URLs that differ in a masked part stay apart.
    """

    def mask(name: str, value: str) -> str:
        if _STAND_IN.fullmatch(value):
            return value
        hidden.append((name, value))
        hidden.append((name, unquote_plus(value)))
        return MASK if not digests or is_secret_name(name) else MASK + _digest(value)

    def parameter(match: re.Match[str]) -> str:
        name, value = match[1] or "", match[2]
        return (
            match[0] if _is_harmless(name[:-1], unquote(value)) else name + mask(name[:-1], value)
        )

    def segment(match: re.Match[str]) -> str:
        is_file = match.end() == len(path) and re.search(
            r"\.[a-z]\w{1,6}$", match[0], re.IGNORECASE
        )
        return mask("", match[0]) if not is_file and _holds_secret(match[0]) else match[0]

    parts = _ADDRESS.fullmatch(url)
    assert parts
    scheme, user, path = (parts[name] or "" for name in ("scheme", "user", "path"))
    is_web = scheme.lower() in ("", "http://", "https://")
    if user:
        name, _, password = user[:-1].partition(":")
        # On the web, a user without a password is a token.
        user = (
            f"{name}:{mask('password', password)}@"
            if password or not is_web
            else f"{mask('token', name)}@"
        )
    if is_web:
        path, sign, fragment = path.partition("#")
        path = re.sub(r"(?<=/)[^/]+", segment, path) + sign + (fragment and mask("", fragment))
    query = (
        ""
        if parts["query"] is None
        else "?" + re.sub(r"([^&=]*=)?([^&]*)", parameter, parts["query"])
    )
    return scheme + user + path + query


def _holds_secret(segment: str) -> bool:
    """Whether a part of a path looks like a token, or has a credential that is no plain word."""
    if _TOKEN.search(segment):
        return True
    known = known_in(segment).items()
    return any(is_credential and not _PLAIN.fullmatch(one) for one, is_credential in known)


def _digest(text: str) -> str:
    import hashlib  # OpenSSL adds to the start of every command

    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def _masked(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def is_secret_name(name: str) -> bool:
    """Whether an option, header or parameter of this name holds a credential."""
    return _SECRET_NAME.search(name) is not None


def is_secret_header(name: str) -> bool:
    return is_secret_name(name) or _SECRET_HEADER.search(name) is not None


def looks_like_a_key(name: str, value: object) -> bool:
    """An option such as `key` may hold a credential or a plain name, so its value must tell."""
    return name.lower().endswith("key") and bool(_OPAQUE.fullmatch(str(value)))


def without_credentials(text: str, known: Registry | None = None) -> str:
    """Mask the credentials of `known`, and those of each URL and connection string in `text`."""

    def password(match: re.Match[str]) -> str:
        remember(match[3][:-1])
        return f"{match[1]}{MASK}@"

    def parameter(match: re.Match[str]) -> str:
        if not (is_secret_name(match[2]) or match[2].lower() == "key"):
            return match[0]
        remember(match[3].strip("'{}"))
        return match[1] + MASK

    if known:
        text = _masked(text, [one for one, is_credential in known.copy().items() if is_credential])
    if "=" not in text and "://" not in text:
        return text
    text = _SETTING.sub(parameter, _URL_PASSWORD.sub(password, text))
    return _URL_PARAMETER.sub(parameter, text)


def masked_command(command: str) -> str:
    """Also without the credentials in words such as `API_TOKEN=x` and `--password x`."""
    for name, value in _ARGUMENT.findall(command):
        if is_secret_name(name.rstrip("= ")):
            remember(value.strip("'\""))
            command = command.replace(name + value, name + MASK)
    return without_credentials(command)


def unsigned(url: str) -> str:
    """A presigned URL without the parameters that change each time it is signed."""
    address, _, query = url.partition("?")
    if not is_signed(url):
        return url
    pairs = [(pair.partition("=")[0], pair) for pair in query.split("&")]
    is_azure = {"sig", "sv"} <= {name for name, _ in pairs}
    signing = _AZURE_SIGNING if is_azure else _SIGNING
    kept = [
        pair
        for name, pair in pairs
        if name.lower().endswith("signature") or not signing.fullmatch(name)
    ]
    return f"{address}?{'&'.join(kept)}"


def is_signed(url: str) -> bool:
    return _SIGNATURE.search(url.partition("?")[2]) is not None
