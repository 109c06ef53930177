"""Which of the exports that fit a run is its own, given what the other runs have taken."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from logexport.backends.protocol import Stored
from logexport.exporting.account import created_at
from logexport.exporting.match import Match
from logexport.matching.matcher import best_of
from logexport.model import NO_STEP, Run, listing


class Choice(NamedTuple):
    match: Match | None  # the export that fits best
    duplicates: Sequence[Match] = ()  # further exports of the same training
    tie: str = ""  # a note, if the run fits several equally, and so joins none and makes none

    @property
    def is_certain(self) -> bool:
        """Whether no run that is read later can have a better claim."""
        if not self.match:
            return not self.tie
        evidence = self.match.verdict.evidence
        is_equal = evidence.same_span and evidence.points_hold
        return evidence.arguments_hold and (evidence.same_place or is_equal) and not self.duplicates

    def in_turn(self, keeps_best: bool) -> list[Match]:
        """The run's exports. The first goes on, as a rule the oldest, and takes the others in."""
        if not (best := self.match):
            return []
        if keeps_best:
            return [best, *self.duplicates]

        def turn(match: Match) -> tuple[bool, float]:
            mark = match.stored.mark
            cannot_go_on = match.stored.frozen or mark.is_format_1 or mark.naming != naming
            return bool(cannot_go_on) and match is not best, created_at(match.stored)

        naming = best.stored.mark.naming
        return sorted([best, *self.duplicates], key=turn)


class _Claim(NamedTuple):
    groups: frozenset[int]
    places: frozenset[str]
    is_new: bool  # this export created it


class Claims:
    def __init__(self) -> None:
        self._claims: dict[str, _Claim] = {}

    def __contains__(self, stored: Stored) -> bool:
        return stored.id in self._claims

    def add(self, stored: Stored, run: Run, group: int, is_new: bool) -> None:
        old = self._claims.get(stored.id, _Claim(frozenset(), frozenset(), is_new))
        places = old.places | run.trace.identity.places
        self._claims[stored.id] = _Claim(old.groups | {group}, places, old.is_new)

    def choose(self, run: Run, group: int, matches: list[Match]) -> Choice:
        free = [match for match in matches if self._allows(run, group, match)]
        if not free:
            return Choice(None)
        best, *tied = _best(run, free)
        if best.stored.mark.is_format_1:
            best = _longest_like(best, free)
        elif tied and not best.verdict.evidence.same_place:
            return _on_a_tie(run, [best, *tied])
        return Choice(best, [m for m in free if m is not best and self._is_duplicate(run, m)])

    def _allows(self, run: Run, group: int, match: Match) -> bool:
        if not (claim := self._claims.get(match.stored.id)):
            return True
        if group in claim.groups:  # merging has found that the two are not one
            return False
        if not match.verdict.evidence.arguments_hold:  # the run that had this place has moved
            return not claim.places.isdisjoint(run.trace.identity.places)
        return match.verdict.is_firm or claim.is_new or not _goes_further(run, match)

    def _is_duplicate(self, run: Run, match: Match) -> bool:
        """Whether an export that also fits is surely no sibling's that merely begins alike."""
        evidence = match.verdict.evidence
        is_sure = evidence.arguments_hold and (evidence.same_place or evidence.same_arguments)
        is_covered = match.held.progress.last_step <= run.trace.progress.last_step
        # Without a shared point, nothing has turned up that links the two exports after all.
        is_its_attempt = match.is_abandoned and evidence.last_shared != NO_STEP
        is_a_part = is_its_attempt or (is_sure and is_covered and not match.verdict.resume)
        return is_a_part and _is_lone_attempt(run) and match.stored not in self


def _best(run: Run, matches: list[Match]) -> list[Match]:
    """Those with the best evidence, the fullest first."""

    def tie_break(at: int) -> tuple[bool, bool]:
        return matches[at].stored.mark.name == run.name, matches[at].stored.complete

    best = best_of({at: match.verdict for at, match in enumerate(matches)}, tie_break)
    return sorted((matches[at] for at in best), key=lambda match: -match.held.points)


def _longest_like(best: Match, matches: list[Match]) -> Match:
    """Format 1 made an export of each of a training's logs."""

    def holds(match: Match) -> tuple[bool, bool]:
        return match.verdict.evidence.arguments_hold, match.verdict.evidence.points_hold

    alike = [best, *(match for match in matches if holds(match) == holds(best))]
    return max(alike, key=lambda match: match.verdict.evidence.last_shared)


def _on_a_tie(run: Run, tied: list[Match]) -> Choice:
    """A saved state that goes further than all is a run of its own. Any other adds nothing."""
    if _goes_further(run, tied[0]) and run.trace.progress.saved_step != NO_STEP:
        return Choice(None)
    names = listing(sorted(match.stored.name for match in tied))
    return Choice(None, tie=f"'{run.name}' fits several runs equally ({names}), and joins none")


def _is_lone_attempt(run: Run) -> bool:
    """Equal attempts in one log each have an export, and each fits the others'."""
    return not any(attempt for _, attempt in run.trace.identity.launches)


def _goes_further(run: Run, match: Match) -> bool:
    return run.trace.progress.last_step > match.held.progress.last_step
