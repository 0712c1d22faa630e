"""Sums over one series of finite float32 values, taken in float64 and written so that they vectorize."""

import numpy as np

from skysweep_kernels.support.compilation import finite_kernel


@finite_kernel
def compute_moments(values: np.ndarray) -> tuple[float, float, float, float]:
    """The mean, the standard deviation over n - 1, and the sums of cubed and fourth-power deviations."""
    count, origin = len(values), np.float64(values[0])
    total = 0.0
    for index in range(count):
        total += values[index]
    # Exactly the value itself for a flat series, whose deviation must be 0 and not a rounding error.
    mean = origin if total == origin * count else total / count
    second = third = fourth = 0.0
    for index in range(count):
        deviation = values[index] - mean
        square = deviation * deviation
        second += square
        third += square * deviation
        fourth += square * square
    return mean, np.sqrt(second / max(count - 1, 1)), third, fourth


@finite_kernel
def find_maximum(values: np.ndarray) -> float:
    """Of values that are not negative, whose bits are then in the same order as integers are."""
    bits, max_bits = values.view(np.int32), np.int32(0)
    for index in range(len(bits)):
        max_bits = max(max_bits, bits[index])
    return float(np.int32(max_bits).view(np.float32))


@finite_kernel
def compute_fraction_beyond(values: np.ndarray, centre: float, distance: float) -> float:
    beyond = 0
    for index in range(len(values)):
        beyond += abs(values[index] - centre) > distance
    return beyond / len(values)


@finite_kernel
def sum_squared_steps(values: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values) - 1):
        step = np.float64(values[index + 1] - values[index])
        total += step * step
    return total


@finite_kernel
def compute_cusum_range(values: np.ndarray, mean: float) -> float:
    """The range of the running sum of deviations. That sum ends at 0, so two run inwards from the ends."""
    count = len(values)
    forward = backward = low = high = back_low = back_high = 0.0
    for index in range(count // 2):
        forward += values[index] - mean
        backward += mean - values[np.uint64(count - 1 - index)]
        # Each of these is one instruction, and numba's min and max are not.
        low, high = (low if low < forward else forward), (high if high > forward else forward)
        back_low = back_low if back_low < backward else backward
        back_high = back_high if back_high > backward else backward
    return max(high, back_high) - min(low, back_low)
