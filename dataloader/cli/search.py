"""Search the items in the local store."""

from __future__ import annotations

import argparse
import re
import shutil
import sys
import textwrap
from collections.abc import Callable

from dataloader.cli.output import bold, print_json, print_table, printable
from dataloader.errors import counted
from dataloader.search import database
from dataloader.search import results as store
from dataloader.search.highlight import Passage
from dataloader.search.query import LANGUAGE_VARIABLE, Range, SearchQuery, default_language

# `printable` leaves neither in a text, so they can stand for the ends of a match while wrapping.
_OPEN, _CLOSE = "\x01", "\x02"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="*", metavar="WORDS", help='words in any form, "exact words" or prefix*')
    add(
        "--all-words",
        action="store_true",
        help="if no item has every word, show none (default: those with some)",
    )
    add(
        "--language",
        default=default_language(),
        metavar="NAME",
        help=f"language of the word forms, or none (default: ${LANGUAGE_VARIABLE}, or english)",
    )
    add(
        "--facet",
        type=_facet,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="only items with this value; may be repeated",
    )
    add(
        "--range",
        type=_range,
        action="append",
        default=[],
        metavar="NAME=LOW..HIGH",
        help="only items with a number or time in this range; either end may be left out",
    )
    add("--source-name", "--source", metavar="NAME", help="only items of this source")
    add("--since", default="", metavar="TIME", help="only items created at or after this time")
    add("--until", default="", metavar="TIME", help="only items created up to this time")
    add("--limit", type=_at_least(0), default=10, metavar="N", help="items a page (default: 10)")
    add("--page", type=_at_least(1), default=1, metavar="N", help="page to show (default: 1)")
    add(
        "--facet-limit",
        type=_at_least(0),
        default=10,
        metavar="N",
        help="values to count for each facet (default: 10)",
    )


def run(args: argparse.Namespace) -> int:
    query = SearchQuery(
        words=" ".join(args.words),
        all_words=args.all_words,
        language=args.language,
        facets=args.facet,
        ranges=args.range,
        source=args.source_name,
        created=Range(args.since, args.until),
        page=args.page,
        limit=args.limit,
        facet_limit=args.facet_limit,
    )
    if not database.exists(args.folder.path):
        print(
            f"Nothing has been loaded into the local store in {args.folder.path}.", file=sys.stderr
        )
    results = store.search(args.folder.path, query)
    if args.json:
        print_json(results.as_json())
    else:
        _print_results(results, first=(query.page - 1) * query.limit + 1)
    return 0


def _print_results(results: store.Results, first: int) -> None:
    if results.is_partial:
        print("No item has every word. These have some of them, best first.\n")
    for place, hit in enumerate(results.hits, first):
        _print_passage(hit.title or [(hit.id, False)], f"{place:>3}. ")
        _print_passage(hit.excerpt)
        _print_passage([(f"[{hit.source}, id {hit.id}]", False)])
        print()
    rows = [("source", _with_counts(results.sources))] if len(results.sources) > 1 else []
    for name in (facet.name for facet in results.telling_first()):
        if name in results.counts:
            counts, more = results.counts[name], results.more_values.get(name)
            # Said first, since a narrow terminal cuts the end of the line.
            part = f"{len(counts)} of {len(counts) + more:,}: " if more else ""
            rows.append((name, part + _with_counts(counts)))
        elif name in results.ranges:
            rows.append((name, "{}..{}".format(*results.ranges[name])))
    if rows:
        print_table(["Facet", "Values"], rows)
        print()
    total = counted(results.total, "item")
    shown = len(results.hits)
    print(f"{first:,} to {first + shown - 1:,} of {total}" if 0 < shown < results.total else total)


def _print_passage(passage: Passage, label: str = "     ") -> None:
    marked = "".join(
        f"{_OPEN}{printable(text)}{_CLOSE}" if match else printable(text) for text, match in passage
    )
    width = max(shutil.get_terminal_size().columns, 20)
    text = textwrap.fill(
        marked,
        width,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,  # an id or a path stays whole, to be copied
    )
    if text:
        print(re.sub(f"{_OPEN}([^{_CLOSE}]*){_CLOSE}", lambda match: bold(match[1]), text))


def _with_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{value} ({count:,})" for value, count in counts.items())


def _facet(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"takes NAME=VALUE, not '{text}'")
    return name, value


def _range(text: str) -> tuple[str, Range]:
    name, equals, span = text.rpartition("=")
    low, dots, high = span.partition("..")
    if not equals:
        raise argparse.ArgumentTypeError(f"takes NAME=LOW..HIGH, not '{text}'")
    return name, Range(low, high if dots else low)


def _at_least(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and int(text) >= least):
            raise argparse.ArgumentTypeError(f"takes a whole number from {least}, not '{text}'")
        return int(text)

    return read
