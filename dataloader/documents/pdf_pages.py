"""What a PDF page shows beside the text of its content: scans, form answers and notes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pypdfium2 import raw

if TYPE_CHECKING:
    from PIL.Image import Image

_SCAN_DPI = 200
_MOST_PIXELS = 36_000_000
_STAMP_CHARACTERS, _SLIDE_POINTS = 100, 12
_FIELDS_WITH_TEXT = (
    raw.FPDF_FORMFIELD_TEXTFIELD,
    raw.FPDF_FORMFIELD_COMBOBOX,
    raw.FPDF_FORMFIELD_LISTBOX,
)
# A pop-up repeats its parent's note.
_WITHOUT_NOTE = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_WIDGET)


def is_scan(page: Any, text: str) -> bool:
    """It has only pictures, or one that fills it and no more text than a stamp or page number."""
    if len(text := text.strip()) > _STAMP_CHARACTERS:
        return False
    width, height = page.get_size()
    bounds = (one.get_bounds() for one in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    areas = [(right - left) * (top - bottom) for left, bottom, right, top in bounds]
    if not (areas and text):
        return bool(areas)
    # A slide also has few words on a picture, but large ones on a wide page.
    letters = page.get_textpage()
    boxes = map(letters.get_charbox, range(letters.count_chars()))
    is_slide = width > height and any(top - bottom >= _SLIDE_POINTS for _, bottom, _, top in boxes)
    return not is_slide and sum(areas) > width * height / 2


def rendered(page: Any) -> Image:
    width, height = page.get_size()
    scale = min(_SCAN_DPI / 72, (_MOST_PIXELS / (width * height)) ** 0.5)
    picture: Image = page.render(scale, grayscale=True).to_pil()
    return picture


def added_texts(page: Any) -> Iterator[str]:
    """Needs the document's `init_forms`."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note, form = raw.FPDFPage_GetAnnot(page, index), page.formenv
        try:
            if raw.FPDFAnnot_GetFlags(note) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                continue
            if raw.FPDFAnnot_GetSubtype(note) not in _WITHOUT_NOTE:
                text = _text(partial(raw.FPDFAnnot_GetStringValue, note, b"Contents"))
            elif form and _shows_text(form, note):
                text = _text(partial(raw.FPDFAnnot_GetFormFieldValue, form, note))
            else:
                continue
        finally:
            raw.FPDFPage_CloseAnnot(note)
        if text:
            yield text


def _shows_text(form: Any, field: Any) -> bool:
    is_masked = raw.FPDFAnnot_GetFormFieldFlags(form, field) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
    return raw.FPDFAnnot_GetFormFieldType(form, field) in _FIELDS_WITH_TEXT and not is_masked


def _text(fill: Callable[[Any, int], int]) -> str:
    """PDFium first tells the size in bytes, and then fills a buffer with UTF-16."""
    size = fill(None, 0)
    fill(buffer := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")
