"""Matching of detected tracks with planted streams."""

import numpy as np

from skysweep.core.spherical_geometry import compute_separation, get_star_vectors
from skysweep.simulation.stars.structures import PlantedStream
from skysweep.store.reader import Store


def matches_planted(positions: np.ndarray, motions: np.ndarray, planted: PlantedStream) -> bool:
    """Return whether at least 40% of a track's nodes match `planted` in position and proper motion."""
    true_positions, true_motions = get_star_vectors(
        planted.evaluate_track(np.linspace(-0.5, 0.5, 200) * planted.length)
    )
    nearest = (positions @ true_positions.T).argmax(axis=1)
    true_motions = true_motions[nearest]
    near = compute_separation(positions, true_positions[nearest]) < 0.4 + 1.5 * planted.width
    comoving = np.linalg.norm(motions - true_motions, axis=1) < 0.8 + 0.05 * np.linalg.norm(true_motions, axis=1)
    return bool((near & comoving).mean() >= 0.4)


def find_matching_ranks(result: Store, planted: PlantedStream) -> list[int]:
    """Return the ranks of the streams in `result` that match `planted`."""
    return [
        int(track["rank"].iloc[0])
        for _, track in result.table("tracks").to_pandas().groupby("rank")
        if matches_planted(*get_star_vectors(track), planted)
    ]
