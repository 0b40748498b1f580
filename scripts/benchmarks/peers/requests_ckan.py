"""CSV into a CKAN DataStore with plain upserts: requests_ckan.py FILE URL TOKEN DATASET."""

import csv
import sys
from itertools import islice

import requests

path, url, token, dataset = sys.argv[1:]
session = requests.Session()
session.headers["Authorization"] = token


def call(action, **arguments):
    reply = session.post(f"{url}/api/3/action/{action}", json=arguments, timeout=120)
    reply.raise_for_status()
    return reply.json()["result"]


with open(path, newline="", encoding="utf-8") as file:
    rows = csv.DictReader(file)
    table = call(
        "datastore_create",
        resource={"package_id": dataset, "name": "articles"},
        fields=[{"id": name, "type": "text"} for name in rows.fieldnames],
        primary_key=["id"],
    )
    while batch := list(islice(rows, 1000)):
        call("datastore_upsert", resource_id=table["resource_id"], records=batch)
