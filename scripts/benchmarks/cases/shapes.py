"""CSV files of other shapes than the standard one."""

import csv
import gzip
import random
import shutil
from functools import partial

from scripts.benchmarks import articles
from scripts.benchmarks.harness import Race, case, dataloader, peer
from scripts.benchmarks.squirro import race_to_squirro
from tests.servers.squirro import MockSquirro

CONTENT = ["--map-title", "title", "--map-body", "body", "--facets", '{"k*": {}}']
LATIN = [f"word{n}" for n in range(5000)]
OTHER_SCRIPTS = [
    f"{stem}{n}" for stem in ("東京都", "данные", "بيانات", "δεδομένα") for n in range(999)
]


def _write(path, rows, keywords=0, body_words=8, words=LATIN, filled=1.0):
    rng = random.Random(2)
    bodies = [" ".join(rng.choices(words, k=body_words)) for _ in range(997)]
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "title", "body", *(f"k{n}" for n in range(keywords))])
        for number in range(rows):
            cells = [one if rng.random() < filled else "" for one in rng.choices(words, k=keywords)]
            writer.writerow([number, rng.choice(words), rng.choice(bodies), *cells])


def _shape(name, title, share, **shape):
    @case(name, title)
    def race(bench):
        def path(rows):
            return bench.cached(f"{name}-{rows}.csv", partial(_write, rows=rows, **shape))

        yield from race_to_squirro(
            bench,
            lambda rows: ["--source-file", path(rows), "--map-id", "id", *CONTENT],
            lambda rows, url: peer("any_csv_itemuploader", path(rows), url),
            "ItemUploader",
            rows=int(bench.rows * share),
        )


_shape("3-columns", "3 short columns, four times the rows", 4)
_shape("300-columns", "300 columns, a tenth of the rows", 0.1, keywords=297)
_shape("mostly-empty", "50 columns, 90% empty", 1, keywords=47, filled=0.1)
_shape("large-bodies", "100 KB bodies, a hundredth of the rows", 0.01, body_words=11_500)
_shape("non-latin", "Non-Latin text", 1, keywords=5, body_words=25, words=OTHER_SCRIPTS)


@case("gzip", "The standard file, gzipped")
def gzipped(bench):
    def compress(rows, target):
        with open(bench.articles(rows), "rb") as plain, gzip.open(target, "wb", 6) as packed:
            shutil.copyfileobj(plain, packed)

    def path(rows):
        return bench.cached(f"articles-{rows}.csv.gz", partial(compress, rows))

    yield from race_to_squirro(
        bench,
        lambda rows: ["--source-file", path(rows), *articles.MAPPING],
        lambda rows, url: peer("itemuploader", path(rows), url),
        "ItemUploader",
    )


@case("no-id", "No --map-id: each side digests the row")
def digest_ids(bench):
    path = bench.cached(f"no-id-{bench.rows}.csv", partial(_write, rows=bench.rows, keywords=5))
    with MockSquirro(store=False) as mock:
        yield Race(
            dataloader("--source-file", path, *CONTENT, *mock.flags),
            peer("any_csv_itemuploader", path, mock.url, "--digest-ids"),
            "ItemUploader",
        )
