"""Dask workers, beside one process of ours."""

from scripts.benchmarks.harness import Race, case, dataloader
from tests.servers.squirro import MockSquirro

FILES = 32
BUSY_PIPELET = """
from squirro.sdk import PipeletV1

class Busy(PipeletV1):
    def consume(self, item):
        item["title"] = str(sum(n * n for n in range(40_000)))
        return item
"""


def _race(bench, rows, workers, latency, *flags):
    for file in range(FILES):
        lines = "".join(f"{file}-{n},Title {n}\n" for n in range(rows // FILES))
        (bench.folder / f"{file:02}.csv").write_text(f"id,title\n{lines}")
    with MockSquirro(latency, store=False) as mock:
        load = ["--source-file", "*.csv", "--map-id", "id", "--map-title", "title", *mock.flags]
        yield Race(
            dataloader(*load, *flags, "--workers", workers),
            dataloader(*load, *flags),
            "ours, one process",
        )


@case("workers-2", "A pipelet of 1 ms an item, two workers", must=1.7, goal=2)
def slow_pipelet(bench):
    (bench.folder / "busy.py").write_text(BUSY_PIPELET)
    (bench.folder / "pipelets.json").write_text('{Busy: {file_location: "busy.py"}}')
    yield from _race(bench, bench.rows // 10, 2, 0, "--pipelets-file", "pipelets.json")


@case("workers-8", "Half a second for each 500 items, eight workers", must=6, goal=8)
def slow_server(bench):
    yield from _race(bench, bench.rows, 8, 0.5, "--batch-size", 500)
