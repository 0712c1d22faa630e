"""A step's fingerprint: a hash of everything that its result depends on."""

import hashlib
import json
from pathlib import Path
from typing import Any

from dask.tokenize import tokenize

from skysweep.core.arguments import ensure_list
from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import expand_glob, get_file_version, is_url, resolve_path, walk_tree
from skysweep.labels.database import resolve_base_path
from skysweep.labels.importer import is_label_base
from skysweep.labels.snapshot import read_class_events
from skysweep.plans.plan import Plan
from skysweep.plans.steps import SURVEY, Step
from skysweep.store.header import read_header
from skysweep.store.reader import open_store

# Version 1 had no prefix. It covered default settings too, and a label base's modification time, which a login changes.
_VERSION_PREFIX = "2:"


def compute_fingerprint(step: Step, survey_fingerprint: str) -> str:
    settings = step.settings.get_non_defaults()
    stamps = {
        name: read_class_events(resolve_base_path(settings[name]))
        if _is_label_base_setting(step, name)
        else _stamp_setting(step, name)
        for name in step.settings.list_path_settings()
        if name in settings
    }
    content = json.dumps([survey_fingerprint, step.spec.command, settings, stamps], sort_keys=True)
    return _VERSION_PREFIX + hashlib.sha256(content.encode()).hexdigest()


def is_version_1_match(fingerprint: str, step: Step, survey_fingerprint: str, plan: Plan) -> bool:
    """Return whether the step's finished result, recorded with a version 1 `fingerprint`, is still current."""
    if fingerprint.startswith(_VERSION_PREFIX):
        return False
    path_settings = step.settings.list_path_settings()
    stamps = sorted(stamp for name in path_settings for stamp in _stamp_setting(step, name))
    without_defaults = {name: step.options[name] for name in step.settings.get_non_defaults()}
    for options in (step.options, without_defaults):
        if fingerprint == tokenize(survey_fingerprint, step.spec.command, options, stamps):
            return True
    # The label base's former modification time cannot be recovered, so the result's header decides.
    survey_path, is_current = plan.get_store_path(SURVEY), step.spec.load_hook("is_result_current")
    if not (
        is_current and any(_is_label_base_setting(step, name) for name in path_settings) and read_header(survey_path)
    ):
        return False
    return is_current(step.settings, open_store(survey_path), open_store(plan.get_store_path(step.name)))


def _is_label_base_setting(step: Step, name: str) -> bool:
    return step.settings.get_setting_info(name).role == "label_base" and is_label_base(step.options[name])


def _stamp_setting(step: Step, name: str) -> list[Any]:
    """Return the version of each file, and the id of each store, that the setting `name` refers to."""
    stamps = []
    for value in ensure_list(step.options.get(name, [])):
        if not (isinstance(value, str) and (is_url(value) or Path(value).is_absolute())):
            continue
        if not (matches := expand_glob(resolve_path(value))):
            raise SkysweepError(f"[searches.{step.name}]: {value} does not exist.")
        for path, is_directory in matches:
            if header := is_directory and read_header(path):
                stamps.append(header["id"])
                continue
            files = (
                [root / file for root, _, file_names in walk_tree(path) for file in file_names]
                if is_directory
                else [path]
            )
            stamps += [str((file, get_file_version(file))) for file in files]
    return sorted(stamps)
