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


@case("handle-zip", "Check and publish a ZIP of 10,000 small files")
def handle_zip(bench):
    files = bench.rows // ROWS_PER_FILE
    drop = bench.cached(f"drop-{files}.zip", partial(write_zip, files))
    public = bench.folder / "public"

    def before(side):
        shutil.rmtree(public, ignore_errors=True)
        os.sync()  # so that neither side flushes what the other left

    def outcome(side):
        found = (path for path in public.rglob("*") if path.is_file())
        return {path.relative_to(public): path.read_bytes() for path in found}

    yield Race(
        ours=dataloader("handle", drop, "--upload-to", public),
        peer=peer("zip_publish", drop, public),
        peer_name="zipfile, staged and flushed",
        before=before,
        outcome=outcome,
    )
