"""With a real scheduler, and a launcher whose jobs are threads of this process."""

import time
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster, Worker

from skysweep_cluster import ClusterError
from skysweep_cluster.backends.slurm import job_supervisor
from skysweep_cluster.backends.slurm.job_supervisor import JobSupervisor
from skysweep_cluster.connection import silence_scheduler
from systems.machine import wait_for

pytestmark = pytest.mark.slow


class InProcessLauncher:
    def __init__(self, cluster):
        self.cluster, self.workers, self.submission_count = cluster, {}, 0
        self.can_start = self.is_visible = True
        self.times_out = False

    def count_jobs(self, workers):
        return workers

    def launch_job(self):
        async def start_worker():
            return await Worker(self.cluster.scheduler_address, name=job, nthreads=1, dashboard_address="127.0.0.1:0")

        job = str(self.submission_count + 1)
        if self.can_start:
            self.workers[job] = self.cluster.sync(start_worker)
        self.submission_count += 1
        if self.times_out and self.submission_count > 1:
            raise ClusterError("Socket timed out on send/recv operation")
        return job

    def list_active_jobs(self):
        return set(self.workers) if self.is_visible else set()

    def read_job_log(self, job):
        return f"log of {job}"

    def stop_all(self):
        for job in list(self.workers):
            self.cluster.sync(self.workers[job].close)
            del self.workers[job]


@pytest.fixture
def launcher(monkeypatch):
    monkeypatch.setattr(job_supervisor, "_FAST_POLL_SECONDS", 0)
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with silence_scheduler(), LocalCluster(n_workers=0, **options) as cluster:
        yield InProcessLauncher(cluster)


@contextmanager
def start_supervisor(launcher, worker_count):
    with JobSupervisor(launcher, lambda: None) as supervisor:
        launcher.cluster.scheduler.add_plugin(supervisor, name="supervisor")
        supervisor.request_workers(worker_count)
        wait_for(lambda: launcher.submission_count >= worker_count, 30)
        yield supervisor


def kill_job(launcher, supervisor):
    previous_count = launcher.submission_count
    launcher.stop_all()
    wait_for(lambda: launcher.submission_count > previous_count or supervisor.error_message, 30)


def test_jobs_that_connect_and_die_are_not_replaced_without_end(launcher):
    with start_supervisor(launcher, 1) as supervisor:
        for _ in range(12):
            kill_job(launcher, supervisor)
    assert launcher.submission_count == 8 and "log of 8" in supervisor.error_message


@pytest.mark.parametrize("is_idle", [False, True])
def test_healthy_jobs_are_always_replaced(launcher, monkeypatch, is_idle):
    if is_idle:
        monkeypatch.setattr(job_supervisor, "_MIN_IDLE_UPTIME_SECONDS", 0)
    with start_supervisor(launcher, 1) as supervisor, Client(launcher.cluster, set_as_default=False) as client:
        for index in range(12):
            assert is_idle or client.submit(abs, -index).result(30) == index
            kill_job(launcher, supervisor)
    assert launcher.submission_count == 13 and not supervisor.error_message


def test_failed_starts_are_bounded_while_another_job_works(launcher, caplog):
    with start_supervisor(launcher, 1) as supervisor:
        launcher.can_start = False
        supervisor.request_workers(2)
        wait_for(lambda: "Continuing with 1 of 2 jobs" in caplog.text, 30)
        time.sleep(1)
    assert launcher.submission_count == 10 and not supervisor.error_message


@pytest.mark.parametrize("failure", [{"is_listed": False}, {"times_out": True}], ids=["unlisted", "submission_timeout"])
def test_a_live_job_is_not_submitted_again(launcher, failure):
    vars(launcher).update(failure)
    with start_supervisor(launcher, 2) as supervisor:
        time.sleep(1.5)
    assert launcher.submission_count == 2 and not supervisor.error_message
