"""Seeds: for each proper motion, the straight segments whose votes most exceed the background's."""

import numpy as np

from skysweep_kernels.streams.hough import compute_line_sums, join_strips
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

# Lines are two pixels wide, on images of 0.25, 0.5, 1 and 2 degree pixels.
LEVELS = 4
# Each image is cut in four strips. A segment spans one of the middle two, or two that adjoin.
SEGMENTS = np.array([(1, 1), (2, 1), (0, 2), (1, 2), (2, 2)])
# Segments further than this from the centre, in degrees, are left to the neighbouring patch.
_MAX_OFFSET = 10.0
_PAD = 8
_SURROUNDINGS = 4.0
# With fewer votes than this in a patch, even a line a degree wide is nearly empty, and thinner ones add nothing.
_SPARSE = 500

SEED_FIELDS = ("significance", "cell", "level", "x0", "y0", "x1", "y1")


def build_smoothing_matrix() -> np.ndarray:
    centres = np.arange(COARSE) * 2 * HALF_SIDE / COARSE
    return np.exp(-0.5 * (np.subtract.outer(centres, centres) / _SURROUNDINGS) ** 2).astype(np.float32)


@finite_kernel
def _allocate_pyramid() -> list[np.ndarray]:
    return [np.zeros((PIXELS >> level, (PIXELS >> level) + 2 * _PAD), np.float32) for level in range(LEVELS)]


@finite_kernel
def _transpose_image(image: np.ndarray, out: np.ndarray) -> None:
    size = image.shape[0]
    for x in range(size):
        row = out[x, _PAD:]
        for y in range(size):
            row[y] = image[y, x + _PAD]


@finite_kernel
def _sum_segment(strips: np.ndarray, segment: int, size: int, joined: np.ndarray) -> tuple[np.ndarray, int]:
    """The line sums of one segment, and its length in pixels."""
    strip, count = SEGMENTS[segment]
    length, height = size // 4, size + 2 * _PAD
    if count == 1:
        return strips[strip * (2 * length - 1) * height :], length
    join_strips(joined, 0, strips, strip, length, height)
    return joined, 2 * length


@finite_kernel
def _get_line_window(level: int, rise: int) -> tuple[int, int]:
    """The first starting pixel, and the number, of the lines whose middles are within _MAX_OFFSET."""
    size = PIXELS >> level
    half = int(_MAX_OFFSET / PIXEL) >> level
    first = max(0, size // 2 + _PAD - half - 1 - rise // 2)
    return first, min(2 * half, size + 2 * _PAD - 1 - first)


@finite_kernel
def _compute_inverse_spreads(exposure: np.ndarray) -> list[np.ndarray]:
    """1 / sqrt(the background's fraction of votes) for every line, in the order that `find_seeds` meets them."""
    pyramid, transposed = _allocate_pyramid(), _allocate_pyramid()
    for x in range(PIXELS):
        for y in range(PIXELS):
            pyramid[0][x, y + _PAD] = exposure[x * PIXELS + y]
    work = np.empty((3, 2 * pyramid[0].size), np.float32)
    tables = []
    for level in range(LEVELS):
        if level:
            downsample_image(pyramid[level - 1], pyramid[level], _PAD, _PAD)
        _transpose_image(pyramid[level], transposed[level])
        size, height = pyramid[level].shape
        for steep in range(2):
            strips = compute_line_sums(transposed[level] if steep else pyramid[level], size // 4, work)
            for segment in range(len(SEGMENTS)):
                sums, length = _sum_segment(strips, segment, size, work[2])
                table = np.zeros((2 * length - 1, _get_line_window(level, 0)[1]), np.float32)
                for row in range(len(table)):
                    first, count = _get_line_window(level, row - length + 1)
                    for step in range(count):
                        offset = row * height + first + step
                        table[row, step] = sums[offset] + sums[offset + 1]
                # A line that only clips the footprint must not win on one star.
                floor = 0.3 * table.max() + 1e-12
                for row in range(len(table)):
                    for step in range(table.shape[1]):
                        table[row, step] = 1 / np.sqrt(max(table[row, step], floor))
                tables.append(table)
    return tables


@finite_kernel
def _find_best_line(sums: np.ndarray, table: np.ndarray, level: int, length: int, height: int) -> tuple[int, int]:
    """The row and the step in the table of the line with the most excess for its spread."""
    best, best_row = np.float32(0), 0
    flat = table.reshape(table.size)
    for row in range(2 * length - 1):
        first, count = _get_line_window(level, row - length + 1)
        offset, entry = np.uint64(row * height + first), np.uint64(row * table.shape[1])
        # Counting vectorizes where taking a maximum does not.
        better = np.int32(0)
        for line in range(np.uint64(count)):
            better += np.int32((sums[offset + line] + sums[offset + line + np.uint64(1)]) * flat[entry + line] > best)
        if better:
            best_row = row
            for line in range(np.uint64(count)):
                best = max(best, (sums[offset + line] + sums[offset + line + np.uint64(1)]) * flat[entry + line])
    first, count = _get_line_window(level, best_row - length + 1)
    start = best_row * height + first
    best, best_step = np.float32(0), 0
    for step in range(count):
        value = (sums[start + step] + sums[start + step + 1]) * table[best_row, step]
        if value > best:
            best, best_step = value, step
    return best_row, best_step


@finite_kernel
def _write_excess_image(image: np.ndarray, expected: np.ndarray, ratio: np.ndarray, out: np.ndarray) -> None:
    """Votes less the local background, scaled so that their variance follows the exposure."""
    step = PIXELS // COARSE
    level, scale = np.empty(PIXELS, np.float32), np.empty(PIXELS, np.float32)
    for x in range(PIXELS):
        if x % step == 0:
            for y in range(PIXELS):
                level[y] = ratio[x // step, y // step]
                scale[y] = 1 / np.sqrt(level[y])
        row, start = out[x, _PAD:], np.uint64(x * PIXELS)
        for pixel in range(np.uint64(PIXELS)):
            row[pixel] = (image[start + pixel] - level[pixel] * expected[start + pixel]) * scale[pixel]


@finite_kernel
def find_seeds(voters: Voters, exposure: np.ndarray, cells: np.ndarray, smoothing: np.ndarray) -> np.ndarray:
    """Find the best line of each width, segment and steepness at each trial motion.

    Parameters
    ----------
    voters : Voters
        The patch's stars.
    exposure : float32 array
        A flat image that sums to 1.
    cells : float32 array (motions, 3)
        The trial motions u and v, and the radius of a vote, in mas/yr.
    smoothing : float32 array
        The result of `build_smoothing_matrix`.

    Returns
    -------
    float32 array (seeds, len(SEED_FIELDS))
        Coordinates are degrees in the patch's gnomonic plane.
    """
    tables = _compute_inverse_spreads(exposure)
    pyramid, transposed = _allocate_pyramid(), _allocate_pyramid()
    work = np.empty((3, 2 * pyramid[0].size), np.float32)
    image, expected = np.empty(PIXELS * PIXELS, np.float32), np.empty(PIXELS * PIXELS, np.float32)
    totals = np.empty(len(voters.fractions), np.float32)
    seeds = np.empty((len(cells) * len(tables), len(SEED_FIELDS)), np.float32)
    seed_count = 0
    for cell in range(len(cells)):
        vote = cast_votes(voters, cells[cell, 0], cells[cell, 1], cells[cell, 2], image, totals)
        total = totals.sum()
        if vote == 0 or total < 5 * vote:
            continue
        predict_votes(voters.fractions, totals, expected)
        _write_excess_image(image, expected, compute_local_ratio(image, expected, smoothing, 20 * vote), pyramid[0])
        for level in range(LEVELS):
            if level:
                downsample_image(pyramid[level - 1], pyramid[level], _PAD, _PAD)
            elif total < _SPARSE * vote:
                continue
            _transpose_image(pyramid[level], transposed[level])
            size, height = pyramid[level].shape
            pixel = PIXEL * (1 << level)
            for steep in range(2):
                strips = compute_line_sums(transposed[level] if steep else pyramid[level], size // 4, work)
                # One strip is too short for the widest lines.
                for segment in range(0 if level < LEVELS - 1 else 2, len(SEGMENTS)):
                    table = tables[(2 * level + steep) * len(SEGMENTS) + segment]
                    sums, length = _sum_segment(strips, segment, size, work[2])
                    row, step = _find_best_line(sums, table, level, length, height)
                    rise = row - length + 1
                    start = _get_line_window(level, rise)[0] + step
                    excess = sums[row * height + start] + sums[row * height + start + 1]
                    seed = seeds[seed_count]
                    seed[0] = compute_deviance(excess / vote, total / vote / table[row, step] ** 2)
                    seed[1], seed[2] = cell, level
                    seed[3 + steep] = (SEGMENTS[segment, 0] * size // 4 + 0.5) * pixel - HALF_SIDE
                    seed[4 - steep] = (start + 1 - _PAD) * pixel - HALF_SIDE
                    seed[5 + steep] = seed[3 + steep] + (length - 1) * pixel
                    seed[6 - steep] = seed[4 - steep] + rise * pixel
                    seed_count += 1
    return seeds[:seed_count]


@finite_kernel
def select_distinct_seeds(seeds: np.ndarray, cells: np.ndarray, max_count: int) -> np.ndarray:
    """Of seeds in falling order, the first `max_count` rows that no better seed already stands for."""
    selected = np.empty(max_count, np.int64)
    count = 0
    for row in range(len(seeds)):
        seed, cell = seeds[row], cells[int(seeds[row, 1])]
        repeated = False
        for earlier in range(count):
            other = seeds[selected[earlier]]
            other_cell = cells[int(other[1])]
            if np.hypot(cell[0] - other_cell[0], cell[1] - other_cell[1]) > 0.4 * cell[2]:
                continue
            dx, dy = other[5] - other[3], other[6] - other[4]
            length = np.hypot(dx, dy)
            first = ((seed[4] - other[4]) * dx - (seed[3] - other[3]) * dy) / length
            second = ((seed[6] - other[4]) * dx - (seed[5] - other[3]) * dy) / length
            along = (
                (seed[3] + seed[5] - other[3] - other[5]) * dx + (seed[4] + seed[6] - other[4] - other[6]) * dy
            ) / 2
            tolerance = 2 * PIXEL * 2 ** min(seed[2], other[2])
            if max(abs(first), abs(second)) < tolerance and abs(along) < 0.7 * length**2:
                repeated = True
                break
        if not repeated:
            selected[count] = row
            count += 1
            if count == max_count:
                break
    return selected[:count]
