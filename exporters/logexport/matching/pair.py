"""The facts about two accounts that the rules ask for. Each is worked out on first use."""

from __future__ import annotations

from functools import cached_property

from logexport.matching import arguments
from logexport.matching.alignment import aligned
from logexport.matching.evaluations import Evaluation, evaluation_in
from logexport.matching.launches import Launch, launch_between
from logexport.matching.points import NEVER, Comparison, compare, has_measurements, overlap
from logexport.matching.verdict import Evidence
from logexport.model import NO_POINTS, NO_STEP, NODES_DIFFER_BY, Role, Trace
from logexport.normalize.rounding import alike

_EVALUATIONS_DIFFER_BY = 0.01  # more, since they are short


class Pair:
    def __init__(self, first: Trace, second: Trace) -> None:
        self._as_given = first, second
        self.first, self.second = self.accounts = aligned(first, second), aligned(second, first)
        self._one, self._other = first.identity, second.identity
        self.export = next((a for a in self.accounts if a.identity.is_export), None)
        self.is_live = "live" in (self._one.role, self._other.role)
        self.is_format_1 = "format 1" in (self._one.role, self._other.role)

    def with_role(self, role: Role) -> tuple[Trace | None, Trace]:
        """The account that has this role, if any, and the other one."""
        if self._one.role == role:
            return self.first, self.second
        return (self.second if self._other.role == role else None), self.first

    def with_kind(self, kind: str) -> tuple[Trace | None, Trace]:
        """The account that is only this kind of trace, if any, and the other one."""
        if self._other.kinds == {kind}:
            return self.second, self.first
        return (self.first if self._one.kinds == {kind} else None), self.second

    # Points

    @cached_property
    def points(self) -> Comparison:
        return compare(self.first, self.second)

    @cached_property
    def same_span(self) -> bool:
        return self.first.span == self.second.span

    @property
    def both_measured(self) -> bool:
        return all(map(has_measurements, self.accounts))

    @cached_property
    def runtimes_agree(self) -> bool | None:
        """None unless both have a `train_runtime`, and for the same end of training."""
        one, other = (account.finals.get("train_runtime") for account in self.accounts)
        at_one_step = self.first.progress.last_step == self.second.progress.last_step
        if one is None or other is None or not (at_one_step or self.with_role("side file")[0]):
            return None
        is_printed = self.first.is_printed or self.second.is_printed
        return alike(one, other) or (is_printed and abs(one - other) <= NODES_DIFFER_BY * one)

    @property
    def printed_other_times(self) -> bool:
        """For two printed traces with no summary: whether their evaluations took other times."""
        if not (self.first.is_printed and self.second.is_printed):
            return False
        runtimes = (account.curves.get("eval_runtime", NO_POINTS) for account in self.accounts)
        one, other = map(sum, overlap(*runtimes)[1:])
        return abs(one - other) > _EVALUATIONS_DIFFER_BY * one

    # Places and names

    @property
    def is_compatible(self) -> bool:
        points = self.points
        return points.has_proof and points.conflict == NEVER and not self.arguments_differ

    @property
    def is_close(self) -> bool:
        """Whether a user may wonder why the two are not one."""
        is_named = self.launch is not None and self.launch.names_its_folder
        return self.same_place or self.points.has_proof or is_named

    @cached_property
    def same_place(self) -> bool:
        if not self._one.places.isdisjoint(self._other.places):
            return True
        if self.is_format_1:  # it recorded no place, and the run's name stands in for one
            return not self._one.run_names.isdisjoint(self._other.run_names)
        # An event file is in no two trainings, so the exported folder has moved.
        return bool(self.export) and self.arguments_differ and self.share_an_event_file

    @property
    def same_name(self) -> bool:
        return self.same_place or not self._one.own_names.isdisjoint(self._other.own_names)

    @property
    def are_namesakes(self) -> bool:
        """Whether they have one name, and one of them is no file, and so has nothing else."""
        return self.same_name and not (self._one.places and self._other.places)

    @property
    def other_kinds(self) -> bool:
        is_one_printed = self.first.is_printed != self.second.is_printed
        return self.is_live or is_one_printed or self._one.kinds.isdisjoint(self._other.kinds)

    @property
    def share_a_file(self) -> bool:
        """Whether both were read from one file just now."""
        return not set(self.first.files).isdisjoint(self.second.files)

    @property
    def were_launched_apart(self) -> bool:
        """Whether event files show that each began at step 0 by itself."""
        own, others = self._one.first_event_files, self._other.first_event_files
        return bool(own and others) and own.isdisjoint(others)

    @property
    def share_an_event_file(self) -> bool:
        return not self._one.event_files.isdisjoint(self._other.event_files)

    # Arguments

    @cached_property
    def arguments_differ(self) -> bool:
        """Whether both know a key, and give it other values.

        The folder does not count where one may have gone on from the other, since
        `train(resume_from_checkpoint=...)` records nothing of the folder that it went on from.
        """
        may_go_on = any(
            new.progress.resumes and not old.is_finished
            for new, old in (self.accounts, self.accounts[::-1])
        )
        return bool(self._differing - arguments.FOLDER if may_go_on else self._differing)

    @property
    def arguments_contradict(self) -> bool:
        """Whether they differ in what is no matter of spelling, such as the learning rate."""
        return not self._differing.isdisjoint(arguments.CORE)

    @property
    def same_arguments(self) -> bool:
        both_are_full = self._one.has_full_arguments and self._other.has_full_arguments
        return both_are_full and not self.arguments_differ

    @property
    def differences(self) -> str:
        """For a reason: the arguments in which they differ."""
        return arguments.named(self._differing)

    def launch_arguments_differ(self, but_for: frozenset[int]) -> frozenset[int]:
        """Those keys in which they differ that a resume has to keep."""
        return arguments.that_bind_a_resume(self._differing, *self._arguments) - but_for

    @cached_property
    def _arguments(self) -> list[arguments.Arguments]:
        """An export answers for its arguments from before a resume too."""
        return [
            arguments.widened(own.arguments, own.former_arguments)
            if own.is_export
            else own.arguments
            for own in (self._one, self._other)
        ]

    @cached_property
    def _differing(self) -> frozenset[int]:
        return arguments.differing_keys(*self._arguments)

    # Time

    @cached_property
    def launch(self) -> Launch | None:
        """The launch by which one of the two may have gone on from the other."""
        return launch_between(self)

    @cached_property
    def evaluation(self) -> Evaluation | None:
        """Set if one of the two is only an evaluation, and the other a training."""
        return evaluation_in(*self._as_given)

    @property
    def source_is_its_past(self) -> bool:
        """Whether the source is an early trace of the export. A later training's would be newer."""
        assert self.export
        source = self.second if self.export is self.first else self.first
        is_shorter = source.progress.last_step <= self.export.progress.last_step
        return (
            is_shorter and not source.is_finished and source.last_active <= self.export.last_active
        )

    def evidence(self) -> Evidence:
        """For two accounts that are one run."""
        if self.with_role("side file")[0]:
            same_runtime = bool(self.runtimes_agree)
            return Evidence(True, same_arguments=self.same_arguments, same_timings=same_runtime)
        points = self.points
        agree = points.conflict == NEVER and points.last_shared != NO_STEP
        if self.evaluation and not agree:
            return Evidence(arguments_hold=True, nearness=self.evaluation.nearness)
        return Evidence(
            arguments_hold=not self.arguments_differ,
            points_hold=agree,
            same_arguments=self.same_arguments,
            same_timings=points.has_same_timings,
            same_place=self.same_place,
            same_span=self.same_span,
            last_shared=points.last_shared,
            # Of the unfinished runs that a resume could continue, it continues the latest.
            nearness=(self.launch.old.last_active,) if self.launch and not agree else (),
        )
