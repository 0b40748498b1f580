"""Which parent each row of a child stream belongs to, so that it goes when its parent lets go."""

from __future__ import annotations

from collections.abc import Iterator

from dataloader.state.job import JobState
from dataloader.state.ledger import DELETED, Ledger

_PAGE = 5000
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS links (parent TEXT, id TEXT, PRIMARY KEY (parent, id)) "
    "WITHOUT ROWID",
    "CREATE TEMP TABLE renewed (parent TEXT PRIMARY KEY) WITHOUT ROWID",
    "CREATE TEMP TABLE current (id TEXT PRIMARY KEY) WITHOUT ROWID",
)


class Links:
    """A link is saved before its row is sent, and removed after its delete is committed."""

    def __init__(self, state: JobState) -> None:
        self._state = state
        with state.transaction():
            for statement in _SCHEMA:
                state.sql(statement)

    def renew(self, parents: list[str]) -> None:
        """These parents have no children but those that this run notes."""
        given = [parents]
        self._state.sql("INSERT OR IGNORE INTO temp.renewed SELECT value FROM json_each(?)", given)

    def note(self, parents: dict[str, str]) -> None:
        """`parents` has the parent's id for each child's."""
        given = [parents]
        with self._state.transaction(durable=False):
            self._state.sql(
                "INSERT OR IGNORE INTO links SELECT value, key FROM json_each(?)", given
            )
            self._state.sql(
                "INSERT OR IGNORE INTO temp.current SELECT key FROM json_each(?)", given
            )

    def adopt(self, parents: dict[str, str], *, of_any_parent: bool) -> None:
        """Take these children for the job's own, where their parent is renewed."""
        with self._state.transaction():
            adopted = self._state.sql(
                "REPLACE INTO links SELECT value, key FROM json_each(?) "
                "WHERE ? OR value IN temp.renewed RETURNING id",
                [parents, of_any_parent],
            )
            Ledger(self._state).adopt([one for (one,) in adopted])

    def take_over(self, other: JobState, *, dry_run: bool) -> None:
        """Another job's children of the renewed parents become this job's, to keep or delete."""
        if not other.count("sqlite_master WHERE name = 'links'"):
            return
        theirs = "links WHERE parent IN (SELECT value FROM json_each(?))"
        for parents in self._parents_in("temp.renewed"):
            if found := dict(other.sql(f"SELECT id, parent FROM {theirs}", [parents])):
                self.adopt(found, of_any_parent=False)
                if not dry_run:
                    with other.transaction():
                        other.sql(f"DELETE FROM {theirs}", [parents])
                        Ledger(other).forget(list(found))

    def renew_gone(self, of_parent: JobState) -> None:
        """Count the parents that have left their ledger as having no children."""
        for parents in self._parents_in("links"):
            self.renew(Ledger(of_parent).lacking(parents))

    def former(self) -> Iterator[dict[str, bool]]:
        """Pages of the ids to delete, each with whether it may never have arrived."""
        state = self._state
        state.sql(
            "CREATE TEMP TABLE outdated AS SELECT parent, id FROM temp.renewed "
            "CROSS JOIN links USING (parent) WHERE id NOT IN temp.current"
        )
        page = (
            "SELECT id, digest IS NULL FROM temp.outdated CROSS JOIN ledger USING (id) "
            f"WHERE outdated.rowid > ?1 AND outdated.rowid <= ?1 + ?2 AND digest IS NOT {DELETED}"
        )
        for start in range(0, state.count("temp.outdated"), _PAGE):
            if ids := dict(state.sql(page, [start, _PAGE])):
                yield ids

    def forget_former(self) -> None:
        """The deletes are committed. The rejects of those rows close too."""
        former = "SELECT id FROM temp.outdated"
        self._state.sql("DELETE FROM links WHERE (parent, id) IN temp.outdated")
        self._state.sql(f"DELETE FROM rejects WHERE action = 'load' AND id IN ({former})")

    def _parents_in(self, table: str) -> Iterator[list[str]]:
        following = f"SELECT DISTINCT parent FROM {table} WHERE parent > ? ORDER BY parent LIMIT ?"
        last = ""
        while parents := [one for (one,) in self._state.sql(following, [last, _PAGE])]:
            yield parents
            last = parents[-1]
