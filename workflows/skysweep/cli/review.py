"""Commands for the review app, its label base, and learning from labels."""

from typing import Any

import click

import skysweep
from skysweep.cli.groups import export, main
from skysweep.execution.cli_options import (
    drop_unset_options,
    goal_option,
    label_source_option,
    labels_option,
    overwrite_option,
    seed_option,
    show_defaults,
)
from skysweep.execution.printing import print_table


@show_defaults("review")
@main.command()
@click.argument("results", nargs=-1, required=True)
@labels_option
@click.option("--known", multiple=True, metavar="FILE", help="A catalogue with ra and dec, to name candidates.")
@click.option("--known-radius", type=float, metavar="ARCSEC", help="Cross-match radius.")
@click.option("--port", type=int, help="[default: 8765, or the next that is free]")
@click.option("--host", metavar="ADDRESS", help="The address to listen on.")
@click.option("--prefix", metavar="PATH", help="For a proxy that passes its path on, such as /skysweep.")
@click.option("--certificate", metavar="PEM", help="A key and its certificate, to serve HTTPS.")
@seed_option
def review(**options: Any) -> None:
    """Look through candidates in a browser, and label them. Each answer improves the next suggestion."""
    skysweep.review(**drop_unset_options(options))


@show_defaults("replay")
@main.command()
@click.argument("store")
@label_source_option
@goal_option
@click.option("--method", "methods", multiple=True, metavar="NAME", help="A method to compare.")
@click.option("--answers", type=int, metavar="N", help="Labels in each run.")
@click.option("--seeds", type=int, metavar="N", help="Runs of each method.")
@click.option("--to", required=True, metavar="FILE", help="The plot: .png, .pdf or .svg.")
@overwrite_option
def replay(**options: Any) -> None:
    """Plot discoveries against labels given for each active-learning method, replaying known labels."""
    runs = skysweep.replay(**drop_unset_options(options)).groupby(["method", "seed"], sort=False).last()
    means = runs.groupby("method", sort=False).agg(answers=("answers", "max"), finds=("finds", "mean"))
    print_table(means.reset_index())
    click.echo(f"Plot: {options['to']}")


@main.group("import")
def import_() -> None:
    """Import another tool's tables. For surveys, see `ingest`."""


@import_.command("labels")
@click.argument("table")
@labels_option
@click.option("--store", metavar="STORE", help="The survey that the ids belong to, if they are short.")
@click.option("--user", metavar="NAME", help="Whose labels they are, unless the table says. [default: you]")
def import_labels(**options: Any) -> None:
    """Tags, answers and notes, by id or by position."""
    from skysweep.dataset.description import format_value

    click.echo(f"Imported: {format_value(skysweep.import_labels(**drop_unset_options(options)))}")


@show_defaults("export_labels")
@export.command("labels")
@click.option("--to", required=True, metavar="FILE", help="With the suffix .parquet, .csv, .ecsv, .fits or .vot.")
@labels_option
@click.option("--table", metavar="NAME", help="objects, history or tags.")
@click.option("--store", metavar="STORE", help="Only this survey's objects, under their ids in it.")
@overwrite_option
def export_labels(**options: Any) -> None:
    """A label base's tags, answers and notes, or its history."""
    click.echo(f"{skysweep.export_labels(**drop_unset_options(options)):,} rows: {options['to']}")


@main.group()
def users() -> None:
    """Accounts for the review app. A single user needs none."""


@users.command("add")
@click.argument("name")
@labels_option
def add_user(**options: Any) -> None:
    """Create an account, or change its password. The password is prompted for."""
    password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    skysweep.add_user(password=password, **drop_unset_options(options))


@users.command("remove")
@click.argument("name")
@labels_option
def remove_user(**options: Any) -> None:
    """Close an account. Its labels stay."""
    skysweep.remove_user(**drop_unset_options(options))


@users.command("list")
@labels_option
def list_users(**options: Any) -> None:
    """List the accounts."""
    click.echo("\n".join(skysweep.list_users(**drop_unset_options(options))))
