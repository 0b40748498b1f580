"""SFTP to hosts whose keys are known."""

from __future__ import annotations

import logging
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any, BinaryIO, cast
from urllib.parse import SplitResult

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from dataloader.errors import ConfigError, LoadError
from dataloader.files.access import Access
from dataloader.files.places.server import Entry, FileStatus, Upload

_REQUESTS_IN_FLIGHT = 256
_REQUEST_BYTES = 1 << 15
_USUAL_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "~/.ssh/known_hosts")

# paramiko logs a traceback for each fault that it also raises.
_LOG_CHANNEL = f"{__name__}.paramiko"
logging.getLogger(_LOG_CHANNEL).setLevel(logging.CRITICAL)


class _RefuseUnknownHost(paramiko.MissingHostKeyPolicy):
    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        raise ConfigError(
            f"The host key of {hostname} is not known. If its owner confirms {key.fingerprint}, "
            "add this line to ~/.ssh/known_hosts, or to the file given as --known-hosts: "
            f"{hostname} {key.get_name()} {key.get_base64()}"
        )


class _Client(paramiko.SFTPClient):
    """Keeps the bytes of a name that is not UTF-8, at which paramiko would stop a whole listing."""

    def _request(self, *request: Any) -> Any:
        kind, answer = super()._request(*request)  # type: ignore[misc]
        answer.get_text = lambda: os.fsdecode(answer.get_string())
        return kind, answer


def _usable_lines(known_hosts: Iterable[str]) -> Iterator[str]:
    """The lines that give a host's key. paramiko stops at any other, such as `@cert-authority`."""
    lines = [line.split() for path in known_hosts for line in Path(path).read_bytes().splitlines()]
    revoked = {words[3] for words in lines if words[:1] == [b"@revoked"] and len(words) > 3}
    for words in lines:
        if len(words) > 2 and words[0][:1] not in b"@#" and words[2] not in revoked:
            with suppress(ValueError, InvalidHostKey, paramiko.SSHException):
                if HostKeyEntry.from_line(line := b" ".join(words[:3]).decode("ascii")):
                    yield f"{line}\n"


class SftpServer(SFTPFileSystem):  # type: ignore[misc]
    cachable = False

    def __init__(
        self, url: SplitResult, user: str | None, password: str | None, access: Access
    ) -> None:
        for flag, path in (("--ssh-key", access.ssh_key), ("--known-hosts", access.known_hosts)):
            if path and not os.path.isfile(path):
                raise ConfigError(f"{flag} names {path}, which is not a file.")
        self._access = access
        timeouts = ("timeout", "banner_timeout", "auth_timeout", "channel_timeout")
        # Trying every key first can use up the attempts that the server allows.
        try_own_keys = not (password or access.ssh_key)
        super().__init__(
            url.hostname,
            port=url.port or 22,
            username=user,
            password=password,
            key_filename=access.ssh_key,
            allow_agent=try_own_keys,
            look_for_keys=try_own_keys,
            **dict.fromkeys(timeouts, access.source_timeout),
        )

    def _connect(self) -> None:
        # fsspec's own connection loads no host keys, and waits for ever on a silent server.
        self.client = paramiko.SSHClient()
        self.client.set_log_channel(_LOG_CHANNEL)
        known = [self._access.known_hosts] if self._access.known_hosts else _USUAL_KNOWN_HOSTS
        with NamedTemporaryFile("w") as usable:
            usable.writelines(_usable_lines(filter(os.path.isfile, map(os.path.expanduser, known))))
            usable.flush()
            self.client.load_system_host_keys(usable.name)
        self.client.set_missing_host_key_policy(_RefuseUnknownHost())
        try:
            self.client.connect(self.host, **self.ssh_kwargs)
            transport = self.client.get_transport()
            assert transport
            channel = transport.open_session()
            channel.settimeout(self._access.source_timeout)
            channel.invoke_subsystem("sftp")
            self.ftp = _Client(channel)
        except BaseException as error:
            self.client.close()
            if isinstance(error, paramiko.BadHostKeyException):
                raise LoadError(
                    f"The host key of {self.host} has changed, to {error.key.fingerprint}. Have "
                    "its owner confirm that before you replace the line in the known hosts file."
                ) from error
            raise

    def entries(self, folder: str) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for entry in self.ftp.listdir_attr(os.fsencode(folder)):  # type: ignore[arg-type]
            name, is_link = entry.filename, stat.S_ISLNK(entry.st_mode or 0)
            with suppress(FileNotFoundError):  # a link to nothing
                path = os.fsencode(posixpath.join(folder, name))
                status = self.ftp.stat(path) if is_link else entry
                if stat.S_ISDIR(status.st_mode or 0):
                    found[name] = "linked folder" if is_link else "folder"
                else:
                    found[name] = FileStatus(status.st_size, status.st_mtime)
        return found

    def version(self, path: str) -> FileStatus:
        status = self.ftp.stat(os.fsencode(path))
        if stat.S_ISDIR(status.st_mode or 0):
            raise FileNotFoundError(path)
        return FileStatus(status.st_size, status.st_mtime)

    def download(self, path: str, target: IO[bytes]) -> None:
        self.ftp.getfo(
            os.fsencode(path), target, max_concurrent_prefetch_requests=_REQUESTS_IN_FLIGHT
        )

    def can_hold(self, path: str, *, makes_folders: bool) -> bool:
        has_folder = makes_folders or self._is_folder(posixpath.dirname(path))
        return has_folder and not self._is_folder(path)

    def reader(self, path: str) -> BinaryIO:
        return cast(BinaryIO, self.ftp.open(os.fsencode(path), "rb", _REQUEST_BYTES))

    def upload(self, upload: Upload, path: str, beside: str) -> bool:
        self._make_folder(posixpath.dirname(path))
        target, draft = os.fsencode(path), os.fsencode(beside)
        try:
            self._send(upload, draft, target)
            if upload.extends and self._version_or_none(path) != upload.old:
                self.ftp.remove(draft)
                return False
            self._rename(draft, target)
        except BaseException as error:
            if not isinstance(error, TimeoutError):
                with suppress(Exception):
                    self.ftp.remove(draft)
            raise
        return True

    def close(self) -> None:
        self.client.close()

    def _send(self, upload: Upload, draft: bytes, target: bytes) -> None:
        size, content = upload.size, upload.content
        content.seek(0)
        with self.ftp.open(draft, "wb", 0) as file:
            with suppress(OSError):  # there is no old file, or the server has no modes
                file.chmod(stat.S_IMODE(self.ftp.stat(target).st_mode or 0o644))
            while block := content.read(_REQUEST_BYTES):
                # `putfo` never reads the answers to its last writes, which may tell of a full disk.
                file.set_pipelined(content.tell() < size)
                file.write(block)
        if (arrived := self.ftp.stat(draft).st_size) != size:
            raise OSError(f"the server kept {arrived} of {size} bytes")

    def _rename(self, draft: bytes, target: bytes) -> None:
        try:
            self.ftp.posix_rename(draft, target)
        except OSError as error:
            if error.errno or isinstance(error, TimeoutError):
                raise
            try:
                self.ftp.rename(draft, target)  # most servers refuse this over a file
            except OSError as refusal:
                raise LoadError(
                    f"{self.host} cannot replace {os.fsdecode(target)} in one step ({refusal}). "
                    "Remove the file first, or give --destination a new name."
                ) from refusal

    def _make_folder(self, path: str) -> None:
        if path != "/" and not self._is_folder(path):
            self._make_folder(posixpath.dirname(path))
            try:
                self.ftp.mkdir(os.fsencode(path))
            except OSError:
                if not self._is_folder(path):  # else another stream was quicker
                    raise

    def _is_folder(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return stat.S_ISDIR(self.ftp.stat(os.fsencode(path)).st_mode or 0)
        return False

    def _version_or_none(self, path: str) -> FileStatus | None:
        with suppress(FileNotFoundError):
            return self.version(path)
        return None
