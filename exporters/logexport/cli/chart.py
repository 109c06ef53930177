"""`inspect --plot`: one metric of several runs on a terminal chart."""

from __future__ import annotations

import math
import os
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click

from logexport.cli.output import echo
from logexport.cli.report import counted, styled
from logexport.conditions import suggestion
from logexport.errors import OptionError
from logexport.merging.fields import with_best
from logexport.model import listing, shown_value
from logexport.normalize.headline import summed_up
from logexport.normalize.keys import is_evaluation, is_measured
from logexport.redact import printable
from logexport.view import LoadedRun

HEADLINE = "headline"
_MOST_POINTS = 200
_STRETCHES_IF_NOISY = 16
_HEIGHT, _STRIP_HEIGHT = 18, 8
_MOST_STRIPS = 6
_LARGEST = 1e30  # beyond it, an axis cannot be labelled
_COLOURS = ("blue", "red", "green", "magenta", "cyan", "yellow")
_SIGNS = "ox+*#@%&abcdefghijkl"

Point = tuple[float, float]  # a step and a value


class Curve(NamedTuple):
    metric: str
    measure: object  # equal for curves that belong on one chart
    points: list[Point]
    result: float  # as the table of runs has it
    is_noisy: bool


class _Line(NamedTuple):
    number: int
    run: str
    points: list[Point]
    result: float


def curve_of(run: LoadedRun, metric: str) -> Curve | None:
    """The metric, by its exported or logged name or as a field, in no more than 200 means."""
    names = [name for name in run.series if metric in (name, run.logged_names[name])]
    if metric == HEADLINE:
        names = run.headline
    elif not names and (field := run.fields.metric(metric)):
        names = [name for name in run.series if run.keys[name] == field.key]
    if not names:
        return None
    name, key = names[0], run.keys[names[0]]
    points = [point for point in zip(*run.series[name], strict=True) if abs(point[1]) < _LARGEST]
    if not points:
        return None
    is_noisy = is_measured(key) and not is_evaluation(key)
    result = summed_up(with_best(run.loaded.run.trace), key) if is_measured(key) else points[-1][1]
    measure = run.fields.headline.of_key(key).measure
    return Curve(name, measure, _in_stretches(points, _MOST_POINTS), result, is_noisy)


def draw(wanted: str, runs: list[tuple[str, Curve | None]], known: list[str]) -> None:
    """Of runs whose headlines differ, it draws those that have the commonest."""
    curves = [(name, curve) for name, curve in runs if curve]
    if not curves:
        choice = suggestion(wanted, known) or f"; there are: {listing(known, 12)}"
        raise OptionError(f"no run has a value of '{wanted}' to draw{choice}")
    if wanted == HEADLINE:
        [(measure, _)] = Counter(curve.measure for _, curve in curves).most_common(1)
        curves = [(name, curve) for name, curve in curves if curve.measure == measure]
    metric = curves[0][1].metric if wanted == HEADLINE else wanted
    is_smoothed = len(curves) > 1 and any(_is_smoothed(curve) for _, curve in curves)
    lines = [
        _Line(number, name, _smoothed(curve) if is_smoothed else curve.points, curve.result)
        for number, (name, curve) in enumerate(curves[: len(_SIGNS)])
    ]
    echo(styled(f"{printable(metric)} by step" + ", smoothed" * is_smoothed, bold=True))
    if len(lines) <= _MOST_STRIPS and _hide_each_other(lines):
        for line in lines:
            _print_chart([line], _STRIP_HEIGHT)
    else:
        _print_chart(lines, _HEIGHT)
    if lacking := len(runs) - len(curves):
        cause = "with another headline or none" if wanted == HEADLINE else "without it"
        echo(f"{counted(lacking, 'run')} {cause}")
    if surplus := len(curves) - len(lines):
        echo(f"{counted(surplus, 'more run')} not drawn; choose with --where or --sort")


def _print_chart(lines: Sequence[_Line], height: int) -> None:
    import plotext

    # Fine dots can only be told apart by their colour.
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    is_fine = len(lines) <= (len(_COLOURS) if has_colour else 1)
    figure, legend = plotext.figure, []
    figure.clear()
    figure.theme("colorless")
    plotext.terminal.limit(False, False)
    figure.plot_size(_width(), height)
    for number, run, points, result in lines:
        colour = _COLOURS[number % len(_COLOURS)]
        pixel = "orange" if colour == "yellow" else colour  # plotext's name for it
        marker = plotext.marker("braille" if is_fine else _SIGNS[number], pixel)
        steps, values = map(list, zip(*points, strict=True))
        figure.draw(figure.signal(steps, values, marker=marker).lines())
        sign = styled("⠶" if is_fine else _SIGNS[number], colour)
        legend.append(f"{sign} {run}  {shown_value(result)}")
    first, last = _range(step for line in lines for step, _ in line.points)
    ticks = _ticks(math.ceil(first), math.floor(last))
    figure.ruler("x").ticks(ticks, list(map(str, ticks)))
    chart = figure.build().string()
    echo((chart if has_colour else click.unstyle(chart)).rstrip("\n"))
    echo("\n".join(legend))


def _is_smoothed(curve: Curve) -> bool:
    return curve.is_noisy and len(curve.points) > _STRETCHES_IF_NOISY


def _smoothed(curve: Curve) -> list[Point]:
    return _in_stretches(curve.points, _STRETCHES_IF_NOISY) if curve.is_noisy else curve.points


def _in_stretches(points: Sequence[Point], most: int) -> list[Point]:
    """The mean of each stretch of points, at its last step."""
    length = math.ceil(len(points) / most)
    stretches = (points[start : start + length] for start in range(0, len(points), length))
    return [(own[-1][0], sum(value for _, value in own) / len(own)) for own in stretches]


def _hide_each_other(lines: Sequence[_Line]) -> bool:
    """Whether one chart would show some line mostly under others, or squeezed into a corner."""
    first, last = _range(step for line in lines for step, _ in line.points)
    low, high = _range(value for line in lines for _, value in line.points)
    if first == last or low == high:
        return False
    in_cell: dict[tuple[int, int], set[int]] = defaultdict(set)
    for line in lines:
        for step, value in line.points:
            column = round((step - first) / (last - first) * _STRETCHES_IF_NOISY)
            in_cell[column, round((value - low) / (high - low) * (_HEIGHT - 4))].add(line.number)
    for line in lines:
        cells = [numbers for numbers in in_cell.values() if line.number in numbers]
        shared = sum(len(numbers) > 1 for numbers in cells)
        if 2 * shared > len(cells) or 4 * len(cells) < min(len(line.points), _STRETCHES_IF_NOISY):
            return True
    return False


def _range(numbers: Iterable[float]) -> tuple[float, float]:
    in_order = sorted(numbers)
    return in_order[0], in_order[-1]


def _width() -> int:
    return max(40, shutil.get_terminal_size().columns - 1)


def _ticks(first: int, last: int) -> list[int]:
    """A few round steps."""
    unit = 10 ** math.floor(math.log10(max(1, (last - first) / 4)))
    gap = next(unit * times for times in (1, 2, 5, 10) if (last - first) / (unit * times) <= 8)
    return list(range(-(-first // gap) * gap, last + 1, gap))
