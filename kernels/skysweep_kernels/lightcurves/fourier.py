"""Fourier sums of unevenly spaced points, by a non-uniform FFT that is right to about 1e-5.

Frequency number 16 q + r is mode q of lane r. Each point is turned by its lane's own frequency before it is spread
onto the grid, so every step works on whole lanes, and the sums come out in order.

References
----------
Barnett, A. H., Magland, J., & af Klinteberg, L. 2019, SIAM J. Sci. Comput., 41, C479.
"""

import numpy as np

from skysweep_kernels.support.compilation import Integer, kernel
from skysweep_kernels.support.simd import (
    LANE_NUMBERS,
    LANES,
    Lanes,
    allocate_aligned,
    broadcast,
    cos_sin,
    load,
    rotate_complex,
    store,
)

_WIDTH = 6
_DEGREE = 7
_MAX_CELLS = 2**13
_CELL = 2 * LANES  # real parts, then imaginary


def _evaluate_bump(offsets: np.ndarray) -> np.ndarray:
    """The exponential of a semicircle (Barnett, Magland & af Klinteberg 2019)."""
    return np.exp(2.3 * _WIDTH * (np.sqrt(np.maximum(0, 1 - (2 * offsets / _WIDTH) ** 2)) - 1))


def _fit_bump_polynomials() -> np.ndarray:
    """In lane i, the bump at the i-th cell that a point touches, as a polynomial in its position in its cell."""
    positions = np.cos(np.linspace(0, np.pi, 64)) / 2
    offsets = np.arange(LANES) - (_WIDTH - 1) / 2 - positions[:, None]
    return np.ascontiguousarray(np.polyfit(positions, _evaluate_bump(offsets), _DEGREE), np.float32)


def _compute_corrections() -> np.ndarray:
    nodes, weights = np.polynomial.legendre.leggauss(40)
    offsets, modes = nodes * _WIDTH / 2, np.arange(_MAX_CELLS // 4 + 1) / _MAX_CELLS
    transform = np.cos(2 * np.pi * np.outer(modes, offsets)) @ (_evaluate_bump(offsets) * weights * _WIDTH / 2)
    return (1 / transform).astype(np.float32)


_BUMP = _fit_bump_polynomials()
_CORRECTIONS = _compute_corrections()
_TWIDDLES = np.exp(2j * np.pi * np.arange(_MAX_CELLS) / _MAX_CELLS).astype(np.complex64).view(np.float32)
_REVERSED = np.arange(_MAX_CELLS, dtype=np.int32).reshape((2,) * 13).T.flatten()


@kernel
def choose_block_size(points: int, frequencies: int) -> int:
    """Frequencies to sum at once. A small block stays in the cache, but each block spreads every point anew."""
    modes = 4
    while modes * LANES < frequencies and modes < min(max(256, points // 2), _MAX_CELLS // 2):
        modes *= 2
    return modes * LANES


@kernel
def allocate_grid(block: int) -> np.ndarray:
    return allocate_aligned(4 * block + 2 * _WIDTH * _CELL)


@kernel
def _load_cell(grid: np.ndarray, index: Integer) -> tuple[Lanes, Lanes]:
    return load(grid, index), load(grid, index + LANES)


@kernel
def _store_cell(grid: np.ndarray, index: Integer, value: tuple[Lanes, Lanes]) -> None:
    store(grid, index, value[0])
    store(grid, index + LANES, value[1])


@kernel
def _spread_points(grid: np.ndarray, cells: int, turns: np.ndarray, values: np.ndarray, centre: int) -> None:
    grid[: (cells + _WIDTH) * _CELL] = 0
    bumps = (cells + _WIDTH) * _CELL
    for point in range(len(turns)):
        turn = turns[point] - np.floor(turns[point])
        phase = turn * centre
        cosine, sine = cos_sin(load(LANE_NUMBERS, 0) * turn + (phase - np.floor(phase)))
        real, imaginary = cosine * values[point], sine * values[point]
        position = turn * (LANES * cells)
        cell_index = np.int64(position)
        within = broadcast(position - cell_index - 0.5)
        bump = load(_BUMP, 0)
        for power in range(1, _DEGREE + 1):
            bump = bump * within + load(_BUMP, power * LANES)
        store(grid, bumps, bump)
        first = ((cell_index - (_WIDTH // 2 - 1)) & (cells - 1)) * _CELL
        for step in range(_WIDTH):
            weight, index = grid[np.uint64(bumps + step)], first + step * _CELL
            old = _load_cell(grid, index)
            _store_cell(grid, index, (old[0] + real * weight, old[1] + imaginary * weight))
    for wrapped in range(0, _WIDTH * _CELL, LANES):
        store(grid, wrapped, load(grid, wrapped) + load(grid, cells * _CELL + wrapped))


@kernel
def _apply_twiddle(real: Lanes, imaginary: Lanes, twiddle: int) -> tuple[Lanes, Lanes]:
    return rotate_complex(real, imaginary, _TWIDDLES[np.uint64(2 * twiddle)], _TWIDDLES[np.uint64(2 * twiddle + 1)])


@kernel
def _transform_grid(grid: np.ndarray, cells: int) -> None:
    """In place, two halvings at a time, leaving the modes in bit-reversed order."""
    span = cells
    while span >= 4:
        quarter, stride = span // 4 * _CELL, _MAX_CELLS // span
        for start in range(0, cells, span):
            for step in range(span // 4):
                index = (start + step) * _CELL
                a, b = _load_cell(grid, index), _load_cell(grid, index + quarter)
                c, d = _load_cell(grid, index + 2 * quarter), _load_cell(grid, index + 3 * quarter)
                even, odd = (a[0] + c[0], a[1] + c[1]), (b[0] + d[0], b[1] + d[1])
                less, turned = (a[0] - c[0], a[1] - c[1]), (d[1] - b[1], b[0] - d[0])
                _store_cell(grid, index, (even[0] + odd[0], even[1] + odd[1]))
                _store_cell(
                    grid, index + quarter, _apply_twiddle(even[0] - odd[0], even[1] - odd[1], 2 * step * stride)
                )
                _store_cell(
                    grid, index + 2 * quarter, _apply_twiddle(less[0] + turned[0], less[1] + turned[1], step * stride)
                )
                _store_cell(
                    grid,
                    index + 3 * quarter,
                    _apply_twiddle(less[0] - turned[0], less[1] - turned[1], 3 * step * stride),
                )
        span //= 4
    if span == 2:
        for index in range(0, cells * _CELL, 2 * _CELL):
            a, b = _load_cell(grid, index), _load_cell(grid, index + _CELL)
            _store_cell(grid, index, (a[0] + b[0], a[1] + b[1]))
            _store_cell(grid, index + _CELL, (a[0] - b[0], a[1] - b[1]))


@kernel
def compute_fourier_sums(grid: np.ndarray, block: int, turns: np.ndarray, values: np.ndarray, first: int) -> None:
    """Prepare, for `load_sums`, the sums of values * exp(2 pi i k turns) for `block` integers k from `first`."""
    cells = 2 * block // LANES
    _spread_points(grid, cells, turns, values, first + block // 2)
    _transform_grid(grid, cells)


@kernel
def load_sums(grid: np.ndarray, block: int, index: int) -> tuple[Lanes, Lanes]:
    """Real and imaginary parts of the sums from `first + index` on, where `index` is a multiple of LANES."""
    mode, stride = (index - block // 2) // LANES, _MAX_CELLS * LANES // 2 // block
    real, imaginary = _load_cell(grid, _REVERSED[np.uint64(mode * stride & (_MAX_CELLS - 1))] * _CELL)
    correction = _CORRECTIONS[np.uint64(abs(mode) * stride)]
    return real * correction, imaginary * correction
