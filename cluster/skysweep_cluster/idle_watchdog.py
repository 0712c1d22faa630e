"""A program that ends once a scheduler has no other client: `idle_watchdog START_TIMEOUT IDLE_TIMEOUT`."""

import sys
import time

from distributed import Client, Scheduler


def _count_clients(dask_scheduler: Scheduler) -> int:
    return sum(name.startswith("Client-") and not name.startswith("Client-worker") for name in dask_scheduler.clients)


def wait_until_idle(for_the_first: float, without: float) -> None:
    with Client() as client:
        deadline = time.monotonic() + for_the_first
        while time.monotonic() < deadline:
            if client.run_on_scheduler(_count_clients) > 1:
                deadline = time.monotonic() + without
            time.sleep(1)


if __name__ == "__main__":
    wait_until_idle(*map(float, sys.argv[1:]))
