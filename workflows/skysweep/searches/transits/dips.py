"""Single dips: the time intervals in which a star is fainter than its model, and their shape statistics."""

from dataclasses import dataclass

import numpy as np

from skysweep.searches.transits.detrend import DURATIONS, FlatCurve
from skysweep.store.schema import Columns, concat_rows, take_rows
from skysweep_kernels.transits import dip_shapes, trends

MIN_DIP_SNR = 4.5
MAX_DIPS = 5000
_MIN_SCORE = 4.0
_DURATIONS = np.sort(np.r_[DURATIONS[1:-1], np.sqrt(DURATIONS[1:-1] * DURATIONS[2:])])
# The mean of max(0, x) for a standard normal x.
_MEAN_SCORE = 1 / np.sqrt(2 * np.pi)


def compute_one_sided_score(flat: FlatCurve) -> np.ndarray:
    """Return max(0, model - flux) at each point, in units of its noise."""
    return np.maximum(flat.depth * np.sqrt(flat.weight), 0)


@dataclass(frozen=True)
class Dips:
    """Dips by descending `snr`. `columns` has dip_shapes.NAMES and `snr`."""

    columns: Columns

    @classmethod
    def from_curve(cls, flat: FlatCurve) -> "Dips":
        star, used = flat.star, (flat.weight > 0).astype(float)
        durations = _DURATIONS[(1.9 * star.cadence <= _DURATIONS) & (max(flat.window, 0.3) / 2 >= _DURATIONS)]
        score = compute_one_sided_score(flat) - _MEAN_SCORE
        sums = np.array([trends.sum_boxes(star.time, score, used, duration) for duration in durations])
        sums /= [[trends.estimate_spread(row)] for row in sums]
        best = durations[sums.argmax(axis=0)]
        points = dip_shapes.select_separated_peaks(star.time, sums.max(axis=0), best, _MIN_SCORE)[:MAX_DIPS]
        dips = cls.measure_at(flat, star.time[points], best[points])
        order = np.argsort(-dips["snr"], kind="stable")
        return dips.select_rows(order[dips["snr"][order] >= MIN_DIP_SNR])

    @classmethod
    def measure_at(cls, flat: FlatCurve, times: np.ndarray, durations: np.ndarray) -> "Dips":
        star = flat.star
        statistics = dip_shapes.classify_dips(
            star.time, star.flux, flat.weight, star.edges, star.cadence, times, durations
        )
        columns = dict(zip(dip_shapes.NAMES, statistics.T, strict=True))
        first, last = (
            np.searchsorted(star.time, columns["time"] + side * columns["duration"]) for side in (-0.45, 0.45)
        )
        depth, weight = (np.r_[0, np.cumsum(values)] for values in (flat.weight * flat.depth, flat.weight))
        white = (depth[last] - depth[first]) / np.sqrt(np.maximum(weight[last] - weight[first], 1e-30))
        redness = flat.redness_at(columns["duration"])
        for name in ("gain", "rival_gain"):
            columns[name] = columns[name] / np.maximum(redness, 1) ** 2
        return cls(columns | {"snr": white / redness})

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self["time"])

    def select_rows(self, rows: np.ndarray) -> "Dips":
        return Dips(take_rows(self.columns, rows))

    def merge_with(self, other: "Dips") -> "Dips":
        """Return the union with `other`, keeping the stronger of two overlapping dips."""
        both = Dips(concat_rows([self.columns, other.columns]))
        both = both.select_rows(np.argsort(both["time"], kind="stable"))
        return both.select_rows(dip_shapes.select_separated_peaks(both["time"], both["snr"], 2 * both["duration"], 0.0))

    @property
    def are_artefacts(self) -> np.ndarray:
        """Mask of the dips that an artefact model fits significantly better. A shape test needs at least 4 points."""
        return (self["rival_gain"] > 1.15 * self["gain"] + 6) & (self["points"] >= 4)

    @property
    def could_be_transits(self) -> np.ndarray:
        return (self["gain"] > self["rival_gain"] - 2) & (self["shoulder"] > 0.3)

    def get_mask(self, flat: FlatCurve) -> np.ndarray:
        return flat.star.mask_intervals(self["time"], 0.7 * self["duration"] + flat.star.cadence)
