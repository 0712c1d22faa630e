"""The options that commands share, including the commands in the searches' own packages."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import skysweep


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were given, so that the others take the defaults of the function that is called."""
    return {name: value for name, value in options.items() if value is not None and value != ()}


def combine_options(*options: Callable[..., Any]) -> Callable[..., Any]:
    def apply_options(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return apply_options


def append_default(option: click.Option, default: Any) -> None:
    """Add `default` to the help of `option`, unless it is empty or a flag's, or the help already has one."""
    if default is None or isinstance(default, bool) or default in ((), "") or "[default:" in (option.help or ""):
        return
    values = default if isinstance(default, tuple) else (default,)
    separator = " " if option.multiple or option.nargs > 1 else ","
    text = separator.join(f"{value:g}" if isinstance(value, float) else str(value) for value in values)
    option.help = f"{option.help or ''} [default: {text}]".lstrip()


def show_defaults(function_name: str) -> Callable[[click.Command], click.Command]:
    """Return a decorator that makes a command's help show the defaults of the public function that it calls.

    The function is imported only when that help is printed.
    """

    def wrap_help(command: click.Command) -> click.Command:
        def get_help(ctx: click.Context) -> str:
            parameters = inspect.signature(getattr(skysweep, function_name)).parameters
            for option in command.params:
                if isinstance(option, click.Option) and option.name in parameters and not option.required:
                    append_default(option, parameters[option.name].default)
            return type(command).get_help(command, ctx)

        command.get_help = get_help  # type: ignore[method-assign]
        return command

    return wrap_help


overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing output.")
workers_option = click.option(
    "--workers", type=int, help="[default: as many as the job can use; locally, at most one per core]"
)
cluster_option = click.option(
    "--cluster", metavar="WHERE", help="local, slurm, kubernetes, a scheduler's address, or a profile (.yaml)."
)
seed_option = click.option("--seed", type=int, help="Seed of the random number generator.")
labels_option = click.option(
    "--labels", metavar="FILE", help="The label base. [default: $SKYSWEEP_LABELS, or your own]"
)
label_source_option = click.option(
    "--labels", metavar="FILE", help="A label base, or a table of labels. [default: your own base]"
)
goal_option = click.option(
    "--goal", metavar="TAG", help="The tag to search for. [default: objects labelled interesting]"
)
cone_option = partial(
    click.option, "--cone", nargs=3, metavar="RA DEC DEGREES", help="RA and Dec in degrees, or as 10:00:24 +02:12:00."
)
store_output_options = combine_options(
    click.option("--to", required=True, metavar="STORE", help="The store to write."),
    workers_option,
    cluster_option,
    overwrite_option,
)
known_catalogue_options = combine_options(
    click.option("--known", multiple=True, metavar="FILE", help="A catalogue with ra and dec, to cross-match."),
    click.option("--known-radius", type=float, metavar="ARCSEC", help="Cross-match radius."),
    click.option("--drop-known", is_flag=True, help="Exclude the candidates that match a known object."),
)
