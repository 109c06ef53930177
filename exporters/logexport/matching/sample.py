"""The few points by which an account is filed, and which a mark keeps of an export."""

from __future__ import annotations

from bisect import bisect_right

from logexport.matching.points import NEVER, first_proof_in, picked, position
from logexport.model import INTERIM, Progress, Series, Trace
from logexport.normalize.keys import is_evaluation, is_measured

_COMMON_KEYS = ("eval_loss", "reward", "train_loss")
_RESUMES_SAMPLED = 8


def thinned(trace: Trace) -> Trace:
    """The account with only a sample of its points."""
    if trace.is_sample:
        return trace
    telling, (first, last) = telling_curves(trace), trace.span
    curves = {}
    for key, series in trace.curves.items():
        if key in telling:
            curves[key] = telling[key]
        elif is_measured(key):
            curves[key] = _ends(series)
    # Whichever curves reach the first and the last step, so that the sample has the same span.
    if trace._replace(curves=curves).span != (first, last):
        curves |= {key: _ends(s) for key, s in trace.curves.items() if key not in curves}
    return trace._replace(curves=curves, timing=trace.timing._replace(dates={}), is_sample=True)


def telling_curves(trace: Trace) -> dict[str, Series]:
    """The sampled points of the curves that other traces of this training most likely have."""
    keys = telling_keys(trace.curves)
    if trace.is_sample:
        return {key: trace.curves[key] for key in keys}
    return {key: _sampled(trace.curves[key], trace.progress) for key in keys}


def telling_keys(curves: dict[str, Series]) -> list[str]:
    """The loss, and the first training metric and evaluation metric that measure something."""
    proofs = {k: first_proof_in(*s) for k, s in curves.items() if is_measured(k) and k != "loss"}
    keys = [key for key, step in proofs.items() if step != NEVER and not key.startswith(INTERIM)]
    keys.sort(key=lambda key: (proofs[key], key not in _COMMON_KEYS))
    firsts = {is_evaluation(key): key for key in reversed(keys)}
    return [key for key in ("loss", *firsts.values()) if key in curves]


def _sampled(series: Series, progress: Progress) -> Series:
    """Its points 1, 2, 4, 8 and so on, the last, and those around a resume or the last save."""
    steps, values = series
    kept = {2**power - 1 for power in range(len(steps).bit_length())}
    kept |= {len(steps) - 1, position(steps, first_proof_in(steps, values)) or 0}
    for step in (progress.saved_step, *progress.resumes[-_RESUMES_SAMPLED:]):
        after = bisect_right(steps, step)
        kept |= {after - 1, after}
    return picked(series, sorted(kept - {-1, len(steps)}))


def _ends(series: Series) -> Series:
    stride = max(1, len(series.steps) - 1)
    return Series(series.steps[::stride], series.values[::stride])
