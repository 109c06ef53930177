"""How steps and epochs can go together.

An epoch is `rate` steps long, which with gradient accumulation is no whole number. Some Trainers
count on evenly. Others begin each epoch afresh after a whole number of steps next to the rate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

Range = tuple[float, float]
Point = tuple[int, Range]  # a step, and the range of its printed epoch

ANY_RATE: Range = (0.0, math.inf)
SLACK_FROM = 5  # with a shorter interval, nearly any epochs would fit within a step
_POINTS_COMPARED = 3000
_MOST_LENGTHS = 2000
_SMALL = 1e-7


class Pace(NamedTuple):
    length: int  # of an epoch in steps, or 0 where the count goes on evenly
    low: float  # the rate
    high: float
    slack: int = 0  # steps, for a Trainer that counts in neither way

    def narrowed(self, points: Sequence[Point]) -> Pace | None:
        length, low, high, slack = self
        for step, (least, most) in points:
            if length and step:
                done, step = divmod(step - 1, length)
                step, least, most = step + 1, least - done, most - done
                if step == length and least <= 1 <= most:
                    continue
            if most <= 0:
                return None
            low = max(low, (step - slack) / most)
            high = min(high, (step + slack) / least) if least > 0 else high
            if low > high:
                return None
        return Pace(length, low, high, slack)

    def step_at(self, epoch: float, rate: float) -> float:
        if not self.length:
            return max(0.0, epoch) * rate if epoch > 0 else 0.0
        done, share = divmod(max(0.0, epoch), 1)
        return done * self.length + min(self.length, share * rate)


def paces(points: Sequence[Point], rate: Range, last_epoch: float, slack: int = 0) -> list[Pace]:
    """Each way of counting that gives these epochs at these steps."""
    roughly = Pace(0, *rate, slack=1).narrowed(points[-1:])
    if not roughly:
        return []
    ways = [Pace(0, *rate, slack)]
    if not slack and last_epoch >= 1 and roughly.high - roughly.low < _MOST_LENGTHS:
        lengths = range(max(1, int(roughly.low) - 1), int(roughly.high) + 3)
        ways += [
            Pace(n, max(rate[0], n - 1 + _SMALL), min(rate[1], n + 1 - _SMALL)) for n in lengths
        ]
    return narrowed(ways, points)


def paces_of(steps: Sequence[int], epochs: Sequence[Range], interval: int) -> list[Pace]:
    """Those that fit records whose steps are known. None do where the epochs jump."""
    points = thinned(list(zip(steps, epochs, strict=True)))
    ways = paces(points, ANY_RATE, epochs[-1][1])
    return ways or (paces(points, ANY_RATE, epochs[-1][1], 1) if interval >= SLACK_FROM else [])


def thinned[T](items: Sequence[T]) -> Sequence[T]:
    """Few enough to compare quickly. The last, which says most, is at the end."""
    stride = len(items) // _POINTS_COMPARED + 1
    return [*items[:-1:stride], *items[-1:]]


def narrowed(ways: list[Pace], points: Sequence[Point]) -> list[Pace]:
    return [way for way in (way.narrowed(points) for way in ways) if way]


def steps_at(ways: list[Pace], epoch: Range) -> Range:
    """The first and the last step at which this epoch can have been printed."""
    if not ways:
        return 0, math.inf
    first = min(way.step_at(epoch[0], way.low) - way.slack for way in ways)
    last = max(way.step_at(epoch[1], way.high) + way.slack for way in ways)
    return math.ceil(first - _SMALL), math.floor(last + _SMALL) if last < math.inf else last
