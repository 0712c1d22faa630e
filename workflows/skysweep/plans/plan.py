"""Parsing a plan file."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import dask.config
from pydantic import TypeAdapter, ValidationError

from skysweep.core.arguments import ensure_list
from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import (
    PathLike,
    expand_glob,
    get_file_version,
    is_remote,
    is_url,
    read_bytes,
    resolve_path,
)
from skysweep.engine.pool import validate_worker_count
from skysweep.labels.database import resolve_base_path
from skysweep.plans.steps import SURVEY, Step
from skysweep.registry.discovery import list_specs
from skysweep_cluster import ClusterError, Site
from skysweep_cluster.site import read_profile

MAX_PLAN_BYTES, MAX_SEARCHES = 2**22, 100
Table = Mapping[str, Any]
_TOP_KEYS = {"to": str, "inputs": str | list[str], "survey": str, "ingest": dict, "cluster": dict, "searches": dict}
_INGEST_KEYS = {"kind": str, "columns": dict[str, str], "keep": str | list[str], "join": float}
_CLUSTER_KEYS = {"where": str, "workers": int, "profile": str, "settings": dict}
_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    str: "a string in quotes",
    str | list[str]: "a string or a list of strings",
    dict: "a table",
    dict[str, str]: "a table of strings",
}


@dataclass(frozen=True)
class Plan:
    """A parsed plan. Every path is absolute."""

    to: str
    inputs: list[str]
    survey: str  # an existing store, if there are no inputs
    ingest: Table
    steps: list[Step]
    site: Site
    workers: int | None

    def get_store_path(self, name: str) -> Path:
        return resolve_path(self.survey) if name == SURVEY and self.survey else resolve_path(self.to) / f"{name}.zarr"

    def to_json(self, with_site: bool) -> str:
        """Serialize the plan for a job, so that an edit to the user's file does not change a queued sweep."""
        cluster = {"where": self.site.where, "settings": self.site.settings} if with_site else {}
        document = {"inputs": self.inputs, "ingest": self.ingest} if self.inputs else {"survey": self.survey}
        searches = {step.name: {"search": step.spec.command, **step.options} for step in self.steps}
        workers = {"workers": self.workers} if self.workers else {}
        return json.dumps(document | {"to": self.to, "cluster": cluster | workers, "searches": searches})


def read_plan(path: PathLike, cluster: str | None = None, workers: int | None = None) -> Plan:
    """Parse a plan file. `cluster` and `workers` override its values."""
    file = resolve_path(path)
    if not file.is_file():
        raise SkysweepError(f"{file} is not a file. Give the path of a TOML plan.")
    try:
        if get_file_version(file)[0] > MAX_PLAN_BYTES:
            raise SkysweepError(f"it is larger than a plan's limit of {MAX_PLAN_BYTES:,} bytes.")
        text = read_bytes(file).decode("utf-8-sig")
        return _parse_plan(json.loads(text) if file.suffix == ".json" else tomllib.loads(text), file, cluster, workers)
    except UnicodeDecodeError:
        raise SkysweepError(f"{file}: it is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SkysweepError(f"{file}: it is not valid TOML. {error}") from None
    except (SkysweepError, ClusterError) as error:
        raise SkysweepError(f"{file}: {error}") from None


def _parse_plan(document: Table, file: Path, where: str | None, workers: int | None) -> Plan:
    def resolve(raw_value: str) -> str:
        if is_url(raw_value):
            return raw_value.rstrip("/")
        path = Path(raw_value).expanduser()
        return (
            str(file.parent / raw_value)
            if is_remote(file) and not path.is_absolute()
            else os.path.normpath(Path(str(file.parent)) / path)
        )

    top = _validate_table(document, _TOP_KEYS, "the plan")
    if ("inputs" in top) == ("survey" in top) or not (top.get("inputs") or top.get("survey")):
        raise SkysweepError(
            "it needs either `inputs`, the files to ingest, or `survey`, a store. They go above any [table]."
        )
    if "ingest" in top and "survey" in top:
        raise SkysweepError("[ingest] is for `inputs`, and `survey` is ingested already.")
    searches = top.get("searches", {})
    if not 1 <= len(searches) <= MAX_SEARCHES:
        raise SkysweepError(f"it needs from 1 to {MAX_SEARCHES} searches, each a table such as [searches.streams].")
    steps = [_parse_step(name, settings, resolve) for name, settings in searches.items()]
    if len({step.name for step in steps}) < len(steps):
        raise SkysweepError("two searches have names that differ only in letter case.")

    cluster = _validate_table(top.get("cluster", {}), _CLUSTER_KEYS, "[cluster]")
    settings = read_profile(Path(resolve(cluster["profile"]))) if "profile" in cluster else {}
    settings = dask.config.merge(settings, cluster.get("settings", {}))
    plan_cluster = cluster.get("where") or dask.config.get("skysweep.cluster", None, settings) or "local"
    site = Site.from_name(
        where or (resolve(plan_cluster) if plan_cluster.endswith((".yaml", ".yml")) else plan_cluster), settings
    )
    # The plan's worker count is sized for its cluster, and would overload a laptop.
    if workers is None and (where is None or not site.backend.is_local or plan_cluster.lower() == "local"):
        workers = cluster.get("workers")
    validate_worker_count(workers)

    ingest_options = _validate_table(top.get("ingest", {}), _INGEST_KEYS, "[ingest]")
    inputs = [resolve(path) for path in ensure_list(top.get("inputs", []))]
    survey = resolve(top["survey"]) if "survey" in top else ""
    return Plan(resolve(top.get("to") or f"{file.stem}-sweep"), inputs, survey, ingest_options, steps, site, workers)


def _parse_step(name: str, table: Any, resolve: Callable[[str], str]) -> Step:
    section, name = f"[searches.{name}]", name.lower()
    if not isinstance(table, dict):
        raise SkysweepError(f"{section} must be a table of settings, which may be empty.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name) or name == SURVEY:
        raise SkysweepError(f"{section} names a store, so use up to 64 letters, digits, - and _, and not {SURVEY!r}.")
    specs = {spec.command: spec for spec in list_specs() if spec.estimate_cost}
    command = str(next((value for key, value in table.items() if key.lower() == "search"), name)).lower()
    if command not in specs:
        raise SkysweepError(
            f'{section}: there is no search {command!r}. Use {", ".join(specs)}, or add search = "...".'
        )
    model = specs[command].settings_model
    options = _normalize_keys(table, [*model.model_fields, "search"], section)
    options.pop("search", None)
    for key in model.list_path_settings():
        role = model.get_setting_info(key).role
        if role == "label_base":
            # The default base is an input too, so that new labels change the fingerprint.
            options.setdefault(key, str(resolve_base_path(None)))
        if key in options:
            paths = [resolve(value) if _is_path(value, role, resolve) else value for value in ensure_list(options[key])]
            options[key] = paths if isinstance(options[key], list) else paths[0]
    return Step(name, specs[command], options)


def _is_path(value: Any, role: str, resolve: Callable[[str], str]) -> bool:
    """A value that may be an id is a path only if it matches a file or is spelled like one."""
    return isinstance(value, str) and bool(
        role != "path_or_id" or re.search(r"/|\.[a-z]{2,7}$", value) or expand_glob(resolve_path(resolve(value)))
    )


def _normalize_keys(table: Table, valid_keys: Collection[str], section: str) -> dict[str, Any]:
    """Convert the keys from command-line spelling to Python spelling."""
    normalized: dict[str, Any] = {}
    for raw_key, value in table.items():
        key = raw_key.lower().replace("-", "_").replace("neighbors", "neighbours")
        if key not in valid_keys:
            matches = get_close_matches(key, valid_keys)
            hint = f"Is it {matches[0]!r}?" if matches else f"It has: {', '.join(valid_keys)}."
            raise SkysweepError(f"{section} has no setting {raw_key!r}. {hint}")
        if key in normalized:
            raise SkysweepError(f"{section} sets {key!r} twice.")
        normalized[key] = value
    return normalized


def _validate_table(table: Table, types: Mapping[str, Any], section: str) -> dict[str, Any]:
    normalized = _normalize_keys(table, types, section)
    for key, value in normalized.items():
        try:
            TypeAdapter(types[key]).validate_python(value, strict=True)
        except ValidationError:
            raise SkysweepError(
                f"{key} in {section} must be {_TYPE_DESCRIPTIONS[types[key]]}, got {value!r}."
            ) from None
    return normalized
