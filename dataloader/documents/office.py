"""Office Open XML and OpenDocument files, which are both XML in a ZIP archive."""

from __future__ import annotations

import io
import mimetypes
import posixpath
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from lxml import etree

from dataloader.documents.document import LOCKED, Document, DocumentError
from dataloader.formats.text import text_of
from dataloader.search.text import body_text

MOST_UNPACKED_MB = 200

_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True)
_PARTS_WITH_TEXT = {"header", "footer", "footnotes", "endnotes", "comments"}
_PARTS_WITH_TEXT |= {"slide", "notesSlide", "chart", "diagramData", "drawing"}
_OOXML_BREAKS = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "ptab": "\t", "noBreakHyphen": "-"}
_OOXML_BREAKS |= {"comment": "\n", "den": "/", "sup": "^"}
# The font Symbol, from A and from a, and its commonest signs.
_SYMBOLS = dict(enumerate("ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", 0x41))
_SYMBOLS |= dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ", 0x61))
_SYMBOLS |= {0x2D: "-", 0xA3: "≤", 0xB0: "°", 0xB1: "±", 0xB3: "≥", 0xB4: "×", 0xB9: "≠"}
# Text that a reader does not see: a second form of a drawing, tracked changes, and slide numbers.
_OOXML_UNSEEN = ("{*}Fallback", "{*}del", "{*}moveFrom", "{*}tabs", "{*}fld")
_ODF_BREAKS = {"p": "\n", "h": "\n", "line-break": "\n", "tab": "\t", "s": " "}
_ODF_UNSEEN = ("{*}tracked-changes", "{*}binary-data", "{*}note-citation", "{*}page-number")


def read_package(content: bytes) -> Document:
    """An archive that is no document has no text."""
    package = _Package(content)
    if "_rels/.rels" in package.names:
        return _read_ooxml(package, content)
    if {"content.xml", "META-INF/manifest.xml"} <= package.names:
        return _read_open_document(package)
    return Document()


def workbook_text(content: bytes) -> str:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    lines = []
    for name in book.sheet_names:
        lines.append(name)
        for row in book.get_sheet_by_name(name).to_python():
            if cells := [_cell_text(cell) for cell in row if cell != ""]:
                lines.append("\t".join(cells))
    return "\n".join(lines)


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.0f}" if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"


class _Package:
    def __init__(self, content: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        self.names = set(self._archive.namelist())

    def check_size(self) -> None:
        """zipfile reads no more of a member than its entry says."""
        members = self._archive.infolist()
        size = sum(one.file_size for one in members if one.file_size > 2 * one.compress_size)
        if size > MOST_UNPACKED_MB * 10**6:
            raise DocumentError(f"the file unpacks to more than {MOST_UNPACKED_MB} MB")

    def read(self, name: str) -> bytes:
        return self._archive.read(name)

    def tree(self, name: str) -> Any:
        with self._archive.open(name) as member:
            return etree.parse(member, _PARSER).getroot()

    def properties(self, *names: str) -> dict[str, str]:
        """The texts and attributes in these parts, by their names without a namespace."""
        found = {}
        for name in self.names.intersection(names):
            for element in self.tree(name).iter(etree.Element):
                for key, value in [(element.tag, element.text or ""), *element.items()]:
                    found[_local(key)] = value
        return found

    def links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and name of each part that this one refers to, by the reference's id."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        links = {}
        for link in self.tree(listing).iter("{*}Relationship") if listing in self.names else ():
            target = posixpath.normpath(posixpath.join("/", folder, link.get("Target"))).lstrip("/")
            if link.get("TargetMode") != "External":
                links[link.get("Id")] = (link.get("Type").rpartition("/")[2], target)
        return links


def _read_ooxml(package: _Package, content: bytes) -> Document:
    parts = dict(package.links("").values())
    main = parts.get("officeDocument", "")
    if not main:
        return Document()
    package.check_size()
    facts = package.properties(
        parts.get("core-properties", ""), parts.get("extended-properties", "")
    )
    document = Document("", facts.get("title"), facts.get("creator"), _count(facts.get("Pages")))
    if main.startswith("xl/"):
        sheets = [name for kind, name in package.links(main).values() if kind.endswith("sheet")]
        beside = [name for one in sheets for name in _with_text(package.links(one).values())]
        texts = _part_texts(package, [name for name in beside if name in package.names], set())
        document.body = workbook_text(content) + "".join(texts)
        return document
    root, links = package.tree(main), package.links(main)
    # The order of the slides is that of this list, whatever their parts are called.
    slides = [
        links[value][1]
        for slide in root.iterfind("{*}sldIdLst/{*}sldId")
        for key, value in slide.items()
        if key.endswith("}id")
    ]
    others = _with_text(links.values())
    document.body = _ooxml_text(root) + "".join(_part_texts(package, slides + others, {main}))
    chunks = [name for kind, name in links.values() if kind == "aFChunk"]
    document.body += "".join(f"\n{_chunk_text(package.read(name), name)}" for name in chunks)
    document.pages = len(slides) or document.pages
    return document


def _chunk_text(content: bytes, name: str) -> str:
    """Programs that make Word files often embed a page or another document as it is."""
    if content.startswith(b"PK"):
        return read_package(content).body
    kind = mimetypes.guess_type(name)[0] or "text/html"
    text = text_of(content, kind)[0] or b""
    return body_text({"body": text.decode(), "mime_type": kind})


def _with_text(links: Iterable[tuple[str, str]]) -> list[str]:
    return [name for kind, name in links if kind in _PARTS_WITH_TEXT]


def _part_texts(package: _Package, parts: list[str], seen: set[str]) -> Iterator[str]:
    for part in parts:
        if part not in seen:
            seen.add(part)
            yield "\n" + _ooxml_text(package.tree(part))
            linked = [link for link in package.links(part).values() if link[0] != "slide"]
            yield from _part_texts(package, _with_text(linked), seen)


def _ooxml_text(root: Any) -> str:
    etree.strip_elements(root, *_OOXML_UNSEEN)
    for box in list(root.iter("{*}txbxContent")):  # it stands within a line
        etree.SubElement(box, "br")
    names = ("t", "text", "sym", "ddList", *_OOXML_BREAKS)
    return "".join(map(_element_text, root.iter(*(f"{{*}}{name}" for name in names))))


def _element_text(element: Any) -> str:
    name = _local(element.tag)
    if name == "sym":
        facts = _attributes(element)
        known = _SYMBOLS if facts.get("font") == "Symbol" else {}
        return known.get(int(facts.get("char", "0"), 16) & 0xFF, " ")
    if name == "ddList":  # a form's list, of which the first entry is chosen by default
        entries = [_attributes(one)["val"] for one in element.iter("{*}listEntry")]
        chosen = next((int(_attributes(one)["val"]) for one in element.iter("{*}result")), 0)
        return "".join(entries[chosen : chosen + 1])
    if name in ("sup", "text") and not (len(element) or element.text):
        return ""  # a sum without a limit, or the kind of a form's field
    return _OOXML_BREAKS.get(name) or "\n" * (name == "text") + (element.text or "")


def _attributes(element: Any) -> dict[str, str]:
    return {_local(key): value for key, value in element.items()}


def _read_open_document(package: _Package) -> Document:
    package.check_size()
    if package.tree("META-INF/manifest.xml").find(".//{*}encryption-data") is not None:
        raise DocumentError(LOCKED)
    facts = package.properties("meta.xml")
    body = package.tree("content.xml").find("{*}body")
    pages = len(body.findall("*/{*}page")) or _count(facts.get("page-count"))
    for sheet in body.iterfind("{*}spreadsheet/{*}table"):
        sheet.text = "".join(f"{one}\n" for key, one in sheet.items() if _local(key) == "name")
    text = _open_document_text(body)
    if body.find("{*}text") is not None and "styles.xml" in package.names:  # headers and footers
        text += "".join(map(_open_document_text, package.tree("styles.xml").iter("{*}master-page")))
    author = facts.get("initial-creator") or facts.get("creator")
    return Document(text, facts.get("title"), author, pages)


def _open_document_text(root: Any) -> str:
    etree.strip_elements(root, *_ODF_UNSEEN, with_tail=False)
    for element in root.iter(*(f"{{*}}{name}" for name in _ODF_BREAKS)):
        mark = _ODF_BREAKS[_local(element.tag)]
        element.tail = mark + (element.tail or "")
    for aside in root.iter("{*}note", "{*}annotation", "{*}frame", "{*}custom-shape", "{*}rect"):
        aside.text = "\n" + (aside.text or "")  # it stands within a line
    for fact in root.iterfind(".//{*}annotation/*"):  # its author and date
        fact.tail = fact.tail or "\n"
    return str(etree.tostring(root, method="text", encoding="unicode", with_tail=False))


def _count(text: str | None) -> int | None:
    return int(text) or None if text and text.isdecimal() and len(text) < 10 else None


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]
