"""Finding the built-in searches and those of plug-ins."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from skysweep.core.errors import SkysweepError
from skysweep.registry.entry_points import load_entry_points
from skysweep.registry.spec import SearchSpec

_BUILT_IN_PACKAGE = "skysweep.searches"
_ENTRY_POINT_GROUP = "skysweep.searches"


@cache
def list_specs() -> tuple[SearchSpec, ...]:
    """Return the specs of all searches, sorted by `order` and `command`."""
    specs: list[SearchSpec] = []
    (directory,) = import_module(_BUILT_IN_PACKAGE).__path__
    for path in sorted(Path(directory).glob("*/spec.py")):
        _register_specs(specs, import_module(f"{_BUILT_IN_PACKAGE}.{path.parent.name}.spec").SPECS)
    load_entry_points(_ENTRY_POINT_GROUP, partial(_register_specs, specs))
    return tuple(sorted(specs, key=lambda spec: (spec.order, spec.command)))


def get_spec(command: str) -> SearchSpec:
    """Return the spec of `command`."""
    specs = {spec.command: spec for spec in list_specs()}
    if command not in specs:
        raise SkysweepError(f"There is no search {command!r}. The searches are: {', '.join(specs)}.")
    return specs[command]


def find_result_spec(header: Mapping[str, Any]) -> SearchSpec | None:
    """Return the spec of the search that wrote the store with this `header`, or None if there is none."""
    signal = header.get("settings", {}).get("signal")
    matches = (spec for spec in list_specs() if spec.result_kind == header["kind"] and spec.signal in ("", signal))
    return next(matches, None)


def _register_specs(specs: list[SearchSpec], new_specs: SearchSpec | Iterable[SearchSpec]) -> None:
    """Append all of `new_specs` to `specs`, or raise and append none."""
    additions = [new_specs] if isinstance(new_specs, SearchSpec) else list(new_specs)
    names: set[str] = set()
    for spec in specs + additions:
        if not isinstance(spec, SearchSpec):
            raise TypeError(f"expected SearchSpec objects, got {spec!r}.")
        result_name = f"result kind {spec.result_kind!r}" + (f" of {spec.signal!r}" if spec.signal else "")
        for name in (*(f"command {command!r}" for command in (spec.command, *spec.commands)), result_name):
            if name in names:
                raise ValueError(f"the {name} is already registered.")
            names.add(name)
    specs += additions
