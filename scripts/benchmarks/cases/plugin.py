"""A plugin's dicts into Squirro."""

import csv
import pickle
from itertools import islice

from scripts.benchmarks.articles import MAPPING
from scripts.benchmarks.harness import HERE, case, peer
from scripts.benchmarks.squirro import race_to_squirro

PLUGIN = HERE / "hooks" / "pickled_rows.py"


def pickled(bench, rows):
    def write(path):
        with open(bench.articles(rows), newline="", encoding="utf-8") as text:
            reader = csv.DictReader(text)
            with open(path, "wb") as file:
                while batch := list(islice(reader, 1000)):
                    pickle.dump(batch, file)

    return bench.cached(f"articles-{rows}.pickle", write)


@case("plugin-squirro", "A plugin's dicts to Squirro", must=2.5, goal=4)
def plugin_to_squirro(bench):
    yield from race_to_squirro(
        bench,
        lambda rows: ["--source-script", PLUGIN, "--rows-file", pickled(bench, rows), *MAPPING],
        lambda rows, url: peer("plugin_itemuploader", pickled(bench, rows), url),
        "ItemUploader",
    )
