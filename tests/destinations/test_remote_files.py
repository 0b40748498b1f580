"""Files on S3 and SFTP, and compressed files."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import signal
import sys
from pathlib import Path

import asyncssh
import polars as pl
import pytest

import dataloader
from dataloader import ConfigError, LoadError
from dataloader.testing import assert_destination
from tests.destinations.tables import Batches, break_off
from tests.servers._files import PASSWORD

UNPACK = {"gz": gzip.decompress, "bz2": bz2.decompress, "xz": lzma.decompress}


class Place:
    def __init__(self, url, options, root=None, bucket=None, server=None):
        self.url, self.options = url, options
        self.root, self.bucket, self.server = root, bucket, server

    def load(self, name, *batches, job="batches", **options):
        source = Batches(*batches, job=job)
        return dataloader.load(source, destination=f"{self.url}/{name}", **self.options | options)

    def flags(self, name):
        options = {"destination": f"{self.url}/{name}", **self.options}
        return [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]

    def get(self, name):
        return self.bucket.get(name) if self.bucket else (self.root / name).read_bytes()

    def put(self, name, content):
        self.bucket.put(name, content) if self.bucket else (self.root / name).write_bytes(content)

    def names(self):
        if self.bucket:
            uploads = self.bucket.client.list_multipart_uploads(Bucket=self.bucket.name)
            return self.bucket.names() + ["parts" for _ in uploads.get("Uploads", ())]
        files = filter(Path.is_file, self.root.rglob("*"))
        return sorted(str(one.relative_to(self.root)) for one in files)

    def rows(self, name):
        content = UNPACK.get(name.rpartition(".")[2], bytes)(self.get(name))
        if ".jsonl" in name:
            return list(map(json.loads, content.splitlines()))
        return (pl.read_csv if ".csv" in name else pl.read_parquet)(io.BytesIO(content)).to_dicts()

    def on_upload(self, action, *, at_end=False):
        """Call `action` amid a large upload, or before the last step. True has it refused."""

        def on_request(method, target):
            is_last = (method, "uploadId=" in target) in (("POST", True), ("PUT", False))
            is_due = is_last if at_end else "partNumber=2" in target
            return 403 if is_due and action() else None

        def on_change(kind, offset=0):
            if (kind == "posix_rename" if at_end else offset == 1 << 20) and action():
                raise asyncssh.SFTPPermissionDenied("refused")

        if self.bucket:
            self.bucket.on_request = on_request
        else:
            self.server.on_change = on_change


@pytest.fixture
def place(request, tmp_path):
    if request.param == "s3":
        bucket = request.getfixturevalue("s3_server")
        return Place(bucket.url, bucket.options, bucket=bucket)
    if request.param == "sftp":
        server = request.getfixturevalue("sftp_server")
        options = {"destination_password": PASSWORD, "known_hosts": server.options["known_hosts"]}
        return Place(server.url, options, server.root, server=server)
    (tmp_path / "out").mkdir()
    return Place("out", {}, tmp_path / "out")


def at(*places):
    return pytest.mark.parametrize("place", places, indirect=True)


def numbered(*ids):
    return [{"id": one} for one in ids]


@pytest.fixture
def large(write):
    """More than one part of an S3 upload."""
    cells = random.Random(1).randbytes
    return write("in.csv", "id\n" + "".join(f"x{cells(500).hex()}\n" for _ in range(9000)))


@pytest.mark.parametrize(
    ("place", "name"),
    [
        *(("local", name) for name in ("o.csv.gz", "o.jsonl.bz2", "o.csv.xz")),
        *(("s3", name) for name in ("o [1]*.csv", "o.jsonl.gz", "a/b/o.parquet")),
        *(("sftp", name) for name in ("o.csv.gz", "o ü.jsonl", "o.parquet")),
    ],
    indirect=["place"],
)
def test_each_keeps_the_contract(place, name):
    assert_destination(lambda: place.rows(name), destination=f"{place.url}/{name}", **place.options)
    assert place.names() == [name]


@at("s3", "sftp")
@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.jsonl.gz"])
def test_a_read_that_fails_or_is_empty_leaves_the_old_file(place, name):
    place.put(name, b"old")
    for batches in ([numbered(1), break_off], [[]]):
        with pytest.raises(LoadError, match=r"broke off|--allow-empty"):
            place.load(name, *batches)
    assert (place.get(name), place.names()) == (b"old", [name])


@at("s3", "sftp")
@pytest.mark.parametrize("at_end", [False, True])
def test_an_upload_that_fails_leaves_the_old_file(place, at_end, large):
    place.put("o.csv", b"old")
    place.on_upload(lambda: True, at_end=at_end)
    with pytest.raises(LoadError, match=r"o\.csv") as failure:
        dataloader.load(source_file=large, destination=f"{place.url}/o.csv", **place.options)
    assert failure.value.report.delivered == 0
    assert (place.get("o.csv"), place.names()) == (b"old", ["o.csv"])


@at("s3", "sftp")
def test_a_killed_upload_leaves_the_old_file_and_the_next_run_clears_up(place, large, cli):
    place.put("o.csv", b"old")
    flags = ["--source-file", large, *place.flags("o.csv")]
    place.on_upload(lambda: process.kill())
    process = cli.start(*flags)
    process.communicate(timeout=120)
    assert (process.returncode, place.get("o.csv")) == (-signal.SIGKILL, b"old")
    assert len(place.names()) == 2
    place.on_upload(lambda: False)
    cli(*flags)
    assert (place.get("o.csv"), place.names()) == (Path(large).read_bytes(), ["o.csv"])


@at("s3", "sftp")
def test_a_kill_just_after_an_append_repeats_no_row(place, cli, write, wait_until):
    flags = ["--source-file", write("in.csv", "id\n1\n"), "--incremental-column", "id"]
    flags += place.flags("o.csv.gz")
    cli(*flags)
    write("in.csv", "id\n1\n2\n")
    place.on_upload(lambda: process.kill(), at_end=True)
    process = cli.start(*flags)
    process.communicate(timeout=120)
    assert process.returncode == -signal.SIGKILL
    wait_until(lambda: len(place.rows("o.csv.gz")) == 2)
    place.on_upload(lambda: False)
    write("in.csv", "id\n1\n2\n3\n")
    cli(*flags)
    assert place.rows("o.csv.gz") == numbered(1, 2, 3)


@at("sftp")
def test_a_late_write_that_the_server_refuses_leaves_no_hole(place):
    def refuse_second(kind, offset=0):
        if offset == 1 << 15:
            raise asyncssh.SFTPFailure("disk full")

    place.server.on_change = refuse_second
    with pytest.raises(LoadError, match="disk full"):
        place.load("o.csv", numbered("x" * 100_000))
    assert place.names() == []


@at("sftp")
def test_a_server_without_an_atomic_rename_gets_new_files_only(place):
    def no_extension(kind, offset=0):
        if kind == "posix_rename":
            raise asyncssh.SFTPOpUnsupported("unsupported")

    place.server.on_change = no_extension
    place.load("o.csv", numbered(1))
    with pytest.raises(LoadError, match="in one step"):
        place.load("o.csv", numbered(2))
    assert (place.rows("o.csv"), place.names()) == (numbered(1), ["o.csv"])


@at("sftp")
def test_the_file_keeps_its_mode(place):
    place.put("o.csv", b"old")
    (place.root / "o.csv").chmod(0o600)
    place.load("o.csv", numbered(1))
    assert (place.root / "o.csv").stat().st_mode & 0o777 == 0o600


@at("local", "s3", "sftp")
def test_append_follows_a_compressed_file_that_another_program_wrote(place):
    place.put("o.csv.gz", gzip.compress(b"b,a\n1,2"))
    place.load("o.csv.gz", [{"a": 4, "b": 3}], mode="append")
    assert gzip.decompress(place.get("o.csv.gz")) == b"b,a\n1,2\n3,4\n"
    cut = gzip.compress(b'{"id": "0"}\n')[:-4]
    place.put("o.jsonl.gz", cut)
    with pytest.raises(LoadError, match="truncated or damaged"):
        place.load("o.jsonl.gz", numbered(1), incremental_column="id")
    assert place.get("o.jsonl.gz") == cut


@at("s3", "sftp")
@pytest.mark.parametrize("old", [b"id\n0\n", None])
def test_an_append_never_drops_what_another_job_added_meanwhile(place, old):
    def other_job(*_):
        place.put("o.csv", b"id\n0\n1\n")

    if old:
        place.put("o.csv", old)
    if place.bucket:
        place.on_upload(other_job, at_end=True)
    else:
        place.server.on_change = other_job
    with pytest.raises(LoadError, match="changed while"):
        place.load("o.csv", numbered(2), incremental_column="id")
    place.on_upload(lambda: False)
    place.load("o.csv", numbered(2), incremental_column="id")
    assert (place.rows("o.csv"), place.names()) == (numbered(0, 1, 2), ["o.csv"])


@at("s3", "sftp")
@pytest.mark.parametrize("name", ["o.csv", "o.jsonl"])
def test_a_file_that_was_put_back_is_noticed_and_mended(place, name, write):
    def load(text):
        options = {"changed_only": True, "map_id": "id", **place.options}
        file = write("in.csv", text)
        return dataloader.load(source_file=file, destination=f"{place.url}/{name}", **options)

    load("id\n1\n")
    backup = place.get(name)
    load("id\n1\n22\n")
    assert load("id\n1\n22\n").status == "unchanged"
    place.put(name, backup)
    assert "not as this job left it" in str(load("id\n1\n22\n").notes)
    assert [str(row["id"]) for row in place.rows(name)] == ["1", "22"]


@at("s3", "sftp")
def test_verify_reads_the_file_back_and_no_password_is_kept(place, cli, write):
    flags = ["--source-file", write("in.csv", "id\n1\n2\n"), "--job-id", "job"]
    cli(*flags, *place.flags("o.parquet"))
    pl.DataFrame({"id": [1]}).write_parquet(other := io.BytesIO())
    place.put("o.parquet", other.getvalue())
    env = {"DATALOADER_DESTINATION_PASSWORD": PASSWORD} if place.server else {}
    assert cli("verify", "job", "--json", env=env, code=None).json["missing"] == 1
    cli("verify", "job", "--repair", env=env)
    assert len(place.rows("o.parquet")) == 2
    kept = b"".join(path.read_bytes() for path in Path("meta").rglob("*") if path.is_file())
    assert PASSWORD.encode() not in kept


@at("s3", "sftp")
def test_each_stream_and_child_table_gets_a_file(place):
    class Two(dataloader.DataSource):
        def getStreams(self):
            return [dataloader.Stream(name, ["id"], ["id"]) for name in ("a", "%2E%2E%2Fb")]

        def getDataBatch(self, batch_size):
            return (stream.batch(numbered(1)) for stream in self.getStreams())

    dataloader.load(Two(), destination=f"{place.url}/{{stream}}/o.csv.gz", **place.options)
    place.load("carts.csv", [{"id": 1, "lines": [{"n": 2}]}], key=["id"], child_tables=["lines"])
    assert place.names() == ["%2E%2E%2Fb/o.csv.gz", "a/o.csv.gz", "carts.csv", "carts_lines.csv"]
    assert place.rows("a/o.csv.gz") == numbered(1)


@at("s3", "sftp")
def test_a_file_source_shares_the_servers_options_and_keeps_its_password(place, cli):
    place.put("in.csv", b"id\n1\n")
    flags = ["--source-file", f"{place.url}/in.csv", "--settle", 0]
    flags += ["--source-password", PASSWORD] if place.server else []
    cli(*flags, *place.flags("o.csv"))
    assert place.rows("o.csv") == numbered(1)
    assert "both input and destination" in cli(*flags, *place.flags("in.csv"), code=2).err
    if place.server:
        place.options["destination_password"] = "wrong-password"
        assert "Authentication" in cli(*flags, *place.flags("p.csv"), code=1).err


@at("s3", "sftp")
def test_a_place_that_is_not_there_is_refused_before_the_read(place):
    place.url += "-gone" if place.bucket else "/gone"
    with pytest.raises(ConfigError, match="folder or bucket that exists"):
        place.load("o.csv", break_off)


@pytest.mark.parametrize("name", ["o.parquet.gz", "o.csv.zip", "o.csv.zst", "o.gz"])
def test_other_packing_is_refused(name):
    with pytest.raises(ConfigError, match=r"\.gz, \.bz2 or \.xz"):
        dataloader.load(Batches(numbered(1)), destination=name)
    assert not os.path.exists(name)


def test_an_unknown_ending_is_blamed_and_not_the_password_flag(cli, write):
    flags = ["--destination", "out.parquet.gz", "--destination-password", PASSWORD]
    assert "no known kind" in cli("--source-file", write("a.csv", "id\n1\n"), *flags, code=2).err


@pytest.mark.parametrize(("extra", "library"), [("s3", "s3fs"), ("sftp", "paramiko")])
def test_a_missing_extra_gives_its_install_command(extra, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"dataloader.files.places.{extra}", raising=False)
    with pytest.raises(ConfigError, match=rf"pip install .*\[{extra}\]"):
        dataloader.load(Batches(numbered(1)), destination=f"{extra}://127.0.0.1/o.csv")
