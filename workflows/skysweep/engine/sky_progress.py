"""The progress of a stage on the sky. Both patches and the cells of the map are row ranges."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import hpgeom
import numpy as np

from skysweep.engine.patches import Patch, RowPatch
from skysweep.store.schema import INDEX_ORDER
from skysweep.store.sky_index import SkyIndex

WAITING, DONE, FAILED = "wdf"
_MAX_CELLS = 3072


class SkyProgress:
    def __init__(self, index: SkyIndex) -> None:
        self._index = index
        self._order = next(
            order for order in range(INDEX_ORDER, 0, -1) if len(index.get_occupied_pixels(order)) <= _MAX_CELLS
        )
        self._cells = index.get_occupied_pixels(self._order)
        self._edges = [*self._find_first_rows(self._cells, self._order).tolist(), int(index.offsets[-1])]
        self._stage = ""
        self._rows_done, self._failed = np.zeros(len(self._cells), int), np.zeros(len(self._cells), bool)

    def _find_first_rows(self, pixels: np.ndarray, order: int) -> np.ndarray:
        return self._index.offsets[np.searchsorted(self._index.pixels, pixels << 2 * (INDEX_ORDER - order))]

    def begin_stage(self, name: str, items: Sequence[Any]) -> None:
        """Reset the map, unless the stage is a further round of the current one, or its items are not patches."""
        if name != self._stage and len(items) and isinstance(items[0], Patch | RowPatch):
            self._stage = name
            self._rows_done[:], self._failed[:] = 0, False

    def mark_patch(self, item: Any, failed: bool) -> None:
        if isinstance(item, Patch):
            start, stop = self._find_first_rows(np.array([item.pixel, item.pixel + 1]), item.order).tolist()
        elif isinstance(item, RowPatch):
            start, stop = item.start, item.stop
        else:
            return
        first, last = bisect_right(self._edges, start) - 1, min(bisect_left(self._edges, stop), len(self._cells))
        if failed:
            self._failed[first:last] = True
        else:
            self._rows_done[first:last] += np.diff(np.clip(self._edges[first : last + 1], start, stop))

    def describe_position(self, patch: RowPatch) -> str:
        """Return the position of the middle row as text, or an empty string if it has none."""
        pixel_index = np.searchsorted(self._index.offsets, (patch.start + patch.stop) // 2, "right") - 1
        if pixel_index >= len(self._index.pixels):
            return ""
        return "near RA {:.1f}, Dec {:.1f}".format(
            *hpgeom.pixel_to_angle(2**INDEX_ORDER, self._index.pixels[pixel_index])
        )

    def get_snapshot(self) -> dict[str, Any]:
        states = np.where(self._failed, FAILED, np.where(self._rows_done >= np.diff(self._edges), DONE, WAITING))
        return {"stage": self._stage, "order": self._order, "cells": self._cells.tolist(), "states": "".join(states)}
