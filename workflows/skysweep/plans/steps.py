"""The steps of a plan, and the feature computations that they share."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from skysweep.registry.discovery import list_specs
from skysweep.registry.settings import SearchSettings
from skysweep.registry.spec import SearchSpec

SURVEY = "survey"


@dataclass(frozen=True)
class Step:
    name: str
    spec: SearchSpec
    options: Mapping[str, Any]  # as in the plan, with absolute paths
    source: str = SURVEY  # the name of the step whose result is the input

    @cached_property
    def settings(self) -> SearchSettings:
        return self.spec.settings_model(**self.options)

    def get_feature_set(self, hook_name: str) -> str | None:
        return hook(self.settings) if (hook := self.spec.load_hook(hook_name)) else None


def add_feature_steps(steps: list[Step], kind: str) -> list[Step]:
    """Return the steps in order of execution. A feature set that several searches use is computed once."""
    if kind != "lightcurves":
        return steps
    producers = {name: step for step in steps if (name := step.get_feature_set("get_output_feature_set"))}
    consumers = {step.name: name for step in steps if (name := step.get_feature_set("get_feature_set"))}
    spec = next(spec for spec in list_specs() if spec.get_output_feature_set)
    for name, count in Counter(consumers.values()).items():
        if count > 1:
            # A step that the user names has no dot.
            producers.setdefault(name, Step(f"{spec.command}.{name}", spec, {"set": name}))
    sources = {step_name: producers[name].name for step_name, name in consumers.items() if name in producers}
    others = [step for step in steps if step not in producers.values()]
    return [*producers.values(), *(replace(step, source=sources.get(step.name, SURVEY)) for step in others)]
