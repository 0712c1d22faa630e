"""A site with several clusters needs an accounting database, so here squeue is a script that prints its cluster."""

import pytest

from skysweep_cluster import Site


@pytest.mark.parametrize(
    ("directives", "variables"),
    [
        (["--qos=long", "--clusters=north"], {"SLURM_CLUSTERS": "south"}),
        (["-M north"], {}),
        ([], {"SBATCH_CLUSTERS": "north"}),
        ([], {"SLURM_CLUSTERS": "north"}),
    ],
)
def test_jobs_are_looked_up_on_the_cluster_that_they_were_submitted_to(tmp_path, monkeypatch, directives, variables):
    (tmp_path / "squeue").write_text('#!/bin/sh\necho "CLUSTER: $SLURM_CLUSTERS"; echo "7 a PENDING $SLURM_CLUSTERS"\n')
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with monkeypatch.context() as submitting_shell:
        for name, value in variables.items():
            submitting_shell.setenv(name, value)
        site = Site("slurm", {"jobqueue": {"slurm": {"job-extra-directives": directives}}}).to_lookup_site()
    with site.apply_settings():
        assert site.backend.get_job_status("a", {}).states == ["job 7 is pending (north)"]
