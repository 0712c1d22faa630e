"""Wall time, CPU time and peak memory of a command and its child processes."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

SKYSWEEP = [sys.executable, "-m", "skysweep", "--quiet"]
ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("SKYSWEEP_TEST_DATA", ROOT.parent / "shared" / "data"))
# The benchmarks share the tests' oracles and real samples.
sys.path.append(str(ROOT / "tests"))


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    largest_process_gb: float


def measure_command(*command) -> Cost:
    before, started = psutil.Process().cpu_times(), time.perf_counter()
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, *(child.memory_info().rss for child in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} failed with exit status {process.returncode}")
    after = psutil.Process().cpu_times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(time.perf_counter() - started, cpu, peak / 1e9)


def measure_fastest(run_count, *command) -> Cost:
    return min((measure_command(*command) for _ in range(run_count)), key=lambda cost: cost.seconds)


def print_ratio(job, seconds, peer, peer_seconds):
    """Print a row of the table that ratios.py collects, from the times of skysweep and of `peer`."""

    def format_duration(duration):
        unit, scale = ("s", 1) if duration >= 0.1 else ("ms", 1e3) if duration >= 1e-3 / 2 else ("µs", 1e6)
        return f"{duration * scale:.3g} {unit}"

    durations = f"{format_duration(seconds)} | {peer} | {format_duration(peer_seconds)}"
    print(f"| {job} | {durations} | {peer_seconds / seconds:.1f}x |", flush=True)


def make_temp_directory():
    return tempfile.TemporaryDirectory(prefix="skysweep-benchmark-")
