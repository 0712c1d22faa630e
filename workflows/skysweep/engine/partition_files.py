"""The format of the temporary files that tasks exchange: uncompressed arrays, with random access to rows.

A file is the length of its header, a JSON header with each array's type and offset, and the arrays. On a disk it is
mapped into memory. In object storage, only the byte ranges that are used are fetched.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from skysweep.core.filesystem import is_remote, read_ranges, stage_file
from skysweep.store.schema import Columns

_ALIGNMENT = 64
_HEADER_PREFETCH_BYTES = 2**14
# Rows nearer than this are fetched in one request.
_GAP_ROWS = 2**14
_UTF8 = ":utf8"


def write_arrays(path: Path, columns: Columns) -> None:
    arrays: Columns = {}
    for name, values in columns.items():
        if values.dtype.kind in "TUO":
            _, offsets, text = pa.array(values.tolist(), pa.large_string()).buffers()
            arrays[name] = np.frombuffer(offsets, np.int64, len(values) + 1)
            arrays[name + _UTF8] = np.frombuffer(text, np.uint8)
        else:
            arrays[name] = np.ascontiguousarray(values)
    byte_offsets = np.cumsum([0, *(_align_size(values.nbytes) for values in arrays.values())]).tolist()
    layout = {
        name: [values.dtype.str, len(values), byte_offset]
        for (name, values), byte_offset in zip(arrays.items(), byte_offsets, strict=False)
    }
    header = json.dumps({"arrays": layout, "bytes": byte_offsets[-1]}).encode()
    header = header.ljust(_align_size(len(header) + 8) - 8)
    with stage_file(path) as scratch, scratch.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for values in arrays.values():
            file.write(values.data)
            file.write(bytes(_align_size(values.nbytes) - values.nbytes))


def _align_size(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class ArrayFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        (head,) = read_ranges(path, [(0, _HEADER_PREFETCH_BYTES)])
        self._start = 8 + int.from_bytes(head[:8], "little")
        if self._start > len(head):
            (head,) = read_ranges(path, [(0, self._start)])
        header = json.loads(head[8 : self._start])
        self._layout = header["arrays"]
        self.names = [name for name in self._layout if not name.endswith(_UTF8)]
        # Pages that are never fetched into take no memory.
        size = self._start + header["bytes"]
        self._bytes = np.empty(size, np.uint8) if is_remote(path) else np.asarray(np.memmap(path, mode="r", shape=size))

    def read(self, names: Sequence[str], rows: slice | np.ndarray = slice(None)) -> Columns:
        """A slice of a numeric column is a view of the file, and must be copied to outlive it."""
        text_names = [name for name in names if name + _UTF8 in self._layout]
        self._fetch_spans(
            [(name, *span) for name in names if name not in text_names for span in self._list_spans(name, rows)]
        )
        return {
            name: self._read_text(name, rows) if name in text_names else self._view_array(name)[rows] for name in names
        }

    def _read_text(self, name: str, rows: slice | np.ndarray) -> np.ndarray:
        offsets, text = self._view_array(name), self._view_array(name + _UTF8)
        indices = np.arange(*rows.indices(len(offsets) - 1)) if isinstance(rows, slice) else rows
        if not len(indices):
            return np.empty(0, "T")
        first, stop = int(indices.min()), int(indices.max()) + 1
        self._fetch_spans([(name, first, stop + 1)])
        self._fetch_spans([(name + _UTF8, int(offsets[first]), int(offsets[stop]))])
        cells = pa.LargeStringArray.from_buffers(stop - first, *map(pa.py_buffer, (offsets[first : stop + 1], text)))
        return cells.take(indices - first).to_numpy(zero_copy_only=False).astype("T")

    def _view_array(self, name: str) -> np.ndarray:
        dtype, count, byte_offset = self._layout[name]
        return np.frombuffer(self._bytes, dtype, count, self._start + byte_offset)

    def _list_spans(self, name: str, rows: slice | np.ndarray) -> list[tuple[int, int]]:
        if not is_remote(self.path):
            return []
        count = self._layout[name][1]
        if isinstance(rows, slice):
            return [rows.indices(count)[:2]]
        edges = np.flatnonzero(np.diff(np.bincount(rows // _GAP_ROWS) > 0, prepend=False, append=False))
        return np.minimum(edges * _GAP_ROWS, count).reshape(-1, 2).tolist()

    def _fetch_spans(self, spans: list[tuple[str, int, int]]) -> None:
        if not is_remote(self.path):
            return
        ranges = []
        for name, first, stop in spans:
            dtype, _, byte_offset = self._layout[name]
            if stop > first:
                width = np.dtype(dtype).itemsize
                ranges.append((self._start + byte_offset + first * width, self._start + byte_offset + stop * width))
        for (start, stop), content in zip(ranges, read_ranges(self.path, ranges), strict=True):
            self._bytes[start:stop] = np.frombuffer(content, np.uint8)
