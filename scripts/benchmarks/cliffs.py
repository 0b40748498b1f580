"""Looks for inputs that cost more than their size. Times are CPU seconds, without the servers'.

`mixes`: the slowest of 20 mixes of types, beside the median, per byte.
`growth`: time and memory at ten times the columns, and at ten times the distinct keys.
"""

import argparse
import json
import resource
import statistics
import tempfile
from contextlib import ExitStack, closing
from fnmatch import fnmatch
from functools import cache, partial
from itertools import count, product
from pathlib import Path
from xml.sax.saxutils import escape

import xlsxwriter

import dataloader
from scripts.benchmarks import harness, typed
from scripts.benchmarks.cases.typed_tables import DATA_TYPES
from tests.servers.mysql import start_mariadb
from tests.servers.postgres import USER, start_postgres
from tests.servers.squirro import MockSquirro

SOURCES = ("csv", "jsonl", "xml", "xlsx", "parquet", "sqlite", "postgres", "mariadb")
DESTINATIONS = ("parquet", "csv", "jsonl", "squirro", "store", "sqlite", "postgres", "mariadb")
MIXES, MOST_TIMES_MEDIAN = 20, 3
NOISE = 1.25
KEYS = 900
"""Ten times as many are more than a table can have, so only items and files are tried."""
WITH_MANY_KEYS = ("jsonl-jsonl", "jsonl-squirro", "jsonl-store", "jsonl-parquet")
_JSON_STYLES = (typed.write_amounts, typed.write_dumps, partial(typed.write_dumps, shuffled=True))

stack, numbers = ExitStack(), count()
bench = harness.Bench(0, Path(stack.enter_context(tempfile.TemporaryDirectory())))


@cache
def server(kind):
    starts = {"postgres": start_postgres, "mariadb": start_mariadb}
    return stack.enter_context(starts.get(kind, partial(MockSquirro, store=False))())


@cache
def database(kind):
    if kind == "sqlite":
        return f"sqlite:///{bench.folder}/tables.db"
    return stack.enter_context(server(kind).database())


def write_xml(rows, mix, path):
    with open(path, "w", encoding="utf-8") as out:
        out.write("<rows>\n")
        for record in typed.records(rows, mix):
            cells = (f"<{k}>{escape(str(v))}</{k}>" for k, v in record.items() if v is not None)
            out.write(f"<row>{''.join(cells)}</row>\n")
        out.write("</rows>\n")


def write_xlsx(rows, mix, path):
    settings = {"constant_memory": True, "remove_timezone": True, "default_date_format": "yy-m-d"}
    with xlsxwriter.Workbook(path, settings) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, typed.kinds(mix))
        for number, record in enumerate(typed.records(rows, mix), 1):
            cells = (str(v) if k[:4] in ("uuid", "json") and v else v for k, v in record.items())
            sheet.write_row(number, 0, cells)


def file(kind, rows, mix):
    writers = {"csv": typed.write_csv, "xml": write_xml, "xlsx": write_xlsx}
    write = writers.get(kind, _JSON_STYLES[mix.seed % len(_JSON_STYLES)])
    return bench.cached(f"mix-{rows}-{mix.seed}-{mix.width}.{kind}", partial(write, rows, mix))


@cache
def source(kind, rows, mix):
    """The options that read the mix. Typed sources are copies of its table in PostgreSQL."""
    kinds, name = typed.kinds(mix), f"t{next(numbers)}"
    if kind in ("csv", "xml"):
        facets = {k: {"data_type": DATA_TYPES[v]} for k, v in kinds.items() if v in DATA_TYPES}
        return {"source_file": str(file(kind, rows, mix)), "facets": json.dumps(facets)}
    if kind in ("jsonl", "xlsx"):
        return {"source_file": str(file(kind, rows, mix))}
    if kind == "postgres":
        columns = ", ".join(map(" ".join, kinds.items()))
        admin = server(kind).connect(database(kind).rpartition("/")[2])
        with closing(admin), file("csv", rows, mix).open("rb") as lines:
            admin.cursor().execute(f"SET ROLE {USER}; CREATE TABLE {name} ({columns})")
            admin.cursor().copy_expert(f"COPY {name} FROM STDIN CSV HEADER", lines)
    else:
        copy = destination(kind, name)
        dataloader.load(**source("postgres", rows, mix), **copy)
        if kind == "parquet":
            return {"source_file": copy["destination"]}
    return {"source_type": "database", "db_connection": database(kind), "input_table": name}


def destination(kind, name=None):
    name = name or f"t{next(numbers)}"
    options = {"meta_db_dir": str(bench.folder / name), "map_id": "id"}
    if kind in ("parquet", "csv", "jsonl"):
        return options | {"destination": str(bench.folder / f"{name}.{kind}")}
    if kind in ("squirro", "store"):
        return options | (server(kind).options if kind == "squirro" else {})
    return options | {"destination": database(kind), "table": name}


def size_of(kind, rows, mix):
    """A source that is not text counts as the same rows in CSV."""
    return file(kind if kind in ("jsonl", "xml") else "csv", rows, mix).stat().st_size


def cpu_seconds():
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(sum(resource.getrusage(who)[:2]) for who in whose)


def seconds_per_byte(reader, writer, rows, mix):
    """In this process, since start-up would hide much."""
    options = source(reader, rows, mix) | destination(writer)
    start = cpu_seconds()
    dataloader.load(**options)
    return (cpu_seconds() - start) / size_of(reader, rows, mix)


def mixes(reader, writer, args):
    chosen = [typed.Mix(args.seed * MIXES + number) for number in range(MIXES)]
    seconds_per_byte(reader, writer, args.rows, chosen[0])  # imports what the others need
    costs = {mix: seconds_per_byte(reader, writer, args.rows, mix) for mix in chosen}
    median, worst = statistics.median(costs.values()), max(chosen, key=costs.get)
    ratio, kinds = costs[worst] / median, {kind for _, kind, _, _ in typed.columns(worst)}
    told = f"median {median * 1e9:.0f} ns a byte, slowest {ratio:.1f}x: {', '.join(sorted(kinds))}"
    yield told, ratio <= MOST_TIMES_MEDIAN


def growth(reader, writer, args):
    """Of what a run takes beyond a run of ten rows."""

    def run(options):
        given = (options | destination(writer)).items()
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in given]
        return bench.run(harness.dataloader(*flags))

    def columns(rows, width):
        mix = typed.Mix(args.seed, width)
        return size_of(reader, rows, mix), run(source(reader, rows, mix))

    def keys(lines):
        path = bench.folder / f"keys-{lines}.jsonl"
        path.write_text("".join(f'{{"id":{n},"k{n}":1}}\n' for n in range(lines)))
        return path.stat().st_size, run({"source_file": path})

    least = columns(10, typed.WIDTH)[1]
    inputs = {"columns": [columns(args.rows, typed.WIDTH * times) for times in (1, 10)]}
    if f"{reader}-{writer}" in WITH_MANY_KEYS:
        inputs["keys"] = [keys(KEYS * times) for times in (1, 10)]
    for what, ((size, small), (larger_size, large)) in inputs.items():
        seconds = [max(one.cpu_seconds - least.cpu_seconds, 0.1) for one in (small, large)]
        most = NOISE * larger_size / size
        yield (
            f"{what} {larger_size / size:.1f}x: {seconds[0]:.2f} → {seconds[1]:.2f} s, "
            f"{small.megabytes:.0f} → {large.megabytes:.0f} MB",
            seconds[1] <= most * seconds[0] and large.megabytes <= most * small.megabytes,
        )


def main():
    """Whether a check failed."""
    parser = argparse.ArgumentParser("python -m scripts.benchmarks.cliffs", description=__doc__)
    parser.add_argument("check", choices=["mixes", "growth"])
    default = ["*-parquet", "jsonl-*", "postgres-*"]
    parser.add_argument("patterns", nargs="*", default=default, help="SOURCE-DESTINATION, as globs")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    args, failed = parser.parse_args(), False
    for pair in product(SOURCES, DESTINATIONS):
        if any(fnmatch("-".join(pair), pattern) for pattern in args.patterns):
            for told, passed in (mixes if args.check == "mixes" else growth)(*pair, args):
                print(f"{'ok' if passed else 'MISS':5}{'-'.join(pair):18}{told}", flush=True)
                failed |= not passed
    return failed


with stack:
    raise SystemExit(main())
