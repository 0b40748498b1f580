"""Seeded inputs of everyday types. The seed picks the columns, their widths and their NULLs."""

import csv
import json
import random
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import cycle, islice
from typing import NamedTuple

from scripts.benchmarks.articles import ACCENTED, SYLLABLES

WIDTH = 15
_EPOCH = datetime(2020, 1, 1)
_WORDS = [one + other for one in SYLLABLES[::3] for other in SYLLABLES] + ACCENTED * 5


def _moment(rng):
    return _EPOCH + timedelta(seconds=rng.randrange(10**8), microseconds=rng.randrange(10**6))


def _words(rng, most):
    return " ".join(rng.choices(_WORDS, k=rng.randint(1, most)))


KINDS = {
    "integer": lambda rng, size: rng.randrange(10 ** min(size, 9)),
    "bigint": lambda rng, size: rng.randrange(10**15),
    "varchar": lambda rng, size: _words(rng, 3),
    "text": lambda rng, size: _words(rng, 5 * size),
    "float8": lambda rng, size: rng.random() * 10 ** (size % 5),
    "numeric(14,4)": lambda rng, size: Decimal(rng.randrange(10**7) * 100).scaleb(-4),
    "boolean": lambda rng, size: rng.random() < 0.5,
    "date": lambda rng, size: _moment(rng).date(),
    "timestamp": lambda rng, size: _moment(rng),
    "timestamptz": lambda rng, size: _moment(rng).replace(tzinfo=UTC),
    "uuid": lambda rng, size: uuid.UUID(int=rng.getrandbits(128)),
    "jsonb": lambda rng, size: {"n": rng.randrange(100), "tag": rng.choice(_WORDS)},
}
"""By PostgreSQL's name for the type."""


class Mix(NamedTuple):
    """In place of a seed: so many columns of a few kinds, so that a slow kind stands out."""

    seed: int
    width: int = WIDTH


def columns(seed):
    """Each column's name, kind, size and share of NULLs. A plain seed brings every kind."""
    rng = _random(seed)
    if isinstance(seed, Mix):
        kinds = list(islice(cycle(rng.sample(list(KINDS), 5)), seed.width - 1))
    else:
        kinds = [*KINDS, *rng.choices(list(KINDS), k=WIDTH - 1 - len(KINDS))]
        rng.shuffle(kinds)
    return [
        (f"{kind.partition('(')[0]}_{n}", kind, rng.randint(3, 12), rng.choice((0, 0, 0.05, 0.3)))
        for n, kind in enumerate(kinds)
    ]


def _random(seed):
    return random.Random(seed.seed if isinstance(seed, Mix) else seed)


def kinds(seed):
    return {"id": "bigint", **{name: kind for name, kind, _, _ in columns(seed)}}


def records(count, seed):
    rng, layout = _random(seed), columns(seed)
    for number in range(1, count + 1):
        yield {"id": number} | {
            name: None if rng.random() < nulls else KINDS[kind](rng, size)
            for name, kind, size, nulls in layout
        }


def write_csv(count, seed, path):
    with open(path, "w", newline="", encoding="utf-8") as out:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(kinds(seed))
        for record in records(count, seed):
            cells = record.values()
            writer.writerow(json.dumps(one) if type(one) in (dict, bool) else one for one in cells)


def write_amounts(count, seed, path):
    """JSON Lines as a database writes them, with amounts such as 0.0100."""

    def spelled(value):
        is_amount = isinstance(value, Decimal)
        return f"{value:f}" if is_amount else json.dumps(value, default=str, ensure_ascii=False)

    with open(path, "w", encoding="utf-8") as out:
        for record in records(count, seed):
            out.write("{" + ",".join(f'"{k}":{spelled(v)}' for k, v in record.items()) + "}\n")


def write_dumps(count, seed, path, *, shuffled=False):
    """JSON Lines as `json.dumps` writes them: full doubles, lists of numbers, optional keys."""
    rng = _random(seed)
    with open(path, "w", encoding="utf-8") as out:
        for record in records(count, seed):
            record["readings"] = [rng.random() for _ in range(rng.randrange(5))]
            members = [(key, value) for key, value in record.items() if value is not None]
            if shuffled:
                rng.shuffle(members)
            print(json.dumps(dict(members), default=_plain), file=out)


def _plain(value):
    return float(value) if isinstance(value, Decimal) else str(value)
