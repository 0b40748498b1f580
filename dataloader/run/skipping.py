"""Which input files a run may leave unread, with the result of reading them all."""

from __future__ import annotations

from dataloader.run.options import Options
from dataloader.state.inputs import Inputs
from dataloader.state.job import JobState


class Skipping:
    """Files are skipped only while the job is `traced`: its ledger names each id's file rightly."""

    def __init__(self, state: JobState, options: Options, inputs: Inputs) -> None:
        self._state = state
        self._options = options
        self._inputs = inputs
        self._applies = bool(inputs.read and (options.changed_only or options.incremental_column))
        self._is_first = not state.sql("SELECT 1 FROM ledger LIMIT 1")
        self.must_trace = self._applies and len(inputs.read) > 1 and not self._is_first
        """Whether to look for the ids that have left their file. One file alone is spared that."""

    def choose(self, *, replaces: bool) -> bool:
        """Settle the inputs to skip. Return whether there is anything to do."""
        if not self._applies:
            return True
        options, state, inputs = self._options, self._state, self._inputs
        owes_deletes = options.delete_missing and not state.fact("deletes_done")
        has_work = inputs.compare(removals_matter=options.delete_missing or replaces)
        if replaces or owes_deletes or not state.fact("traced"):
            inputs.skipped.clear()
        if owes_deletes:
            return True
        if has_work:
            return not (options.job_id and inputs.is_renamed_copy())
        with state.transaction():
            if inputs.gone:
                state.record(deletes_done=None)
            inputs.save()
        return False

    def keep(self, *, names_inputs: bool, looked_for_missing: bool) -> None:
        """Record the inputs as loaded. With `names_inputs`, each row said which it came from."""
        self._inputs.save()
        is_exact = looked_for_missing or (self._is_first and not self._options.delete_missing)
        self._state.record(
            traced=names_inputs and is_exact, deletes_done=self._options.delete_missing
        )
