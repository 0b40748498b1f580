"""Changes the files of one place, so that every change can be taken back.

New files are first copied into a hidden folder there. Then each earlier version is kept in
that folder too, and the new one is moved into its place. The folder goes when all is over.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from dataloader.handler.stores import Kind, Store, faults_at

HIDDEN_PREFIX = ".dataloader-"
# Of a larger drop, only the files that replace others are forced to the disk.
_MOST_NEW_FLUSHED = 1000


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

    def stage(self, store: Store) -> None:
        """Nothing that readers see changes yet."""
        puts = {self._new(store, n): one for n, one in enumerate(self.changes) if one.source}
        flushed = [path for path in puts if puts[path].existed or len(puts) <= _MOST_NEW_FLUSHED]
        with faults_at(store):
            store.make_folders(posixpath.dirname(store.at(self.hidden)))
            store.make_folder(store.at(self.hidden), 0o700)
            store.each(lambda path: store.put(puts[path].source or "", path), puts)
            store.flush([*flushed, store.at(self.hidden)])

    def apply(self, store: Store) -> None:
        def change(number: int) -> None:
            path, source, existed = self.changes[number]
            if existed:
                store.keep(store.at(path), self._old(store, number))
            if source:
                store.move(self._new(store, number), store.at(path))
            elif existed and store.kind(store.at(path)):
                store.remove(store.at(path))

        with faults_at(store):
            for folder in self.new_folders:
                with suppress(FileExistsError):
                    store.make_folder(store.at(folder))
            store.each(change, range(len(self.changes)))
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

    def _flush_folders(self, store: Store) -> None:
        folders = folders_of(change.path for change in self.changes)
        store.flush([store.at(folder) for folder in ("", self.hidden, *folders)])

    def _new(self, store: Store, number: int) -> str:
        return store.at(f"{self.hidden}/new-{number}")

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
