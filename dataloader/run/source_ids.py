"""Asks a source for all its ids, to find the rows that a read from the mark cannot show."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

import polars as pl

from dataloader.frames import Chunk, Spool, match_column
from dataloader.mapping.mapper import Mapper
from dataloader.plugins.session import SourceSession
from dataloader.run.stopping import refuse_to_go_on
from dataloader.state.cursor import Cursor
from dataloader.state.job import JobState
from dataloader.state.ledger import Ledger
from dataloader.state.seen_ids import SeenIds

_FEW_IDS = 50_000
# Short of a day, so that a nightly job that starts a little earlier compares too.
_LONGEST_PAUSE_SECONDS = 20 * 3600


@dataclass
class IdListing:
    """Finds late rows: those that lie behind the mark and that the job has never read."""

    session: SourceSession
    mapper: Mapper
    state: JobState
    cursor: Cursor | None
    appends: bool
    is_complete: bool = False
    _late: Spool[list[str]] | None = field(default=None, init=False)

    def is_due(self) -> bool:
        """In each run while that is cheap, and at least daily."""
        age = time.time() - self.state.ids_compared_at
        is_owed = self.state.mark_was_set or not 0 <= age < _LONGEST_PAUSE_SECONDS
        return is_owed or Ledger(self.state).is_within(_FEW_IDS)

    def take(self, seen: SeenIds | None) -> bool:
        """Note each id in `seen`. Return whether the source can list them."""
        columns = self.mapper.id_sources
        with_cursor = list(
            dict.fromkeys([*columns, *([self.cursor.column] if self.cursor else ())])
        )
        listing = self.session.ids(with_cursor) if columns else None
        for frame in listing or ():
            ids = self.mapper.ids(Chunk(frame, has_nulls=self.state.has_nulls))
            if seen:
                seen.note("listed", ids.to_list())
            if self.cursor:
                self._note_late(self.cursor, frame, ids)
        refuse_to_go_on()
        self.is_complete = listing is not None
        return self.is_complete

    def settle(self, *, read_all: bool) -> str | None:
        """Call as the mark is saved. Given a late row, rewind the job and return its id."""
        state, ledger, example = self.state, Ledger(self.state), None
        if not (read_all or self.is_complete):
            return None
        if read_all:
            ledger.forget_delivered_left_outs()
        # Noted now, so that an id which no read brings causes one full read and no more.
        for ids in self._late or ():
            ledger.leave_out(ids)
            example = None if state.mark_was_set else ids[0]
        state.ids_compared_at, state.mark_was_set = time.time(), False
        if example:
            state.rewind()
        return example

    def close(self) -> None:
        if self._late:
            self._late.close()

    def _note_late(self, cursor: Cursor, frame: pl.DataFrame, ids: pl.Series) -> None:
        unread = Ledger(self.state).never_read(ids.drop_nulls().to_list(), appended=self.appends)
        if unread and (name := match_column(cursor.column, frame.columns)):
            # Rows at the mark or past it have arrived since the read, and the next one gets them.
            rows = ids.is_in(unread).fill_null(False)
            unread = ids.filter(rows).gather(cursor.behind_mark(frame[name].filter(rows))).to_list()
        if unread:
            self._late = self._late or Spool()
            self._late.append(unread)
