"""JSON, Parquet and many small files."""

import csv
import itertools
import json
from functools import partial

from scripts.benchmarks import articles
from scripts.benchmarks.harness import case, peer
from scripts.benchmarks.squirro import race_to_squirro

ROWS_PER_SMALL_FILE = 10


def records(count):
    return (dict(zip(articles.COLUMNS, row, strict=True)) for row in articles.rows(count))


def write_array(count, path):
    with open(path, "w", encoding="utf-8") as out:
        for number, record in enumerate(records(count)):
            out.write(("," if number else "[") + json.dumps(record, ensure_ascii=False))
        out.write("]")


def write_lines(count, path):
    with open(path, "w", encoding="utf-8") as out:
        out.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records(count))


def write_parquet(count, path):
    import polars as pl

    pl.DataFrame(articles.rows(count), articles.COLUMNS, orient="row").write_parquet(path)


def write_small_files(count, folder):
    folder.mkdir()
    rows = articles.rows(count)
    for number in range(count // ROWS_PER_SMALL_FILE):
        with open(folder / f"{number:06}.csv", "w", newline="", encoding="utf-8") as out:
            csv.writer(out).writerows(
                [articles.COLUMNS, *itertools.islice(rows, ROWS_PER_SMALL_FILE)]
            )


def race(bench, kind, write, peer_name, rows=None, pattern=""):
    def location(count):
        return bench.cached(f"articles-{count}.{kind}", partial(write, count)) / pattern

    return race_to_squirro(
        bench,
        lambda count: ["--source-file", location(count), *articles.MAPPING],
        lambda count, url: peer("files_itemuploader", location(count), url),
        f"{peer_name} + ItemUploader",
        rows=rows,
    )


@case("json-squirro", "JSON array to Squirro", must=2, goal=4)
def json_array(bench):
    yield from race(bench, "json", write_array, "json.load")


@case("jsonl-squirro", "JSON Lines to Squirro", must=2, goal=4)
def json_lines(bench):
    yield from race(bench, "jsonl", write_lines, "orjson")


@case("parquet-squirro", "Parquet to Squirro", must=2, goal=7)
def parquet(bench):
    yield from race(bench, "parquet", write_parquet, "polars iter_rows")


@case("small-files-squirro", "CSV files of ten rows to Squirro")
def small_files(bench):
    yield from race(bench, "parts", write_small_files, "csv", bench.rows // 5, "*.csv")
