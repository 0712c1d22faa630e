"""A simulated field of a ZTF-like survey: its exposures, its stars, and the artefacts on its images."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from skysweep.core.spherical_geometry import GreatCircleFrame, to_ra_dec
from skysweep.ingestion.lightcurves.fragments import CurveBatch
from skysweep.lightcurves.batch import POGSON
from skysweep.simulation.lightcurves.transients import get_redness
from skysweep.simulation.lightcurves.variables import ODDITIES, VARIABLES

FIELD_STARS = 2000
FIELD_DEGREES = 0.85
FIRST_NIGHT = 58200
ARTEFACTS = ("satellite trail", "bad column", "ghost")
_MODELS = VARIABLES | ODDITIES


@dataclass(frozen=True)
class Survey:
    bands: tuple[str, ...]
    points: int  # in each band
    years: float
    variables: float  # fractions of the stars
    oddities: float
    artefacts: float
    seed: int


@dataclass(frozen=True)
class Field:
    survey: Survey
    number: int
    stars: int
    ra: float
    dec: float
    faintest: float = 20.2
    brighter_by: float = 2.2  # magnitudes, on average

    @property
    def bytes_to_read(self) -> int:
        return 8 * self.stars * self.survey.points * len(self.survey.bands)

    @property
    def _has_close_night(self) -> bool:
        return self.number % 2 == 0

    def _create_rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.survey.seed, self.number, purpose])

    def build_catalogue(self) -> pd.DataFrame:
        """Each star's id, position, kind and period, and the number of the artefact that touches it."""
        rng, survey = self._create_rng(0), self.survey
        x, y = rng.uniform(-FIELD_DEGREES / 2, FIELD_DEGREES / 2, (2, self.stars))
        ra, dec = to_ra_dec(GreatCircleFrame.from_position(self.ra, self.dec).to_positions(x, y))
        fractions = [fraction * survey.variables for _, fraction, _ in VARIABLES.values()]
        fractions += [fraction * survey.oddities for _, fraction, _ in ODDITIES.values()]
        kind = rng.choice([*_MODELS, ""], self.stars, p=[*fractions, max(0, 1 - sum(fractions))]).astype(object)
        if not self._has_close_night:
            # A flare would be one bright point there.
            kind[kind == "flare star"] = "transient"
        period = np.full(self.stars, np.nan)
        for name, (_, _, periods) in _MODELS.items():
            if periods:
                period[kind == name] = periods[0] * (periods[1] / periods[0]) ** rng.random(sum(kind == name))
        artefact = np.zeros(self.stars, int)
        target_count = rng.poisson(survey.artefacts * self.stars)
        for number in range(1, target_count + 1):
            size, name = rng.integers(4, 13), rng.choice(ARTEFACTS, p=[0.5, 0.2, 0.3])
            if np.count_nonzero(artefact) + size * rng.random() > target_count:
                break
            angle = 0 if name == "bad column" else rng.uniform(0, np.pi)
            dx, dy = x - rng.uniform(-0.3, 0.3), y - rng.uniform(-0.3, 0.3)
            distance = np.hypot(dx, dy) if name == "ghost" else np.abs(dx * np.cos(angle) + dy * np.sin(angle))
            touched = [star for star in np.argsort(distance)[:size] if not kind[star]]
            kind[touched], artefact[touched] = name, number
        ids = self.number * FIELD_STARS + 1 + np.arange(self.stars)
        return pd.DataFrame(
            {"object_id": ids, "ra": ra, "dec": dec, "kind": kind, "period": period, "artefact": artefact}
        )

    def _draw_exposures(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Times, bands and depths: seasons, weather and the Moon, and in some fields one night of close exposures."""
        rng, survey = self._create_rng(1), self.survey
        nights = np.arange(max(30, round(survey.years * 365.25)))
        # The field is on the meridian at midnight on day 0 of its season.
        season = (nights + 182 - self.ra / 360 * 365.25) % 365.25 - 182
        weather = np.convolve(rng.normal(size=len(nights)), np.ones(4) / 2, "same")
        odds = np.where((np.abs(season) < 130) & (weather > -0.6), 1, 1e-6)
        times, bands = [], []
        for band in range(len(survey.bands)):
            close = min(90, survey.points // 3) if band == len(survey.bands) - 1 and self._has_close_night else 0
            night = rng.choice(nights, survey.points - close + 1, p=odds / odds.sum())
            time = FIRST_NIGHT + night + 0.33 - season[night] / 800 + rng.uniform(-0.07, 0.07, len(night))
            times.append(np.sort(np.r_[time[1:], time[0] + np.arange(close) * 44 / 86400]))
            bands.append(np.full(survey.points, band, np.int8))
        time = np.concatenate(times)
        moon = np.sin(np.pi * time / 29.53) ** 8
        return time, np.concatenate(bands), 20.9 - 1.1 * moon + rng.normal(0, 0.2, len(time))

    def read_batches(self, left_out: Counter[str]) -> Iterator[CurveBatch]:
        stars, (time, band, depth), rng = self.build_catalogue(), self._draw_exposures(), self._create_rng(2)
        red = get_redness(self.survey.bands)[band]
        quiet = self.faintest - rng.exponential(self.brighter_by, self.stars) % 7
        quiet[stars["kind"].isin(list(ODDITIES))] -= 0.5
        mag = quiet[:, None] + rng.normal(0.7, 0.3, (self.stars, 1)) * (0.7 - red)
        for star in stars[stars["kind"].isin(list(_MODELS))].itertuples():
            by_time = np.argsort(time, kind="stable")
            mag[star.Index, by_time] += _MODELS[star.kind][0](time[by_time], red[by_time], star.period, rng)
        error = np.hypot(0.012, POGSON / 5 * 10 ** (0.4 * (mag - depth)))
        for _, touched in stars[stars["artefact"] > 0].groupby("artefact"):
            column = touched["kind"].iloc[0] == "bad column"
            hit = np.ix_(touched.index, rng.choice(len(time), rng.integers(3, 9) if column else 1, replace=False))
            mag[hit] += rng.uniform(0.8, 2.5, mag[hit].shape) * (1 if column else -1.3)
            error[hit] = np.minimum(error[hit], 0.1)
        # Real errors have heavier tails than a Gaussian.
        mag += error * rng.standard_normal(mag.shape, np.float32) * np.where(rng.random(mag.shape) < 0.01, 2, 1)
        is_detected = (error < 0.25) & (rng.random(mag.shape) > 0.03)
        exposure = np.nonzero(is_detected)[1]
        curves = {"id": stars["object_id"].to_numpy(), "ra": stars["ra"].to_numpy(), "dec": stars["dec"].to_numpy()}
        points = {"time": time[exposure], "band": band[exposure], "value": mag[is_detected].astype("f4")}
        points["error"] = error[is_detected].astype("f4")
        yield CurveBatch(curves | {"count": is_detected.sum(axis=1)}, points, list(self.survey.bands))


def plan_fields(survey: Survey, stars: int) -> list[Field]:
    """Fields side by side, in a block of sky that grows with their number."""
    count = -(-stars // FIELD_STARS)
    across = int(np.ceil(np.sqrt(count)))
    step = min(FIELD_DEGREES + 0.05, 150 / across)
    x, y = (np.array(np.divmod(np.arange(count), across))[::-1] - (across - 1) / 2) * step
    ra, dec = to_ra_dec(
        GreatCircleFrame.from_position(210.0, 30.0).to_positions(x / np.cos(np.radians(y)).clip(0.45), y)
    )
    return [
        Field(survey, number, min(FIELD_STARS, stars - number * FIELD_STARS), float(ra[number]), float(dec[number]))
        for number in range(count)
    ]
