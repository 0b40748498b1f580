import json
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest

import dataloader
from dataloader.frames import Chunk, chunk_from_rows
from dataloader.state.rejects import Rejects


class Chunks(dataloader.DataSource):
    """Yields the chunks that it is given, so that a test decides where they end."""

    def __init__(self, chunks):
        self.chunks = chunks

    def connect(self, inc_column=None, max_inc_value=None):
        pass

    def disconnect(self):
        pass

    def getJobId(self):
        return "chunks"

    def getArguments(self):
        return []

    def getSchema(self):
        return self.chunks[0].rows.columns

    def getFrames(self, batch_size):
        yield from self.chunks


@dataclass
class Loaded:
    report: dataloader.Report
    rejects: list
    path: Path

    @property
    def items(self):
        return [json.loads(line) for line in self.path.read_bytes().splitlines()]

    @property
    def table(self):
        return pl.read_parquet(self.path)

    @property
    def reasons(self):
        return [reject.reason for reject in self.rejects]

    def keywords(self, name):
        return [item.get("keywords", {}).get(name) for item in self.items]


def as_chunk(part):
    if isinstance(part, pl.DataFrame):
        return Chunk(part)
    return part if isinstance(part, Chunk) else chunk_from_rows(part)


@pytest.fixture
def load(write, monkeypatch):
    """Load CSV text, or chunks given as lists of dicts, frames or `Chunk`s."""
    saved = []
    save = Rejects.save

    def save_and_note(self, rejects, run):
        rejects = list(rejects)
        saved.extend(rejects)
        save(self, rejects, run)

    monkeypatch.setattr(Rejects, "save", save_and_note)

    def load(*parts, destination="items.jsonl", **options):
        saved.clear()
        if isinstance(parts[0], str):
            options |= {"source_type": "csv", "source_file": write("in.csv", parts[0])}
        else:
            options["source"] = Chunks([as_chunk(part) for part in parts])
        Path(destination).unlink(missing_ok=True)
        report = dataloader.load(destination=destination, **options)
        assert report.read == report.delivered + report.dropped + report.rejected
        return Loaded(report, list(saved), Path(destination))

    return load


@pytest.fixture
def typed(load):
    """What each cell of one column becomes: its value, None for no value, or "rejected"."""

    def typed(cells, options=None, **settings):
        rows = [{"id": number, "v": cell} for number, cell in enumerate(cells)]
        loaded = load(rows, map_id="id", facets={"v": settings}, **(options or {}))
        found = {item["id"]: item.get("keywords", {}).get("v", [None]) for item in loaded.items}
        values = [found.get(str(number), ["rejected"]) for number in range(len(cells))]
        return [one[0] if len(one) == 1 else one for one in values]

    return typed


@pytest.fixture
def refusal(load):
    """The message with which a load is refused."""

    def refusal(*parts, **options):
        with pytest.raises(dataloader.ConfigError) as caught:
            load(*parts, **options)
        return str(caught.value)

    return refusal
