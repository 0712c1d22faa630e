"""Endpoints for one object's light curve, periodogram and model fits."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from skysweep.lightcurves.bands import UNKNOWN_BAND
from skysweep.lightcurves.batch import POGSON, Curves
from skysweep.webapp.hooks import FitLine
from skysweep.webapp.routing import RequestContext, Router, Row
from skysweep.webapp.session import ReviewSession

MAX_POINTS = 100_000
_PERIODOGRAM_POINTS, FIT_POINTS = 2000, 600

router = Router()


def _read_curve(session: ReviewSession, row: int) -> Curves:
    from skysweep.lightcurves.loader import read_curves

    survey, curve_row = session.locate_curve(row)
    return read_curves(survey, np.array([curve_row]))


def round_for_json(values: np.ndarray) -> np.ndarray:
    """Round to about seven significant digits of the largest value, which halves the size of the JSON."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    return values.astype(float).round(7 - int(np.log10(largest or 1)))


def serialize_band(name: str, time: np.ndarray, step: int, **columns: np.ndarray) -> dict[str, Any]:
    """Return one band for plotting, averaged in bins of `step` consecutive points."""
    starts = np.arange(0, len(time), step)
    sizes = np.diff(starts, append=len(time))
    time, *means = (np.add.reduceat(values.astype(float), starts) / sizes for values in (time, *columns.values()))
    return {"name": name, "time": time.round(6)} | {
        key: round_for_json(values / np.sqrt(sizes) if key.endswith("err") else values)
        for key, values in zip(columns, means, strict=True)
    }


def get_bin_size(count: int) -> int:
    return max(1, -(-count // MAX_POINTS))


@router.add_route("GET", "curve")
def get_curve(context: RequestContext, row: Row, entry: Row | None = None) -> dict[str, Any]:
    session, curves = context.session, _read_curve(context.session, row)
    cells, step = session.read_entry(row, entry), get_bin_size(len(curves.time))
    columns = dict(zip(("mag", "magerr", "flux", "fluxerr"), (*curves.magnitudes, *curves.fluxes), strict=True))
    bands, limits = _serialize_bands(curves, step, columns), []
    if curves.limits is not None:
        limits = _serialize_bands(curves.limits, 1, {"mag": curves.limits.value, "flux": curves.limits.fluxes[0]})
    lines = list(session.view.get_fits(session, cells)) if session.view.get_fits and cells else []
    focus = lines[0].time[[0, -1]] if session.view.zoom_to_fit and lines else None
    fits = [_serialize_fit(line, curves) for line in lines]
    content = {"bands": bands, "fits": fits, "averaged": step, "is_flux": curves.is_flux, "focus": focus}
    return content | {"period": cells.get("period"), "limits": limits}


def _serialize_bands(curves: Curves, step: int, columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    return [
        serialize_band(
            "" if band == UNKNOWN_BAND else band, curves.time[rows], step, **{k: v[rows] for k, v in columns.items()}
        )
        for band, rows in zip(curves.bands, (slice(*pair) for pair in pairwise(curves.edges)), strict=True)
        if rows.stop > rows.start
    ]


def _serialize_fit(line: FitLine, curves: Curves) -> dict[str, Any]:
    name, band, time, flux = line
    mag = curves.zero_point - POGSON * np.log(np.where(flux > 0, flux, np.nan))
    return {"name": name, "band": band, "time": time.round(6), "flux": round_for_json(flux), "mag": round_for_json(mag)}


def evaluate_fits(model_name: str, fits: dict[str, np.ndarray]) -> Iterator[FitLine]:
    """Yield the model curve of each converged fit. `fits` has the columns of a table of fits."""
    from skysweep.models.curve_models import CurveModel

    model = CurveModel.from_name(model_name)
    for index in np.flatnonzero(np.isfinite(fits["reduced_chi2"])):
        parameters = {name: values[index] for name, values in fits.items()}
        time = np.linspace(parameters["first_time"], parameters["last_time"], 2 * FIT_POINTS)
        name = f"{model.name}, reduced chi-square {parameters['reduced_chi2']:.3g}"
        yield FitLine(name, parameters["band"], time, model.compute_flux(parameters, time))


@router.add_route("GET", "fit")
def fit_event(context: RequestContext, row: Row, model: Literal["bazin", "linexp"]) -> list[dict[str, Any]]:
    from skysweep.models.curve_models import CurveModel
    from skysweep.models.curve_views import CurveViews

    curves = _read_curve(context.session, row)
    fits = CurveModel.from_name(model).fit_views({}, curves, CurveViews.from_curves(curves, None))
    return [_serialize_fit(line, curves) for line in evaluate_fits(model, fits)]


@router.add_route("GET", "periodogram")
def compute_periodogram(context: RequestContext, row: Row) -> dict[str, Any]:
    """Return the maximum power in each logarithmic period bin, with the period refined by parabolic interpolation."""
    from skysweep_kernels.lightcurves.period_search import compute_spectrum

    curves = _read_curve(context.session, row)
    step, power = compute_spectrum(curves.edges, curves.time, *curves.magnitudes)
    if len(power) < 8 or not np.isfinite(power).all():
        return {"period": [], "power": []}
    edges = np.unique(np.geomspace(2, len(power) - 1, _PERIODOGRAM_POINTS).astype(int)).tolist()
    peaks = np.array([start + power[start:stop].argmax() for start, stop in pairwise(edges)])
    before, top, after = power[peaks - 1], power[peaks], power[peaks + 1]
    shift = np.where(
        top > np.maximum(before, after), (after - before) / np.maximum(4 * top - 2 * (before + after), 1e-30), 0
    )
    return {"period": 1 / (step * (peaks + shift)), "power": top.astype(float).round(4)}
