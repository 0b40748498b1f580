"""Rows that only seem to have left the source stay, and those that did leave go."""

import gzip

import pytest

MIRROR = ("--map-id", "id", "--map-title", "title", "--delete-missing", "--json")
CACHING = """
from squirro.dataloader.data_source import DataSource

class Source(DataSource):
    def getJobId(self):
        return "cached"

    def getSchema(self):
        return ["id", "title"]

    def getDataBatch(self, batch_size):
        new = [n for n in range(6) if n or n not in self.key_value_cache]
        self.key_value_cache.update(dict.fromkeys(new))
        yield [{"id": n, "title": "a"} for n in new]
"""
SPLITTING = """
from squirro.sdk import PipeletV1

class Split(PipeletV1):
    def __init__(self, config):
        pass

    def consume(self, item):
        for word in item["title"].split():
            yield {**item, "id": f"{item['id']}-{word}"}
"""


def test_a_row_that_a_plugin_has_in_its_cache_is_not_missing(cli, write):
    load = ("--source-script", write("source.py", CACHING), *MIRROR)
    cli(*load)
    assert cli(*load).json["deleted"] == 0


@pytest.mark.parametrize("flags", [(), ("--changed-only",)])
def test_a_file_of_0_bytes_keeps_its_rows_until_it_goes(cli, write, tmp_path, flags):
    for number in range(6):
        write(f"in/{number}.csv", f"id,title\n{number},a\n")
    load = ("--source-file", "in/*.csv", *MIRROR, *flags)
    cli(*load)
    write("in/3.csv", "")
    report = cli(*load).json
    assert report["deleted"] == 0 and "3.csv has 0 bytes" in report["notes"][0]
    assert cli(*load).json["deleted"] == 0
    assert cli("verify", report["job_id"], "--repair", "--json", code=None).json["deleted"] == 0
    (tmp_path / "in/3.csv").unlink()
    assert cli(*load).json["deleted"] == 1


def test_a_flag_deletes_the_items_that_a_pipelet_made_of_its_row(cli, write):
    write("split.py", SPLITTING)
    pipelets = write("pipelets.json", '{"Split": {"file_location": "split.py"}}')
    load = ("--source-file", "in.csv", *MIRROR[:4], "--map-flag", "op", "--changed-only", "--json")
    write("in.csv", "id,title,op\n1,a b,i\n2,c,i\n")
    cli(*load, "--pipelets-file", pipelets)
    write("in.csv", "id,title,op\n1,,d\n2,c,i\n3,e,i\n3,,d\n")
    report = cli(*load, "--pipelets-file", pipelets).json
    assert report["deleted"] == 2
    assert [hit["id"] for hit in cli("search", "--json").json["items"]] == ["2-c"]


def test_a_compressed_file_of_0_bytes_keeps_its_rows(cli, write):
    for number in range(6):
        write(f"in/{number}.csv.gz", gzip.compress(b"id,title\n%d,a\n" % number))
    cli("--source-file", "in/*.gz", *MIRROR)
    write("in/3.csv.gz", gzip.compress(b""))
    assert cli("--source-file", "in/*.gz", *MIRROR).json["deleted"] == 0


def test_a_table_without_a_key_has_the_limit_on_deletes_too(cli, write):
    load = ("--source-file", "a.csv", "--destination", "sqlite:///a.db", "--table", "t")
    write("a.csv", "n\n" + "1\n" * 10)
    cli(*load, "--delete-missing")
    write("a.csv", "n\n1\n")
    for _ in range(2):
        assert "would remove 9 of 10" in cli(*load, "--delete-missing", code=1).err
    cli(*load, "--delete-missing", "--max-deletes", 9)
