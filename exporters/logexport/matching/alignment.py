"""What a table leaves unsure, a fuller trace of its training settles: spellings, steps, the end."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping

from logexport.callbacks import as_mlflow_spells
from logexport.matching.evaluations import placed_in
from logexport.model import MLFLOW, Series, Trace
from logexport.normalize.rounding import alike


def aligned(trace: Trace, other: Trace) -> Trace:
    """The trace as it would be if it were of the other's training."""
    if trace.is_evaluation and other.curves:
        return placed_in(_respelled(trace, other) if trace.tracker_run else trace, other)
    if trace.titled or MLFLOW in trace.identity.kinds:
        trace = _respelled(trace, other)
    if trace.progress.steps == "estimated" and other.progress.steps != "estimated":
        trace = _at_true_steps(trace, other)
    progress, theirs = trace.progress, other.progress
    if progress.is_open_ended and theirs.last_step > progress.last_step:
        trace = trace._replace(progress=progress._replace(last_step=theirs.last_step))
    return trace


def true_keys_of(trace: Trace, other: Trace) -> dict[str, str]:
    """The other's key for each that the trace knows only by its title in a table.

    A title loses its key's case, and whether that began with `eval_` or `test_`. So too for
    the keys of a run in MLflow, which has replaced some signs.
    """

    def folded(key: str) -> str:
        return key.partition("_")[2].lower().replace(" ", "_")

    keys = sorted({*other.curves, *other.finals} - other.titled, reverse=True)
    spelled = {folded(key): key for key in keys if key.startswith(("eval_", "test_"))}
    true_keys = {key: spelled[folded(key)] for key in trace.titled if folded(key) in spelled}
    if MLFLOW in trace.identity.kinds or trace.is_evaluation:
        true_keys |= _as_before_mlflow({*trace.curves, *trace.finals}, keys)
    return true_keys


def _as_before_mlflow(own: set[str], others: list[str]) -> dict[str, str]:
    spellings = {as_mlflow_spells(key): key for key in others if key not in own}
    return {key: spellings[key] for key in own.difference(others) if key in spellings}


def _respelled(trace: Trace, other: Trace) -> Trace:
    true_keys = true_keys_of(trace, other)

    def renamed[T](by_key: Mapping[str, T]) -> dict[str, T]:
        return {true_keys.get(key, key): value for key, value in by_key.items()}

    return trace._replace(
        curves=renamed(trace.curves),
        finals=renamed(trace.finals),
        titled=trace.titled - true_keys.keys(),
    )


def _at_true_steps(trace: Trace, other: Trace) -> Trace:
    """Moves each row to the step at which the other has its loss."""
    moves = {
        (key == "loss", step): true_step
        for key in trace.curves.keys() & other.curves.keys()
        if key.endswith("loss")
        for step, true_step in _true_steps(trace.curves[key], other.curves[key])
    }
    curves = {
        key: Series(array("q", [moves.get((key == "loss", step), step) for step in steps]), values)
        for key, (steps, values) in trace.curves.items()
    }
    rises = all(list(steps) == sorted(set(steps)) for steps, _ in curves.values())
    return trace._replace(curves=curves) if rises else trace


def _true_steps(estimated: Series, true: Series) -> Iterator[tuple[int, int]]:
    """An estimated step is off by at most one for each epoch before it."""
    epoch_length = next(filter(None, estimated.steps), 1)
    for step, value in zip(*estimated, strict=True):
        reach = step // epoch_length + 1
        near = range(bisect_left(true.steps, step - reach), bisect_right(true.steps, step + reach))
        if len(same := [at for at in near if alike(value, true.values[at])]) == 1:
            yield step, true.steps[same[0]]
