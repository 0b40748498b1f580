"""Scans a sheet's XML before calamine loads it, for what calamine does not tell.

It reads a formula without a saved result as empty or as 0, and it takes memory for every cell
between the first and the last, however few are filled.
"""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple
from xml.etree import ElementTree

import polars as pl

from dataloader.errors import LoadError
from dataloader.threads import prefetch

from .times import TimeStyles

Faults = dict[int, tuple[int, str]]
"""For each row number with a cell that cannot be read: its column, counted from 0, and why.

The reason has `{}` for the cell's name.
"""


class Findings(NamedTuple):
    faults: Faults
    durations: dict[int, dict[int, timedelta]]
    """By row number and column, the values to take in place of calamine's."""


# LibreOffice keeps saved zeros unless it is told to calculate, and then they look like results.
_UNCALCULATED = (
    "the formula in cell {} was never calculated "
    "(open the workbook, press F9 in Excel or Ctrl+Shift+F9 in LibreOffice, and save it)"
)
# Which day it is depends on the program that wrote it.
_TOO_EARLY = "the date in cell {} lies before Excel's calendar begins (write it as text)"
_WRAPPED = "the time in cell {} is no time of day (give it the format [h]:mm)"

_BLOCK_BYTES = 1 << 20
_SPARSE_CELLS = 10_000_000
_SPARSE_SHARE = 50
"""A sheet may span that many cells, or this many for each one that is filled."""
_XLSXWRITER = "124519"
"""The version of Excel's calculation engine that XlsxWriter names."""
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\b([^<>]*)>\s*<(?:\w+:)?f\b([^<>]*)(?:/>|>[^<]*</[\w:]+>)\s*"
    rb"(?:<(?:\w+:)?(?:v>([^<]*)|(is)>))?"
)
_FILLED = r"""\sr=["'][A-Z]{1,3}[0-9]{1,8}["'](?:[^<>]*[^/<>])?>\s*<[^/]"""
_LAST_ROW = re.compile(rb"""(?s:.*)\sr=["'][A-Z]*(\d{1,8})["']""")
_FAR_COLUMN = (r"""\sr=["'][A-Z]{2}""", r"""\sr=["'][A-Z]{3}""")
_REFERENCE = re.compile(rb"""\br=["']([A-Z]+)(\d+)""")
_ARRAY_END = re.compile(rb"""(?=.*\bt=["']array).*\bref=["'][A-Z]+\d+:[A-Z]+(\d{1,7})""", re.DOTALL)
_TEXT_RESULT = re.compile(rb"""\bt=["']str""")
_ODS_BARE_FORMULA = re.compile(rb"table:formula=[^<>]*(?:/>|></table:)")
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)(?=[\s/>])([^<>]*)")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d{1,12})""")
_ODS_LONG_RUN = r"""-repeated=["'][0-9]{3}[^>]*>(?:\s*</?table:table-[^>]*>){0,9}<[^>]*value-type"""
"""Many empty rows or cells before a value: nothing else makes a sheet sparse."""
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


def scan_sheet(path: str, sheet: str, label: str) -> Findings:
    """Find the cells that calamine misreads, and refuse a vast sheet that is nearly empty."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "content.xml" in archive.namelist():
                return Findings(_in_ods(archive, sheet), {})
            if "xl/workbook.xml" in archive.namelist():
                return _in_xlsx(archive, sheet, label)
    return Findings({}, {})


def totals_rows(path: str, sheet: str) -> set[int]:
    """The numbers of the rows that the sheet's tables declare as their totals."""
    if not zipfile.is_zipfile(path):
        return set()
    with zipfile.ZipFile(path) as archive, suppress(KeyError):  # it is no xlsx, or has no tables
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = _links(archive, _sheet_part(archive, workbook, sheet)).values()
        tables = [ElementTree.fromstring(archive.read(one)) for one in links if "/tables/" in one]
        ends = (one.get("ref", "") for one in tables if one.get("totalsRowCount", "0") != "0")
        return {int(number) for end in ends for number in re.findall(r"\d+$", end)}
    return set()


def is_ods(path: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "content.xml" in archive.namelist()


def column_letters(column: int) -> str:
    before, last = divmod(column, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)


def _in_xlsx(archive: zipfile.ZipFile, sheet: str, label: str) -> Findings:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    zeros_are_stand_ins = any(map(_awaits_calculation, workbook.iterfind("{*}calcPr")))
    faults: Faults = {}
    zeros: Faults = {}
    durations: dict[int, dict[int, timedelta]] = {}
    styles = TimeStyles(_styles(archive))
    part = _sheet_part(archive, workbook, sheet)
    height, width = 0, 26
    for block in prefetch(_blocks(archive, part, b"row>")):
        if last := _LAST_ROW.match(block):
            height = max(height, int(last[1]))
        text = _text(block)
        while width < 26**3 and text.str.contains(_FAR_COLUMN[width > 26]).item():
            width *= 27
        for attributes in styles.early_dates(text):
            row, column = _place(attributes, sheet, _TOO_EARLY)
            faults.setdefault(row, (column, _TOO_EARLY))
        for attributes, length in styles.durations(text):
            row, column = _place(attributes, sheet, _WRAPPED)
            durations.setdefault(row, {})[column] = length
        if not text.str.contains("[<:]f").item():
            continue
        for attributes, formula, result, inline in _FORMULA.findall(block):
            if not (result or inline or _TEXT_RESULT.search(attributes)):
                _note_formula(faults, attributes, formula, sheet)
            elif zeros_are_stand_ins and result == b"0":
                _note_formula(zeros, attributes, formula, sheet)
            else:
                zeros_are_stand_ins = False
    # That bound is cheap, and rules out nearly every sheet.
    if height * width > max(_SPARSE_CELLS, archive.getinfo(part).file_size):
        _check_span(_blocks(archive, part, b"row>"), label)
    return Findings(zeros | faults if zeros_are_stand_ins else faults, durations)


def _styles(archive: zipfile.ZipFile) -> ElementTree.Element:
    with suppress(KeyError, ElementTree.ParseError):  # calamine needs none, and is more lenient
        return ElementTree.fromstring(archive.read("xl/styles.xml"))
    return ElementTree.Element("styleSheet")


def _awaits_calculation(settings: ElementTree.Element) -> bool:
    """XlsxWriter saves 0 for every result, and leaves the calculation to whoever opens the file."""
    is_manual = (settings.get("calcId"), settings.get("calcOnSave")) == (_XLSXWRITER, "0")
    return is_manual or settings.get("fullCalcOnLoad") in ("1", "true")


def _note_formula(found: Faults, attributes: bytes, formula: bytes, sheet: str) -> None:
    first, column = _place(attributes, sheet, _UNCALCULATED)
    # An array formula is stored only in the first of the cells that it fills.
    end = _ARRAY_END.match(formula)
    for row in range(first, max(first, int(end[1]) if end else 0) + 1):
        found.setdefault(row, (column, _UNCALCULATED))


def _text(block: bytes) -> pl.Series:
    return pl.Series([block.decode("latin-1")])


def _check_span(blocks: Iterator[bytes], label: str) -> None:
    rows: set[int] = set()
    columns: set[str] = set()
    count = 0
    for block in blocks:
        cells = _text(block).str.extract_all(_FILLED)[0]
        if len(cells):
            numbers = cells.str.extract(r"([0-9]+)").cast(pl.Int64)
            rows = {min(rows | {numbers.min()}), max(rows | {numbers.max()})}
            columns.update(cells.str.extract("([A-Z]+)").unique())
            count += len(cells)
    if count:
        places = [_column_number(letters.encode()) for letters in columns]
        _refuse_if_sparse(
            range(min(rows), max(rows) + 1), range(min(places), max(places) + 1), count, label
        )


def _refuse_if_sparse(rows: range, columns: range, count: int, label: str) -> None:
    if len(rows) * len(columns) > max(_SPARSE_CELLS, _SPARSE_SHARE * count):
        raise LoadError(
            f"{label} reaches to column {column_letters(columns[-1])} and row {rows[-1]:,}, but "
            f"has only {count:,} cells. Delete any stray cell far below or beside the table."
        )


def _links(archive: zipfile.ZipFile, part: str) -> dict[str | None, str]:
    """The parts that this one refers to, by the reference's id."""
    folder, name = posixpath.split(part)
    links = ElementTree.fromstring(archive.read(f"{folder}/_rels/{name}.rels"))
    targets = {
        link.get("Id"): posixpath.join("/", folder, link.get("Target", "")) for link in links
    }
    return {key: posixpath.normpath(target)[1:] for key, target in targets.items()}


def _sheet_part(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    targets = _links(archive, "xl/workbook.xml")
    parts = {name.lower(): name for name in archive.namelist()}
    for entry in workbook.iterfind("{*}sheets/{*}sheet"):
        link = next((value for key, value in entry.items() if key.endswith("}id")), None)
        part = targets.get(link, "").lower()
        if entry.get("name") == sheet and part in parts:
            return parts[part]
    raise zipfile.BadZipFile(f"the part for sheet '{sheet}' is missing")


def _place(attributes: bytes, sheet: str, fault: str) -> tuple[int, int]:
    reference = _REFERENCE.search(attributes)
    if reference is None:
        raise LoadError(f"In sheet '{sheet}', {fault.replace('cell {}', 'a cell')}.")
    return int(reference[2]), _column_number(reference[1])


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("A") + 1, letters, 0) - 1


def check_ods_spans(path: str, label: str) -> None:
    """calamine loads every sheet of an ods as it opens the file, so all are checked before."""
    if not is_ods(path):
        return
    with zipfile.ZipFile(path) as archive:
        blocks = partial(_blocks, archive, "content.xml", b"</text:p>")
        if not any(_text(block).str.contains(_ODS_LONG_RUN).item() for block in blocks()):
            return
        row = column = count = width = 0
        for tag, attributes in chain.from_iterable(map(_ODS_TAG.findall, blocks())):
            repeats = int(found[1]) if (found := _ODS_REPEATS.search(attributes)) else 1
            if not tag:
                row = count = width = 0
            elif tag == b"-row":
                row, column = row + repeats, 0
            else:
                column += repeats
                if b"value-type" in attributes:
                    count, width = count + 1, max(width, column)
                    _refuse_if_sparse(range(1, row + 1), range(width), count, label)


def _in_ods(archive: zipfile.ZipFile, sheet: str) -> Faults:
    missing: Faults = {}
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
                    rows = range(number, number + min(repeats, 1 << 20))
                    missing |= dict.fromkeys(rows, (column, _UNCALCULATED))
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
