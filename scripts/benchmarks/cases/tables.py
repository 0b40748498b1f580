"""Damaged CSV, and workbooks."""

import csv
import itertools
from datetime import datetime
from functools import partial

from scripts.benchmarks import articles
from scripts.benchmarks.harness import case, peer
from scripts.benchmarks.squirro import race_to_squirro

DAMAGE = ["0,too few cells\n", '0,"a quote left open,x\n', '0,"quotes "not" doubled",x\n']
ROWS_BETWEEN_DAMAGE = 5000
"""About 2.3 MB, so that every chunk has some."""


def write_damaged(count, path):
    damage = itertools.cycle(DAMAGE)
    with open(path, "w", newline="", encoding="utf-8") as out:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(articles.COLUMNS)
        for number, row in enumerate(articles.rows(count)):
            if number % ROWS_BETWEEN_DAMAGE == min(500, count // 2):
                out.write(next(damage))
            writer.writerow(row)


def write_workbook(count, path):
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(articles.COLUMNS)
    for row in articles.rows(count):
        due = datetime.strptime(row[9], "%d.%m.%Y").date()
        sheet.append([*row[:3], datetime.fromisoformat(row[3]), *row[4:9], due])
    book.save(path)


@case("csv-damaged", "CSV with a damaged row in each chunk to Squirro", must=2.5, goal=5)
def damaged(bench):
    def file(rows):
        return bench.cached(f"damaged-{rows}.csv", partial(write_damaged, rows))

    yield from race_to_squirro(
        bench,
        lambda rows: ["--source-file", file(rows), *articles.MAPPING],
        lambda rows, url: peer("itemuploader", bench.articles(rows), url),
        "ItemUploader, on the clean file",
        exit_code=3,
    )


@case("xlsx", "xlsx to Squirro, a fifth of the rows", must=4, goal=6)
def workbook(bench):
    def file(rows):
        return bench.cached(f"articles-{rows}.xlsx", partial(write_workbook, rows))

    yield from race_to_squirro(
        bench,
        lambda rows: ["--source-file", file(rows), *articles.MAPPING],
        lambda rows, url: peer("openpyxl_itemuploader", file(rows), url),
        "openpyxl and ItemUploader",
        rows=max(1, bench.rows // 5),
    )
