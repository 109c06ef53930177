"""The steps that progress bars show beside printed records, whatever their epochs say."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from logexport.normalize.pace import paces_of
from logexport.normalize.printed import LOSS, Printed, are_by_epochs

_FEWEST_LINES = 4  # a bar that is seldom drawn can fit fewer by chance


def are_steps_of(series: Sequence[str], counts: list[int]) -> bool:
    """Whether there is a count for each record, as the Trainer could have logged them."""
    if len(counts) != len(series) or counts[0] < 0 or counts != sorted(counts):
        return False
    losses = _of_losses(series, counts)
    # The first can be of step 1, and the last of a short epoch. Epochs can differ by a step.
    gaps = {later - earlier for earlier, later in pairwise(losses[1:-1])}
    if len(set(losses)) < len(losses):
        return False
    return all(gap % min(gaps) <= gap // min(gaps) for gap in gaps)


def interval_of(series: Sequence[str], steps: Sequence[int]) -> int | None:
    """The steps between two losses, some of which may be lost."""
    losses = _of_losses(series, steps)
    for own in (losses[1:-1], losses[-2:]):
        if len(own) > 1:
            return min(later - earlier for earlier, later in pairwise(own))
    return None


def fit_the_epochs(printed: Printed, counts: list[int]) -> bool:
    return are_steps_of(printed.series, counts) and bool(
        paces_of(counts, printed.epochs, interval_of(printed.series, counts) or 1)
    )


def on_one_interval(counts: list[int], printed: Printed, resumed_from: int) -> list[int]:
    """The steps of the losses, from the count before each, or none if that does not show them.

    They are multiples of one interval. A bar is at its line's step, or has gone on by one.
    """
    if len(counts) < _FEWEST_LINES or not all(0 < a < b for a, b in pairwise(counts)):
        return []
    first_step = [1] if counts[0] == 1 and counts[1] > 2 else []
    counts = counts[len(first_step) :]
    shortest = min(later - earlier for earlier, later in pairwise(counts))
    if shortest <= 2:  # a late bar would look like a lost line
        is_whole = counts == [resumed_from + shortest * (n + 1) for n in range(len(counts))]
        return first_step + counts if is_whole else []
    is_by_epochs = are_by_epochs(printed.of_losses(printed.epochs))
    for interval in (shortest, shortest + 1):
        delays = {count % interval for count in counts}
        if delays <= {0, 1} and not (is_by_epochs and len(delays) > 1):
            return first_step + [count - count % interval for count in counts]
    return []


def _of_losses(series: Sequence[str], steps: Sequence[int]) -> list[int]:
    return [step for step, name in zip(steps, series, strict=True) if name == LOSS]
