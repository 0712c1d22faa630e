"""Tables that astropy wrote: its YAML header, and the masked and Time columns that it splits into simple ones."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skysweep.core.time_systems import MJD_ORIGIN
from skysweep.io.readers.base import Part, TableFile, TimeFrame
from skysweep.io.readers.cells import is_list, is_text, to_flags, to_floats, to_lists

_SERIALIZED_COLUMNS = "__serialized_columns__"
# As Julian dates. lightkurve registers the last two formats, so astropy alone cannot convert them.
_FORMAT_ORIGINS = {"jd": 0.0, "mjd": MJD_ORIGIN, "bkjd": 2454833.0, "btjd": 2457000.0}


def apply_astropy_header(file: TableFile, text: str) -> None:
    """Set the units, keywords and serialized columns of `file` from the YAML header `text`."""
    import yaml

    # The base loader builds only strings, whatever tags astropy has left in the header.
    header = yaml.load(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    file.units |= {column["name"]: column["unit"] for column in header["datatype"] if column.get("unit")}
    entries = header.get("meta") or {}
    # An ordered mapping is a list of one-item mappings.
    meta = entries if isinstance(entries, dict) else {key: value for entry in entries for key, value in entry.items()}
    file.serialized_columns = meta.pop(_SERIALIZED_COLUMNS, {})
    file.keywords |= {key.upper(): value for key, value in meta.items() if isinstance(value, str) and value != "null"}


class AstropyTable(TableFile):
    """The logical columns of another reader: masked cells are null, and a Time is one column of days."""

    def __init__(self, stored: TableFile) -> None:
        vars(self).update(vars(stored))
        self._stored = stored
        self.has_target_keywords, self.has_typed_cells = stored.has_target_keywords, stored.has_typed_cells
        self.read_header()

    def read_header(self) -> None:
        self._masks: dict[str, str] = {}
        self._times: dict[str, tuple[list[str], str, str]] = {}  # the stored columns, the format and the scale
        for name, node in self.serialized_columns.items():
            self._parse_node(name, node)
        hidden = {*self._masks.values(), *(part for parts, *_ in self._times.values() for part in parts)}
        renamed = {parts[0]: name for name, (parts, *_) in self._times.items()}
        hidden -= renamed.keys()
        self.column_names = [renamed.get(name, name) for name in self.column_names if name not in hidden]

    def _parse_node(self, name: str, node: Any) -> None:
        if not isinstance(node, dict):
            return
        if "mask" in node and (mask := _get_stored_name(node["mask"])) in self.column_names:
            self._masks[_get_stored_name(node)] = mask
        if "format" in node and node.get("__class__", "").endswith((".Time", ".TimeDelta")):
            parts = [_get_stored_name(node.get(key)) for key in (("jd1", "jd2") if "jd1" in node else ("value",))]
            if set(parts) <= set(self.column_names) and node["__class__"].endswith("TimeDelta"):
                # Its parts are added up as they are.
                self._times[name] = parts, "mjd", ""
                self.units[name] = "s" if len(parts) == 1 and node["format"] == "sec" else "d"
            elif set(parts) <= set(self.column_names):
                time_format = "jd" if len(parts) == 2 else node["format"]
                self._times[name] = parts, time_format, node["scale"]
                self.time_frames[name] = TimeFrame(node["scale"], "", MJD_ORIGIN)
        for key, child in node.items():
            self._parse_node(f"{name}.{key}", child)

    def _get_stored_names(self, names: Sequence[str]) -> list[str]:
        parts = [part for name in names for part in (self._times[name][0] if name in self._times else [name])]
        return list(dict.fromkeys([*parts, *(self._masks[part] for part in parts if part in self._masks)]))

    def _decode_batch(self, batch: pa.Table, names: Sequence[str]) -> pa.Table:
        def get_cells(name: str) -> pa.ChunkedArray:
            return _apply_mask(batch[name], batch[self._masks[name]]) if name in self._masks else batch[name]

        def decode_column(name: str) -> pa.ChunkedArray | np.ndarray:
            if name not in self._times:
                return get_cells(name)
            parts, time_format, scale = self._times[name]
            return _to_mjd(list(map(get_cells, parts)), name, time_format, scale)

        return pa.table({name: decode_column(name) for name in names})

    def read_batches(self, names: Sequence[str], part: Part) -> Iterator[pa.Table]:
        for batch in self._stored.read_batches(self._get_stored_names(names), part):
            yield self._decode_batch(batch, names)
        self.comment_row_count = self._stored.comment_row_count

    def read_sample(self, names: Sequence[str]) -> pa.Table | None:
        batch = self._stored.read_sample(self._get_stored_names(names))
        return None if batch is None else self._decode_batch(batch, names)

    def plan_parts(self) -> list[Part]:
        return self._stored.plan_parts()

    def estimate_row_count(self) -> float:
        return self._stored.estimate_row_count()


def _get_stored_name(node: Any) -> str:
    """Return the name of the stored column that holds the data of a serialized attribute."""
    if not isinstance(node, dict):
        return ""
    return node.get("name") or _get_stored_name(node.get("data") or node.get("value"))


def _apply_mask(cells: pa.ChunkedArray, mask: pa.ChunkedArray) -> pa.ChunkedArray:
    mask = to_lists(mask)
    if not is_list(mask.type):
        return pc.if_else(to_flags(mask, "mask") != 0, None, cells)
    lists = to_lists(cells)
    elements = _apply_mask(pc.list_flatten(lists), pc.list_flatten(mask)).combine_chunks()
    offsets = np.r_[0, np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())]
    return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, elements)])


def _to_mjd(parts: list[pa.ChunkedArray], name: str, time_format: str, scale: str) -> np.ndarray:
    if time_format in _FORMAT_ORIGINS:
        first, *others = (to_floats(part, name) for part in parts)
        return sum(others, first + (_FORMAT_ORIGINS[time_format] - MJD_ORIGIN))
    from astropy.time import Time, TimeString

    (cells,) = parts
    if issubclass(Time.FORMATS[time_format], TimeString) and is_text(cells):
        values = np.array(pc.cast(cells, pa.string()).fill_null("").to_pylist(), str)
        is_valid = values != ""
    else:
        values = to_floats(cells, name)
        is_valid = np.isfinite(values)
    days = np.full(len(values), np.nan)
    if is_valid.any():
        with warnings.catch_warnings(action="ignore"):
            days[is_valid] = Time(values[is_valid], format=time_format, scale=scale).mjd
    return days
