"""Joins traces until each training is one."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from logexport.matching.launches import with_rivals_marked
from logexport.matching.matcher import Matcher, best_of, judge
from logexport.matching.verdict import Evidence, Verdict
from logexport.merging.combine import combine
from logexport.model import NO_STEP, Trace, listing

MayJoin = Callable[[Trace, Trace, Verdict], bool]


class _Round(NamedTuple):
    takes: Callable[[Evidence], bool]
    order: Callable[[Trace], tuple[float, ...]]


def _forwards(trace: Trace) -> tuple[float, ...]:
    """A resume is placed once all that it may continue is known, and an evaluation last of all."""
    return trace.is_evaluation, trace.last_active if trace.progress.lacks_start else -1


def _backwards(trace: Trace) -> tuple[float, ...]:
    """An attempt is known as abandoned once the run has the launch that followed it."""
    is_saved = trace.progress.saved_step != NO_STEP
    return trace.is_evaluation, not is_saved, 0 if is_saved else -trace.last_active


# The surest joins come first, since each teaches a run what the later ones need.
_ROUNDS = (
    _Round(lambda evidence: evidence.arguments_hold and evidence.points_hold, _forwards),
    _Round(lambda evidence: evidence.arguments_hold, _forwards),
    _Round(lambda evidence: True, _forwards),
    _Round(lambda evidence: True, _backwards),
)


def merge(traces: list[Trace], may_join: MayJoin = lambda *_: True) -> list[Trace]:
    """`traces` has the saved states first, the longest leading. The runs keep that order."""
    runs = with_rivals_marked(traces) if len(traces) > 1 else traces
    for rules in _ROUNDS:
        if len(runs) < 2:
            break
        joining = _Joining(rules, may_join)
        for trace in sorted(runs, key=rules.order):
            joining.add(trace)
        runs = joining.runs
        if not joining.saw_a_fit:
            break
    return sorted((run for run in runs if not run.is_supplement), key=lambda run: run.origins[:1])


class _Joining:
    """One round: each trace joins the run that it fits best, or becomes one."""

    def __init__(self, rules: _Round, may_join: MayJoin) -> None:
        self._rules, self._may_join = rules, may_join
        self._matcher: Matcher[int] = Matcher()
        self.runs: list[Trace] = []
        self.saw_a_fit = False

    def add(self, trace: Trace) -> None:
        verdicts = self._fits(trace)
        best = best_of(verdicts)
        if not best:
            self.runs.append(trace)
            self._matcher.add(len(self.runs) - 1, trace)
        for at in self._takers(trace, best) if best else ():
            reason = f"{trace.files[0]} joined, since {verdicts[at].reason}"
            run = combine(self.runs[at], trace, verdicts[at].flipped())
            self.runs[at] = run._replace(reasons=(*run.reasons, reason))
            self._matcher.add(at, self.runs[at])

    def _fits(self, trace: Trace) -> dict[int, Verdict]:
        fits = {
            at: verdict
            for at, verdict in self._matcher.verdicts_on(trace).items()
            if verdict.joins and self._may_join(self.runs[at], trace, verdict)
        }
        self.saw_a_fit |= bool(fits)
        return {at: verdict for at, verdict in fits.items() if self._rules.takes(verdict.evidence)}

    def _takers(self, trace: Trace, best: list[int]) -> list[int]:
        """Of the runs that a trace fits equally, those that it joins."""
        runs, first = self.runs, best[0]
        if trace.progress.saved_step != NO_STEP:
            # An early checkpoint is the start of every branch that grew from it.
            last_step = trace.progress.last_step
            return [at for at in best if last_step <= runs[at].progress.last_step] or [first]
        if all(judge(runs[first], runs[at]).joins for at in best[1:]):
            return [first]  # they are copies of one run
        names = listing([runs[at].origins[0].source for at in best])
        note = f"{trace.origins[0].source} fits several runs equally ({names}), and joins none"
        note += "; move it into its own run's output folder"
        if not trace.is_supplement:
            runs[first] = runs[first].noting(note)
        return []
