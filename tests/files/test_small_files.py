"""Small files are read many at a time, and each must give what it gives alone."""

import gzip
import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dataloader import LoadError
from dataloader.frames import to_rows
from dataloader_sources.csv import CsvSource
from tests.files.loading import chunks, ids, source

CSV_ODDITIES = [
    *(b"", b"id,text,n", b"id,text,n\n", b"id,text,n\n1,a,2", b"id,text,n\n1,a,2\r\n\r\n"),
    *(b'id,text,n\n1,"open,2\n', b'id,text,n\n1,closed",2\n', b'id,text,n\n1,"a\n\nb",2\n3,c,4\n'),
    *(b"id,text,n\n1,a\n", b"id,text,n\n1,a,2,3\n", b"id,text,n\n\n1,a,2\n,,\n3,b,4\n"),
    *(b"id,text,n\n1,a,2\nTotal,,2\n", b"id,text,n\n1,a,2\nid,text,n\n", b"id,text,n\n1,a,2\x1a"),
    *(b"id,text,n\n1,5 \x80,2\n", b"id;text;n\n1;a;2\n", b"id,text,n\n1,a,2\r3,b,4\r"),
    b"Report\n\nid,text,n\n1,a,2\n",
]
JSON_ODDITIES = [
    *(b"", b"[]", b"[1]", b'[{"id": 1}', b'[{"id": "a]', b'[b"}]', b'[,{"id": 1, "text": "a"}]'),
    *(b'{"id": 1.10, "text": "a"}', b'\n{"id": 1, "text": "a"}', b'{"id": 1, "id": 2}'),
    *(b'{"id": 1, "text": "a"},\n\n{"id": 2, "text": "b"}', b'{"id": 1, "text": "a\nb"}'),
    *(b'{"id": 1, "text": "a"}\r\n\r\n{"id": 2, "text": "b"}\r\n', b'{"items": [{"id": 1}]}'),
    *(b'\xef\xbb\xbf{"id": 1, "text": "a"}', b'{"id": 1, "text": "\xff"}', b'[{"id": {"a": [1]}}]'),
]
PLAIN = {
    "csv": ("csv", 'id,text,n\n{0},"a\n""b""",1\n{0}b,é,2\n', CSV_ODDITIES),
    "array": ("json", '[{{"id": {0}, "text": "a"}},\n{{"id": 0, "text": "é"}}]\n', JSON_ODDITIES),
    "object": ("json", '{{\n "id": {0},\n "text": "a"\n}}', JSON_ODDITIES),
    "lines": ("jsonl", '{{"id": {0}, "text": "a"}}\n{{"id": 0, "text": "b"}}\n', JSON_ODDITIES),
}


def outcome(files):
    """Each row and reject with its file and place, up to the message that ends the reading."""
    rows, rejects = [], []
    reader = source(files)
    reader.connect()
    try:
        for chunk in reader.getFrames(100):
            cells = [{k: v for k, v in r.items() if v is not None} for r in to_rows(chunk.rows)]
            rows += zip(chunk.row_origins(), map(chunk.place, chunk.numbers), cells, strict=True)
            rejects += [(chunk.place(row.number), row.reason) for row in chunk.unreadable]
    except LoadError as error:
        return rows, rejects, str(error)
    finally:
        reader.disconnect()
    return rows, rejects, None


def assert_same_as_alone(files, known):
    rows, rejects, message = [], [], None
    for file in files:
        key = file, file.read_bytes()
        known[key] = more_rows, more_rejects, message = known.get(key) or outcome(file)
        rows, rejects = rows + more_rows, rejects + more_rejects
        if message:
            break
    assert outcome(files) == (rows, rejects, message)


def write_files(folder, kind, odd, count=62):
    extension, plain, _ = PLAIN[kind]
    files = [folder / f"{number:03}.{extension}" for number in range(count)]
    for number, file in enumerate(files):
        file.write_bytes(odd.get(number, plain.format(number).encode()))
    return files


@pytest.mark.parametrize("kind", PLAIN)
def test_plain_files_share_chunks(tmp_path, kind):
    files = write_files(tmp_path, kind, {}, 100)
    assert len(chunks(files)) < 15
    assert_same_as_alone(files, {})


@pytest.mark.parametrize("kind", PLAIN)
def test_an_odd_file_is_read_as_it_is_alone(tmp_path, kind):
    known = {}
    for oddity in PLAIN[kind][2]:
        assert_same_as_alone(write_files(tmp_path, kind, {43: oddity}), known)


@pytest.mark.parametrize("kind", PLAIN)
def test_odd_neighbours_do_not_affect_each_other(tmp_path, kind):
    known = {}

    @settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
    @given(st.lists(st.sampled_from(PLAIN[kind][2]), min_size=2, max_size=3))
    def check(oddities):
        assert_same_as_alone(write_files(tmp_path, kind, dict(enumerate(oddities, 42))), known)

    check()


def test_a_quote_left_open_is_not_closed_by_the_next_file(tmp_path):
    odd = {40: b'id,text,n\n1,"open\n', 41: b'id,text,n\nclosed",2\n'}
    assert_same_as_alone(write_files(tmp_path, "csv", odd), {})


def test_keys_are_spelled_as_in_earlier_files(tmp_path):
    files = write_files(tmp_path, "object", {40: json.dumps({"ID": 40, "text": "a"}).encode()})
    assert ids(files) == list(map(str, range(len(files))))


def test_a_subclass_that_changes_the_reading_sees_every_file(tmp_path):
    class Watched(CsvSource):
        def readFile(self, file):
            seen.append(file.name)
            return super().readFile(file)

    seen, reader, files = [], Watched(), write_files(tmp_path, "csv", {})
    reader.args = source(files).args
    reader.connect()
    list(reader.getFrames(100))
    assert seen == [file.name for file in files]


def test_documents_keep_their_own_facts(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    for number in range(40):
        (folder / f"{number:02}.txt").write_bytes(b"\0\1\2" if number == 30 else b"a" * number)
    rows, _, _ = outcome(folder)
    assert [(place, row["size"], "data" in row) for _, place, row in rows] == [
        (f"{folder}/{n:02}.txt, row 1", 3 if n == 30 else n, n == 30) for n in range(40)
    ]


def test_small_members_and_compressed_files_share_chunks_too(tmp_path):
    files = write_files(tmp_path, "csv", {}, 100)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in files:
            archive.writestr(f"{file.name}.gz", gzip.compress(file.read_bytes()))
    assert len(chunks(tmp_path / "all.zip")) < 15
    assert [place for _, place, _ in outcome(tmp_path / "all.zip")[0]] == [
        f"{tmp_path}/all.zip, {file.name}.gz, line {line}" for file in files for line in (2, 4)
    ]
