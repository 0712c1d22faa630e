"""The result that all injection tests write."""

from dataclasses import dataclass

import pandas as pd

from skysweep.engine.context import SearchOutput
from skysweep.store.schema import Column, Schema

_RECOVERED = Column("recovered", "bool", "", "Whether the search found it")
_RECOVERY_COLUMNS = (
    Column("injected", "int64", "", "Signals injected"),
    Column("recovered", "int64", "", "Of those, the ones found"),
    Column("share", "float64", "", "Recovered over injected"),
)


@dataclass(frozen=True)
class RecoveryPlot:
    """The text of an injection test's plot and report."""

    description: str
    level_label: str
    axis_labels: dict[str, str]  # by column of `injections`: the x and y axes of the scatter plot
    title: str  # formatted with the header's settings


def build_injection_output(
    injections: pd.DataFrame, schema: Schema, level_column: str, **summary: float
) -> SearchOutput:
    """Return the tables of an injection test. `injections` has the columns of `schema`, and ``recovered``."""
    by_level = injections.groupby(level_column, as_index=False)["recovered"]
    recovery = by_level.agg(injected="size", recovered="sum", share="mean")
    tables = {
        "recovery": ((*(column for column in schema if column.name == level_column), *_RECOVERY_COLUMNS), recovery),
        "injections": ((*schema, _RECOVERED), injections),
    }
    return SearchOutput(
        tables, summary | {"injected": len(injections), "recovered": int(injections["recovered"].sum())}
    )
