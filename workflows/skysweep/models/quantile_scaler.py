"""A quantile transform of each feature to a standard normal distribution."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

_QUANTILE_COUNT = 512


@dataclass(frozen=True)
class QuantileScaler:
    """For each feature, its quantiles and the standard normal values of their ranks."""

    quantiles: np.ndarray
    normals: np.ndarray

    @classmethod
    def from_sample(cls, sample: np.ndarray) -> "QuantileScaler":
        levels = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
        ordered, counts = np.sort(sample.T), np.isfinite(sample).sum(axis=0)
        quantiles = np.take_along_axis(ordered, (counts[:, None] * levels).astype(int), axis=1).astype(np.float32)
        # Ties get their mean rank.
        ranks = [np.searchsorted(column, column) + np.searchsorted(column, column, "right") for column in quantiles]
        return cls(quantiles, ndtri(np.reshape(ranks, quantiles.shape) / (2 * _QUANTILE_COUNT)))

    def fill_missing(self, values: np.ndarray) -> np.ndarray:
        """Return `values` as float32, with each NaN replaced by its feature's median."""
        imputed = np.where(np.isnan(values), self.quantiles[:, _QUANTILE_COUNT // 2], values.clip(-1e30, 1e30))
        return np.ascontiguousarray(imputed, np.float32)

    def scale_features(self, imputed: np.ndarray) -> np.ndarray:
        scaled = np.empty(imputed.shape, np.float32)
        for index, knots in enumerate(zip(self.quantiles, self.normals, strict=True)):
            scaled[:, index] = np.interp(imputed[:, index], *knots)
        return scaled

    def fill_and_scale(self, values: np.ndarray) -> np.ndarray:
        return self.scale_features(self.fill_missing(values))
