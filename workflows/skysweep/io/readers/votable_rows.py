"""The rows of a VOTable, a block at a time: as TABLEDATA, or as BINARY or BINARY2 in base 64."""

import html
import re
import struct
from binascii import a2b_base64
from contextlib import suppress
from dataclasses import dataclass
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from skysweep.core.errors import SkysweepError
from skysweep.store.schema import expand_ranges

_TYPES = {"short": ">i2", "int": ">i4", "long": ">i8", "float": ">f4", "double": ">f8", "unicodeChar": ">u2"}
_TYPES |= dict.fromkeys(("boolean", "bit", "unsignedByte", "char"), "u1") | {"floatComplex": "V8"}
_TYPES |= {"doubleComplex": "V16"}
_INTEGER_TYPES = ("unsignedByte", "short", "int", "long")
_ENCODINGS = {"char": "utf-8", "unicodeChar": "utf-16-be"}
_COMMENT_OR_CDATA = re.compile(rb"<!--.*?-->|<!\[CDATA\[(.*?)\]\]>", re.S)
_COUNT = struct.Struct(">I")


@dataclass
class VOTableField:
    name: str
    unit: str
    datatype: str
    shape: list[int]  # the axis that runs fastest comes first, and a variable axis is omitted
    is_variable: bool
    ref: str = ""
    null: str | None = None

    @classmethod
    def from_attributes(cls, attributes: dict[str, str]) -> "VOTableField":
        name, axes = attributes.get("name") or attributes["ID"], attributes.get("arraysize", "1").split("x")
        is_variable = axes[-1].endswith("*")
        shape = [] if axes == ["1"] else list(map(int, axes[: -1 if is_variable else None]))
        unit, datatype = attributes.get("unit", ""), attributes.get("datatype", "char")
        return cls(name, unit, datatype, shape, is_variable, attributes.get("ref", ""))

    def parse_integer(self, text: str) -> int:
        """A hexadecimal integer is a bit pattern, so it is negative if its sign bit is set."""
        if "x" not in text.lower():
            return int(text)
        value = int(text, 16)
        return value - 2**self.bits if self.datatype != "unsignedByte" and value >> (self.bits - 1) == 1 else value

    @property
    def is_array(self) -> bool:
        return (self.is_variable or bool(self.shape)) and self.datatype not in _ENCODINGS

    @property
    def bits(self) -> int:
        """The size of one element in bits."""
        return 1 if self.datatype == "bit" else 8 * np.dtype(_TYPES[self.datatype]).itemsize

    def to_lists(self, elements: pa.Array, counts: np.ndarray) -> pa.Array:
        for length in self.shape[: None if self.is_variable else -1]:
            elements, counts = pa.FixedSizeListArray.from_arrays(elements, length), counts // length
        return pa.LargeListArray.from_arrays(np.r_[0, np.cumsum(counts)], elements)


class TextRows:
    """Cells stay text, so that they become numbers by the rules of every other format."""

    def __init__(self, fields: list[VOTableField], prefix: str, encoding: str) -> None:
        self._fields, self._prefix, self._encoding = fields, prefix.encode(), encoding
        self.rest = b""

    @property
    def is_finished(self) -> bool:
        return b"<%bTD" % self._prefix not in _COMMENT_OR_CDATA.sub(b"", self.rest)

    def read_block(self, block: bytes, indices: list[int]) -> list[pa.Array]:
        """Return the columns at `indices` of the rows that `block` completes."""
        text, opened, comment = self.rest + block, b"", b""
        if b"!" in text:
            # A comment may continue in the next block.
            text = _COMMENT_OR_CDATA.sub(lambda match: _escape_xml(match[1] or b""), text)
            text, opened, comment = text.partition(b"<!")
        text, end, rest = text.rpartition(b"</%bTR" % self._prefix)
        self.rest = rest + opened + comment
        if not end:
            return []
        text = (text if text.isascii() else text.decode(self._encoding).encode()) + end
        starts, stops = self._find_cell_edges(np.frombuffer(text, np.uint8))
        return [_build_text_column(text, starts[:, index], stops[:, index], self._fields[index]) for index in indices]

    def _find_cell_edges(self, text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tags, width = np.flatnonzero(text == ord("<")), len(self._fields)
        first, second = (text[tags + len(self._prefix) + offset] for offset in (1, 2))
        is_cell = (first == ord("T")) & (second == ord("D"))
        rows = np.cumsum(is_cell)[(first == ord("T")) & (second == ord("R"))]
        if (np.diff(rows, append=is_cell.sum()) != width).any():
            raise SkysweepError(f"a row does not have a cell for each of its {width} fields.")
        cells = np.flatnonzero(is_cell)
        starts, stops = tags[cells] + len(self._prefix) + 4, tags[cells + 1]
        if (unusual := np.flatnonzero(text[starts - 1] != ord(">"))).size:
            closings = np.flatnonzero(text == ord(">"))
            starts[unusual] = closings[np.searchsorted(closings, starts[unusual])] + 1
        return starts.reshape(-1, width), stops.reshape(-1, width)


def _escape_xml(text: bytes) -> bytes:
    return text.replace(b"&", b"&amp;").replace(b"<", b"&lt;")


def _build_text_column(text: bytes, starts: np.ndarray, stops: np.ndarray, field: VOTableField) -> pa.Array:
    # Every other string of this array is a cell, and the rest are what lies between them.
    edges = pa.py_buffer(np.stack([starts, stops], axis=1).astype(np.int32))
    both = pa.StringArray.from_buffers(2 * len(starts) - 1, edges, pa.py_buffer(text))
    cells = pc.ascii_trim_whitespace(both.take(np.arange(0, len(both), 2)))
    if field.datatype in _ENCODINGS and pc.any(pc.match_substring(cells, "&")).as_py():
        cells = pa.array(map(html.unescape, cells.to_pylist()), pa.string())
    if not field.is_array:
        return _mask_nulls(cells, field)
    spaced = pc.replace_substring_regex(cells, *((r"([01])", r"\1 ") if field.datatype == "bit" else (",", " ")))
    lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(cells, ""), None, pc.ascii_trim_whitespace(spaced)))
    return field.to_lists(_mask_nulls(lists.flatten(), field), lists.value_lengths().fill_null(0).to_numpy())


def _mask_nulls(cells: pa.Array, field: VOTableField) -> pa.Array:
    cells = pc.if_else(pc.is_in(cells, pa.array(["", field.null or ""])), None, cells)
    is_integer = field.datatype in _INTEGER_TYPES
    if is_integer and any(pc.any(pc.starts_with(cells, prefix)).as_py() for prefix in ("0x", "0X")):
        cells = pa.array([cell and str(field.parse_integer(cell)) for cell in cells.to_pylist()], pa.string())
    if field.null and (is_integer or field.datatype in ("float", "double")):
        # The null value may be spelled in another way, as -999 is in -999.0.
        with suppress(pa.ArrowInvalid):
            numbers = pc.cast(cells, pa.int64() if is_integer else pa.float64())
            return pc.if_else(pc.equal(numbers, _parse_null(field)), None, cells)
    return cells


def _parse_null(field: VOTableField) -> float:
    return (field.parse_integer if field.datatype in _INTEGER_TYPES else float)(field.null or "")


class BinaryRows:
    """A row consists of fixed-length segments. Each but the last precedes a length-prefixed variable array."""

    def __init__(self, fields: list[VOTableField], has_nulls: bool) -> None:
        self._fields, self._has_nulls = fields, has_nulls
        self._locations: list[tuple[int, int]] = []  # of each field: its segment, and its offset in that
        self._segments: list[tuple[int, int]] = []  # the fixed bytes, and the bits for each of the array's length
        self._tail_bytes = -(-len(fields) // 8) * has_nulls
        for field in fields:
            self._locations.append((len(self._segments), self._tail_bytes))
            if field.is_variable:
                self._segments.append((self._tail_bytes, field.bits * prod(field.shape)))
                self._tail_bytes = 0
            else:
                self._tail_bytes += -(-field.bits * prod(field.shape) // 8)
        self.rest, self._undecoded = b"", b""

    @property
    def is_finished(self) -> bool:
        return not (self.rest or self._undecoded)

    def read_block(self, block: bytes, indices: list[int]) -> list[pa.Array]:
        """Return the columns at `indices` of the rows that `block` completes."""
        text = self._undecoded + block.replace(b"&#13;", b"").translate(None, b" \t\r\n")
        length = len(text) - len(text) % 4
        data, self._undecoded = self.rest + a2b_base64(text[:length], strict_mode=True), text[length:]
        starts = self._find_segment_starts(data)
        self.rest = data[starts[-1, -1] + self._tail_bytes :] if len(starts) else data
        return [self._read_column(data, starts, number) for number in indices if len(starts)]

    def _find_segment_starts(self, data: bytes) -> np.ndarray:
        if not self._segments:
            return np.arange(len(data) // self._tail_bytes)[:, None] * self._tail_bytes
        starts, cursor, width = [], 0, len(self._segments) + 1
        with suppress(struct.error):
            while True:
                for fixed, bits in self._segments:
                    starts.append(cursor)
                    cursor += fixed + 4 + (bits * _COUNT.unpack_from(data, cursor + fixed)[0] + 7) // 8
                starts.append(cursor)
                cursor += self._tail_bytes
        rows = np.array(starts[: len(starts) // width * width], np.int64).reshape(-1, width)
        return rows[rows[:, -1] + self._tail_bytes <= len(data)]

    def _read_column(self, data: bytes, starts: np.ndarray, number: int) -> pa.Array:
        field, (segment, offset), octets = self._fields[number], self._locations[number], np.frombuffer(data, np.uint8)
        cursor, counts = starts[:, segment] + offset, np.full(len(starts), prod(field.shape))
        if field.is_variable:
            cursor, counts = cursor + 4, counts * _read_numbers(octets, cursor, ">u4")
        absent = (octets[starts[:, 0] + number // 8] & (128 >> number % 8) > 0) & self._has_nulls
        if encoding := _ENCODINGS.get(field.datatype):
            spans = zip(cursor.tolist(), (cursor + counts * field.bits // 8).tolist(), strict=True)
            words = [data[start:stop].decode(encoding, "replace").partition("\0")[0] for start, stop in spans]
            return _mask_nulls(pa.array(words, pa.string(), mask=absent), field)
        if not field.is_array:
            return _build_elements(_read_numbers(octets, cursor, _TYPES[field.datatype]), field, absent)
        counts[absent] = 0
        if field.datatype == "bit":
            values = np.unpackbits(octets)[expand_ranges(8 * cursor, counts)]
        else:
            size = field.bits // 8
            offsets = np.repeat(cursor, counts) + size * expand_ranges(np.zeros_like(cursor), counts)
            values = _read_numbers(octets, offsets, _TYPES[field.datatype])
        return field.to_lists(_build_elements(values, field, np.zeros(len(values), bool)), counts)


def _read_numbers(octets: np.ndarray, offsets: np.ndarray, dtype: str) -> np.ndarray:
    stored = np.dtype(dtype)
    return sliding_window_view(octets, stored.itemsize)[offsets].view(stored)[:, 0].astype(stored.newbyteorder("="))


def _build_elements(values: np.ndarray, field: VOTableField, absent: np.ndarray) -> pa.Array:
    if field.datatype == "boolean":
        return pa.array(np.isin(values, list(b"Tt1")), mask=absent | ~np.isin(values, list(b"Tt1Ff0")))
    if field.datatype == "bit":
        return pa.array(values > 0, mask=absent)
    return pa.array(values, mask=absent | (values == _parse_null(field)) if field.null else absent)
