"""The output of the command `features`."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from skysweep.store.reader import Store


def print_features(result: "Store") -> None:
    click.echo(f"{result.header['summary']['features']} features of {result.table().rows:,} objects: {result.path}")
