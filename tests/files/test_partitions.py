import pickle

import polars as pl
import pytest

from dataloader import LoadError
from dataloader.frames import to_rows
from tests.files.loading import chunks, source, table


def share_out(location, count, skipped=(), **options):
    coordinator = source(location, **options)
    coordinator.connect()
    coordinator.skipInputs([coordinator.getInputs()[index].name for index in skipped])
    partitions = pickle.loads(pickle.dumps(coordinator.getPartitions(count)))
    coordinator.disconnect()
    return partitions


def work(location, partition, **options):
    worker = source(location, **options)
    worker.partition = partition
    worker.connect()
    try:
        return list(worker.getFrames(100))
    finally:
        worker.disconnect()


def placed(chunks):
    return [
        (chunk.place(number), row)
        for chunk in chunks
        for number, row in zip(chunk.numbers, to_rows(chunk.rows), strict=True)
    ]


def test_workers_read_the_listed_files_in_the_first_one_s_spelling(write):
    for id in range(7):
        write(f"{id}.csv", table(id) if id < 2 else table(id).replace(b"title", b"TITLE"))
    expected = placed(chunks("*.csv"))[1:]
    partitions = share_out("*.csv", 3, skipped=[0])
    write("late.csv", table(9))
    assert [len(partition.files) for partition in partitions] == [2, 2, 2]
    assert [row for one in partitions for row in placed(work("*.csv", one))] == expected
    write("1.csv", table(1, 2))
    with pytest.raises(LoadError, match="has changed"):
        work("*.csv", partitions[0])


def test_a_worker_downloads_its_own_files(ftp_server):
    for id in range(2):
        ftp_server.put(f"{id}.csv", table(id))
    url, options = f"{ftp_server.url}/*.csv", ftp_server.options
    _, second = share_out(url, 2, **options)
    found = work(url, second, meta_db_dir="worker", **options)
    assert placed(found) == [(f"{ftp_server.url}/1.csv, line 2", {"id": "1", "title": "row 1"})]


def test_a_parquet_file_is_split_by_rows():
    frame = pl.DataFrame({"id": range(1000)}).with_columns(nested=pl.struct("id"))
    frame.write_parquet("year=2024/a.parquet", row_group_size=300, mkdir=True)
    partitions = share_out("*/a.parquet", 4)
    assert len(partitions) == 4
    found = [row for one in partitions for row in placed(work("*/a.parquet", one))]
    assert found == placed(chunks("*/a.parquet"))


def test_standard_input_is_not_shared_out():
    assert source("-").getPartitions(4) is None
