"""Holds steps that come from counting lines against all else that the output shows.

A file can have lost lines, so a count proves nothing by itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import gt
from typing import NamedTuple

from logexport.errors import UnknownStepsError
from logexport.normalize.bars import leave_doubt, on_one_interval
from logexport.normalize.numbering import Numbering
from logexport.normalize.pace import Range
from logexport.normalize.printed import LOSS, ROUND, SUMMARY, Known, Printed, have_every_digit

_LOST_LINES = "lines are missing, as its {} shows; give another trace of the training"
_FEW_CHANGES = 10  # of a learning rate, among which a lost line can hide at either end
_FEWEST_LINES = 3  # whose epochs can show that one is missing


class Evidence(NamedTuple):
    learning_rates: list[float]  # of the losses
    planned: int | None  # if that is sure
    total: int | None  # of the training's bar
    last_count: int  # of the training's bar beside the last line
    ends_with_lines: bool  # and not with that bar


def checked(
    numbering: Numbering, printed: Printed, evidence: Evidence, known: Known | None = None
) -> Numbering:
    """Refuses what the output contradicts. What it does not bear out is only an estimate."""
    known, rows = known or Known(), printed.leading
    steps = [numbering.steps[row] for row in rows]
    if not steps:
        return numbering
    interval = steps[-1] - steps[-2] if len(steps) > 1 else steps[0]
    interval = numbering.interval or interval
    is_given = interval in (known.interval, known.eval_interval)
    _check_bars(numbering.steps, printed, evidence, is_given and len(steps) >= _FEWEST_LINES)
    changes = _changes(evidence.learning_rates) if len(evidence.learning_rates) == len(rows) else []
    if _has_double_change(changes):
        raise UnknownStepsError(_LOST_LINES.format("learning rate"))
    if evidence.ends_with_lines and evidence.last_count > steps[-1] + interval:
        raise UnknownStepsError(_LOST_LINES.format("last progress bar"))

    is_end_known = printed.series[-1] == SUMMARY and bool(known.reached)
    latest_end = known.reached[1] if known.reached else math.inf
    # The last record is put before the next line's step, but that line may be lost.
    if interval > 1 and numbering.steps[-1] + 1 == steps[-1] + interval <= latest_end:
        return numbering._replace(is_estimated=True)
    # So early a start is likelier a lost line than a resume.
    if (
        interval < steps[0] <= 3 * interval
        and known.resumed_from is None
        and not any(printed.counts)
    ):
        return numbering._replace(is_estimated=True)
    leaves_no_room = is_end_known or 0 < evidence.last_count < steps[-1] + interval
    is_proven = (
        (leaves_no_room and _fill_the_room(steps, interval, changes, known))
        or _epochs_show_each_line([printed.epochs[row] for row in rows])
        or (len(steps) > 1 and printed.delay_of_bars(steps, rows) == 0)
    )
    return numbering if is_proven else numbering._replace(is_estimated=True)


def _fill_the_room(steps: list[int], interval: int, changes: list[float], known: Known) -> bool:
    """With another start or a longer interval, fewer lines would reach as far."""
    if steps[0] > (known.resumed_from or 0) + interval:
        return False
    changes = changes[1:] if steps[0] < interval else changes
    is_steady = all(_are_alike(*pair) for pair in pairwise(changes))
    if len(changes) < _FEW_CHANGES and all(changes) and not is_steady:
        return False
    is_given = interval in (1, known.interval, known.eval_interval)
    if len(steps) < _FEWEST_LINES:
        return (is_given and steps[-1] >= interval) or interval % ROUND == 0
    return is_given or (is_steady and len(changes) > 2)


def _check_bars(steps: list[int], printed: Printed, evidence: Evidence, may_lag: bool) -> None:
    """A line can come long after its bar, but never before it."""
    highs = (high for _, high in printed.brackets)
    if steps[-1] > (evidence.planned or math.inf) or any(map(gt, steps, highs)):
        raise UnknownStepsError("its progress bars contradict the interval that its lines fit")
    shown = on_one_interval(printed, evidence.total)
    if shown and shown != [steps[row] for row in printed.leading] and not may_lag:
        raise _unlike_bars(printed.series[printed.leading[0]])


def _unlike_bars(series: str) -> UnknownStepsError:
    option = "--logging-steps" if series == LOSS else "--eval-steps"
    return UnknownStepsError(
        f"its bars show other steps than its lines fit; {option} may settle it"
    )


def beside_bars(numbering: Numbering, printed: Printed, known: Known) -> Numbering:
    """An estimate where the bars beside the lines differ. It may be a step an epoch past them."""
    if not (numbering.is_estimated or leave_doubt(printed, numbering.steps, known)):
        return numbering
    records = zip(printed.series, printed.epochs, printed.counts, numbering.steps, strict=True)
    for series, (_, epoch), count, step in records:
        if 0 < count < step - math.ceil(epoch):
            raise _unlike_bars(series)
    return numbering._replace(is_estimated=True)


def _changes(rates: Sequence[float]) -> list[float]:
    """From each learning rate to the next, or 0 where its last digit could hide half of that."""
    smallest = 1e-9 if have_every_digit(rates[:100]) else 0.005
    return [b - a if abs(b - a) > smallest * max(a, b) else 0.0 for a, b in pairwise(rates)]


def _has_double_change(changes: list[float]) -> bool:
    """Whether a smooth schedule somewhere moves about twice as far as on both sides."""
    for before, change, after in zip(changes, changes[1:], changes[2:], strict=False):
        if _are_alike(before, after) and change / (before + after) > 0.9:
            return True
    return False


def _are_alike(change: float, other: float) -> bool:
    return change * other > 0 and 0.8 < change / other < 1.25


def _epochs_show_each_line(epochs: list[Range]) -> bool:
    """Whether they are so fine that the lines would not have fitted with one missing."""
    if len(epochs) < _FEWEST_LINES:
        return False
    (first, _), (last, above_last) = epochs[0], epochs[-1]
    return (last - first) / (len(epochs) - 1) > 2.4 * (above_last - last)
