"""The command `export artefacts`, and the output of `artefacts`."""

from typing import Any

import click

import skysweep
from skysweep.execution.cli_options import drop_unset_options, labels_option, overwrite_option


def print_result(result: Any) -> None:
    if "roc_auc" in (summary := result.header["summary"]):
        click.echo(f"Cross-validated ROC-AUC: {summary['roc_auc']:.3f}, on {summary['labelled']:,} labelled objects.")
    click.echo(f"Result: {result.path}")


@click.command()
@click.argument("cutouts")
@click.option("--to", required=True, metavar="FILE", help="Ending in .fits or .parquet.")
@labels_option
@overwrite_option
def export_artefacts(**options: Any) -> None:
    """Write the labelled artefacts of a store of cutouts, as a catalogue with their images."""
    click.echo(f"{skysweep.export_artefacts(**drop_unset_options(options)):,} rows: {options['to']}")
