"""The nearest-neighbour search over a survey, and queries of the index that it stores."""

from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from dask.tokenize import tokenize

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike
from skysweep.core.validation import validate_top
from skysweep.engine.context import SearchContext
from skysweep.engine.patches import RowPatch
from skysweep.features.matrix import FeatureMatrix
from skysweep.features.scaling import Projection, Scaling, Unscaled
from skysweep.searches.miner.index import MIN_QUERIES_FOR_TREE, IndexPartition, Neighbours, merge_neighbours
from skysweep.searches.miner.settings import MAX_NEIGHBOURS
from skysweep.store.lookup import find_id_rows
from skysweep.store.model_arrays import get_field_arrays, pack_arrays, unpack_arrays
from skysweep.store.reader import Store, guard_read, open_store, to_dataframe
from skysweep.store.schema import Columns, Schema, split_batches

NEIGHBOUR_DIRECTORY = "neighbours"
SPACE_TABLE = "space"
MAX_MATCHES = 5_000_000


@dataclass(frozen=True)
class FeatureSpace:
    """The scaling that defines distances, and the projection that gives lower bounds on them."""

    scaling: Scaling | Unscaled
    projection: Projection

    def scale_features(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([self.scaling.transform_rows(batch) for batch in split_batches(values)])

    def pack_model(self) -> tuple[tuple[Schema, Columns], list[list[Any]]]:
        return pack_arrays({"scaling": get_field_arrays(self.scaling), "projection": get_field_arrays(self.projection)})


def find_neighbours(
    context: SearchContext,
    matrix: FeatureMatrix,
    space: FeatureSpace,
    queries: np.ndarray,
    count: int,
    save_index: bool,
) -> tuple[Neighbours, int, list[int]]:
    """Return the `count` exact neighbours of `queries`, the number of rows searched, and each partition's first row."""
    if (match_count := len(queries) * min(count, matrix.rows)) > MAX_MATCHES:
        raise SkysweepError(f"templates times neighbours must be at most {MAX_MATCHES:,}, got {match_count:,}.")
    patches = matrix.plan_patches(context, 1 + len(queries) / 500)
    directory = context.add_attachment(NEIGHBOUR_DIRECTORY, tokenize(matrix, space)) if save_index else None
    combine = partial(_merge_patch_results, count=count)
    neighbours, searched = context.map_reduce(
        "find neighbours", _search_patch, patches, matrix, space, queries, count, directory, combine=combine
    )
    return neighbours, searched, [patch.start for patch in patches]


def _merge_patch_results(parts: list[tuple[Neighbours, int]], count: int) -> tuple[Neighbours, int]:
    nearest: list[Neighbours] = []
    # One part at a time: each can have MAX_MATCHES entries, and a sort needs several copies of its input.
    for neighbours, _ in parts:
        nearest = [merge_neighbours([*nearest, neighbours], count)]
    return nearest[0], sum(row_count for _, row_count in parts)


def _search_patch(
    patch: RowPatch, matrix: FeatureMatrix, space: FeatureSpace, queries: np.ndarray, count: int, directory: Path | None
) -> tuple[Neighbours, int]:
    rows, values = matrix.read_rows(patch)
    projection = space.projection if directory or len(queries) >= MIN_QUERIES_FOR_TREE else None
    partition = IndexPartition.from_points(space.scale_features(values), rows, projection)
    if directory:
        partition.save_arrays(directory / str(patch.start))
    return partition.find_nearest(queries, count, projection), len(rows)


@lru_cache(maxsize=2)
def _load_index(path: Path, store_id: str) -> tuple[list[IndexPartition], Projection]:
    store = open_store(path)
    header = store.header[SPACE_TABLE]
    projection = Projection(**unpack_arrays(store.table(SPACE_TABLE), header["arrays"])["projection"])
    store.validate_attachment(NEIGHBOUR_DIRECTORY)
    with guard_read(store, directory := store.locate_member(NEIGHBOUR_DIRECTORY)):
        return [IndexPartition.from_directory(directory / str(start)) for start in header["partitions"]], projection


def find_similar(result: PathLike | Store, object_id: int | str, *, top: int = 20) -> pd.DataFrame:
    """List the nearest neighbours of an object in feature space, from the index that `mine` stored.

    Parameters
    ----------
    result : path or Store
        A result of `mine` with an index.
    object_id : int or str
        Any object of the survey, whether or not it is a candidate.
    top : int
        Number of neighbours.

    Returns
    -------
    pandas.DataFrame
        ``rank``, ``distance``, the id, and ``ra`` and ``dec`` in degrees, by ascending distance.

    Examples
    --------
    >>> find_similar("mined.zarr", 679115400007751)  # doctest: +SKIP
    """
    store = open_store(result)
    if NEIGHBOUR_DIRECTORY not in store.header.get("attachments", ()):
        raise SkysweepError(f"{store.path} has no index. Name a result of `skysweep mine`, made without --no-index.")
    validate_top(top, MAX_NEIGHBOURS)
    objects = store.table("objects")
    query_rows = find_id_rows(store, objects, [object_id])
    if not len(query_rows):
        raise SkysweepError(f"The survey has no object {object_id}.")
    rows, distances = find_similar_rows(store, query_rows[0], top)
    if not len(rows):
        raise SkysweepError(f"Object {object_id} is not in the index: it has too few points or no features.")
    id_columns = objects.read_rows(rows, objects.names[:3])
    return to_dataframe({"rank": np.arange(1, len(rows) + 1), "distance": distances.astype(float)} | id_columns)


def find_similar_rows(result: Store, row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` rows nearest to `row` and their distances, or empty arrays if `row` is not in the index."""
    result.require_unchanged()
    partitions, projection = _load_index(result.path, result.header["id"])
    partition = partitions[np.searchsorted(result.header[SPACE_TABLE]["partitions"], row, "right") - 1]
    query = partition.points[np.searchsorted(partition.rows, row) : np.searchsorted(partition.rows, row, "right")]
    if not len(query):
        return np.empty(0, int), np.empty(0)
    (distances,), (rows,) = merge_neighbours(
        [part.find_nearest(query, count + 1, projection) for part in partitions], count + 1
    )
    others = np.flatnonzero(rows != row)[:count]
    return rows[others], distances[others]
