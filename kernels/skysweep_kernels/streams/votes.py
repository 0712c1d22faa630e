"""For one proper motion, an image of the stars' votes for it, and the image that the background predicts."""

from typing import NamedTuple

import numpy as np

from skysweep_kernels.streams.patch_stars import BLOCKS, PIXELS, get_motion_bin, get_motion_rows
from skysweep_kernels.support.compilation import finite_kernel

COARSE = 16


class Voters(NamedTuple):
    """Stars in the order of their patch's index. A vote falls from `height` to zero at 1 / sqrt(`sharpness`)."""

    u: np.ndarray
    v: np.ndarray
    height: np.ndarray
    sharpness: np.ndarray
    pixel: np.ndarray  # uint16: x * PIXELS + y
    group: np.ndarray
    starts: np.ndarray
    fractions: np.ndarray  # [group, pixel]: the fraction of a group's votes that the background puts in a pixel


@finite_kernel
def cast_votes(voters: Voters, u: float, v: float, radius: float, image: np.ndarray, totals: np.ndarray) -> float:
    """Fill the flat `image` and each group's total. Return the size of a typical vote, or 0 for none."""
    image[:] = 0
    totals[:] = 0
    squares = np.float32(0)
    u32, v32, one, zero = np.float32(u), np.float32(v), np.float32(1), np.float32(0)
    first_u, last_u, first_v, last_v = (
        get_motion_bin(u - radius),
        get_motion_bin(u + radius),
        get_motion_bin(v - radius),
        get_motion_bin(v + radius),
    )
    us, vs, heights, sharpness = voters.u, voters.v, voters.height, voters.sharpness
    pixels, groups, starts = voters.pixel, voters.group, voters.starts
    votes = np.empty(1024, np.float32)
    hits = np.empty(1024, np.uint32)
    for block in range(BLOCKS * BLOCKS):
        for u_bin in range(first_u, last_u + 1):
            begin, end = get_motion_rows(starts, block, u_bin, first_v, last_v)
            for batch in range(begin, end, 1024):
                first, count = np.uint64(batch), np.uint64(min(1024, end - batch))
                # Three plain loops beat one with a branch that cannot be predicted.
                for step in range(count):
                    du, dv = us[first + step] - u32, vs[first + step] - v32
                    nearness = max(zero, one - (du * du + dv * dv) * sharpness[first + step])
                    votes[step] = heights[first + step] * nearness * nearness
                hit_count = np.uint64(0)
                for step in range(count):
                    hits[hit_count] = step
                    hit_count += np.uint64(votes[step] > zero)
                for hit in range(hit_count):
                    vote, star = votes[hits[hit]], first + hits[hit]
                    image[pixels[star]] += vote
                    totals[groups[star]] += vote
                    squares += vote * vote
    return squares / totals.sum() if squares > 0 else 0.0


@finite_kernel
def predict_votes(fractions: np.ndarray, totals: np.ndarray, expected: np.ndarray) -> None:
    expected[:] = 0
    for group in range(len(totals)):
        total, pixel_fractions = totals[group], fractions[group]
        if total > 0:
            for pixel in range(len(expected)):
                expected[pixel] += total * pixel_fractions[pixel]


@finite_kernel
def compute_local_ratio(image: np.ndarray, expected: np.ndarray, smoothing: np.ndarray, prior: float) -> np.ndarray:
    """Votes over expected votes, smoothed on a coarse grid and drawn toward 1 by `prior` votes."""
    observed, predicted = _smooth_coarsely(image, smoothing), _smooth_coarsely(expected, smoothing)
    for x in range(COARSE):
        for y in range(COARSE):
            observed[x, y] = (observed[x, y] + prior) / (predicted[x, y] + prior)
    return observed


@finite_kernel
def _smooth_coarsely(image: np.ndarray, smoothing: np.ndarray) -> np.ndarray:
    step = PIXELS // COARSE
    rows = np.zeros((COARSE, PIXELS), np.float32)
    for x in range(PIXELS):
        row, start = rows[x // step], np.uint64(x * PIXELS)
        for y in range(np.uint64(PIXELS)):
            row[y] += image[start + y]
    coarse = np.zeros((COARSE, COARSE), np.float32)
    for x in range(COARSE):
        for y in range(PIXELS):
            coarse[x, y // step] += rows[x, y]
    # Each pass smooths one axis and transposes.
    for _ in range(2):
        transposed = np.zeros((COARSE, COARSE), np.float32)
        for y in range(COARSE):
            for x in range(COARSE):
                total = np.float32(0)
                for other in range(COARSE):
                    total += smoothing[y, other] * coarse[x, other]
                transposed[y, x] = total
        coarse = transposed
    return coarse


@finite_kernel
def downsample_image(image: np.ndarray, out: np.ndarray, pad: int, out_pad: int) -> None:
    """Sum 2 x 2 pixels. Rows of either image carry padding at both ends."""
    size = out.shape[0]
    for x in range(size):
        one, two, row = image[2 * x, pad:], image[2 * x + 1, pad:], out[x, out_pad:]
        for y in range(size):
            row[y] = one[2 * y] + one[2 * y + 1] + two[2 * y] + two[2 * y + 1]


@finite_kernel
def compute_deviance(excess: float, expected: float) -> float:
    """The log likelihood ratio of a Poisson count that exceeds its mean."""
    return (excess + expected) * np.log1p(excess / expected) - excess if excess > 0 else 0.0
