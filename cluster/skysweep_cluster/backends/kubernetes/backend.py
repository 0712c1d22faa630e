"""Workers as pods, through the dask-kubernetes operator.

Every cluster is a DaskJob's, which the operator removes when the job's runner pod ends. Where the client is elsewhere,
the runner only watches for it, so that a client that is killed leaves no pods.
"""

import logging
import os
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import dask.config
import dask_kubernetes  # noqa: F401 (for its settings' defaults)
import httpx
import kr8s
from dask.utils import parse_timedelta
from distributed import Client, Security
from kr8s.objects import Pod, Secret, new_class

from skysweep_cluster.backend import JobRecord, JobRequest, JobStatus
from skysweep_cluster.backends.kubernetes import manifests
from skysweep_cluster.backends.kubernetes.manifests import get_setting
from skysweep_cluster.connection import DASHBOARD_PORT, LOOPBACK, ClusterError, Connection, silence_scheduler

log = logging.getLogger("skysweep.cluster")

Result = TypeVar("Result")

_DaskJob = new_class("DaskJob", "kubernetes.dask.org/v1", asyncio=False)
_DaskCluster = new_class("DaskCluster", "kubernetes.dask.org/v1", asyncio=False)
_FATAL_STATES = {
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
}
_REMOVAL_SECONDS = 120


@contextmanager
def _translate_api_errors() -> Iterator[None]:
    try:
        yield
    except (kr8s.ServerError, kr8s.APITimeoutError, httpx.HTTPError, ValueError) as error:
        raise ClusterError(f"Kubernetes cannot be reached, or refused: {error}") from error


def get_namespace() -> str:
    with _translate_api_errors():
        return dask.config.get("kubernetes.namespace") or kr8s.api().namespace


def _list_pods(name: str, role: str = "") -> list[Any]:
    labels = {"dask.org/cluster-name": name} | ({"dask.org/component": role} if role else {})
    return list(Pod.list(namespace=get_namespace(), label_selector=labels))


def _get_pod_state(pod: Any) -> tuple[str, str]:
    """Return a pod's state, and Kubernetes' message."""
    status = pod.raw.get("status", {})
    for container in status.get("containerStatuses", [])[:1]:
        ended = container["state"].get("terminated") or container.get("lastState", {}).get("terminated", {})
        if waiting := container["state"].get("waiting"):
            return waiting["reason"], ended.get("message") or waiting.get("message", "")
        return status["phase"], ended.get("message", "")
    return status.get("phase", "Pending"), " ".join(one.get("message", "") for one in status.get("conditions", []))


def _wait_until(
    poll: Callable[[], Result | None], timeout_seconds: float, describe_failure: Callable[[], str]
) -> Result:
    deadline = time.monotonic() + timeout_seconds
    while not (result := poll()):
        if time.monotonic() > deadline:
            raise ClusterError(describe_failure())
        time.sleep(0.5)
    return result


def _start_job(name: str, workers: int, arguments: Sequence[str], runner_memory: str) -> tuple[Security, Any]:
    """The keys of a new job's cluster, and its DaskCluster."""
    delete_job(name)
    namespace, security = get_namespace(), Security.temporary()
    job = _DaskJob(manifests.build_dask_job(name, namespace, workers, arguments, runner_memory))
    job.create()
    try:
        Secret(manifests.build_secret(name, namespace, security, job.raw)).create()
        runner, *_ = _wait_until(
            lambda: _list_pods(name, "job-runner"),
            parse_timedelta(dask.config.get("kubernetes.resource-timeout")),
            lambda: f"No pod was made for the DaskJob. Does the Dask operator watch the namespace {namespace}?",
        )
        # The operator misses a runner that is deleted or evicted, and would leave its workers idle for ever.
        cluster = _DaskCluster({"metadata": {"name": name, "namespace": namespace}})
        cluster.patch({"metadata": manifests.build_owner_reference({**runner.raw, "apiVersion": "v1", "kind": "Pod"})})
    except BaseException:
        delete_job(name)
        raise
    return security, cluster


def _find_running_pod(name: str, role: str) -> Any:
    for pod in _list_pods(name, role):
        state, message = _get_pod_state(pod)
        if state in _FATAL_STATES or state == "Failed":
            raise ClusterError(f"The pod {pod.name} cannot start ({state}): {message}")
        if state == "Running":
            return pod
    return None


def describe_dashboard(name: str) -> dict[str, Any]:
    arguments_list = [
        "kubectl",
        "port-forward",
        "-n",
        get_namespace(),
        f"deployment/{name}-scheduler",
        str(DASHBOARD_PORT),
    ]
    return {"dashboard": f"http://{LOOPBACK}:{DASHBOARD_PORT}/status", "tunnel": shlex.join(arguments_list)}


def describe_pods(name: str) -> list[str]:
    """The state of each kind of pod. Empty if there is none."""
    with _translate_api_errors():
        states = Counter((pod.labels["dask.org/component"], _get_pod_state(pod)) for pod in _list_pods(name))
    return [
        f"{role} pods: {count} {state}"
        + f" ({message.strip()})" * bool(message.strip() and state not in ("Running", "Failed"))
        for (role, (state, message)), count in sorted(states.items())
    ]


def delete_job(name: str) -> None:
    with _translate_api_errors():
        metadata = {"metadata": {"name": name, "namespace": get_namespace()}}
        for kind in (_DaskJob, _DaskCluster, Secret):
            with suppress(kr8s.NotFoundError):
                kind(metadata).delete(propagation_policy="Background")
        _wait_until(
            lambda: not _list_pods(name),
            _REMOVAL_SECONDS,
            lambda: f"Kubernetes has not yet removed the pods of {name}. Run this again in a minute.",
        )


class KubernetesBackend:
    is_local, has_job_queue, has_shared_filesystem = False, True, False

    def validate_settings(self) -> None:
        manifests.validate_settings()

    def get_default_worker_count(self) -> int:
        return get_setting("workers")

    def get_lookup_settings(self) -> dict[str, Any]:
        return {"kubernetes": {"namespace": get_namespace()}}

    @contextmanager
    def connect(self, job_name: str, worker_count: int, log_directory: Path | None) -> Iterator[Connection]:
        timeout = parse_timedelta(get_setting("start-timeout"))
        watch = [
            "-m",
            "skysweep_cluster.idle_watchdog",
            str(timeout),
            str(parse_timedelta(get_setting("abandon-timeout"))),
        ]
        with ExitStack() as stack:
            stack.enter_context(silence_scheduler())
            with _translate_api_errors():
                security, cluster = _start_job(job_name, worker_count, watch, "512Mi")
                stack.callback(delete_job, job_name)
                log.info("Waiting for the pods of DaskJob %s", job_name)

                def wait_for_pod(role: str) -> Any:
                    return _wait_until(
                        lambda: _find_running_pod(job_name, role),
                        timeout,
                        lambda: f"No {role} started: {'; '.join(describe_pods(job_name))}",
                    )

                scheduler = wait_for_pod("scheduler")
                address = manifests.get_scheduler_address(job_name, get_namespace())
                if "KUBERNETES_SERVICE_HOST" not in os.environ:
                    _wait_until(
                        lambda: (
                            _find_running_pod(job_name, "scheduler")
                            and any("Scheduler at" in line for line in scheduler.logs())
                        ),
                        timeout,
                        lambda: "The scheduler did not start.",
                    )
                    port = stack.enter_context(scheduler.portforward(get_setting("scheduler-port"), "auto", LOOPBACK))
                    address = f"tls://{LOOPBACK}:{port}"
                client = stack.enter_context(Client(address, security=security, set_as_default=False, timeout=120))
                wait_for_pod("worker")

            def scale_workers(replica_count: int) -> None:
                with _translate_api_errors():
                    cluster.patch({"spec": {"worker": {"replicas": replica_count}}})

            yield Connection(client, **describe_dashboard(job_name), scale_workers=scale_workers)

    def submit_job(self, request: JobRequest) -> JobRecord:
        with _translate_api_errors():
            name, namespace = request.name, get_namespace()
            arguments = [*request.arguments, request.scheduler_option, manifests.get_scheduler_address(name, namespace)]
            _start_job(name, request.worker_count, arguments, get_setting("driver-memory"))
            log_command = shlex.join(["kubectl", "logs", "-n", namespace, f"{name}-runner"])
            return {"job": f"DaskJob {name}", "log": log_command, **describe_dashboard(name)}

    def get_job_status(self, job_name: str, job: JobRecord) -> JobStatus:
        with _translate_api_errors():
            runner_states = list(map(_get_pod_state, _list_pods(job_name, "job-runner")))
        is_active = any(state not in ("Succeeded", "Failed") for state, _ in runner_states)
        return JobStatus(is_active, describe_pods(job_name), "\n".join(message for _, message in runner_states))

    def cancel_job(self, job_name: str) -> None:
        delete_job(job_name)
