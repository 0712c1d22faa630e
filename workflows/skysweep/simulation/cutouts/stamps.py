"""One detection's science, reference and difference images: a patch of sky, and a source or an artefact on it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skysweep_kernels.cutouts.stamp_features import CENTRE, SIDE

_AXIS = np.arange(SIDE) - CENTRE
_Y, _X = np.meshgrid(_AXIS, _AXIS, indexing="ij")
# In units of the science image's noise.
_REFERENCE_NOISE, _SATURATION, _GAIN = 0.3, 2500.0, 300.0


def _render_stars(y: np.ndarray, x: np.ndarray, flux: np.ndarray, width: float) -> np.ndarray:
    """Each a Gaussian core, with a sixth of its light in wings."""
    image = np.zeros((SIDE, SIDE))
    for fraction, sigma in ((5 / 6, width), (1 / 6, 2.4 * width)):
        down, across = (np.exp(-0.5 * ((_AXIS - np.c_[positions]) / sigma) ** 2) for positions in (y, x))
        image += (down.T * flux * fraction / (2 * np.pi * sigma**2)) @ across
    return image


def _get_line_coordinates(angle: float, y: float = 0, x: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's coordinate along a line through a point, and across it."""
    return (_X - x) * np.cos(angle) + (_Y - y) * np.sin(angle), (_Y - y) * np.cos(angle) - (_X - x) * np.sin(angle)


@dataclass(frozen=True)
class Field:
    """What stays the same from one exposure of a position to the next."""

    stars: np.ndarray  # rows of y, x and flux
    galaxies: np.ndarray
    reference_width: float

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> "Field":
        count = rng.poisson(np.exp(rng.normal(1.8, 0.8)))
        stars = np.vstack([rng.uniform(-34, 34, (2, count)), np.minimum(8 * rng.random(count) ** -1.3, 8000)])
        galaxies = np.zeros((SIDE, SIDE))
        for _ in range(rng.poisson(0.5)):
            length, across = _get_line_coordinates(rng.uniform(0, np.pi), *rng.normal(0, rng.choice([3, 20]), 2))
            radius = np.sqrt(1 + length**2 + (across / rng.uniform(0.35, 1)) ** 2)
            galaxies += np.exp(rng.normal(1.5, 1) - radius / rng.uniform(1.2, 4))
        return cls(stars, galaxies, rng.uniform(0.85, 1.1))


class Exposure:
    """The reference is matched to the science image's seeing, and never quite exactly."""

    def __init__(self, field: Field, rng: np.random.Generator) -> None:
        self.rng, self.field, self.width = rng, field, float(np.clip(np.exp(rng.normal(0.05, 0.2)), 0.75, 1.9))
        self.science, self.reference, self.matched = (field.galaxies.copy() for _ in range(3))
        self.masked = np.zeros((SIDE, SIDE), bool)
        self.add_stars(field.stars, rng.normal(0, 0.015, 2), rng.normal(1, 0.006))

    def add_stars(self, stars: np.ndarray, shift: np.ndarray, blur: float) -> None:
        y, x, flux = np.reshape(stars, (3, -1))
        self.science += _render_stars(y, x, flux, self.width)
        self.reference += _render_stars(y, x, flux, self.field.reference_width)
        self.matched += _render_stars(y + shift[0], x + shift[1], flux, self.width * blur)

    def draw_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def get_flux(self, snr: float) -> float:
        return 4.1 * self.width * snr

    def render_images(self) -> np.ndarray:
        science_noise, reference_noise, wells = self.rng.standard_normal((3, SIDE, SIDE), np.float32)
        science = self.science + science_noise * np.sqrt(1 + np.maximum(self.science, 0) / _GAIN)
        science = np.minimum(science, _SATURATION * (1 + 0.004 * wells))
        blurred = (
            (reference_noise + np.roll(reference_noise, 1, 0) + np.roll(reference_noise, 1, 1)) * _REFERENCE_NOISE / 3
        )
        reference = np.minimum(self.reference + _REFERENCE_NOISE * reference_noise, _SATURATION)
        planes = np.stack([science, reference, science - np.minimum(self.matched, _SATURATION) - blurred])
        # Anything can lie beside a masked patch, or the edge of the detector.
        if self.rng.random() < 0.12:
            y, x = self.rng.uniform(9, 40, 2) * self.rng.choice([-1, 1], 2)
            self.masked |= (
                (np.abs(_Y - y) < 5) & (np.abs(_X - x) < 4) if self.rng.random() < 0.8 else _X * np.sign(x) > abs(x)
            )
        planes[:, self.masked] = np.nan
        planes[:2] += self.rng.uniform(15, 60)
        return planes * self.rng.uniform(4, 14)


def _add_real_source(exposure: Exposure) -> None:
    """A transient, a moving object, or a star that has brightened or faded."""
    y, x = exposure.rng.normal(0, 0.3, (2, 1))
    change = np.array([exposure.get_flux(5 + exposure.draw_log_uniform(0.5, 100))])
    if exposure.rng.random() < 0.5:
        exposure.add_stars(np.r_[y, x, change * exposure.draw_log_uniform(1.2, 8)], exposure.rng.normal(0, 0.015, 2), 1)
        change *= exposure.rng.choice([-1, 1])
    exposure.science += _render_stars(y, x, change, exposure.width)


def _add_dipole(exposure: Exposure) -> None:
    """A star that the reference has in a slightly different position. The detection is its bright lobe."""
    angle, shift = exposure.rng.uniform(0, 2 * np.pi), exposure.draw_log_uniform(0.12, 1.0)
    towards = np.array([np.sin(angle), np.cos(angle)])
    flux = exposure.get_flux(5 + exposure.draw_log_uniform(1, 40)) * 2 * exposure.width / shift
    exposure.add_stars(
        np.r_[towards * exposure.width + exposure.rng.normal(0, 0.25, 2), flux],
        shift * towards,
        exposure.rng.normal(1, 0.01),
    )


def _add_cosmic_ray(exposure: Exposure) -> None:
    length, across = _get_line_coordinates(exposure.rng.uniform(0, np.pi), *exposure.rng.normal(0, 0.15, 2))
    beyond = np.maximum(np.abs(length) - exposure.rng.exponential(1.2), 0)
    track = np.exp(-0.5 * (across**2 + beyond**2) / exposure.rng.uniform(0.3, 0.5) ** 2)
    exposure.science += exposure.draw_log_uniform(10, 200) * track * exposure.rng.uniform(0.6, 1.4, track.shape)


def _add_streak(exposure: Exposure) -> None:
    """A satellite, which may tumble, or enter the exposure here."""
    length, across = _get_line_coordinates(exposure.rng.uniform(0, 2 * np.pi), *exposure.rng.normal(0, 0.4, 2))
    glints = 1 + exposure.rng.choice([0, 0.8]) * np.cos(length * exposure.rng.uniform(0.2, 1))
    trail = np.exp(-0.5 * (across / (exposure.width * exposure.rng.uniform(1, 1.6))) ** 2) * glints
    exposure.science += (
        exposure.draw_log_uniform(1.2, 25) * trail * (length > (-3 if exposure.rng.random() < 0.15 else -99))
    )


def _add_bad_column(exposure: Exposure) -> None:
    first, end = exposure.rng.integers(-1, 1), -2 if exposure.rng.random() < 0.3 else -99
    column = (first <= _X) & (first + exposure.rng.integers(1 - first, 3) > _X) & (end < _Y)
    exposure.science += column * exposure.draw_log_uniform(2, 30) * exposure.rng.normal(1, 0.2, (SIDE, 1))


def _add_saturated_star(exposure: Exposure) -> None:
    """With spikes and bled charge. The detection lies beside the core, which may be masked."""
    angle, flux = exposure.rng.uniform(0, 2 * np.pi), exposure.width**2 * exposure.draw_log_uniform(2.5e4, 6e5)
    y, x = exposure.rng.uniform(1.5, 6) * np.array([[np.sin(angle)], [np.cos(angle)]])
    exposure.add_stars(np.r_[y, x, flux], exposure.rng.normal(0, 0.04, 2), exposure.rng.uniform(0.93, 0.99))
    for turn in (0.25, 0.75):
        length, across = _get_line_coordinates(np.pi * turn, y[0], x[0])
        spike = flux * 1e-3 * np.exp(-0.5 * across**2) / (4 + length**2)
        exposure.science, exposure.reference, exposure.matched = (
            exposure.science + spike,
            exposure.reference + 0.7 * spike,
            exposure.matched + 0.7 * spike,
        )
    exposure.science[(np.abs(_X - x) < 1) & (np.abs(_Y - y) < flux / exposure.width**2 / 3e4)] += _SATURATION
    exposure.masked |= (np.hypot(_Y - y, _X - x) < np.hypot(y, x) - 1) & (exposure.rng.random() < 0.4)


def _add_ghost(exposure: Exposure) -> None:
    """A bright star's reflection, out of focus: a faint ring or disc, on whose rim the detection lies."""
    radius, angle = exposure.rng.uniform(5, 16), exposure.rng.uniform(0, 2 * np.pi)
    distance = np.hypot(_Y - 0.8 * radius * np.sin(angle), _X - 0.8 * radius * np.cos(angle))
    ring = np.tanh((radius - distance) / 1.5) + np.tanh((distance - radius * exposure.rng.uniform(0, 0.6)) / 1.5)
    exposure.science += exposure.draw_log_uniform(0.8, 5) * ring / 2


# How each kind is made, and its default fraction.
KINDS: dict[str, tuple[Callable[[Exposure], None], float]] = {
    "real": (_add_real_source, 0.30),
    "dipole": (_add_dipole, 0.28),
    "cosmic ray": (_add_cosmic_ray, 0.15),
    "saturated star": (_add_saturated_star, 0.13),
    "bad column": (_add_bad_column, 0.08),
    "streak": (_add_streak, 0.05),
    "ghost": (_add_ghost, 0.01),
}
