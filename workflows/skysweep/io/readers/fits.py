"""FITS tables: the first table extension of a file."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import get_file_version
from skysweep.core.time_systems import SCALES
from skysweep.io.readers import pixels
from skysweep.io.readers.astropy_tables import apply_astropy_header
from skysweep.io.readers.base import PART_ROWS, Part, TableFile, TimeFrame
from skysweep.store.schema import concat_rows

_BATCH_BYTES = 2**26
# The values of TCTYPn that mark a time column (FITS 4.0, section 9).
_TIME_COLUMN_TYPES = (*SCALES, "TIME", "TDT", "ET", "IAT", "GMT", "GPS", "UT1", "LOCAL")
_COMMENT_WIDTH = 70


class FitsFile(TableFile):
    suffixes = (".fits", ".fit", ".fts")
    has_target_keywords = has_typed_cells = True

    def read_header(self) -> None:
        from astropy.io import fits

        with warnings.catch_warnings(action="ignore"), self.open_stream() as file, fits.open(file) as hdus:
            for self._extension, hdu in enumerate(hdus):
                if isinstance(hdu, fits.BinTableHDU | fits.TableHDU):
                    break
            else:
                raise SkysweepError("it holds no table extension.")
            self.column_names, self._is_ascii = hdu.columns.names, isinstance(hdu, fits.TableHDU)
            self._has_pixels = pixels.is_pixel_table(hdu)
            if self._has_pixels:
                self.column_names = [*(column.name for column in hdu.columns if not column.dim), *pixels.DERIVED]
            self.keywords = {**hdus[0].header, **hdu.header}
            self.units = {column.name: column.unit or "" for column in hdu.columns}
            self._read_time_columns(hdu)
            if header := _join_astropy_comments(hdu.header.get("COMMENT", [])):
                apply_astropy_header(self, header)
            self._rows, self._row_bytes = hdu.header["NAXIS2"], hdu.header["NAXIS1"]
            end = hdu.fileinfo()["datLoc"] + self._rows * self._row_bytes
        if not self.is_compressed and get_file_version(self.path)[0] < end:
            raise SkysweepError(f"it is truncated: its header declares {end:,} bytes. Download it again.")

    def _read_time_columns(self, hdu: Any) -> None:
        self._two_part_times: set[str] = set()
        for column in hdu.columns:
            if (scale := str(column.coord_type or "").strip().upper()) not in _TIME_COLUMN_TYPES:
                continue
            self.units[column.name] = column.unit or column.coord_unit or ""
            self.time_frames[column.name] = TimeFrame("" if scale == "TIME" else scale, column.time_ref_pos or "")
            if column.format == "2D":
                self._two_part_times.add(column.name)

    def _read_column(self, rows: Any, column: Any) -> pa.Array:
        values = rows[column.name]
        if column.name in self._two_part_times:
            return pa.array(values.sum(axis=1))
        if self._is_ascii:
            # astropy reads a blank or null integer as 0.
            text = np.char.strip(rows.view(np.ndarray)[column.name])
            return pa.array(np.asarray(values), mask=np.isin(text, [b"", str(column.null or "").strip().encode()]))
        return _to_arrow(values, _get_null_values(column))

    def estimate_row_count(self) -> float:
        return self._rows

    def plan_parts(self) -> list[Part]:
        if not self.can_be_mapped or self._rows <= PART_ROWS or self._has_pixels:
            return [None]
        return [(start, min(start + PART_ROWS, self._rows)) for start in range(0, self._rows, PART_ROWS)]

    def read_batches(self, names: Sequence[str], part: Part) -> Iterator[pa.Table]:
        from astropy.io import fits

        if self._has_pixels:
            yield from [self._read_photometry(names)] if self._rows else []
            return
        first, last = part or (0, self._rows)
        step = max(1, _BATCH_BYTES // self._row_bytes)
        with self.open_local_copy() as path:
            for start in range(first, last, step):
                # Reopened for each batch, so that the mapped pages leave the worker's memory.
                with warnings.catch_warnings(action="ignore"), fits.open(path, memmap=True) as hdus:
                    hdu = hdus[self._extension]
                    rows = hdu.data[start : min(start + step, last)]
                    batch = {name: self._read_column(rows, hdu.columns[name]) for name in names}
                yield pa.table(batch)

    def _read_photometry(self, names: Sequence[str]) -> pa.Table:
        from astropy.io import fits

        step = max(1, _BATCH_BYTES // self._row_bytes)
        with (
            self.open_local_copy() as path,
            warnings.catch_warnings(action="ignore"),
            fits.open(path, memmap=True) as hdus,
        ):
            rows = hdus[self._extension].data
            aperture = pixels.find_aperture(hdus, rows["FLUX"])
            derived = concat_rows(
                [pixels.compute_photometry(rows[start : start + step], aperture) for start in range(0, len(rows), step)]
            )
            return pa.table({name: _to_arrow(derived[name] if name in derived else rows[name], []) for name in names})

    def read_sample(self, names: Sequence[str]) -> pa.Table | None:
        is_cheap = self.can_be_mapped and not self._has_pixels
        return next(self.read_batches(names, (0, min(100, self._rows))), None) if is_cheap else None


def _join_astropy_comments(comments: Sequence[str]) -> str:
    """Return the YAML header that astropy has wrapped into COMMENT cards, or "" if there is none."""
    lines = list(dropwhile("--BEGIN-ASTROPY-SERIALIZED-COLUMNS--".__ne__, comments))[1:]
    return "".join(
        line[:_COMMENT_WIDTH] if line[_COMMENT_WIDTH:] == "\\" else f"{line}\n"
        for line in takewhile("--END-ASTROPY-SERIALIZED-COLUMNS--".__ne__, lines)
    )


def _get_null_values(column: Any) -> list[float]:
    """TNULLn is a stored value, to which TSCALn and TZEROn apply as they do to the data."""
    if not isinstance(column.null, int):
        return []
    scale, zero = column.bscale or 1, column.bzero or 0
    # For unsigned integers astropy writes the physical value instead.
    is_unsigned = scale == 1 and zero in (2**15, 2**31, 2**63)
    return [column.null * scale + zero, *[column.null] * is_unsigned]


def _to_arrow(values: np.ndarray, null_values: list[float]) -> pa.Array:
    if values.ndim >= 2 or values.dtype == object:
        flat = np.concatenate(list(values)) if len(values) else np.empty(0)
        return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, values)]), _to_arrow(flat, null_values))
    native = np.array(values, dtype=values.dtype.newbyteorder("="))
    return pa.array(native, mask=np.any([native == null for null in null_values], axis=0) if null_values else None)
