"""What a run may do to one stream, decided once."""

from __future__ import annotations

from dataclasses import dataclass

from dataloader.destinations.base import Extent
from dataloader.mapping.expressions import reads_clock
from dataloader.plugins.source import DataSource
from dataloader.run.options import Options


def extent_of(options: Options, *, is_replay: bool, goes_on: bool) -> Extent:
    """With `goes_on`, the source keeps a place of its own to read on from."""
    if is_replay:
        return "replay"
    if options.limit is not None:
        return "limited"
    if options.incremental_column or goes_on:
        return "incremental"
    return "changes" if options.wants_ledger else "complete"


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    reads_every_row: bool
    """The rows read and those of skipped inputs are all that the source has."""
    reads_changes: bool
    """The source gives the rows that changed and the ids that went, so no table is scanned."""
    moves_on: bool
    """Success moves the mark, the record of inputs and the source's stored values."""
    keeps_ledger: bool
    borrows_ledger: bool
    """The ledger serves only the deletes of a repair, and is cleared afterwards."""
    skips_unchanged: bool
    skips_inputs: bool
    """Unchanged files need not be read."""
    replaces: bool
    """The rows become the destination's whole content."""
    may_delete: bool
    deletes_missing: bool
    seeks_late_rows: bool
    """The source's ids are compared with the ledger's, to find rows behind the mark."""

    @classmethod
    def decide(
        cls,
        options: Options,
        extent: Extent,
        *,
        source: DataSource,
        has_ledger: bool,
        resumes: bool,
        reads_changes: bool,
        replaces: bool,
        deletes_by_id: bool,
    ) -> RunPlan:
        """With `resumes`, the source leaves out rows that earlier runs have read."""
        moves_on = extent not in ("replay", "limited")
        has_ledger = has_ledger or options.wants_ledger
        keeps_older = source.shows_only_latest and not options.delete_missing
        repairs = options.verify == "repair" and deletes_by_id and not keeps_older
        may_skip = bool(options.changed_only or options.incremental_column) or (
            options.delete_missing and source.reads_documents
        )
        return cls(
            reads_every_row=moves_on and not resumes,
            reads_changes=reads_changes,
            moves_on=moves_on,
            keeps_ledger=has_ledger or repairs,
            borrows_ledger=repairs and not has_ledger,
            skips_unchanged=options.wants_ledger and not replaces,
            # With a filter that reads the clock, an unchanged file may give other rows.
            skips_inputs=may_skip and not reads_clock(options.filter or ""),
            replaces=replaces,
            may_delete=extent != "limited",
            deletes_missing=repairs if options.verify else options.delete_missing and moves_on,
            seeks_late_rows=moves_on
            and bool(options.incremental_column)
            and source.filters_by_mark
            and (source.lists_ids_cheaply or options.delete_missing),
        )
