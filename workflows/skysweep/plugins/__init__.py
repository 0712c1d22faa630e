"""The interface for distributions that add a search or a file format."""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

# The names in __init__.pyi load on first use, so that a plug-in's spec does not slow down `skysweep --help`.
# lazy_loader reads only stubs whose imports stay within their own package.
_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_text())
_MODULES = {alias.name: node.module for node in _STUB.body if isinstance(node, ast.ImportFrom) for alias in node.names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(str(_MODULES[name])), name)


def __dir__() -> list[str]:
    return __all__
