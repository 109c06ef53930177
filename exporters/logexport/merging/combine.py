"""Makes one trace of two that are of the same training."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping
from typing import Any, get_args

from logexport.matching import arguments
from logexport.matching.alignment import aligned
from logexport.matching.points import final_points, overlap, picked, within
from logexport.matching.verdict import Resume, Verdict
from logexport.model import (
    INTERIM,
    NO_STEP,
    Identity,
    Progress,
    Series,
    StepKind,
    Timing,
    Trace,
)
from logexport.normalize.clock import END
from logexport.normalize.keys import LAST_LOSS, is_epoch, is_timing
from logexport.normalize.rounding import alike, finer_positions


def combine(first: Trace, second: Trace, verdict: Verdict) -> Trace:
    """Joins two accounts. The one that goes further leads; where nothing decides, the first."""
    first, second = aligned(first, second), aligned(second, first)
    if verdict.resume:
        first, second = _after_resume(first, second, verdict.resume)
    lead, rest = _lead_and_rest(first, second)
    latest, former = _by_launch(lead, rest)
    return Trace(
        curves=_curves(lead, rest),
        finals=_finals(lead, rest),
        progress=_progress(lead, rest),
        identity=_identity(latest.identity, former.identity),
        timing=_timing(lead, rest),
        header={**rest.header, **{k: v for k, v in lead.header.items() if v is not None}},
        settings={
            name: {**former.settings.get(name, {}), **latest.settings.get(name, {})}
            for name in {**rest.settings, **lead.settings}
        },
        named_as=_of_own_keys(lead, rest),
        aliases={**rest.aliases, **lead.aliases},
        titled=lead.titled | rest.titled,
        first_records=first.first_records + second.first_records,
        origins=tuple(sorted(first.origins + second.origins)),
        is_supplement=first.is_supplement and second.is_supplement,
        notes=tuple(dict.fromkeys(first.notes + second.notes)),
        files=first.files + second.files,
        reasons=first.reasons + second.reasons,
        tracker_run=first.tracker_run or second.tracker_run,
    )


def union(main: Series, other: Series) -> Series:
    """The points of both. At a shared step, the first one's."""
    if not (main.steps and other.steps):
        return main if main.steps else other
    own, others = within(main, other), within(other, main)
    if own.steps != others.steps:
        by_step = dict(zip(*others, strict=True)) | dict(zip(*own, strict=True))
        steps = sorted(by_step)
        own = Series(array("q", steps), array("d", map(by_step.__getitem__, steps)))
    elif len(others.steps) == len(other.steps):
        return main
    first, last = max(main.steps[0], other.steps[0]), min(main.steps[-1], other.steps[-1])
    head = min(main, other, key=lambda series: series.steps[0]).through(first - 1)
    tail = max(main, other, key=lambda series: series.steps[-1]).after(max(last, first - 1))
    values = head.values + own.values + tail.values
    if len(values) == len(other.steps):  # curves that share their steps go on doing so
        return Series(other.steps, values)
    return Series(head.steps + own.steps + tail.steps, values)


def readings_through(readings: Mapping[int, float], step: int) -> dict[int, float]:
    return {at: seconds for at, seconds in readings.items() if END < at <= step}


def _after_resume(first: Trace, second: Trace, resume: Resume) -> tuple[Trace, Trace]:
    """The newer of the two with its resume, and the older without what that abandoned."""
    newer, older = (first, second) if resume.first_is_newer else (second, first)
    resumes = tuple(sorted({*newer.progress.resumes, resume.step}))
    newer = newer._replace(progress=newer.progress._replace(resumes=resumes))
    return newer, _abandoned_after(older, resume.step)


def _lead_and_rest(first: Trace, second: Trace) -> tuple[Trace, Trace]:
    lead, rest = first, second
    if (second.progress.last_step, bool(second.curves)) > (
        first.progress.last_step,
        bool(first.curves),
    ):
        lead, rest = second, first
    if rest.progress.ended and rest.progress.last_step < lead.progress.last_step:
        return lead, _gone_past(rest)
    return lead, rest


def _by_launch(lead: Trace, rest: Trace) -> tuple[Trace, Trace]:
    """The one with the last launch's arguments, and the other.

    A state has all launches' points, and may have been given the first one's arguments.
    """
    is_level = rest.progress.last_step == lead.progress.last_step
    if is_level and rest.progress.lacks_start and not lead.progress.lacks_start:
        return rest, lead
    return lead, rest


def _abandoned_after(trace: Trace, step: int) -> Trace:
    progress, timing = trace.progress, trace.timing
    if progress.last_step <= step:
        return trace

    def cut(curves: Mapping[str, Series]) -> dict[str, Series]:
        return {key: kept for key, s in curves.items() if (kept := s.through(step)).steps}

    return trace._replace(
        curves=cut(trace.curves),
        finals={},
        header={},
        progress=progress._replace(
            last_step=step,
            ended=False,
            was_followed=False,
            saved_step=min(progress.saved_step, step),
            timed_step=min(progress.timed_step, step),
            finished_step=min(_finished_step(progress), step),
            resumes=tuple(resume for resume in progress.resumes if resume < step),
        ),
        timing=timing._replace(
            dates=cut(timing.dates),
            ended=timing.began,
            readings=readings_through(timing.readings, step),
        ),
    )


def _gone_past(trace: Trace) -> Trace:
    interim = {INTERIM + key: point for key, point in final_points(trace).items()}
    return trace._replace(curves=_united(trace.curves, interim), finals={})


def _united(main: Mapping[str, Series], other: Mapping[str, Series]) -> dict[str, Series]:
    shared = {key: union(main[key], other[key]) for key in main.keys() & other.keys()}
    return {**main, **other, **shared}


def _curves(lead: Trace, rest: Trace) -> dict[str, Series]:
    main, other = _by_exactness(lead, rest)
    curves = _united(main.curves, other.curves)
    for key in main.curves.keys() & other.curves.keys():
        if not (is_timing(key) or is_epoch(key)):
            steps, values, other_values = overlap(main.curves[key], other.curves[key])
            if finer := finer_positions(other_values, values):  # a copy of any kind can be rounded
                better = picked(Series(steps, other_values), finer)
                curves[key] = union(better, curves[key])
    for trace in (lead, rest):
        if trace.has_every_loss and LAST_LOSS in curves:
            _drop_last_losses(curves, trace.progress)
    return curves


def _drop_last_losses(curves: dict[str, Series], covered: Progress) -> None:
    """A table's stale losses say nothing more where every loss is known."""
    series = curves.pop(LAST_LOSS)
    steps = enumerate(series.steps)
    if kept := [at for at, step in steps if not covered.begins_after < step <= covered.last_step]:
        curves[LAST_LOSS] = picked(series, kept)


def _finals(lead: Trace, rest: Trace) -> dict[str, float]:
    at_one_step = lead.progress.last_step == rest.progress.last_step
    main, other = _by_exactness(lead, rest) if at_one_step else (lead, rest)
    shared = [key for key in main.finals if key in other.finals] if at_one_step else []
    own, others = (array("d", map(t.finals.__getitem__, shared)) for t in (main, other))
    finer = [at for at in finer_positions(others, own) if alike(others[at], own[at])]
    finals = other.finals | main.finals | {shared[at]: others[at] for at in finer}
    return finals | _displaced(finals, main.finals, other.finals, shared)


def _displaced(
    finals: dict[str, float], main: dict[str, float], other: dict[str, float], shared: list[str]
) -> dict[str, float]:
    """Only a tracker is given what `predict()` returns, so its second value can be the first."""
    only_others = other.keys() - main.keys()
    seconds = {key: f"{key}_2" for key in shared if f"{key}_2" in only_others}
    return {again: other[key] for key, again in seconds.items() if alike(other[again], finals[key])}


def _by_exactness(lead: Trace, rest: Trace) -> tuple[Trace, Trace]:
    """A state has every digit, an event file seven, and what was printed often four."""

    def exactness(trace: Trace) -> tuple[bool, ...]:
        return trace.progress.saved_step != NO_STEP, trace.has_every_digit, not trace.is_printed

    return (rest, lead) if exactness(rest) > exactness(lead) else (lead, rest)


def _progress(lead: Trace, rest: Trace) -> Progress:
    main, other = lead.progress, rest.progress
    # Only those that reach the last step can say how training ended.
    at_the_end = [main, other] if main.last_step == other.last_step else [main]
    starts = [trace.progress.begins_after for trace in (lead, rest) if trace.has_every_loss]
    return main._replace(
        planned_steps=_planned_steps(main, other),
        saved_step=max(main.saved_step, other.saved_step),
        timed_step=max(main.timed_step, other.timed_step),
        save_interval=main.save_interval or other.save_interval,
        log_interval=main.log_interval or other.log_interval,
        resumes=tuple(sorted({*main.resumes, *other.resumes})),
        begins_after=min(starts or [main.begins_after, other.begins_after]),
        skips_losses=not starts and (main.skips_losses or other.skips_losses),
        steps=_surest_steps(lead, rest),
        finished_step=max(map(_finished_step, (main, other))),
        **_ending(at_the_end, other),
    )


def _ending(at_the_end: list[Progress], other: Progress) -> dict[str, Any]:
    is_end_known = any(p.ended and not p.is_open_ended for p in (*at_the_end, other))
    return {
        "ended": any(progress.ended for progress in at_the_end),
        "has_final_model": any(progress.has_final_model for progress in at_the_end),
        "was_followed": any(progress.was_followed for progress in at_the_end),
        "is_open_ended": not is_end_known and any(p.is_open_ended for p in at_the_end),
    }


def _planned_steps(main: Progress, other: Progress) -> float | None:
    if main.planned_steps in (None, math.inf) and (other.planned_steps or 0) >= main.last_step:
        return other.planned_steps
    return main.planned_steps


def _surest_steps(lead: Trace, rest: Trace) -> StepKind:
    if lead.progress.last_step != rest.progress.last_step:
        return lead.progress.steps
    numbered = [trace.progress.steps for trace in (lead, rest) if trace.curves]
    return min(numbered, key=get_args(StepKind).index, default=lead.progress.steps)


def _finished_step(progress: Progress) -> int:
    return progress.last_step if progress.training == "finished" else progress.finished_step


def _identity(main: Identity, other: Identity) -> Identity:
    return Identity(
        kinds=main.kinds | other.kinds,
        places=main.places | other.places,
        own_names=main.own_names | other.own_names,
        arguments=arguments.filled(main.arguments, other.arguments),
        former_arguments=main.former_arguments | other.former_arguments | other.arguments,
        has_full_arguments=main.has_full_arguments or other.has_full_arguments,
        launches=main.launches | other.launches,
        run_names=main.run_names | other.run_names,
        resumed_in=main.resumed_in | other.resumed_in,
        event_files=main.event_files | other.event_files,
        processes=main.processes | other.processes,
        has_rival=main.has_rival,
        doubted_resumes=tuple(sorted({*main.doubted_resumes, *other.doubted_resumes})),
    )


def _timing(lead: Trace, rest: Trace) -> Timing:
    main, other = lead.timing, rest.timing
    latest = max((main, other), key=_last_dated_step)
    level = other if lead.progress.last_step == rest.progress.last_step else Timing()
    return Timing(
        dates=_united(main.dates, other.dates),
        began=main.began or other.began,
        ended=latest.ended or main.ended or other.ended,
        readings=_readings(main.readings, other.readings),
        modified=main.modified or level.modified,
        duration=main.duration or level.duration,
        last_logged=main.last_logged or level.last_logged,
        awaits_launch=main.awaits_launch and other.awaits_launch,
    )


def _last_dated_step(timing: Timing) -> int:
    return max((series.steps[-1] for series in timing.dates.values()), default=NO_STEP)


def _readings(main: Mapping[int, float], other: Mapping[int, float]) -> Mapping[int, float]:
    """A launch's clock starts at 0, so it is carried on from the launch before."""
    if not main or not other:
        return main or other
    earlier = readings_through(other, min(main.keys() - {END}, default=0) - 1)
    offset = max(earlier.values(), default=0.0)
    if min(main.values()) >= offset and min(other.keys() - {END}, default=0) in main:
        offset = 0.0
    return earlier | {step: seconds + offset for step, seconds in main.items()}


def _of_own_keys(lead: Trace, rest: Trace) -> dict[str, str]:
    """A key keeps its plain spelling only while no trace has the same metric of a second set."""
    return {
        key: spelling
        for trace, other in ((rest, lead), (lead, rest))
        for key, spelling in trace.named_as.items()
        if key in other.named_as or key not in other.curves
    }
