"""A dropped ZIP of many small files."""

import shutil
import zipfile
from functools import partial

from scripts.benchmarks.harness import Race, case, dataloader

ROWS_PER_FILE = 50
FOLDERS = 100


def write_zip(files, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(files):
            rows = "".join(f"{row},{number * row % 997}\n" for row in range(ROWS_PER_FILE))
            archive.writestr(f"site-{number % FOLDERS}/{number}.csv", f"hour,level\n{rows}")


def race(bench, files):
    drop = bench.cached(f"drop-{files}.zip", partial(write_zip, files))
    public = bench.folder / "public"

    def before(side):
        for name in ("public", "unzipped"):
            shutil.rmtree(bench.folder / name, ignore_errors=True)

    def outcome(side):
        found = (path for path in public.rglob("*") if path.is_file())
        return {path.relative_to(public): path.read_bytes() for path in found}

    return Race(
        ours=dataloader("handle", drop, "--upload-to", public),
        peer=[shutil.which("sh"), "-c", 'unzip -q "$0" -d unzipped && cp -r unzipped public', drop],
        peer_name="`unzip`, then `cp -r`",
        before=before,
        outcome=outcome,
    )


@case("handle-zip", "Check and publish a ZIP of 10,000 small files", must=1 / 3, goal=1 / 2)
def handle_zip(bench):
    yield race(bench, bench.rows // ROWS_PER_FILE)


@case("handle-zip-large", "The same with 50,000 files", must=1 / 3, goal=1 / 2)
def handle_larger_zip(bench):
    yield race(bench, 5 * bench.rows // ROWS_PER_FILE)
