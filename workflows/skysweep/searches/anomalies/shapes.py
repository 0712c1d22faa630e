"""Lines and clumps among the stars that are outliers in one exposure.

A shape's significance is the number like it expected by chance in the whole sweep, if every monitored star is an
outlier at the survey's mean rate. Counting the monitored stars in a shape, not its area, allows for crowding and edges.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc

from skysweep_kernels.streams.hough import hough_transform

MIN_MEMBERS = 3
MAX_FALSE_SHAPES = 0.1
_CELLS = 64
_MAX_HOUGH_PEAKS = 3
_MAX_LINE_POINTS = 60
# A line's minimum length over its width, and its minimum width in degrees, which is the astrometric accuracy.
_MIN_ASPECT_RATIO = 10
_MIN_WIDTH = 0.5 / 3600


@dataclass(frozen=True)
class Shape:
    kind: str
    members: np.ndarray
    log_chance: float  # the log of the number expected


@dataclass(frozen=True)
class Background:
    monitored: np.ndarray  # tangent-plane positions of all the stars searched, in degrees
    rate: float  # fraction of points that are outliers
    exposures: int  # number searched in the sweep


def find_shapes(positions: np.ndarray, background: Background) -> list[Shape]:
    """Return the significant shapes, found greedily: each is the most significant among the remaining `positions`."""
    shapes, remaining = [], np.arange(len(positions))
    while len(remaining) >= MIN_MEMBERS:
        best = min(
            [_find_best_clump(positions[remaining], background), *_find_lines(positions[remaining], background)],
            key=lambda s: s.log_chance,
        )
        if best.log_chance > np.log(MAX_FALSE_SHAPES):
            break
        shapes.append(Shape(best.kind, remaining[best.members], best.log_chance))
        remaining = np.delete(remaining, best.members)
    return shapes


def _select_best_shape(
    kind: str, distances: np.ndarray, monitored: np.ndarray, anchor_count: int, trials: float, rate: float
) -> Shape:
    """Return the most significant set of the 3, 4, ... smallest `distances`. `anchor_count` points define the shape."""
    order = np.argsort(distances, kind="stable")
    counts = np.arange(1, len(distances) + 1)
    within = np.searchsorted(
        np.sort(monitored[monitored <= distances[order[-1]] * 1.001]), distances[order] * 1.001, "right"
    )
    expected, extra = rate * np.maximum(within - anchor_count + 1, 1), np.maximum(counts - anchor_count, 1)
    tail = gammainc(extra, expected)
    # Where that underflows, its leading term still orders the shapes.
    log_chance = np.where(
        tail > 1e-250, np.log(np.maximum(tail, 1e-250)), extra * (np.log(expected / extra) + 1) - expected
    )
    # Each member adds a penalty of 1, since it would be classified as an artefact.
    best = MIN_MEMBERS - 1 + int(np.argmin((log_chance + counts)[MIN_MEMBERS - 1 :]))
    return Shape(kind, order[: best + 1], float(log_chance[best] + np.log(trials)))


def _find_best_clump(positions: np.ndarray, background: Background) -> Shape:
    from scipy.spatial import cKDTree

    spacing = cKDTree(positions).query(positions, MIN_MEMBERS)[0][:, -1]
    best = None
    for centre in positions[np.argsort(spacing, kind="stable")[:3]]:
        for _ in range(2):
            distances, monitored = (np.hypot(*(points - centre).T) for points in (positions, background.monitored))
            shape = _select_best_shape(
                "clump", distances, monitored, 1, 2 * len(positions) * background.exposures, background.rate
            )
            best = shape if best is None or shape.log_chance < best.log_chance else best
            centre = positions[shape.members].mean(axis=0)
    assert best
    return best


def _find_lines(positions: np.ndarray, background: Background) -> list[Shape]:
    shapes, trials = [], len(positions) * (len(positions) - 1) / 2 * background.exposures
    for origin, normal in (
        line for near in _find_hough_lines(positions) for line in _fit_robust_lines(positions[near[:_MAX_LINE_POINTS]])
    ):
        for _ in range(2):
            distances, monitored = (
                np.abs((points - origin) @ normal) + _MIN_WIDTH for points in (positions, background.monitored)
            )
            shape = _select_best_shape("line", distances, monitored, 2, trials, background.rate)
            origin = positions[shape.members].mean(axis=0)
            _, (length, width), (_, normal) = np.linalg.svd(positions[shape.members] - origin, full_matrices=False)
            if length > _MIN_ASPECT_RATIO * width:
                shapes.append(shape)
    return shapes


def _fit_robust_lines(points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the lines through two `points` that minimize the median, the 75th percentile and the maximum offset."""
    first, second = np.triu_indices(len(points), 1)
    steps = points[second] - points[first]
    normals = steps[:, ::-1] * [1, -1] / np.maximum(np.hypot(*steps.T), 1e-12)[:, None]
    offsets = np.sort(np.abs(points @ normals.T - (points[first] * normals).sum(axis=1)), axis=0)
    ranks = np.maximum(np.array([0.5, 0.75, 1]) * (len(points) - 1), MIN_MEMBERS - 1).astype(int)
    pairs = np.unique(np.argmin(offsets[ranks] + 1e9 * ~normals.any(axis=1), axis=1))
    return [(points[first[pair]], normals[pair]) for pair in pairs]


def _find_hough_lines(positions: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the `positions` near each of the highest Hough peaks."""
    low = positions.min(axis=0)
    cells = (positions - low) * ((_CELLS - 1) / max(np.ptp(positions, axis=0).max(), 1e-12))
    lines = []
    for x, y in (cells.T, cells.T[::-1]):
        # Padded for the lines that enter from the side. A point fills three cells, to allow for discretization.
        image = np.zeros((_CELLS, 3 * _CELLS), np.float32)
        for shift in (-1, 0, 1):
            np.add.at(image, (x.round().astype(int), y.round().astype(int) + _CELLS + shift), 1 - 0.1 * abs(shift))
        sums, unused = hough_transform(image, _CELLS)[0], np.ones(len(x), bool)
        for _ in range(_MAX_HOUGH_PEAKS):
            rise, start = np.unravel_index(np.argmax(sums), sums.shape)
            near = np.abs(start - _CELLS + (rise - _CELLS + 1) * x / (_CELLS - 1) - y) < 2.5
            if sums[rise, start] < 0.85 * MIN_MEMBERS:
                break
            if near.sum() >= MIN_MEMBERS and (near & unused).any():
                lines.append(np.flatnonzero(near))
            unused &= ~near
            sums[max(rise - 8, 0) : rise + 9, max(start - 6, 0) : start + 7] = 0
    return lines
