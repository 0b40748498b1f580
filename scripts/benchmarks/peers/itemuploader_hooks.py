"""The ItemUploader script with a pipelet and a template: itemuploader_hooks.py FILE URL."""

import csv
import runpy
import sys
from pathlib import Path

import jinja2
from itemuploader import to_item, upload

HOOKS = Path(__file__).parents[1] / "hooks"


def items(rows):
    pipelet = runpy.run_path(HOOKS / "popularity.py")["Popularity"]({"threshold": 50000})
    template = jinja2.Template((HOOKS / "body.j2").read_text(), autoescape=True)
    for row in rows:
        item = pipelet.consume(to_item(row))
        item["body"] = template.render(row=row, item=item)
        yield item


with open(sys.argv[1], newline="", encoding="utf-8") as source:
    upload(items(csv.DictReader(source)), sys.argv[2])
