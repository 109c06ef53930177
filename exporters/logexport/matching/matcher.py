"""The way into the rules: finds candidates, judges them, and says which fit best."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from logexport.matching.index import Index
from logexport.matching.pair import Pair
from logexport.matching.rules import RULES
from logexport.matching.verdict import Verdict
from logexport.model import Trace


def judge(first: Trace, second: Trace) -> Verdict:
    """The verdict of the first rule that gives one."""
    pair = Pair(first, second)
    for rule in RULES:
        if verdict := rule(pair):
            break
    assert verdict
    verdict = verdict._replace(
        rule=rule.__name__, is_close=pair.is_close, is_compatible=pair.is_compatible
    )
    return verdict._replace(evidence=pair.evidence()) if verdict.joins else verdict


def best_of[T](
    verdicts: Mapping[T, Verdict], tie_break: Callable[[T], Iterable[object]] = lambda _: ()
) -> list[T]:
    """Those that join with the greatest evidence. Several are a tie."""
    weights = {
        key: (verdict.evidence, *tie_break(key))
        for key, verdict in verdicts.items()
        if verdict.joins
    }
    top = max(weights.values(), default=None)
    return [key for key, weight in weights.items() if weight == top]


def parent_among[T](verdicts: Mapping[T, Verdict]) -> T | None:
    """The one account of which the judged trace is known to be a branch, if there is one."""
    parents = [key for key, verdict in verdicts.items() if verdict.first_is_branch]
    by_place = [key for key in parents if verdicts[key].evidence.same_place]
    likeliest = by_place or parents
    return likeliest[0] if len(likeliest) == 1 else None


class Matcher[Handle: (int, str)]:
    """Accounts under handles of the caller's. Each look-up judges only a few of them."""

    def __init__(self) -> None:
        self._index: Index[Handle] = Index()

    def __getitem__(self, handle: Handle) -> Trace:
        return self._index.accounts[handle]

    def add(self, handle: Handle, account: Trace) -> None:
        """Adds an account, or puts a fuller one in the place of one that was added."""
        self._index.add(handle, account)

    def verdicts_on(self, trace: Trace, but_for: Handle | None = None) -> dict[Handle, Verdict]:
        """For each account that may be related to the trace, the verdict on the trace and it."""
        others = (handle for handle in self.candidates(trace) if handle != but_for)
        return {handle: judge(trace, self[handle]) for handle in others}

    def look_alikes(self, trace: Trace, but_for: Handle) -> dict[Handle, Verdict]:
        """The verdicts on a few accounts that begin like it, which a user may take for its own."""
        others = sorted(self._index.beginning_alike(trace) - {but_for})
        return {handle: judge(trace, self[handle]) for handle in others}

    def candidates(self, trace: Trace) -> list[Handle]:
        return sorted(self._index.candidates(trace))
