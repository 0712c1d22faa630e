import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep_kernels.streams.hough import hough_transform


def trace_digital_line(rise, length):
    """Return the y of each column, by direct recursion."""
    if length == 1:
        return [0]
    half = trace_digital_line(int(rise / 2), length // 2)
    return half + [y + rise - int(rise / 2) for y in half]


@given(st.sampled_from([1, 2, 4, 8]), st.integers(1, 3), st.integers(1, 20), st.integers(0, 99))
def test_sums_equal_those_along_each_line(length, strips, height, seed):
    image = np.random.default_rng(seed).random((length * strips, height))
    sums = hough_transform(image, length)
    for strip, row, y in np.ndindex(sums.shape):
        line = enumerate(trace_digital_line(row - length + 1, length))
        expected = sum(image[strip * length + x, y + step] for x, step in line if 0 <= y + step < height)
        assert sums[strip, row, y] == pytest.approx(expected, rel=1e-5)


def test_a_straight_line_in_noise_is_the_peak():
    image = np.random.default_rng(0).poisson(0.3, (64, 80)).astype(float)
    image[np.arange(64), np.rint(50 - 23 * np.arange(64) / 63).astype(int)] += 1
    _, row, y = np.unravel_index(hough_transform(image, 64).argmax(), (1, 127, 80))
    assert abs(row - 63 + 23) <= 1
    assert abs(y - 50) <= 1


def test_length_must_divide_the_image():
    with pytest.raises(ValueError, match="power of two"):
        hough_transform(np.zeros((12, 4)), 8)
