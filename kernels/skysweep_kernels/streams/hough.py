"""The Hough transform of an image, by the recursive sums of Brady (1998) and Goetz & Druckmueller (1996).

An image is indexed [x, y]. Its columns are cut into strips of a power-of-two length, and the result holds,
for each strip, the sum along every digital line that rises by less than that length:

    sums[strip, rise + length - 1, y]    the line from (strip's first x, y) to (its last x, y + rise)

Steeper lines come from the transposed image. The cost is N^2 log N, whatever the number of points.
"""

import numpy as np

from skysweep_kernels.support.compilation import finite_kernel


@finite_kernel
def add_shifted(
    out: np.ndarray, offset: int, source: np.ndarray, left: int, right: int, shift: int, height: int
) -> None:
    """out[offset + y] = source[left + y] + source[right + y + shift], the latter zero off the image."""
    first, last = min(height, max(0, -shift)), max(0, min(height, height - shift))
    for y in range(first):
        out[offset + y] = source[left + y]
    # Unsigned indices cannot wrap around, which lets the loop vectorize.
    target, one, two = np.uint64(offset + first), np.uint64(left + first), np.uint64(right + first + shift)
    for step in range(np.uint64(max(0, last - first))):
        out[target + step] = source[one + step] + source[two + step]
    for y in range(max(first, last), height):
        out[offset + y] = source[left + y]


@finite_kernel
def join_strips(out: np.ndarray, offset: int, source: np.ndarray, strip: int, length: int, height: int) -> None:
    """Write at `out[offset:]` the sums across strips `strip` and `strip + 1`, each of the given length."""
    rises = 2 * length - 1
    for rise in range(-rises, rises + 1):
        half = abs(rise) // 2 * (1 if rise > 0 else -1)
        left = (strip * rises + half + length - 1) * height
        add_shifted(out, offset + (rise + rises) * height, source, left, left + rises * height, rise - half, height)


@finite_kernel
def compute_line_sums(image: np.ndarray, length: int, work: np.ndarray) -> np.ndarray:
    """The transform as a flat view into `work`, which has the shape (2, 2 * image.size)."""
    width, height = image.shape
    source = image.reshape(image.size)
    reached, side = 1, 0
    while reached < length:
        out = work[side]
        for strip in range(width // (2 * reached)):
            join_strips(out, strip * (4 * reached - 1) * height, source, 2 * strip, reached, height)
        source, reached, side = out, 2 * reached, 1 - side
    return source[: width // length * (2 * length - 1) * height]


def hough_transform(image: np.ndarray, length: int) -> np.ndarray:
    """Sums along lines, indexed [strip, rise + length - 1, y]."""
    if length & (length - 1) or image.shape[0] % length:
        raise ValueError("length must be a power of two that divides the image's width")
    image = np.ascontiguousarray(image, np.float32)
    sums = compute_line_sums(image, length, np.empty((2, 2 * image.size), np.float32))
    return sums.reshape(-1, 2 * length - 1, image.shape[1])
