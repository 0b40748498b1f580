"""Opens a workbook and chooses its sheet."""

from __future__ import annotations

import logging
import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from fnmatch import fnmatchcase
from xml.etree.ElementTree import ParseError

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.files import DataFile
from dataloader.frames import match_column

from .cells import Sheet, first_rows
from .scan import check_ods_spans, is_ods, scan_sheet, totals_rows

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 4 << 30

_NOTES = re.compile(
    r"read ?me|notes?|cover( sheet)?|about|info|instructions|contents", re.IGNORECASE
)
_MOST_LINES_OF_NOTES = 30
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
# The stream that holds an encrypted xlsx, or the FilePass record after the start of an xls.
_ENCRYPTED = re.compile(
    "EncryptedPackage".encode("utf-16-le")
    + rb"|\x09\x08\x10\0\0\x06\x05\0.{12}(?:\x86\0\0\0)?\x2f\0",
    re.DOTALL,
)
_MARKUP = re.compile(rb"[\s\xef\xbb\xbf\xfe\xff]*(<[!?a-z]|MIME-Version:)", re.IGNORECASE)
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, EOFError)


def open_sheet(file: DataFile, wanted: str | None, compares: bool = True) -> Sheet:
    """The wanted sheet, or else the first table, unless `compares` finds others like it."""
    with _opened(file) as workbook:
        if wanted is not None:
            return _load(workbook, _named(workbook, wanted, file.label), file)
        return _first_table(workbook, file, compares)


def sheet_if_there(file: DataFile, name: str) -> Sheet | None:
    with _opened(file) as workbook:
        found = match_column(name, workbook.sheet_names)
        return None if found is None else _load(workbook, found, file)


def sheets_named(files: Iterable[DataFile], wanted: Sequence[str]) -> list[str]:
    """The sheets that any of the files has. A wildcard takes only visible worksheets."""
    found: dict[str, str] = {}
    faults: dict[str, ConfigError | None] = {}
    for file in files:
        with closing(file), _opened(file) as workbook:
            for one in wanted:
                try:
                    for name in _fitting(workbook, one, file.label):
                        found.setdefault(name.strip().casefold(), name.strip())
                    faults[one] = None
                except ConfigError as error:
                    faults.setdefault(one, error)
    for fault in filter(None, faults.values()):
        raise fault
    return list(found.values())


def _fitting(workbook: CalamineWorkbook, wanted: str, label: str) -> list[str]:
    pattern = wanted.strip().casefold()
    fitting = [
        one for one in visible_sheets(workbook) if fnmatchcase(one.strip().casefold(), pattern)
    ]
    return fitting or [_named(workbook, wanted, label)]


@contextmanager
def _opened(file: DataFile) -> Iterator[CalamineWorkbook]:
    path = file.local_path()
    try:
        _check_size(path, file.label)
        check_ods_spans(path, file.label)
        # Given no name, calamine goes by the content: many an ".xls" is really an xlsx.
        with open(path, "rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            yield workbook
    except _DAMAGE as error:
        raise LoadError(f"{file.label}{_cause(path, error)}") from None


def _cause(path: str, error: Exception) -> str:
    """Given no name, calamine says only that it cannot tell the format."""
    if "Cell limit" in str(error):
        return (
            ": the sheet spans more than the limit of 100 million cells. "
            "Delete any stray cell far below or beside the table."
        )
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as content:
        start = content[:4096]
        is_locked = start.startswith(_COMPOUND_FILE) and bool(_ENCRYPTED.search(content))
    if is_locked or isinstance(error, PasswordError) or _is_encrypted_ods(path):
        return " is protected by a password. Open it with the password, and save it without one."
    if start.startswith((_COMPOUND_FILE, b"PK")):
        return f" is not a whole xlsx, xlsb, xls or ods workbook ({error}). Get the file again."
    if _MARKUP.match(start.replace(b"\0", b"")):
        return (
            " is a web page or XML under a workbook's name. If it shows the table, open it in a "
            "spreadsheet program and save it as xlsx, or run: soffice --convert-to xlsx FILE"
        )
    return " is not an xlsx, xlsb, xls or ods workbook. If it is text, give --source-type csv."


def _is_encrypted_ods(path: str) -> bool:
    with suppress(KeyError, *_DAMAGE), zipfile.ZipFile(path) as archive:
        return b"encryption-data" in archive.read("META-INF/manifest.xml")
    return False


def _check_size(path: str, label: str) -> None:
    if not os.path.getsize(path):
        raise LoadError(f"{label} is empty (0 bytes). Get the file again.")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise LoadError(
                    f"{label} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB. "
                    "Save the sheet as CSV."
                )


def _load(workbook: CalamineWorkbook, name: str, file: DataFile) -> Sheet:
    label = f"{file.label}, sheet '{name}'"
    faults, durations = scan_sheet(file.local_path(), name, label)
    cells = workbook.get_sheet_by_name(name, load_merged_cells=False)
    path = file.local_path()
    return Sheet(label, name, cells, faults, durations, totals_rows(path, name), is_ods(path))


def visible_sheets(workbook: CalamineWorkbook) -> list[str]:
    return [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def _named(workbook: CalamineWorkbook, wanted: str, label: str) -> str:
    names = workbook.sheet_names
    spellings = {str(number): name for number, name in enumerate(names, 1)}
    spellings |= {name.strip().casefold(): name for name in names}
    if name := wanted if wanted in names else spellings.get(wanted.strip().casefold()):
        return name
    raise ConfigError(
        f"--excel-sheet names '{wanted}', which {label} does not have.{suggestion(wanted, names)} "
        f"Its sheets are: {', '.join(map(repr, names))}."
    )


def _first_table(workbook: CalamineWorkbook, file: DataFile, compares: bool) -> Sheet:
    """The first visible sheet with cells. Notes before it are passed over."""
    names = visible_sheets(workbook)
    if not names:
        raise ConfigError(f"{file.label} has no visible worksheet. Name one with --excel-sheet.")
    passed: list[Sheet] = []
    for name in names:
        sheet = _load(workbook, name, file)
        if sheet.cells.width > 1 or sheet.cells.height > _MOST_LINES_OF_NOTES:
            break
        passed.append(sheet)
    else:
        sheet = next((one for one in passed if one.cells.height), passed[0])
        passed = []
    for notes in (one for one in passed if one.cells.height):
        if not _NOTES.fullmatch(notes.name.strip()):
            raise ConfigError(
                f"{notes.label} may be a short list, or notes on the table in sheet '{name}'. "
                "Name the one to load with --excel-sheet."
            )
    if compares:
        _compare(workbook, sheet, names[names.index(sheet.name) + 1 :], file)
    return sheet


def _compare(workbook: CalamineWorkbook, sheet: Sheet, later: list[str], file: DataFile) -> None:
    """Refuse to choose among sheets that hold parts of one table, and name the other sheets."""
    alike, others = [sheet.name], []
    own = (
        {one.casefold() for row in first_rows(sheet)[:1] for one in row.filled} if later else set()
    )
    for name in later:
        try:
            rows = first_rows(_load(workbook, name, file))
        except (LoadError, *_DAMAGE):
            others.append(name)
            continue
        if rows:
            names = set(map(str.casefold, rows[0].filled))
            # A column may have come or gone from one month to the next.
            is_alike = 3 * len(own & names) >= 2 * len(own | names)
            # A header alone is a template, or a month yet to come.
            (alike if is_alike and len(rows) > 1 else others).append(name)
    if len(alike) > 1:
        raise ConfigError(
            f"{file.label} has the same columns in the sheets {', '.join(map(repr, alike))}. "
            "Name the one to load with --excel-sheet."
        )
    if others:
        log.warning(
            "%s is loaded, and not %s. --excel-sheet chooses the sheet.",
            *(sheet.label, ", ".join(map(repr, others))),
        )
