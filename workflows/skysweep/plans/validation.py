"""Validating a plan against its files and stores before anything runs, and finding its finished steps."""

import json
from dataclasses import dataclass
from typing import Any

from dask.tokenize import tokenize

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import read_bytes, resolve_path, write_atomic
from skysweep.engine.pool import translate_cluster_errors
from skysweep.execution.driver import validate_search
from skysweep.ingestion.inputs import IngestInputs
from skysweep.plans.fingerprints import compute_fingerprint, is_version_1_match
from skysweep.plans.plan import Plan
from skysweep.plans.steps import SURVEY, Step, add_feature_steps
from skysweep.store.reader import Store, open_store, read_header
from skysweep.store.writer import validate_target

SWEEP_DIRECTORY = ".skysweep-sweep"


def validate_step(step: Step, survey: Store | None) -> None:
    """Validate the step's settings, and those that depend on the `survey` if it exists yet."""
    try:
        validate_search(step.spec, step.settings, survey)
    except SkysweepError as error:
        raise SkysweepError(f"[searches.{step.name}]: {error}") from None


class StepManifest:
    """The fingerprint of each store of a sweep. An entry is written before its store, so a kill never loses one."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._file = plan, resolve_path(plan.to) / SWEEP_DIRECTORY / "steps.json"
        try:
            self._entries: dict[str, dict[str, Any]] = json.loads(read_bytes(self._file))
        except FileNotFoundError:
            self._entries = {}

    def _read_store_id(self, name: str) -> str | None:
        return (read_header(self._plan.get_store_path(name)) or {}).get("id")

    def get_fingerprint(self, name: str) -> str | None:
        """The fingerprint of a finished store, or "" if it is of unknown origin."""
        if (store := self._read_store_id(name)) is None:
            return None
        entry = self._entries.get(name, {})
        return entry.get("replaced_fingerprint" if store == entry.get("replaces") else "fingerprint") or ""

    def record_start(self, name: str, fingerprint: str) -> None:
        before = {"replaces": self._read_store_id(name), "replaced_fingerprint": self.get_fingerprint(name)}
        self._entries[name] = {"fingerprint": fingerprint, **before}
        write_atomic(self._file, json.dumps(self._entries))


@dataclass(frozen=True)
class ValidatedPlan:
    plan: Plan
    kind: str
    inputs: IngestInputs | None
    steps: list[Step]
    fingerprints: dict[str, str]  # of everything that each store depends on, the survey first
    done: set[str]

    @classmethod
    def from_plan(cls, plan: Plan, overwrite: bool) -> "ValidatedPlan":
        with translate_cluster_errors():
            plan.site.validate_settings()
        for step in plan.steps:
            validate_step(step, None)
        directory = resolve_path(plan.to)
        if directory.is_file() or any(read_header(candidate) for candidate in (directory, directory.parent)):
            raise SkysweepError(
                f"`to` is a directory for the sweep's stores, and {directory} is a file or lies in a store."
            )
        inputs = IngestInputs.from_arguments(plan.inputs, **plan.ingest) if plan.inputs else None
        if inputs:
            inputs.check_first()
            files = [(str(path), *rest) for path, *rest in inputs.files]
            kind, source = inputs.kind, tokenize([*files, *inputs.stores], plan.ingest)
        else:
            kind, source = (survey := open_store(plan.survey)).kind, survey.header["id"]
        for step in plan.steps:
            if (kinds := step.spec.input_kinds) and kind not in kinds:
                raise SkysweepError(f"[searches.{step.name}] needs {kinds[0]}, and the survey holds {kind}.")

        steps = add_feature_steps(plan.steps, kind)
        fingerprints = {SURVEY: source} | {step.name: compute_fingerprint(step, source) for step in steps}
        steps_by_name = {step.name: step for step in steps}
        manifest, done = StepManifest(plan), set() if inputs else {SURVEY}
        for name in [name for name in fingerprints if name not in done]:
            if plan.survey and plan.get_store_path(name) == plan.get_store_path(SURVEY):
                raise SkysweepError(f"[searches.{name}] would be written over the survey. Give it another name.")
            recorded = manifest.get_fingerprint(name)
            if recorded and name != SURVEY and is_version_1_match(recorded, steps_by_name[name], source, plan):
                recorded = fingerprints[name]
            # A result refers to its survey, so a new survey invalidates it.
            if recorded == fingerprints[name] and (name == SURVEY or SURVEY in done):
                done.add(name)
            elif recorded not in (None, fingerprints[name]) and not overwrite:
                raise SkysweepError(
                    f"{plan.get_store_path(name)} was made from other inputs or settings. "
                    "Change `to`, or pass --overwrite."
                )
            validate_target(plan.get_store_path(name), overwrite=True)
        validated = cls(plan, kind, inputs, steps, fingerprints, done)
        if SURVEY in done:
            validated.validate_against(open_store(plan.get_store_path(SURVEY)))
        return validated

    def validate_against(self, survey: Store) -> None:
        for step in self.plan.steps:
            if step.name not in self.done:
                validate_step(step, survey)
