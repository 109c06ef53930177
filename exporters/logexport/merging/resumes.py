"""What a trace shows of having been resumed from a checkpoint, and of when it saves one."""

from __future__ import annotations

import math
import posixpath

from logexport.model import CARD, NO_POINTS, NO_STEP, SUMMARY_KEYS, Settings, Trace, short_digest
from logexport.normalize.values import to_number
from logexport.sources import layout

_OF_A_LAUNCH = SUMMARY_KEYS - {"total_flos"}


def with_resume(trace: Trace, place: str | None) -> Trace:
    """`place` is the trace's output folder, from which a named checkpoint's is worked out."""
    given = given_arguments(trace)
    progress, identity = trace.progress, trace.identity
    begins_after = _begins_after(trace, given)
    resumes = {begins_after} - {NO_STEP}
    if isinstance(checkpoint := given.get("resume_from_checkpoint"), str):
        folder, name = posixpath.split(checkpoint.replace("\\", "/").rstrip("/"))
        if step := layout.checkpoint_number(name):
            resumes.add(step)
            places = _resolved(folder, str(given.get("output_dir")).replace("\\", "/"), place)
            identity = identity._replace(
                resumed_in=identity.resumed_in.union(map(short_digest, places))
            )
    if begins_after != NO_STEP:
        identity = identity._replace(launches=frozenset())
        trace = trace._replace(timing=trace.timing._replace(began=None))
    progress = progress._replace(
        begins_after=begins_after,
        resumes=tuple(sorted({*progress.resumes, *resumes})),
        save_interval=save_interval(trace, given),
        log_interval=_log_interval(trace, given),
    )
    return trace._replace(
        progress=progress, identity=identity, finals=without_idle_summary(trace.finals)
    )


def given_arguments(trace: Trace) -> Settings:
    """The training arguments of all its files. Where two differ, the Trainer's own hold."""
    return {
        key: value
        for name in layout.ARGUMENT_FILES
        for key, value in trace.settings.get(name, {}).items()
    }


def save_interval(trace: Trace, given: Settings) -> int:
    """The steps between two checkpoints, or 0 if none are due or nothing tells."""
    strategy = given.get("save_strategy", "steps")
    if strategy == "epoch":
        steps, epochs = trace.curves.get("epoch", NO_POINTS)
        return _whole(steps[-1] / epochs[-1]) if steps and epochs[-1] > 0 else 0
    if strategy != "steps":
        return 0
    interval = to_number(given.get("save_steps")) or 0
    if 0 < interval < 1:  # a share of the whole training, rounded up
        interval = -(-interval * (trace.progress.planned_steps or 0) // 1)
    return trace.progress.save_interval or _whole(interval)


def without_idle_summary(finals: dict[str, float]) -> dict[str, float]:
    """A finished job that is queued again takes no step, and sums that up as a loss of 0."""
    if finals.get("train_loss") != 0 or not finals.get("train_runtime", 1) < 1:
        return finals
    return {key: value for key, value in finals.items() if key not in _OF_A_LAUNCH}


def _log_interval(trace: Trace, given: Settings) -> int:
    steps = trace.curves.get("loss", NO_POINTS).steps
    if len(steps) > 1:
        return steps[-1] - steps[-2]
    return trace.progress.log_interval or _whole(to_number(given.get("logging_steps")) or 0)


def _whole(steps: float) -> int:
    return round(steps) if 1 <= steps < math.inf else 0


def _begins_after(trace: Trace, given: Settings) -> int:
    """A resume's first loss lies beyond the first logging interval. A state has every loss."""
    if trace.header.get("global_step") is not None and trace.progress.saved_step != NO_STEP:
        return NO_STEP
    leading = trace.curves.get("eval_loss" if trace.progress.skips_losses else "loss")
    if trace.progress.lacks_start or not leading or CARD in trace.identity.kinds:
        return trace.progress.begins_after
    steps = leading.steps
    interval = _first_interval(trace, given, steps[:2].tolist())
    if not interval or steps[0] <= 1.5 * interval:
        return NO_STEP
    return _step_before(trace, steps[0] - interval)


def _step_before(trace: Trace, checkpoint: float) -> int:
    """The step after which a resume logs. An evaluation on start is at the checkpoint's own."""
    first = min(series.steps[0] for series in trace.curves.values())
    return first if first <= checkpoint else first - 1


def _first_interval(trace: Trace, given: Settings, steps: list[int]) -> float | None:
    """The steps before a training's first loss, by its arguments or by its first two losses."""
    shown = steps[1] - steps[0] if len(steps) > 1 else None
    if trace.is_printed and shown:  # code can be edited afterwards
        return shown
    stated = to_number(given.get("logging_steps")) or 0
    is_by_steps = stated >= 1 and given.get("logging_strategy", "steps") == "steps"
    return stated if is_by_steps and trace.has_every_loss else shown


def _resolved(folder: str, output_dir: str, place: str | None) -> list[str]:
    """The folder as it was written, and where it is if it has moved along with the output."""
    places = [posixpath.normpath(folder)] if posixpath.isabs(folder) else []
    if place and "://" not in place and posixpath.isabs(folder) == posixpath.isabs(output_dir):
        route = posixpath.relpath(posixpath.join("/", folder), posixpath.join("/", output_dir))
        places.append(posixpath.normpath(posixpath.join(place, route)))
    return places
