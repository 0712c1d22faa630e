"""A place to run servers and commands: by default a network namespace that has only loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

SKYSWEEP = (sys.executable, "-m", "skysweep")


def require_programs(*programs, root=False, in_ci=True):
    """Skip a test whose system is absent. CI installs the systems, so there it fails instead."""
    missing = [program for program in programs if not shutil.which(program)]
    reason = f"needs {', '.join(missing)} on the PATH" if missing else ""
    if root and not reason and subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        reason = "needs root, to make namespaces"
    if reason:
        (pytest.fail if in_ci and os.environ.get("CI") else pytest.skip)(reason)


def wait_for(condition, seconds=120, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out: {explain()}"
        time.sleep(0.05)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Machine(ExitStack):
    def __init__(self, directory, isolated=True, private_mounts=False):
        super().__init__()
        self.directory, self.prefix = directory, []
        excluded_prefixes = (
            "slurm_",
            "sbatch_",
            "squeue_",
            "scancel_",
            "kube",
            "aws_",
            "dask_",
            "http_proxy",
            "https_proxy",
            "all_proxy",
        )
        self.environment = {
            name: value for name, value in os.environ.items() if not name.lower().startswith(excluded_prefixes)
        }
        self.environment |= {"PYTHONDONTWRITEBYTECODE": "1", "XDG_STATE_HOME": str(directory / "user-state")}
        if isolated:
            namespaces = ["--net", "--mount"] if private_mounts else ["--net"]
            holder = self.start("network", "unshare", *namespaces, "sleep", "infinity")
            # unshare runs the command only after it has made the mounts private.
            wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
            self.prefix = ["nsenter", f"--target={holder.pid}", *namespaces]
            self.run("ip", "link", "set", "lo", "up")
            # Slurm's name look-up wants an address other than 127.0.0.1.
            self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")

    def start(self, name, *arguments, stop="terminate", **environment):
        with (self.directory / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [*self.prefix, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment | environment,
            )
        self.callback(process.wait)
        self.callback(getattr(process, stop))
        return process

    def log(self, name):
        return (self.directory / f"{name}.log").read_text(errors="replace")[-4000:]

    def attempt(self, *arguments, text=None, **environment):
        command = [*self.prefix, *map(str, arguments)]
        return subprocess.run(
            command, input=text, capture_output=True, text=True, env=self.environment | environment, timeout=600
        )

    def run(self, *arguments, **options):
        process = self.attempt(*arguments, **options)
        assert process.returncode == 0, process.stderr[-4000:]
        return process.stdout

    def exposed_ports(self):
        """The ports that Python processes offer to the network, each with whether it speaks TLS."""
        lines = self.run("ss", "--listening", "--tcp", "--numeric", "--processes", "--no-header").splitlines()
        addresses = [line.split()[3] for line in lines if '"python' in line]
        ports = {address.rpartition(":")[2] for address in addresses if not address.startswith("127.")}
        handshakes = {
            port: self.attempt("openssl", "s_client", "-connect", f"127.0.0.1:{port}", text="") for port in ports
        }
        return {port: "BEGIN CERTIFICATE" in handshake.stdout for port, handshake in handshakes.items()}
