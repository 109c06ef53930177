"""How each run stands to the others that were read: whose branch it is, and why it is not they."""

from __future__ import annotations

from typing import NamedTuple

from logexport.matching.matcher import Matcher, parent_among
from logexport.matching.sample import thinned
from logexport.matching.verdict import Verdict
from logexport.model import BRANCH_OF, Run, Trace


class Relations(NamedTuple):
    parent: str | None = None
    kept_apart: tuple[str, ...] = ()

    def given_to(self, run: Run) -> Run:
        run = run._replace(kept_apart=self.kept_apart)
        if self.parent is None:
            return run
        trace = run.trace._replace(identity=run.trace.identity._replace(is_branch=True))
        return run._replace(trace=trace, params=run.params | {BRANCH_OF: self.parent})


class Relatives:
    """Keeps a sample of each run. They are only filed once some run has a use for them."""

    def __init__(self, explains: bool) -> None:
        self._explains = explains
        self._names: list[str] = []
        self._unfiled: dict[int, Trace] = {}
        self._matcher: Matcher[int] = Matcher()

    def of_all(self, runs: list[tuple[str, Trace]]) -> list[Relations]:
        """Adds these runs under their names, and says how each stands to all that are known."""
        numbered = dict(enumerate((trace for _, trace in runs), len(self._names)))
        self._names += [name for name, _ in runs]
        self._unfiled |= numbered
        relations = [self._of(number, trace) for number, trace in numbered.items()]
        for number, trace in numbered.items():
            sample = thinned(trace)._replace(settings={}, notes=(), files=(), reasons=())
            if number in self._unfiled:
                self._unfiled[number] = sample
            else:
                self._matcher.add(number, sample)
        return relations

    def _of(self, number: int, trace: Trace) -> Relations:
        if len(self._names) == 1 or not (self._explains or trace.progress.resumes):
            return Relations()
        for other, sample in self._unfiled.items():
            self._matcher.add(other, sample)
        self._unfiled.clear()
        verdicts = self._matcher.verdicts_on(trace, but_for=number)
        parent = parent_among(verdicts)
        if self._explains:
            verdicts |= self._matcher.look_alikes(trace, but_for=number)
        reasons = (standing(f"'{self._names[at]}'", v) for at, v in verdicts.items() if v.is_close)
        return Relations(None if parent is None else self._names[parent], tuple(reasons))


def standing(other: str, verdict: Verdict) -> str:
    """A verdict on a run and another, as a sentence about the first."""
    if verdict.joins:
        return f"{other} fits it too, since {verdict.reason}"
    if verdict.first_is_branch:
        return f"it is a branch of {other}, since {verdict.reason}"
    if verdict.resume:
        return f"{other} is a branch of it, since {verdict.reason}"
    return f"{other} is another training, since {verdict.reason}"
