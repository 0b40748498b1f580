"""polars and the csv module share the work, so it must not matter which one reads a row."""

import csv
import io
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader.errors import LoadError
from dataloader_sources.csv import CsvSource, body, proof, text
from tests.sources.table_reading import read_table

CELLS = st.text('ab ,;"\n\r\t\\é📦\0\ufeff', max_size=6)
ENDS = st.sampled_from(["\n", "\r\n", "\r"])
BLOCKS = st.sampled_from([5, 17, 64, 1 << 20])
DAMAGE = st.lists(
    st.sampled_from(["x,y,z\n", '"p\nq",,"r""s"\r\n', *'a,,""\n\n\r é\\']), max_size=30
).map("".join)
OPTIONS = st.sampled_from(
    [{}, {"csv_pad_short_rows": True}, {"csv_quotechar": "none"}, {"csv_escapechar": "\\"}]
)


def outcome(path, **options):
    try:
        reading = read_table(CsvSource(), path, csv_header_line=1, **options)
    except LoadError as error:
        return str(error)
    return reading.cells, reading.numbers, reading.rejects


@settings(max_examples=200)
@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=8),
    st.sampled_from(",;\t|"),
    ENDS,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    BLOCKS,
)
def test_what_was_written_is_read(write, rows, delimiter, end, encoding, block):
    lines = []
    for row in [["x", "y", "z"], *rows]:
        csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + end)
    path = write("in.csv", "".join(lines).encode(encoding))
    with patch.object(text, "BLOCK_BYTES", block):
        cells, _, rejects = outcome(path, csv_encoding=encoding)
    assert (cells, rejects) == ([row for row in rows if "".join(row).strip()], [])


@settings(max_examples=400)
@given(DAMAGE, st.sampled_from(["h,i,j", "h, i, j", "h", "h,i,"]), ENDS, OPTIONS)
def test_both_tokenisers_agree_on_any_text(write, damage, header, end, options):
    path = write("in.csv", header + end + damage)
    mostly_polars = outcome(path, **options)
    with patch.object(body, "_SHORT_PROOF_BYTES", 0), patch.object(body, "read_sound") as cheap:
        cheap.return_value = None
        assert outcome(path, **options) == mostly_polars
    with patch.object(proof, "MAX_PROVEN_COLUMNS", 0):
        assert outcome(path, **options) == mostly_polars


NEARLY_SOUND = st.lists(
    st.lists(
        st.sampled_from(["", "a", "x^", "\ufeff", '""', '"b,\n"', '"c""\r"', '"d"e"f"', "g\rh"]),
        min_size=1,
        max_size=3,
    ).map(",".join),
    min_size=1,
    max_size=3,
)


@settings(max_examples=400)
@given(NEARLY_SOUND, ENDS, st.sampled_from([0, 120]))
def test_faults_cannot_cancel_out_in_the_cheap_proof(write, lines, end, before):
    path = write("in.csv", end.join(["h,i", *["1,2"] * before, *lines, ""]))
    cheaply = outcome(path)
    with patch.object(proof, "MAX_PROVEN_COLUMNS", 0):
        assert outcome(path) == cheaply


@settings(max_examples=100)
@given(DAMAGE, ENDS, BLOCKS, OPTIONS)
def test_where_blocks_are_cut_does_not_matter(write, damage, end, block, options):
    path = write("in.csv", f"h,i,j{end}" + f"1,2,3{end}" * 60 + damage)
    whole = outcome(path, **options)
    with patch.object(text, "BLOCK_BYTES", block), patch.object(body, "_CHUNK_BYTES", 100):
        assert outcome(path, **options) == whole


def test_a_byte_order_mark_hides_no_short_rows(write):
    cells, _, rejects = outcome(write("in.csv", "h,i\n\ufeffa,b\nc\nd\ne\n"))
    assert (cells, [reject.number for reject in rejects]) == ([["\ufeffa", "b"]], [3, 4, 5])


@settings(max_examples=150)
@given(
    st.integers(0, 79),
    st.sampled_from([b"%s,b", b"a,%s", b'"%s,",b', b'a,"""%s"', b"%s", b"a,b,%s"]),
    st.sampled_from([b"\xff", b"\xc3", b"\xa9", b"\xed\xa0\x80", b"\xf0\x9f\x93"]),
    ENDS,
    st.sampled_from([17, 64, 300]),
    st.integers(0, 2),
)
def test_a_bad_byte_in_any_block_is_placed(write, row, line, bad, end, block, footer):
    lines = ["é,📦".encode()] * 80
    lines[row] = line % bad
    path = write("in.csv", end.encode().join([b"h,i", *lines, *[b"end"] * footer, b""]))
    with patch.object(text, "BLOCK_BYTES", block):
        message = outcome(path, csv_encoding="utf-8", csv_footer_lines=footer)
    assert f"line {row + 2}: the byte 0x{bad[0]:02X}" in message
