"""The arrays of a fitted model as one table. The header records their names, dtypes and shapes."""

from dataclasses import fields
from typing import Any

import numpy as np

from skysweep.store.reader import Table
from skysweep.store.schema import Column, Columns, Schema

_SCHEMA = (Column("value", "float64", "", "The arrays that the header lists, flattened and one after another"),)


def get_field_arrays(model: Any) -> Columns:
    return {field.name: getattr(model, field.name) for field in fields(model)}


def pack_arrays(groups: dict[str, Columns]) -> tuple[tuple[Schema, Columns], list[list[Any]]]:
    entries = [(group, name, values) for group, arrays in groups.items() for name, values in arrays.items()]
    layout = [[group, name, values.dtype.name, list(values.shape)] for group, name, values in entries]
    return (_SCHEMA, {"value": np.concatenate([values.ravel() for *_, values in entries], dtype=float)}), layout


def unpack_arrays(table: Table, layout: list[list[Any]]) -> dict[str, Columns]:
    values, offset = table.read()["value"], 0
    groups: dict[str, Columns] = {}
    for group, name, dtype, shape in layout:
        size = int(np.prod(shape))
        groups.setdefault(group, {})[name] = values[offset : offset + size].astype(dtype).reshape(shape)
        offset += size
    return groups
