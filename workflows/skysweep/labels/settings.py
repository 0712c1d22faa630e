"""The setting that the searches which learn from labels share."""

from typing import Any

from skysweep.registry.settings import declare_setting


def declare_labels() -> Any:
    """Declare the field `labels`."""
    description = "A label base, or a table of labels."
    return declare_setting(None, description, metavar="FILE", default_text="your own base", role="label_base")
