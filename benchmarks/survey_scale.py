"""Sweeps at scale: speed-up of two workers, their time outside tasks, and peak memory as a survey grows tenfold.

`python survey_scale.py stars curves` takes about 25 minutes and 30 GB of disk.
"""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

import skysweep
from measuring import SKYSWEEP, make_temp_directory

SURVEYS = {
    # A tenth of the stars in the halo, a tenth in the disc, and then the whole sky, which has both.
    "stars": (
        skysweep.simulate_stars,
        ["streams"],
        [
            {"radius": 37, "density": 1250},
            {"ra": 280, "dec": -8, "radius": 15, "density": 8000},
            {"radius": 180, "density": 1250},
        ],
    ),
    "curves": (
        skysweep.simulate_lightcurves,
        ["features", "anomalies", "mine", "flares"],
        [{"objects": 200_000}, {"objects": 2_000_000}],
    ),
}


def measure_sweep(plan, workers):
    """Return the wall seconds, and the peak memory in GB of the client and of any worker process."""
    started = time.perf_counter()
    client = psutil.Popen([*SKYSWEEP, "sweep", plan, "--workers", str(workers)], stdout=subprocess.DEVNULL)
    client_bytes = worker_bytes = 0
    while client.poll() is None:
        with contextlib.suppress(psutil.Error):
            client_bytes = max(client_bytes, read_peak_memory(client))
            worker_bytes = max([worker_bytes, *map(read_peak_memory, client.children())])
        time.sleep(0.25)
    assert client.returncode == 0
    return time.perf_counter() - started, client_bytes / 1e9, worker_bytes / 1e9


def read_peak_memory(process):
    with contextlib.suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def measure_survey(name, directory):
    simulate, searches, sizes = SURVEYS[name]
    for size in sizes:
        survey = simulate(directory / "survey", overwrite=True, **size)
        print(f"{name}: {survey.table().rows:,}; building its store: {survey.header['timing']}", flush=True)
        seconds = {}
        for workers in (2, 1) if size is sizes[-1] else (2,):
            output, plan = directory / f"{survey.header['id']}-{workers}", directory / "plan.toml"
            plan.write_text(
                f'survey = "survey"\nto = "{output.name}"\n' + "".join(f"[searches.{search}]\n" for search in searches)
            )
            seconds[workers], client_gb, worker_gb = measure_sweep(plan, workers)
            timings = {search: skysweep.info(output / f"{search}.zarr")["timing"] for search in searches}
            task_seconds = {
                search: sum(stage["task_seconds"] for stage in timing["stages"].values())
                for search, timing in timings.items()
            }
            print(
                f"  {workers} workers: {seconds[workers]:.0f} s; workers outside tasks "
                f"{1 - sum(task_seconds.values()) / workers / seconds[workers]:.1%}; "
                f"client {client_gb:.2f} GB, worker {worker_gb:.2f} GB"
            )
            for search, timing in timings.items():
                print(f"    {search}: {task_seconds[search]:.0f} s in tasks; {timing}", flush=True)
    print(f"  two workers against one: {seconds[1] / seconds[2]:.2f}x", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with make_temp_directory() as directory:
            measure_survey(name, Path(directory))
