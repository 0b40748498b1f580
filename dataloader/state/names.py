"""Keeps a copy of each job's source name in its own database.

With only the catalog's, a job could take another's name after the catalog was lost, and
overwrite that job's items.
"""

from __future__ import annotations

from contextlib import closing, suppress

from dataloader.errors import LoadError
from dataloader.state.catalog import Catalog, Job
from dataloader.state.job import JobState


def keep_name(catalog: Catalog, state: JobState, job: Job) -> None:
    if not state.fact("name_claims"):
        held = "SELECT * FROM source_names WHERE destination = ? AND name = ?"
        state.record(name_claims=catalog.sql(held, [job.destination, job.name]))


def recall_names(catalog: Catalog) -> None:
    """Give the catalog the names of the jobs that it does not know."""
    known = {key for (key,) in catalog.sql("SELECT key FROM jobs")}
    for key in {path.stem for path in catalog.folder.jobs.glob("[0-9a-f]" * 16 + ".db")} - known:
        # Another job's damaged state must not stop this one.
        with suppress(LoadError), closing(JobState(catalog.folder, Job(key, key))) as state:
            for claim in state.fact("name_claims", ()):
                catalog.sql("INSERT OR IGNORE INTO source_names VALUES (?, ?, ?)", claim)
