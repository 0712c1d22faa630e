"""Star tables from a model that shares nothing with skysweep's simulator, as an independent test of the search."""

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord

import skysweep

ASTROMETRY_COLUMNS = ["source_id", "ra", "dec", "pmra", "pmdec"]


def random_stars(count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "source_id": 2**62 + rng.permutation(3 * count)[:count],
            "ra": rng.uniform(0, 360, count).round(6),
            "dec": np.degrees(np.arcsin(rng.uniform(-1, 1, count))).round(6),
            "pmra": rng.normal(0, 5, count).round(3),
            "pmdec": rng.normal(0, 5, count).round(3),
            "mag": rng.uniform(12, 21, count).round(3),
        }
    )


def by_id(stars):
    return stars.sort_values("source_id", ignore_index=True)


class ToySky:
    """A rectangle in a frame centred on (ra, dec). Each star has a `tag`: 0 for the field."""

    def __init__(self, ra=40.0, dec=20.0, half_sides=(9, 7), density=900, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.frame = SkyCoord(ra, dec, unit="deg").skyoffset_frame()
        self.parts = []
        count = int(4 * density * np.prod(half_sides))
        x, y = (rng.uniform(-half, half, count) for half in half_sides)
        mag, kind = 20.2 - rng.exponential(1.9, count).clip(0, 8), rng.choice(3, count, p=[0.68, 0.27, 0.05])
        disc, star = kind == 0, kind < 2
        parallax = star / np.where(disc, rng.lognormal(0.35, 0.45, count), rng.lognormal(2, 0.6, count))
        spread = np.where(disc, 45, 120)
        pm_x = rng.normal(np.where(disc, -15, -90) * (1 + x / 40), spread) * parallax / 4.74
        pm_y = rng.normal(np.where(disc, -35, -170), spread) * parallax / 4.74
        color = np.where(disc, 0.75 + rng.gamma(2, 0.1 + 0.05 * (mag - 13).clip(0)), rng.normal(0.7, 0.15, count))
        dust = 0.5 * np.exp(-2 * (y - 0.4 * x + 3) ** 2)
        stripes = ((np.abs(y + 0.8 * x - 2) < 0.35) & (rng.random(count) < 0.4)) | (
            (np.sin(3 * x + y) > 0.7) & (mag > 19.7)
        )
        detected = (mag + 2 * dust < 20.2) & ~stripes
        self._add_stars(0, *(values[detected] for values in (x, y, pm_x, pm_y, mag + 2 * dust, color + dust, parallax)))

    def add_stream(
        self, count=220, length=16, width=0.2, motion=(-4, -8), start=1.0, slope=0.2, bend=0.008, drift=0.08
    ):
        along = self.rng.uniform(-length / 2, length / 2, count)
        across = start + slope * along + bend * along**2 + self.rng.normal(0, width, count)
        motions = self.rng.normal([motion[0] + drift * along, motion[1] - drift * along / 2], 0.1)
        return self._add_stars(len(self.parts), along, across, *motions, *self._draw_isochrone(count, 9))

    def add_clump(self, count, x, y, radius, axis_ratio=1.0, motion=(1, -2), plummer=True):
        uniform, angle = self.rng.random(count), self.rng.uniform(0, 2 * np.pi, count)
        distance = radius * np.sqrt(1 / uniform - 1 if plummer else -2 * np.log(uniform)).clip(0, 30)
        position = x + distance * np.cos(angle), y + axis_ratio * distance * np.sin(angle)
        return self._add_stars(
            -1, *position, *self.rng.normal(motion, 0.15, (count, 2)).T, *self._draw_isochrone(count, 15)
        )

    def _draw_isochrone(self, count, kpc):
        mag = 20.2 - self.rng.exponential(1.2, count)
        color = np.interp(mag - 5 * np.log10(100 * kpc), [-2, 1, 3, 3.8, 5, 7], [1.3, 0.95, 0.8, 0.58, 0.68, 1.1])
        return mag, color, np.full(count, 1 / kpc)

    def _add_stars(self, tag, x, y, pm_x, pm_y, mag, color, parallax):
        speed = u.mas / u.yr
        sky = SkyCoord(x * u.deg, y * u.deg, pm_lon_coslat=pm_x * speed, pm_lat=pm_y * speed, frame=self.frame).icrs
        error = 0.02 + 0.45 * 10 ** (0.28 * (mag - 20))
        true = {"pmra": sky.pm_ra_cosdec.value, "pmdec": sky.pm_dec.value, "parallax": parallax}
        to_table = {name: self.rng.normal(values, error) for name, values in true.items()}
        to_table |= {f"{name}_error": error for name in true}
        to_table |= {
            "ra": sky.ra.deg,
            "dec": sky.dec.deg,
            "mag": mag,
            "color": self.rng.normal(color, 0.02 + 0.1 * error),
        }
        self.parts.append(pd.DataFrame(to_table).assign(tag=tag))
        return self

    def to_table(self):
        return pd.concat(self.parts, ignore_index=True).rename_axis("source_id").reset_index()

    def run_search(self, directory, cut=lambda to_table: to_table):
        """The result, and for each candidate the commonest tag of its likely members, their purity and completeness."""
        stars = self.to_table()
        cut(stars).to_parquet(directory / "stars.parquet")
        skysweep.ingest(directory / "stars.parquet", directory / "stars", workers=1)
        result = skysweep.find_streams(directory / "stars", directory / "result", workers=1)
        members = skysweep.query(result, table="members", where="probability > 0.5")
        matches = []
        for rank in skysweep.query(result)["rank"]:
            tags = stars["tag"][members["source_id"][members["rank"] == rank]]
            tag = tags.mode()[0] if len(tags) else 0
            matches.append((tag, (tags == tag).mean(), (tags == tag).sum() / (stars["tag"] == tag).sum()))
        return result, sorted(matches)
