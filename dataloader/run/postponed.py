"""Deletes that wait until the tables which refer to this one have lost their rows."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from dataloader.destinations.base import Load
from dataloader.frames import Spool
from dataloader.mapping.records import Facet
from dataloader.run.audit import Audit
from dataloader.run.counts import RowCounts
from dataloader.run.deletes import Deletes
from dataloader.run.route import Route
from dataloader.state.ledger import Ledger
from dataloader.state.plugin_values import PluginValues
from dataloader.state.rejects import Rejects
from dataloader.threads import BoundedPool


@dataclass
class PostponedDeletes:
    """Until `carry_out` the ledger has the ids, so the run after a kill finds them again."""

    route: Route
    load: Load
    changed_columns: Sequence[Facet]
    pages: Spool[dict[str, bool]] = field(default_factory=Spool)
    stored: dict[Any, Any] = field(default_factory=dict)
    """The source's place in a change log, which must not pass the deletes before they are done."""

    def carry_out(self) -> None:
        route, report, mapper = self.route, self.route.report, self.route.mapper
        with (
            closing(self.pages),
            route.open_state() as state,
            closing(route.open_destination()) as destination,
            BoundedPool(1, "send") as pool,
        ):
            destination.check(self.load)
            destination.follow(self.changed_columns, ())
            destination.open(mapper.facets, mapper.key_names)
            rejects, ledger = Rejects(state), Ledger(state)
            counts = RowCounts(report, rejects, route.number, None, mapper.concealed)
            siblings = Audit(route, route.setup.options, destination, state).siblings
            Deletes(destination, state, ledger, counts, report, pool, siblings).send(self.pages)
            destination.commit()
            with state.transaction():
                ledger.settle_doubts(delivered=True)
                counts.confirm()
                for page in () if self.load.flags_deletes else self.pages:
                    ledger.forget_deleted(among=list(page))
                store = PluginValues(state, "plain")
                store.update(self.stored)
                store.save()
            report.open_rejects = len(rejects)
