"""Runs Slurm's client commands so that their result does not depend on the user's or the site's defaults."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from skysweep_cluster.backends.slurm.scripts import get_setting
from skysweep_cluster.connection import ClusterError

# SLURM_* describes the enclosing job, whose shape a new job would inherit. The others filter or reformat a listing.
_DROPPED_PREFIXES = ("SLURM_", "SQUEUE_", "SCANCEL_", "SCONTROL_")
_PRESERVED_PREFIXES = ("SLURM_CONF", "SLURM_JWT")
# These block sbatch, multiply a job or redirect its streams. Other SBATCH_* are defaults, such as the account.
_DROPPED_VARIABLES = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_INPUT", "SBATCH_CLUSTERS")
_DIRECTIVE_PREFIX = "#SBATCH"
_JOB_IDS_PER_COMMAND = 1000


def get_clusters() -> str:
    """The clusters that sbatch submits to, at a site with several. Empty for the default one."""
    directives = " ".join(map(str, get_setting("job-extra-directives") or []))
    names = re.findall(r"""(?:^|\s)(?:-M\s*|--clusters?[=\s]+)["']?([\w,.-]+)""", directives)
    return names[-1] if names else os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS", "")


def build_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_PRESERVED_PREFIXES)
        or not (name.startswith(_DROPPED_PREFIXES) or name in _DROPPED_VARIABLES)
    }


def run_command(*arguments: str, script: str | None = None) -> str:
    # squeue and scancel read SLURM_CLUSTERS, so they look where sbatch submits.
    environment = build_environment() | ({"SLURM_CLUSTERS": clusters} if (clusters := get_clusters()) else {})
    try:
        process = subprocess.run(arguments, input=script, capture_output=True, text=True, env=environment)
    except FileNotFoundError:
        raise ClusterError(
            f"Slurm's {arguments[0]} is not on the PATH. Run this on the cluster's login node."
        ) from None
    if process.returncode:
        raise ClusterError(f"Slurm refused: {process.stderr.strip()}")
    return process.stdout


def _parse_directives(script: str) -> list[str]:
    header = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), script.splitlines())
    directives = [line.removeprefix(_DIRECTIVE_PREFIX) for line in header if line.startswith(_DIRECTIVE_PREFIX)]
    try:
        return [option for directive in directives for option in shlex.split(directive, comments=True)]
    except ValueError as error:
        raise ClusterError(f"Cannot parse the {_DIRECTIVE_PREFIX} directives {directives}: {error}.") from None


def submit_job(name: str, script: str, directory: Path, log_name: str) -> str:
    """Returns the job's id."""
    # Slurm reads a log's path as a pattern, in which a backslash turns off the meaning of %.
    pattern = str(directory).replace("\\", "\\\\") if "\\" in str(directory) else str(directory).replace("%", "%%")
    options = ["--parsable", "--job-name", name, "--chdir", str(directory), "--output", f"{pattern}/{log_name}"]
    # SBATCH_* variables override a script's directives, but not the command line.
    output = run_command("sbatch", *_parse_directives(script), *options, script=script)
    return output.split()[-1].partition(";")[0]


def _get_user_option() -> str:
    # By uid, because $USER and $LOGNAME can name another user after su or in a container.
    return f"--user={os.getuid()}"


def list_jobs(*names: str) -> list[list[str]]:
    """Each job's id, name, state and reason."""
    # --all includes hidden partitions, and also a federation's revoked copies of a job.
    options = ["--noheader", "--all", _get_user_option(), "--name", ",".join(names), "--format", "%i %j %T %r"]
    rows = [line.split(maxsplit=3) for line in run_command("squeue", *options).splitlines()]
    return [row for row in rows if len(row) == 4 and row[1] in names and row[2] != "REVOKED"]


def cancel_jobs_by_name(name: str) -> None:
    run_command("scancel", _get_user_option(), "--name", name)


def cancel_jobs_by_id(job_ids: Iterable[str]) -> None:
    sorted_ids = sorted(job_ids)
    for start in range(0, len(sorted_ids), _JOB_IDS_PER_COMMAND):
        run_command("scancel", "--quiet", *sorted_ids[start : start + _JOB_IDS_PER_COMMAND])
