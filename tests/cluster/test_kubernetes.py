"""On real pods, in a cluster that the tests start. Commands have only the rights of the shipped Role."""

import json
import shutil
import signal
import sys

import pytest

import skysweep
from comparing import assert_same_tables
from skysweep_kernels.support.disk_cache import get_cache_directory
from systems.kubernetes import PROGRAMS, build_profile, start_kubernetes
from systems.machine import SKYSWEEP, Machine, require_programs, wait_for
from systems.object_storage import start_minio

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, wide):
    require_programs(*PROGRAMS, "minio", root=True, in_ci=False)
    with Machine(tmp_path_factory.mktemp("kubernetes")) as machine:
        try:
            machine.kubectl = start_kubernetes(machine)
        except AssertionError as error:
            pytest.skip(f"this machine cannot run Kubernetes pods: {str(error)[-500:]}")
        # Kernels that are compiled already, for pods of any user.
        machine.kernels = machine.directory / "kernels"
        cache_directory = get_cache_directory()
        cache_directory.mkdir(parents=True, exist_ok=True)
        shutil.copytree(cache_directory, machine.kernels / cache_directory.name)
        machine.run("chmod", "-R", "a+rwX", machine.kernels)
        yield machine


def write_profile(cluster, directory, writable=(), user=0, **variables):
    settings = build_profile([cluster.kernels, *writable], {"NUMBA_CACHE_DIR": str(cluster.kernels), **variables}, user)
    (directory / "site.yaml").write_text(json.dumps(settings))
    return directory / "site.yaml"


def names(cluster, kinds, *options):
    return cluster.kubectl("get", kinds, "-o", "name", *options).split()


def left_behind(cluster):
    return names(cluster, "pods,deployments,daskclusters,daskjobs,secrets,services")


def test_a_deleted_pod_is_replaced_and_the_result_is_the_local_one(cluster, wide, tmp_path):
    site, to = write_profile(cluster, tmp_path, [tmp_path, wide[0].path]), tmp_path / "$(HOME) it's.zarr"
    client = cluster.start("client", *SKYSWEEP, "streams", wide[0].path, "--to", to, "--cluster", site, "--workers", 1)
    wait_for(
        lambda: any(to.glob(".skysweep-work/checkpoints/*/[!.]*")) or client.poll() is not None,
        240,
        lambda: cluster.log("client"),
    )
    assert client.poll() is None, cluster.log("client")
    (worker,) = names(cluster, "pods", "-l", "dask.org/component=worker")
    exposed = cluster.exposed_ports()
    cluster.kubectl("delete", worker, "--grace-period=1", "--wait=false")
    wait_for(lambda: set(names(cluster, "pods", "-l", "dask.org/component=worker")) - {worker})
    assert client.wait(300) == 0, cluster.log("client")

    assert_same_tables(wide[1], skysweep.open_store(to))
    assert (to / "performance.html").exists()
    assert set(exposed.values()) == {True}
    assert not names(cluster, "pods")
    wait_for(lambda: not left_behind(cluster), 30)


def test_a_killed_client_leaves_no_pod(cluster, wide, tmp_path):
    site, to = write_profile(cluster, tmp_path, [tmp_path, wide[0].path]), tmp_path / "streams.zarr"
    client = cluster.start("client", *SKYSWEEP, "streams", wide[0].path, "--to", to, "--cluster", site, "--workers", 1)
    wait_for(lambda: any(to.glob(".skysweep-work/checkpoints/*/[!.]*")), 240, lambda: cluster.log("client"))
    client.send_signal(signal.SIGKILL)
    wait_for(lambda: not names(cluster, "pods", "--field-selector=status.phase=Running"), 120)
    cluster.run(*SKYSWEEP, "cancel", to)
    wait_for(lambda: not left_behind(cluster), 30)


def test_pods_that_cannot_see_the_result_are_refused(cluster, survey, tmp_path):
    site = write_profile(cluster, tmp_path, [survey.path])
    failed = cluster.attempt(
        *SKYSWEEP, "streams", survey.path, "--to", tmp_path / "r", "--cluster", site, "--workers", 1
    )
    assert failed.returncode == 1 and "The workers cannot see" in failed.stderr
    assert not names(cluster, "pods")


def test_a_job_sweeps_object_storage_and_can_be_cancelled(cluster, wide, tmp_path):
    storage = start_minio(cluster)
    cluster.environment |= storage
    write_profile(cluster, tmp_path, user=1000, **storage)
    cluster.run(*SKYSWEEP, "query", wide[0].path, "--output", "s3://sky/files/stars.parquet")
    plan = tmp_path / "plan.toml"
    short = (
        'inputs = "s3://sky/files"\nto = "s3://sky/$(HOME)"\n'
        '[cluster]\nwhere = "site.yaml"\nworkers = 2\n[searches.streams]\n'
    )
    # Too long to end before it is cancelled.
    plan.write_text(
        short + "".join(f'[searches.s{seed}]\nsearch = "streams"\nseed = {seed}\n' for seed in range(1, 20))
    )

    def get_status():
        return json.loads(cluster.run(*SKYSWEEP, "status", plan, "--json"))[0]

    assert "DaskJob" in cluster.run(*SKYSWEEP, "submit", plan)
    running = wait_for(lambda: (now := get_status()).get("stage") and now, 240, get_status)
    assert running["tunnel"].startswith("kubectl port-forward")
    assert "cancelled" in cluster.run(*SKYSWEEP, "cancel", plan)
    assert not names(cluster, "pods")

    plan.write_text(short)
    cluster.run(*SKYSWEEP, "submit", plan)
    wait_for(
        lambda: (
            not names(
                cluster,
                "pods",
                "-l",
                "dask.org/component=job-runner",
                "--field-selector=status.phase!=Succeeded,status.phase!=Failed",
            )
        ),
        300,
        get_status,
    )
    assert get_status()["state"] == "finished", get_status()
    fetch = "import s3fs, sys; s3fs.S3FileSystem().get('sky/$(HOME)/streams.zarr', sys.argv[1], recursive=True)"
    cluster.run(sys.executable, "-c", fetch, tmp_path / "copy.zarr")
    assert_same_tables(wide[1], skysweep.open_store(tmp_path / "copy.zarr"))
    wait_for(lambda: not names(cluster, "deployments"), 60)
