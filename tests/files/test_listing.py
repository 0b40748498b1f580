"""A listing is sorted and complete, and takes a few bytes for each file."""

import glob
import os
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader import LoadError
from dataloader.files.listing import Listing
from dataloader.files.places.local import LocalFile, _entries
from dataloader.files.places.wildcards import matching_files
from tests.files.loading import changes, table

FOLDERS = st.lists(st.sampled_from(["a", "a-b", "a0", ".h"]), max_size=3)
FILES = st.sampled_from(["a.x", "a b", "a1", "b.x", ".h.x"])
STEPS = st.lists(st.sampled_from(["**", "*", "a", "a*", ".h"]), max_size=3)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(FOLDERS, FILES), max_size=12), STEPS, st.sampled_from(["*", "*.x", "**"]))
def test_matches_are_those_of_glob_in_sorted_order(files, steps, last):
    with tempfile.TemporaryDirectory() as root:
        for folders, name in files:
            Path(root, *folders).mkdir(parents=True, exist_ok=True)
            Path(root, *folders, name).touch()
        pattern = os.path.join(root, *steps, last)
        expected = sorted(set(filter(os.path.isfile, glob.glob(pattern, recursive=True))))
        assert list(matching_files(pattern, _entries)) == expected


def test_a_listing_keeps_no_object_for_a_file():
    paths = [f"/data/reports/{number // 500}/{number:06}.txt" for number in range(20_500)]
    tracemalloc.start()
    listing = Listing(map(LocalFile, paths))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 30 * len(paths)
    assert [one.location for one in listing] == paths
    assert (listing[1000].location, listing[-1].location) == (paths[1000], paths[-1])


def test_a_listed_file_must_not_change_between_its_stamp_and_its_reading(write):
    listing = Listing([LocalFile(str(write("a.csv", table(1))))])
    listing[0].stamp()
    write("a.csv", table(1, 2))
    with pytest.raises(LoadError, match="changed while it was read"), listing[0].open():
        pass


def test_of_many_files_only_the_changed_ones_are_read(write):
    for number in range(1100):
        write(f"in/{number:04}.csv", table(number))
    assert changes("in/*.csv", delete_missing=True).delivered == 1100
    write("in/0200.csv", table(200, 2000))
    write("in/1099.csv", table(2001))
    os.remove("in/0500.csv")
    report = changes("in/*.csv", delete_missing=True)
    assert (report.read, report.delivered, report.deleted) == (3, 2, 2)
    assert changes("in/*.csv", delete_missing=True).status == "unchanged"


def test_a_link_to_a_folder_is_warned_of_and_not_followed(cli, write):
    write("in/a.csv", table(1))
    os.symlink(".", "in/again")
    run = cli("--source-file", "in/**/*.csv", "--json")
    assert run.json["read"] == 1 and "again: it links to a folder" in run.err
