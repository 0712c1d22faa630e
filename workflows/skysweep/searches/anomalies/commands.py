"""The command `rerank`."""

from typing import Any

import click

import skysweep
from skysweep.execution import cli_options
from skysweep.execution.printing import print_candidates

_DISPLAY_COLUMNS = ("rank", "score", "object_id", "ra", "dec", "period", "known", "known_type")


@cli_options.show_defaults("rerank")
@click.command()
@click.argument("store")
@cli_options.label_source_option
@cli_options.goal_option
@click.option("--method", metavar="NAME", help="default, aad or pineforest.")
@click.option("--top", type=int, metavar="N", help="Maximum number of candidates in the result.")
@cli_options.known_catalogue_options
@cli_options.seed_option
@cli_options.store_output_options
def rerank_survey(**options: Any) -> None:
    """Search a whole survey for objects like those that are labelled interesting."""
    print_candidates(skysweep.rerank(**cli_options.drop_unset_options(options)), _DISPLAY_COLUMNS)
