"""Forest scoring and exact neighbours on a million rows, each against its peers on one thread.

The rows are the real features of simulated light curves, resampled with a little noise, and the queries those of the
Miner's templates. Gaussian noise, which has no structure for a tree to use, is the worst case.
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
from coniferest.isoforest import IsolationForest as Coniferest
from scipy.spatial import cKDTree
from sklearn.ensemble import IsolationForest
from threadpoolctl import threadpool_limits

import skysweep
from measuring import make_temp_directory, print_ratio
from skysweep.features.scaling import Projection, Scaling
from skysweep.features.sets import FeatureSet
from skysweep.models import outlier_methods
from skysweep.searches.miner.index import COMPONENTS, MIN_QUERIES_FOR_TREE, IndexPartition, merge_neighbours
from skysweep.searches.miner.templates import simulate_templates

ROWS, PARTITION, NEIGHBOURS = 1_000_000, 2**18, 15
rng = np.random.default_rng(0)


def time_fastest(function, runs=3):
    costs = []
    for _ in range(runs):
        started = time.process_time()
        result = function()
        costs.append(time.process_time() - started)
    return min(costs), result


def compare_forests(name, points):
    fitted, peer = IsolationForest(random_state=0).fit(points), Coniferest(n_jobs=1, random_seed=0).fit(points)
    seconds, scores = time_fastest(lambda: outlier_methods.IsolationForest.from_sklearn(fitted).score(points))
    sklearn_seconds, expected = time_fastest(lambda: -fitted.score_samples(points), 1)
    coniferest_seconds, _ = time_fastest(lambda: peer.score_samples(points), 1)
    np.testing.assert_allclose(scores, expected, atol=1e-12)
    peer_seconds, peer_name = min((sklearn_seconds, "scikit-learn"), (coniferest_seconds, "coniferest"))
    print_ratio(f"a forest's scores, {name}", seconds, peer_name, peer_seconds)


def build_partitions(points, projection):
    slices = [slice(start, start + PARTITION) for start in range(0, ROWS, PARTITION)]
    return [IndexPartition.from_points(points[rows], np.arange(ROWS)[rows], projection) for rows in slices]


def search_partitions(parts, queries, projection):
    return merge_neighbours([part.find_nearest(queries, NEIGHBOURS, projection) for part in parts], NEIGHBOURS)


def build_and_search(points, queries):
    projection = Projection.from_sample(points[:20_000], COMPONENTS) if len(queries) >= MIN_QUERIES_FOR_TREE else None
    return search_partitions(build_partitions(points, projection), queries, projection)


def search_by_product(points, queries):
    """Search in cache-sized blocks, keeping only the rows as near as each query's neighbours in the first block."""
    step = max(2048, 2**19 // len(queries))
    limit, candidates = np.full((len(queries), 1), np.inf, "f4"), []
    for start in range(0, ROWS, step):
        block = points[start : start + step]
        squares = queries @ block.T
        squares -= np.einsum("ij,ij->i", block, block) / 2
        if start == 0:
            limit = np.partition(squares, -NEIGHBOURS, axis=1)[:, -NEIGHBOURS, None]
        hits = np.flatnonzero(squares >= limit)
        candidates.append((hits // len(block), -squares.ravel()[hits], start + hits % len(block)))
    query_index, square, row = map(np.concatenate, zip(*candidates, strict=True))
    order = np.lexsort((square, query_index))
    return row[order][np.searchsorted(query_index[order], np.arange(len(queries)))[:, None] + np.arange(NEIGHBOURS)]


def search_by_ckdtree(points, queries):
    """Use the fastest build options. The query time is extrapolated from the first 40 queries."""
    build, tree = time_fastest(lambda: cKDTree(points, 64, balanced_tree=False, compact_nodes=False), 1)
    cost, (distances, _) = time_fastest(lambda: tree.query(queries[:40], NEIGHBOURS), 1)
    return build + cost * len(queries) / len(distances), distances


def compare_neighbours(name, points, queries):
    for batch in (queries[:7], queries):
        seconds, (distances, _) = time_fastest(lambda batch=batch: build_and_search(points, batch))
        product, _ = time_fastest(lambda batch=batch: search_by_product(points, batch), 2)
        tree, expected = search_by_ckdtree(points, batch)
        np.testing.assert_allclose(distances[:40], expected, rtol=1e-5)
        print(f"cKDTree: {tree:.1f} s")
        print_ratio(f"neighbours of {len(batch):,} templates, {name}", seconds, "matrix product", product)
    projection = Projection.from_sample(points[:20_000], COMPONENTS)
    build, parts = time_fastest(lambda: build_partitions(points, projection), 1)
    scan, _ = time_fastest(lambda: search_by_product(points, queries[:1]))
    print(f"the index is built in {build:.2f} s")
    for label, samples in (("a template", queries[:30]), ("a random row", points[:30]))[name == "noise" :]:
        runs = [time_fastest(partial(search_partitions, parts, query[None], projection), 1)[0] for query in samples]
        print_ratio(f"neighbours of {label} on the stored index, {name}", np.median(runs), "matrix product", scan)


with make_temp_directory() as directory:
    survey = skysweep.simulate_lightcurves(Path(directory, "sky"), objects=60_000, variables=0.1, oddities=0.002)
    table = skysweep.query(skysweep.compute_features(survey, Path(directory, "features"), set="miner")).iloc[:, 3:]
    templates = simulate_templates(survey, FeatureSet("miner", ("g", "r")), list(table), 1000, 0).values
scaling = Scaling.from_sample(table.to_numpy(float), list(table))
real = scaling.transform_rows(table.to_numpy(float))[rng.integers(len(table), size=ROWS)]
real += 0.05 * rng.standard_normal(real.shape, "f4")
noise = rng.standard_normal(real.shape, "f4")
with threadpool_limits(1):
    for name, points, queries in (
        ("features", real, scaling.transform_rows(templates)),
        ("noise", noise, 1.01 * noise[-1000:]),
    ):
        compare_forests(name, np.ascontiguousarray(points[:, :42]))
        compare_neighbours(name, points, queries)
