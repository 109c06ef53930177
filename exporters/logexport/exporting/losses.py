"""What would be lost if one run took another's place. `guard.py` acts on the answers.

Nothing here asks how the two were matched. It looks only at what each holds.
"""

from __future__ import annotations

from bisect import bisect_right

from logexport.matching.alignment import aligned, true_keys_of
from logexport.matching.launches import is_last_checkpoint
from logexport.matching.pair import Pair
from logexport.matching.points import NEVER, compare, position
from logexport.model import INTERIM, NO_POINTS, Progress, Series, Trace
from logexport.normalize.keys import BEST, LAST_LOSS, is_epoch, is_measured, is_timing
from logexport.normalize.rounding import alike, first_unlike
from logexport.redact import REDACTED


def first_lost_step(old: Trace, progress: Progress, new: Trace, source: Trace) -> int | None:
    """The first step with a point that `new` lacks, unless a resume abandoned all such points.

    `progress` is the old run's. `new` is `source` with what it was given of the old run.
    """
    curves = aligned(old, new).curves
    step = min((_first_missing(key, series, new) for key, series in curves.items()), default=NEVER)
    if step == NEVER:
        return None
    resumes = [resume for resume in new.progress.resumes if resume < step]
    if resumes and _is_abandoned(old, progress, step, max(resumes), source):
        return None
    return step


def lost_finals(old: Trace, values: dict[str, list[float]], new: Trace) -> dict[str, list[float]]:
    """Those of the old run's final values that `new` has under no name, by key."""
    true_keys, lost = true_keys_of(old, new), {}
    for key, own in values.items():
        if not key.startswith(BEST):  # those repeat a point of a curve
            true_key = true_keys.get(key, key)
            lost[key] = [value for value in own if not _has_value(new, true_key, value)]
    return lost


def goes_further(old: Trace, progress: Progress, source: Trace) -> bool:
    """Whether `--replace` would lose results. It may lose timings, and what was derived."""
    old = aligned(old, source)
    results = {
        key: series
        for key, series in old.curves.items()
        if not (is_timing(key) or key.startswith(INTERIM) or REDACTED in key)
    }
    if first_lost_step(old._replace(curves=results), progress, source, source) is not None:
        return True
    is_level = old.progress.last_step >= source.progress.last_step
    lacking = old.finals.keys() - source.finals.keys()
    return is_level and any(not (is_timing(key) or key.startswith(BEST)) for key in lacking)


def answers_for(old: Trace, progress: Progress, source: Trace) -> bool:
    """Whether `--remove` on this source may take the old run."""
    old, source = aligned(old, source), aligned(source, old)
    if _continues(old, progress, source):
        return True
    if compare(old, source).conflict != NEVER:
        return False
    signs = (_has_a_result, _has_last_point, _is_its_checkpoint)
    return any(sign(old, source) for sign in signs)


def _is_abandoned(old: Trace, progress: Progress, step: int, resume: int, source: Trace) -> bool:
    """Whether a resume after the step `resume` abandoned the points from `step` on."""
    if progress.training != "unfinished":
        return False
    if step <= progress.safe_step:
        return False
    return _has_points_up_to(old, resume, source) or is_last_checkpoint(progress, resume, source)


def _has_points_up_to(old: Trace, resume: int, source: Trace) -> bool:
    points = compare(aligned(old, source), aligned(source, old))
    steps = old.curves.get("loss", NO_POINTS).through(resume).steps
    reaches_it = not steps or points.last_shared >= steps[-1]
    return points.first_proof <= resume < points.conflict and reaches_it


def _continues(old: Trace, progress: Progress, source: Trace) -> bool:
    for resume in source.progress.resumes:
        if progress.last_step <= resume:
            if is_last_checkpoint(progress, resume, source):
                return True
        elif _is_abandoned(old, progress, resume + 1, resume, source):
            return True
    return False


def _has_a_result(old: Trace, source: Trace) -> bool:
    """Final values come after the last point, but many traces of a finished run lack them."""
    results = filter(is_measured, old.finals.keys() & source.finals.keys())
    return any(alike(old.finals[key], source.finals[key]) for key in results)


def _has_last_point(old: Trace, source: Trace) -> bool:
    if not old.curves:  # it has only final values, or nothing has arrived
        return True
    keys = list(filter(is_measured, old.curves)) or list(old.curves)
    last = max(old.curves[key].steps[-1] for key in keys)
    ending = (key for key in keys if old.curves[key].steps[-1] == last)
    return any(position(source.curves.get(k, NO_POINTS).steps, last) is not None for k in ending)


def _has_value(new: Trace, key: str, value: float) -> bool:
    """Whether a final value is there: as one, as an interim value, or as a point of its curve."""
    if key in new.finals and alike(new.finals[key], value):
        return True
    curves = (new.curves.get(name, NO_POINTS) for name in (key, INTERIM + key))
    return any(alike(point, value) for series in curves for point in series.values)


def _is_its_checkpoint(old: Trace, source: Trace) -> bool:
    is_saved = source.progress.saved_step >= source.progress.last_step
    return is_saved and Pair(source, old).same_place


def _first_missing(key: str, old: Series, new: Trace) -> int:
    """The first step at which the new run lacks this curve's point, or NEVER."""
    steps, values = new.curves.get(key, NO_POINTS)
    if steps[: len(old.steps)] == old.steps:
        at = None if is_epoch(key) else first_unlike(old.values, values[: len(old.steps)])
        return NEVER if at is None else old.steps[at]
    for step, value in zip(*old, strict=True):
        if not _has_point(new, key, step, value):
            return step
    return NEVER


def _has_point(new: Trace, key: str, step: int, value: float) -> bool:
    steps, values = new.curves.get(key, NO_POINTS)
    if (at := position(steps, step)) is not None:
        return is_epoch(key) or alike(values[at], value)  # traces round and cut epochs at will
    if key == LAST_LOSS:  # a table's row repeats the loss that was logged last before it
        losses = new.curves.get("loss", NO_POINTS)
        before = losses.values[: bisect_right(losses.steps, step)]
        return bool(before) and alike(before[-1], value)
    return False
