"""Conversion of a file's cells to numbers and ids. An invalid cell raises an error that quotes it."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skysweep.core.errors import SkysweepError
from skysweep.io.readers.number_marks import SPACES, find_thousands_separator, normalize_marks, remove_separators
from skysweep.store.ids import get_text_name, hash_texts
from skysweep.store.schema import Columns

SPREADSHEET_ERRORS = ("#n/a", "#value!", "#div/0!", "#num!", "#ref!", "#name?", "#null!")
_MISSING_WORDS = pa.array(["", "null", "none", "nan", "na", "n/a", "<na>", "-", "--", "?", "\\n", *SPREADSHEET_ERRORS])
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# More permissive than _NUMBER, so that a column in accounting notation is rejected instead of skipped.
_RESEMBLES_NUMBER = r"^[(+-]?(inf|[\p{Nd}.,][\p{Nd}.,\x{ff0e}\s\x{a0}]*(e[+-]?\d+)?)[)-]?$"
_ROUNDED_ID = r"^\d[.,]?\d*e\+?\d+$|^\d{16,}[.,]\d*$"
_TYPED_ID = r"^(0|-?[1-9]\d{0,17})$|^\d\.\d+e\+\d+$"
_FORMATTED_ID = rf"^(0|-?[1-9]\d{{0,17}})([.,]0*)?$|{_ROUNDED_ID}"
_PRECISION_LOSS = "which has lost digits to a floating-point number. Export the ids as integers or text."
_SEXAGESIMAL = (
    r"^(?P<sign>[+-]?)(?P<degrees>\d{1,3})(?P<mark>[:hd° ])\s*(?P<minutes>[0-5]?\d)[:m' ]\s*"
    r"(?P<seconds>(?:[0-5]?\d|60)(?:\.\d*)?)[s\"]?$"
)


def to_floats(
    cells: pa.ChunkedArray,
    name: str,
    sexagesimal_unit: float | None = None,
    factor: float = 1.0,
    get_separator: Callable[[str], str] | None = None,
) -> np.ndarray:
    """Return float64 values times `factor`, with NaN for empty cells.

    `sexagesimal_unit` is the degrees in "1:00:00", for an angle; such cells ignore `factor`. `get_separator` returns
    the thousands separator of the column that `cells` are a batch of.
    """
    cells = _decode_dictionary(cells)
    if not is_text(cells):
        _require_numeric(cells, name)
    with suppress(pa.ArrowInvalid):
        values = pc.cast(cells, pa.float64(), safe=False).to_numpy()
        return values if factor == 1 else values * factor
    text, separator = _normalize_text(cells), ""
    if pc.any(pc.match_substring(text, ",")).as_py():
        separator = get_separator(name) if get_separator else find_thousands_separator([text], name)
    text = normalize_marks(text, separator)
    is_number = pc.match_substring_regex(text, _NUMBER)
    values = pc.cast(pc.if_else(is_number, text, None), pa.float64()).to_numpy() * factor
    is_parsed = is_number
    if sexagesimal_unit is not None:
        angles = _parse_sexagesimal(text, sexagesimal_unit)
        values = np.where(np.isnan(angles), values, angles)
        is_parsed = pc.or_(is_number, pa.array(~np.isnan(angles)))
    _require_all(cells, is_parsed, f"column {name!r} holds {{}}, which is not a number.")
    return values


def find_column_separator(batches: Iterable[pa.ChunkedArray], name: str) -> str:
    """Return the thousands separator of a column of text, or of lists of text."""
    return find_thousands_separator((_normalize_text(flatten_lists(batch)) for batch in batches), name)


def to_ids(cells: pa.ChunkedArray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return exact int64 ids, and a mask of the non-empty cells. "Gaia DR3 123" is 123."""
    cells = _decode_dictionary(cells)
    if pa.types.is_floating(cells.type):
        exact_below = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        _require_all(cells, pc.less(pc.abs(cells), exact_below), f"column {name!r} holds {{}}, {_PRECISION_LOSS}")
    elif not is_text(cells):
        _require_numeric(cells, name)
    try:
        ids = pc.cast(cells, pa.int64())
    except pa.ArrowInvalid:
        text = _normalize_text(pc.cast(cells, pa.string()))
        text = pc.replace_substring_regex(text, r"^gaia\s*e?dr\d[\s_]+|^\+|^'", "")
        text = pc.replace_substring_regex(text, r"^(-?\d{1,15})[.,]0*$", r"\1")
        is_float = pc.match_substring_regex(text, _ROUNDED_ID)
        _require_all(cells, pc.invert(is_float), f"column {name!r} holds {{}}, {_PRECISION_LOSS}")
        _require_all(
            cells,
            pc.match_substring_regex(text, r"^-?\d{1,19}$"),
            f"column {name!r} holds {{}}, and ids must be integers. Use --column source_id=NAME.",
        )
        ids = pc.cast(text, pa.int64())
    return ids.fill_null(0).to_numpy(), ids.is_valid().to_numpy()


def to_text_ids(cells: pa.ChunkedArray, name: str, is_typed: bool = False) -> tuple[Columns, np.ndarray]:
    """Return integer or text ids as the column "id" of `store.ids`, and a mask of the non-empty cells.

    Text is a number only if it spells one without leading zeros. Unless `is_typed`, so do 7.0, +7 and 7,001.
    """
    cells = _decode_dictionary(cells)
    if not is_text(cells) and cells.type != pa.uint64():
        numbers, present = to_ids(cells, name)
        return {"id": numbers}, present
    # A long table repeats each id hundreds of times.
    encoded = pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode")
    distinct, rows = pa.chunked_array([pc.cast(encoded.dictionary, pa.string())]), encoded.indices.to_numpy()
    text = _normalize_text(distinct)
    if not is_typed:
        text = remove_separators(text, f",{SPACES}", ".")
        text = pc.replace_substring_regex(text, r"^['+](\d+)$", r"\1")
    is_number = pc.or_(
        pc.match_substring_regex(text, _TYPED_ID if is_typed else _FORMATTED_ID),
        pc.and_(pc.match_substring_regex(text, r"^[1-9]\d{18}$"), pc.less_equal(text, str(2**63 - 1))),
    )
    numbers, present = to_ids(pc.if_else(is_number, text, None), name)
    is_name = pc.invert(is_number).fill_null(False).to_numpy()
    if not is_name.any():
        return {"id": numbers[rows]}, present[rows]
    names = pc.if_else(is_name, pc.utf8_trim_whitespace(distinct), "").to_numpy().astype("T")
    ids = {"id": np.where(is_name, hash_texts(names), numbers)[rows], get_text_name("id"): names[rows]}
    return ids, (present | is_name)[rows]


def split_dates(cells: pa.ChunkedArray, name: str) -> tuple[pa.ChunkedArray, np.ndarray | None]:
    """Return the cells that are not calendar dates, and the modified Julian dates of the others, if there are any."""
    cells = _decode_dictionary(cells)
    if pa.types.is_duration(cells.type):
        return pa.chunked_array([pa.nulls(len(cells))]), cells.to_numpy() / np.timedelta64(1, "D")
    if pa.types.is_temporal(cells.type):
        return pa.chunked_array([pa.nulls(len(cells))]), _dates_to_mjd(cells)
    if not is_text(cells):
        return cells, None
    with suppress(pa.ArrowInvalid):
        return pc.cast(cells, pa.float64()), None
    text = _normalize_text(cells)
    is_date = pc.match_substring_regex(text, r"\d[-/:]\d|\d\.\d+\.\d|[a-z]{3}.*\d{4}")
    if not pc.any(is_date).as_py():
        return cells, None
    dates = pc.if_else(is_date, text, None)
    _require_all(
        cells,
        pc.match_substring_regex(dates, r"^\d{4}[-/.]\d|[a-z]{3}.*\d{4}"),
        f"column {name!r} holds {{}}, which is an invalid or ambiguous date. Write dates as YYYY-MM-DD.",
    )
    return pc.if_else(is_date, None, cells), _dates_to_mjd(pc.utf8_upper(dates))


def _dates_to_mjd(cells: pa.ChunkedArray) -> np.ndarray:
    import pandas as pd

    dates = pd.to_datetime(cells.to_pandas(), format="mixed", utc=True)
    return ((dates - pd.Timestamp("1858-11-17", tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)


def to_flags(cells: pa.ChunkedArray, name: str) -> np.ndarray:
    """Return integers, with 1 for true and 0 for false or empty."""
    cells = _decode_dictionary(cells)
    if is_text(cells):
        cells = pc.replace_substring_regex(_normalize_text(cells), "^(f|false|no)$", "0")
        cells = pc.replace_substring_regex(cells, "^(t|true|yes)$", "1")
        # Exact above 2**53, and reads hexadecimal.
        with suppress(pa.ArrowInvalid):
            cells = pc.cast(cells, pa.int64())
    if pa.types.is_boolean(cells.type) or pa.types.is_integer(cells.type):
        return cells.fill_null(pa.scalar(0).cast(cells.type)).to_numpy()
    return np.nan_to_num(to_floats(cells, name)).astype(np.int64)


def to_signs(cells: pa.ChunkedArray, name: str) -> np.ndarray:
    """Return -1 where a cell is false, 0 or negative, and 1 where it is true, positive or missing."""
    decoded = _decode_dictionary(cells)
    is_missing = (_normalize_text(decoded) if is_text(decoded) else cells).is_null(nan_is_null=True).to_numpy()
    return np.where((to_flags(cells, name) > 0) | is_missing, 1, -1)


def to_labels(cells: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Return the distinct cells as text, with "" for empty ones, and each cell's index into them."""
    encoded = pc.dictionary_encode(_decode_dictionary(cells).combine_chunks(), null_encoding="encode")
    distinct = pa.chunked_array([pc.cast(encoded.dictionary, pa.string())])
    labels = pc.if_else(_normalize_text(distinct).is_valid(), pc.utf8_trim_whitespace(distinct), "")
    return labels.to_pylist(), encoded.indices.to_numpy()


def is_mostly_numeric(cells: pa.ChunkedArray) -> bool:
    """Return whether at least half of the non-empty cells resemble numbers."""
    cells = _decode_dictionary(cells)
    if not is_text(cells):
        return _is_numeric(cells)
    fraction = pc.mean(pc.match_substring_regex(_normalize_text(cells), _RESEMBLES_NUMBER)).as_py()
    return fraction is None or fraction >= 0.5


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def to_lists(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parse text such as "[1.5, 2.5]" into lists of text. Return any other column unchanged."""
    if not is_text(cells) or not pc.any(pc.starts_with(pc.cast(cells.drop_null()[:1], pa.string()), "[")).as_py():
        return cells
    stripped = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"""[\[\]"',]""", " "))
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(stripped, ""), None, stripped))


def flatten_lists(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = to_lists(_decode_dictionary(cells))
    return pc.list_flatten(cells) if is_list(cells.type) else cells


def _decode_dictionary(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def is_text(cells: pa.ChunkedArray) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(test(cells.type) for test in tests)


def _require_numeric(cells: pa.ChunkedArray, name: str) -> None:
    if not _is_numeric(cells):
        raise SkysweepError(f"column {name!r} is of type {cells.type}, expected a numeric scalar.")


def _normalize_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pc.cast(cells, pa.string())))
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(text, _MISSING_WORDS), None, text)


def _parse_sexagesimal(text: pa.ChunkedArray, unit: float) -> np.ndarray:
    parts = pc.extract_regex(text, _SEXAGESIMAL)
    degrees, minutes, seconds = (
        pc.cast(pc.struct_field(parts, field), pa.float64()).to_numpy() for field in ("degrees", "minutes", "seconds")
    )
    sign, mark = (pc.struct_field(parts, field).to_numpy() for field in ("sign", "mark"))
    scale = np.where(sign == "-", -1, 1) * np.where((mark == "d") | (mark == "°"), 1, unit)
    return scale * (degrees + minutes / 60 + seconds / 3600)


def _require_all(cells: pa.ChunkedArray, is_valid: pa.ChunkedArray, message: str) -> None:
    row = pc.index(is_valid, False).as_py()
    if row >= 0:
        raise SkysweepError(message.replace("{}", repr(cells[row].as_py())[:60]))
