"""The steps of evaluations, once the losses around them have theirs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from logexport.normalize.pace import steps_at
from logexport.normalize.printed import (
    MOST_TRIES,
    ROUND,
    Candidate,
    Known,
    Printed,
    are_by_epochs,
    divides,
    several,
)


class Placing:
    """Puts records between those of the leading series."""

    def __init__(
        self, printed: Printed, leading: list[int], lead: Candidate, end: int | None, known: Known
    ) -> None:
        self._printed, self._lead, self._end, self._known = printed, lead, end, known
        self._step_of = dict(zip(leading, lead.steps, strict=True))
        self._start = max(0, lead.steps[0] - lead.interval)
        self._leader: list[int | None] = []  # for each record, the leading one at or before it
        for row in range(len(printed.series)):
            self._leader.append(row if row in self._step_of else self._leader[-1] if row else None)
        # Where bars show the steps, the last of those lines can be among the lost ones.
        beyond = lead.steps[-1] + lead.interval * (2 if known.shown else 1)
        self._following = dict(zip([None, *leading], [*lead.steps, beyond], strict=True))

    def steps_of(self, rows: list[int]) -> tuple[Sequence[int], bool]:
        """Also whether they are estimated: they rest on even epochs, or on a round interval."""
        bounds = [self._bounds(row) for row in rows]
        if all(low == high for low, high in bounds):
            return [low for low, _ in bounds], False
        found = {tuple(steps): interval for interval, steps in self._regular(rows, bounds)}
        printed = self._printed
        epochs = [printed.epochs[row] for row in rows]
        if len(found) == 1:
            [(steps, interval)] = found.items()
            is_beside_bars = printed.delay_of_bars(steps, rows) is not None
            is_shown = is_beside_bars or interval == self._known.eval_interval
            is_even = self._end and divides(epochs, steps, printed, self._end)
            # A lone record fits one interval only because none is thought to be missing.
            is_chosen = interval % ROUND == 0 or interval == self._known.eval_interval
            if len(rows) == 1 and not (is_chosen or is_even or steps[0] == self._end):
                return steps, True
            return steps, are_by_epochs(epochs) and not (is_shown or is_even)
        for is_evident in (
            lambda steps: found[steps] == self._known.eval_interval,
            lambda steps: len(set(steps)) > 2 and printed.delay_of_bars(steps, rows) is not None,
            self._known.checkpoints.issuperset,
        ):
            if len(evident := list(filter(is_evident, found))) == 1:
                return evident[0], False
        for is_likely in (
            lambda steps: found[steps] % ROUND == 0 and self._coincide(rows, steps),
            lambda steps: self._end and divides(epochs, steps, printed, self._end),
            lambda steps: (
                found[steps] % ROUND == 0 and printed.delay_of_bars(steps, rows) is not None
            ),
        ):
            if len(likely := list(filter(is_likely, found))) == 1:
                return likely[0], are_by_epochs(epochs) or printed.delay_of_bars(
                    likely[0], rows
                ) != 0
        if found and all(high - low <= 2 for low, high in bounds) and printed.brackets:
            return [(low + high + 1) // 2 for low, high in bounds], True  # within a step
        raise several("evaluations", sorted(set(found.values())), "--eval-steps")

    def _bounds(self, row: int) -> tuple[int, int]:
        leader = self._leader[row]
        ranges = [
            (self._start if leader is None else self._step_of[leader], self._following[leader] - 1),
            steps_at(self._lead.ways, self._printed.epochs[row]),
            (0, self._end or math.inf),
            *self._printed.brackets[row : row + 1],
        ]
        return int(max(low for low, _ in ranges)), int(min(high for _, high in ranges))

    def _regular(
        self, rows: list[int], bounds: list[tuple[int, int]]
    ) -> Iterator[tuple[int, list[int]]]:
        """Multiples of an interval, and perhaps the last step. Records can come in twos."""
        epochs = self._printed.epochs
        pairs = [a + 1 == b and epochs[a] == epochs[b] for a, b in pairwise(rows)]
        width = (pairs.index(False) if False in pairs else len(pairs)) + 1
        for size in {1, width} if len(rows) % width == 0 else {1}:
            own = bounds[::size]
            longest = own[0][1] if len(own) == 1 else min(own[0][1], own[1][1] - own[0][0])
            longest = own[0][1] if len(own) == 2 and own[1][1] == self._end else longest
            for interval in range(1, min(longest, MOST_TRIES) + 1):
                for steps in self._multiples(interval, own):
                    yield interval, [step for step in steps for _ in range(size)]

    def _multiples(self, interval: int, bounds: list[tuple[int, int]]) -> Iterator[list[int]]:
        first = max(1, -(-bounds[0][0] // interval)) * interval
        # None may be missing, before the first or after the last.
        last_seen = self._end or self._lead.steps[-1] - 1
        while first <= min(bounds[0][1], self._lead.steps[0] - 1 + interval):
            steps = range(first, first + len(bounds) * interval, interval)
            is_whole = first - interval <= (self._lead.steps[0] - 1 if self._start else 0)
            if is_whole and all(
                b[0] <= step <= b[1] for step, b in zip(steps[:-1], bounds, strict=False)
            ):
                low, high = bounds[-1]
                if low <= steps[-1] <= high and steps[-1] + interval > last_seen:
                    yield [*steps]
                if (
                    self._end
                    and low <= self._end <= high
                    and steps[-1] - interval < self._end < steps[-1]
                ):
                    yield [*steps[:-1], self._end]
            if not self._start:
                return
            first += interval

    def _coincide(self, rows: list[int], steps: tuple[int, ...]) -> bool:
        """Whether each record is at the end, or at the step of a leading one with its epoch."""
        epochs = self._printed.epochs
        return all(
            step == self._end
            or (
                (at := self._leader[row]) is not None
                and (step, epochs[row]) == (self._step_of[at], epochs[at])
            )
            for row, step in zip(rows, steps, strict=True)
        )
