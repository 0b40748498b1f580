"""A paged API into SQLite with dlt's REST source: dlt_rest.py API_URL DATABASE_URL."""

import sys
import tempfile

import dlt
from dlt.sources.rest_api import rest_api_source

api_url, url = sys.argv[1:]
endpoint = {
    "path": "articles",
    "data_selector": "objects",
    "paginator": {"type": "page_number", "base_page": 1, "total_path": None},
}
source = rest_api_source(
    {"client": {"base_url": api_url}, "resources": [{"name": "articles", "endpoint": endpoint}]}
)
with tempfile.TemporaryDirectory() as folder:
    destination = dlt.destinations.sqlalchemy(url)
    # A plain append, which is dlt's quickest way into an empty table.
    dlt.pipeline("bench", folder, destination=destination, dataset_name="main").run(source)
