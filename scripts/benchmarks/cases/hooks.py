"""The main job with a user's code in it."""

from scripts.benchmarks.articles import MAPPING
from scripts.benchmarks.harness import HERE, case, peer
from scripts.benchmarks.squirro import race_to_squirro

HOOKS = [
    *("--body-template-file", HERE / "hooks" / "body.j2"),
    *("--pipelets-file", HERE / "hooks" / "pipelets.json"),
]


@case("template-pipelet", "CSV to Squirro, with a template and a pipelet", must=1.5, goal=2)
def template_and_pipelet(bench):
    yield from race_to_squirro(
        bench,
        lambda rows: ["--source-file", bench.articles(rows), *MAPPING, *HOOKS],
        lambda rows, url: peer("itemuploader_hooks", bench.articles(rows), url),
        "ItemUploader and Jinja2",
    )
