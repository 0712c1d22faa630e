"""Commands for plans: several searches over one survey, attended or not."""

import json
from typing import Any

import click

import skysweep
from skysweep.cli.groups import main
from skysweep.execution.cli_options import cluster_option, combine_options, drop_unset_options, workers_option
from skysweep.execution.printing import print_table

_plan_options = combine_options(
    click.argument("plan"),
    cluster_option,
    workers_option,
    click.option("--overwrite", is_flag=True, help="Replace finished stores whose inputs or settings have changed."),
    click.option("--dry-run", is_flag=True, help="Only check the plan, and estimate its cost."),
)


@main.command()
@_plan_options
def sweep(dry_run: bool, **options: Any) -> None:
    """Run a plan: ingest a survey, and run several searches over it. Run it again, and it resumes."""
    if dry_run:
        _print_estimate(skysweep.estimate(**drop_unset_options(options)))
        return
    for name, store in skysweep.sweep(**drop_unset_options(options)).items():
        click.echo(f"{name}: {store.table().rows:,} rows of {store.table_names[0]} in {store.path}")


@main.command()
@_plan_options
def submit(dry_run: bool, **options: Any) -> None:
    """Leave a plan to the cluster, and return."""
    if dry_run:
        _print_estimate(skysweep.estimate(**drop_unset_options(options)))
        return
    click.echo(_format_status(skysweep.submit(**drop_unset_options(options))))


@main.command()
@click.argument("sweep", metavar="[PLAN|RESULT]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
def status(sweep: str | None, as_json: bool) -> None:
    """Show a sweep's progress, time left, failures and dashboard; by default, those of all that you submitted."""
    runs = skysweep.status(sweep)
    click.echo(
        json.dumps(runs, indent=2)
        if as_json
        else "\n\n".join(map(_format_status, runs)) or "No sweep has been submitted."
    )


@main.command()
@click.argument("sweep", metavar="[PLAN|RESULT]", required=False)
def cancel(sweep: str | None) -> None:
    """Stop a sweep, with its jobs or pods. What is done is kept."""
    click.echo(_format_status(skysweep.cancel(sweep)))


def _print_estimate(table: Any) -> None:
    def format_rounded(value: float) -> str:
        return f"{float(f'{value:.2g}'):,.0f}" if value >= 10 else f"{value:.2g}" if value >= 0.001 else "0"

    attributes = table.attrs
    points = f", with {format_rounded(attributes['points'])} points" if attributes["points"] else ""
    click.echo(f"The plan is sound. The survey holds about {format_rounded(attributes['objects'])} objects{points}.\n")
    print_table(table.assign(**{name: table[name].map(format_rounded) for name in table.columns[3:]}))
    disk = (table["result_gb"].cumsum() + table["scratch_gb"]).max()
    click.echo(
        f"\nIn all: {format_rounded(table['tasks'].sum())} tasks, "
        f"{format_rounded(table['cpu_hours'].sum())} CPU-hours, "
        f"{format_rounded(table['worker_gb'].max())} GB of memory a worker, "
        f"and at most {format_rounded(disk)} GB of disk in {attributes['to']}."
    )


def _format_duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 100
        else f"{seconds / 60:.0f} min"
        if seconds < 6000
        else f"{seconds / 3600:.1f} h"
    )


def _format_status(run: dict[str, Any]) -> str:
    entries = [("cluster", run["cluster"] + (f", {run['job']}" if "job" in run else ""))]
    entries += [("jobs", line) for line in run["jobs"]]
    if steps := run.get("steps"):
        entries.append(("steps", ", ".join(f"{name} {step['state']}" for name, step in steps.items())))
    if stage := run.get("stage"):
        failed = f", {stage['failed']:,} failed" if stage["failed"] else ""
        workers = f"; workers: {run['workers']:,}" if run.get("workers") is not None else ""
        entries.append(("stage", f"{stage['name']}: {stage['done']:,} of {stage['tasks']:,} done{failed}{workers}"))
    if "seconds_left" in run:
        total = f", and about {_format_duration(run['seconds_left'])} in all" if steps else ""
        entries.append(("time left", f"{_format_duration(run['stage_seconds_left'])} in this stage{total}"))
    failures = [f"{name}: {step['error']}" for name, step in (steps or {}).items() if "error" in step]
    failures += stage["failures"][:10] if stage else []
    entries += [("failed", failure) for failure in ([run["error"]] if run["error"] else failures)]
    entries += [(name, run[name]) for name in ("dashboard", "tunnel", "log") if run.get(name)]
    if run["state"] in ("stopped", "cancelled", "failed"):
        entries.append(("next", "The command that started it will resume it."))
    running = f" for {_format_duration(run['seconds'])}" if "seconds" in run else ""
    lines = (f"  {label:<11}" + text.replace("\n", "\n" + " " * 13) for label, text in entries)
    return "\n".join([f"{run['target']}: {run['state']}{running}", *lines])
