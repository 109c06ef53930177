"""`logexport inspect`: what an export would send."""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

import click

from logexport.api import scan
from logexport.cli import chart, run_table, tables
from logexport.cli.output import echo, finish
from logexport.cli.parameters import json_option, reading_parameters
from logexport.cli.progress import ProgressBar
from logexport.cli.report import print_errors, print_warnings
from logexport.comparison import Row, order_by
from logexport.conditions import unknown_field
from logexport.errors import OptionError
from logexport.explanation import Explanation
from logexport.merging.runs import Position
from logexport.model import Failure, Series
from logexport.view import LoadedRun

_SPARK_WIDTH = 20
_SPARK_LEVELS = "▁▂▃▄▅▆▇█"
_SAMPLES_A_BAR = 50

Description = dict[str, Any]


_OWN_OPTIONS = [
    click.Option(["--params", "all_params"], is_flag=True, help="Show every hyper-parameter."),
    click.Option(
        ["--sort"],
        metavar="[-]FIELD",
        help="Order runs by a metric, the best first, or by a hyper-parameter; - reverses it.",
    ),
    click.Option(
        ["--plot"],
        metavar="[METRIC]",
        is_flag=False,
        flag_value=chart.HEADLINE,
        help="Draw this metric of all runs, or else their headline.",
    ),
    click.Option(["--csv", "as_csv"], is_flag=True, help="Print the table of runs as CSV."),
]


@click.command(params=[*reading_parameters(), *_OWN_OPTIONS, json_option()])
def inspect(
    sources: tuple[str, ...],
    all_params: bool,
    sort: str | None,
    plot: str | None,
    as_csv: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Show what an export would send, or compare runs. Needs no tracker.

    One run is shown metric by metric. Several are shown with how they ended, and the
    hyper-parameters that differ.

    \b
    Examples:
      logexport inspect out/trainer_state.json
      logexport inspect finetune.ipynb slurm-7.out
      logexport inspect ~/outputs --where training=finished --sort headline
      logexport inspect ~/outputs --plot
    """
    if sum(map(bool, (plot, as_csv, as_json))) > 1:
        raise OptionError("give only one of --plot, --csv and --json")
    sorted_by = [sort.removeprefix("-")] if sort else []
    seen: dict[Position, _Seen] = {}
    failures: dict[Position, Failure] = {}
    metrics: set[str] = set()
    fields: set[str] = set()
    bar, found = ProgressBar("Reading"), scan(list(sources), **options)
    try:
        for position, run in found.with_positions():
            if isinstance(run, Failure):
                failures[position] = run
            else:
                description = _describe(run, is_detailed=as_json or not seen)
                metrics.update(run.series)
                fields.update(run.fields.names() if sort else ())
                row = Row.of(run.fields, *sorted_by)
                seen[position] = _Seen(
                    description, row, chart.curve_of(run, plot) if plot else None
                )
            bar.update(len(seen) + len(failures), found.expected_runs)
    finally:
        bar.close()
    order = _in_order(seen, sort, fields)
    runs, rows = [seen[at].description for at in order], [seen[at].row for at in order]
    if as_json:
        described = {at: seen[at].description for at in order} | {
            at: failed._asdict() for at, failed in failures.items()
        }
        listed = [described[at] for at in (described if sort else sorted(described))]
        echo(
            json.dumps({"runs": listed, "notes": found.notes} if found.notes else {"runs": listed})
        )
    else:
        if as_csv:
            tables.print_csv(rows, sorted_by)
        elif plot and runs:
            curves = [(seen[at].description["name"], seen[at].curve) for at in order]
            chart.draw(plot, curves, sorted(metrics))
        elif len(runs) == 1 and not failures:
            run_table.show_run(runs[0], all_params)
        elif runs:
            tables.show_runs(runs, rows, sorted_by, all_params)
        _print_explanations(runs, to_error=as_csv)
        print_warnings(found.notes)
        errors = [(failures[at].name, failures[at].error) for at in sorted(failures)]
        print_errors(errors, len(runs) + len(errors))
    finish(bool(runs) and not failures)


class _Seen(NamedTuple):
    """What is kept of a run, so that memory does not grow with its points."""

    description: Description
    row: Row
    curve: chart.Curve | None


def _print_explanations(runs: list[Description], to_error: bool) -> None:
    for run in runs:
        if "explanation" in run:
            lines = (f"    {line}" for line in Explanation(**run["explanation"]).lines())
            echo("\n".join(["", run["name"], *lines]), err=to_error)


def _in_order(seen: dict[Position, _Seen], sort: str | None, known: set[str]) -> list[Position]:
    positions = sorted(seen)
    if not sort:
        return positions
    rows, field = [seen[at].row for at in positions], sort.removeprefix("-")
    if rows and not any(field in row.results for row in rows):
        raise OptionError(unknown_field(field, known))
    return [positions[at] for at in order_by(rows, field, is_reversed=field != sort)]


def _describe(run: LoadedRun, is_detailed: bool) -> Description:
    metrics = [
        _metric(name, run.logged_names[name], s) for name, s in run.series.items() if is_detailed
    ]
    return {
        "name": run.name,
        "source": run.source,
        "points": run.points,
        "metric_count": len(run.series),
        "first_step": min((series.steps[0] for series in run.series.values()), default=None),
        "last_step": max((series.steps[-1] for series in run.series.values()), default=None),
        "training": run.training,
        "steps": run.steps,
        "clock": run.clock,
        "duration": run.duration,
        "modified": run.modified,
        "headline": run.headline,
        "summed_up": {name: _strict(value) for name, value in run.summed_up.items()},
        "metrics": metrics,
        "finals": {name: _strict(value) for name, value in run.finals.items()},
        "best": {name: _strict(value) for name, value in run.best.items()},
        "params": run.params if is_detailed else {},
        "facts": run.facts,
        "notes": run.notes,
        **({"explanation": run.explanation._asdict()} if run.explanation else {}),
    }


def _metric(name: str, logged_name: str, series: Series) -> Description:
    return {
        "name": name,
        "logged_name": logged_name,
        "points": len(series.steps),
        "first_step": series.steps[0],
        "last_step": series.steps[-1],
        "last_value": _strict(series.values[-1]),
        "is_constant": series.values.count(series.values[0]) == len(series.values),
        "sparkline": _sparkline(series),
    }


def _strict(value: float) -> float | str:
    """Strict JSON has no NaN or Infinity, so they are text."""
    return value if math.isfinite(value) else json.dumps(value)


def _sparkline(series: Series) -> str:
    """A bar for the mean of each stretch of points, or a dot where none is finite."""
    count = len(series.values)
    width = min(count, _SPARK_WIDTH)
    stride = max(1, count // (width * _SAMPLES_A_BAR))
    means = []
    for bar in range(width):
        stretch = series.values[bar * count // width : (bar + 1) * count // width : stride]
        finite = [value for value in stretch if math.isfinite(value)]
        # Quartered, so that the distance between two of them cannot overflow.
        means.append(sum(value / 4 / len(finite) for value in finite) if finite else None)
    known = [mean for mean in means if mean is not None]
    low, high = min(known, default=0), max(known, default=0)
    spread = math.inf if math.isclose(low, high) else high - low
    top = len(_SPARK_LEVELS) - 1
    return "".join(
        "·" if m is None else _SPARK_LEVELS[round((m - low) / spread * top)] for m in means
    )
