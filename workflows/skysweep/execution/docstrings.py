"""Filling the docstring of a search's public function from its settings."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args, get_origin

from skysweep.registry.settings import SearchSettings, list_union_members
from skysweep.registry.spec import SearchSpec

Function = TypeVar("Function", bound=Callable[..., Any])

_TO = """\
to : path
    The store to write. An interrupted search resumes from its checkpoints there."""
_EXECUTION_OPTIONS = """\
workers : int, optional
    The number of Dask workers; by default as many as the search can use, and locally at most one per core.
cluster : str or distributed.Client, default "local"
    ``"local"``, ``"slurm"``, ``"kubernetes"``, a scheduler's address, or the path of a profile.
overwrite : bool, default False
    Whether to replace an existing store at `to`."""


def document_search(spec: SearchSpec) -> Callable[[Function], Function]:
    """Return a decorator that replaces ``{to}``, ``{settings}`` and ``{execution_options}`` in a docstring."""

    def fill_docstring(function: Function) -> Function:
        model, docstring = spec.settings_model, inspect.cleandoc(function.__doc__ or "")
        names = [name for name in inspect.signature(function).parameters if name in model.model_fields]
        settings = "\n".join(_describe_setting(model, name) for name in names)
        for key, text in {"to": _TO, "execution_options": _EXECUTION_OPTIONS, "settings": settings}.items():
            docstring = docstring.replace(f"{{{key}}}", text)
        function.__doc__ = docstring
        return function

    return fill_docstring


def _describe_setting(model: type[SearchSettings], name: str) -> str:
    field, info = model.model_fields[name], model.get_setting_info(name)
    type_name = _describe_type(field.annotation, "object" if info.role in ("value", "path_or_id") else "path")
    default = "optional" if field.default in (None, ()) else f"default {field.default!r}"
    description = f"{field.description or ''} Default: {info.default_text}." if info.default_text else field.description
    return f"{name} : {type_name}, {default}\n" + textwrap.indent(textwrap.fill(description or "", 116), "    ")


def _describe_type(annotation: Any, fallback: str) -> str:
    names = []
    for member in list_union_members(annotation):
        if get_origin(member) is Literal:
            names.append("{" + ", ".join(map(repr, get_args(member))) + "}")
        elif get_origin(member) is tuple:
            item = _describe_type(get_args(member)[0], fallback)
            names += [item, f"sequence of {item}"] if ... in get_args(member) else [f"tuple of {item}"]
        else:
            names.append(member.__name__ if member in (bool, int, float, str) else fallback)
    return " or ".join(dict.fromkeys(names))
