"""Sends the log to the console or a file, without secrets."""

from __future__ import annotations

import logging
import os

from dataloader.cli.output import printable
from dataloader.errors import ConfigError
from dataloader.secrets import redact

# Their debug output holds headers, URLs and queries.
_LIBRARIES = (
    *("aiobotocore", "apprise", "asyncio", "botocore", "chardet", "filelock"),
    *("fsspec", "paramiko", "s3fs", "sqlalchemy", "urllib3"),
)


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        record.message = printable(redact(record.message))
        return super().formatMessage(record)

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def start_logging(verbosity: int, file: str | None = None) -> None:
    handler: logging.Handler = logging.StreamHandler()
    if file:
        try:
            os.close(os.open(file, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o600))
            handler = logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise ConfigError(f"Cannot write the --log-file {file}: {error.strerror}.") from None
    detailed = file or verbosity
    handler.setFormatter(
        _Formatter("%(asctime)s %(levelname)s %(message)s" if detailed else "%(message)s")
    )
    level = (logging.WARNING, logging.INFO, logging.DEBUG)[min(verbosity, 2)]
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _LIBRARIES:
        logging.getLogger(name).setLevel(logging.CRITICAL if name == "paramiko" else logging.ERROR)
