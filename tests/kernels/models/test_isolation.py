import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.ensemble import IsolationForest

from skysweep.models.outlier_methods import compute_mean_path_length
from skysweep_kernels.models.forest import Forest, average_leaves, find_leaves, predict_forest
from skysweep_kernels.models.isolation import grow_trees


@given(st.integers(1, 256), st.integers(1, 5), st.integers(1, 50), st.integers(0, 99))
def test_leaf_sizes_match_the_rows_routed_to_each_leaf(rows, width, levels, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(levels, size=(rows, width)).astype(np.float32)
    *splits, leaves = grow_trees(values.T.copy(), 3, rows, rng)
    forest = Forest(*splits, rng.random(len(leaves)))
    leaf_indices = find_leaves(forest, values)
    counts = [np.bincount(tree_leaves) for tree_leaves in leaf_indices]
    assert np.concatenate(counts).tolist() == leaves[:, 1].tolist()
    np.testing.assert_allclose(average_leaves(forest, leaf_indices), predict_forest(forest, values), rtol=1e-5)


@pytest.mark.slow
def test_the_scores_are_those_of_scikit_learns_forest():
    rng = np.random.default_rng(0)
    values = rng.standard_t(3, (3000, 6)).astype(np.float32)
    *splits, leaves = grow_trees(values.T.copy(), 1000, 256, rng)
    paths = predict_forest(Forest(*splits, leaves[:, 0] + compute_mean_path_length(leaves[:, 1])), values)
    expected = -IsolationForest(n_estimators=1000, random_state=0).fit(values).score_samples(values)
    scores = 2 ** -(paths / compute_mean_path_length(np.array(256)))
    assert spearmanr(scores, expected).statistic > 0.99 and np.abs(scores - expected).mean() < 0.005
