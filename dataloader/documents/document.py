"""What a parser makes of a file."""

from __future__ import annotations

from dataclasses import dataclass

LOCKED = "the file is locked with a password"


@dataclass
class Document:
    body: str = ""
    title: str | None = None
    author: str | None = None
    pages: int | None = None
    has_unread_scans: bool = False
    """It has pictures in place of text, and tesseract is not installed."""
    has_unread_attachments: bool = False


class DocumentError(Exception):
    """This file cannot be read. The message is the reason of its reject."""
