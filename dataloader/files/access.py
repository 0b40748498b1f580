"""The options for reaching remote files and keeping copies of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataloader.options.declaring import Argument, arguments_of, option, switch
from dataloader.options.resolving import Layers

_SAME_ROWS: dict[str, Any] = {"affects_rows": False}
_SHARED = ("ssh_key", "known_hosts", "s3_endpoint", "source_timeout")


@dataclass(frozen=True)
class Access:
    source_header: Sequence[str] | None = option(
        "an HTTP header for the files' host; may be repeated",
        type="password",
        action="append",
        metavar="'NAME: VALUE'",
    )
    source_user: str | None = option("user name for HTTP, FTP or SFTP; access key id for S3")
    source_password: str | None = option(
        "that user's password, the passphrase of --ssh-key, or the S3 secret key", type="password"
    )
    ssh_key: str | None = option(
        "private key file for SFTP (default: the agent and ~/.ssh)", type="path", **_SAME_ROWS
    )
    known_hosts: str | None = option(
        "file of trusted SFTP host keys (default: ~/.ssh/known_hosts)", type="path", **_SAME_ROWS
    )
    s3_endpoint: str | None = option("address of an S3 server other than AWS", metavar="URL")
    source_timeout: float = option(
        "give up on a file server that is silent this long",
        60.0,
        type="duration",
        minimum=0.1,
        **_SAME_ROWS,
    )
    settle: float = option(
        "wait until an FTP or SFTP file has not changed for this long",
        3.0,
        type="duration",
        **_SAME_ROWS,
    )
    max_age: float | None = option(
        "download a file again once its copy is this old", type="duration", **_SAME_ROWS
    )
    refresh: bool = switch("download every file again", **_SAME_ROWS)
    downloads: int = option(
        "files to download side by side", 4, type="int", minimum=1, **_SAME_ROWS
    )

    @classmethod
    def read(cls, options: Mapping[str, Any]) -> Access:
        """Check and convert values as users write them, such as `max_age="2h"`."""
        known = {argument.name: argument for argument in arguments_of(cls)}
        given = dict(options)
        if isinstance(headers := given.get("source_header"), Mapping):
            given["source_header"] = [f"{name}: {value}" for name, value in headers.items()]
        layers = Layers(given, environment=False, config=False)
        layers.refuse_unknown(known, "A download")
        return cls(**layers.values(known))

    @classmethod
    def of_destination(cls, options: object) -> Access:
        """From the values of `FOR_DESTINATIONS`. The source's password stays with the source."""
        given = vars(options)
        return cls(
            source_user=given.get("destination_user"),
            source_password=given.get("destination_password"),
            **{name: given[name] for name in _SHARED if given.get(name) is not None},
        )

    @property
    def has_credentials(self) -> bool:
        from dataloader.files.http import is_private_header, parse_headers

        headers = parse_headers(self.source_header, "--source-header")
        return bool(self.source_password) or any(map(is_private_header, headers))

    def without_credentials(self) -> Access:
        return replace(self, source_header=None, source_user=None, source_password=None)


FOR_DESTINATIONS = (
    Argument("destination_user", "user name for SFTP; access key id for S3"),
    Argument(
        "destination_password",
        "that user's password, the passphrase of --ssh-key, or the S3 secret key",
        "password",
    ),
    *(replace(one, is_shared=True) for one in arguments_of(Access) if one.name in _SHARED),
)
