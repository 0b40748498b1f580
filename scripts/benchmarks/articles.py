"""The standard benchmark input, and how it is mapped.

Ten columns. Words follow a Zipf law over 20,000 made-up terms, so that a
full-text index sees a realistic vocabulary. A smaller file is a prefix of a
larger one with the same seed.
"""

import csv
import itertools
import random
from datetime import datetime, timedelta
from pathlib import Path

COLUMNS = ["id", "title", "body", "created_at", "url", "category", "tags", "views", "score", "due"]
FACETS_FILE = Path(__file__).with_name("articles.facets.json")
MAPPING = [
    *("--map-id", "id", "--map-title", "title", "--map-body", "body", "--map-url", "url"),
    *("--map-created-at", "created_at", "--facets-file", FACETS_FILE),
]
SYLLABLES = [c + v for c in "bcdfghklmnprstvz" for v in "aeiou"]
ACCENTED = ["Zürich", "café", "naïve", "Genève", "señor", "Straße"]
CATEGORIES = [f"Category {n:02d}" for n in range(20)]
TAGS = [f"tag{n}" for n in range(200)]
EPOCH = datetime(2020, 1, 1)


def rows(count, seed=1):
    rng = random.Random(seed)
    terms = {}
    while len(terms) < 20_000:
        terms["".join(rng.choices(SYLLABLES, k=rng.choice((2, 3, 3, 4))))] = None
    vocabulary = list(terms)
    weights = list(itertools.accumulate(1 / n for n in range(1, len(vocabulary) + 1)))
    for row_id in range(1, count + 1):
        words = rng.choices(vocabulary, cum_weights=weights, k=rng.randint(40, 58))
        title, body = words[:6], words[6:]
        if rng.random() < 0.2:
            body[3] = f'"{body[3]}",'
        if rng.random() < 0.1:
            body[10] += ".\n"
        if rng.random() < 0.3:
            body[20] = rng.choice(ACCENTED)
        created = EPOCH + timedelta(seconds=rng.randrange(5 * 365 * 86400))
        yield (
            row_id,
            " ".join(title).capitalize(),
            " ".join(body),
            created.isoformat(),
            f"https://example.com/articles/{row_id}",
            rng.choice(CATEGORIES),
            "|".join(rng.sample(TAGS, rng.randint(1, 4))),
            rng.randrange(100_000),
            round(rng.uniform(0, 1000), 2),
            (created + timedelta(days=rng.randrange(90))).strftime("%d.%m.%Y"),
        )


def write(path, count):
    with open(path, "w", newline="", encoding="utf-8") as out:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows(rows(count))
