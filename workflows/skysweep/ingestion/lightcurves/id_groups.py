"""Which ids near one another are one star."""

from collections.abc import Callable

import numpy as np

from skysweep.core.spherical_geometry import to_unit_vectors
from skysweep.store.schema import SORT_ORDER

# Pixels of 0.8 arcseconds. One that holds more ids than a star has marks a placeholder, such as a field's centre.
_CELL_WIDTH = 4 ** (SORT_ORDER - 18)
_MAX_IDS_PER_STAR, _MAX_ZTF_IDS_PER_STAR = 8, 32
# Counting the ids without points, as the aliases of a store that is joined again are.
_MAX_IDS_PER_CELL = 128
# ZTF's exposures are at least 30 seconds apart.
_SAME_EXPOSURE_DAYS = 10 / 86400

# Returns the times of each of the ids at some indices.
TimeReader = Callable[[np.ndarray], list[np.ndarray]]


def get_ztf_series(ids: np.ndarray) -> np.ndarray:
    """Return the field, filter, CCD and quadrant that each ZTF id encodes, or -1 for another id."""
    series = ids // 10**8
    field, band, ccd, quadrant = series // 10**4, series // 1000 % 10, series // 10 % 100, series % 10
    is_valid = (field >= 200) & (field < 2000) & np.isin(band, (1, 2, 3)) & (ccd >= 1) & (ccd <= 16)
    return np.where(is_valid & (quadrant >= 1) & (quadrant <= 4), series, -1)


def find_placeholders(
    ids: np.ndarray, keys: np.ndarray, ra: np.ndarray, dec: np.ndarray, point_counts: np.ndarray
) -> np.ndarray:
    """Return a mask of the ids whose position is a placeholder. Excluding them bounds the number of pairs."""
    _, cell_index, id_counts = np.unique(keys // _CELL_WIDTH, return_inverse=True, return_counts=True)
    has_points = point_counts > 0
    is_full = (id_counts > _MAX_IDS_PER_CELL) | (np.bincount(cell_index, has_points) > _MAX_ZTF_IDS_PER_STAR)
    is_full |= np.bincount(cell_index, has_points & (get_ztf_series(ids) < 0)) > _MAX_IDS_PER_STAR
    return (is_full[cell_index] & ~np.isnan(ra)) | ((ra == 0) & (dec == 0))


def group_ids(
    ids: np.ndarray, ra: np.ndarray, dec: np.ndarray, is_joinable: np.ndarray, arcseconds: float, read_times: TimeReader
) -> np.ndarray:
    """Return a label for each id, equal for those that steps of up to `arcseconds` connect and that are one star."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import cKDTree

    id_count, joinable_index, radius = len(ids), np.flatnonzero(is_joinable), np.radians(arcseconds / 3600)
    vectors = to_unit_vectors(ra, dec)
    tree = cKDTree(vectors[joinable_index], balanced_tree=False, compact_nodes=False)
    pairs = joinable_index[tree.query_pairs(radius, output_type="ndarray")]
    graph = coo_array((np.ones(len(pairs), bool), pairs.T), (id_count, id_count))
    groups = connected_components(graph, directed=False)[1]

    series = get_ztf_series(ids)
    order = np.lexsort((series, groups))
    is_repeated = (np.diff(groups[order]) == 0) & (np.diff(series[order]) == 0) & (series[order][1:] >= 0)
    is_crowded = np.isin(groups, groups[order][1:][is_repeated])
    if len(crowded_index := np.flatnonzero(is_crowded)):
        times = dict(zip(crowded_index.tolist(), read_times(crowded_index), strict=True))
        groups[crowded_index] = id_count + _split_groups(pairs[is_crowded[pairs[:, 0]]], vectors, radius, series, times)
    return groups


def _split_groups(
    pairs: np.ndarray, vectors: np.ndarray, radius: float, series: np.ndarray, times: dict[int, np.ndarray]
) -> np.ndarray:
    """Return a label for each key of `times`, joining the closest `pairs` first.

    Two ids of one ZTF series are two stars if they are over `radius` apart, or if one exposure shows both.
    """

    def are_two_stars(first: list[int], second: list[int]) -> bool:
        conflicts = [(one, other) for one in first for other in second if series[one] == series[other] >= 0]
        if any(np.linalg.norm(vectors[one] - vectors[other]) > radius for one, other in conflicts):
            return True
        # All of each group's times, since a stored object has the points of its aliases.
        group_times = (np.concatenate([times[index] for index in group]) for group in (first, second))
        return bool(conflicts) and _have_common_exposure(*group_times)

    members = {index: [index] for index in times}
    distances = np.linalg.norm(vectors[pairs[:, 0]] - vectors[pairs[:, 1]], axis=1)
    for one, other in pairs[np.lexsort((pairs[:, 1], pairs[:, 0], distances))].tolist():
        first, second = members[one], members[other]
        if first is not second and not are_two_stars(first, second):
            first += second
            members |= dict.fromkeys(second, first)
    return np.array([members[index][0] for index in times])


def _have_common_exposure(first: np.ndarray, second: np.ndarray) -> bool:
    first = np.sort(first)
    lower, upper = np.searchsorted(first, [second - _SAME_EXPOSURE_DAYS, second + _SAME_EXPOSURE_DAYS])
    return bool((upper > lower).any())
