"""Items as documents under their ids. A replace fills a new index, then moves an alias to it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import orjson
import polars as pl

from dataloader.destinations.base import Deleted, Destination, Load, Refusal, Scope
from dataloader.destinations.opensearch import fields
from dataloader.destinations.opensearch.api import SearchApi, reason_of
from dataloader.destinations.options import ALLOW_EMPTY, BATCH_SIZE, MODE, DestinationOptions
from dataloader.destinations.tabular.modes import choose_mode, job_digest, nothing_to_replace_with
from dataloader.errors import ConfigError, LoadError
from dataloader.files.http import basic_auth
from dataloader.files.locations import split_url
from dataloader.frames.rows import cut_by_size
from dataloader.mapping.records import ID, JSON, Facet
from dataloader.options import secrets

_ITEMS_PER_CALL = 5000
_BYTES_PER_CALL = 2 << 20
_LONGEST_ID = 512
_ABSENT = ("index_not_found_exception",)
_INDEX_NAME = re.compile(r'(?![-_+]|\.\.?$)[^\\/*?"<>|\s,#:]+')
_LONGEST_NAME = 220


class OpenSearchDestination(Destination):
    arguments = (
        {"name": "index_user", "help": "user of the search server", "metavar": "NAME"},
        {"name": "index_password", "help": "that user's password", "type": "password"},
        {"name": "index_api_key", "help": "API key, in its encoded form", "type": "password"},
        {
            "name": "index_ca_file",
            "help": "certificate of the authority that signed the server's",
            "type": "path",
            "metavar": "FILE",
        },
        {
            "name": "index_analyzer",
            "help": "analyzer for the text fields that a load adds",
            "default": "english",
            "metavar": "NAME",
        },
        *(BATCH_SIZE, MODE, ALLOW_EMPTY),
    )
    lanes = 3
    takes_more_lanes = True
    reads_back = "records"
    attached_files = "ignored"
    shares_ids = True

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        kind, _, address = str(options.destination).partition("+")
        if not re.match(r"https?://[^?#]+/[^/?#]+/?$", address):
            product = kind.partition(":")[0]
            raise ConfigError(f"Give --destination as {product}+https://HOST:PORT/INDEX.")
        parts = split_url(address.rstrip("/"))
        prefix, _, name = parts.path.rpartition("/")
        self._server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{prefix}"
        self._name = name = unquote(name)
        is_valid = _INDEX_NAME.fullmatch(name) and len(name.encode()) <= _LONGEST_NAME
        if not is_valid or name != name.lower():
            raise ConfigError(
                f"An index cannot be named '{name}'. Use lower-case letters, digits, - and _, "
                "with a letter or digit first."
            )
        if options.mode == "append":
            raise ConfigError("An index holds each id once. Use --mode upsert or --mode replace.")
        user = options.index_user or unquote(parts.username or "")
        self._headers = _credentials(
            user, options.index_password or unquote(parts.password or ""), options.index_api_key
        )
        self._api: SearchApi
        self._indexes: dict[str, Any] = {}
        """Those that the name stands for, with their aliases, mappings and settings."""
        self._draft: str | None = None
        """The index that a replace fills, until the alias points to it."""
        self._target: str | None = None
        self._target_uuid = ""
        self._untyped: list[str] = []
        """The facets without a type that this run has added, until their values are seen."""
        self._has_written = False

    @property
    def identity(self) -> str:
        return f"index {self._name} of {self._server}"

    def check(self, load: Load) -> str | None:
        options = self.options
        if options.index_ca_file and not os.path.exists(options.index_ca_file):
            raise ConfigError(f"There is no --index-ca-file {options.index_ca_file}.")
        self._load = load
        self._api = SearchApi(self._server, self._headers, options.index_ca_file, load.retry)
        self._look()
        keyed, exists = replace(load, key=[ID]), bool(self._indexes)
        mode = choose_mode(options.mode, keyed, self.identity, exists=exists, ours=True)
        self.replaces = self.acknowledges_on_commit = mode == "replace"
        if any("data_stream" in index for index in self._indexes.values()):
            raise ConfigError(f"{self._name} is a data stream, which cannot update. Name an index.")
        if len(self._indexes) > 1 and not self.replaces:
            raise ConfigError(
                f"{self._name} is an alias of several indexes, in which one id could be twice. "
                f"Name one: {', '.join(sorted(self._indexes))}."
            )
        return self.incarnation()

    def incarnation(self) -> str | None:
        return ",".join(sorted(map(_uuid, self._indexes.values()))) or None

    def has_committed(self, run: str) -> bool:
        return self._draft_name(run) in self._indexes

    def check_facets(self, facets: Sequence[Facet]) -> None:
        for index in [{}] if self.replaces or not self._indexes else self._indexes.values():
            fields.lacking(facets, index.get("mappings", {}), self.identity)

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        api, analyzer = self._api, self.options.index_analyzer
        if self._target is None:
            self.check_facets(facets)
            if self.replaces or self._load.unfinished_run:
                self._remove_drafts()
            self._draft = self._draft_name(self._load.run) if self.replaces else None
            self._target = self._draft or self._name
            if self._draft or not self._indexes:
                made = ("resource_already_exists_exception",)  # by another job, or a lost answer
                api.call("PUT", self._target, body=fields.new_index(facets, analyzer), allow=made)
                self._note_untyped(facets)
        found = api.call("GET", self._target)
        if not self._draft:
            self._indexes = found
        index = next(iter(found.values()))
        self._target_uuid = self._target_uuid or _uuid(index)
        if lacking := fields.lacking(facets, index["mappings"], self.identity):
            added = {"keywords": {"properties": fields.facet_fields(lacking, analyzer)}}
            api.call("PUT", self._target, "_mapping", body={"properties": added})
            self._note_untyped(lacking)

    def cut(self, records: pl.DataFrame) -> Iterable[pl.DataFrame]:
        most = self.options.batch_size or _ITEMS_PER_CALL
        return cut_by_size(records, records[JSON].str.len_bytes(), _BYTES_PER_CALL, most)

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        if untyped := self._untyped:
            self._untyped, items = [], list(map(orjson.loads, records[JSON].head(100)))
            if names := fields.holding_numbers(untyped, items):
                self._load.note(
                    f"These facets hold numbers but are indexed as text, so a range compares them "
                    f"wrongly: {', '.join(names[:20])}. Give each a data_type, and load once with "
                    "--mode replace."
                )
        failed = self._bulk("index", records[ID], "\n" + records[JSON] + "\n")
        self._has_written |= len(failed) < records.height
        return [
            Refusal(at, reason_of(result.get("error"))) for at, result in sorted(failed.items())
        ]

    def delete(self, ids: Sequence[str]) -> Deleted:
        failed = self._bulk("delete", pl.Series(ids, dtype=pl.String), "\n")
        return Deleted(
            [at for at, result in failed.items() if result["status"] == 404],
            [
                Refusal(at, reason_of(result.get("error")))
                for at, result in failed.items()
                if result["status"] != 404
            ],
        )

    def commit(self) -> None:
        api, target = self._api, self._target
        if target is None:
            return
        # A write to an index that is gone makes a new one, without a word.
        found = api.call("GET", target, allow=_ABSENT)
        if [_uuid(index) for index in found.values()] != [self._target_uuid]:
            raise LoadError(f"{self.identity} was removed or replaced during the load. Run again.")
        self._refresh(target)
        if self._draft:
            self._look()
            if self._indexes and not (self._has_written or self.options.allow_empty):
                raise nothing_to_replace_with(self.identity)
            self._move_alias(target)

    def count(self) -> int | None:
        if not (self._indexes and self._refresh(self._name)):
            return None if self._indexes else 0
        return int(self._api.call("GET", self._name, "_count")["count"])

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        if not self._indexes:
            return
        count = 10
        for ids in self._api.ids(self._name) if scope.ids is None else [list(scope.ids)]:
            if scope.ids is None and not scope.content:
                yield pl.DataFrame({ID: ids})
                continue
            while ids:
                yield (records := self._fetch(ids[:count], scope.content))
                size = 1 + int(records.estimated_size())
                ids, count = ids[count:], min(10 * count, 1 + count * _BYTES_PER_CALL // size)

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        """Numbers come back from the server by way of a float."""
        if JSON not in records:
            return records
        texts = [text and orjson.dumps(orjson.loads(text)).decode() for text in records[JSON]]
        return records.with_columns(pl.Series(JSON, texts, pl.String))

    def close(self) -> None:
        if not hasattr(self, "_api"):
            return
        if self._draft:
            with suppress(LoadError):  # the next run removes it
                self._api.call("DELETE", self._draft, allow=_ABSENT)
        self._api.close()

    def _look(self) -> None:
        self._indexes = self._api.call("GET", self._name, allow=_ABSENT)
        if not all(isinstance(one, dict) and "settings" in one for one in self._indexes.values()):
            raise ConfigError(f"{self._server} is no OpenSearch or Elasticsearch server.")

    def _note_untyped(self, added: Sequence[Facet]) -> None:
        self._untyped += [facet.name for facet in added if not facet.data_type]

    def _refresh(self, index: str) -> bool:
        """Make what is written show in searches, if the user has the right to."""
        return bool(self._api.call("POST", index, "_refresh", allow=("security_exception",)))

    def _bulk(self, action: str, ids: pl.Series, endings: pl.Series | str) -> dict[int, Any]:
        """One id that is too long would fail its whole request."""
        assert self._target
        heads = pl.DataFrame({"_id": ids}).to_struct().struct.json_encode()
        lines = f'{{"{action}":' + heads + "}" + endings
        is_valid = ids.str.len_bytes().is_between(1, _LONGEST_ID)
        sent = is_valid.arg_true()
        fault = {"status": 404, "error": f"an id must have 1 to {_LONGEST_ID} bytes"}
        failed = dict.fromkeys((~is_valid).arg_true(), fault)
        if actions := lines.filter(is_valid).cast(pl.Binary).to_list():
            failed |= {sent[at]: one for at, one in self._api.bulk(self._target, actions).items()}
        return failed

    def _fetch(self, ids: list[str], content: bool) -> pl.DataFrame:
        """Unlike a search, this sees what was written a moment ago."""
        found = {}
        if wanted := [one for one in ids if 0 < len(one.encode()) <= _LONGEST_ID]:
            source = "true" if content else "false"
            answer = self._api.call(
                "POST", self._name, "_mget", body={"ids": wanted}, _source=source
            )
            for document in answer["docs"]:
                if "error" in document:
                    raise LoadError(f"Cannot read {self.identity}: {reason_of(document['error'])}")
                if document["found"]:
                    found[document["_id"]] = orjson.dumps(document.get("_source")).decode()
        columns = {ID: list(found), JSON: list(found.values())}
        records = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
        return records if content else records.drop(JSON)

    def _draft_name(self, run: str) -> str:
        return f"{self._name}-dataloader-{job_digest(self._load.job)[:8]}-{run[:12]}"

    def _remove_drafts(self) -> None:
        """Those that killed runs of this job have left."""
        for name, index in self._api.call("GET", self._draft_name("*")).items():
            if not index["aliases"]:
                self._api.call("DELETE", name, allow=_ABSENT)

    def _move_alias(self, draft: str) -> None:
        """In one step, so that a search sees the old items or the new ones."""
        actions: list[dict[str, Any]] = []
        aliases: dict[str, Any] = {self._name: {}}
        for name, index in self._indexes.items():
            if name == self._name or name.startswith(f"{self._name}-dataloader-"):
                actions.append({"remove_index": {"index": name}})
                aliases |= index["aliases"]
            else:  # the user's own index is only taken out of the alias
                actions.append({"remove": {"index": name, "alias": self._name}})
        actions += [
            {"add": {**one, "index": draft, "alias": name}} for name, one in aliases.items()
        ]
        self._draft = None  # from here on it may be live, even if the answer is lost
        try:
            self._api.call("POST", "_aliases", body={"actions": actions})
        except ConfigError:
            self._look()
            if draft not in self._indexes:
                raise
        self._look()


def _credentials(user: str, password: str, api_key: str | None) -> dict[str, str]:
    if api_key := (api_key or "").strip():
        secrets.remember(api_key)
        if user or password or not (api_key.isascii() and api_key.isprintable()):
            raise ConfigError("Give --index-api-key on one line, and without a user or password.")
        return {"Authorization": f"ApiKey {api_key}"}
    if bool(user) != bool(password):
        secrets.remember(password)
        raise ConfigError("Give both --index-user and --index-password.")
    return basic_auth(user, password) if user else {}


def _uuid(index: dict[str, Any]) -> str:
    return str(index["settings"]["index"]["uuid"])
