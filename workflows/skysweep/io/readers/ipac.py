"""IPAC tables, in which the Exoplanet Archive serves Kepler's data-validation light curves."""

import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from skysweep.core.errors import SkysweepError
from skysweep.io.readers.base import BATCH_ROWS, Part, TableFile
from skysweep.io.readers.text import MAX_HEADER_BYTES, parse_keyword_value


class IpacFile(TableFile):
    """A column lies between two bars of the header, whose rows give names, types, units and the words for null."""

    suffixes = (".tbl", ".ipac")
    has_target_keywords = True

    def read_header(self) -> None:
        with self.open_stream() as file:
            head, _ = self._split_header(file)
        for line in head:
            name, equals, value = line.removeprefix("\\").partition("=")
            if equals and line[0] == "\\" and line[1] != " ":
                self.keywords[name.strip().upper()] = parse_keyword_value(value)
        if not (rows := [line.rstrip() for line in head if line.startswith("|")]):
            raise SkysweepError("it has no row of names between bars, as an IPAC table does.")
        self._bars = [index for index, letter in enumerate(rows[0]) if letter == "|"]
        # Old tables pad their header with hyphens, which are otherwise part of a null value such as -999.
        padding = " -" if "|-" in rows[0] or "-|" in rows[0] else " "
        cells = [[cell.strip(padding) for cell in row[1:-1].split("|")] for row in rows] + [[]] * 3
        self.column_names, self.units = cells[0], dict(zip(cells[0], cells[2], strict=False))
        self._nulls = dict(zip(self.column_names, cells[3], strict=False))

    def _split_header(self, file: IO[bytes]) -> tuple[list[str], Iterator[str]]:
        text, head, size = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace"), [], 0
        while (line := text.readline(MAX_HEADER_BYTES)) and (line[0] in "\\|" or not line.strip()):
            head.append(line)
            if (size := size + len(line)) >= MAX_HEADER_BYTES:
                raise SkysweepError(f"its header is longer than the limit of {MAX_HEADER_BYTES:,} bytes.")
        return head, filter(str.strip, chain([line], text))

    def estimate_row_count(self) -> float:
        head, fraction = self.read_head()
        return head.count(b"\n") / fraction

    def read_batches(self, names: Sequence[str], part: Part) -> Iterator[pa.Table]:
        with self.open_stream() as file:
            _, rows = self._split_header(file)
            while lines := list(islice(rows, BATCH_ROWS)):
                if len(lines[-1]) <= self._bars[-2] and not lines[-1].endswith("\n"):
                    raise SkysweepError("its last row is truncated. Download it again.")
                text = pa.array(lines, pa.large_string())
                yield pa.table({name: self._slice_cells(text, name) for name in names})

    def _slice_cells(self, lines: pa.Array, name: str) -> pa.Array:
        number = self.column_names.index(name)
        cells = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(lines, *self._bars[number : number + 2]))
        is_null = pc.is_in(cells, pa.array(["", "null", self._nulls.get(name, "")]))
        return pc.if_else(is_null, None, cells).cast(pa.string())
