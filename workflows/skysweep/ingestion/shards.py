"""The last stage of an ingest: runs merge into the store's shards, each of which has one writer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skysweep.engine.partitioned_table import COLUMNS_PER_BATCH, read_partition
from skysweep.engine.runner import TaskRunner
from skysweep.ingestion.sorted_runs import KEY, KeyDistribution, RunBounds, RunFile, SortedRun
from skysweep.store import zarr_layout
from skysweep.store.ids import get_stored_values
from skysweep.store.reader import Table
from skysweep.store.schema import INDEX_COLUMNS, INDEX_ORDER, INDEX_TABLE, Schema
from skysweep.store.sky_index import count_pixel_rows

PixelCounts = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class _ShardTask:
    start: int
    stop: int
    lowest: int  # keys that certainly enclose the shard's
    highest: int
    runs: list[Path]
    rows_before: int  # in the runs that lie wholly below `lowest`


def write_sorted(
    runs: list[SortedRun], schema: Schema, table: Path, runner: TaskRunner, by_sky: bool
) -> list[PixelCounts]:
    """Merge runs into a table. If `by_sky`, the keys are HEALPix indices: return the row counts per pixel."""
    keys, bounds, sizes = KeyDistribution(runs), RunBounds(runs), np.array([run.rows for run in runs])
    shards = []
    for start in range(0, keys.rows, zarr_layout.SHARD_ROWS):
        stop = min(start + zarr_layout.SHARD_ROWS, keys.rows)
        lowest, highest = keys.get_lower_bound(start), keys.get_upper_bound(stop - 1)
        overlapping = [runs[number].path for number in bounds.find_overlapping(lowest, highest)]
        shards.append(_ShardTask(start, stop, lowest, highest, overlapping, int(sizes[bounds.lasts < lowest].sum())))

    zarr_layout.create_table(table, schema, keys.rows)
    return runner.map(f"write {table.name}", _write_shard, shards, schema, table, by_sky)


def write_index(pixel_counts: list[PixelCounts], staging: Path) -> np.ndarray:
    """Write the sky index, and return the occupied pixels."""
    counts = np.zeros(12 * 4**INDEX_ORDER, np.int64)
    for pixels, rows in pixel_counts:
        counts[pixels] += rows
    pixels = np.flatnonzero(counts)
    index = {"pixel": pixels, "start": np.cumsum(counts[pixels]) - counts[pixels], "count": counts[pixels]}
    zarr_layout.write_table(staging / INDEX_TABLE, INDEX_COLUMNS, index)
    return pixels


def _write_shard(shard: _ShardTask, schema: Schema, table: Path, by_sky: bool) -> PixelCounts:
    slices, parts = [], []
    for path in shard.runs:
        file = RunFile(path)
        slices.append(file.find_rows_between(shard.lowest, shard.highest))
        parts.append(file.read([KEY], slices[-1])[KEY].copy())
    keys = np.concatenate(parts)
    rank = shard.rows_before + sum(rows.start for rows in slices)
    # Stable, so that neighbouring shards break ties alike.
    selected = np.argsort(keys, kind="stable")[shard.start - rank : shard.stop - rank]

    # The rows selected from one run are consecutive, and only they are read.
    by_run = np.sort(selected)
    run_starts = np.cumsum([0, *map(len, parts)])
    cuts = np.searchsorted(by_run, run_starts)
    copies = []
    for number, path in enumerate(shard.runs):
        begin, end = cuts[number : number + 2]
        if end > begin:
            first = slices[number].start + by_run[begin] - run_starts[number]
            copies.append((path, slice(first, first + end - begin), slice(begin, end)))
    inverse = np.empty(len(keys), np.int64)
    inverse[by_run] = np.arange(len(by_run))
    order, arrays = inverse[selected], Table(table).arrays

    for start in range(0, len(schema), COLUMNS_PER_BATCH):
        columns = schema[start : start + COLUMNS_PER_BATCH]
        merged = {column.name: np.empty(len(selected), arrays[column.name].dtype) for column in columns}
        for path, rows, destination in copies:
            run = read_partition(path, list(merged), rows)
            for column in columns:
                merged[column.name][destination] = get_stored_values(run, column)
        for name, values in merged.items():
            arrays[name].write_shard(shard.start, values[order])
    return count_pixel_rows(keys[selected] if by_sky else keys[:0])
