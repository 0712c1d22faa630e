import os
import socket

from systems.machine import wait_for

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "ip", "ss", "nsenter", "openssl", "setpriv")


def start_slurm(machine):
    """Two nodes of four cores, both on this machine."""
    directory, host = machine.directory, socket.gethostname().split(".")[0]
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={directory}/munge.sock",
        "StateSaveLocation": directory / "state",
        "SlurmdSpoolDir": directory / "spool-%n",
        "SlurmctldPidFile": directory / "controller.pid",
        "SlurmdPidFile": directory / "%n.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "DefMemPerCPU": 1000,
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "ReturnToService": 2,
        "KillWait": 5,
    }
    nodes = {"east": 7001, "west": 7002}
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += [
        f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=4 RealMemory=16000"
        for node, port in nodes.items()
    ]
    lines += [
        "PartitionName=debug Nodes=ALL Default=YES State=UP",
        "PartitionName=hidden Nodes=ALL Hidden=YES State=UP",
    ]
    (directory / "slurm.conf").write_text("\n".join([*lines, ""]))
    machine.environment["SLURM_CONF"] = str(directory / "slurm.conf")

    files = {"key-file": "munge.key", "socket": "munge.sock", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    machine.start(
        "munge", "munged", "--foreground", "--force", *(f"--{key}={directory / name}" for key, name in files.items())
    )
    wait_for((directory / "munge.sock").exists)
    machine.start("controller", "slurmctld", "-D")
    for node in nodes:
        machine.start(node, "slurmd", "-D", "-N", node)
    wait_for(
        lambda: machine.attempt("sinfo", "-h", "-N", "-p", "debug", "-o", "%t").stdout.split() == ["idle"] * len(nodes),
        60,
        lambda: machine.log("controller") + machine.log("east"),
    )
    machine.callback(clear_queue, machine)


def list_queue(machine, *options):
    return machine.run("squeue", "--all", "-h", "-o", "%i", *options).split()


def clear_queue(machine):
    if jobs := list_queue(machine):
        machine.run("scancel", *jobs)
    wait_for(lambda: not list_queue(machine))
