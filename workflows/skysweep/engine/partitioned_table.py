"""Tables too large for the client: tasks write partition files, and other tasks concatenate them into shards."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
from dask.tokenize import tokenize

from skysweep.engine.partition_files import ArrayFile, write_arrays
from skysweep.engine.patches import RowPatch, plan_row_patches
from skysweep.engine.runner import TaskRunner
from skysweep.store import zarr_layout
from skysweep.store.ids import get_stored_values, get_text_name
from skysweep.store.reader import Store, Table
from skysweep.store.schema import Columns, Schema, count_rows

_SHARDS_PER_TASK = 2
# Bounds the memory that a wide table takes.
COLUMNS_PER_BATCH = 12


@dataclass(frozen=True)
class PartitionFile:
    path: Path
    rows: int
    shift: tuple[str, int] | None = None  # a column's name, and an offset to add to its values


def write_partition(path: Path, columns: Columns) -> PartitionFile:
    write_arrays(path, columns)
    return PartitionFile(path, count_rows(columns))


def read_partition(path: Path, names: Sequence[str] | None = None, rows: slice | np.ndarray = slice(None)) -> Columns:
    """Return columns, with the text of ids, as memory-mapped views that must be copied to outlive the file."""
    file = ArrayFile(path)
    requested = set(file.names) if names is None else {*names, *map(get_text_name, names)}
    return file.read([name for name in file.names if name in requested], rows)


def copy_columns(
    store: Store, table: str, names: Sequence[str], directory: Path, runner: TaskRunner
) -> list[PartitionFile]:
    """Copy columns of another store's table into partition files."""
    patches = plan_row_patches(store.table(table).rows, _SHARDS_PER_TASK * zarr_layout.SHARD_ROWS)
    return runner.map(f"copy {table}", _copy_rows, patches, store, table, list(names), directory)


def _copy_rows(patch: RowPatch, store: Store, table: str, names: list[str], directory: Path) -> PartitionFile:
    path = directory / "pieces" / f"{tokenize(patch, store, table, names)}.piece"
    return write_partition(path, store.table(table).read(names, patch.row_ranges))


def assemble_table(partitions: Sequence[PartitionFile], schema: Schema, path: Path, runner: TaskRunner) -> None:
    """Concatenate `partitions` into a table at `path`."""
    edges = [0, *accumulate(partition.rows for partition in partitions)]
    zarr_layout.create_table(path, schema, edges[-1])
    step, jobs = _SHARDS_PER_TASK * zarr_layout.SHARD_ROWS, []
    for start in range(0, edges[-1], step):
        first, last = bisect_right(edges, start) - 1, bisect_left(edges, start + step)
        jobs.append((start, min(start + step, edges[-1]), edges[first], list(partitions[first:last])))
    runner.map(f"write {path.name}", _write_shards, jobs, schema, path)


def _write_shards(job: tuple[int, int, int, list[PartitionFile]], schema: Schema, path: Path) -> None:
    start, stop, first_row, partitions = job
    arrays = Table(path).arrays
    first_rows = list(accumulate((partition.rows for partition in partitions), initial=first_row))
    for group in range(0, len(schema), COLUMNS_PER_BATCH):
        columns, parts = schema[group : group + COLUMNS_PER_BATCH], []
        for partition, offset in zip(partitions, first_rows, strict=False):
            parts.append(
                read_partition(
                    partition.path, [column.name for column in columns], slice(max(start - offset, 0), stop - offset)
                )
            )
            if partition.shift and partition.shift[0] in parts[-1]:
                parts[-1][partition.shift[0]] = parts[-1][partition.shift[0]] + partition.shift[1]
        for column in columns:
            values = np.concatenate([get_stored_values(part, column) for part in parts])
            for shard in range(0, stop - start, zarr_layout.SHARD_ROWS):
                arrays[column.name].write_shard(start + shard, values[shard : shard + zarr_layout.SHARD_ROWS])
