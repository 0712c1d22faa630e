"""A table's magnitudes or fluxes, their errors and their upper limits, calibrated and in the store's units."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skysweep.core.errors import SkysweepError
from skysweep.ingestion.lightcurves.products import Product
from skysweep.io import column_aliases
from skysweep.io.measurements import PLACEHOLDER_MAGNITUDE, Cells, read_first_values, read_measurement
from skysweep.io.readers.base import TableFile
from skysweep.io.readers.cells import is_text, to_floats, to_signs
from skysweep.io.roles import ColumnSource, normalize_name
from skysweep.io.units import (
    DIMENSIONLESS,
    compute_factor,
    format_unit,
    get_stated_unit,
    parse_unit,
    require_factor,
)
from skysweep.lightcurves.batch import NANOJANSKY_ZERO_POINT, POGSON

_MAX_FLUX = 1e30
_ZERO_CENTRED_NAMES = set(map(normalize_name, column_aliases.ZERO_CENTRED_FLUX.split(", ")))


@dataclass(frozen=True)
class Brightness:
    """How one file's brightness is read. `sources` has the roles mag or flux, its error, and those that modify them."""

    sources: Mapping[str, ColumnSource]
    role: str  # "mag" or "flux"; "" in a table of upper limits alone
    stated_unit: str  # of the value, and of an error column that states none
    read_unit: str  # what both are converted to before calibration; "" converts nothing
    zero_point: float | None = None
    sign: int = 1
    trend_sign: int = 0
    is_zero_centred: bool = False
    is_normalised: bool = False
    is_stored_as_flux: bool = False
    has_default_unit: bool = False
    missing_flux: float | None = None

    @classmethod
    def from_file(
        cls, file: TableFile, sources: dict[str, ColumnSource], product: Product, keeps_magnitudes: bool
    ) -> "Brightness":
        """Remove from `sources` a zero point that does not apply."""
        if "flux" not in sources:
            sources.pop("zero_point", None)
            role = "mag" if "mag" in sources else ""
            unit = get_stated_unit(file, sources["mag"][0], is_magnitude=True) if role else ""
            return cls(sources, role, unit, "mag", is_stored_as_flux="sign" in sources and not keeps_magnitudes)

        name = sources["flux"][0]
        stated_unit = get_stated_unit(file, name) or product.flux_unit
        read_unit = _select_flux_unit(name, stated_unit)
        if not stated_unit and "fluxerr" in sources:
            stated_unit = read_unit = _infer_unit_from_error(file, name, sources["fluxerr"][0])
        if read_unit == "nJy" or product.is_normalised:
            sources.pop("zero_point", None)
        is_zero_centred = normalize_name(name) in _ZERO_CENTRED_NAMES
        if read_unit == DIMENSIONLESS and (factor := require_factor(name, stated_unit, read_unit)) != 1:
            # In ppm, ppt or per cent, the star's own level is usually subtracted.
            values = read_first_values(file, name, lambda cells: to_floats(cells, name, factor=factor))
            is_zero_centred = len(values) > 0 and abs(np.median(values)) < 0.5
        return cls(
            sources,
            "flux",
            stated_unit,
            read_unit,
            None if read_unit == "nJy" else product.zero_point,
            product.flux_sign,
            product.trend[1] if product.trend and "trend" in sources else 0,
            is_zero_centred,
            product.is_normalised,
            is_stored_as_flux=True,
            missing_flux=product.missing_flux,
            has_default_unit=bool(product.flux_unit) and not get_stated_unit(file, name),
        )

    @property
    def stored_role(self) -> str:
        return "flux" if self.is_stored_as_flux else self.role

    @property
    def stored_unit(self) -> str:
        if not self.is_stored_as_flux:
            return "mag"
        if self.is_normalised or self.read_unit == DIMENSIONLESS:
            return ""
        is_calibrated = self.role == "mag" or self.zero_point is not None or "zero_point" in self.sources
        return "nJy" if is_calibrated or self.read_unit == "nJy" else format_unit(self.read_unit)

    def describe_roles(self) -> dict[str, str]:
        steps = {
            f"{self.stated_unit} by the survey's convention": self.has_default_unit,
            f"zero point {self.zero_point}": self.zero_point is not None,
            "negated": self.sign < 0,
            "plus 1": self.is_zero_centred,
            "divided by each file's median": self.is_normalised,
            f"stored as flux in {self.stored_unit}": self.stored_role == "flux" and bool(self.stored_unit),
        }
        remarks = {self.role: ", ".join(text for text, applies in steps.items() if applies)} if self.role else {}
        return remarks | ({"limit": "the upper limit of a row without a detection"} if "limit" in self.sources else {})

    def read_values(self, cells: Cells, file: TableFile, row_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values and errors, and the magnitude of the limit for rows without a value. Others are NaN."""
        cells, is_limit = dict(cells), np.zeros(row_count, bool)
        limit, value, error = (np.full(row_count, np.nan) for _ in range(3))
        if "limit" in self.sources:
            limit = _read_limits(cells, file, self.sources["limit"])
            is_limit, limit = limit == 1, np.where((limit > 1) & (limit < PLACEHOLDER_MAGNITUDE), limit, np.nan)
        if self.role == "mag":
            name = self.sources["mag"][0]
            cells[name], is_marked = _strip_limit_marks(cells[name])
            is_limit |= is_marked
        if self.role:
            value = read_measurement(cells, file, self.sources[self.role], self.role, self.read_unit, self.stated_unit)
        if source := self.sources.get(f"{self.role}err"):
            error = read_measurement(cells, file, source, "", self.read_unit, self.stated_unit)
        if self.role == "flux":
            value, error = self._calibrate_flux(cells, file, value, error)
        else:
            # Such an error marks the magnitude as only a limit.
            is_limit |= error > PLACEHOLDER_MAGNITUDE
        if is_limit.any():
            limit = np.where(is_limit & np.isnan(limit), self._to_magnitudes(value), limit)
            value = np.where(is_limit, np.nan, value)
        if self.role == "mag" and self.is_stored_as_flux:
            value = self.read_signs(cells) * 10 ** (0.4 * (NANOJANSKY_ZERO_POINT - value))
            error = np.abs(value) * error / POGSON
        if self.is_stored_as_flux:
            value = np.where(np.abs(value) > _MAX_FLUX, np.nan, value)
        return value, np.where((error < 1 / _MAX_FLUX) | (error > _MAX_FLUX), np.nan, error), limit

    def read_signs(self, cells: Cells) -> np.ndarray:
        (name,) = self.sources["sign"]
        return to_signs(cells[name], name)

    def _to_magnitudes(self, value: np.ndarray) -> np.ndarray:
        if self.role == "mag":
            return value
        positive_flux = np.where((value > 0) & (self.stored_unit == "nJy"), value, np.nan)
        return NANOJANSKY_ZERO_POINT - POGSON * np.log(positive_flux)

    def _calibrate_flux(
        self, cells: Cells, file: TableFile, flux: np.ndarray, error: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.missing_flux is not None:
            flux = np.where(flux == self.missing_flux, np.nan, flux)
        zero_point: float | np.ndarray | None = self.zero_point
        if "zero_point" in self.sources:
            zero_point = read_measurement(cells, file, self.sources["zero_point"], "mag", "mag")
        if zero_point is not None:
            scale = 10 ** (0.4 * (NANOJANSKY_ZERO_POINT - zero_point))
            flux, error = flux * scale, error * scale
        if self.trend_sign:
            trend = read_measurement(cells, file, self.sources["trend"], "", self.read_unit, self.stated_unit)
            flux = flux + self.trend_sign * (trend - compute_median(trend))
        if self.is_zero_centred or (self.is_normalised and _is_zero_centred(flux)):
            flux = flux + 1
        return flux if self.sign == 1 else -flux, error


def compute_median(values: np.ndarray) -> float:
    """Return the median of the values that are not NaN, or 0 if there is none."""
    finite_values = values[~np.isnan(values)]
    return float(np.median(finite_values)) if len(finite_values) else 0.0


def _select_flux_unit(name: str, stated_unit: str) -> str:
    """Return nJy for a spectral flux density, DIMENSIONLESS for a ratio, and any other known unit as it is."""
    if not stated_unit:
        return ""
    if target := next((unit for unit in ("nJy", DIMENSIONLESS) if compute_factor(stated_unit, unit)), None):
        return target
    if compute_factor(stated_unit, "mag"):
        raise SkysweepError(
            f"column {name!r} is in {stated_unit}, so it is not a flux. Name it with --column mag=NAME."
        )
    if parse_unit(stated_unit) is None:
        require_factor(name, stated_unit, "nJy")
    return stated_unit


def _infer_unit_from_error(file: TableFile, flux_name: str, error_name: str) -> str:
    """Return the unit of a flux that states none, where its error may state one."""
    error_unit = get_stated_unit(file, error_name)
    unit = _select_flux_unit(error_name, error_unit)
    if unit == "nJy":
        raise SkysweepError(
            f"column {error_name!r} is in {error_unit}, but {flux_name!r} states no unit. "
            f"State it, as in --column 'flux={flux_name} ({error_unit})'."
        )
    return unit


def _is_zero_centred(flux: np.ndarray) -> bool:
    """Return whether a mission's relative flux has had its mean level subtracted."""
    finite = flux[~np.isnan(flux)]
    return len(finite) > 20 and abs(np.median(finite)) < min(np.std(finite), 0.01)


def _strip_limit_marks(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """ASAS-SN writes >17.1 for a non-detection, and the AAVSO <17.1."""
    if not is_text(cells) or not any(pc.any(pc.match_substring(cells, mark)).as_py() for mark in "<>"):
        return cells, np.zeros(len(cells), bool)
    is_marked = pc.match_substring_regex(cells, r"^\s*[<>]").fill_null(False).to_numpy()
    return pc.replace_substring_regex(cells, r"^\s*[<>]=?", ""), is_marked


def _read_limits(cells: Cells, file: TableFile, source: ColumnSource) -> np.ndarray:
    """Return the magnitudes of a limit column. One that only marks limits gives 1 for true and 0 for false."""
    column = cells[source[0]]
    if pa.types.is_boolean(column.type):
        column = pc.cast(column, pa.int8())
    elif (
        is_text(column)
        and pc.any(pc.match_substring_regex(column, r"^\s*([<>]|[tfyn][a-z]*\s*$)", ignore_case=True)).as_py()
    ):
        column = pc.replace_substring_regex(column, r"(?i)^\s*([<>]=?|t|true|y|yes)\s*$", "1")
        column = _strip_limit_marks(pc.replace_substring_regex(column, r"(?i)^\s*(f|false|n|no)\s*$", "0"))[0]
    return read_measurement(dict(cells) | {source[0]: column}, file, source, "", "mag")
