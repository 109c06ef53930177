"""Makes one trace of two that are of the same training."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping
from typing import get_args

from logexport.merging import arguments
from logexport.merging.alignment import aligned
from logexport.merging.points import final_points, overlap, picked
from logexport.merging.sameness import Fit
from logexport.model import (
    NO_POINTS,
    NO_STEP,
    PRINTED_KINDS,
    Identity,
    Progress,
    Series,
    StepKind,
    Timing,
    Trace,
)
from logexport.normalize.clock import END
from logexport.normalize.keys import INTERIM, LAST_LOSS, is_epoch, is_timing
from logexport.normalize.rounding import alike, finer_positions


def combine(first: Trace, second: Trace, fit: Fit) -> Trace:
    """The one that goes further leads. Where nothing else decides, the first does."""
    first, second = aligned(first, second), aligned(second, first)
    if fit.resume:
        newer, older = (first, second) if fit.resume.first_is_newer else (second, first)
        resumes = tuple(sorted({*newer.progress.resumes, fit.resume.step}))
        first = newer._replace(progress=newer.progress._replace(resumes=resumes))
        second = _abandoned_after(older, fit.resume.step)
    lead, rest = first, second
    if second.progress.last_step > first.progress.last_step:
        lead, rest = second, first
    if rest.progress.ended and rest.progress.last_step < lead.progress.last_step:
        rest = _gone_past(rest)
    # A state has all launches' points, and may have been given the first one's arguments.
    is_last_launch = (
        rest.progress.lacks_start and rest.progress.last_step == lead.progress.last_step
    )
    latest, former = (
        (rest, lead) if is_last_launch and not lead.progress.lacks_start else (lead, rest)
    )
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
    )


def union(main: Series, other: Series) -> Series:
    """The points of both. At a shared step, the first one's."""
    count = min(len(main.steps), len(other.steps))
    if main.steps is other.steps or main.steps[:count] == other.steps[:count]:
        is_longer = count == len(other.steps)
        return main if is_longer else Series(other.steps, main.values + other.values[count:])
    by_step = dict(zip(*other, strict=True)) | dict(zip(*main, strict=True))
    steps = sorted(by_step)
    return Series(array("q", steps), array("d", map(by_step.__getitem__, steps)))


def readings_through(readings: Mapping[int, float], step: int) -> dict[int, float]:
    return {at: seconds for at, seconds in readings.items() if END < at <= step}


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
    for progress in (trace.progress for trace in (lead, rest) if trace.has_every_loss):
        steps, values = curves.pop(LAST_LOSS, NO_POINTS)
        kept = [
            at for at, s in enumerate(steps) if not progress.begins_after < s <= progress.last_step
        ]
        if kept:
            curves[LAST_LOSS] = picked(Series(steps, values), kept)
    return curves


def _finals(lead: Trace, rest: Trace) -> dict[str, float]:
    at_one_step = lead.progress.last_step == rest.progress.last_step
    main, other = _by_exactness(lead, rest) if at_one_step else (lead, rest)
    shared = [key for key in main.finals if key in other.finals] if at_one_step else []
    own, others = (array("d", map(t.finals.__getitem__, shared)) for t in (main, other))
    finer = [at for at in finer_positions(others, own) if alike(others[at], own[at])]
    return other.finals | main.finals | {shared[at]: others[at] for at in finer}


def _by_exactness(lead: Trace, rest: Trace) -> tuple[Trace, Trace]:
    """A state has every digit, an event file seven, and what was printed often four."""

    def exactness(trace: Trace) -> tuple[bool, ...]:
        kinds = trace.identity.kinds - PRINTED_KINDS
        return trace.progress.saved_step != NO_STEP, bool(kinds - {"events"}), bool(kinds)

    return (rest, lead) if exactness(rest) > exactness(lead) else (lead, rest)


def _progress(lead: Trace, rest: Trace) -> Progress:
    main, other = lead.progress, rest.progress
    at_one_step = main.last_step == other.last_step
    planned = main.planned_steps
    if planned in (None, math.inf) and (other.planned_steps or 0) >= main.last_step:
        planned = other.planned_steps
    starts = [trace.progress.begins_after for trace in (lead, rest) if trace.has_every_loss]
    numbered = [trace.progress.steps for trace in (lead, rest) if trace.curves]
    surest = min(numbered, key=get_args(StepKind).index, default=main.steps)
    return Progress(
        last_step=main.last_step,
        planned_steps=planned,
        ended=main.ended or (at_one_step and other.ended),
        has_final_model=main.has_final_model or (at_one_step and other.has_final_model),
        saved_step=max(main.saved_step, other.saved_step),
        timed_step=max(main.timed_step, other.timed_step),
        save_interval=main.save_interval or other.save_interval,
        resumes=tuple(sorted({*main.resumes, *other.resumes})),
        begins_after=min(starts or [main.begins_after, other.begins_after]),
        skips_losses=not starts and (main.skips_losses or other.skips_losses),
        is_open_ended=all(p.is_open_ended or not p.ended for p in (main, other))
        and (main.is_open_ended or (at_one_step and other.is_open_ended)),
        steps=surest if at_one_step else main.steps,
        log_interval=main.log_interval or other.log_interval,
        finished_step=max(map(_finished_step, (main, other))),
    )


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
    )


def _timing(lead: Trace, rest: Trace) -> Timing:
    main, other = lead.timing, rest.timing
    latest = max((main, other), key=_last_dated_step)
    at_one_step = lead.progress.last_step == rest.progress.last_step
    return Timing(
        dates=_united(main.dates, other.dates),
        began=main.began or other.began,
        ended=latest.ended or main.ended or other.ended,
        readings=_readings(main.readings, other.readings),
        modified=main.modified if main.modified or not at_one_step else other.modified,
        duration=main.duration or (other.duration if at_one_step else None),
        last_logged=main.last_logged or (other.last_logged if at_one_step else None),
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
