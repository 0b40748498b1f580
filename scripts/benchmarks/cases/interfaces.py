"""The main job, started in the other ways than by the command."""

import json
import sys

from scripts.benchmarks.articles import MAPPING
from scripts.benchmarks.harness import Race, case, dataloader, peer
from scripts.benchmarks.squirro import SAMPLE_ROWS, compare_items
from tests.servers.squirro import MockSquirro

_PRELUDE = "import json, sys, dataloader; file, options = sys.argv[1], json.loads(sys.argv[2]); "
_PIPELINE = "dataloader.Pipeline('articles').extract(file)"


def _race(bench, command):
    """`command` is ours for a file and the other options. See `squirro.race_to_squirro`."""

    def sides(rows, mock):
        words = list(map(str, [*MAPPING, *mock.flags]))
        names = [flag.removeprefix("--").replace("-", "_") for flag in words[::2]]
        options, file = dict(zip(names, words[1::2], strict=True)), bench.articles(rows)
        return command(str(file), options), peer("itemuploader", file, mock.url)

    sample = min(bench.rows, SAMPLE_ROWS)
    compare_items(bench, lambda mock: sides(sample, mock)[0], lambda mock: sides(sample, mock)[1])
    with MockSquirro(store=False) as mock:
        yield Race(*sides(bench.rows, mock), "ItemUploader")


def _python(code):
    return lambda file, options: [sys.executable, "-c", _PRELUDE + code, file, json.dumps(options)]


@case("python-load", "CSV to Squirro, through dataloader.load", must=6.5, goal=12)
def load(bench):
    yield from _race(bench, _python("dataloader.load(source_file=file, **options)"))


@case("pipeline", "The same through a Pipeline, whose ledger is on")
def pipeline(bench):
    yield from _race(bench, _python(f"{_PIPELINE}.load(**options).run()"))


@case("flow", "CSV to Squirro, as a flow's step", must=6.5, goal=12)
def flow(bench):
    def command(file, options):
        step = {"action": "dataloader.load", "params": {"source_file": file, **options}}
        path = bench.folder / "flow.yaml"
        path.write_text(json.dumps({"steps": [step]}))
        return dataloader("flow", path)

    yield from _race(bench, command)
