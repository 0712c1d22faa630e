"""Printing tables and results on the command line."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import skysweep

if TYPE_CHECKING:
    import pandas as pd

PRINTED_ROW_COUNT = 20


def print_table(table: "pd.DataFrame") -> None:
    def format_number(value: float) -> str:
        return f"{value:.3g}" if 0 < abs(value) < 0.01 else f"{value:.5f}".rstrip("0").removesuffix(".")

    click.echo(
        table.to_string(index=False, float_format=format_number) if len(table) else "  ".join(table) + "\n(no rows)"
    )


def print_survey(store: Any) -> None:
    area = store.header["area"]["square_degrees"]
    noun = {"stars": "stars", "lightcurves": "light curves", "cutouts": "detections"}.get(store.kind, "objects")
    click.echo(
        f"{store.table().rows:,} {noun}" + (f" in {area:,.1f} square degrees" if area else "") + f": {store.path}"
    )


def print_candidates(result: Any, columns: Sequence[str], decimals: int = 4) -> None:
    """Print the top rows of `result`: those of the `columns` (by default all) that exist and have a value."""
    table = skysweep.query(result, top=PRINTED_ROW_COUNT)
    table = table[[name for name in columns or table if name in table]]
    if len(table):
        print_table(table.loc[:, (table.notna() & (table.astype(str) != "")).any()].round(decimals))
    click.echo(f"Candidates: {result.table().rows:,}. Result: {result.path}")


def print_recovery(result: Any) -> None:
    print_table(skysweep.query(result).round(2))
    click.echo(f"Plot: {result.path / 'recovery.png'}")
