"""The HTTP source: its job, and pages gathered into chunks."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dataloader.errors import ConfigError, LoadError
from dataloader.files.locations import file_name, public_name, split_url
from dataloader.options.secrets import is_secret_header
from dataloader.plugins.source import DataSource, job_id
from dataloader.threads import prefetch
from dataloader.values import to_json

from .options import ARGUMENTS
from .request import Request, without_secrets

if TYPE_CHECKING:
    import polars as pl

    from dataloader.frames import Chunk
    from dataloader.plugins.streams import Stream

    from .client import ApiClient, Pace
    from .page import Page
    from .streams import Children

log = logging.getLogger(__name__)

_CHUNK_CHARS = 2_000_000
_CHUNK_RECORDS = 10_000
_LINGER_SECONDS = 1.0


class HttpSource(DataSource):
    """The records of a JSON API. A nested field is the column `outer.inner`."""

    job_id_covers_options = True

    _client: ApiClient | None = None

    @cached_property
    def _paces(self) -> dict[str | None, Pace]:
        return {}

    @cached_property
    def _children(self) -> dict[str, Children]:
        return {}

    @property
    def has_streams(self) -> bool:  # type: ignore[override]
        entries = getattr(self.args, "streams", None) or {}
        return any(entry.get("endpoint") for entry in entries.values())

    @property
    def filters_by_mark(self) -> bool:  # type: ignore[override]
        return bool(self.args.mark_param)

    def getArguments(self) -> list[dict[str, Any]]:
        return list(ARGUMENTS)

    def getJobId(self) -> str:
        from dataloader.files.http import is_private_header, parse_headers

        args, request = self.args, Request.first(self.args)
        # A header such as X-Tenant decides whose records these are.
        headers = {
            name.lower(): value
            for name, value in parse_headers(args.source_header, "--source-header").items()
            if is_private_header(name) and not is_secret_header(name)
        }
        # Without a password, the user name is usually a key.
        account = [args.source_password and args.source_user, args.oauth_client_id]
        asked = [request.method, public_name(request.url), without_secrets(request.body)]
        return job_id(
            self.getSourceName(), asked, args.json_record_path, account, sorted(headers.items())
        )

    def getSourceName(self) -> str:
        url = Request.first(self.args).url
        return file_name(url) or split_url(url).hostname or "api"

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        from dataloader.frames.spool import Lookahead

        from .client import ApiClient
        from .paging import Pager
        from .since import look_back_from, start_of_read

        args, request = self.args, Request.first(self.args)
        if self.has_streams:
            return
        self._is_partial, self._look_back = False, None
        if args.mark_format and not args.mark_param:
            raise ConfigError("--mark-format needs --mark-param.")
        if args.mark_param and not inc_column:
            log.warning("--mark-param has no effect without --incremental-column.")
        elif args.mark_param:
            mark = None if self._note_credentials(request) else max_inc_value
            self._look_back = look_back_from(mark, args, self.key_value_store)
            start = start_of_read(self._look_back.start, mark, args)
            if start is not None:
                request, self._is_partial = request.with_param(args.mark_param, start), True
        client = ApiClient(request.url, args, self._paces)
        most = min(_CHUNK_RECORDS, getattr(args, "limit", None) or _CHUNK_RECORDS)
        self._pager = Pager(client, request, args)
        self._chunks = Lookahead(prefetch(_gathered(self._pager, most)))
        self._client = client
        self._chunks.find_more_columns()

    def _note_credentials(self, request: Request) -> bool:
        """Whether they differ from the last run's, so that the mark may be another account's."""
        from dataloader.files.http import credentials_digest

        args = self.args
        if getattr(args, "job_id", None):
            return False
        given = [args.bearer_token, args.api_key, args.source_header, args.source_user]
        digest = credentials_digest(request.url, [*given, to_json(request.body)])
        has_changed = self.key_value_store.get("credentials", digest) != digest
        if has_changed:
            log.warning(
                "The credentials differ from the last run's, so all records are read. If they "
                "change often, or there are several accounts, give each account a --job-id."
            )
        self.key_value_store["credentials"] = digest
        return bool(has_changed)

    def getStreams(self) -> list[Stream]:
        from .streams import streams_of

        return streams_of(self.args)

    def openStream(self, stream: Stream) -> DataSource:
        from .streams import arguments_of

        source = type(self)()
        source.args, source._paces = arguments_of(stream.name, self.args), self._paces
        return source

    def getChildren(
        self, stream: Stream, parents: Sequence[Mapping[str, Any]]
    ) -> Iterator[Iterable[Any] | LoadError]:
        from .streams import Children, arguments_of

        if stream.name not in self._children:
            self._children[stream.name] = Children(
                arguments_of(stream.name, self.args), self._paces
            )
        return self._children[stream.name].of(parents)

    def disconnect(self) -> None:
        while self._children:
            self._children.popitem()[1].close()
        if self._client:
            self._client.retry.stop.set()
            self._chunks.close()
            self._client.close()
            self._client = None

    def getSchema(self) -> list[str]:
        return list(self._chunks.columns)

    def findColumns(self, names: Collection[str]) -> list[str]:
        self._chunks.find_columns(names)
        return self.getSchema()

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        yield from self._chunks
        self.read_may_skip_rows = self._pager.may_have_skipped
        if self._look_back and self.args.paging != "cursor" and self.read_may_skip_rows:
            self._look_back.record_pages()

    def getIds(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """List all records again. Where the read was no full listing, a second one may follow."""
        import polars as pl

        from dataloader.frames import match_column

        from .paging import Pager

        assert self._client
        for _ in range(1 + self._is_partial):
            pager = Pager(self._client, Request.first(self.args), self.args)
            for chunk in _gathered(pager, _CHUNK_RECORDS):
                if chunk.unreadable:
                    place = chunk.place(chunk.unreadable[0].number)
                    raise LoadError(f"Nothing is deleted, as the API's {place} cannot be read.")
                rows = chunk.rows
                found = {name: match_column(name, rows.columns) for name in columns}
                nulls = pl.repeat(None, rows.height, eager=True)
                yield pl.DataFrame({name: rows[at] if at else nulls for name, at in found.items()})
            if not pager.may_have_skipped:
                return


def _gathered(pages: Iterable[Page], most_records: int) -> Iterator[Chunk]:
    """Join quick pages, since a chunk for each would cost more than reading them."""
    from dataloader.formats.json.records import chunks_from_records

    records: list[Any] = []
    first, size, due = 1, 0, 0.0
    try:
        for page in pages:
            for run, characters in page.runs():
                records += run
                size += characters
                if size > _CHUNK_CHARS or len(records) >= most_records or time.monotonic() > due:
                    full, records = records, []
                    yield from chunks_from_records(full, first)
                    first, size, due = first + len(full), 0, time.monotonic() + _LINGER_SECONDS
    except LoadError:
        if records:  # so that the next run need not send these
            yield from chunks_from_records(records, first)
        raise
    if records:
        yield from chunks_from_records(records, first)
