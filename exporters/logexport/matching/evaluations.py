"""How an evaluation that has a file to itself stands to a training."""

from __future__ import annotations

from array import array
from itertools import count
from typing import NamedTuple

from logexport.model import NO_POINTS, Series, Trace
from logexport.normalize.keys import is_measured
from logexport.normalize.rounding import alike

_PROCESS_IDLES = 6 * 3600  # seconds; after that, its id is more likely another's


class Evaluation(NamedTuple):
    same_process: bool
    is_baseline: bool  # it is at step 0, and came before the training
    fits_in_step: bool
    awaits_launch: bool  # a watch does not yet know whether its process will train
    gap: float  # the seconds between the two, as far as they are dated

    @property
    def nearness(self) -> tuple[float, ...]:
        """Its process's next launch comes first, then the last one before it."""
        return self.is_baseline == self.same_process, self.same_process, -self.gap


def evaluation_in(one: Trace, other: Trace) -> Evaluation | None:
    """None unless one of the two is only an evaluation, and the other a training."""
    results, training = (one, other) if other.curves else (other, one)
    if not (results.is_evaluation and training.curves):
        return None
    gap, step = _gap(results, training), results.progress.last_step
    shares_id = not results.identity.processes.isdisjoint(training.identity.processes)
    same_process = shares_id and gap < _PROCESS_IDLES
    is_past_its_traces = same_process and step > training.progress.last_step
    return Evaluation(
        same_process=same_process,
        is_baseline=_is_baseline(results, training),
        fits_in_step=step in (0, training.progress.last_step) or is_past_its_traces,
        awaits_launch=results.timing.awaits_launch,
        gap=gap,
    )


def placed_in(results: Trace, training: Trace) -> Trace:
    """The evaluation as a part of this training: points at step 0, or final values at its end."""
    progress = results.progress._replace(ended=False)
    if not _is_baseline(results, training):
        last_step = progress.last_step or training.progress.last_step
        finals = _beside(results.finals, training.finals)
        return results._replace(finals=finals, progress=progress._replace(last_step=last_step))
    at_start = {k: s.values[0] for k, s in training.curves.items() if s.steps[0] == 0}
    start, date = array("q", [0]), array("d", [results.timing.ended or 0.0])
    curves = {
        k: Series(start, array("d", [v])) for k, v in _beside(results.finals, at_start).items()
    }
    timing = results.timing._replace(dates=dict.fromkeys(curves, Series(start, date)))
    return results._replace(curves=curves, finals={}, progress=progress, timing=timing)


def _is_baseline(results: Trace, training: Trace) -> bool:
    ended, began = results.timing.ended, _began(training)
    return results.progress.last_step == 0 and bool(ended and began and ended <= began)


def _began(training: Trace) -> float | None:
    """The date of its first loss. One that has its baseline already began before that."""
    dates = training.timing.dates.get("loss", NO_POINTS).values
    return dates[0] if dates else training.timing.ended


def _gap(results: Trace, training: Trace) -> float:
    moment, began, ended = results.timing.ended, _began(training), training.timing.ended
    if not (moment and began and ended):
        return float("inf")
    return max(began - moment, moment - ended, 0.0)


def _beside(values: dict[str, float], held: dict[str, float]) -> dict[str, float]:
    """A second evaluation at one step gets the suffix `_2`, as it would within one log."""
    for number in count(1):
        suffix = f"_{number}" if number > 1 else ""
        measured = ((key + suffix, value) for key, value in values.items() if is_measured(key))
        if all(alike(value, held.get(key, value)) for key, value in measured):
            break
    return {key + suffix: value for key, value in values.items()}
