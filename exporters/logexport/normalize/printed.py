"""Records that were printed without their steps, and what is known around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from logexport.errors import UnknownStepsError
from logexport.normalize.pace import ANY_RATE, Pace, Range

LOSS, SUMMARY = "loss", "summary"

MOST_TRIES = 200_000
DEFAULT_INTERVAL = 500
ROUND = 10  # people choose such intervals


class Printed(NamedTuple):
    """The records of one launch, up to its summary."""

    series: Sequence[str]  # LOSS, SUMMARY, or any name for records with the same keys
    epochs: Sequence[Range]
    brackets: Sequence[Range]  # the steps that the bars before and after each allow, if any
    counts: Sequence[int]  # of the bar before each, or 0

    def of_losses[T](self, items: Sequence[T]) -> list[T]:
        """`items` has one for each record."""
        return of_losses(self.series, items)

    @property
    def leading(self) -> list[int]:
        """The rows of the series that is numbered by its interval: as a rule the losses."""
        name = LOSS if LOSS in self.series else self.series[0]
        return [row for row, own in enumerate(self.series) if own == name and own != SUMMARY]

    def delay_of_bars(self, steps: Sequence[int], rows: Sequence[int]) -> int | None:
        """By how much the bar before each of these lines is past its step, if by 0 or 1 for all."""
        delays = {self.counts[row] - step for row, step in zip(rows, steps, strict=True)}
        return delays.pop() if delays in ({0}, {1}) and self.counts[rows[0]] else None


class Known(NamedTuple):
    shown: Sequence[int] = ()  # the steps of the losses, if bars show them
    interval: int | None = None
    eval_interval: int | None = None
    reached: Range | None = None  # the step at which training ended
    is_end_shown: bool = False  # and not worked out from the plan
    is_end_by_speed: bool = False  # which after a resume can count that launch's steps alone
    rate: Range = ANY_RATE  # steps an epoch
    last_count: int = -1  # of the training's bar beside the last line
    resumed_from: int | None = None
    checkpoints: frozenset[int] = frozenset()
    may_log_first_step: bool = True  # as with logging_first_step
    option: str = "--logging-steps"  # by which the user can give `interval`
    share_left: float = 0.0  # of an interval, that training at least went past its last loss


class Candidate(NamedTuple):
    steps: Sequence[int]  # of the leading series
    interval: int
    ways: list[Pace]
    ends: list[int]  # the steps at which training can have ended


def of_losses[T](series: Sequence[str], items: Sequence[T]) -> list[T]:
    """Of one item for each record, those of the losses."""
    return [item for item, name in zip(items, series, strict=True) if name == LOSS]


def rows_by_series(series: Sequence[str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(series):
        rows.setdefault(name, []).append(row)
    return rows


def have_every_digit(rates: Sequence[float]) -> bool:
    """Whether learning rates were printed in full, and not rounded to four or five digits."""
    return any(float(f"{rate:.5g}") != rate for rate in rates)


def are_by_epochs(epochs: Sequence[Range]) -> bool:
    """Whether there is one record at the end of each epoch, the last of which may be short."""
    first = round(epochs[0][1])
    whole = epochs[:-1] or epochs
    return first > 0 and all(
        low - 0.02 <= n <= high + 0.02 for n, (low, high) in enumerate(whole, first)
    )


def divides(epochs: list[Range], steps: Sequence[int], printed: Printed, end: int) -> bool:
    """Whether records at the ends of epochs share out a training of whole epochs evenly."""
    low, high = printed.epochs[-1]
    whole = round(high)
    if not (are_by_epochs(epochs) and low <= whole <= high):
        return False
    return all(
        step * whole == end * round(epoch[1]) for step, epoch in zip(steps, epochs, strict=True)
    )


def several(what: str, intervals: list[int], option: str) -> UnknownStepsError:
    if len(intervals) < 2:
        return UnknownStepsError(
            f"its epochs are too coarse or too uneven to place its {what}; {option} may settle it"
        )
    return UnknownStepsError(
        f"its {what} can be any of {intervals[0]:,} to {intervals[-1]:,} steps apart; "
        f"say which with {option}"
    )
