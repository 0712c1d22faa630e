"""Loading what other distributions register."""

import logging
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

log = logging.getLogger(__name__)


def load_entry_points(group: str, register: Callable[[Any], None]) -> None:
    """Call `register` with the object of each entry point in `group`. A failure is logged, and affects no other."""
    for entry_point in sorted(entry_points(group=group), key=lambda entry_point: entry_point.name):
        try:
            register(entry_point.load())
        except Exception as error:
            log.warning(
                "The plug-in %r (%s) is ignored: %s: %s",
                entry_point.name,
                entry_point.value,
                type(error).__name__,
                error,
            )
