"""The main job."""

import shutil

from scripts.benchmarks.articles import MAPPING
from scripts.benchmarks.harness import Race, case, dataloader, peer
from scripts.benchmarks.squirro import race_to_squirro
from tests.servers.squirro import MockSquirro

PEER = "ItemUploader"


def _race(bench, *flags, **keywords):
    return race_to_squirro(
        bench,
        lambda rows: ["--source-file", bench.articles(rows), *MAPPING, *flags],
        lambda rows, url: peer("itemuploader", bench.articles(rows), url),
        PEER,
        **keywords,
    )


@case("csv", "CSV to Squirro", must=6.5, goal=12)
def plain(bench):
    yield from _race(bench)


@case("csv-20ms", "The same, 20 ms a request", must=6, goal=12)
def slow_server(bench):
    yield from _race(bench, latency=0.02)


@case("csv-100-rows", "The same, 100 rows", must=0.5, goal=0.5)
def tiny(bench):
    yield from _race(bench, rows=100)


@case("csv-5-million", "The same, ten times the rows", must=9, goal=15)
def huge(bench):
    yield from _race(bench, rows=bench.rows * 10)


@case("csv-ledger", "The same, first run with the ledger on")
def first_run(bench):
    yield from _race(bench, "--changed-only")


@case("second-run", "Second run, 1% of rows changed, 20 ms a request", must=8, goal=15)
def second_run(bench):
    feed = bench.folder / "feed.csv"
    shutil.copy(bench.articles(), feed)
    with MockSquirro(latency=0.02, store=False) as mock:
        ours = dataloader("--source-file", feed, *MAPPING, "--changed-only", *mock.flags)
        bench.run(ours)
        mock.unkept = bench.rows
        first_state = shutil.copytree(bench.folder / "meta", bench.folder / "first")
        # The link of every hundredth row ends in 00.
        feed.write_bytes(feed.read_bytes().replace(b"00,Category", b"00?v=2,Category"))
        yield Race(
            ours,
            peer("itemuploader", feed, mock.url),
            "ItemUploader, sending all",
            before=lambda side: shutil.copytree(first_state, bench.folder / "meta"),
        )
