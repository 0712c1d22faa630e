import os
import signal
import subprocess
import sys
import urllib.request

import dask.config
import psutil
import pytest

from skysweep_cluster.backends.local import start_local_client
from systems.machine import wait_for

pytestmark = pytest.mark.slow


def test_everything_listens_on_loopback_and_the_scheduler_wants_tls():
    with start_local_client(2) as client:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = {c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"}
        assert listening - {"::1"} == {"127.0.0.1"}
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(client.dashboard_link).status == 200


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from skysweep_cluster.backends.local import start_local_client\nprint('start')\n"
        "with start_local_client(2) as client:\n    print(client.submit(abs, -3).result())\n"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120).stdout == "start\n3\n"


def test_a_worker_that_restarts_slowly_is_not_removed():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}), start_local_client(2) as client:
        process_ids = set(client.run(os.getpid).values())
        for process_id in process_ids:
            os.kill(process_id, signal.SIGKILL)
        wait_for(lambda: len(set(client.run(os.getpid, on_error="ignore").values()) - process_ids) == 2, 60)
