"""Holds the points of two traces against each other."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from logexport.model import NO_POINTS, NO_STEP, Series, Trace
from logexport.normalize.keys import is_epoch, is_measured, is_timing
from logexport.normalize.rounding import alike, first_unlike
from logexport.normalize.table import pick

NEVER = 2**63  # in place of a step
_POINTS_SEARCHED = 32  # for a second value in a curve that may be constant


class Overlap(NamedTuple):
    steps: array[int]
    one: array[float]
    other: array[float]


class Comparison(NamedTuple):
    conflict: int  # the first step at which the two differ
    first_proof: int  # the first step with a shared point that few trainings could have
    last_shared: int  # before the conflict
    retimed: int  # the first step at which a runtime differs, as after a resume
    has_same_timings: bool
    shares_a_runtime: bool  # before the conflict; no two launches do
    distinct_proofs: int  # values before the conflict, counted up to a few

    @property
    def has_proof(self) -> bool:
        return self.first_proof < self.conflict

    @property
    def has_strong_proof(self) -> bool:
        """Whether they share more than one value, or a value and a runtime."""
        return self.has_proof and self.distinct_proofs + self.shares_a_runtime > 1


def compare(one: Trace, other: Trace) -> Comparison:
    overlaps = dict(_overlaps(one, other))
    # The first step at which each metric differs. Traces round and cut epochs at will.
    unlike = {key: _first_unlike(both) for key, both in overlaps.items() if not is_epoch(key)}
    timings = {key: unlike.pop(key) for key in list(filter(is_timing, unlike))}
    # Timings differ between launches, so they tell only two saved states apart.
    both_timed = min(one.progress.timed_step, other.progress.timed_step)
    conflict = min([NEVER, *unlike.values(), *(s for s in timings.values() if s <= both_timed)])
    first_proof, distinct_proofs = _proofs_before(conflict, overlaps)
    runtimes = {key: step for key, step in timings.items() if key.endswith("runtime")}
    return Comparison(
        conflict=conflict,
        first_proof=first_proof,
        last_shared=_last_before(conflict, overlaps.values()),
        retimed=min(runtimes.values(), default=NEVER),
        has_same_timings=set(timings.values()) <= {NEVER},
        shares_a_runtime=any(overlaps[k].steps[0] < min(runtimes[k], conflict) for k in runtimes),
        distinct_proofs=distinct_proofs,
    )


def overlap(one: Series, other: Series) -> Overlap:
    """The points at the steps that both have."""
    one, other = within(one, other), within(other, one)
    if one.steps == other.steps:
        return Overlap(one.steps, one.values, other.values)
    shorter, longer = sorted((one.steps, other.steps), key=len)
    steps = [step for step in shorter if position(longer, step) is not None]
    own, others = (pick(s.values, [bisect_left(s.steps, at) for at in steps]) for s in (one, other))
    return Overlap(array("q", steps), array("d", own), array("d", others))


def within(series: Series, bounds: Series) -> Series:
    """The points from the other's first step to its last."""
    steps, values = series
    if not bounds.steps:
        return bounds
    start, stop = bisect_left(steps, bounds.steps[0]), bisect_right(steps, bounds.steps[-1])
    return series if stop - start == len(steps) else Series(steps[start:stop], values[start:stop])


def value_at(trace: Trace, key: str, step: int) -> float | None:
    """A point's value, or at the last step a final value that is no curve's."""
    steps, values = trace.curves.get(key, NO_POINTS)
    if (at := position(steps, step)) is not None:
        return values[at]
    return trace.finals.get(key) if step == trace.progress.last_step else None


def picked(series: Series, positions: list[int]) -> Series:
    steps, values = series
    return Series(array("q", pick(steps, positions)), array("d", pick(values, positions)))


def position(steps: array[int], step: int) -> int | None:
    at = bisect_left(steps, step)
    return at if at < len(steps) and steps[at] == step else None


def has_measurements(trace: Trace) -> bool:
    series = trace.curves or final_points(trace)
    return any(is_measured(key) and first_proof_in(*s) != NEVER for key, s in series.items())


def final_points(trace: Trace) -> dict[str, Series]:
    step = array("q", [trace.progress.last_step])
    return {key: Series(step, array("d", [value])) for key, value in trace.finals.items()}


def _overlaps(one: Trace, other: Trace) -> Iterator[tuple[str, Overlap]]:
    own, others = one.curves, other.curves
    if not (own and others):  # a run without curves is known by its final values
        own, others = _with_finals(one, other), _with_finals(other, one)
    for key in own.keys() & others.keys():
        if (both := overlap(own[key], others[key])).steps:
            yield key, both


def _with_finals(trace: Trace, other: Trace) -> dict[str, Series]:
    """An evaluation after training is often the last one again, but need not be."""
    repeated = {
        key: series
        for key, value in other.finals.items()
        if (series := trace.curves.get(key)) and not is_timing(key)
        if alike(series.values[-1], value)
    }
    return repeated | final_points(trace)


def first_proof_in(steps: array[int], values: array[float]) -> int:
    """The first step whose value is neither 0, which any training can log, nor NaN."""
    # Many of a GRPO run's curves are all zeros, which is quick to see.
    if values and not values[0] and values.tobytes() == bytes(8 * len(values)):
        return NEVER
    return next((steps[at] for at, v in enumerate(values) if v and math.isfinite(v)), NEVER)


def _proofs_before(conflict: int, overlaps: dict[str, Overlap]) -> tuple[int, int]:
    """The first step that proves something, and how many distinct values do before the conflict."""
    proofs = [proof for key in filter(is_measured, overlaps) for proof in _proofs(overlaps[key])]
    first = min((step for step, _ in proofs), default=NEVER)
    return first, len({value for step, value in proofs if step < conflict})


def _proofs(both: Overlap) -> Iterator[tuple[int, float]]:
    """The first two values that prove something, with their steps."""
    steps, values, _ = both
    if (first := position(steps, first_proof_in(steps, values))) is None:
        return
    yield steps[first], values[first]
    for at in range(first + 1, min(len(steps), first + _POINTS_SEARCHED)):
        if values[at] and values[at] != values[first] and math.isfinite(values[at]):
            yield steps[at], values[at]
            return


def _first_unlike(both: Overlap) -> int:
    at = first_unlike(both.one, both.other)
    return NEVER if at is None else both.steps[at]


def _last_before(step: int, overlaps: Iterable[Overlap]) -> int:
    counted = ((both.steps, bisect_left(both.steps, step)) for both in overlaps)
    return max((steps[count - 1] for steps, count in counted if count), default=NO_STEP)
