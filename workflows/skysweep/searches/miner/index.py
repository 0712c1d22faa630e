"""Exact nearest neighbours among one partition's rows: by a k-d tree or a linear scan, whichever is faster."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np

from skysweep.core.filesystem import is_remote, list_names, read_bytes, stage_file
from skysweep.features.scaling import Projection
from skysweep.store.schema import split_batches
from skysweep_kernels.models.kd_tree import AXES, Tree, build_tree, search_tree
from skysweep_kernels.models.neighbours import create_heaps, scan_points, sort_heaps
from skysweep_kernels.support.simd import LANES

COMPONENTS = AXES - 1
# Building a tree costs about as much as scanning for this many queries.
MIN_QUERIES_FOR_TREE = 300
# A scan takes sixteen queries at once and reads in order, so a row measured through the tree costs this many scanned.
_TREE_ROW_COST = 3 * LANES

Neighbours = tuple[np.ndarray, np.ndarray]  # distances and rows, the nearest first, for each query


def _project_to_tree_axes(values: np.ndarray, projection: Projection) -> np.ndarray:
    projected = np.zeros((len(values), AXES), np.float32)
    for part, batch in zip(split_batches(projected, 2048), split_batches(values, 2048), strict=True):
        part[:, : projection.axes.shape[1] + 1] = projection.transform_rows(batch)
    return projected


@dataclass(frozen=True)
class IndexPartition:
    points: np.ndarray  # float32
    rows: np.ndarray  # of each point, in the store
    tree: Tree | None

    @classmethod
    def from_points(cls, points: np.ndarray, rows: np.ndarray, projection: Projection | None) -> "IndexPartition":
        """Build a partition, with a tree if `projection` is given."""
        return cls(
            points, rows, build_tree(_project_to_tree_axes(points, projection)) if projection and len(points) else None
        )

    def find_nearest(self, queries: np.ndarray, count: int, projection: Projection | None) -> Neighbours:
        squares, indices = create_heaps(len(queries), min(count, len(self.points)))
        done = 0 if len(self.points) else len(queries)
        if self.tree and projection:
            projected = _project_to_tree_axes(queries, projection)
            done = search_tree(self.tree, self.points, queries, projected, squares, indices, 1 / _TREE_ROW_COST)
        if done < len(queries):
            scan_points(self.points, queries[done:], squares[done:], indices[done:])
        distances, indices = sort_heaps(squares, indices)
        return distances, self.rows[indices]

    def save_arrays(self, directory: Path) -> None:
        for name, values in (
            {"points": self.points, "store_rows": self.rows} | (self.tree._asdict() if self.tree else {})
        ).items():
            with stage_file(directory / f"{name}.npy") as scratch:
                np.save(scratch, values)

    @classmethod
    def from_directory(cls, directory: Path) -> "IndexPartition":
        """Load a partition. Local files are memory-mapped, so that a query reads only the leaves that it visits."""
        # Copy-on-write arrays are of the same type to numba as the ones that it was compiled for.
        arrays = {
            name.removesuffix(".npy"): np.asarray(
                np.load(BytesIO(read_bytes(directory / name)))
                if is_remote(directory)
                else np.load(directory / name, "c")
            )
            for name in list_names(directory)
            if name.endswith(".npy") and name[0] != "."
        }
        points, rows = arrays.pop("points"), arrays.pop("store_rows")
        return cls(points, rows, Tree(**arrays) if len(points) else None)


def merge_neighbours(parts: list[Neighbours], count: int) -> Neighbours:
    """Return the `count` nearest neighbours among `parts`. Ties are ordered by row, so the merge is associative."""
    distances, rows = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    order = np.lexsort((rows, distances))[:, :count]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)
