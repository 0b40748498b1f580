"""Changes the files of one place, so that every change can be taken back.

New files are first copied into a hidden folder there. Then each earlier version is kept in
that folder too, and the new one is moved into its place. The folder goes when all is over.
"""

from __future__ import annotations

import os
import posixpath
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dataloader.handler.collection import BadDataError
from dataloader.handler.stores import Kind, Store, faults_at

HIDDEN_PREFIX = ".dataloader-"


class Change(NamedTuple):
    path: str
    source: str | None
    """The local file to put there. None deletes."""
    existed: bool


@dataclass
class Swap:
    """Plain data, so that the journal can hold it."""

    place: str
    """Its public name."""
    hidden: str
    changes: Sequence[Change]
    new_folders: Sequence[str]
    """Parents before their children."""

    def stage(self, store: Store, spare: Path | None) -> None:
        """Nothing that readers see changes yet. Files below `spare` may be moved, not copied."""
        hidden = store.at(self.hidden)
        sources = {number: one.source for number, one in enumerate(self.changes) if one.source}
        with faults_at(store):
            store.make_folders(posixpath.dirname(hidden))
            store.make_folder(hidden, 0o700)
            self._refuse_case_twins(store)
            below = f"{spare}/" if spare else ()
            own = {number: path for number, path in sources.items() if path.startswith(below)}
            if own and not store.can_adopt(next(iter(own.values())), hidden):
                own = {}
            copies = {number: f"{hidden}/new-{number}" for number in sources if number not in own}
            store.each(lambda number: store.put(sources[number], copies[number]), copies)
            self._staged = own | copies
            self._tree = self._mirroring_tree(store, own)
            store.flush([*self._staged.values(), hidden])

    def apply(self, store: Store) -> None:
        def change(number: int) -> None:
            path, source, existed = self.changes[number]
            if existed:
                store.keep(store.at(path), self._old(store, number))
            if source:
                store.move(self._staged[number], store.at(path))
            elif existed and store.kind(store.at(path)):
                store.remove(store.at(path))

        with faults_at(store):
            moved = set()
            for folder in self.new_folders:
                if self._tree and "/" not in folder and not store.kind(store.at(folder)):
                    store.move(self._tree + folder, store.at(folder))
                    moved.add(folder)
                with suppress(FileExistsError):
                    store.make_folder(store.at(folder))
            tops = (one.path.partition("/")[0] for one in self.changes)
            store.each(change, [number for number, top in enumerate(tops) if top not in moved])
            self._flush_folders(store)

    def undo(self, store: Store) -> None:
        """Works from wherever `apply`, or an earlier `undo`, stopped."""

        def restore(number: int) -> None:
            path, source, existed = self.changes[number]
            if existed and store.kind(self._old(store, number)):
                store.move(self._old(store, number), store.at(path))
            elif source and not existed and store.kind(store.at(path)) == "file":
                store.remove(store.at(path))

        with faults_at(store):
            store.each(restore, range(len(self.changes)))
            for folder in reversed(self.new_folders):
                with suppress(OSError):  # never made, or someone else has put a file there
                    store.remove_empty_folder(store.at(folder))
            self._flush_folders(store)

    def clear(self, store: Store) -> None:
        with faults_at(store):
            store.remove_flat_folder(store.at(self.hidden))

    def _mirroring_tree(self, store: Store, own: Mapping[int, str]) -> str | None:
        """A local folder that holds just these files, so that a new folder can be moved whole."""
        tops = [folder for folder in self.new_folders if "/" not in folder]
        if not tops or len(own) < len(self.changes):
            return None
        paths = [change.path for change in self.changes]
        tree = own[0].removesuffix(paths[0])
        if not tree.endswith("/") or [tree + path for path in paths] != list(own.values()):
            return None
        entries = sum(len(folders) + len(files) for _, folders, files in os.walk(tree))
        is_exact = entries == len(paths) + len(folders_of(paths))
        return tree if is_exact and store.can_adopt(tree + tops[0], store.at(self.hidden)) else None

    def _flush_folders(self, store: Store) -> None:
        folders = folders_of(change.path for change in self.changes)
        store.flush([store.at(folder) for folder in ("", self.hidden, *folders)])

    def _refuse_case_twins(self, store: Store) -> None:
        """On macOS or a Windows share, `A.csv` would take the place of `a.csv`."""
        if not store.kind(store.at(self.hidden.upper())):
            return
        seen: dict[str, str] = {}
        for path, *_ in self.changes:
            twin = seen.setdefault(unicodedata.normalize("NFD", path).casefold(), path)
            if twin != path:
                raise BadDataError(
                    f"{twin!r} and {path!r} would be one file in {self.place}. Rename one."
                )

    def _old(self, store: Store, number: int) -> str:
        return store.at(f"{self.hidden}/old-{number}")


def folders_of(paths: Iterable[str]) -> list[str]:
    """Every folder on the way to these relative paths, parents first."""
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return sorted(folders)


def survey(store: Store, paths: Sequence[str]) -> dict[str, Kind]:
    """What is now at each of these relative paths, and at each folder on the way."""
    found: dict[str, Kind] = {}

    def look(path: str) -> Kind:
        parent = path.rpartition("/")[0]
        return store.kind(store.at(path)) if not parent or found[parent] == "folder" else None

    with faults_at(store):
        for folder in folders_of(paths):
            found[folder] = look(folder)
        found.update(zip(paths, store.each(look, paths), strict=True))
    return found
