"""Holds steps that come from counting lines against all else that the output shows.

A file can have lost lines, so a count proves nothing by itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from logexport.errors import UnknownStepsError
from logexport.normalize.numbering import Numbering
from logexport.normalize.printed import SUMMARY, Known, Printed

_LOST_LINES = "lines are missing, as its {} shows; give another trace of the training"
_FEWEST_LINES = 3  # whose epochs can show that one is missing


class Evidence(NamedTuple):
    learning_rates: list[float]  # of the losses
    planned: int | None
    last_count: int  # of the training's bar beside the last line
    ends_with_lines: bool  # and not with that bar


def checked(
    numbering: Numbering, printed: Printed, evidence: Evidence, known: Known | None = None
) -> Numbering:
    """Refuses what the output contradicts. What it does not bear out is only an estimate."""
    steps, interval = numbering.steps, numbering.interval
    losses = printed.of_losses(steps)
    ahead_of_bars = (
        low > 0 and step > high for step, (low, high) in zip(steps, printed.brackets, strict=False)
    )
    if steps[-1] > (evidence.planned or math.inf) or any(ahead_of_bars):
        raise UnknownStepsError("its progress bars contradict the interval that its lines fit")
    if not losses or not interval:
        return numbering
    changes = _changes(
        evidence.learning_rates if len(evidence.learning_rates) == len(losses) else []
    )
    if _has_double_change(changes):
        raise UnknownStepsError(_LOST_LINES.format("learning rate"))
    if evidence.ends_with_lines and evidence.last_count > losses[-1] + interval:
        raise UnknownStepsError(_LOST_LINES.format("last progress bar"))

    known = known or Known()
    is_end_known = printed.series[-1] == SUMMARY and bool(known.reached)
    leaves_no_room = is_end_known or 0 < evidence.last_count < losses[-1] + interval
    # With another start or a longer interval, fewer lines would reach as far.
    is_from_start = losses[0] <= (known.resumed_from or 0) + interval
    is_interval_sure = interval in (1, known.interval) or (len(changes) > 1 and all(changes))
    if leaves_no_room and is_from_start and (is_interval_sure or len(losses) < _FEWEST_LINES):
        return numbering
    if _epochs_show_each_line(printed) or printed.are_beside_bars(steps):
        return numbering
    return numbering._replace(is_estimated=True)


def _changes(rates: Sequence[float]) -> list[float]:
    """From each learning rate to the next, or 0 where its last digit could hide half of that."""
    is_exact = any(float(f"{rate:.5g}") != rate for rate in rates[:100])
    smallest = 1e-9 if is_exact else 0.005
    return [b - a if abs(b - a) > smallest * max(a, b) else 0.0 for a, b in pairwise(rates)]


def _has_double_change(changes: list[float]) -> bool:
    """Whether a smooth schedule somewhere moves about twice as far as on both sides."""
    for before, change, after in zip(changes, changes[1:], changes[2:], strict=False):
        is_smooth = before * after > 0 and 0.8 < before / after < 1.25
        if is_smooth and change / (before + after) > 0.9:
            return True
    return False


def _epochs_show_each_line(printed: Printed) -> bool:
    """Whether they are so fine that the lines would not have fitted with one missing."""
    epochs = printed.of_losses(printed.epochs)
    if len(epochs) < _FEWEST_LINES:
        return False
    (first, _), (last, above_last) = epochs[0], epochs[-1]
    return (last - first) / (len(epochs) - 1) > 2.4 * (above_last - last)
