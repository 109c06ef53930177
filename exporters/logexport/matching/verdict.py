"""What the matcher says of two accounts."""

from __future__ import annotations

from typing import Literal, NamedTuple

from logexport.model import NO_STEP

Kind = Literal["same", "continues", "branch", "other"]


class Evidence(NamedTuple):
    """How well two accounts fit. The fields are in the order of weight, so the greater wins."""

    arguments_hold: bool = False  # they do not differ
    points_hold: bool = False  # they agree, with nothing abandoned
    same_arguments: bool = False  # both have a full set
    same_timings: bool = False
    same_place: bool = False
    same_span: bool = False
    last_shared: int = NO_STEP
    nearness: tuple[float, ...] = ()  # in time, of a resume or an evaluation to its training


class Resume(NamedTuple):
    """One of the two accounts took the other's training up again after this step."""

    step: int
    first_is_newer: bool


class Verdict(NamedTuple):
    kind: Kind
    reason: str  # in plain words, to follow "since"
    resume: Resume | None = None  # of a branch, only if the other account is known as its parent
    is_firm: bool = True  # it rests on more than a name; of "other", on more than a lack of points
    rule: str = ""
    evidence: Evidence = Evidence()
    is_close: bool = False  # the two share a place or a measured point
    is_compatible: bool = False  # they share a measured point, and nothing of theirs differs

    @property
    def joins(self) -> bool:
        """Whether the two are one run."""
        return self.kind in ("same", "continues")

    def flipped(self) -> Verdict:
        """The verdict on the two accounts in the other order."""
        if not self.resume:
            return self
        return self._replace(resume=Resume(self.resume.step, not self.resume.first_is_newer))

    @property
    def first_is_branch(self) -> bool:
        """Whether the second account is known to be the parent of the first."""
        return self.kind == "branch" and bool(self.resume and self.resume.first_is_newer)
