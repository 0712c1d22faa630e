"""The command and its groups."""

import atexit
import gc
import logging
import signal
import sys
import threading
from typing import Any

import click

import skysweep
from skysweep.cli.search_commands import RegistryGroup


class _RootGroup(RegistryGroup):
    group_class = RegistryGroup

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (skysweep.SkysweepError, OSError) as error:
            raise click.ClickException(str(error)) from None


class _ProgressBarHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)


@click.group(cls=_RootGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="skysweep")
@click.option("--quiet", "-q", is_flag=True, help="Show no progress, only results and warnings.")
def main(quiet: bool) -> None:
    """Sweep whole sky surveys for what nobody has found yet."""
    # Importing numba, Dask and Bokeh makes a million objects, and garbage collection took a fifth of a small run.
    gc.set_threshold(200_000)
    # So did the final collection at exit.
    atexit.register(gc.freeze)
    log = logging.getLogger("skysweep")
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.handlers = [_ProgressBarHandler()]
    # As after Ctrl-C, the command then cancels its jobs and pods. Under nohup, SIGHUP stays ignored.
    for signal_number in (
        (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    ):
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, signal.default_int_handler)


@main.group()
def simulate() -> None:
    """Simulate a survey with known signals."""


@main.group()
def inject() -> None:
    """Measure what a search recovers, by injecting simulated signals into your own survey."""


@main.group()
def export() -> None:
    """Write a result in another tool's format. For tables, see `query --output`."""
