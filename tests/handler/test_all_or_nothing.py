import errno
import itertools
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dataloader.errors import LoadError
from dataloader.handler import Handler, checks, handle, places, resolve
from tests.handler.drops import drop, failure, query, tree

OLD = {"a.txt": "old a", "x/b*.txt": "old b", "x/bb.txt": "other"}
DROPPED = {"a.txt": "new a", "y/z/c [1].txt": "new c", "x/b*.txt": "new b"}
NEW = OLD | DROPPED
WRITES = ("put", "keep", "move", "make_folder")

KILLER = """
import os, signal
from dataloader import Handler
from dataloader.handler import journal, places

owner, name, count = os.environ["KILL_AFTER"].split()
owner = journal.Journal if owner == "journal" else places._Folder
original, left = getattr(owner, name), int(count)

def deadly(*arguments):
    global left
    original(*arguments)
    left -= 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, deadly)

class Doomed(Handler):
    pass
"""


class Place:
    def __init__(self, kind, options, contents):
        self.kind, self.options, self.contents = kind, options, contents


@pytest.fixture(params=["folder", "sftp", "s3"])
def place(request):
    """A place that holds OLD."""
    if request.param == "folder":
        found = Place(places._Folder, {"upload_to": "public"}, lambda: tree("public"))
    elif request.param == "sftp":
        server = request.getfixturevalue("sftp_server")
        options = {"upload_to": f"{server.url}/deep/public", **server.options}
        found = Place(places.Place, options, lambda: tree(server.root / "deep/public"))
    else:
        bucket = request.getfixturevalue("s3_server")
        options = {"upload_to": f"{bucket.url}/public", **bucket.options}
        found = Place(places._S3, options, lambda: objects(bucket))
    handle(drop(OLD), **found.options)
    return found


def objects(bucket):
    return {key.removeprefix("public/"): bucket.get(key).decode() for key in bucket.names()}


def break_writes(monkeypatch, kind, fails):
    """Each write is carried out, and then raises if `fails` says so for its number."""
    numbers = itertools.count()

    def breaking(original):
        def write(*arguments):
            original(*arguments)
            if fails(next(numbers)):
                raise OSError(errno.ENOSPC, "No space left")

        return write

    for name in WRITES:
        monkeypatch.setattr(kind, name, breaking(getattr(kind, name)))


def test_a_fault_at_any_write_leaves_the_place_as_it_was(place):
    name = drop(DROPPED)
    for failing in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            break_writes(patch, place.kind, failing.__eq__)
            try:
                handle(name, **place.options)
                break
            except LoadError as error:
                assert "No space left" in str(error)
                assert "as they were" in str(error)
        assert place.contents() == OLD
    assert failing >= 6
    assert place.contents() == NEW


def test_an_undoing_that_fails_is_done_by_the_next_run(place, write):
    first_failing = 4 if place.kind is places._Folder else 9
    with pytest.MonkeyPatch.context() as patch:
        break_writes(patch, place.kind, lambda number: number >= first_failing)
        assert "The next run will put the files back" in str(
            failure(drop(DROPPED), **place.options)
        )

    report = handle(write("d.txt", "D"), **place.options)

    assert report.notes == ["The interrupted run for drop.zip is now undone."]
    assert place.contents() == OLD | {"d.txt": "D"}


def test_deletions_are_undone_too(place, write):
    name = write("a.delete_manifest", "x/b*.txt\n")
    options = {**place.options, "allow_delete_manifests": True}
    failure(name, **options, harvest={"h": {"command": ["true"], "remove": ["false"]}})
    assert place.contents() == OLD
    handle(name, **options)
    assert place.contents() == {"a.txt": "old a", "x/bb.txt": "other"}


@pytest.mark.parametrize("fault", [OSError(errno.EIO, "Broken"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (resolve, "admit"),
        (resolve, "resolve"),
        (Handler, "preprocess"),
        (checks, "check"),
        (Handler, "process"),
        (Handler, "dest_path"),
        (places._Folder, "keep"),
        (Handler, "postprocess"),
    ],
)
def test_a_fault_at_each_step_loses_nothing(monkeypatch, owner, name, fault):
    def broken(*arguments):
        raise fault

    both = {"upload_to": "public", "archive_to": "archive"}
    handle(drop(OLD), **both)
    content = Path(drop(DROPPED)).read_bytes()
    monkeypatch.setattr(owner, name, broken)

    with pytest.raises(LoadError if isinstance(fault, OSError) else KeyboardInterrupt):
        handle("drop.zip", **both)

    assert tree("public") == tree("archive") == OLD
    assert Path("drop.zip").read_bytes() == content


def test_a_fault_in_notifying_leaves_the_result(monkeypatch, smtp_server, caplog):
    monkeypatch.setattr("smtplib.SMTP.sendmail", lambda *arguments, **keywords: 1 / 0)
    report = handle(drop(DROPPED), upload_to="public", notify_success=smtp_server.url("ann"))
    assert (report.status, tree("public")) == ("success", DROPPED)
    assert "Cannot notify" in caplog.text


def kill(cli, write, moment, *flags):
    flags += ("--upload-to", "public", "--handler", write("killer.py", KILLER))
    cli("handle", "drop.zip", *flags, env={"KILL_AFTER": moment}, code=-signal.SIGKILL)


@pytest.mark.parametrize(
    ("moment", "outcome"),
    [
        ("journal begin 1", OLD),
        ("folder put 2", OLD),
        ("folder move 2", OLD),
        ("folder keep 3", OLD),
        ("folder move 6", OLD),
        ("journal advance 2", NEW),
        ("folder remove_flat_folder 1", NEW),
    ],
)
def test_the_run_after_a_kill_finishes_or_undoes_it(cli, write, moment, outcome):
    handle(drop(OLD), upload_to="public", archive_to="archive")
    drop(DROPPED)
    kill(cli, write, moment, "--archive-to", "archive")
    assert all(tree("public")[name] in (OLD[name], NEW[name]) for name in OLD)

    failure(write("empty.txt", ""))

    assert tree("public") == tree("archive") == outcome
    handle("drop.zip", upload_to="public")
    assert tree("public") == NEW


def test_a_kill_while_undoing_a_kill(cli, write):
    handle(drop(OLD), upload_to="public")
    drop(DROPPED)
    kill(cli, write, "folder move 3")
    kill(cli, write, "folder move 1")
    failure(write("empty.txt", ""))
    assert tree("public") == OLD


HARVESTS = """
harvest:
  first:
    command: [sh, -c, 'test -e killed || { touch killed; kill -9 $PPID; }']
  levels:
    load: {destination: "sqlite:///data.db", table: levels, mode: append}
"""


@pytest.mark.parametrize("is_still_set_up", [True, False])
def test_harvests_cut_short_by_a_kill(cli, write, is_still_set_up):
    write("public/a.csv", "old")
    config = write("h.yaml", HARVESTS)
    name = write("a.csv", "a\n1\n")
    cli("handle", name, "--upload-to", "public", "--config", config, code=-signal.SIGKILL)
    os.remove(name)

    notes = failure(write("b.csv", ""), config=config if is_still_set_up else None).report.notes

    if is_still_set_up:
        assert notes[-1] == "The interrupted run for a.csv is now finished."
        assert tree("public") == {"a.csv": "a\n1\n"}
        assert query("sqlite:///data.db", "SELECT * FROM levels") == [("1",)]
    else:
        assert "'first' may have done a part" in notes[0]
        assert tree("public") == {"a.csv": "old"}


def test_a_journal_that_cannot_be_read_stops_publishing(write):
    handle(write("a.txt", "old"), upload_to="public")
    (journal,) = Path("meta/handlers").glob("*/journal.db")
    assert journal.stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(journal)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "from a newer dataloader" in str(failure(write("a.txt", "new")))
    journal.write_bytes(b"")
    assert "is damaged" in str(failure("a.txt"))
    assert tree("public") == {"a.txt": "old"}


@pytest.mark.parametrize("count", [3, 1200])
def test_every_file_is_on_the_disk_before_it_is_visible(monkeypatch, count):
    covered = set()

    def note(descriptor, *, is_whole=False):
        if not Path("public/0.txt").exists():
            files = Path().rglob("*") if is_whole else [descriptor]
            covered.update(os.stat(file).st_ino for file in files)

    whole = places._sync_file_system
    monkeypatch.setattr(os, "fsync", note)
    monkeypatch.setattr(
        places, "_sync_file_system", lambda one: (whole(one), note(one, is_whole=True))
    )
    handle(drop({f"{number}.txt": "x" for number in range(count)}), upload_to="public")
    assert len(covered & {file.stat().st_ino for file in Path("public").iterdir()}) == count


def test_published_files_get_the_rights_of_their_place():
    Path("shared").mkdir()
    # A default access list of rwx for the owner, the group and others: it overrides the umask.
    entries = b"".join(bytes([tag, 0, 7, 0]) + b"\xff" * 4 for tag in (1, 4, 32))
    os.setxattr("shared", "system.posix_acl_default", b"\2\0\0\0" + entries)
    handle(drop(DROPPED), upload_to="shared")
    assert Path("shared/a.txt").stat().st_mode & 0o777 == 0o666


def test_the_upload_and_the_archive_share_no_file():
    handle(drop(DROPPED), upload_to="public", archive_to="archive")
    assert {
        Path(place, name).stat().st_nlink for place in ("public", "archive") for name in DROPPED
    } == {1}


def test_a_hook_still_has_the_files_once_they_are_published():
    class Reading(Handler):
        def postprocess(self):
            self.read = Path(self.file_collection["a.txt"].local_path).read_text()

    handler = Reading(drop(DROPPED), upload_to="public")
    handler.run()
    assert handler.read == "new a"


def test_names_that_a_place_cannot_tell_apart_are_refused(monkeypatch):
    name, kind = drop({"a.txt": "small", "A.txt": "large"}), places._Folder.kind
    assert handle(name, upload_to="exact").delivered == 2

    def folding(place, path):
        folder, _, last = path.rpartition("/")
        return kind(place, f"{folder}/{last.lower()}")

    monkeypatch.setattr(places._Folder, "kind", folding)
    assert "'a.txt' and 'A.txt' would be one file" in str(failure(name))
    assert tree("public") == {}


def test_a_new_folder_arrives_without_the_files_that_are_left_out():
    files = {"new/a.txt": "A", "new/deep/b.txt": "B"}
    handle(drop({**files, "new/private.key": "K"}), upload_to="public", exclude_regex=[r".*\.key"])
    assert tree("public") == files


def test_a_new_folder_inherits_from_its_place():
    Path("public").mkdir()
    Path("public").chmod(0o2775)
    handle(drop({"new/a.txt": "A"}), upload_to="public")
    assert Path("public/new").stat().st_mode & 0o2000
