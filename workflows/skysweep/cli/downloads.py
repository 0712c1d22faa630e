"""Commands that get data from the public archives."""

from pathlib import Path
from typing import Any

import click

import skysweep
from skysweep.cli.groups import main
from skysweep.execution.cli_options import combine_options, cone_option, drop_unset_options, show_defaults

_to = click.option("--to", required=True, metavar="DIR", help="The output directory, which `ingest` can read.")
_cone = cone_option(required=True)
_service = click.option("--service", metavar="URL", help="A mirror of the archive.")
_stars = combine_options(click.argument("stars", nargs=-1, required=True), _service, _to)


@main.group()
def download() -> None:
    """Get a region or some stars from a public archive. Run it again, and it resumes."""


def _print_files(paths: list[Path]) -> None:
    if not paths:
        raise skysweep.SkysweepError("The archive has nothing for this request.")
    click.echo(f"Files: {len(paths):,}, in {paths[0].parent}")


@show_defaults("download_gaia")
@download.command()
@_cone
@click.option("--where", metavar="ADQL", help="A condition, such as 'parallax < 1'.")
@click.option("--columns", metavar="A,B,...", help="Besides those that the stream search uses.")
@click.option("--table", metavar="NAME", help="The table to query.")
@_service
@_to
def gaia(**options: Any) -> None:
    """The stars in a cone, over TAP."""
    _print_files(skysweep.download_gaia(**drop_unset_options(options)))


@download.command()
@_cone
@click.option("--source", metavar="URL", help="A HATS catalogue. [default: IRSA's copy of DR24 on AWS]")
@_to
def ztf(**options: Any) -> None:
    """The light curves in a cone, from ZTF's public HATS catalogue."""
    _print_files(skysweep.download_ztf(**drop_unset_options(options)))


@show_defaults("download_kepler")
@download.command()
@click.option("--cadence", help="long or short.")
@_stars
def kepler(**options: Any) -> None:
    """Kepler and K2 light curves from MAST. STARS are KIC or EPIC numbers, or files that list them."""
    _print_files(skysweep.download_kepler(**drop_unset_options(options)))


@show_defaults("download_tess")
@download.command()
@click.option("--cadence", help="short (2 minutes), fast (20 seconds) or long (full frames).")
@_stars
def tess(**options: Any) -> None:
    """TESS light curves from MAST. STARS are TIC numbers, or files that list them."""
    _print_files(skysweep.download_tess(**drop_unset_options(options)))
