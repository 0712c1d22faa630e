"""The passes over stars from which a map of reddening is fitted."""

import numpy as np

from skysweep_kernels.streams.patch_stars import HALF_SIDE, PIXEL, PIXELS, get_pixel
from skysweep_kernels.support.compilation import finite_kernel

MAG_BINS, COLOR_BINS = 24, 160


@finite_kernel
def interpolate_image(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A patch's image at the given positions, linear between the centres of pixels."""
    values = np.empty(len(x), np.float32)
    for star in range(len(x)):
        across = min(max((x[star] + HALF_SIDE) / PIXEL - 0.5, 0.0), PIXELS - 1.001)
        up = min(max((y[star] + HALF_SIDE) / PIXEL - 0.5, 0.0), PIXELS - 1.001)
        column, row = int(across), int(up)
        left = image[column, row] + (up - row) * (image[column, row + 1] - image[column, row])
        right = image[column + 1, row] + (up - row) * (image[column + 1, row + 1] - image[column + 1, row])
        values[star] = left + (across - column) * (right - left)
    return values


@finite_kernel
def find_diagram_cells(mag: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Flat cells of a colour-magnitude diagram, from values already in units of bins."""
    cells = np.empty(len(mag), np.int32)
    for star in range(len(mag)):
        row = int(min(max(mag[star], 0), MAG_BINS - 1))
        cells[star] = row * COLOR_BINS + int(min(max(color[star], 0), COLOR_BINS - 1))
    return cells


@finite_kernel
def sum_by_pixel(x: np.ndarray, y: np.ndarray, cells: np.ndarray, table: np.ndarray) -> np.ndarray:
    image = np.zeros((PIXELS, PIXELS), np.float32)
    for star in range(len(x)):
        image[get_pixel(x[star]), get_pixel(y[star])] += table[cells[star]]
    return image
