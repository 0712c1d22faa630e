import os
import tracemalloc
from functools import partial
from operator import neg

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.engine.runner import TaskRunner
from skysweep.engine.top_rows import TopRows, merge_top_rows


def reduce_in_process(directory, function, items, combine):
    """Return the result, and the number of tasks that ran in each stage."""
    with TaskRunner(directory, workers=1, allow_in_process=True) as runner:
        result = runner.map_reduce("stage", function, items, combine=combine)
        return result, [stage["tasks"] for stage in runner.finish_run()[0]["stages"].values()]


@pytest.mark.parametrize(
    ("count", "expected"),
    [(0, []), (1, [0]), (16, list(range(16))), (18, [list(range(16)), [16, 17]])],
)
def test_tree_has_consecutive_groups_of_fixed_size(tmp_path, count, expected):
    result, _ = reduce_in_process(tmp_path, int, range(count), list)
    assert result == expected


def test_rerun_reads_checkpoints_unless_combine_changes(tmp_path):
    assert reduce_in_process(tmp_path, neg, range(300), sum) == (-44850, [300, 19 + 2 + 1])
    assert reduce_in_process(tmp_path, neg, range(300), sum) == (-44850, [])
    assert reduce_in_process(tmp_path, neg, range(300), min) == (-299, [22])


def test_damaged_checkpoints_are_recomputed_by_a_rerun(tmp_path):
    reduce_in_process(tmp_path, neg, range(5), sum)
    for path in tmp_path.glob("checkpoints/*/*"):
        path.write_bytes(b"")
    assert reduce_in_process(tmp_path, neg, range(5), sum) == (-10, [5, 1])


@pytest.mark.slow
def test_rounding_does_not_depend_on_worker_count(tmp_path):
    def draw_value(seed):
        return float(np.random.default_rng(seed).normal() * 10.0 ** (seed % 9))

    values = list(map(draw_value, range(100)))
    expected = sum(sum(values[start : start + 16]) for start in range(0, 100, 16))
    for workers in (1, 2):
        with TaskRunner(tmp_path / str(workers), workers=workers) as runner:
            assert runner.map_reduce("stage", draw_value, range(100), combine=sum) == expected


@pytest.mark.slow
def test_client_memory_does_not_grow_with_patch_count(tmp_path):
    def search_patch(seed):
        return np.full(2**17, seed), os.getpid()

    def combine(parts):
        return np.max([values for values, _ in parts], axis=0), os.getpid()

    def measure_peak_bytes(runner, patch_count):
        tracemalloc.start()
        try:
            values, process_id = runner.map_reduce("stage", search_patch, range(patch_count), combine=combine)
            assert values[0] == patch_count - 1 and process_id != os.getpid()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with TaskRunner(tmp_path, workers=2) as runner:
        runner.map_reduce("start the workers", search_patch, [0], combine=combine)
        small, large, resumed = (measure_peak_bytes(runner, count) for count in (10, 150, 150))
    # Each patch returns 1 MiB, so gathering them would add 140 MiB.
    assert max(large, resumed) < small + 15 * 2**20


@given(st.lists(st.lists(st.integers(0, 3), max_size=5), min_size=2, max_size=8), st.integers(1, 10), st.data())
def test_merge_top_rows_is_associative_with_ties(scores, row_count, draws):
    parts = [
        TopRows(
            {"score": np.array(values, float), "patch": np.full(len(values), index)},
            {"rows": len(values)},
            {"t": [index]},
        )
        for index, values in enumerate(scores)
    ]
    merge, split = partial(merge_top_rows, row_count=row_count), draws.draw(st.integers(1, len(parts) - 1))
    merged = merge([merge(parts[:split]), merge(parts[split:])])
    expected = sorted((-score, index) for index, values in enumerate(scores) for score in values)
    assert list(zip(-merged.columns["score"], merged.columns["patch"], strict=True)) == expected[:row_count]
    assert (merged.counts, merged.partitions) == ({"rows": len(expected)}, {"t": list(range(len(parts)))})
