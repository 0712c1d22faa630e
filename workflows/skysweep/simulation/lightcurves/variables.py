"""How each kind of star varies: magnitudes from its quiet level, at given times and in given bands."""

from collections.abc import Callable

import numpy as np

from skysweep.simulation.lightcurves.transients import CLASSES, Transient
from skysweep_kernels.flares.flare_fit import compute_profiles

Generator = np.random.Generator
# From the times, each point's redness (0 for g, 1 for r), the period, and a generator.
Model = Callable[[np.ndarray, np.ndarray, float, Generator], np.ndarray]


def draw_random_walk(time: np.ndarray, timescale: float, rng: Generator) -> np.ndarray:
    """A damped random walk of unit variance."""
    from scipy.signal import lfilter

    step = min(timescale / 20, 2.0)
    grid, decay = np.arange(time.min(), time.max() + step, step), np.exp(-step / timescale)
    kicks = rng.normal(size=len(grid)) * np.sqrt(1 - decay**2)
    kicks[0] = rng.normal()
    return np.interp(time, grid, lfilter([1], [1, -decay], kicks))


def _model_pulsator(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    phase, skew = 2 * np.pi * (time / period + rng.random()), rng.uniform(0.1, 0.75)
    return -np.arctan2(skew * np.sin(phase), 1 - skew * np.cos(phase)) * rng.uniform(0.4, 0.7) * (1 - 0.3 * red)


def _model_detached_binary(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    phase, width = time / period + rng.random(), rng.uniform(0.012, 0.035)
    first, second = (np.exp(-(((phase - at + 0.5) % 1 - 0.5) ** 2) / (2 * width**2)) for at in (0, 0.5))
    return rng.uniform(0.25, 0.9) * (first + rng.uniform(0.1, 1) * second)


def _model_contact_binary(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    phase = 2 * np.pi * (time / period + rng.random())
    return rng.uniform(0.08, 0.3) * (np.cos(2 * phase) + 0.2 * np.cos(4 * phase) + rng.uniform(0, 0.2) * np.cos(phase))


def _model_giant(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    amplitude = rng.uniform(0.3, 1) * (period / 250) ** 1.2 * (1 - 0.2 * red)
    cycles = np.sin(2 * np.pi * (time / period + rng.random()))
    return amplitude * (
        cycles * (1 + 0.1 * draw_random_walk(time, period, rng)) + 0.1 * draw_random_walk(time, period, rng)
    )


def _model_quasar(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    return (
        rng.lognormal(np.log(0.18), 0.4)
        * (1 - 0.15 * red)
        * draw_random_walk(time, rng.lognormal(np.log(250), 0.7), rng)
    )


def _model_dwarf_nova(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    wait, length, height = np.exp(rng.uniform(np.log(25), np.log(700))), rng.uniform(3, 10), rng.uniform(2, 4.5)
    change = np.zeros(len(time))
    for start in time.min() - wait * rng.random() + np.cumsum(rng.gamma(6, wait / 6, int(np.ptp(time) / wait) + 3)):
        lasts = length * rng.choice([1, 1, 2.2])
        days = np.array([0, 1.2, 1.2 + 0.6 * lasts, 2.5 + lasts]) + start
        change = np.minimum(change, -np.interp(time, days, [0, height, height - 0.07 * lasts, 0]))
    return change * (1 - 0.08 * red) + rng.uniform(0.05, 0.2) * rng.normal(size=len(time))


def _model_transient(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    kind = rng.choice(CLASSES, p=[0.45, 0.1, 0.25, 0.1, 0.1])
    event = Transient.draw_random(kind, rng.choice(time) + rng.uniform(-5, 5), rng)
    return -2.5 * np.log10(1 + rng.lognormal(np.log(3), 0.6) * event.compute_flux(time, red))


def _model_microlens(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    square = rng.uniform(0.05, 0.3) ** 2 + ((time - rng.choice(time)) / rng.uniform(15, 60)) ** 2
    return -2.5 * np.log10((square + 2) / np.sqrt(square * (square + 4)))


def _model_dipper(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    days = time - rng.choice(time)
    return rng.uniform(1, 2.5) * (1 - 0.15 * red) * np.exp(-((days / np.where(days < 0, 8, 40)) ** 2))


def _model_flare_star(time: np.ndarray, red: np.ndarray, period: float, rng: Generator) -> np.ndarray:
    """One flare, in the most closely sampled interval."""
    spans = time[9:] - time[:-9]
    close = 3 + np.flatnonzero(spans <= 1.5 * spans.min())
    shape = compute_profiles((time - time[rng.choice(close)]) / (rng.uniform(3, 12) / 1440))
    return -2.5 * np.log10(1 + rng.uniform(1.5, 8) * (1 - 0.6 * red.clip(0, 1.3)) * shape)


# Each kind's model, its fraction of the variables or of the oddities, and the range of its period in days.
VARIABLES: dict[str, tuple[Model, float, tuple[float, float] | None]] = {
    "RR Lyrae": (_model_pulsator, 0.13, (0.3, 0.85)),
    "delta Scuti": (_model_pulsator, 0.05, (0.04, 0.2)),
    "Cepheid": (_model_pulsator, 0.02, (1.5, 40)),
    "detached binary": (_model_detached_binary, 0.12, (0.6, 10)),
    "contact binary": (_model_contact_binary, 0.25, (0.22, 0.9)),
    "long-period variable": (_model_giant, 0.12, (40, 450)),
    "quasar": (_model_quasar, 0.27, None),
    "dwarf nova": (_model_dwarf_nova, 0.04, None),
}
ODDITIES: dict[str, tuple[Model, float, tuple[float, float] | None]] = {
    "transient": (_model_transient, 0.5, None),
    "microlens": (_model_microlens, 0.15, None),
    "dipper": (_model_dipper, 0.15, None),
    "flare star": (_model_flare_star, 0.2, None),
}
