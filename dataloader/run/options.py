"""The options of a load. Each has one name: --map-id, map_id and DATALOADER_MAP_ID."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from dataloader.destinations.options import BUILT_IN, DestinationChoice
from dataloader.mapping.options import MappingOptions
from dataloader.options.declaring import Argument, arguments_of, option, switch
from dataloader.options.resolving import CONFIG
from dataloader.retry import DEFAULT_SECONDS
from dataloader.state.folder import CATALOG_OPTION, FOLDER_OPTION

_source = partial(option, group="source", squirro=True)
_run = partial(option, group="run")


@dataclass(frozen=True, kw_only=True)
class Options(MappingOptions, DestinationChoice):
    source_type: str | None = _source(
        "installed source, such as csv, excel, json or database (default: by the file's extension)",
        metavar="TYPE",
    )
    source_script: str | None = _source("your own source module", type="path", metavar="FILE.py")
    source_batch_size: int = _source(
        "rows asked of getDataBatch at a time", 1000, type="int", minimum=1, metavar="N"
    )
    streams: Mapping[str, Mapping[str, Any]] | None = option(
        "options by the name or pattern of a stream; best given in the --config file",
        type="any",
        metavar="JSON",
    )

    extract_text: str | None = option(
        "put the text of the files in this column into 'body'; none turns it off (default: for "
        "a folder, unless it goes to Squirro)",
        group="shaping",
        metavar="COLUMN",
    )
    extract_seconds: float = option(
        "reject a file if its text, or one scanned page, takes longer to read",
        120.0,
        type="duration",
        minimum=0.001,
        group="shaping",
        metavar="TIME",
    )
    ocr_languages: str | None = option(
        "languages of scans, as tesseract names them, such as deu+eng (default: eng)",
        group="shaping",
        metavar="NAMES",
    )

    incremental_column: str | None = option(
        "send only new and changed rows, and ask the source for those from this column's last "
        "highest value on",
        group="incremental",
        metavar="COLUMN",
        squirro=True,
    )
    changed_only: bool = switch(
        "skip unchanged files, and send only new and changed rows", group="incremental"
    )
    delete_missing: bool = switch(
        "delete what this job delivered and the source no longer has", group="incremental"
    )
    max_deletes: int | str | None = option(
        "most items that a run may delete as missing: a number or a percentage (default: 20%)",
        type="count or share",
        metavar="N",
        group="incremental",
    )
    partial_rows: bool = switch(
        "in an upsert, leave alone each column that a row's file or query lacks",
        group="incremental",
    )
    unknown_rows: str | None = option(
        "delete or keep what the destination holds, the source lacks and the job has no record of",
        choices=("delete", "keep"),
        metavar="WHAT",
        group="incremental",
    )
    reset: bool = switch("forget the mark and send everything", group="incremental", squirro=True)
    job_id: str | None = option(
        "name of the job's lock and state (default: from what is read)",
        metavar="ID",
        group="incremental",
        squirro=True,
    )

    schema_changes: str = option(
        "follow or stop where the source's columns have changed",
        "follow",
        choices=("follow", "stop"),
        metavar="WHAT",
        group="tables",
    )
    copy_indexes: bool = switch(
        "give new tables the source's indexes and foreign keys", group="tables"
    )

    config: str | None = option(**vars(CONFIG))
    dry_run: bool = switch("read and check everything, write nothing", group="run", squirro=True)
    limit: int | None = _run("read only the first N rows", type="int", minimum=0, metavar="N")
    max_rejects: int | None = _run(
        "fail after more than N rejected rows (default: when most of 1,000 or more fail)",
        type="int",
        minimum=0,
        metavar="N",
    )
    retry_seconds: float = _run(
        "how long to retry a server that fails", DEFAULT_SECONDS, type="duration", metavar="TIME"
    )
    meta_db_dir: str | None = _run(**FOLDER_OPTION)
    meta_db_file: str | None = _run(**CATALOG_OPTION)
    notify: Sequence[str] = _run(
        "apprise URL to tell about the result",
        (),
        type="password",
        action="append",
        metavar="URL",
    )
    notify_on: str = _run(
        "which results to tell: failure, problem (failure or rejects) or always",
        "problem",
        choices=("failure", "problem", "always"),
        metavar="WHEN",
    )
    json: bool = switch("print the report as JSON", group="run")
    verbose: int = _run("say more; twice for debugging", 0, action="count", flag="-v", squirro=True)
    log_file: str | None = _run(
        "log to this file", type="path", metavar="FILE", is_output=True, squirro=True
    )

    parallel_streams: int = option(
        "most tables to load at a time", 2, type="int", minimum=1, metavar="N", group="sharing"
    )
    workers: int | None = option(
        "read and map in N processes on this machine",
        type="int",
        minimum=1,
        metavar="N",
        group="sharing",
    )
    dask_scheduler: str | None = option(
        "read and map on this Dask cluster", metavar="ADDRESS", group="sharing"
    )

    verify: Literal["compare", "repair"] | None = None
    """Set by `dataloader verify`."""

    @property
    def wants_ledger(self) -> bool:
        return bool(self.incremental_column or self.changed_only or self.delete_missing)


def _ignored(name: str, **keys: str) -> Argument:
    return Argument.from_dict({"name": name, "group": "legacy", "squirro": True, **keys})


_IGNORED = [
    *(_ignored(name, action="store_true") for name in ("transform_items", "pipeline2")),
    *map(_ignored, ("source_profile", "store_backend", "store_directory")),
    *(
        _ignored(f"redis_key_value_{store}_{setting}")
        for store in ("store", "cache")
        for setting in ("host", "port", "db", "password")
    ),
]
ARGUMENTS = {one.name: one for one in (*arguments_of(Options), *BUILT_IN.values(), *_IGNORED)}
REPLAY_ARGUMENTS = {
    name: argument
    for name, argument in ARGUMENTS.items()
    if argument.group not in ("source", "incremental", "sharing", "legacy") and name != "limit"
}
