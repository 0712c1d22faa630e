import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from skysweep_kernels.models.neighbours import find_nearest


@given(st.integers(1, 400), st.integers(1, 40), st.integers(1, 90), st.integers(1, 30), st.integers(0, 99))
def test_a_scan_returns_the_nearest_rows_and_breaks_ties_by_row(count, query_count, width, neighbour_count, seed):
    sizes = count, query_count
    points, queries = (np.random.default_rng(seed + n).integers(0, 4, (n, width)).astype("f4") for n in sizes)
    distances, rows = find_nearest(points, queries, neighbour_count)
    expected = cdist(queries, points)
    np.testing.assert_array_equal(rows, np.argsort(expected, axis=1, kind="stable")[:, :neighbour_count])
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :neighbour_count], rtol=1e-6)
