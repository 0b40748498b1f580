"""Tells a file's format by its content, and reads its text. This runs in a child process."""

from __future__ import annotations

import codecs
import io
import os
import re
import signal
import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from dataloader.documents.document import LOCKED, Document, DocumentError
from dataloader.errors import LoadError, describe

if TYPE_CHECKING:
    from email.message import EmailMessage

    from PIL.Image import Image

MOST_CHARACTERS = 20_000_000

_OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_PICTURE = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|GIF8[79]a|RIFF....WEBP|BM....\0{4}")
_MAIL = re.compile(rb"(?:From .*\n)?(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*)+\r?\n")
_SENDER = re.compile(rb"^(?:from|mime-version):", re.IGNORECASE | re.MULTILINE)
_DOCUMENT_NAMES = (".pdf", ".docx", ".pptx", ".xlsx", ".odt", ".odp", ".ods")
# PDFium puts U+FFFE where a hyphen has split a word at the end of a line.
_UNWANTED = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\xad\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class DocumentParser:
    seconds: float
    """For a file, and anew for each scanned page. After that, SIGALRM ends the process."""
    tesseract: str | None
    languages: str

    def parse(self, content: bytes, name: str) -> Document:
        """`name` tells a damaged document from a file of another kind."""
        try:
            document = self._read(content, name.lower()) if content else Document()
        except (DocumentError, ImportError):
            raise
        except MemoryError:
            raise DocumentError("the file needs too much memory to read") from None
        except LoadError as error:
            raise DocumentError(str(error)) from None
        except Exception as error:  # each library has its own classes, and raises built-in ones
            raise DocumentError(f"the file is damaged ({describe(error)[:200]})") from None
        if len(document.body) > MOST_CHARACTERS:
            raise DocumentError(f"the file has over {MOST_CHARACTERS:,} characters of text")
        document.body = _tidied(document.body)
        document.title = _tidied(document.title or "") or None
        document.author = _tidied(document.author or "") or None
        return document

    def _read(self, content: bytes, name: str) -> Document:
        if content.startswith((b"PK\3\4", _OLE)):
            return _read_office(content, name)
        if _PICTURE.match(content):
            return self._read_picture(content)
        head = _MAIL.match(content, 0, 100_000)
        if name.endswith(".eml") or (head and _SENDER.search(head[0])):
            return self._read_mail(content)
        if b"%PDF-" in content[:1024]:
            return self._read_pdf(content)
        if name.endswith(_DOCUMENT_NAMES):
            raise DocumentError(f"the file is damaged, or is no {name.rpartition('.')[2]} file")
        return Document() if content.startswith(b"{\\rtf") else _read_plain(content)

    def _read_pdf(self, content: bytes) -> Document:
        import pypdfium2 as pdfium

        from dataloader.documents.pdf_pages import added_texts, is_scan, rendered

        try:
            pdf = pdfium.PdfDocument(content)
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise DocumentError(LOCKED) from None
            raise
        with closing(pdf):
            title, author = map(pdf.get_metadata_value, ("Title", "Author"))
            document = Document("", title, author, len(pdf))
            pdf.init_forms()
            texts = []
            for page in pdf:
                with closing(page):
                    text = page.get_textpage().get_text_range()
                    lines = [text, *added_texts(page)]
                    if is_scan(page, text):
                        scanned = self._read_scan(partial(rendered, page), document).split("\n")
                        known = "\n".join(lines)
                        lines[1:1] = [one for one in scanned if not one or one not in known]
                    texts.append("\n".join(lines))
        document.body = "\n\n".join(texts)
        return document

    def _read_picture(self, content: bytes) -> Document:
        document = Document(has_unread_scans=not self.tesseract)
        if self.tesseract:
            from PIL import Image, ImageSequence

            picture = Image.open(io.BytesIO(content))
            pages = ImageSequence.Iterator(picture) if picture.format == "TIFF" else [picture]
            document.body = "\n\n".join(self._read_scan(page.copy, document) for page in pages)
        return document

    def _read_scan(self, picture: Callable[[], Image], document: Document) -> str:
        if not self.tesseract:
            document.has_unread_scans = True
            return ""
        signal.setitimer(signal.ITIMER_REAL, self.seconds)
        from PIL import Image, ImageOps

        shown = ImageOps.exif_transpose(picture())
        if shown.has_transparency_data:  # what lies under a transparent pixel is often black
            shown = Image.alpha_composite(
                Image.new("RGBA", shown.size, "white"), shown.convert("RGBA")
            )
        # Never the file itself: tesseract takes what it cannot decode for a list of paths.
        grey = io.BytesIO()
        shown.convert("L").save(grey, "PPM")
        done = subprocess.run(
            [self.tesseract, "stdin", "stdout", "-l", self.languages],
            input=grey.getvalue(),
            capture_output=True,
            env={**os.environ, "OMP_THREAD_LIMIT": "1"},
        )
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[:200]
            raise DocumentError(f"tesseract could not read the scan: {said}")
        return done.stdout.decode(errors="replace")

    def _read_mail(self, content: bytes) -> Document:
        mail = _parsed_mail(content)
        document = Document("", _header(mail, "Subject"), _header(mail, "From"))
        document.body = self._part_text(mail, document)
        return document

    def _part_text(self, part: Any, mail: Document) -> str:
        lines = [
            f"{name}: {value}"
            for name in ("Subject", "From", "To", "Cc")
            if (value := _header(part, name))
        ]
        name = part.get_filename() or ""
        if part.is_multipart():
            inner = _inner_parts(part)
            if part.get_content_subtype() == "alternative":  # the last form is the fullest
                inner = [one for one in inner if one.get_content_subtype() != "calendar"]
                texts = [text for one in inner if (text := self._part_text(one, mail).strip())][-1:]
            else:
                texts = [self._part_text(one, mail) for one in inner]
        elif part.get_content_maintype() == "text" and not name.lower().endswith(_DOCUMENT_NAMES):
            texts = [_mail_text(part)]
        elif part.get_content_maintype() == "image" and not part.is_attachment():
            return ""  # a logo or a signature
        else:
            try:
                attached = self.parse(part.get_payload(decode=True), name)
            except DocumentError:
                attached = Document(has_unread_attachments=True)
            mail.has_unread_scans |= attached.has_unread_scans
            mail.has_unread_attachments |= attached.has_unread_attachments
            texts = [attached.body]
        return "\n\n".join(filter(None, ["\n".join(lines), name, *texts]))


def _read_office(content: bytes, name: str) -> Document:
    from dataloader.documents import office

    if not content.startswith(_OLE):
        return Document() if name.endswith(".zip") else office.read_package(content)
    if "EncryptedPackage".encode("utf-16-le") in content:
        raise DocumentError(LOCKED)
    return Document(office.workbook_text(content) if name.endswith(".xls") else "")


def _read_plain(content: bytes) -> Document:
    from dataloader.formats.text import text_of

    try:
        return Document((text_of(content)[0] or b"").decode())
    except LoadError:
        return Document()


def _parsed_mail(content: bytes) -> EmailMessage:
    import email
    import email.policy

    content = content.removeprefix(codecs.BOM_UTF8)
    return email.message_from_bytes(content, policy=email.policy.default)


def _inner_parts(part: Any) -> list[Any]:
    """RFC 2046 forbids base64 for an attached mail, so the parser leaves it, but senders use it."""
    inner: list[Any] = part.get_payload()
    is_encoded = _header(part, "Content-Transfer-Encoding").lower() == "base64"
    if is_encoded and part.get_content_maintype() == "message" and not inner[0].keys():
        inner[0]["Content-Transfer-Encoding"] = "base64"
        return [_parsed_mail(inner[0].get_payload(decode=True))]
    return inner


def _header(part: EmailMessage, name: str) -> str:
    """As plain text, since the parser of addresses drops or fails on those that people type."""
    from email.policy import default

    from dataloader.formats.text import encoding_of

    found = (value for key, value in part.raw_items() if key.lower() == name.lower())
    raw = re.sub(r"[\r\n]", "", next(found, "")).encode(errors="surrogateescape")
    return str(default.header_factory("Subject", raw.decode(encoding_of(raw), "replace"))).strip()


def _mail_text(part: Any) -> str:
    from dataloader.formats.text import WESTERN, decode
    from dataloader.search.text import body_text

    content = part.get_payload(decode=True)
    try:
        charset = codecs.lookup(part.get_content_charset("ascii")).name
        # As in a browser, Latin-1 means Windows' superset. ISO 2022 would pass for UTF-8 below.
        errors = "replace" if charset.startswith("iso2022") else "strict"
        text = content.decode(WESTERN if charset == "iso8859-1" else charset, errors)
    except (LookupError, UnicodeError):  # senders often name the wrong encoding
        text = decode(content, "the mail")
    return body_text({"body": text, "mime_type": part.get_content_type()})


def _tidied(text: str) -> str:
    text = _UNWANTED.sub("", text.replace("\r\n", "\n")).replace("\f", "\n")
    return re.sub(r"\n\n\n+", "\n\n", text).strip()
