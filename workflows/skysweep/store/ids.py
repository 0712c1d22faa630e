"""Object ids, which are integers or text, as sortable integers.

During ingestion an id column is int64: the id itself, or the hash of a text id. The text accompanies
it, in a column that is absent where every id is a number. A store's ids are all text if any is.
"""

import re
from collections.abc import Sequence

import numpy as np

from skysweep.store.schema import Column, Columns, concat_rows, count_rows

_TEXT_SUFFIX = ":text"


def get_text_name(name: str) -> str:
    return name + _TEXT_SUFFIX


def hash_texts(texts: np.ndarray) -> np.ndarray:
    from pandas.util import hash_array

    return hash_array(texts.astype(object)).view(np.int64)


def parse_id(raw_id: int | str) -> int:
    """Return the int64 key of a user-supplied id: its value, or the hash of its text."""
    text = str(raw_id).strip()
    if re.fullmatch(r"[+-]?\d{1,19}", text) and abs(int(text)) < 2**63:
        return int(text)
    return hash_text(text)


def hash_text(text: str) -> int:
    return int(hash_texts(np.array([text], object))[0])


def rename_ids(columns: Columns, old: str, new: str) -> Columns:
    """Return the id column `old` and its text column, renamed to `new`."""
    return {new + suffix: columns[old + suffix] for suffix in ("", _TEXT_SUFFIX) if old + suffix in columns}


def concat_with_ids(parts: Sequence[Columns]) -> Columns:
    """Concatenate `parts`, filling in the text columns that a part lacks."""
    texts = {name for part in parts for name in part if name.endswith(_TEXT_SUFFIX)}
    return concat_rows([part | {name: np.zeros(count_rows(part), "T") for name in texts - set(part)} for part in parts])


def get_stored_values(columns: Columns, column: Column) -> np.ndarray:
    """Return the values of `column` in its stored dtype."""
    values = columns[column.name]
    if column.dtype != "str" or values.dtype.kind == "T":
        return values
    text = columns.get(get_text_name(column.name), np.zeros(len(values), "T")).copy()
    text[text == ""] = values[text == ""].astype("T")
    return text
