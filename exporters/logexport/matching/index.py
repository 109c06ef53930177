"""Finds the accounts that may be of one training, without comparing each with every other.

Training is chaotic, so the last sampled point that two accounts share nearly decides. Each sampled
point is filed with the step of the next. An account that has that step too passes the point over,
which keeps thousands of runs with one beginning apart. Accounts that need not share a point, such
as a launch and its resume, are found by a label: a place, a process or a name.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from logexport.matching import arguments
from logexport.matching.points import NEVER, final_points, has_measurements, position
from logexport.matching.sample import telling_curves, telling_keys
from logexport.matching.shelf import Column, Found, Shelf, Timeline
from logexport.model import NO_POINTS, Series, Trace
from logexport.normalize.keys import is_measured

# So many accounts are taken from one shelf. Beyond that, labels have to tell them apart.
_MOST_AGREEING, _MOST_PARTING = 8, 3

_MANY_OF = ("places", "own_names", "processes", "event_files")  # fields of an `Identity`

Label = tuple[str, object]


class Stretch(NamedTuple):
    """What lies between a sampled point and the next."""

    next_step: int
    is_open: bool  # a resume may yet abandon it
    has_resume: bool

    @staticmethod
    def of(trace: Trace, step: int, next_step: int) -> Stretch:
        resumes = trace.progress.resumes
        has_resume = bisect_left(resumes, step) < bisect_left(resumes, next_step)
        is_open = not trace.is_finished and trace.progress.safe_step < next_step
        return Stretch(next_step, is_open, has_resume)

    def may_part_from(self, filed: Stretch) -> bool:
        """Whether two accounts can differ here and still be related, by a resume or a branch."""
        return (
            self.has_resume or self.is_open != filed.is_open or (self.is_open and filed.has_resume)
        )


class Index[Handle: (int, str)]:
    def __init__(self) -> None:
        self.accounts: dict[Handle, Trace] = {}
        # By the bits in the length of their span, then by each stretch that long which it touches.
        self._spanning: dict[int, dict[int, Shelf[Handle]]] = defaultdict(dict)
        # By metric and by whether the account has its losses; then by step.
        self._points: dict[tuple[str, bool], dict[int, dict[Stretch, Shelf[Handle]]]] = {}
        # The results of all accounts, and of those whose steps are unsure.
        self._results: Column[Handle] = Column()
        self._stepless_results: Column[Handle] = Column()
        self._labelled: dict[Label, Timeline[Handle]] = defaultdict(Timeline)
        self._labels: dict[Handle, set[Label]] = {}

    def add(self, handle: Handle, account: Trace) -> None:
        """Files an account, or a fuller version of one that is filed."""
        self._label(handle, account)
        self.accounts[handle] = account
        first, last = account.span
        bits = (last - first).bit_length()
        for cell in {first >> bits, last >> bits}:
            self._shelf(self._spanning[bits], cell).add(handle)
        has_losses = _has_losses(account)
        for key, steps in _sampled_steps(account).items():
            by_step = self._points.setdefault((key, has_losses), {})
            for step, next_step in pairwise(steps + [NEVER]):
                stretch = Stretch.of(account, step, next_step)
                self._shelf(by_step.setdefault(step, {}), stretch).add(handle)
        for result in _results(account):
            self._results.put(handle, result)
            if _is_stepless(account):
                self._stepless_results.put(handle, result)

    def candidates(self, trace: Trace) -> set[Handle]:
        if not self.accounts:
            return set()
        found: set[Handle] = set()
        is_crowded: bool = False
        ways = [self._by_points, self._by_results]
        if trace.progress.lacks_start:  # it can lie between two sampled points of a longer account
            ways.append(self._by_first_point)
        for shelved, most in chain.from_iterable(way(trace) for way in ways):
            found.update(shelved.first(most))
            is_crowded |= shelved.size > most
        labels = [*_asked_labels(trace), *(_telling_labels(trace) if is_crowded else ())]
        moment = trace.began
        for label in labels:
            if label in self._labelled:
                found.update(self._labelled[label].around(moment))
        return found

    def beginning_alike(self, trace: Trace) -> set[Handle]:
        """A few accounts that have the trace's first point, however they go on."""
        found = (shelved for shelved, _ in self._by_first_point(trace))
        return {handle for shelved in found for handle in shelved.first(_MOST_PARTING)}

    def _shelf[Key](self, shelves: dict[Key, Shelf[Handle]], key: Key) -> Shelf[Handle]:
        if key not in shelves:
            shelves[key] = Shelf(self.accounts)
        return shelves[key]

    def _label(self, handle: Handle, account: Trace) -> None:
        if handle in self.accounts:  # a run of many launches has many labels, nearly all filed
            known, identity = self.accounts[handle].identity, account.identity
            news = {name: getattr(identity, name) - getattr(known, name) for name in _MANY_OF}
            account = account._replace(identity=identity._replace(**news))
        filed = self._labels.setdefault(handle, set())
        labels = {*_given_labels(account), *_telling_labels(account)} - filed
        moment = account.began
        for label in labels:
            self._labelled[label].add(moment, handle)
        filed |= labels

    def _by_points(self, trace: Trace) -> Iterator[tuple[Found[Handle], int]]:
        has_losses = _has_losses(trace)
        for key, series in [*trace.curves.items(), *final_points(trace).items()]:
            # Runs that have their losses are told apart by those, which are logged most often.
            for theirs in (False,) if has_losses and key != "loss" else (False, True):
                if by_step := self._points.get((key, theirs)):
                    yield from self._on_curve(trace, key, series, by_step)

    def _by_first_point(self, trace: Trace) -> Iterator[tuple[Found[Handle], int]]:
        for key in telling_keys(trace.curves)[:1]:
            first = trace.curves[key].steps[0]
            for bits, shelves in self._spanning.items():
                if shelf := shelves.get(first >> bits):
                    yield shelf.agreeing(trace, (key, first), first), _MOST_AGREEING

    def _by_results(self, trace: Trace) -> Iterator[tuple[Found[Handle], int]]:
        column = self._results if _is_stepless(trace) else self._stepless_results
        return ((column.near(result), _MOST_AGREEING) for result in _results(trace) if column)

    def _on_curve(
        self,
        trace: Trace,
        key: str,
        series: Series,
        by_step: dict[int, dict[Stretch, Shelf[Handle]]],
    ) -> Iterator[tuple[Found[Handle], int]]:
        steps = series.steps
        for step in by_step if len(by_step) < len(steps) else by_step.keys() & steps:
            if position(steps, step) is None:
                continue
            for filed, shelf in by_step[step].items():
                may_part = Stretch.of(trace, step, filed.next_step).may_part_from(filed)
                if position(steps, filed.next_step) is None:
                    up_to = step if may_part else filed.next_step
                    yield shelf.agreeing(trace, (key, step), up_to), _MOST_AGREEING
                elif may_part:
                    yield shelf.agreeing(trace, (key, step), step), _MOST_PARTING


def _sampled_steps(account: Trace) -> dict[str, list[int]]:
    """A final value counts as a point at the last step."""
    steps = {key: [account.progress.last_step] for key in telling_keys(final_points(account))}
    return steps | {key: series.steps.tolist() for key, series in telling_curves(account).items()}


def _given_labels(account: Trace) -> Iterator[Label]:
    """What an account is filed under, for others that may share no sampled point with it."""
    identity = account.identity
    yield from (("place", place) for place in identity.places)
    yield from (("resumed in", place) for place in identity.resumed_in)
    yield from (("process", process) for process in identity.processes)
    if not has_measurements(account):
        yield from (("unmeasured", name) for name in identity.own_names)


def _asked_labels(trace: Trace) -> Iterator[Label]:
    identity = trace.identity
    yield from (("place", place) for place in identity.places | identity.resumed_in)
    yield from (("resumed in", place) for place in identity.places)
    yield from (("process", process) for process in identity.processes)
    names = "unmeasured" if has_measurements(trace) else "own name"
    yield from ((names, name) for name in identity.own_names)
    if trace.progress.lacks_start and identity.has_full_arguments:
        yield "signature", arguments.signature(identity.arguments)


def _telling_labels(account: Trace) -> Iterator[Label]:
    """What tells an account from a crowd of others with its points."""
    identity = account.identity
    yield from (("own name", name) for name in identity.own_names)
    yield from (("run name", name) for name in identity.run_names)
    yield from (("event file", file) for file in identity.event_files)
    yield "arguments", identity.arguments
    yield "signature", arguments.signature(identity.arguments)
    if runtime := account.finals.get("train_runtime"):
        yield "runtime", f"{runtime:.4g}"


def _results(trace: Trace) -> list[float]:
    """Its first and last evaluations, or else losses, without their steps."""
    losses = trace.curves.get("eval_loss") or trace.curves.get("loss", NO_POINTS)
    final = [trace.finals["eval_loss"]] if "eval_loss" in trace.finals else []
    return [*losses.values[:2], *losses.values[-1:], *final]


def _is_stepless(trace: Trace) -> bool:
    """Whether its steps are unsure, or unknown as in a card with results and no table."""
    if trace.curves:
        return trace.progress.steps == "estimated"
    return trace.progress.is_open_ended and any(map(is_measured, trace.finals))


def _has_losses(trace: Trace) -> bool:
    if not trace.has_every_loss or trace.progress.lacks_start:
        return False
    values = trace.curves["loss"].values
    return bool(values[0] or values[-1])
