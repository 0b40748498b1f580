"""Decides whether a load takes the text out of documents, and runs that step's processes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataloader.destinations.base import Destination
from dataloader.mapping.steps.chain import Steps
from dataloader.run.plan import RunPlan
from dataloader.run.replay import ReplaySource
from dataloader.run.report import Report
from dataloader.run.setup import Setup

if TYPE_CHECKING:
    from dataloader.documents.step import ExtractText

_FACETS = {"title": {}, "author": {}, "pages": {"data_type": "int"}}


class Extraction:
    def __init__(self, setup: Setup, destination: Destination, column: str) -> None:
        from dataloader.documents.step import ExtractText  # no other load pays for the import

        options, self._destination = setup.options, destination
        self._is_asked, self._is_folder = bool(options.extract_text), setup.source.reads_documents
        self.step: ExtractText = ExtractText(
            column, options.extract_seconds, options.ocr_languages or "eng"
        )
        if options.ocr_languages:
            self.step.check_languages()
        self.settings = repr([self.step.definition, self.step.scan_languages])
        # Stored with the job, so that a replay and a verification have the step too.
        self.setup = replace(setup, options=replace(options, extract_text=column))

    @classmethod
    def of(cls, setup: Setup, destination: Destination, steps: Steps) -> Extraction | None:
        """`steps` are a pipeline's own, which may have changed the source's columns."""
        column, source = setup.options.extract_text, setup.source
        if not column and source.reads_documents and not steps.digest:
            column = None if destination.attached_files == "read" else "data"
        is_unread = destination.attached_files == "ignored" and not steps.digest
        source._files_are_only_parsed = is_unread and column == "data"
        if isinstance(source, ReplaySource) and source.is_of_pipeline and not steps.digest:
            return None  # only rows that have passed every step are replayed by the command
        if not column or column.lower() == "none":
            return None
        return cls(setup, destination, column)

    def default_mapping(self, of_source: dict[str, Any]) -> dict[str, Any]:
        destination = self._destination
        mapping = dict(of_source) or {"map_title": "title", "map_body": "body"}
        if self._is_asked or destination.attached_files != "kept":
            mapping = {name: one for name, one in mapping.items() if "map_file" not in name}
        options = self.setup.options
        is_shaped = options.facets_file or options.facets is not None or options.keep_columns
        if self._is_folder and not (is_shaped or destination.keeps_facets_for_good):
            mapping["facets"] = {"subfolder": {}, **_FACETS}
        return mapping

    @contextmanager
    def running(self, job_file: Path, report: Report, plan: RunPlan) -> Iterator[None]:
        """End it after the job's inputs are saved, as those say which texts to keep."""
        from dataloader.state.texts import TextCache

        options = self.setup.options
        records_inputs = plan.skips_inputs and plan.moves_on
        keeps_texts = records_inputs and self._is_folder and not options.hash_columns
        with closing(TextCache(job_file, self.settings)) as cache:
            if options.reset or options.hash_columns:
                cache.remove()
            with self.step.running(cache if keeps_texts else None) as counts:
                yield
            if keeps_texts:
                cache.forget_gone()
        report.without_text += counts["without_text"]
        if count := counts["scans"]:
            report.note(f"Files with scans or pictures: {count:,}. Install tesseract to read them.")
        if count := counts["attachments"]:
            report.note(f"Mails with a damaged or locked attachment, left unread: {count:,}.")
