"""Time windows that users mark as transits: their agreement, and the choice of the next star to tag."""

from collections.abc import Collection, Mapping
from itertools import combinations

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.labels.records import Windows
from skysweep.store.reader import Store
from skysweep.store.schema import find_run_starts

MAX_WINDOWS = 10_000


def normalize_windows(windows: object) -> Windows:
    """Validate and sort `windows`, and merge those that overlap."""
    try:
        spans = np.array(windows, float).reshape(len(windows), 2)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise SkysweepError("Windows are pairs of times.") from None
    if len(spans) > MAX_WINDOWS or not (np.isfinite(spans).all() and (spans[:, 0] < spans[:, 1]).all()):
        raise SkysweepError(f"A window must end after it starts, and a star takes up to {MAX_WINDOWS:,}.")
    return find_covered_intervals([spans.tolist()], 1)


def find_covered_intervals(sets: Collection[Windows], min_count: int) -> Windows:
    """Return the intervals that at least `min_count` windows cover."""
    times = np.array([time for windows in sets for window in windows for time in window], float)
    edges, edge_indices = np.unique(times, return_inverse=True)
    depth = np.cumsum(np.bincount(edge_indices, np.resize([1, -1], len(times))))
    return edges[np.diff(depth >= min_count, prepend=False)].reshape(-1, 2).tolist()


def compute_overlap(first: Windows, second: Windows) -> float:
    """Return the intersection over union, or 1 if both are empty."""
    union, intersection = (
        sum(end - start for start, end in find_covered_intervals([first, second], min_count)) for min_count in (1, 2)
    )
    return intersection / union if union else 1.0


def compute_agreement(tagged: Collection[Windows], model: Windows) -> float:
    """Return the mean pairwise overlap of the taggers, or a single tagger's overlap with `model`."""
    return float(
        np.mean([compute_overlap(*pair) for pair in combinations([*tagged, *[model] * (len(tagged) == 1)], 2)])
    )


def compute_consensus(tagged: Collection[Windows]) -> Windows:
    """Return the intervals that more than half of the taggers marked."""
    return find_covered_intervals(tagged, len(tagged) // 2 + 1)


def choose_next_star(stars: np.ndarray, arms: Mapping[int, tuple[int, float]], rng: np.random.Generator) -> int:
    """Choose by Thompson sampling, with disagreement as the reward. `arms` maps a star to (taggers, agreement)."""
    taggers, agreed = np.zeros((2, len(stars)))
    tagged = np.flatnonzero(np.isin(stars, list(arms)))
    taggers[tagged], agreed[tagged] = np.reshape([arms[star] for star in stars[tagged].tolist()], (-1, 2)).T
    return int(stars[rng.beta(1 + taggers * (1 - agreed), 1 + taggers * agreed).argmax()])


class ModelWindows:
    """The transit-like dips of a transit search, by star."""

    def __init__(self, result: Store) -> None:
        result.require_kind("transits")
        self._table = result.table("windows")
        ids = self._table.read(["object_id"])["object_id"]
        edges = np.r_[find_run_starts(ids), len(ids)].tolist()
        self._ranges = {str(ids[edges[index]]): edges[index : index + 2] for index in range(len(edges) - 1)}

    def read_star_ids(self) -> set[int | str]:
        dips = self._table.read(["object_id", "transit_like"])
        return set(dips["object_id"][dips["transit_like"]].tolist())

    def read_windows(self, name: str) -> Windows:
        dips = self._table.read(["start", "end", "transit_like"], np.array([self._ranges.get(name, [0, 0])]))
        return find_covered_intervals([np.c_[dips["start"], dips["end"]][dips["transit_like"]].tolist()], 1)
