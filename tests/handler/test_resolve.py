import gzip
import json
import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader.errors import ConfigError
from dataloader.handler import BadDataError, Handler, handle
from tests.handler.drops import drop, failure, reasons, tree, zipped


def test_a_file_a_compressed_file_and_archives_keep_their_paths(write):
    with tarfile.open("d.tgz", "w:gz") as archive:
        archive.add(write("in/d.txt", "D"))
    inputs = [write("a.txt", "A"), write("log.gz", gzip.compress(b"B")), "d.tgz"]
    for name in [*inputs, drop({"x/y/c.txt": "C", "__MACOSX/._c.txt": "?"})]:
        handle(name, upload_to="public")
        assert os.path.exists(name)
    assert tree("public") == {"a.txt": "A", "log": "B", "x/y/c.txt": "C", "in/d.txt": "D"}


@pytest.mark.parametrize(("name", "options"), [("a.kmz", {}), ("a.zip", {"keep_packed": True})])
def test_an_archive_can_be_the_data(name, options):
    handle(drop({"doc.kml": "x"}, name), upload_to="public", **options)
    assert Path("public", name).read_bytes() == Path(name).read_bytes()


def test_exclusion_wins_and_what_is_left_out_is_counted_and_not_checked():
    name = drop({"x/a.csv": "1", "x/old.csv": "2", "y/b.txt": "3", "empty.pdf": ""})
    report = handle(
        name, upload_to="public", include_regex=[r".*\.csv$", "y/"], exclude_regex="old"
    )
    assert tree("public") == {"x/a.csv": "1", "y/b.txt": "3"}
    assert (report.read, report.delivered, report.dropped) == (4, 2, 2)


def test_an_exclusion_that_misses_only_for_its_anchor_is_pointed_out():
    error = failure(drop({"a.txt": "1", "b.tmp": "2"}), ConfigError, exclude_regex=r"\.tmp$")
    assert r".*\.tmp$" in str(error)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (zipped({"a.txt": "1"}), {"allowed_extensions": ["nc", ".CSV"]}, "end in .nc or .csv"),
        (zipped({"a.txt": "1"}), {"allowed_regex": "rain_"}, "must match rain_"),
        (zipped({"a.txt": "1"}), {"include_regex": "b"}, "Every file of drop.zip is left out"),
        (zipped({}), {}, "holds or names no files"),
        (zipped({"a.txt": "1" * 999})[:-9], {}, "drop.zip is truncated or damaged"),
        (b"", {}, "drop.zip is truncated or damaged"),
        (zipped({"../a.txt": "1"}), {}, "outside the folder"),
        (zipped({"a.txt": "0" * 99_999}), {"max_unpacked_gb": 1e-5}, "unpacks to more"),
        (zipped({".dataloader-1/a": "1"}), {}, "not a plain relative path"),
        (zipped({"x" * 300: "1"}), {}, "too long"),
    ],
    ids=range(10),
)
def test_a_bad_input_is_refused_and_kept(write, tmp_path, content, options, message):
    error = failure(write("drop.zip", content), BadDataError, **options)
    assert message in str(error)
    assert str(tmp_path) not in str(error)
    assert not Path("public").exists()
    assert Path("drop.zip").read_bytes() == content


KEPT = {"data/a.txt": "A", "data/b c.txt": "B"}
MOVED = {"x/1.txt": "A", "data/b c.txt": "B"}
JSON = {
    "files": [{"local_path": "data/a.txt", "dest_path": "x/1.txt"}, {"local_path": "data/b c.txt"}]
}
RSYNC = """receiving incremental file list
cd+++++++++ data/
>f+++++++++ data/a.txt
>f.st...... data/b\\#040c.txt
.f..t...... data/same.txt
*deleting   data/folder/

sent 99 bytes
"""


@pytest.mark.parametrize(
    ("kind", "text", "published"),
    [
        ("manifest", "data/a.txt\n\n ./data/b c.txt \n", KEPT),
        ("map_manifest", 'data/a.txt, x/1.txt\n,\n"data/b c.txt",data/b c.txt,\n', MOVED),
        ("map_manifest", "data/a.txt;x/1.txt\ndata/b c.txt;data/b c.txt\n", MOVED),
        ("map_manifest", "data/a.txt\tx/1.txt\ndata/b c.txt\tdata/b c.txt\n", MOVED),
        ("json_manifest", json.dumps(JSON, indent=1), MOVED),
        ("dir_manifest", "data\n", KEPT),
        ("rsync_manifest", RSYNC, KEPT),
    ],
    ids=range(7),
)
@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
def test_manifests(write, kind, text, published, encoding, line_end):
    for name, content in KEPT.items():
        write(f"in/{name}", content)
    handle(write(f"in/a.{kind}", text.replace("\n", line_end).encode(encoding)), upload_to="public")
    assert tree("public") == published
    assert tree("in/data") == {"a.txt": "A", "b c.txt": "B"}


def test_a_manifest_names_only_files_below_its_root(write, tmp_path):
    for name in ("in/good.txt", "private.txt", "in2/near.txt"):
        write(name, "x")
    os.symlink(tmp_path / "private.txt", "in/link.txt")
    outside = ["../private.txt", "../nothing", str(tmp_path / "in2/near.txt"), "link.txt"]
    lines = [str(tmp_path / "in/good.txt"), "gone.txt", *outside]

    found = reasons(failure(write("a.manifest", "\n".join(lines)), manifest_root="in"))

    assert found.pop("gone.txt") == "there is no such file"
    assert list(found) == outside
    assert all("outside the folder" in reason for reason in found.values())
    assert list(reasons(failure(write("in/a.dir_manifest", ".")))) == [f"{tmp_path}/in/link.txt"]
    assert not Path("public").exists()


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("map_manifest", "a.txt b.txt", "line 1 must be SOURCE,DESTINATION"),
        ("map_manifest", "a.txt,../b.txt", "not a plain relative path"),
        ("map_manifest", "a.txt,/b.txt", "not a plain relative path"),
        ("map_manifest", "a.txt,b\na.txt,b", "another file or folder"),
        ("map_manifest", "a.txt,b\na.txt,b/c", "another file or folder"),
        ("json_manifest", "{", "line 1 column 2"),
        ("json_manifest", '{"files": [3]}', 'file 1 needs "local_path"'),
        ("json_manifest", "[" * 9999, "cannot be used"),
        ("manifest", "a\0.txt", "cannot be used"),
        ("manifest", b"caf\xe9.txt", "line 1: not UTF-8"),
        ("delete_manifest", "a.txt", "--allow-delete-manifests"),
        ("rsync_manifest", "*deleting   a.txt", "--allow-delete-manifests"),
    ],
    ids=range(12),
)
def test_bad_manifests(write, kind, text, message):
    write("a.txt", "A")
    assert message in str(failure(write(f"a.{kind}", text), BadDataError))


def test_an_accent_is_found_in_either_spelling(write):
    write("caf\u00e9.txt", "A")
    handle(write("a.manifest", "cafe\u0301.txt"), upload_to="public")
    assert tree("public") == {"caf\u00e9.txt": "A"}


def test_a_sync_that_changed_nothing_is_no_failure(write):
    name = write("a.rsync_manifest", "receiving incremental file list\n\nsent 20 bytes\n")
    assert handle(name, upload_to="public").read == 0


def test_deleting(write):
    write("public/a.txt", "A"), write("public/b.txt", "B"), write("c.txt", "C")
    options = {"upload_to": "public", "allow_delete_manifests": True}

    report = handle(write("a.delete_manifest", "a.txt\nnever.txt\n"), **options)
    assert report.notes == ["There was no never.txt to delete."]
    handle(write("a.rsync_manifest", "*deleting   b.txt\n>f+++++++++ c.txt\n"), **options)
    assert tree("public") == {"c.txt": "C"}
    assert "relative" in str(failure(write("a.delete_manifest", "../c.txt"), **options))


def test_a_named_file_that_changes_after_its_check_is_not_published(write):
    class Slow(Handler):
        def process(self):
            write("a.txt", "")

    write("a.txt", "A")
    with pytest.raises(BadDataError, match=r"a\.txt: it changed during the run"):
        Slow(write("a.manifest", "a.txt"), upload_to="public").run()
    assert tree("public") == {}


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["..", ".", "/", "a", "\\", "\n", "é", " "]), min_size=1))
def test_no_destination_leads_out_of_the_place(tmp_path_factory, parts):
    folder = tmp_path_factory.mktemp("drop")
    (folder / "a.txt").write_text("A")
    entry = {"local_path": "a.txt", "dest_path": "".join(parts)}
    (folder / "a.json_manifest").write_text(json.dumps({"files": [entry]}))
    try:
        handle(folder / "a.json_manifest", upload_to=str(folder / "deep/public"))
    except BadDataError:
        assert not (folder / "deep").exists()
    else:
        assert list(tree(folder / "deep/public").values()) == ["A"]


def test_rsync_may_have_sent_the_files_but_must_itemize_them(write):
    write("a.txt", "A")
    lines = "sending incremental file list\n{}a.txt\n\nsent 20 bytes\n"
    assert "--itemize-changes" in str(failure(write("a.rsync_manifest", lines.format(""))))
    handle(write("a.rsync_manifest", lines.format("<f+++++++++ ")), upload_to="public")
    assert tree("public") == {"a.txt": "A"}


def test_a_file_is_checked_as_what_it_is_published_as(write):
    write("upload.0", "text")
    found = reasons(failure(write("a.map_manifest", "upload.0,report.pdf")))
    assert "not a PDF" in found["upload.0"]


def test_a_compressed_table_is_checked_as_a_table(write):
    rules = write("rules.json", '{"n": {"data_type": "int"}}')
    found = reasons(failure(drop({"t.csv.gz": gzip.compress(b"n\nx\n")}), facets_file=rules))
    assert "line 2" in found["t.csv.gz"]


def test_the_archive_gets_the_input_as_it_came_though_a_hook_edits_it(write):
    class Editing(Handler):
        def process(self):
            Path(self.file_collection[0].local_path).write_text("edited")

    Editing(
        write("a.txt", "A"), upload_to="public", archive_to="kept", archive_input_file=True
    ).run()
    assert (tree("public"), tree("kept")) == ({"a.txt": "edited"}, {"a.txt": "A"})
