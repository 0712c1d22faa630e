"""Columns as numbers in the store's units."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from skysweep.core.errors import SkysweepError
from skysweep.core.spherical_geometry import wrap_ra
from skysweep.io.readers.base import TableFile
from skysweep.io.readers.cells import flatten_lists, to_floats
from skysweep.io.roles import ColumnSource
from skysweep.io.units import get_stated_unit, require_factor
from skysweep.store.schema import Columns

_SEXAGESIMAL_UNITS = {"ra": 15.0, "dec": 1.0}
# Catalogues write -999 or 99.99 for a magnitude that they lack.
PLACEHOLDER_MAGNITUDE = 90
_FIRST_VALUE_COUNT = 100

Cells = Mapping[str, pa.ChunkedArray]


def read_measurement(
    cells: Cells, file: TableFile, source: ColumnSource, role: str, unit: str = "", default_unit: str = ""
) -> np.ndarray:
    """Return finite values or NaN, in `unit` if that is given. A column that states no unit is in `default_unit`."""
    first, *second = (_convert_numbers(cells[name], file, name, role, unit, default_unit) for name in source)
    return first - second[0] if second else first


def _convert_numbers(
    cells: pa.ChunkedArray, file: TableFile, name: str, role: str, unit: str, default_unit: str
) -> np.ndarray:
    factor = require_factor(name, get_stated_unit(file, name, unit == "mag") or default_unit, unit) if unit else 1.0
    values = to_floats(cells, name, _SEXAGESIMAL_UNITS.get(role), factor, file.get_thousands_separator)
    if role in ("mag", "color"):
        return np.where(np.abs(values) < PLACEHOLDER_MAGNITUDE, values, np.nan)
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def read_positions(cells: Cells, file: TableFile, sources: Mapping[str, ColumnSource], rows: int) -> Columns:
    """Return `ra` in [0, 360) and `dec` in degrees, both NaN where either is missing."""
    if not {"ra", "dec"} <= set(sources):
        return {"ra": np.full(rows, np.nan), "dec": np.full(rows, np.nan)}
    ra, dec = (read_measurement(cells, file, sources[role], role, "deg") for role in ("ra", "dec"))
    if (missing := np.isnan(ra) != np.isnan(dec)).any():
        ra, dec = np.where(missing, np.nan, ra), np.where(missing, np.nan, dec)
    for role, values, limit in (("ra", ra, 360), ("dec", dec, 90)):
        if (outside := np.abs(values) > limit).any():
            raise SkysweepError(
                f"column {sources[role][0]!r} holds {values[outside][0]:g}, which is not a valid {role} in degrees."
            )
    return {"ra": wrap_ra(ra) if ((ra < 0) | (ra == 360)).any() else ra, "dec": dec}


def read_first_values(file: TableFile, name: str, convert: Callable[[pa.ChunkedArray], np.ndarray]) -> np.ndarray:
    """Return the first 100 finite values of column `name`, which are the same for any size of batch."""

    def get_finite_values(batch: pa.Table) -> np.ndarray:
        values = convert(flatten_lists(batch[name]))
        return values[np.isfinite(values)]

    if (sample := file.read_sample([name])) is not None and len(
        values := get_finite_values(sample)
    ) >= _FIRST_VALUE_COUNT:
        return values[:_FIRST_VALUE_COUNT]
    values = np.empty(0)
    for batch in file.read_batches([name], None):
        if len(values := np.r_[values, get_finite_values(batch)]) >= _FIRST_VALUE_COUNT:
            break
    return values[:_FIRST_VALUE_COUNT]
