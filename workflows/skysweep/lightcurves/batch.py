"""A batch of light curves, in magnitudes or in flux as each kernel needs them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skysweep.store.schema import expand_ranges

POGSON = 2.5 / np.log(10)
NANOJANSKY_ZERO_POINT = 31.4
# For flux in an unknown unit.
DEFAULT_ZERO_POINT = 25.0


@dataclass(frozen=True)
class Curves:
    """Each object has one curve per band, which may be empty. Curve c is points edges[c] to edges[c + 1], by time."""

    bands: tuple[str, ...]
    edges: np.ndarray
    time: np.ndarray
    value: np.ndarray
    error: np.ndarray
    is_flux: bool = False
    zero_point: float = NANOJANSKY_ZERO_POINT
    centroids: np.ndarray | None = None  # x and y, as two rows
    limits: "Curves | None" = None  # the same objects' non-detections, as magnitudes without errors

    def __len__(self) -> int:
        return (len(self.edges) - 1) // len(self.bands)

    @property
    def counts(self) -> np.ndarray:
        """Points by object and band."""
        return np.diff(self.edges).reshape(-1, len(self.bands))

    @cached_property
    def curve_of_point(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    def take(self, objects: np.ndarray, bands: tuple[str, ...] | None = None) -> "Curves":
        """Return the objects at the indices `objects`, in `bands` if given. A band not in `self.bands` is empty."""
        bands = bands or self.bands
        is_present = np.array([band in self.bands for band in bands])
        band_indices = np.array([self.bands.index(band) if band in self.bands else 0 for band in bands])
        curves = objects[:, None] * len(self.bands) + band_indices
        counts = (np.diff(self.edges)[curves] * is_present).ravel()
        points = expand_ranges(self.edges[curves.ravel()], counts)
        time, value, error = (values[points] for values in (self.time, self.value, self.error))
        centroids = None if self.centroids is None else self.centroids[:, points]
        limits = None if self.limits is None else self.limits.take(objects, bands)
        edges = np.r_[0, np.cumsum(counts)]
        return Curves(bands, edges, time, value, error, self.is_flux, self.zero_point, centroids, limits)

    def _compute_curve_means(self, values: np.ndarray) -> np.ndarray:
        """At each point, the mean of its curve's values that are not NaN."""
        is_valid, curves = ~np.isnan(values), len(self.edges) - 1
        totals = np.bincount(self.curve_of_point[is_valid], values[is_valid], curves)
        counts = np.bincount(self.curve_of_point[is_valid], minlength=curves)
        return (totals / np.where(counts > 0, counts, np.nan)).astype(np.float32)[self.curve_of_point]

    @cached_property
    def _errors(self) -> np.ndarray:
        """The errors, with NaN replaced by the curve's mean error."""
        missing = np.isnan(self.error)
        return np.where(missing, self._compute_curve_means(self.error), self.error) if missing.any() else self.error

    @cached_property
    def magnitudes(self) -> tuple[np.ndarray, np.ndarray]:
        """Magnitudes and errors. Flux of either sign is converted to the asinh magnitudes of Lupton et al. (1999)."""
        if not self.is_flux:
            return self.value, self._errors
        softening = self._compute_curve_means(self._errors).astype(float)
        if np.isnan(softening).any():
            softening = np.where(
                np.isnan(softening), self._compute_curve_means(np.abs(self.value)) / 30 + 1e-30, softening
            )
        mag = self.zero_point - POGSON * (np.arcsinh(self.value / (2 * softening)) + np.log(softening))
        return mag.astype(np.float32), (POGSON * self._errors / np.hypot(self.value, 2 * softening)).astype(np.float32)

    @cached_property
    def fluxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Fluxes and errors. Magnitudes are assumed to be AB, and are converted to nJy."""
        if self.is_flux:
            return self.value, self._errors
        flux = np.exp(np.minimum(np.float32(self.zero_point) - self.value, 60) * np.float32(1 / POGSON))
        return flux, flux * self._errors * np.float32(1 / POGSON)
