"""A folder of documents."""

from __future__ import annotations

import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any

from dataloader.errors import LoadError
from dataloader.files import DataFile, FileSource
from dataloader.files.gathering import Gathered
from dataloader.files.locations import public_name
from dataloader.formats.text import BINARY, text_of

if TYPE_CHECKING:
    import polars as pl

    from dataloader.frames import Chunk

_LARGE = 2 << 20
_MORE_TYPES = {
    ".md": "text/markdown",
    ".rtf": "application/rtf",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".odt": "application/vnd.oasis.opendocument.text",
    ".ods": "application/vnd.oasis.opendocument.spreadsheet",
    ".odp": "application/vnd.oasis.opendocument.presentation",
}


class FilesystemSource(FileSource):
    """One row per file: text in `body`, and any other content in `data`."""

    reads_documents = True

    def getArguments(self) -> list[dict[str, Any]]:
        return [
            *super().getArguments(),
            {
                "name": "max_file_mb",
                "help": "reject a document that is larger than this",
                "type": "float",
                "default": 50.0,
                "minimum": 0,
                "metavar": "N",
            },
        ]

    def getPrimaryKey(self) -> list[str]:
        return ["path"]

    def getDefaultMapping(self) -> dict[str, str]:
        return {
            "map_title": "name",
            "map_body": "body",
            "map_body_mime": "body_mime",
            "map_created_at": "modified_at",
            "map_file_name": "name",
            "map_file_mime": "mime_type",
            "map_file_data": "data",
        }

    def readFile(self, file: DataFile) -> Iterator[Chunk]:
        from dataloader.frames import Unreadable

        content = file.content if file.is_small else file.stream.read(self._most_bytes + 1)
        try:
            yield self._chunk([self._row(file, content)])
        except LoadError as error:
            reject = Unreadable(None, str(error), column="data", row={"path": file.origin})
            yield replace(self._chunk([]), unreadable=[reject])

    def readTogether(self, files: Sequence[DataFile]) -> Gathered | None:
        try:
            chunk = self._chunk([self._row(file, file.content) for file in files])
        except LoadError:
            return None
        ones = [1] * len(files)
        return Gathered(replace(chunk, numbering=ones.copy), ones)

    @property
    def _most_bytes(self) -> int:
        return int(self.args.max_file_mb * 1e6)

    def _row(self, file: DataFile, content: bytes) -> tuple[Any, ...]:
        if len(content) > self._most_bytes:
            limit = self.args.max_file_mb
            raise LoadError(f"the file is over {limit:g} MB; --max-file-mb sets the limit")
        stem, _, extension = file.name.rpartition(".")
        extension = extension.lower() if stem.lstrip(".") else ""
        mime_type = self._mime_types.get(f".{extension}")
        try:
            body, found_type = text_of(content, mime_type)
        except LoadError:
            if mime_type and mime_type.startswith("text/"):
                raise
            body, found_type = None, BINARY
        mime_type = mime_type or found_type
        folder = file.origin.rpartition("/")[0]
        return (
            file.origin,
            folder.rpartition("/")[2],
            next((folder[len(root) :] for root in self._roots if folder.startswith(root)), ""),
            file.name,
            extension,
            mime_type,
            len(content),
            None if file.modified is None else int(file.modified) * 1_000_000,
            body,
            "text/html" if mime_type == "text/html" else "text/plain",
            content if body is None else None,
        )

    def _chunk(self, rows: list[tuple[Any, ...]]) -> Chunk:
        import polars as pl

        from dataloader.frames import Chunk

        cells, schema = zip(*rows, strict=True) if rows else repeat(()), dict(self._schema)
        # polars copies the bytes of a frame's only row in every operation on that frame.
        if self._files_are_only_parsed and len(rows) == 1 and len(rows[0][-1] or b"") > _LARGE:
            schema["data"] = pl.Object()
        columns = list(map(pl.Series, schema, cells, schema.values()))
        frame = pl.DataFrame(columns).with_columns(pl.col("body").cast(pl.String))
        return Chunk(frame, has_nulls=True)

    @cached_property
    def _schema(self) -> pl.Schema:
        import polars as pl

        names = dict.fromkeys(("path", "folder", "subfolder", "name"), pl.String())
        names |= dict.fromkeys(("extension", "mime_type"), pl.String())
        facts = {"size": pl.Int64(), "modified_at": pl.Datetime("us", "UTC")}
        content = {"body": pl.Binary(), "body_mime": pl.String(), "data": pl.Binary()}
        return pl.Schema({**names, **facts, **content})

    @cached_property
    def _roots(self) -> list[str]:
        """The folders that were named. That of a glob ends before its first wildcard."""
        roots = []
        for location in self.locations:
            root = public_name(location).rstrip("/")
            if not os.path.exists(root) and (wild := re.search(r"[^/]*[*?[].*", location)):
                root = public_name(location[: wild.start()] or ".").rstrip("/")
            roots.append(root + "/")
        return roots

    @cached_property
    def _mime_types(self) -> dict[str, str]:
        # Python's own table, since the host's differs from one machine to the next.
        return mimetypes.MimeTypes().types_map[True] | _MORE_TYPES
