"""A dropped ZIP of many small files."""

import os
import shutil
import zipfile
from functools import partial

from scripts.benchmarks.harness import Race, case, dataloader, peer

ROWS_PER_FILE = 50
FOLDERS = 100


def write_zip(files, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(files):
            rows = "".join(f"{row},{number * row % 997}\n" for row in range(ROWS_PER_FILE))
            archive.writestr(f"site-{number % FOLDERS}/{number}.csv", f"hour,level\n{rows}")


def race(bench, files, *, against_unzip=False):
    drop = bench.cached(f"drop-{files}.zip", partial(write_zip, files))
    public = bench.folder / "public"

    def before(side):
        for name in ("public", "unzipped"):
            shutil.rmtree(bench.folder / name, ignore_errors=True)
        os.sync()  # so that neither side flushes what the other left

    def outcome(side):
        found = (path for path in public.rglob("*") if path.is_file())
        return {path.relative_to(public): path.read_bytes() for path in found}

    unzip = [shutil.which("sh"), "-c", 'unzip -q "$0" -d unzipped && cp -r unzipped public', drop]
    return Race(
        ours=dataloader("handle", drop, "--upload-to", public),
        peer=unzip if against_unzip else peer("zip_publish", drop, public),
        peer_name="`unzip`, then `cp -r`" if against_unzip else "zipfile, staged and flushed",
        before=before,
        outcome=outcome,
    )


@case("handle-zip", "Check and publish a ZIP of 10,000 small files")
def handle_zip(bench):
    yield race(bench, bench.rows // ROWS_PER_FILE)


@case("handle-zip-large", "The same with 50,000 files")
def handle_larger_zip(bench):
    yield race(bench, 5 * bench.rows // ROWS_PER_FILE)


# This peer checks nothing and flushes nothing, so it is a floor and no rival.
@case("handle-zip-floor", "10,000 files, against only unpacking and copying", 1 / 3, 1 / 2)
def handle_zip_floor(bench):
    yield race(bench, bench.rows // ROWS_PER_FILE, against_unzip=True)
