"""A site: a kind of cluster with its settings, which are Dask's own configuration and any profile merged over it."""

import copy
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import dask.config
import yaml

from skysweep_cluster.backend import ClusterBackend
from skysweep_cluster.backends.external import ExternalBackend
from skysweep_cluster.connection import ClusterError, Connection

# Imported on first use, since the libraries of the last two take seconds to load.
_BACKEND_CLASSES = {
    "local": "local:LocalBackend",
    "slurm": "slurm.backend:SlurmBackend",
    "kubernetes": "kubernetes.backend:KubernetesBackend",
}
KINDS = tuple(_BACKEND_CLASSES)
MAX_WORKERS = 100_000
_MAX_PROFILE_BYTES = 2**20
_DEFAULTS = yaml.safe_load(Path(__file__).with_name("defaults.yaml").read_text(encoding="utf-8"))
# A misspelt key in these would be silently ignored.
_VALIDATED_SECTIONS = ("skysweep", "skysweep.slurm", "skysweep.kubernetes", "jobqueue.slurm", "kubernetes")

dask.config.update_defaults(_DEFAULTS)


def build_job_name(target: str) -> str:
    """Return the name of a result's jobs and pods, which is valid on any cluster for any path."""
    words = "-".join(re.findall(r"[a-z0-9]+", Path(target).stem.lower()))[:16].strip("-")
    return "-".join(filter(None, ["skysweep", words, hashlib.sha256(os.fsencode(target)).hexdigest()[:8]]))


def read_profile(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_PROFILE_BYTES:
            raise ClusterError(f"{path} is larger than a profile's limit of {_MAX_PROFILE_BYTES:,} bytes.")
        settings = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise ClusterError(f"The profile {path} cannot be read ({error}).") from error
    if not isinstance(settings, dict):
        raise ClusterError(f"The profile {path} must hold Dask settings, such as `jobqueue: {{slurm: {{queue: x}}}}`.")
    return settings


@dataclass(frozen=True)
class Site:
    where: str  # one of KINDS, or a scheduler's address
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_name(cls, where: str, settings: Mapping[str, Any] | None = None) -> "Site":
        """Parse a kind, an address, or a profile that names one of those under `skysweep.cluster`."""
        where, merged = where.strip(), dict(settings or {})
        if where.lower().endswith((".yaml", ".yml")):
            profile, merged = where, dask.config.merge(read_profile(Path(where).expanduser()), merged)
            if not (where := str(dask.config.get("skysweep.cluster", "", config=merged) or "")):
                raise ClusterError(
                    f"{profile} does not say which cluster it is for. Add `skysweep: {{cluster: slurm}}`."
                )
        if where.lower() in KINDS:
            return cls(where.lower(), merged)
        if not re.fullmatch(r"\w+://\S+|[\w.-]+:\d+", where):
            raise ClusterError(
                f"--cluster takes {', '.join(KINDS)}, a scheduler's address or a profile (.yaml), not {where!r}."
            )
        return cls(where, merged)

    @property
    def backend(self) -> ClusterBackend:
        if self.where not in _BACKEND_CLASSES:
            return ExternalBackend(self.where)
        try:
            return resolve_name(f"skysweep_cluster.backends.{_BACKEND_CLASSES[self.where]}")()
        except ImportError as error:
            raise ClusterError(f"{error}. Install skysweep[kubernetes].") from error

    @contextmanager
    def apply_settings(self) -> Iterator[None]:
        # A backend's libraries add their defaults as they are imported.
        _ = self.backend
        current_settings = {key: copy.deepcopy(dask.config.get(key, {})) for key in self.settings}
        with dask.config.set(dask.config.merge(current_settings, self.settings)):
            yield

    def validate_settings(self) -> None:
        """Raise for settings that would fail or be ignored later. No cluster is contacted."""
        with self.apply_settings():
            for section in _VALIDATED_SECTIONS:
                configured_values = dask.config.get(section, None, config=self.settings) or {}
                if not isinstance(configured_values, dict):
                    raise ClusterError(f"{section} must hold settings, not {configured_values!r}.")
                known = dask.config.get(section, configured_values, config=dask.config.merge(*dask.config.defaults))
                for key in configured_values:
                    if dask.config.canonical_name(key, known) not in known:
                        guess = "queue" if key == "partition" else next(iter(get_close_matches(key, known)), "")
                        raise ClusterError(f"{section} has no setting {key!r}." + f" Is it {guess!r}?" * bool(guess))
            self.backend.validate_settings()

    def to_lookup_site(self) -> "Site":
        """Return the site with only the settings that find its jobs. The others may hold secrets."""
        with self.apply_settings():
            return Site(self.where, self.backend.get_lookup_settings())

    @property
    def default_worker_count(self) -> int:
        with self.apply_settings():
            return self.backend.get_default_worker_count()

    @contextmanager
    def open_connection(self, job_name: str, worker_count: int, log_directory: Path | None) -> Iterator[Connection]:
        with self.apply_settings(), self.backend.connect(job_name, worker_count, log_directory) as connection:
            yield connection
