"""Light curves of supernovae and tidal disruptions, as smooth sketches of each class."""

from dataclasses import dataclass

import numpy as np

# Days from the peak, and magnitudes below it in g and in r.
_SKETCHES = {
    "SN Ia": (
        (-18, -15, -10, -5, 0, 5, 15, 25, 45, 100, 400),
        (6.0, 2.6, 0.9, 0.2, 0.0, 0.12, 0.9, 1.8, 2.8, 3.7, 8.2),
        (6.0, 2.6, 0.95, 0.3, 0.1, 0.2, 0.7, 0.95, 2.0, 3.7, 10.0),
    ),
    "SN Ibc": (
        (-18, -14, -8, 0, 8, 20, 40, 100, 400),
        (6.0, 2.0, 0.7, 0.4, 0.9, 1.8, 2.5, 3.4, 8.0),
        (6.0, 1.9, 0.45, 0.0, 0.25, 0.9, 1.6, 2.7, 8.0),
    ),
    "SN II": (
        (-10, -8, -4, 0, 15, 45, 85, 110, 200, 500),
        (6.0, 1.5, 0.25, 0.0, 0.35, 1.0, 1.6, 3.2, 4.0, 7.0),
        (6.0, 1.7, 0.35, 0.05, 0.1, 0.35, 0.7, 2.2, 3.1, 6.5),
    ),
    "SLSN": (
        (-60, -48, -30, -12, 0, 25, 70, 160, 600),
        (6.0, 2.4, 0.8, 0.12, 0.0, 0.35, 1.4, 3.0, 8.0),
        (6.0, 2.6, 1.0, 0.3, 0.15, 0.3, 1.0, 2.4, 7.5),
    ),
    "TDE": (
        (-70, -45, -25, -10, 0, 20, 60, 150, 400, 1500),
        (6.0, 2.6, 0.9, 0.15, 0.0, 0.3, 1.1, 2.2, 3.6, 5.5),
        (6.2, 2.8, 1.1, 0.35, 0.2, 0.5, 1.3, 2.4, 3.8, 5.7),
    ),
}
CLASSES = tuple(_SKETCHES)
# The spread of the time scale, as a standard deviation of its log; time dilation is part of it.
_TIME_SCALE_SPREAD = {"SN Ia": 0.13, "SN Ibc": 0.25, "SN II": 0.25, "SLSN": 0.35, "TDE": 0.45}
# Where each band lies from g (0) towards r (1) and beyond. Any other band is taken as between the two.
_REDNESS = {"u": -0.6, "B": -0.2, "g": 0.0, "V": 0.5, "r": 1.0, "R": 1.0, "i": 1.3, "I": 1.3, "z": 1.4, "y": 1.4}


def get_redness(bands: tuple[str, ...]) -> np.ndarray:
    return np.array([_REDNESS.get(band, 0.7) for band in bands])


@dataclass(frozen=True)
class Transient:
    kind: str
    peak_time: float
    stretch: float
    reddening: float  # magnitudes of g - r

    @classmethod
    def draw_random(cls, kind: str, peak_time: float, rng: np.random.Generator) -> "Transient":
        return cls(kind, peak_time, 1.05 * rng.lognormal(0, _TIME_SCALE_SPREAD[kind]), rng.exponential(0.12) - 0.08)

    def compute_flux(self, time: np.ndarray, redness_values: np.ndarray) -> np.ndarray:
        """About 1 at the peak."""
        from scipy.interpolate import PchipInterpolator

        days, *mags = _SKETCHES[self.kind]
        g, r = PchipInterpolator(days, np.transpose(mags), extrapolate=False)((time - self.peak_time) / self.stretch).T
        return np.nan_to_num(10 ** (-0.4 * (g + (r - g) * redness_values + self.reddening * (1 - redness_values))))
