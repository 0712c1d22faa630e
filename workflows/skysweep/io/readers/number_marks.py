"""Decimal marks and thousands separators in numbers that are written as text."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from skysweep.core.errors import SkysweepError

SPACES = r" \x{a0}\x{202f}"
_OTHER_MARK = {",": ".", ".": ","}


def _is_grouped(text: pa.ChunkedArray, separators: str, decimal_marks: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([{decimal_marks}]\d*)?$")


def remove_separators(text: pa.ChunkedArray, separators: str, decimal_marks: str) -> pa.ChunkedArray:
    """Remove `separators` from the cells in which they separate thousands."""
    is_grouped = _is_grouped(text, separators, decimal_marks)
    if not pc.any(is_grouped).as_py():
        return text
    return pc.if_else(is_grouped, pc.replace_substring_regex(text, f"[{separators}]", ""), text)


def find_thousands_separator(batches: Iterable[pa.ChunkedArray], name: str) -> str:
    """Return "," or "." if the column has both marks and only that one can separate thousands, and otherwise ""."""
    examples: dict[str, str] = {}
    candidates, has_batch_without_comma = set(_OTHER_MARK), False
    for batch in batches:
        text = remove_separators(batch, SPACES, ".,")
        marked = {mark: text.filter(pc.match_substring(text, mark)) for mark in _OTHER_MARK}
        has_batch_without_comma |= len(marked["."]) > 0 and len(marked[","]) == 0
        for mark, cells in marked.items():
            if len(cells):
                examples.setdefault(mark, cells[0].as_py())
                if not pc.all(_is_grouped(cells, mark, _OTHER_MARK[mark])).as_py():
                    candidates.discard(mark)
    if len(examples) < 2:
        return ""
    if len(candidates) == 2:
        raise SkysweepError(f"column {name!r} holds {examples[',']!r}, whose comma may be a thousands separator.")
    # A batch without commas is converted without this scan, so its points would become decimal marks.
    if "." in candidates and has_batch_without_comma:
        raise SkysweepError(
            f"column {name!r} holds both {examples['.']!r} and {examples[',']!r}. Remove the thousands separators."
        )
    return "".join(candidates)


def normalize_marks(text: pa.ChunkedArray, thousands_separator: str) -> pa.ChunkedArray:
    """Return the cells with decimal points and without thousands separators."""
    text = remove_separators(text, SPACES, ".,")
    text = pc.replace_substring(text, thousands_separator, "") if thousands_separator else text
    return pc.replace_substring(text, ",", ".")
