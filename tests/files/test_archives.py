import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader import LoadError
from dataloader.files.packing import archives, unpacking
from dataloader.files.packing.unpacking import unpack
from tests.files.loading import chunks, failure, ids, rows, table


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def tarred(members, **attributes):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            for key, value in {"size": len(content), **attributes}.items():
                setattr(entry, key, value)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


TWO = {"a.csv": table(1), "sub/b.csv": table(2)}
PACKED = {
    "a.csv.gz": gzip.compress(table(1, 2), mtime=0),
    "a.csv.bz2": bz2.compress(table(1, 2)),
    "a.csv.xz": lzma.compress(table(1, 2)),
    "a.zip": zipped(TWO),
    "a.tar": tarred(TWO),
    "a.tgz": gzip.compress(tarred(TWO), mtime=0),
    "a.tar.xz": lzma.compress(tarred(TWO)),
}


@pytest.mark.parametrize(
    ("name", "content"),
    {
        **PACKED,
        "joined.csv.gz": gzip.compress(table(1)) + gzip.compress(b"2,row 2\n"),
        "unmarked.csv": gzip.compress(table(1, 2)),
        "unpacked-by-a-browser.csv.gz": table(1, 2),
        "nested.csv.zip": zipped(
            {"a.csv.gz": gzip.compress(table(1)), "b.tar": tarred({"b.csv": table(2)})}
        ),
        "nameless.csv.zip": zipped({"export": table(1, 2)}),
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_packing_is_taken_off_on_the_way(write, name, content):
    assert ids(write(name, content)) == ["1", "2"]


def test_members_are_chosen_by_format_or_by_pattern(write, caplog):
    clutter = {"__MACOSX/._a.csv": b"\0\5", "README.txt": b"Hello", "fields.txt": b"id: a number"}
    write("a.zip", zipped({**TWO, **clutter, "sub/c.json": b'[{"id": 3}]'}))
    assert ids("a.zip", source_type="csv") == ["1", "2"]
    assert "not reading 'README.txt', 'fields.txt', 'sub/c.json'" in caplog.text
    assert ids("a.zip", member="B.csv") == ids("a.zip", member="sub/*.csv") == ["2"]
    assert ids("a.zip", member="sub/c*") == ["3"]
    assert "several formats" in failure("a.zip", 2)
    assert "from: 'a.csv', 'sub/b.csv'" in failure("a.zip", 2, member="x.csv")


def test_a_row_knows_its_member(write):
    last = chunks(write("a.zip", PACKED["a.zip"]))[-1]
    assert last.place(last.numbers[0]).endswith("/a.zip, sub/b.csv, line 2")


def test_a_workbook_is_not_taken_for_an_archive(write):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["id", "title"])
    book.active.append([1, "a"])
    book.save("a.xlsx")
    content = Path("a.xlsx").read_bytes()
    assert ids(write("download", content), source_type="excel") == ["1"]
    assert ids(write("a.zip", zipped({"a.xlsx": content}))) == ["1"]


@pytest.mark.parametrize("name", PACKED)
@settings(max_examples=25)
@given(st.floats(0, 1, exclude_max=True))
def test_a_file_cut_anywhere_never_gives_a_short_load(write, name, share):
    whole = PACKED[name]
    write(name, whole[: int(len(whole) * share**3)])
    with suppress(LoadError):
        assert [row["id"] for row in rows(name, source_type="csv")] == ["1", "2"]


def test_a_tar_cut_between_members_is_truncated(write):
    assert "truncated" in failure(write("a.tar", tarred(TWO)[:1024]))


def test_a_flipped_bit_is_a_failure(write):
    damaged = bytearray(gzip.compress(table(*range(50)), compresslevel=0))
    damaged[-20] ^= 1
    assert "truncated or damaged" in failure(write("a.csv.gz", damaged))


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../x.csv", "a/../../x.csv", "{}/x.csv", "..\\x.csv", "C:/x.csv"])
def test_a_member_that_would_land_outside_is_refused(write, tmp_path, pack, name):
    write("a.pack", pack({"good.csv": table(1), name.format(tmp_path): table(2)}))
    assert "outside the folder" in failure("a.pack", source_type="csv")
    with pytest.raises(LoadError, match="outside the folder"):
        unpack("a.pack", "out")
    assert not list(tmp_path.rglob("*.csv"))


def test_links_and_encrypted_members_are_refused(write):
    write("a.tar", tarred({"a.csv": b""}, type=tarfile.SYMTYPE, linkname="b.csv"))
    assert "is a link" in failure("a.tar")
    locked = bytearray(zipped({"a.csv": table(1)}))
    locked[locked.index(b"PK\1\2") + 8] |= 1
    assert "is encrypted" in failure(write("a.zip", locked))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip"])
def test_the_unpacked_size_is_limited_and_the_limit_can_be_raised(write, monkeypatch, name):
    monkeypatch.setattr(unpacking, "ALWAYS_ALLOWED_BYTES", 1000)
    content = b"id,title\n" + (b"1," + b"x" * 100_000 + b"\n") * 10
    write(name, gzip.compress(content) if name.endswith("gz") else zipped({"a.csv": content}))
    assert "--max-unpacked-gb" in failure(name)
    assert len(rows(name, max_unpacked_gb=0.01)) == 10


def test_members_and_layers_are_limited(write, monkeypatch):
    content = table(1)
    for _ in range(8):
        content = gzip.compress(content)
    assert "more than 6 layers" in failure(write("a.csv.gz", content))
    monkeypatch.setattr(archives, "MAX_MEMBERS", 1)
    assert "may hold 1 members" in failure(write("a.zip", zipped(TWO)))


def test_other_packing_is_named(write):
    assert "is a zstd file" in failure(write("a.csv", b"\x28\xb5\x2f\xfd" + bytes(20)), 2)


def test_unpacking_to_a_folder(write):
    inner = gzip.compress(b"kept packed")
    write("a.tgz", gzip.compress(tarred({"./sub/a.txt": b"a", "b.gz": inner, "._b.gz": b""})))
    found = {path: Path(path).read_bytes() for path in unpack("a.tgz", "out")}
    assert found == {"out/sub/a.txt": b"a", "out/b.gz": inner}
    assert unpack(write("log.gz", inner), "out") == ["out/log"]
    with pytest.raises(LoadError, match="another member has that name"):
        unpack(write("twice.zip", zipped({"a": b"1", "./a": b"2"})), "twice")


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_members_are_read_in_name_order(write, pack):
    name = write("all.csv", pack({"b.csv": b"id\n2\n", "a.csv": b"id\n1\n"}))
    assert [row["id"] for row in rows(name)] == ["1", "2"]


def test_a_tar_gives_only_the_last_version_of_a_member(write):
    write("a.csv", table(1, 2))
    with tarfile.open("a.tar", "a") as archive:
        archive.add("a.csv")
        archive.add(write("a.csv", table(1)))
    assert ids("a.tar") == ["1"]


def test_hidden_members_are_read_only_if_named(write):
    write("a.zip", zipped({"a.csv": table(1), ".ipynb_checkpoints/a.csv": table(2)}))
    assert ids("a.zip") == ["1"]
    assert ids("a.zip", member=".ipynb*") == ["2"]
