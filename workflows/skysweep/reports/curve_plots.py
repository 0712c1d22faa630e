"""Plots of one object's light curve."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from skysweep.lightcurves.bands import UNKNOWN_BAND
from skysweep.lightcurves.batch import Curves

_COLORS = {"u": "#6a4c93", "g": "#2a9d6a", "r": "#d1495b", "i": "#c98a1b", "z": "#3d7ea6", "y": "#6b4f3a"}
_MAX_ERROR_BARS = 3000
# Fixed axes rectangles, by panel count: a layout engine would double the rendering time.
_PANEL_BOXES = {1: [(0.07, 0.16, 0.92, 0.77)], 2: [(0.07, 0.16, 0.515, 0.77), (0.66, 0.16, 0.33, 0.77)]}


def get_band_color(curves: Curves, band_index: int) -> str:
    return _COLORS.get(curves.bands[band_index], f"C{band_index % 10}")


def iterate_bands(curves: Curves, object_index: int) -> Iterator[tuple[int, slice]]:
    for band_index in range(len(curves.bands)):
        start, stop = curves.edges[object_index * len(curves.bands) + band_index :][:2]
        if stop > start:
            yield band_index, slice(start, stop)


class PanelCache:
    """Figures of one or two panels, reused between candidates: creating axes took a third of a report's time."""

    def __init__(self) -> None:
        self._figures: dict[int, Figure] = {}

    def get_cleared_figure(self, count: int) -> tuple[Figure, list[Axes]]:
        if count not in self._figures:
            self._figures[count] = Figure(figsize=(12, 2.9))
            for box in _PANEL_BOXES[count]:
                _fix_label_positions(self._figures[count], self._figures[count].add_axes(box))
        figure = self._figures[count]
        for axes in figure.axes:
            for artist in filter(None, [*axes.lines, *axes.collections, axes.get_legend()]):
                artist.remove()
            axes.set(xlim=(0, 1), ylim=(0, 1), autoscale_on=True)
            axes.relim()
        return figure, figure.axes


def _fix_label_positions(figure: Figure, axes: Any) -> None:
    """Put the axis labels at fixed offsets, so that matplotlib need not measure every tick label."""
    axes.xaxis.set_label_coords(0.5, 0, offset_copy(axes.transAxes, figure, y=-20, units="points"))
    axes.yaxis.set_label_coords(0, 0.5, offset_copy(axes.transAxes, figure, x=-47, units="points"))


def _draw_limits(axes: Axes, limits: Curves, object_index: int, is_flux: bool) -> None:
    values = limits.fluxes[0] if is_flux else limits.value
    for band_index, rows in iterate_bands(limits, object_index):
        time, band_values, color = limits.time[rows], values[rows], get_band_color(limits, band_index)
        style: dict[str, Any] = {"marker": "v", "markersize": 3.5, "markerfacecolor": "none", "linestyle": "none"}
        axes.add_artist(Line2D(time, band_values, color=color, alpha=0.5, **style))
        # Only the deepest limit sets the axis range: a shallow one would flatten the curve.
        deepest = band_values.min() if is_flux else band_values.max()
        axes.update_datalim([(time[0], deepest), (time[-1], deepest)])


def draw_curve(
    axes: Axes,
    curves: Curves,
    object_index: int,
    period: float | None = None,
    as_flux: bool = False,
    legend: bool = True,
) -> None:
    """Plot the object at `object_index` against time or, given a `period` in days, against two cycles of phase."""
    values, errors = curves.fluxes if as_flux else (curves.value, curves.error)
    for band_index, points in iterate_bands(curves, object_index):
        x, y, error, color = curves.time[points], values[points], errors[points], get_band_color(curves, band_index)
        if period:
            x, y, error = np.r_[x / period % 1, x / period % 1 + 1], np.tile(y, 2), np.tile(error, 2)
        if len(x) <= _MAX_ERROR_BARS:
            bars = np.stack([np.c_[x, y - error], np.c_[x, y + error]], axis=1)
            axes.add_collection(LineCollection(list(bars), colors=color, linewidths=0.6, alpha=0.3), autolim=False)
        axes.plot(
            x, y, ".", color=color, markersize=4 if len(x) <= _MAX_ERROR_BARS else 1, label=curves.bands[band_index]
        )
    is_flux = as_flux or curves.is_flux
    if curves.limits is not None and not period:
        _draw_limits(axes, curves.limits, object_index, is_flux)
    axes.set(xlabel=f"phase at {period:.6g} days" if period else "MJD", ylabel="flux" if is_flux else "magnitude")
    axes.margins(0.02, 0.13)
    axes.ticklabel_format(useOffset=False)
    if not is_flux:
        axes.invert_yaxis()
    if legend and curves.bands != (UNKNOWN_BAND,) and not period and curves.counts[object_index].any():
        axes.legend(
            loc="upper right", ncols=6, fontsize=8, frameon=False, borderpad=0, handletextpad=0, columnspacing=0.6
        )
