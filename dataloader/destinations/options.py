"""The options that choose a destination, and those that the built-in ones declare.

The latter stand here, and not beside their classes, so that --help starts without polars.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dataloader.options.declaring import Argument, option

_option = partial(option, group="destination")


@dataclass(frozen=True, kw_only=True)
class DestinationChoice:
    destination: str | None = _option(
        "a .jsonl, .csv, .tsv or .parquet file (also at s3:// or sftp://), "
        "- for standard output, an SQLAlchemy URL, duckdb:///FILE, delta+file://FOLDER, "
        "ckan+https://HOST/DATASET or opensearch+https://HOST/INDEX (default: the local store)",
        metavar="WHERE",
        is_output=True,
    )
    destination_script: str | None = _option(
        "your own destination module", type="path", metavar="FILE.py"
    )
    destination_class: object = _option("the same from Python", type="any", group="python")
    source_name: str | None = _option(
        "name that the items are kept under (default: that of the file, table or plugin)",
        metavar="NAME",
        squirro=True,
    )
    source_id: str | None = option(
        "existing Squirro source to load into", metavar="ID", group="squirro", squirro=True
    )
    table: str | None = option("SQL table or CKAN resource", group="tables", metavar="NAME")
    destination_args: Mapping[str, Any] = field(default_factory=dict)
    """The values that were given for the options that destinations declare."""


class DestinationOptions(Namespace):
    """What a destination gets: its own options and the load's, as attributes."""


_squirro = partial(Argument, group="squirro", squirro=True)
_switch = partial(Argument, type="bool", default=False, action="store_true", group="tables")

TOKEN = _squirro("token", "Squirro refresh token, or CKAN API token", "password", flag="-t")
BATCH_SIZE = _squirro(
    "batch_size", "most items, or rows for CKAN, in one request", "int", minimum=1, metavar="N"
)
SQUIRRO = (
    _squirro("cluster", "address of the Squirro cluster", metavar="URL", flag="-c"),
    TOKEN,
    _squirro("project_id", "Squirro project to load into", metavar="ID"),
    _squirro("pipeline_workflow_name", "Squirro workflow for a new source", metavar="NAME"),
    _squirro("pipeline_workflow_id", "the same, by id", metavar="ID"),
    BATCH_SIZE,
    Argument(
        "indexing_time",
        "how long Squirro may take to show an item, before it counts as lost (default: 10m)",
        "duration",
        metavar="TIME",
        group="squirro",
    ),
    _squirro("parallel_uploaders", "requests in flight at once", "int", minimum=1, metavar="N"),
)
MODE = Argument(
    "mode",
    "how rows enter the table (default: upsert where there is a key)",
    choices=("upsert", "append", "replace"),
    group="tables",
)
ALLOW_EMPTY = _switch("allow_empty", "let an empty input replace a file or table")
RAW_CELLS = _switch(
    "raw_cells", "in a CSV or TSV file, put no apostrophe before text that looks like a formula"
)
BUILT_IN = {one.name: one for one in (*SQUIRRO, MODE, ALLOW_EMPTY, RAW_CELLS)}
"""Every load takes these, so that one variable or --config file serves several destinations."""
