"""Where Dask runs. This package knows no astronomy."""

from skysweep_cluster.backend import ClusterBackend, JobRequest
from skysweep_cluster.connection import ClusterError, Connection
from skysweep_cluster.site import Site, build_job_name

__all__ = ["ClusterBackend", "ClusterError", "Connection", "JobRequest", "Site", "build_job_name"]
