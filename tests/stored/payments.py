"""The load behind the stored folders. For a new format: python -m tests.stored.payments FOLDER."""

import sys
from datetime import UTC, datetime
from decimal import Decimal

import dataloader

MARK = datetime(2024, 5, 2, 8, 30, 0, 123456, UTC)
FACETS = {"amount": {"data_type": "float"}, "city": {}}


class Payments(dataloader.DataSource):
    def getJobId(self):
        return "payments"

    def connect(self, inc_column=None, max_inc_value=None):
        self.given = max_inc_value, self.key_value_store.get(("page", {"account": 1}))
        self.key_value_store["page", {"account": 1}] = 7

    def getSchema(self):
        return ["id", "text", "city", "amount", "paid"]

    def getDataBatch(self, batch_size):
        rows = [
            (1, "Rent", "Zürich", Decimal("1200.50"), datetime(2024, 5, 1, tzinfo=UTC)),
            (2, "Tea", "北京", 3, MARK),
            (3, "Unknown", "Oslo", "much", None),
        ]
        yield [dict(zip(self.getSchema(), row, strict=True)) for row in rows]


def load_both(folder):
    """One job with ids and a mark, and one whose ids are digests."""
    source = Payments()
    shared = {"meta_db_dir": folder, "map_title": "text", "facets": FACETS}
    reports = [
        dataloader.load(source, map_id="id", incremental_column="paid", **shared),
        dataloader.load(Payments(), job_id="digests", source_name="copy", **shared),
    ]
    return source, reports


if __name__ == "__main__":
    load_both(sys.argv[1])
