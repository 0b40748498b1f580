"""FTP, and FTPS with the certificate checked."""

from __future__ import annotations

import ftplib
import os
import posixpath
import socket
import ssl
from datetime import UTC, datetime
from typing import IO, Any
from urllib.parse import SplitResult

from fsspec.implementations.ftp import FTPFileSystem

from dataloader.errors import LoadError
from dataloader.files.access import Access
from dataloader.files.places.server import Entry, FileStatus

_NO_SUCH_FILE = "550"


class _Ftp(ftplib.FTP):
    """Keeps the bytes of a name that is not UTF-8, at which ftplib would stop a whole listing."""

    def connect(self, *args: Any, **keywords: Any) -> str:
        self.encoding = "latin-1"  # a character for each byte
        return super().connect(*args, **keywords)

    def putline(self, line: str) -> None:
        super().putline(os.fsencode(line).decode("latin-1"))

    def retrlines(self, cmd: str, callback: Any = None) -> str:
        return super().retrlines(cmd, lambda line: callback(os.fsdecode(line.encode("latin-1"))))


class _ResumingTls(_Ftp, ftplib.FTP_TLS):
    """Many servers accept a data connection only if it resumes the control connection's session."""

    def ntransfercmd(
        self, cmd: str, rest: int | str | None = None
    ) -> tuple[socket.socket, int | None]:
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        secured = self.context.wrap_socket(
            data, server_hostname=self.host, session=self.sock.session
        )
        return secured, size


class FtpServer(FTPFileSystem):  # type: ignore[misc]
    def __init__(
        self, url: SplitResult, user: str | None, password: str | None, access: Access
    ) -> None:
        self.ftp = _Ftp()
        super().__init__(
            url.hostname,
            url.port or 21,
            user,
            password,
            timeout=access.source_timeout,
            tls=url.scheme == "ftps",
            use_listings_cache=False,
        )

    def _connect(self) -> None:
        # fsspec's own FTPS connection accepts any certificate.
        if self.tls:
            self.ftp = _ResumingTls(context=ssl.create_default_context())
        try:
            self.ftp.connect(self.host, self.port, self.timeout)
            self.ftp.login(*self.cred)
        except ssl.SSLCertVerificationError as error:
            raise LoadError(
                f"The certificate of {self.host} is not trusted: {error.verify_message}. "
                "Set SSL_CERT_FILE to trust its issuer."
            ) from error

    def entries(self, folder: str) -> dict[str, Entry]:
        folder = folder.rstrip("/") or "/"
        # `ls` reports a folder that it may not read as empty or missing.
        try:
            self.ftp.cwd(folder)
        except ftplib.error_perm as error:
            parent, name = posixpath.split(folder)
            if name and self.entries(parent).get(name) == "folder":
                raise
            raise FileNotFoundError(folder) from error
        try:
            listing = dict(self.ftp.mlsd())
        except ftplib.error_perm as error:
            if str(error).startswith(_NO_SUCH_FILE):
                raise
            listing = {posixpath.basename(name): {} for name in self.ftp.nlst()}
        return {
            name: self._entry(posixpath.join(folder, name), facts)
            for name, facts in listing.items()
            if name not in (".", "..") and facts.get("type", "").lower() not in ("cdir", "pdir")
        }

    def _entry(self, path: str, facts: dict[str, str]) -> Entry:
        kind = facts.get("type", "").lower()
        if kind == "file" and "size" in facts and "modify" in facts:
            return FileStatus(int(facts["size"]), _moment(facts["modify"]))
        try:
            return "folder" if kind == "dir" else self.version(path)
        except FileNotFoundError:  # a folder has no size
            return "linked folder" if "link" in kind else "folder"

    def version(self, path: str) -> FileStatus:
        self.ftp.voidcmd("TYPE I")
        size, modified = self._ask("SIZE", path), self._ask("MDTM", path)
        return FileStatus(int(size) if size else None, _moment(modified) if modified else None)

    def _ask(self, command: str, path: str) -> str | None:
        try:
            return self.ftp.sendcmd(f"{command} {path}")[4:].strip()
        except ftplib.error_perm as error:
            if command == "SIZE" and str(error).startswith(_NO_SUCH_FILE):
                raise FileNotFoundError(path) from error
            return None

    def download(self, path: str, target: IO[bytes]) -> None:
        self.ftp.retrbinary(f"RETR {path}", target.write, self.blocksize)

    def close(self) -> None:
        self.ftp.close()


def _moment(text: str) -> float:
    return datetime.strptime(text[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
