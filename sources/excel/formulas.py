"""Finds formulas that were saved without a result, which calamine reads as empty or as 0."""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from dataloader.errors import LoadError

Uncalculated = dict[int, int]
"""For each row number that has such a formula, the first one's column, counted from 0."""

_BLOCK_BYTES = 1 << 20
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\b([^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[\w:]+>)\s*"
    rb"(?:<(?:\w+:)?(?:v>([^<]*)|(is)>))?"
)
_REFERENCE = re.compile(rb"""\br=["']([A-Z]+)(\d+)""")
_TEXT_RESULT = re.compile(rb"""\bt=["']str""")
_ODS_BARE_FORMULA = re.compile(rb"table:formula=[^<>]*(?:/>|></table:)")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


def find_uncalculated(path: str, sheet: str) -> Uncalculated:
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        if "content.xml" in archive.namelist():
            return _in_ods(archive, sheet)
        return _in_xlsx(archive, sheet) if "xl/workbook.xml" in archive.namelist() else {}


def column_letters(column: int) -> str:
    before, last = divmod(column, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)


def _in_xlsx(archive: zipfile.ZipFile, sheet: str) -> Uncalculated:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    # XlsxWriter saves 0 for every result, and asks the spreadsheet program to calculate.
    zeros_are_stand_ins = any(
        one.get("fullCalcOnLoad") in ("1", "true") for one in workbook.iterfind("{*}calcPr")
    )
    missing: Uncalculated = {}
    zeros: Uncalculated = {}
    for block in _blocks(archive, _sheet_part(archive, workbook, sheet), b"row>"):
        if b"<f" not in block and b":f" not in block:
            continue
        for attributes, result, inline in _FORMULA.findall(block):
            if not (result or inline or _TEXT_RESULT.search(attributes)):
                missing.setdefault(*_place(attributes, sheet))
            elif zeros_are_stand_ins and result == b"0":
                zeros.setdefault(*_place(attributes, sheet))
            else:
                zeros_are_stand_ins = False
    return zeros | missing if zeros_are_stand_ins else missing


def _sheet_part(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    parts = {name.lower(): name for name in archive.namelist()}
    for entry in workbook.iterfind("{*}sheets/{*}sheet"):
        link = next((value for key, value in entry.items() if key.endswith("}id")), None)
        part = posixpath.normpath(posixpath.join("/xl", targets.get(link, "")))[1:].lower()
        if entry.get("name") == sheet and part in parts:
            return parts[part]
    raise zipfile.BadZipFile(f"the part for sheet '{sheet}' is missing")


def _place(attributes: bytes, sheet: str) -> tuple[int, int]:
    reference = _REFERENCE.search(attributes)
    if reference is None:
        raise LoadError(
            f"Sheet '{sheet}' has formulas that were never calculated. "
            "Open the workbook in a spreadsheet program and save it."
        )
    column = 0
    for letter in reference[1]:
        column = column * 26 + letter - ord("A") + 1
    return int(reference[2]), column - 1


def _in_ods(archive: zipfile.ZipFile, sheet: str) -> Uncalculated:
    missing: Uncalculated = {}
    if not any(map(_ODS_BARE_FORMULA.search, _blocks(archive, "content.xml", b"table-row>"))):
        return missing
    name, number = None, 1
    with archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                name, number = element.get(f"{_TABLE}name"), 1
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                repeats = int(element.get(f"{_TABLE}number-rows-repeated", 1))
                if name == sheet and (column := _bare_formula(element)) is not None:
                    missing |= dict.fromkeys(range(number, number + min(repeats, 1 << 20)), column)
                number += repeats
                element.clear()
    return missing


def _bare_formula(row: ElementTree.Element) -> int | None:
    column = 0
    for cell in row:
        if cell.get(f"{_TABLE}formula") and not cell.get(_VALUE_TYPE) and not len(cell):
            return column
        column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
    return None


def _blocks(archive: zipfile.ZipFile, part: str, boundary: bytes) -> Iterator[bytes]:
    """The part's XML, cut between rows."""
    rest = b""
    with archive.open(part) as stream:
        while block := stream.read(_BLOCK_BYTES):
            cut = block.rfind(boundary)
            if cut < 0 and len(rest) < 16 * _BLOCK_BYTES:
                rest += block
            else:
                yield rest + block[:cut]
                rest = block[cut:]
    yield rest
