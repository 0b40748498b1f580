"""`rejectRow` outside `getDataBatch`."""

import pytest

import dataloader
from dataloader import DataSource, LoadError


class Early(DataSource):
    def connect(self, inc_column=None, max_inc_value=None):
        self.rejectRow({"id": 0}, "no good")

    def getSchema(self):
        return ["id"]

    def getDataBatch(self, batch_size):
        yield [{"id": 1}]


def test_a_row_rejected_while_connecting_is_counted_in_every_load():
    source = Early()
    for _ in range(2):
        report = dataloader.load(source)
        assert (report.read, report.delivered, report.rejected) == (2, 1, 1)


def test_a_row_rejected_while_connecting_reaches_a_reader():
    rejects = []
    assert sum(map(len, dataloader.read(Early(), on_reject=rejects.append))) == 1
    assert [reject.reason for reject in rejects] == ["no good"]


def test_a_row_rejected_too_late_to_be_counted_fails_the_run():
    class Late(Early):
        def disconnect(self):
            self.rejectRow({"id": 2}, "too late")

    with pytest.raises(LoadError, match="too late"):
        dataloader.load(Late())
