"""The benchmark plugin's dicts and Squirro's ItemUploader: plugin_itemuploader.py FILE URL."""

import pickle
import sys

from itemuploader import to_item, upload


def rows(path):
    with open(path, "rb") as file:
        while file.peek(1):
            yield from pickle.load(file)


upload(map(to_item, rows(sys.argv[1])), sys.argv[2])
