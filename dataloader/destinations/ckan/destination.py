"""A load into a DataStore table. There is no transaction across calls, so it is never emptied."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from dataloader import frames
from dataloader.destinations.base import Deleted, Destination, Load, Refusal, Scope
from dataloader.destinations.ckan import fields
from dataloader.destinations.ckan.api import CkanApi, InvalidError, split_address
from dataloader.destinations.ckan.fields import DigestCounter, digests
from dataloader.destinations.ckan.resource import ROW_ID, Resource
from dataloader.destinations.options import ALLOW_EMPTY, BATCH_SIZE, MODE, TOKEN, DestinationOptions
from dataloader.destinations.tabular.fitting import fit, row_sizes
from dataloader.destinations.tabular.matching import (
    columns_named,
    emptied,
    key_columns,
    stored_name,
    warn_of_text,
)
from dataloader.destinations.tabular.modes import (
    Mode,
    choose_mode,
    job_digest,
    nothing_to_replace_with,
)
from dataloader.destinations.tabular.refusals import Refusals
from dataloader.destinations.tabular.spelling import Spelling, key_forms
from dataloader.errors import ConfigError, LoadError
from dataloader.frames.rows import cut_by_size
from dataloader.frames.schema import TEXT, declared_type, unnamed
from dataloader.mapping.records import CELLS, Facet
from dataloader.options import secrets

_ROWS_PER_CALL = 1000
_BYTES_PER_CALL = 4 << 20
_MADE_BY = "dataloader_v1_job"
_APPEND = "dataloader_v1_append"
"""Holds "JOB RUN LAST open" or "... done". LAST is the last row id before the append began."""


class CkanDestination(Destination):
    arguments = (TOKEN, BATCH_SIZE, MODE, ALLOW_EMPTY)
    takes = "rows"
    reads_back = "records"
    rolls_back = False

    _load: Load
    _mode: Mode
    _resource: Resource

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        self._portal, self._dataset = split_address(options.destination or "")
        self._token = (options.token or "").strip()
        secrets.remember(self._token)
        if not options.table:
            raise ConfigError(f"Name the resource in the dataset {self._dataset} with --table.")
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise ConfigError("CKAN needs an API token, on one line: --token or DATALOADER_TOKEN.")
        self._api: CkanApi | None = None
        self._counts = DigestCounter()
        """For a replace, the keys sent. For an append, the rows that an unfinished one left."""
        self._facets: dict[str, Facet] = {}
        self._key: list[str] = []
        self._last_old_row: int | None = None
        self._written = 0
        self._has_changed = False

    @property
    def identity(self) -> str:
        return f"resource {self.options.table} of {self._portal}/dataset/{self._dataset}"

    def check(self, load: Load) -> str | None:
        self._load, self._job = load, job_digest(load.job)
        self._api = CkanApi(self._portal, self._token, load.retry)
        resource = self._resource = Resource(self._api, self._dataset, self.options.table or "")
        ours = resource.properties.get(_MADE_BY) == self._job
        self._mode = choose_mode(
            self.options.mode, load, self.identity, exists=bool(resource.types), ours=ours
        )
        self.loaded_before = ours or bool(self._last_append()[0])
        self.own_columns = list(resource.types) if ours and self._mode == "upsert" else ()
        self.replaces = self._mode == "replace"
        self.acknowledges_on_commit = self._mode != "upsert"
        self.upserts = self._mode != "append" and bool(load.key)
        if self.replaces and resource.key and not load.key:
            raise ConfigError(
                f"To replace {self.identity}, name its key: --key {' '.join(resource.key)}"
            )
        return (
            resource.id if resource.count or (resource.types and self._mode == "append") else None
        )

    def check_facets(self, facets: Sequence[Facet]) -> None:
        self._name_fields(facets)
        if not self._resource.types:
            self._resource.probe_token()

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        self._name_fields(facets)
        resource = self._resource
        if self.upserts:
            names = {facet.name: name for name, facet in self._facets.items()}
            self._key = [names.get(name, name) for name in key]
            self._require_key()
            former = list(resource.types) if self.replaces else self._load.earlier_columns
            self._facets |= emptied(former, self._facets, resource.types)
        if self._last_old_row is not None:
            return
        if resource.properties.get(_MADE_BY) == self._job:
            for name, facet in self._facets.items():
                if resource.types.get(name) == "text" and declared_type(facet.data_type) != TEXT:
                    warn_of_text(facet, "delete the resource")
        if not resource.id:
            resource.create(**{_MADE_BY: self._job})
        elif not resource.types:
            resource.patch(**{_MADE_BY: self._job})
        self._last_old_row = resource.last_row_id()
        if self._mode == "append":
            self._begin_append(self._last_old_row)

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        cells = records[CELLS].struct.unnest()
        if not self._facets:
            return [Refusal(index, "the row has no columns") for index in range(records.height)]
        rows, refusals = self._conform(cells)
        positions = refusals.others(rows.height)
        if self._mode == "append" and len(self._counts):
            each = digests(rows, self._resource.types)
            positions = [index for index in positions if not self._counts.take(each[index])]
        numbered = rows.with_row_index(ROW_ID)[positions]
        most = self.options.batch_size or _ROWS_PER_CALL
        for batch in cut_by_size(numbered, row_sizes(numbered), _BYTES_PER_CALL, most):
            refusals.send(batch[:, 1:], batch[ROW_ID].to_list(), self._send)
        self._written += rows.height - len(refusals.by_index)
        return refusals.in_order()

    def delete(self, ids: Sequence[str]) -> Deleted:
        resource = self._resource
        if not (self._key and resource.types):
            return Deleted(absent=range(len(ids)))
        types = [fields.read_type(resource.types[name]) for name in self._key]
        parts = zip(self._key, key_columns(ids, types), strict=True)
        keys = pl.DataFrame({name: self._sendable(name, column) for name, column in parts})
        wanted = digests(keys, resource.types)
        possible = keys.drop_nulls()
        present: dict[int, bytes] = {}
        # With several columns the filter finds more than is wanted.
        for some in _told_apart(possible, resource.types):
            filters = {column.name: unnamed(column).unique().to_list() for column in some}
            sought = set(digests(some, resource.types))
            for page in resource.pages(self._key, filters):
                pairs = zip(page[ROW_ID], digests(page[:, 1:], resource.types), strict=True)
                present |= {row_id: digest for row_id, digest in pairs if digest in sought}
        resource.remove(list(present))
        removed = set(present.values())
        self._counts.discard(removed)
        self._has_changed |= bool(removed)
        return Deleted(absent=[index for index, each in enumerate(wanted) if each not in removed])

    def id_forms(self, ids: pl.Series) -> pl.Series | None:
        if not (self._key and self._resource.types):
            return None
        types = [fields.read_type(self._resource.types[name]) for name in self._key]
        return key_forms(ids, types, self._load.timezone, folds_text=False)

    def commit(self) -> None:
        resource = self._resource
        if self.replaces and resource.count and not (self._written or self.options.allow_empty):
            raise nothing_to_replace_with(self.identity)
        if self._facets:
            self._conform(pl.DataFrame())  # an empty input makes its table too
        if self.replaces and self._last_old_row:
            self._remove_old_rows(self._last_old_row)
        properties = self._append_marker("done") if self._mode == "append" else {}
        # An unfinished run may have delivered rows that this one therefore skips.
        if resource.types and (self._written or self._has_changed or self._load.unfinished_run):
            resource.recount()
            properties["last_modified"] = datetime.now(UTC).replace(tzinfo=None).isoformat()
        if properties:
            resource.patch(**properties)

    def incarnation(self) -> str | None:
        return self._resource.id

    def has_committed(self, run: str) -> bool:
        last_run, _, stage = self._last_append()
        return (last_run, stage) == (run, "done")

    def count(self) -> int | None:
        return self._resource.count_now()

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        spelling, resource, filters = self._spelling(scope), self._resource, {}
        if not (resource.types and set(spelling.key) <= set(resource.types)):
            return
        if scope.ids is not None:
            keys = map(self._sendable, spelling.key, spelling.keys(scope.ids))
            filters = {
                n: unnamed(c).drop_nulls().to_list()
                for n, c in zip(spelling.key, keys, strict=True)
            }
        for page in resource.pages(spelling.wanted, filters) if all(filters.values()) else ():
            shown = [fields.as_shown(unnamed(c), resource.types[c.name]) for c in page[:, 1:]]
            yield spelling.of_table(shown, is_stored=True)

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        return self._spelling(scope).of_records(records)

    def close(self) -> None:
        self._counts.close()
        if self._api:
            self._api.close()

    def _spelling(self, scope: Scope) -> Spelling:
        declared = self._resource.types

        def store(name: str, column: pl.Series) -> pl.Series:
            return fields.as_shown(self._sendable(name, column), declared[name])

        types = {name: fields.read_type(one) for name, one in declared.items()}
        return Spelling(types, scope, self._load.timezone, store)

    def _name_fields(self, facets: Sequence[Facet]) -> None:
        brought, stored = {facet.name for facet in facets}, self._resource.types
        self._facets = {stored_name(facet.name, brought, stored): facet for facet in facets}
        fields.check_names(self._facets)

    def _require_key(self) -> None:
        resource = self._resource
        if not resource.types or set(resource.key) == set(self._key):
            return
        if resource.key:
            raise ConfigError(
                f"The key of {self.identity} is {', '.join(resource.key)}, not "
                f"{', '.join(self._key)}. Give that to --key."
            )
        try:
            resource.declare({}, self._key)
        except InvalidError as error:
            repeated = re.search(r"Key \(.* is duplicated", str(error))
            raise ConfigError(
                f"Cannot make {', '.join(self._key)} the key of {self.identity} "
                f"({repeated[0] if repeated else error}). "
                "Remove the repeated rows, or load into a new resource."
            ) from error

    def _begin_append(self, last_row: int) -> None:
        resource = self._resource
        run, before, stage = self._last_append()
        is_retry = run == self._load.unfinished_run and self._load.extent == "complete"
        if (stage == "open" or is_retry) and before < last_row:
            last_row = self._last_old_row = before
            for page in resource.pages([name for name in self._facets if name in resource.types]):
                left = page.filter(page[ROW_ID] > last_row)
                self._counts.add(digests(left[:, 1:], resource.types))
                if left.height < page.height:
                    break
        resource.patch(**self._append_marker("open"))

    def _append_marker(self, stage: str) -> dict[str, str]:
        return {_APPEND: f"{self._job} {self._load.run} {self._last_old_row} {stage}"}

    def _last_append(self) -> tuple[str, int, str]:
        marker = str(self._resource.properties.get(_APPEND))
        found = re.fullmatch(rf"{self._job} (\S+) (\d+) (open|done)", marker)
        return (found[1], int(found[2]), found[3]) if found else ("", 0, "")

    def _conform(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, Refusals]:
        """Add the fields that the table lacks, and return the rows as they are sent."""
        resource = self._resource
        names = [facet.name for facet in self._facets.values()]
        columns = dict(zip(self._facets, columns_named(cells, names), strict=True))
        added = {
            name: fields.type_name(column, self._facets[name])
            for name, column in columns.items()
            if name not in resource.types
        }
        if added:
            resource.declare(added, () if resource.key else self._key)
        refusals = Refusals()
        rows = pl.DataFrame({name: self._sendable(name, each) for name, each in columns.items()})
        for sent, column in zip(rows, columns.values(), strict=True):
            declared = resource.types[sent.name]
            refusals.add_misfits(column, sent, fields.read_type(declared), declared)
            refusals.add_nul_characters([sent])
            if sent.name in resource.key:  # CKAN would take any number of empty keys
                refusals.add_empty(sent)
        return rows, refusals

    def _sendable(self, name: str, column: pl.Series) -> pl.Series:
        declared = self._resource.types[name]
        return fields.sendable(
            fit(column, fields.read_type(declared), self._load.timezone), declared
        )

    def _send(self, rows: pl.DataFrame) -> str | None:
        try:
            (self._resource.upsert if self._key else self._resource.insert)(rows)
        except InvalidError as error:
            if "records" not in error.details:
                raise
            return str(error)
        if self.replaces and self._key:
            keys = pl.DataFrame([rows[name] for name in self._key])
            self._counts.add(digests(keys, self._resource.types))
        return None

    def _remove_old_rows(self, last_old_row: int) -> None:
        resource = self._resource
        with closing(frames.Spool[list[int]]()) as stale:
            kept = 0
            for page in resource.pages(self._key):
                keys = digests(page.drop(ROW_ID), resource.types) if self._key else None
                is_sent = [each in self._counts for each in keys] if keys else [False] * page.height
                kept += sum(is_sent)
                rows = zip(page[ROW_ID], is_sent, strict=True)
                stale.append(
                    [row_id for row_id, sent in rows if not sent and row_id <= last_old_row]
                )
            if kept < len(self._counts):
                raise LoadError(
                    f"Some keys come back from {self.identity} otherwise than they were sent, so "
                    "its old rows cannot be told from the new. Nothing was deleted; use --mode "
                    "upsert with --delete-missing."
                )
            for row_ids in stale:
                resource.remove(row_ids)
                self._has_changed |= bool(row_ids)


def _told_apart(keys: pl.DataFrame, types: Mapping[str, str]) -> list[pl.DataFrame]:
    """Parts in which no two times differ by less than the millisecond that CKAN shows."""
    close = [
        one.name
        for one in keys
        if len(set(digests(one.unique().to_frame(), types))) < one.n_unique()
    ]
    return keys.partition_by(close) if close else [keys] * bool(keys.height)
