"""VOTables: the first table of a file. astropy's parser is many times slower, and loads the entire table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from xml.parsers import expat

import pyarrow as pa

from skysweep.core.errors import SkysweepError
from skysweep.core.time_systems import MJD_ORIGIN
from skysweep.io.readers.base import Part, TableFile, TimeFrame
from skysweep.io.readers.text import MAX_HEADER_BYTES
from skysweep.io.readers.votable_rows import BinaryRows, TextRows, VOTableField

MAX_ROW_BYTES = 2**27
_BLOCK_BYTES = 2**22
_STATUS = re.compile(rb"""INFO(?=[^>]*["']QUERY_STATUS["'])[^>]*value\s*=\s*["'](OVERFLOW|ERROR)""")
_TIME_ORIGINS = {"JD-origin": 0.0, "MJD-origin": MJD_ORIGIN}
_STATUS_DESCRIPTIONS = {b"OVERFLOW": "cut it at its row limit", b"ERROR": "reports an error in it"}


class _HeaderEnded(Exception):
    pass


class VOTableFile(TableFile):
    suffixes = (".vot", ".votable", ".xml")

    def read_header(self) -> None:
        self._fields: list[VOTableField] = []
        self._frames_by_id: dict[str, TimeFrame] = {}
        self._form, self._encoding, self._rows_tag, self._start = "", "utf-8", "", 0
        parser = expat.ParserCreate()
        parser.StartElementHandler = lambda tag, values: self._handle_element(tag, values, parser.CurrentByteIndex)
        parser.XmlDeclHandler = lambda version, encoding, _: setattr(self, "_encoding", encoding or "utf-8")
        with self.open_stream() as file:
            head = file.read(MAX_HEADER_BYTES)
        try:
            with suppress(_HeaderEnded):
                parser.Parse(head, len(head) < MAX_HEADER_BYTES)
                if len(head) == MAX_HEADER_BYTES:
                    raise SkysweepError(f"its header is longer than the limit of {MAX_HEADER_BYTES:,} bytes.")
        except expat.ExpatError as error:
            raise SkysweepError(f"it cannot be read ({error}).") from None
        if not self._fields:
            raise SkysweepError("it holds no table. It may be an archive's error page.")
        self._start = head.find(b">", self._start) + 1
        _check_status(head[: self._start])
        self.column_names = [field.name for field in self._fields]
        self.units = {field.name: field.unit for field in self._fields}
        self.time_frames = {
            field.name: self._frames_by_id[field.ref] for field in self._fields if field.ref in self._frames_by_id
        }
        # Some services omit the `ref` to their only TIMESYS.
        if len(self._frames_by_id) == 1 and not self.time_frames:
            (frame,) = self._frames_by_id.values()
            self.keywords = {"TIMESYS": frame.scale, "TREFPOS": frame.reference, "JDREF": frame.origin}

    def _handle_element(self, tag: str, attributes: dict[str, str], offset: int) -> None:
        name, self._start = tag.rpartition(":")[2], offset
        if name == "FIELD":
            self._fields.append(VOTableField.from_attributes(attributes))
        elif name == "VALUES" and self._form == "FIELD":
            self._fields[-1].null = attributes.get("null")
        elif name == "TIMESYS":
            origin = attributes.get("timeorigin", "").strip()
            self._frames_by_id[attributes.get("ID", "TIMESYS")] = TimeFrame(
                attributes.get("timescale", ""),
                attributes.get("refposition", ""),
                float(_TIME_ORIGINS.get(origin, origin)) if origin else None,
            )
        elif name == "STREAM" and (self._form not in ("BINARY", "BINARY2") or "href" in attributes):
            raise SkysweepError("its rows are in another file, which it only names. Ingest that one.")
        elif name in ("TABLEDATA", "STREAM", "TABLE") and self._fields:
            self._rows_tag = "" if name == "TABLE" else tag
            raise _HeaderEnded
        elif self._form == "DATA" and name not in ("BINARY", "BINARY2", "FITS", "PARQUET"):
            raise SkysweepError(f"its rows are in a {name} element, which is not of the VOTable standard.")
        if name in ("FIELD", "PARAM", "DATA", "BINARY", "BINARY2", "FITS", "PARQUET"):
            self._form = name

    def estimate_row_count(self) -> float:
        head, fraction = self.read_head()
        return sum(map(len, self._parse_blocks(self.column_names[:1], iter([head[self._start :]])))) / fraction

    def read_sample(self, names: Sequence[str]) -> pa.Table | None:
        return next(self._parse_blocks(names, self._read_blocks(2**18)), None)

    def read_batches(self, names: Sequence[str], part: Part) -> Iterator[pa.Table]:
        return self._parse_blocks(names, self._read_blocks(_BLOCK_BYTES), is_complete=True)

    def _parse_blocks(
        self, names: Sequence[str], blocks: Iterator[bytes], is_complete: bool = False
    ) -> Iterator[pa.Table]:
        if not self._rows_tag:
            return
        prefix, _, tag = self._rows_tag.rpartition(":")
        rows = (
            TextRows(self._fields, f"{prefix}:" * bool(prefix), self._encoding)
            if tag == "TABLEDATA"
            else BinaryRows(self._fields, has_nulls=self._form == "BINARY2")
        )
        for block in blocks:
            if columns := rows.read_block(block, [self.column_names.index(name) for name in names]):
                yield pa.table(columns, names=list(names))
            if len(rows.rest) > MAX_ROW_BYTES:
                raise SkysweepError(f"it is damaged, or a row exceeds the limit of {MAX_ROW_BYTES >> 20} MB.")
        if is_complete and not rows.is_finished:
            raise SkysweepError("its last row is truncated. Download it again.")

    def _read_blocks(self, size: int) -> Iterator[bytes]:
        """Yield the content of the row element, in blocks of about `size` bytes."""
        end, carry = f"</{self._rows_tag}".encode(), b""
        with self.open_stream() as file:
            if file.read(self._start).endswith(b"/>"):
                return
            while block := file.read(size):
                text, ended, after = (carry + block).partition(end)
                if ended:
                    _check_status(after + file.read(2**20))
                    yield text
                    return
                # The closing tag may lie across two blocks.
                carry = text[-len(end) :]
                yield text[: -len(end)]
        raise SkysweepError("it is truncated. Download it again.")


def _check_status(text: bytes) -> None:
    if status := _STATUS.search(text):
        raise SkysweepError(
            f"the archive {_STATUS_DESCRIPTIONS[status[1]]}, so rows are missing. Download it in smaller parts, "
            "or delete its QUERY_STATUS line to take it as it is."
        )
