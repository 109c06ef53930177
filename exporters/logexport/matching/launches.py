"""A launch is one call of `train()`. This finds the one by which an account left another."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from logexport.matching import arguments
from logexport.matching.points import NEVER, Comparison, position
from logexport.matching.verdict import Evidence, Resume, Verdict
from logexport.model import NO_POINTS, NO_STEP, Progress, Trace
from logexport.normalize.clock import END

COPYING_SECONDS = 600  # files of one run can be this far apart in a copy


class Facts(Protocol):
    """What a `Pair` knows before it asks for its launch."""

    first: Trace
    second: Trace

    @property
    def points(self) -> Comparison: ...

    @property
    def same_place(self) -> bool: ...

    @property
    def same_arguments(self) -> bool: ...

    @property
    def arguments_differ(self) -> bool: ...

    @property
    def were_launched_apart(self) -> bool: ...


class Launch(NamedTuple):
    """`new` logs on after `step`, and may have gone on from `old` there."""

    new: Trace
    old: Trace
    step: int
    parting: int  # the first step at which `old` has what `new` would abandon, or NEVER
    facts: Facts

    @property
    def is_at_last_checkpoint(self) -> bool:
        return is_last_checkpoint(self.old.progress, self.step, self.new)

    @property
    def names_its_folder(self) -> bool:
        return not self.new.identity.resumed_in.isdisjoint(self.old.identity.places)

    @property
    def began_before_the_end(self) -> bool:
        began, ended = first_date_after(self.new, self.step), self.old.timing.ended
        return began is not None and ended is not None and began < ended

    @property
    def was_written_before_the_end(self) -> bool:
        """For a launch with no dates: whether its files are older than the other's last event."""
        return self.old.timing.ended is not None and _is_earlier(self.new, self.old)

    def continues(self, link: str) -> Verdict:
        only_adds = self.parting == NEVER and self.facts.points.has_proof
        reason = f"training was resumed, and logs anew from step {self.step + 1}: {link}"
        return Verdict("continues", reason, None if only_adds else self._resume)

    def branch(self, reason: str) -> Verdict:
        """Unless their points agree or differ, a fuller account of either may yet show more."""
        facts, points = self.facts, self.facts.points
        is_unlike = facts.arguments_differ and not facts.same_place
        is_firm = points.conflict != NEVER or points.has_proof or is_unlike
        resume = self._resume if self._old_is_parent else None
        evidence = Evidence(same_place=self.names_its_folder or self.facts.same_place)
        return Verdict("branch", reason, resume, is_firm, evidence=evidence)

    @property
    def _old_is_parent(self) -> bool:
        facts, old = self.facts, self.old
        if self.step <= old.progress.begins_after or self._began_before_the_checkpoint:
            return False
        if self.names_its_folder:
            return True
        if self.step in old.progress.resumes:  # it may as well be a sibling
            return False
        # A path that is used again tells nothing, but two traces that lie there together do.
        lie_together = facts.same_place and facts.same_arguments and not old.identity.is_export
        return facts.points.has_strong_proof or lie_together

    @property
    def _began_before_the_checkpoint(self) -> bool:
        dates = self.old.timing.dates.get("loss", NO_POINTS).through(self.step).values
        began = first_date_after(self.new, self.step)
        return began is not None and len(dates) > 0 and began < dates[-1]

    @property
    def _resume(self) -> Resume:
        return Resume(self.step, self.new is self.facts.first)


def launch_between(facts: Facts) -> Launch | None:
    if facts.arguments_differ and facts.were_launched_apart:
        return None
    both_ways = (facts.first, facts.second), (facts.second, facts.first)
    options = [launch for new, old in both_ways for launch in _launches(new, old, facts)]
    return max(options, key=_likelihood, default=None)


def is_last_checkpoint(run: Progress, resume: int, launch: Trace) -> bool:
    """Whether a launch that logs after the step `resume` began at the run's last checkpoint.

    That is the last one known to be saved, or a later one that was due before the run stopped.
    """
    reach = launch.progress.log_interval or run.log_interval or 1
    known = max(run.safe_step, *run.resumes[-1:], NO_STEP)
    checkpoints = [known]
    if interval := run.save_interval:
        # A job can die while it saves, and can save after the last line that it logged.
        first = (run.last_step - 1) // interval * interval
        due = range(first, run.last_step + (run.log_interval or 1) + 1, interval)
        checkpoints += [step for step in due if step > known]
    return any(step > 0 and resume - reach < step <= resume for step in checkpoints)


def first_date_after(trace: Trace, step: int) -> float | None:
    steps, dates = trace.timing.dates.get("loss", NO_POINTS)
    return dates[at] if (at := bisect_right(steps, step)) < len(steps) else None


def with_rivals_marked(traces: list[Trace]) -> list[Trace]:
    """Marks the launches that went on from one checkpoint at one time, with the same arguments.

    None of them has a better claim to continue the run than the others.
    """
    by_origin: dict[object, list[tuple[float, float, int]]] = defaultdict(list)
    for at, trace in enumerate(traces):
        if period := _period_of_last_launch(trace):
            for origin in _origins_of_last_launch(trace):
                by_origin[origin].append((*period, at))
    rivals = {at for periods in by_origin.values() for at in _overlapping(periods, traces)}
    return [
        trace._replace(identity=trace.identity._replace(has_rival=True)) if at in rivals else trace
        for at, trace in enumerate(traces)
    ]


def _launches(new: Trace, old: Trace, facts: Facts) -> Iterator[Launch]:
    points = facts.points
    parting = points.conflict
    if parting == NEVER and old.progress.safe_step < points.retimed:
        parting = points.retimed  # a resume can repeat every value, but not a runtime
    if parting != NEVER:
        for step in (_stated_resume(new, old, parting, points), _shown_resume(new, old, facts)):
            if step != NO_STEP:
                yield Launch(new, old, step, parting, facts)
    elif (step := _resume_past_all_shared(new, old, facts)) != NO_STEP:
        later = (s.steps[bisect_right(s.steps, step) :][:1] for s in old.curves.values())
        yield Launch(new, old, step, min((s[0] for s in later if s), default=NEVER), facts)


def _stated_resume(new: Trace, old: Trace, parting: int, points: Comparison) -> int:
    """The last of its resumes before the two part, if they agree up to there or cannot."""
    resumes = new.progress.resumes
    if not (count := bisect_left(resumes, parting)):
        return NO_STEP
    step = resumes[count - 1]
    shares_start = points.has_proof and points.first_proof <= step
    cannot_show_it = step <= max(new.progress.begins_after, old.progress.begins_after)
    return step if shares_start or cannot_show_it else NO_STEP


def _shown_resume(new: Trace, old: Trace, facts: Facts) -> int:
    """A state does not say that it was resumed. It leaves unsaved steps just after a checkpoint."""
    points = facts.points
    leaves_unsaved = old.progress.safe_step < points.conflict <= new.progress.saved_step
    if not (leaves_unsaved and points.has_proof) or facts.arguments_differ:
        return NO_STEP
    if not _is_related(old, facts):
        return NO_STEP
    if _is_earlier(new, old) or _logged_events_at(new, points.conflict):
        return NO_STEP
    interval = new.progress.save_interval
    due = (points.conflict - 1) // interval * interval if interval else NO_STEP
    step = max(due, old.progress.saved_step)
    return step if step >= points.last_shared else NO_STEP


def _is_related(old: Trace, facts: Facts) -> bool:
    """Siblings can share a beginning, but no two trainings share a stretch in the middle."""
    return facts.same_place or facts.same_arguments or old.progress.lacks_start


def _resume_past_all_shared(new: Trace, old: Trace, facts: Facts) -> int:
    """For two accounts that differ nowhere: its own beginning, or a resume at the other's end."""
    resumes, begins_after, points = new.progress.resumes, new.progress.begins_after, facts.points
    if not points.has_proof:
        is_apart = old.progress.begins_after < begins_after and points.last_shared <= begins_after
        return begins_after if is_apart and old.curves else NO_STEP
    if old.is_sample and facts.arguments_differ and not facts.same_place:
        # They are two in any case, and the sample may only lack the steps at which they differ.
        return _first_within(resumes, points.last_shared, old.progress.last_step)
    step = _first_within(resumes, old.progress.last_step, NEVER)
    return step if is_last_checkpoint(old.progress, step, new) else NO_STEP


def _first_within(steps: tuple[int, ...], start: int, stop: int) -> int:
    at = bisect_left(steps, start)
    return steps[at] if at < len(steps) and steps[at] < stop else NO_STEP


def _likelihood(launch: Launch) -> tuple[object, ...]:
    """Where either could have followed the other: the later in time, in steps, and the surer."""
    new, old = launch.new, launch.old
    is_saved = new.progress.saved_step >= launch.parting
    return not _is_earlier(new, old), launch.step, is_saved, new.is_finished, new.last_active


def _is_earlier(one: Trace, other: Trace) -> bool:
    """Whether it ended before the other. A file's date tells only where the gap is wide."""
    are_dated = one.timing.ended and other.timing.ended
    return one.last_active + (0 if are_dated else COPYING_SECONDS) < other.last_active


def _logged_events_at(trace: Trace, step: int) -> bool:
    """Whether an event file has this step, and so would show a resume just before it."""
    steps = trace.timing.dates.get("loss", NO_POINTS).steps
    return not trace.identity.is_export and position(steps, step) is not None


def _period_of_last_launch(trace: Trace) -> tuple[float, float] | None:
    if not trace.progress.resumes:
        return None
    began = first_date_after(trace, trace.progress.resumes[-1])
    if began is not None and trace.timing.ended:
        return began, trace.timing.ended
    # The date of a file may be its copy's, which must not part a finished run from its attempts.
    if trace.is_finished or not trace.timing.modified:
        return None
    elapsed = trace.timing.readings.get(END) or COPYING_SECONDS
    return trace.timing.modified - elapsed, trace.timing.modified


def _origins_of_last_launch(trace: Trace) -> Iterator[object]:
    """The checkpoint that it went on from, by its folder and by its last loss."""
    step = trace.progress.resumes[-1]
    last_loss = trace.curves.get("loss", NO_POINTS).through(step).values[-1:]
    for link in (*trace.identity.resumed_in, *(f"{loss:.3g}" for loss in last_loss)):
        yield step, link, arguments.signature(trace.identity.arguments)


def _overlapping(periods: list[tuple[float, float, int]], traces: list[Trace]) -> Iterator[int]:
    """Copies of one launch begin at the same moment, and are no rivals."""
    longest, *later = sorted(periods)
    for period in later:
        one, other = (traces[at].identity.arguments for *_, at in (longest, period))
        differing = arguments.differing_keys(one, other)
        are_alike = arguments.that_bind_a_resume(differing, one, other) <= arguments.FOLDER
        if are_alike and longest[0] < period[0] < longest[1]:
            yield from (longest[2], period[2])
        longest = max(longest, period, key=lambda own: own[1])
