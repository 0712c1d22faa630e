"""Validation of the options that several functions have in common."""

from skysweep.core.errors import SkysweepError

MAX_TOP = 1_000_000
# The largest seed that scikit-learn accepts.
MAX_SEED = 2**32 - 1


def validate_seed(seed: int, maximum: int | None = MAX_SEED) -> None:
    _validate_range("--seed", seed, 0, maximum)


def validate_top(top: int, maximum: int | None = MAX_TOP) -> None:
    _validate_range("--top", top, 1, maximum)


def _validate_range(option: str, value: int, minimum: int, maximum: int | None) -> None:
    if value < minimum or (maximum is not None and value > maximum):
        raise SkysweepError(
            f"{option} must be at least {minimum}{f' and at most {maximum:,}' if maximum else ''}, not {value}."
        )
