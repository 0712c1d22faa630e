"""Normalizing the arguments of public functions."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def ensure_list(value: Any) -> list[Any]:
    """Return an iterable as a list, and wrap any other `value`, a str or a mapping in a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def convert_numpy_options(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate `function` so that it receives numpy scalars and vectors among its keywords as Python's own types.

    Otherwise a narrow integer could overflow, a float32 could change rounding, and an equal value would miss the
    checkpoints of an interrupted run.
    """

    @wraps(function)
    def call_function(*arguments: Any, **options: Any) -> Result:
        return function(*arguments, **_convert_numpy_values(options))

    return call_function


def _convert_numpy_values(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.ndim <= 1 and value.dtype.kind in "biufUT":
        return value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map(_convert_numpy_values, value))
    if type(value) is dict:
        return {_convert_numpy_values(key): _convert_numpy_values(item) for key, item in value.items()}
    return value
