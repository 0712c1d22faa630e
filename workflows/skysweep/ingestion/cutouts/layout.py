"""Reading a table of detections, whose cutouts are FITS files that it names, FITS bytes, or arrays."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass
from math import isqrt

import numpy as np
import pyarrow as pa

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import get_file_version, is_url, open_binary, resolve_path
from skysweep.ingestion.cutouts.batch import (
    BATCH_DETECTIONS,
    MISSING,
    CutoutBatch,
    get_band_name,
    get_night_names,
    is_positive,
)
from skysweep.ingestion.cutouts.centring import DetectionStamps, centre_stamps, restore_checksums
from skysweep.ingestion.features.layout import find_numeric_columns
from skysweep.ingestion.input_columns import declare_input_column
from skysweep.io.measurements import read_measurement, read_positions
from skysweep.io.readers.base import TableFile
from skysweep.io.readers.cells import is_list, to_labels, to_text_ids
from skysweep.io.readers.stamps import MAX_STAMP_BYTES, Stamp, get_source_pixel, read_stamp
from skysweep.io.roles import ColumnResolver, ColumnSource, Roles, normalize_name
from skysweep.io.time_columns import TimeColumn
from skysweep.store.ids import rename_ids
from skysweep.store.schema import DETECTION_COLUMNS, Schema, take_rows
from skysweep_kernels.cutouts.stamp_features import NAMES, PLANES

# Ids and dates, which do not characterize a detection and would lose precision in float32.
_NON_MEASUREMENTS = re.compile(r"(?i:jd|mjd)|(?i:^(cand|p|n|tbl|rf|program)id$|objectid|version)|Id$|_id$")
_RESERVED_NAMES = {"row", "image_file", *(f"image_{edge}" for edge in range(4))}
_RESERVED_NAMES |= {column.name for column in DETECTION_COLUMNS}


@dataclass(frozen=True)
class CutoutLayout:
    sources: dict[str, ColumnSource]
    input_columns: Schema  # the measurements
    name: str
    time: TimeColumn | None
    max_batch_rows = BATCH_DETECTIONS

    @classmethod
    def from_file(cls, file: TableFile, roles: Roles, name: str) -> "CutoutLayout":
        nests = {column.partition(".")[0] for column in file.column_names if "." in column}
        nest = next((nest for nest in ("candidate", "diaSource") if nest in nests), "")
        header = ColumnResolver(file.column_names, roles, nest)
        sources = header.find_all(list(roles.aliases))
        if not {"science", "difference"} & set(sources):
            header.require_roles(sources, ["difference"], "a table of cutouts")
        sources |= {"checksum": ("checksum",)} if "checksum" in file.column_names else {}
        assigned = {source[0] for source in sources.values()}
        short_names = {name.removeprefix(f"{nest}."): name for name in file.column_names if name not in assigned}
        others = [
            column
            for field, column in short_names.items()
            if not _NON_MEASUREMENTS.search(field) and field not in NAMES and (not nest or "." not in field)
        ]
        numeric = find_numeric_columns(file, others, _RESERVED_NAMES | set(roles.aliases), nest)[0]
        for short_name, column_name in short_names.items():
            if short_name.lower() == "isdiffpos" and short_name not in numeric:
                numeric["isdiffpos"] = (column_name,)
        columns = tuple(declare_input_column(file, field, source, "float32") for field, source in numeric.items())
        time = TimeColumn.from_file(file, sources["time"][0]) if "time" in sources else None
        return cls(sources | numeric, columns, name, time)

    def convert_batch(self, batch: pa.Table, file: TableFile, first_row: int, skip_counts: Counter[str]) -> CutoutBatch:
        rows, sources = len(batch), self.sources

        def read_labels(role: str) -> list[str]:
            labels, indices = to_labels(batch[sources[role][0]]) if role in sources else ([""], np.zeros(rows, int))
            return [labels[index] for index in indices]

        numbered = pa.chunked_array([[f"{self.name}:{row}" for row in range(first_row, first_row + rows)]], pa.string())
        ids, keep_mask = (
            to_text_ids(batch[sources["id"][0]], sources["id"][0]) if "id" in sources else to_text_ids(numbered, "row")
        )
        time = self.time.to_mjd(batch[self.time.name], file) if self.time else np.full(rows, np.nan)
        columns = rename_ids(ids, "id", "candid") | read_positions(batch, file, sources, rows) | {"time": time}
        columns["object_id"] = np.array(read_labels("object"), "T")
        columns["detector"] = np.array(read_labels("detector"), "T")
        columns["band"] = np.array(list(map(get_band_name, read_labels("band"))), "T")
        columns["night"] = get_night_names(time, "time" in sources and "midpoint" in sources["time"][0].lower())
        measurements = [column.name for column in self.input_columns]
        for name in measurements:
            values = (
                np.array(list(map(is_positive, read_labels(name))))
                if name == "isdiffpos"
                else read_measurement(batch, file, sources[name], "")
            )
            columns[name] = np.where((values == MISSING) | (np.abs(values) > 1e38), np.nan, values)

        spellings = {name.lower(): name for name in sorted(measurements)}
        axis_names = [spellings.get(f"{axis}pos", spellings.get(axis, axis)) for axis in "yx"]
        detector_y, detector_x = (columns.get(name, np.full(rows, np.nan)) for name in axis_names)
        is_rubin = "id" in sources and normalize_name(sources["id"][0]).endswith("diasourceid")
        if is_rubin:
            # Rubin gives a moving object's detections the object 0.
            columns["object_id"][columns["object_id"] == "0"] = ""
        centred = centre_stamps(
            [
                DetectionStamps(
                    [
                        _parse_stamp(batch[sources[plane][0]][row], file) if plane in sources else None
                        for plane in PLANES
                    ],
                    (detector_y[row], detector_x[row]),
                    (columns["ra"][row], columns["dec"][row]),
                    is_rubin,
                    "".join(axis_names).islower(),
                )
                for row in range(rows)
            ]
        )
        if "checksum" in sources:
            restore_checksums(centred, read_labels("checksum"))
        sizes = centred.columns["stamp_size"]
        skip_counts["no id"] += int((~keep_mask & (sizes > 0)).sum())
        skip_counts["no cutouts"] += int((keep_mask & (sizes == 0)).sum())
        skip_counts["empty"] += int((~keep_mask & (sizes == 0)).sum())
        keep_mask &= sizes > 0
        return CutoutBatch(take_rows(columns | centred.columns, keep_mask), centred.images[keep_mask])


def _parse_stamp(cell: pa.Scalar, file: TableFile) -> Stamp | None:
    if not cell.is_valid:
        return None
    if is_list(cell.type):
        values = cell.values.flatten() if is_list(cell.values.type) else cell.values
        height = len(cell.values) if is_list(cell.values.type) else isqrt(len(values))
        if is_list(cell.values.type) and len(cell.values.value_lengths().unique()) > 1:
            raise SkysweepError("the rows of a cutout differ in length.")
        if len(values) and (len(values) % height or (values is cell.values and height**2 != len(values))):
            raise SkysweepError(f"a cutout of {len(values)} pixels is not square. Store it as a list of rows.")
        return Stamp(values.to_numpy(zero_copy_only=False).astype(float).reshape(height, -1)) if len(values) else None
    content = cell.as_py()
    if isinstance(content, bytes) and content.startswith((b"SIMPLE", b"\x1f\x8b")):
        return read_stamp(content)
    name = (content.decode() if isinstance(content, bytes) else str(content)).strip()
    return _load_stamp(name, file) if name else None


def _load_stamp(name: str, table: TableFile) -> Stamp:
    from astropy.io import fits

    path = resolve_path(name) if is_url(name) else table.path.parent / name.replace("\\", "/")
    try:
        with open_binary(path) as file, warnings.catch_warnings(action="ignore"), fits.open(file) as hdus:
            hdu = next(hdu for hdu in hdus if hdu.is_image and len(hdu.shape) == 2)
            if max(get_file_version(path)[0], 4 * hdu.shape[0] * hdu.shape[1]) > MAX_STAMP_BYTES:
                raise SkysweepError(f"{path} exceeds the limit of {MAX_STAMP_BYTES >> 20} MB for a cutout.")
            wcs_header = hdu.header.tostring().encode() if "CRPIX1" in hdu.header else b""
            return Stamp(np.array(hdu.data), None, get_source_pixel(hdu.header), wcs_header)
    except FileNotFoundError:
        raise SkysweepError(f"it names the cutout {path}, which does not exist.") from None
    except (OSError, StopIteration, TypeError, ValueError):
        raise SkysweepError(f"it names the cutout {path}, which is not a complete FITS image.") from None
