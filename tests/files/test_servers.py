import gzip
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from dataloader.files import Downloads
from dataloader.files.access import Access
from dataloader.files.places.connect import open_place
from dataloader.files.places.ftp import FtpServer
from tests.files.loading import changes, failure, ids, load, table
from tests.servers._files import PASSWORD
from tests.sources.command import loaded


@pytest.fixture
def ftps_server(start_ftp_server, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificate.issuer)
    return start_ftp_server(certificate)


@pytest.fixture
def old_ftp_server(start_ftp_server):
    return start_ftp_server(without_commands=["MLSD", "MLST"])


@pytest.fixture
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


def on(*kinds):
    return pytest.mark.parametrize("server", kinds, indirect=True)


everywhere = on("ftp", "old_ftp", "ftps", "sftp", "s3")


@everywhere
def test_only_a_changed_file_is_transferred_again(server):
    server.put("in/a b.csv", table(1))
    url = f"{server.url}/in/a b.csv"
    assert ids(url, **server.options) == ids(url, **server.options) == ["1"]
    assert ids(f"{server.url}/in/*.csv", **server.options) == ["1"]
    assert len(server.downloads) == 1
    server.put("in/a b.csv", table(2))
    assert ids(url, **server.options) == ["2"]


@everywhere
def test_globs(server):
    names = ("a.csv", "b 100%.csv.gz", "c.csv.part", ".d.csv", "sub.csv/e.csv", "sub.csv/f/g.csv")
    for id, name in enumerate(names):
        server.put(f"in/{name}", gzip.compress(table(id)) if "gz" in name else table(id))
    assert ids(f"{server.url}/in/*", source_type="csv", **server.options) == ["0", "1"]
    assert ids(f"{server.url}/in/**/?.csv", **server.options) == ["0", "4", "5"]
    assert "No file matches" in failure(f"{server.url}/out/*.csv", 2, **server.options)
    assert "There is no file" in failure(f"{server.url}/in/z.csv", **server.options)


@on("ftp", "sftp", "s3")
def test_a_late_file_is_loaded_and_a_skipped_one_is_not_downloaded(server):
    server.put("b.csv", table(2))
    changes(f"{server.url}/*.csv", **server.options)
    shutil.rmtree("meta/cache")
    server.put("a.csv", table(1))
    if hasattr(server, "root"):
        os.utime(server.root / "a.csv", (time.time() - 7 * 86400,) * 2)
    assert changes(f"{server.url}/*.csv", **server.options).delivered == 1
    assert changes(f"{server.url}/*.csv", **server.options).status == "unchanged"
    assert server.downloads == ["/b.csv", "/a.csv"]
    changes(f"{server.url}/*.csv", refresh=True, **server.options)
    assert len(server.downloads) == 4


@on("ftp", "sftp")
def test_a_half_written_file_is_whole_in_the_end(server):
    options = {"settle": 0.05, **server.options}
    (server.root / "a.csv").write_bytes(table(1, 2))
    assert changes(f"{server.url}/a.csv", **options).delivered == 2
    (server.root / "a.csv").write_bytes(table(1, 2, 3, 4))
    assert changes(f"{server.url}/a.csv", **options).delivered == 2


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_growing_file_is_waited_for(ftp_server, monkeypatch, is_finished):
    sizes, version = iter([1, 2, 3, 4]), FtpServer.version

    def grow_then_look(self, path):
        if size := next(sizes, None):
            (ftp_server.root / "a.csv").write_bytes(table(*range(size)))
            os.utime(ftp_server.root / "a.csv", (time.time() + 60,) * 2)
        return version(self, path)

    monkeypatch.setattr(FtpServer, "version", grow_then_look)
    url, options = f"{ftp_server.url}/a.csv", {"settle": 0.01, **ftp_server.options}
    if is_finished:
        assert ids(url, **options) == ["0", "1", "2", "3"]
    else:
        assert "still being written" in failure(url, retry_seconds=0, **options)


@on("ftp", "sftp")
def test_a_file_that_changes_during_its_download_is_a_failure(server):
    server.put("a.csv", table(1))
    server.on_download = lambda: server.put("a.csv", table(2))
    assert "changed while it was downloaded" in failure(f"{server.url}/a.csv", **server.options)
    assert not list(Path("meta/cache").rglob("*.csv"))


@on("ftp", "sftp")
def test_passwords(server):
    server.put("a.csv", table(1))
    options = {**server.options, "source_password": None}
    assert ids(f"{server.url}/a.csv".replace("@", f":{PASSWORD}@"), **options) == ["1"]
    message = failure(f"{server.url}/a.csv".replace("@", ":wrong-p4ss@"), **options)
    assert "Authentication failed" in message
    assert "wrong-p4ss" not in message


def test_an_ftp_folder_that_may_not_be_listed_fails_the_load(ftp_server):
    ftp_server.put("a/1.csv", table(1))
    ftp_server.put("b/2.csv", table(2))
    ftp_server.authorizer.override_perm("ada", str(ftp_server.root / "b"), "", recursive=True)
    assert "550" in failure(f"{ftp_server.url}/*/*.csv", **ftp_server.options)


def test_ftps_checks_the_certificate(start_ftp_server, certificate):
    server = start_ftp_server(certificate)
    assert "is not trusted" in failure(f"{server.url}/a.csv", **server.options)


def test_ftps_resumes_its_session_for_data(ftps_server):
    with open_place(ftps_server.url, Access(**ftps_server.options)) as (filesystem, _):
        ftps_server.put("a.csv", table(1))
        with filesystem.ftp.transfercmd("NLST") as data:
            assert data.session_reused


def test_an_unknown_host_key_is_refused_with_the_line_that_trusts_it(sftp_server, write):
    sftp_server.put("a.csv", table(1))
    url, options = f"{sftp_server.url}/a.csv", {"ssh_key": sftp_server.ssh_key}
    line = failure(url, 2, known_hosts=write("hosts", ""), **options).split("--known-hosts: ")[1]
    assert ids(url, known_hosts=write("hosts", line), **options) == ["1"]
    other_key = line[:-4] + ("AAAA" if line[-4:] != "AAAA" else "BBBB")
    assert "has changed" in failure(url, known_hosts=write("hosts", other_key), **options)


def test_an_sftp_server_that_stops_answering_is_a_timed_failure(sftp_server):
    sftp_server.put("a.csv", table(*range(10_000)))
    sftp_server.stalls_at = 32_768
    url = f"{sftp_server.url}/a.csv"
    assert "stopped answering" in failure(url, source_timeout=2, **sftp_server.options)
    sftp_server.stalls_at = None
    assert len(ids(url, **sftp_server.options)) == 10_000


@on("sftp", "s3")
def test_listing_from_python_and_a_folder_of_documents(server):
    server.put("docs/a.txt", "Hello")
    server.put("docs/sub/b.md", "# Bye")
    with Downloads("meta", **server.options) as downloads:
        assert downloads.files(f"{server.url}/docs/*") == [f"{server.url}/docs/a.txt"]
    report = load(f"{server.url}/docs", source_type="filesystem", map_body="body", **server.options)
    assert [item["body"] for item in report.items] == ["Hello", "# Bye"]


@on("ftp", "sftp", "s3")
def test_a_place_can_be_written_to(server):
    with open_place(f"{server.url}/out", Access(**server.options)) as (filesystem, folder):
        filesystem.makedirs(folder, exist_ok=True)
        filesystem.pipe_file(f"{folder}/a.csv", table(1))
        assert filesystem.exists(f"{folder}/a.csv")
    assert ids(f"{server.url}/out/a.csv", settle=0, **server.options) == ["1"]


@pytest.mark.parametrize(("extra", "library"), [("sftp", "paramiko"), ("s3", "s3fs")])
def test_a_missing_extra_gives_its_install_command(monkeypatch, extra, library):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"dataloader.files.places.{extra}", raising=False)
    assert f"pip install '.[{extra}]'" in failure(f"{extra}://127.0.0.1/a.csv", 2)


def loaded_ids(cli, server, pattern):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in server.options.items()]
    return [row["id"] for row in loaded(cli, "--source-file", f"{server.url}/{pattern}", *flags)]


@on("ftp", "old_ftp", "sftp")
def test_a_name_that_is_not_utf8_stops_no_listing(server, cli):
    server.put(os.fsdecode(b"caf\xe9.pdf"), "")
    server.put("zürich.csv", table(1))
    assert loaded_ids(cli, server, "*.csv") == ["1"]


def test_a_file_whose_name_is_not_utf8_loads(sftp_server, cli):
    sftp_server.put(os.fsdecode(b"caf\xe9/caf\xe9.csv"), table(1))
    assert loaded_ids(cli, sftp_server, "*/*.csv") == ["1"]


def test_other_lines_in_known_hosts(sftp_server, cli):
    sftp_server.put("a.csv", table(1))
    known = Path(sftp_server.options["known_hosts"])
    own = known.read_bytes()
    key = own.partition(b" ")[2]
    known.write_bytes(b"@cert-authority *.example %s# caf\xe9\nold ssh-rsa A\n%s" % (key, own))
    assert loaded_ids(cli, sftp_server, "a.csv") == ["1"]
    known.write_bytes(own + b"@revoked * " + key)
    assert "is not known" in failure(f"{sftp_server.url}/a.csv", 2, **sftp_server.options)


def test_keys_that_no_path_could_have(moto_server, cli):
    for id, key in enumerate(["p//a.csv", "p/b.csv", "p/b.csv/c.csv", "p/d//e.csv"]):
        moto_server.put(key, table(id))
    assert loaded_ids(cli, moto_server, "p/**/*.csv") == ["0", "1", "2", "3"]
    assert ids(f"{moto_server.url}/p/**", source_type="csv", **moto_server.options) == list("0123")
    assert ids(f"{moto_server.url}/p//*.csv", **moto_server.options) == ["0"]


def test_a_link_to_a_folder_over_sftp_counts_as_a_local_one(sftp_server, caplog):
    sftp_server.put("in/a/1.csv", table(1)), sftp_server.put("moved/2.csv", table(2))
    os.symlink("../moved", sftp_server.root / "in/b")
    assert ids(f"{sftp_server.url}/in/*/*.csv", **sftp_server.options) == ["1", "2"]
    assert ids(f"{sftp_server.url}/in/**/*.csv", **sftp_server.options) == ["1"]
    assert "it links to a folder" in caplog.text
