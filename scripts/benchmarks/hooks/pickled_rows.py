"""A plugin that does next to nothing itself, so that the loader is what is timed."""

import pickle

from squirro.dataloader.data_source import DataSource


class PickledRows(DataSource):
    def getArguments(self):
        return [{"name": "rows_file", "required": True}]

    def getSchema(self):
        return next(self.getDataBatch(1))[0].keys()

    def getDataBatch(self, batch_size):
        with open(self.args.rows_file, "rb") as file:
            while file.peek(1):
                yield pickle.load(file)
