"""The dashboard's sky map, which the scheduler serves at /sky from the client's last progress report."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

import hpgeom
import numpy as np
from distributed import Scheduler
from jinja2 import Environment, PackageLoader
from tornado import web

_KEY = "skysweep"
_WIDTH = 1000


def add_sky_page(dask_scheduler: Scheduler) -> None:
    if dask_scheduler.get_metadata([_KEY], None) is not None:
        return
    dask_scheduler.set_metadata([_KEY], "{}")
    routes = dask_scheduler.http_application
    routes.add_application(web.Application([(r".*/sky", _SkyPage, {"scheduler": dask_scheduler})]))
    # Dask has no public way to add to its menu, and the page works without the entry.
    with suppress(AttributeError, LookupError, StopIteration):
        pages = next(app.applications for app in routes.applications if hasattr(app, "applications"))
        pages["/status"].application.handlers[0]._func.args[1]["pages"].insert(1, "sky")


def update_sky_page(progress: str, dask_scheduler: Scheduler) -> int:
    """Store `progress` on the scheduler, and return the number of worker threads."""
    dask_scheduler.set_metadata([_KEY], progress)
    return dask_scheduler.total_nthreads


class _SkyPage(web.RequestHandler):
    def initialize(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def get(self) -> None:
        self.write(render_sky_page(json.loads(self._scheduler.get_metadata([_KEY])), self._scheduler.total_nthreads))


def render_sky_page(progress: dict[str, Any], workers: int) -> str:
    sky = progress.get("sky") or {}
    drawing = _build_drawing(sky["order"], tuple(sky["cells"])) if sky.get("cells") else None
    shapes = dict.fromkeys("wdf", "")
    for outline, state in zip(drawing["cells"], sky["states"], strict=True) if drawing else ():
        shapes[state] += outline
    template = Environment(loader=PackageLoader("skysweep.engine", "."), autoescape=True).get_template("dashboard.html")
    return template.render(**progress, workers=workers, drawing=drawing, shapes=shapes)


def _project_hammer(east: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """The Hammer equal-area projection, with east to the left and north up."""
    half, latitude = np.radians(east) / 2, np.radians(dec)
    depth = np.sqrt(1 + np.cos(latitude) * np.cos(half))
    return np.stack([-2 * np.cos(latitude) * np.sin(half) / depth, -np.sin(latitude) / depth], axis=-1)


def _wrap_longitude(degrees: np.ndarray) -> np.ndarray:
    return (degrees + 180) % 360 - 180


@lru_cache(maxsize=1)
def _build_drawing(order: int, cells: tuple[int, ...]) -> dict[str, Any]:
    """SVG paths of the cells and of a grid, scaled to the survey's own extent."""
    ra, _ = hpgeom.pixel_to_angle(2**order, np.array(cells))
    mean = np.exp(1j * np.radians(ra)).mean()
    middle = np.degrees(np.angle(mean)) % 360 if abs(mean) > 0.5 else 180.0
    corner_ra, corner_dec = (np.atleast_2d(angles) for angles in hpgeom.boundaries(2**order, np.array(cells)))
    east = _wrap_longitude(ra - middle)[:, None] + _wrap_longitude(corner_ra - ra[:, None])
    corners = _project_hammer(east.clip(-180, 180), corner_dec)
    low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    size = np.maximum(high - low, [2 * (high - low)[1], 0]) * 1.12
    origin, scale = (low + high - size) / 2, _WIDTH / size[0]

    def format_path(points: np.ndarray) -> str:
        return "M" + "L".join(f"{x:.1f},{y:.1f}" for x, y in (points - origin) * scale)

    step = next((step for step in (0.5, 1, 2, 5, 10, 15) if np.ptp(corner_dec) < 6 * step), 30)
    along, level = np.linspace(-1, 1, 181), (corner_dec.min() + corner_dec.max()) / 2
    meridians = np.arange(0, 360, step * (2 if step == 30 or abs(level) > 45 else 1))
    parallels = np.arange(step - 90, 90, step)
    grid_angles = [_wrap_longitude(meridians - middle), parallels]
    grid = [
        format_path(_project_hammer(np.full(181, east), 90 * along))
        for east in (*grid_angles[0], -180, 180)
        if abs(east) <= 40 * step
    ]
    grid += [
        format_path(_project_hammer(min(180, 40 * step) * along, np.full(181, dec)))
        for dec in parallels
        if abs(dec - level) <= 8 * step
    ]
    level = step * round(level / step)
    positions = [
        *_project_hammer(grid_angles[0], np.full(len(meridians), level)),
        *_project_hammer(np.full(len(parallels), grid_angles[0][np.abs(grid_angles[0]).argmin()]), parallels),
    ]
    texts = [f"{ra:g}°" for ra in meridians] + [f"{dec:+g}°" if dec != level else "" for dec in parallels]
    labels = [
        (*((position - origin) * scale).round(1), text)
        for position, text in zip(positions, texts, strict=True)
        if (np.abs(position - origin - size / 2) < size / 2).all()
    ]
    return {
        "cells": [format_path(outline) + "Z" for outline in corners],
        "grid": "".join(grid),
        "labels": labels,
        "size": (_WIDTH, round(size[1] * scale)),
    }
