"""The size of a survey, and the estimated cost of searching it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SurveySize:
    """The size of a survey, from which a search estimates its cost.

    Parameters
    ----------
    objects : float
        Rows of the main table.
    points : float
        Light-curve points; 0 for other kinds of survey.
    columns : int
        Columns of the main table.
    bands : int
        Passbands.

    Examples
    --------
    >>> SurveySize(objects=1e6, points=3e8, columns=12, bands=2).bands
    2
    """

    objects: float
    points: float
    columns: int
    bands: int = 1


@dataclass(frozen=True)
class Cost:
    """The estimated cost of a step. ``a + b`` is the cost of running one after the other.

    Parameters
    ----------
    tasks : float
        Dask tasks.
    cpu_seconds : float
        CPU time of all workers, in seconds.
    worker_bytes : float
        Peak memory of one worker.
    result_bytes : float
        Size of the result.
    scratch_bytes : float
        Further disk space that is used until the result is committed.

    Examples
    --------
    >>> (Cost(tasks=2) + Cost(tasks=3)).tasks
    5
    """

    tasks: float = 0
    cpu_seconds: float = 0
    worker_bytes: float = 0
    result_bytes: float = 0
    scratch_bytes: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.tasks + other.tasks,
            self.cpu_seconds + other.cpu_seconds,
            max(self.worker_bytes, other.worker_bytes),
            self.result_bytes + other.result_bytes,
            self.scratch_bytes + other.scratch_bytes,
        )
