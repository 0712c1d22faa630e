"""Joining the ids of one star by position, and planning the blocks in which its points are gathered.

A task owns a range of the sky and reads a margin around it, so neighbouring tasks see the same groups. A group belongs
to the task that owns its smallest id.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import hpgeom
import numpy as np
from dask.tokenize import tokenize

from skysweep.engine.partitioned_table import PartitionFile, write_partition
from skysweep.ingestion.lightcurves.fragments import ID_TEXT, read_fragment_points
from skysweep.ingestion.lightcurves.id_groups import find_placeholders, group_ids
from skysweep.ingestion.sorted_runs import KEY, RUN, KeyRange, RunBounds, RunFile, SortedRun
from skysweep.store.ids import concat_with_ids
from skysweep.store.schema import SORT_ORDER, Columns, count_rows, expand_ranges, find_run_starts, take_rows
from skysweep.store.sky_index import NO_POSITION_KEY

# Pixels of 52 arcseconds, far wider than any group.
_MARGIN_ORDER = 12
KEY_GRANULARITY = 4 ** (SORT_ORDER - _MARGIN_ORDER)
MAX_JOIN_ARCSECONDS = 5.0
BLOCK_POINTS = 2**22


@dataclass(frozen=True)
class ObjectBlock:
    """Consecutive objects of the store, as their fragments. Each object's first fragment is of its own id."""

    fragments: PartitionFile
    objects: int
    points: int
    files: tuple[int, ...]


def join_ids(
    span: KeyRange, runs: list[SortedRun], arcseconds: float, point_paths: list[Path], directory: Path
) -> list[ObjectBlock]:
    fragments = span.read_rows()
    del fragments[RUN]
    if arcseconds > 0:
        fragments = concat_with_ids([fragments, *_read_margin(fragments[KEY], span, runs)])
    fragments = take_rows(fragments, np.lexsort((fragments["start"], fragments["file"], fragments["id"])))
    first = find_run_starts(fragments["id"])
    ids = take_rows(fragments, first)
    # Integer ids precede text ids, which are ordered alphabetically and not by hash.
    precedence = np.argsort(np.argsort(ids.get(ID_TEXT, ids["id"]), kind="stable"))
    members = np.repeat(np.arange(len(first)), np.diff(first, append=count_rows(fragments)))
    groups, is_placeholder = np.arange(len(first)), np.zeros(len(first), bool)
    if arcseconds > 0 and len(first):
        point_counts = np.add.reduceat(fragments["count"], first)
        is_placeholder = find_placeholders(ids["id"], ids[KEY], ids["ra"], ids["dec"], point_counts)
        is_joinable = (ids[KEY] < NO_POSITION_KEY) & ~is_placeholder
        read_times = partial(_read_times, fragments, members, point_paths)
        groups = group_ids(ids["id"], ids["ra"], ids["dec"], is_joinable, arcseconds, read_times)
    leaders = _find_leaders(groups, precedence)

    keys = ids[KEY][leaders[members]]
    order = np.lexsort((precedence[members], precedence[leaders[members]], keys))
    order = order[(keys[order] >= span.lowest) & (keys[order] <= span.highest)]
    fragments = take_rows(fragments | {"object": leaders[members], "is_placeholder": is_placeholder[members]}, order)
    return _write_blocks(fragments, directory / tokenize(span, arcseconds)) if len(order) else []


def _read_margin(keys: np.ndarray, span: KeyRange, runs: list[SortedRun]) -> list[Columns]:
    pixels = np.unique(keys[keys < NO_POSITION_KEY] // KEY_GRANULARITY)
    if not len(pixels):
        return []
    near = hpgeom.neighbors(2**_MARGIN_ORDER, pixels).ravel() * KEY_GRANULARITY
    near = np.unique(near[(near >= 0) & ((near < span.lowest) | (near > span.highest))])
    parts = []
    for number in RunBounds(runs).find_overlapping(near[0], near[-1] + KEY_GRANULARITY) if len(near) else ():
        file = RunFile(runs[number].path)
        if len(rows := file.find_rows_within(near, KEY_GRANULARITY)):
            parts.append(file.read(file.names, rows))
    return parts


def _find_leaders(groups: np.ndarray, precedence: np.ndarray) -> np.ndarray:
    """Return for each id the index of the one of its group that takes precedence."""
    order = np.lexsort((precedence, groups))
    first = find_run_starts(groups[order])
    leaders = np.empty(len(groups), np.int64)
    leaders[order] = np.repeat(order[first], np.diff(first, append=len(groups)))
    return leaders


def _read_times(fragments: Columns, id_index: np.ndarray, paths: list[Path], selected: np.ndarray) -> list[np.ndarray]:
    """Return the times of each `selected` id. `id_index` is sorted, and has each fragment's id."""
    is_selected = np.isin(id_index, selected)
    fragments = take_rows(fragments, is_selected)
    parts, starts = read_fragment_points(fragments, paths, ["time"])
    times = np.concatenate([part["time"] for _, part in parts])[expand_ranges(starts, fragments["count"])]
    counts = np.add.reduceat(fragments["count"], find_run_starts(id_index[is_selected]))
    return np.split(times, np.cumsum(counts)[:-1])


def _write_blocks(fragments: Columns, stem: Path) -> list[ObjectBlock]:
    starts = find_run_starts(fragments["object"])
    before = (np.cumsum(fragments["count"] + 1) - fragments["count"] - 1)[starts]
    cuts = find_run_starts(before // BLOCK_POINTS)
    blocks = []
    for first, last in zip(cuts, [*cuts[1:], len(starts)], strict=True):
        part = take_rows(fragments, slice(starts[first], starts[last] if last < len(starts) else None))
        partition_file = write_partition(stem.with_name(f"{stem.name}-{first}.piece"), part)
        file_numbers = tuple(np.unique(part["file"]).tolist())
        blocks.append(ObjectBlock(partition_file, int(last - first), int(part["count"].sum()), file_numbers))
    return blocks
