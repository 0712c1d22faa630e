"""What `plans` and `engine` assume of every backend. Each one's servers have their own tests."""

import inspect

import pytest

from skysweep_cluster import Site
from skysweep_cluster.backend import ClusterBackend

CLUSTER_NAMES = ["local", "tcp://127.0.0.1:1", "slurm", "kubernetes"]


@pytest.mark.parametrize("name", CLUSTER_NAMES)
def test_a_backend_has_the_signatures_of_the_protocol(name):
    backend = Site.from_name(name).backend
    for method_name, method in inspect.getmembers(ClusterBackend, inspect.isfunction):
        if not method_name.startswith("_"):
            expected = list(inspect.signature(method).parameters)[1:]
            assert list(inspect.signature(getattr(backend, method_name)).parameters) == expected
    assert all(isinstance(getattr(backend, flag), bool) for flag in ClusterBackend.__annotations__)


@pytest.mark.parametrize("name", CLUSTER_NAMES)
def test_settings_are_validated_without_a_cluster(name, monkeypatch):
    monkeypatch.setenv("PATH", "")
    site = Site.from_name(name, {"kubernetes": {"image": "skysweep:test"}})
    site.validate_settings()
    assert site.default_worker_count >= 1
    assert site.backend.has_job_queue == (name in ("slurm", "kubernetes"))
