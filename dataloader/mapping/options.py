"""The options that say how rows become items or typed rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dataloader.arguments import option

_column = partial(option, group="mapping", metavar="COLUMN", squirro=True)
_file = partial(option, group="mapping", metavar="FILE", type="path", squirro=True)


@dataclass(frozen=True, kw_only=True)
class MappingOptions:
    map_id: str | None = _column("column that identifies an item (default: a digest of the row)")
    map_title: str | None = _column("column for the title")
    map_body: Sequence[str] = _column("columns for the body", (), nargs="*")
    map_body_mime: str | None = _column("column for the body's MIME type")
    map_abstract: str | None = _column("column for the summary")
    map_url: str | None = _column("column for the link")
    map_created_at: str | None = _column("column for the item's time")
    map_flag: str | None = _column("column in which 'd' deletes the item or row")
    facets_file: str | None = _file("Hjson file that names and types the facets or columns")
    key: Sequence[str] = _column(
        "columns that identify a row of a table", (), nargs="+", action="extend", squirro=False
    )
    timezone: str = option("zone of times that name none", "UTC", group="mapping", metavar="ZONE")
    escape_templates: bool = option(
        "escape what a body template prints; off under the name squirro_data_load",
        True,
        type="bool",
        group="mapping",
    )
