"""The steps that progress bars show beside printed records, whatever their epochs say."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from logexport.normalize.pace import paces_of
from logexport.normalize.printed import (
    ROUND,
    SUMMARY,
    Known,
    Printed,
    are_by_epochs,
    of_losses,
    rows_by_series,
)

_VERY_ROUND = 50  # for one line, which a bar can meet at any round step
_BEYOND_CHANCE = 12  # lines in a row that fit one interval


def are_steps_of(series: Sequence[str], counts: list[int]) -> bool:
    """Whether there is a count for each record, as the Trainer could have logged them."""
    if len(counts) != len(series) or counts[0] < 0 or counts != sorted(counts):
        return False
    losses = of_losses(series, counts)
    # The first can be of step 1, and the last of a short epoch. Epochs can differ by a step.
    gaps = {later - earlier for earlier, later in pairwise(losses[1:-1])}
    if len(set(losses)) < len(losses):
        return False
    return all(gap % min(gaps) <= gap // min(gaps) for gap in gaps)


def interval_of(series: Sequence[str], steps: Sequence[int]) -> int | None:
    """The steps between two losses, some of which may be lost."""
    losses = of_losses(series, steps)
    for own in (losses[1:-1], losses[-2:]):
        if len(own) > 1:
            return min(later - earlier for earlier, later in pairwise(own))
    return None


def fit_the_epochs(printed: Printed, counts: list[int]) -> bool:
    return are_steps_of(printed.series, counts) and bool(
        paces_of(counts, printed.epochs, interval_of(printed.series, counts) or 1)
    )


def sure_steps(printed: Printed, resumed_from: int, total: int | None) -> list[int]:
    """The steps of the leading records, or none unless the bars before them leave no doubt.

    A bar that is seldom drawn is behind its line, and can keep to an interval of its own a while.
    """
    rows, steps = printed.leading, on_one_interval(printed, total)
    if not steps or not printed.brackets:
        return []
    regular = steps[1:] if steps[0] == 1 and len(steps) > 1 and steps[1] > 2 else steps
    interval = math.gcd(*regular)
    is_whole = regular[-1] - regular[0] == interval * (len(regular) - 1)
    is_from_start = regular[0] == (resumed_from // interval + 1) * interval
    widths = sorted(printed.brackets[row][1] - printed.counts[row] for row in rows)
    is_drawn_often = widths[len(widths) // 2] <= 1 and len(steps) > 2
    epochs = [printed.epochs[row] for row in rows]
    if interval <= 2:  # a late bar would look like a lost line
        is_borne_out = interval == 1 or is_drawn_often or paces_of(steps, epochs, interval)
        return steps if is_whole and is_from_start and len(steps) > 2 and is_borne_out else []
    if are_by_epochs(epochs):
        is_chosen = total is not None and total % interval == 0
    else:
        is_chosen = interval % ROUND == 0
    if is_drawn_often or (is_whole and len(steps) >= _BEYOND_CHANCE):
        return steps
    if len(steps) == 1 and interval % _VERY_ROUND and widths[0] > 1:
        return []
    if is_whole:
        return steps if is_chosen and (is_from_start or len(steps) > 2) else []
    return steps if is_chosen and len(steps) > 3 and paces_of(steps, epochs, interval) else []


def on_one_interval(printed: Printed, total: int | None) -> list[int]:
    """The multiples of one interval that the bars before the leading records show, if they do.

    A bar is at its line's step, or has gone on by one.
    """
    rows = printed.leading
    counts = [printed.counts[row] for row in rows]
    if not counts or counts[0] in (0, total) or any(a >= b for a, b in pairwise(counts)):
        return []
    first_step = [1] if counts[0] == 1 and len(counts) > 1 and counts[1] > 2 else []
    counts = counts[len(first_step) :]
    shortest = min((later - earlier for earlier, later in pairwise(counts)), default=counts[0])
    is_by_epochs = are_by_epochs([printed.epochs[row] for row in rows])  # which can be uneven
    for interval in (shortest, shortest + 1):
        delays = {count % interval for count in counts}
        can_be_late = interval > 2 and not (is_by_epochs and len(delays) > 1)
        if delays <= ({0, 1} if can_be_late else {0}):
            return first_step + [count - count % interval for count in counts]
    return []


def leave_doubt(printed: Printed, steps: Sequence[int], known: Known) -> bool:
    """Whether a series' epochs are uneven, or its bars do not bear out steps that nobody chose.

    They may be behind, but with gradient accumulation it may be the epochs that are uneven.
    """
    for name, rows in rows_by_series(printed.series).items():
        if name == SUMMARY:
            continue
        own = [steps[row] for row in rows]
        are_beside = all(printed.counts[row] for row in rows)
        interval = math.gcd(*(step for step in own if 1 < step < steps[-1])) or own[0]
        is_chosen = interval in (known.interval, known.eval_interval) or interval % ROUND == 0
        epochs = [printed.epochs[row] for row in rows]
        is_by_epochs = are_by_epochs(epochs)
        is_uneven = is_by_epochs and not all(
            low <= round(high) <= high for low, high in epochs[:-1]
        )
        if is_uneven:  # an interval, or a bar that is behind, would make them look even
            return True
        is_doubtful = is_by_epochs or not is_chosen
        # It takes two lines to show that a bar is late.
        delays = (0, 1) if len(rows) > 1 else (0,)
        if are_beside and is_doubtful and printed.delay_of_bars(own, rows) not in delays:
            return True
        if own[-1] == steps[-1] and epochs[-1] != printed.epochs[-1]:  # one step has one epoch
            return True
    return False
