"""Loading into the local store, and searching it."""

import json
import shutil
import subprocess
from collections import Counter

from scripts.benchmarks import articles
from scripts.benchmarks.harness import Race, case, dataloader, peer

PEER = "sqlite-utils"


def _loads(bench):
    """Our store is outside `meta`, which is emptied before each timed run."""
    file = bench.articles()
    return {
        "ours": dataloader("--source-file", file, *articles.MAPPING, "--meta-db-dir", "ours"),
        "peer": peer("sqlite_utils_store", "load", "peer/items.db", file),
    }


def _search(side, word):
    if side == "ours":
        return dataloader("search", word, "--json", "--meta-db-dir", "ours")
    return peer("sqlite_utils_store", "search", "peer/items.db", word)


def _found(bench, side, word):
    """The total, and the counts of the commonest categories and tags."""
    output = subprocess.check_output(_search(side, word), cwd=bench.folder)
    lines = [json.loads(line) for line in output.splitlines()]
    if side == "ours":
        return lines[0]["total"], lines[0]["facets"]["category"] | lines[0]["facets"]["tags"]
    return lines[-1]["total"], {line["value"]: line["n"] for line in lines if "n" in line}


def _words():
    """Words of the bodies, the commonest first."""
    counts = Counter(word for row in articles.rows(1000) for word in row[2].split())
    return [word for word, _ in counts.most_common() if word.isalpha()]


def _empty(bench, side):
    shutil.rmtree(bench.folder / side, ignore_errors=True)
    (bench.folder / side).mkdir()


def _fill(bench):
    for side, load in _loads(bench).items():
        if side == "ours" or bench.has_peer:
            _empty(bench, side)
            bench.run(load)


def _load_race(bench, **keywords):
    word = _words()[100]
    return Race(
        *_loads(bench).values(), PEER, outcome=lambda side: _found(bench, side, word), **keywords
    )


def _search_race(bench, word):
    _fill(bench)
    commands = _search("ours", word), _search("peer", word)
    return Race(*commands, PEER, outcome=lambda side: _found(bench, side, word))


@case("store", "CSV to the local store, index included", must=4.5, goal=8)
def load(bench):
    yield _load_race(bench, before=lambda side: _empty(bench, side))


@case("store-reload", "The same file again", must=4, goal=6)
def reload(bench):
    _fill(bench)
    yield _load_race(bench)


@case("search", "Search with facet counts, the commonest word", must=2, goal=4)
def common_word(bench):
    yield _search_race(bench, _words()[0])


@case("search-rare", "The same, a rare word", must=0.5, goal=1)
def rare_word(bench):
    yield _search_race(bench, _words()[-1])
