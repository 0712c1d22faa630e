"""What holds for every built-in search."""

import inspect
import sys
from dataclasses import fields

import pytest

import skysweep
from skysweep.registry.discovery import find_result_spec, get_spec, list_specs

SPECS = pytest.mark.parametrize("spec", list_specs(), ids=lambda spec: spec.command)


def find_public_function(spec):
    functions = [getattr(skysweep, name) for name in skysweep.__all__]
    (function,) = (
        function
        for function in filter(inspect.isfunction, functions)
        if function.__module__ == f"{spec.package}.api"
        and any(getattr(sys.modules[function.__module__], name, None) is spec for name in function.__code__.co_names)
    )
    return function


@SPECS
def test_every_hook_can_be_imported(spec):
    hooks = [
        value
        for field in fields(spec)
        if field.name != "description" and isinstance(value := getattr(spec, field.name), str) and ":" in value
    ]
    assert spec.run in hooks
    assert all(spec.import_object(hook) is not None for hook in (*hooks, *spec.commands.values()))


@SPECS
def test_public_function_has_the_settings_and_their_defaults(spec):
    function = find_public_function(spec)
    parameters = inspect.signature(function).parameters
    defaults = {
        name: parameters[name].default
        for name in parameters.keys() - {"survey", "to", "workers", "cluster", "overwrite"}
    }
    assert defaults.keys() == spec.settings_model.model_fields.keys()
    assert spec.settings_model(**defaults).get_non_defaults() == {}
    assert all(f"\n{name} : " in function.__doc__ for name in parameters)


@SPECS
def test_result_header_identifies_its_spec(spec):
    assert find_result_spec({"kind": spec.result_kind, "settings": {"signal": spec.signal}}) is spec


def test_unknown_search_is_rejected_with_the_alternatives():
    assert find_result_spec({"kind": "stars", "settings": {}}) is None
    with pytest.raises(skysweep.SkysweepError, match=r"no search 'flare'.*flares"):
        get_spec("flare")
