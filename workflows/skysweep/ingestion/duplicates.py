"""Removal of the duplicate rows that overlapping downloads contain."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import hpgeom
import numpy as np
from dask.tokenize import tokenize

from skysweep.core.spherical_geometry import compute_separation
from skysweep.engine.runner import TaskRunner
from skysweep.ingestion.sorted_runs import KEY, RUN, KeyRange, RunFile, SortedRun, plan_key_ranges, write_run
from skysweep.store.schema import SORT_ORDER, take_rows
from skysweep.store.sky_index import NO_POSITION_KEY

# Exceeds any offset from rounding or a change of epoch. Rows at a larger separation are distinct stars.
SAME_STAR_DEGREES = 1 / 60
_IDS_PER_TASK = 2**21


@dataclass(frozen=True)
class _Duplicates:
    drop_list: SortedRun | None  # the rows to drop, keyed by their run's number
    runs: list[int]
    shared_id_count: int


def remove_duplicates(
    by_position: list[SortedRun], by_id: list[SortedRun], runner: TaskRunner, directory: Path
) -> tuple[list[SortedRun], int]:
    """Return runs without duplicates, and the count of retained rows whose id another star also has."""
    results = runner.map("find repeats", _find_duplicates, plan_key_ranges(by_id, _IDS_PER_TASK), directory)
    drop_lists = defaultdict(list)
    for duplicates in results:
        if duplicates.drop_list:
            for number in duplicates.runs:
                drop_lists[number].append(duplicates.drop_list.path)
    jobs = [(number, by_position[number].path, paths) for number, paths in drop_lists.items()]
    cleared = dict(zip(drop_lists, runner.map("drop repeats", _drop_duplicates, jobs, directory), strict=True))
    runs = [cleared.get(number, run) for number, run in enumerate(by_position)]
    return [run for run in runs if run], sum(duplicates.shared_id_count for duplicates in results)


def _find_duplicates(span: KeyRange, directory: Path) -> _Duplicates:
    rows = span.read_rows()
    ids = np.sort(rows[KEY])
    repeated = ids[1:][ids[1:] == ids[:-1]]
    if not len(repeated):
        return _Duplicates(None, [], 0)

    nearest = np.minimum(np.searchsorted(repeated, rows[KEY]), len(repeated) - 1)
    rows = take_rows(rows, repeated[nearest] == rows[KEY])
    rows = take_rows(rows, np.lexsort((rows["position"], rows[KEY])))
    vectors = np.stack(hpgeom.pixel_to_vector(2**SORT_ORDER, rows["position"] % NO_POSITION_KEY), axis=-1)
    same_id = rows[KEY][1:] == rows[KEY][:-1]
    is_near = compute_separation(vectors[1:], vectors[:-1]) < SAME_STAR_DEGREES
    same_star = same_id & (is_near | (rows["position"][1:] >= NO_POSITION_KEY))
    shared_id_count = int((same_id & ~same_star).sum())
    if not same_star.any():
        return _Duplicates(None, [], shared_id_count)

    # Retain the row with the fewest empty cells. A tie goes to the earlier file.
    star = np.cumsum(np.r_[True, ~same_star])
    dropped = take_rows(rows, np.lexsort((rows["row"], rows[RUN], rows["empty_cells"], star))[1:][same_star])
    drop_list = take_rows({KEY: dropped[RUN], "row": dropped["row"]}, np.argsort(dropped[RUN]))
    written = write_run(directory / f"{tokenize(span)}-repeats.piece", drop_list)
    return _Duplicates(written, np.unique(drop_list[KEY]).tolist(), shared_id_count)


def _drop_duplicates(job: tuple[int, Path, list[Path]], directory: Path) -> SortedRun | None:
    number, path, drop_lists = job
    file = RunFile(path)
    stars = file.read(file.names)
    keep_mask = np.ones(len(stars[KEY]), bool)
    for drop_list in map(RunFile, drop_lists):
        keep_mask[drop_list.read(["row"], drop_list.find_rows_between(number, number))["row"]] = False
    return write_run(directory / f"{tokenize(job)}.piece", take_rows(stars, keep_mask)) if keep_mask.any() else None
