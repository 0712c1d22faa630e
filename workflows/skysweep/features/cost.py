"""The cost of computing features and of searching them. The rates are those of one core in docs/benchmarks.md."""

from skysweep.features.computation import get_points_per_task
from skysweep.lightcurves.loader import get_objects_per_patch
from skysweep.registry.cost import Cost, SurveySize

# For each feature set: seconds per point, and columns per band.
SET_COSTS = {"default": (3.2e-7, 46), "snad": (1.4e-7, 42), "miner": (0.9e-7, 41), "event": (0.7e-7, 10)}
_SECONDS_PER_POINT_WITHOUT_PERIODOGRAM = 1.5e-8


def estimate_computation_cost(size: SurveySize, set_name: str, periodogram: bool = True) -> Cost:
    seconds, columns = SET_COSTS[set_name]
    seconds = seconds if periodogram else _SECONDS_PER_POINT_WITHOUT_PERIODOGRAM
    table_bytes = size.objects * (4 * columns * size.bands + 56)
    task_points = get_points_per_task(set_name, periodogram)
    patch_objects = get_objects_per_patch(size.objects, size.points, task_points, 16 * task_points)
    tasks = -(-size.objects // patch_objects) + size.objects // 2**20 + 2
    return Cost(tasks, seconds * size.points, 0.5e9, table_bytes, table_bytes)


def estimate_scan_cost(size: SurveySize, set_name: str, seconds_per_value: float) -> Cost:
    """Return the cost of sampling and scanning the feature matrix, and of computing it if `size` has points."""
    value_count = size.objects * (SET_COSTS[set_name][1] * size.bands if size.points else size.columns)
    scan = Cost(2 * (value_count // 2**23 + 1), 3 + seconds_per_value * value_count, 0.6e9, 1e7)
    return scan + estimate_computation_cost(size, set_name) if size.points else scan
