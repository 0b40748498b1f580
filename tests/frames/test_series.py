import io
import pickle
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataloader.frames import row_texts
from dataloader.frames.series import map_stacked, placed, row_numbers, starts_with, where
from dataloader.frames.spool import dump


@pytest.mark.parametrize("length", [0, 5, 2**20, 2**21 + 3])
def test_where_finds_the_true_ones_in_a_mask_of_any_length(length):
    mask = row_numbers(length) % 1024 == 0
    assert where(mask).to_list() == list(range(0, length, 1024))


def test_placing_values_leaves_the_shared_row_numbers_alone():
    values = placed(pl.Series(["a", "b", "c"]), row_numbers(1), pl.Series(["x"]))
    assert values.to_list() == ["x", "b", "c"]
    assert row_numbers(4).to_list() == [0, 1, 2, 3]


@given(st.lists(st.text('=!"#é', max_size=3)), st.sampled_from(["=", '="']))
def test_starts_with_agrees_with_python(texts, prefix):
    found = starts_with(pl.Series(texts, dtype=pl.String), prefix)
    assert found.to_list() == [text.startswith(prefix) for text in texts]


@given(st.lists(st.none() | st.text("aé", max_size=6), max_size=20))
def test_a_row_has_the_same_text_in_a_frame_of_any_height(cells):
    frame = pl.DataFrame([pl.Series("^é$", cells, pl.String)])
    expected = ["" if one is None else f"3:^é$:{len(one.encode())}:{one}" for one in cells]
    assert row_texts(frame).to_list() == expected


def test_like_columns_take_one_step_and_keep_their_names_and_places():
    steps = []

    def step(stack, ending):
        steps.append(len(stack))
        return stack.cast(pl.String) + ending

    columns = pl.DataFrame({"^a$": [1, 2], "b": ["x", None], "c": [3, None], "d": [5, 6]})
    results = pl.DataFrame(map_stacked(step, columns, "!!!?"))
    assert results.columns == columns.columns
    assert results.rows() == [("1!", "x!", "3!", "5?"), ("2!", None, None, "6?")]
    assert steps == [4, 2, 2]


def test_columns_of_one_stack_are_spooled_with_only_their_own_text():
    columns = [pl.Series(str(at), [f"{at} {row:040}" for row in range(100)]) for at in range(50)]
    frame = pl.DataFrame(map_stacked(lambda stack: stack.rechunk() + "!", columns))
    dump([frame], file := io.BytesIO())
    assert file.tell() < 2 * frame.estimated_size()
    assert pickle.loads(file.getvalue())[0].equals(frame)


def test_a_frame_is_spooled_while_another_thread_reads_it():
    script = """
import io, threading, polars as pl
from dataloader.frames.spool import dump
frame = pl.DataFrame({"a": range(100_000)})
writer = threading.Thread(target=lambda: [dump(frame, io.BytesIO()) for _ in range(20)])
writer.start()
while writer.is_alive():
    frame.estimated_size()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=30).returncode == 0
