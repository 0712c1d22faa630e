"""Compact overdensities at one proper motion: the first sign of a cluster or a dwarf galaxy."""

import numpy as np

from skysweep_kernels.streams.patch_stars import HALF_SIDE, PIXEL, PIXELS
from skysweep_kernels.streams.votes import (
    COARSE,
    Voters,
    cast_votes,
    compute_deviance,
    compute_local_ratio,
    downsample_image,
    predict_votes,
)
from skysweep_kernels.support.compilation import finite_kernel

BLOB_FIELDS = ("significance", "cell", "size", "x", "y")
_LEVELS = 3
_MAX_PER_CELL = 12


@finite_kernel
def find_blobs(voters: Voters, cells: np.ndarray, smoothing: np.ndarray, threshold: float) -> np.ndarray:
    """Find the boxes of 0.5, 1 and 2 degrees whose votes exceed the background's.

    Parameters
    ----------
    voters : Voters
        The patch's stars.
    cells : float32 array (motions, 3)
        The trial motions u and v, and the radius of a vote, in mas/yr.
    smoothing : float32 array
        The result of `build_smoothing_matrix`.
    threshold : float
        The minimum log likelihood ratio.

    Returns
    -------
    float32 array (slots, len(BLOB_FIELDS))
        Sizes and coordinates are in degrees. Unused slots are 0.
    """
    images = [np.empty((PIXELS >> level, PIXELS >> level), np.float32) for level in range(_LEVELS)]
    expected = [np.empty((PIXELS >> level, PIXELS >> level), np.float32) for level in range(_LEVELS)]
    image, predicted = images[0].reshape(PIXELS * PIXELS), expected[0].reshape(PIXELS * PIXELS)
    totals = np.empty(len(voters.fractions), np.float32)
    blobs = np.zeros((len(cells), _MAX_PER_CELL, len(BLOB_FIELDS)), np.float32)
    for cell in range(len(cells)):
        vote = cast_votes(voters, cells[cell, 0], cells[cell, 1], cells[cell, 2], image, totals)
        if vote == 0 or totals.sum() < 8 * vote:
            continue
        predict_votes(voters.fractions, totals, predicted)
        ratio = compute_local_ratio(image, predicted, smoothing, 20 * vote)
        for level in range(_LEVELS):
            if level:
                downsample_image(images[level - 1], images[level], 0, 0)
                downsample_image(expected[level - 1], expected[level], 0, 0)
            observed, mean, size = images[level], expected[level], PIXELS >> level
            for x in range(size - 1):
                for y in range(size - 1):
                    total = observed[x, y] + observed[x, y + 1] + observed[x + 1, y] + observed[x + 1, y + 1]
                    if total < 6 * vote:
                        continue
                    background = mean[x, y] + mean[x, y + 1] + mean[x + 1, y] + mean[x + 1, y + 1]
                    background = background * ratio[x * COARSE // size, y * COARSE // size] + 0.1 * vote
                    excess = total - 1.2 * background
                    if excess > 0 and excess**2 > 2 * threshold * background * vote:
                        significance = compute_deviance(excess / vote, background / vote)
                        if significance > threshold:
                            pixel = PIXEL * (1 << level)
                            centre = (x + 1) * pixel - HALF_SIDE, (y + 1) * pixel - HALF_SIDE
                            _insert_blob(blobs[cell], significance, cell, 2 * pixel, centre[0], centre[1])
    return blobs.reshape(len(cells) * _MAX_PER_CELL, len(BLOB_FIELDS))


@finite_kernel
def _insert_blob(blobs: np.ndarray, significance: float, cell: int, size: float, x: float, y: float) -> None:
    """Replace the blob that overlaps this one, or else the weakest, if this one is better."""
    slot = 0
    for row in range(len(blobs)):
        if blobs[row, 0] > 0 and max(abs(blobs[row, 3] - x), abs(blobs[row, 4] - y)) < max(size, blobs[row, 2]):
            slot = row
            break
        if blobs[row, 0] < blobs[slot, 0]:
            slot = row
    if significance > blobs[slot, 0]:
        blobs[slot, 0], blobs[slot, 1], blobs[slot, 2], blobs[slot, 3], blobs[slot, 4] = (
            significance,
            cell,
            size,
            x,
            y,
        )
