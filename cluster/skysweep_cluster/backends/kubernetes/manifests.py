"""The DaskJob that the dask-kubernetes operator turns into pods, and the Secret with their keys."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask.config
from distributed import Security

from skysweep_cluster.connection import (
    DASHBOARD_ADDRESS,
    DASK_SETTINGS,
    UNATTENDED,
    WORKER_OPTIONS,
    ClusterError,
    build_tls_settings,
    get_key_files,
    to_environment,
)
from skysweep_cluster.site import read_profile

Manifest = dict[str, Any]

LABELS = {"app.kubernetes.io/name": "skysweep"}
_KEYS = "/etc/skysweep"
_DEFAULT_DASK_IMAGE = "ghcr.io/dask/dask"
_WORKER_RESOURCES = {"requests": {"cpu": "1", "memory": "3Gi"}, "limits": {"memory": "3Gi"}}
_POD: Manifest = {
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "terminationGracePeriodSeconds": 5,
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
}
_CONTAINER: Manifest = {
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    },
    "terminationMessagePolicy": "FallbackToLogsOnError",
}


def get_setting(name: str) -> Any:
    return dask.config.get(f"skysweep.kubernetes.{name}")


def _build_template() -> tuple[Manifest, Manifest]:
    """The site's pod and its first container, over the defaults."""
    custom = dask.config.get("kubernetes.custom-cluster-spec") or {}
    custom = read_profile(Path(custom)) if isinstance(custom, str) else custom
    pod = copy.deepcopy(dask.config.merge(_POD, dask.config.get("spec.worker.spec", {}, custom), get_setting("pod")))
    container = dask.config.merge(
        _CONTAINER, {"image": dask.config.get("kubernetes.image")}, *pod.get("containers", [])[:1]
    )
    variables = dask.config.get("kubernetes.env") or {}
    if isinstance(variables, dict):
        variables = [{"name": name, "value": _escape_variables(str(value))} for name, value in variables.items()]
    container["env"] = [*variables, *(container.get("env") or [])]
    return pod, {
        key: value
        for key, value in container.items()
        if key not in ("args", "ports", "readinessProbe", "livenessProbe")
    }


def validate_settings() -> None:
    try:
        image = _build_template()[1]["image"]
    except (TypeError, AttributeError, KeyError) as error:
        raise ClusterError(f"skysweep.kubernetes.pod must be the spec of a pod ({error}).") from error
    if image.startswith(_DEFAULT_DASK_IMAGE):
        raise ClusterError("Set kubernetes.image to an image with skysweep, such as cluster/deploy/Dockerfile builds.")


def _escape_variables(text: str) -> str:
    """Kubernetes would expand $(NAME) in a command or a value."""
    return text.replace("$", "$$")


def get_scheduler_address(name: str, namespace: str) -> str:
    return (
        f"tls://{get_setting('scheduler-host') or f'{name}-scheduler.{namespace}.svc'}:{get_setting('scheduler-port')}"
    )


def _build_pod(name: str, namespace: str, role: str, arguments: Sequence[str], resources: Manifest) -> Manifest:
    pod, container = _build_template()
    settings = DASK_SETTINGS | build_tls_settings(_KEYS)
    settings |= {
        # Pods start in any order.
        "distributed.comm.timeouts.connect": get_setting("start-timeout") if role == "runner" else "30s",
        "skysweep.storage": dask.config.get("skysweep.storage"),
    }
    variables = to_environment(settings) | {
        "HOME": "/scratch",
        "TMPDIR": "/scratch",
        "NUMBA_CACHE_DIR": "/scratch",
    }
    variables |= {"DASK_SCHEDULER_ADDRESS": get_scheduler_address(name, namespace), UNATTENDED: "1"}
    configured = {variable["name"] for variable in container["env"]}
    container["env"] += [
        {"name": key, "value": _escape_variables(value)} for key, value in variables.items() if key not in configured
    ]
    container["volumeMounts"] = [
        *container.get("volumeMounts", []),
        {"name": "skysweep-keys", "mountPath": _KEYS, "readOnly": True},
        {"name": "skysweep-scratch", "mountPath": "/scratch"},
    ]
    container |= {
        "name": role,
        "command": ["python"],
        "args": list(map(_escape_variables, arguments)),
        "resources": resources,
    }
    pod["containers"] = [container, *pod.get("containers", [])[1:]]
    pod["volumes"] = [
        *pod.get("volumes", []),
        {"name": "skysweep-keys", "secret": {"secretName": name}},
        {"name": "skysweep-scratch", "emptyDir": {}},
    ]
    return pod


def build_dask_job(name: str, namespace: str, workers: int, arguments: Sequence[str], runner_memory: str) -> Manifest:
    """A scheduler, workers, and a runner pod with these arguments to Python. The cluster ends when the runner does."""
    port = get_setting("scheduler-port")
    # The operator's own commands are ones that Dask no longer has.
    scheduler = ["-m", "dask", "scheduler", "--protocol", "tls", "--host", "0.0.0.0", "--port", str(port)]
    worker = ["-m", "dask", "worker", get_scheduler_address(name, namespace), "--nthreads", "1", *WORKER_OPTIONS]
    resources = dask.config.get("kubernetes.resources") or _build_template()[1].get("resources") or _WORKER_RESOURCES

    def build_role_pod(role: str, arguments: Sequence[str], memory: str = "") -> Manifest:
        defaults = {"requests": {"cpu": "100m", "memory": memory}, "limits": {"memory": memory}}
        return {"spec": _build_pod(name, namespace, role, arguments, defaults if memory else resources)}

    runner = build_role_pod("runner", arguments, runner_memory)
    runner["spec"]["restartPolicy"] = "Never"
    # The dashboard is not among the ports: `kubectl port-forward` reaches the pod's loopback.
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": port, "targetPort": "tcp-comm"}],
    }
    scheduler_pod = build_role_pod("scheduler", [*scheduler, "--dashboard-address", DASHBOARD_ADDRESS], "2Gi")
    scheduler_pod["spec"]["containers"][0]["ports"] = [{"name": "tcp-comm", "containerPort": port, "protocol": "TCP"}]
    cluster = {
        "worker": {"replicas": workers, **build_role_pod("worker", worker)},
        "scheduler": {
            "service": service,
            **scheduler_pod,
        },
    }
    return {
        "apiVersion": "kubernetes.dask.org/v1",
        "kind": "DaskJob",
        "metadata": {"name": name, "namespace": namespace, "labels": LABELS},
        "spec": {"job": runner, "cluster": {"spec": cluster}},
    }


def build_secret(name: str, namespace: str, security: Security, owner: Manifest) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace, "labels": LABELS, **build_owner_reference(owner)},
        "stringData": get_key_files(security),
    }


def build_owner_reference(owner: Manifest) -> Manifest:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }
    return {"ownerReferences": [reference]}
