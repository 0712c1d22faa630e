"""The command `shares`, and the output of `classify`."""

from typing import Any

import click

import skysweep
from skysweep.execution.cli_options import (
    drop_unset_options,
    label_source_option,
    overwrite_option,
    seed_option,
    show_defaults,
)
from skysweep.execution.printing import print_table


def _print_fractions(table: Any) -> None:
    table = table.drop(columns=[name for name in ("store", "group") if table[name].nunique() == 1])
    for name in {"share", "low", "high", "by_forest", "change"} & set(table):
        template = "{:+.1%}" if name == "change" else "{:.1%}"
        table[name] = table[name].map(template.format, na_action="ignore").fillna("")
    print_table(table)


def print_result(result: Any) -> None:
    _print_fractions(skysweep.query(result, table="shares"))
    click.echo(f"Detections: {result.table('detections').rows:,}. Result: {result.path}")


@show_defaults("class_shares")
@click.command()
@click.argument("stores", nargs=-1, required=True)
@click.option("--by", metavar="NAME", help="night, detector or band.")
@label_source_option
@click.option("--labelled", multiple=True, metavar="STORE", help="Another store to train the forest on.")
@seed_option
@click.option("--output", metavar="FILE", help="Write .parquet, .csv, .ecsv, .fits or .vot.")
@overwrite_option
def compare_fractions(**options: Any) -> None:
    """Estimate each class's share of the detections, and its change from the first store to the others."""
    table = skysweep.class_shares(**drop_unset_options(options))
    if options["output"]:
        click.echo(f"{len(table):,} rows: {options['output']}")
    else:
        _print_fractions(table)
