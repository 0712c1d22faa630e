"""Delimited text: CSV with any common separator, ECSV, and VizieR's tab-separated values."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from skysweep.core.errors import SkysweepError
from skysweep.io.readers.astropy_tables import apply_astropy_header
from skysweep.io.readers.base import BATCH_ROWS, Part, TableFile
from skysweep.io.readers.cells import SPREADSHEET_ERRORS

MAX_HEADER_BYTES = 2**22
MAX_TITLE_ROWS = 100
_SEPARATORS = (",", ";", "\t", "|", " ")
_UNITS = {"deg", "degree", "degrees", "rad", "mas", "mas/yr", "h:m:s", "mag", "d", "day", "days", "jy", "njy"}
_UNITS |= {"arcsec", "arcsec/yr", "hours", "s", "seconds", "mmag", "mjy", "ujy", "ppm", "ppt", "e-/s"}
_BLOCK_BYTES = 2**24
_KEYWORD = re.compile(r"#\s*([^=]{1,80}?)\s*=\s*(.*)")
_SPREADSHEET_ERROR = f"(?i)^({'|'.join(map(re.escape, SPREADSHEET_ERRORS))})"
_NUMBER = re.compile(r"[-+]?([\d.,][\d., ]*(e[-+]?\d+)?|nan|inf)?", re.I)
_OPEN_QUOTE = re.compile(r' *+(?:(?:"(?:[^"]|"")*+"|[^" ][^ ]*+) ++)*+"(?:[^"]|"")*+')
_RULE = re.compile(r"[-=\s,;|]*-{3}[-=\s,;|]*")


class TextFile(TableFile):
    suffixes = (".csv", ".ecsv", ".tsv", ".txt", ".dat", ".pysis")

    def read_header(self) -> None:
        lines = self._read_first_lines()
        self._first_row, self._separator, self.column_names = self._find_header(lines)
        if self.count_known_names(self.column_names) < 2 and (headerless := _detect_headerless(lines)):
            self._first_row, self._separator, count = headerless
            self.column_names, self.has_header = [f"col{number + 1}" for number in range(count)], False
        if lines[0].startswith("# %ECSV"):
            comments = lines[1 : self._first_row - 1]
            apply_astropy_header(self, "\n".join(line[2:] for line in comments if line.startswith("# ")))
        else:
            matches = filter(None, map(_KEYWORD.fullmatch, lines[: self._first_row]))
            self.keywords = {match[1].upper(): parse_keyword_value(match[2]) for match in matches}
        if self._separator == " ":
            # ZTF's forced photometry has commas between its names, and only spaces between its cells.
            self.column_names = [name.removesuffix(",") for name in self.column_names]
        # A row of units may follow the header, and VizieR adds a row of dashes.
        below = _split_cells(lines[self._first_row], self._separator) if len(lines) > self._first_row else []
        if _UNITS & {cell.strip("[]() ").lower() for cell in below} and not any(map(_is_number, below)):
            self.units = dict(zip(self.column_names, (cell.strip("[]() ") for cell in below), strict=False))
            self._first_row += 1
        if len(lines) > self._first_row and _RULE.fullmatch(lines[self._first_row]):
            self._first_row += 1
        # pyarrow skips rows within its first block only.
        self._header_bytes = sum(len(line.encode()) + 2 for line in lines[: self._first_row])
        self._has_rows = any(line.strip() for line in lines[self._first_row :])
        rows = (_split_cells(line, self._separator) for line in lines[self._first_row :] if _is_data(line))
        # K2SFF ends each row, but not its header, with a separator.
        if (first_row := next(rows, []))[-1:] == [""] and len(first_row) == len(self.column_names) + 1:
            self.column_names.append("")

    def _read_first_lines(self) -> list[str]:
        """Return every leading comment, and enough further lines to include the header."""
        lines: list[str] = []
        size = data_line_count = 0
        with self.open_stream() as stream, io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as file:
            while data_line_count < MAX_TITLE_ROWS + 4 and (line := file.readline(MAX_HEADER_BYTES)):
                if "\0" in line:
                    raise SkysweepError("it is not UTF-8 text. Save it as UTF-8, or correct its suffix.")
                size += len(line)
                if size >= MAX_HEADER_BYTES:
                    raise SkysweepError(f"its header is longer than the limit of {MAX_HEADER_BYTES:,} bytes.")
                lines.append(line.rstrip("\n"))
                data_line_count += _is_data(line)
        if not data_line_count:
            raise SkysweepError("it is empty.")
        return lines

    def _find_header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """Return the row, separator and names that maximize the known names, and then the words above data cells.

        The last comment may be the header.
        """
        data_rows = [row for row, line in enumerate(lines) if _is_data(line)]
        commented = [row for row in range(data_rows[0]) if lines[row].startswith("#")][-1:]
        best = ((-1, 0), 0, "", [""])
        for row in [*commented, *data_rows]:
            if best[0][0] >= 3 and row > best[1] and re.search(r"\d\.\d", lines[row]):
                break
            below = next((later for later in data_rows if later > row), None)
            for separator in _SEPARATORS:
                names = _split_header(lines[row].lstrip("#"), separator)
                known = self.count_known_names(names) or (-1 if row in commented else 0)
                cells = _split_cells(lines[below], separator) if below else []
                above_data = row in data_rows and len(cells) == len(names) > 1 and any(map(_is_number, cells))
                score = known, sum(name[:1].isalpha() for name in names) * above_data
                if score > best[0]:
                    best = (score, row + 1, separator, names)
        return best[1:]

    def read_batches(self, names: Sequence[str], part: Part, block_bytes: int | None = None) -> Iterator[pa.Table]:
        """Yield text columns, which the module `cells` converts by the same rules for every format."""
        if not self._has_rows:
            return
        labels = [str(number) for number in range(len(self.column_names))]
        requested = [str(self.column_names.index(name)) for name in names]
        parsed = list(dict.fromkeys([*requested, "0"]))
        comment_row_count = 0
        with self.open_stream() as file:
            if self._separator == " ":
                tables = self._read_aligned_batches(file, labels, parsed)
            else:
                tables = arrow_csv.open_csv(
                    file,
                    arrow_csv.ReadOptions(
                        skip_rows=self._first_row,
                        column_names=labels,
                        block_size=(block_bytes or _BLOCK_BYTES) + self._header_bytes,
                        use_threads=False,
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=self._separator,
                        newlines_in_values=True,
                        invalid_row_handler=self._skip_if_blank,
                    ),
                    arrow_csv.ConvertOptions(
                        include_columns=parsed,
                        column_types=dict.fromkeys(parsed, pa.string()),
                        null_values=["", "null"],
                        strings_can_be_null=True,
                    ),
                )
            for table in map(pa.table, tables):
                is_comment = pc.starts_with(table["0"], "#").fill_null(False)
                if pc.any(is_comment).as_py():
                    is_error = pc.match_substring_regex(table["0"], _SPREADSHEET_ERROR).fill_null(False)
                    is_comment = pc.and_not(is_comment, is_error)
                    comment_row_count += pc.sum(is_comment).as_py()
                    table = table.filter(pc.invert(is_comment))
                yield self._drop_repeated_headers(table).select(requested).rename_columns(list(names))
        self.comment_row_count = comment_row_count

    def estimate_row_count(self) -> float:
        head, fraction = self.read_head()
        return max(len(head.splitlines()) - self._first_row, 0) / fraction

    def _drop_repeated_headers(self, table: pa.Table) -> pa.Table:
        """Drop the headers of files that were concatenated. An object may be named like its column."""
        is_header = None
        for label in table.column_names:
            name = self.column_names[int(label)]
            matches = pc.equal(pc.utf8_trim(table[label], " ,"), name).fill_null(not name)
            is_header = matches if is_header is None else pc.and_(is_header, matches)
            if not pc.any(is_header).as_py():
                return table
        return table.filter(pc.invert(is_header))

    def read_sample(self, names: Sequence[str]) -> pa.Table | None:
        return next(self.read_batches(names, None, block_bytes=2**18), None)

    def _read_aligned_batches(self, file: IO[bytes], labels: list[str], requested: list[str]) -> Iterator[pa.Table]:
        # pyarrow cannot treat consecutive spaces as one separator.
        lines = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
        records = _iter_records(islice(lines, self._first_row, None), len(labels))
        rows = csv.reader(records, delimiter=" ", skipinitialspace=True)
        while True:
            cells: dict[str, list[str]] = {label: [] for label in requested}
            for row in islice(rows, BATCH_ROWS // 4):
                if len(row) != len(labels):
                    raise SkysweepError(f"expected {len(labels)} columns, got {len(row)}: {' '.join(row)[:80]}")
                for label, column in cells.items():
                    column.append(row[int(label)])
            if not cells[requested[0]]:
                return
            yield pa.table(cells)

    def _skip_if_blank(self, row: arrow_csv.InvalidRow) -> str:
        text = row.text.strip(' \t"' + self._separator)
        return "error" if _is_data(text) else "skip"


def parse_keyword_value(text: str) -> str:
    """Return the value of a header line, without the quotes and the comment that it may have from a FITS card."""
    quoted = re.match(r"""\s*(['"])(.*?)\1""", text)
    return (quoted[2] if quoted else text.partition(" /")[0]).strip()


def _is_data(line: str) -> bool:
    """Whether a line is neither empty nor a comment. A spreadsheet's #N/A starts no comment."""
    return bool(line.strip()) and (not line.startswith("#") or re.match(_SPREADSHEET_ERROR, line) is not None)


def _iter_records(lines: Iterator[str], column_count: int) -> Iterator[str]:
    """Yield the stripped, non-empty records. A quoted cell may span several lines.

    A comment is passed on only if it is a complete row, so that it is counted.
    """
    for line in lines:
        if not _is_data(line.lstrip()):
            if len(line.strip().lstrip("#").split()) == column_count:
                yield " ".join("#" * column_count)
        else:
            while (
                '"' in line
                and _OPEN_QUOTE.fullmatch(line)
                and len(line) < csv.field_size_limit()
                and (more := next(lines, ""))
            ):
                line += more
            yield line.strip()


def _detect_headerless(lines: list[str]) -> tuple[int, str, int] | None:
    """Return the first row, the separator and the column count of a headerless table, or None if it has a header."""
    data_rows = [row for row, line in enumerate(lines) if line.strip(' \t,;"') and _is_data(line)]
    # A comma comes last, since it may be the decimal mark.
    for separator in (";", "\t", "|", " ", ","):
        cells = {row: _split_cells(lines[row], separator) for row in data_rows}
        numeric = [row for row in data_rows if len(cells[row]) > 1 and all(map(_NUMBER.fullmatch, cells[row]))]
        if numeric and not (separator == " " and any(cell.endswith(",") for cell in cells[numeric[0]])):
            first, width = numeric[0], len(cells[numeric[0]])
            for row in reversed(data_rows[: data_rows.index(first)]):
                # A header may lack one name, above pandas' index or after a last separator.
                if sum(map(bool, cells[row])) < max(2, width - 1) or len(cells[row]) != width:
                    break
                # A row of as many cells is a header, if of unknown names, unless it holds a measurement.
                if not any(re.fullmatch(r"[-+]?\d*[.,]\d+", cell) for cell in cells[row]):
                    return None
                first = row
            return first, separator, width
    return None


def _is_number(cell: str) -> bool:
    return cell.lstrip("+-")[:1].isdigit()


def _split_header(line: str, separator: str) -> list[str]:
    """Between spaces, a unit in brackets belongs to the name before it."""
    names: list[str] = []
    for cell in _split_cells(line, separator):
        if separator == " " and names and cell.startswith(("(", "[")):
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names


def _split_cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]
