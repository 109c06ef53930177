"""One export of many runs.

A run whose export is certain, or that has none, is settled as it is read. Any other waits until
all are read, since another run may have the better claim to that export.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from logexport.backends.dialect import Dialect
from logexport.errors import OUT_OF_MEMORY, ChangedError, ExportError, LoginError
from logexport.explanation import Explanation
from logexport.exporting.catalog import Catalog, Findings
from logexport.exporting.choice import Choice, Claims
from logexport.exporting.deliver import Delivery
from logexport.exporting.destination import Destination
from logexport.exporting.guard import Guard
from logexport.exporting.live import already_live
from logexport.exporting.overview import SharedHeadline
from logexport.exporting.pool import Pool
from logexport.exporting.readings import Written
from logexport.exporting.remarks import on_exports, on_overlaying
from logexport.exporting.removal import Removal, nothing_to_remove, plan_removal
from logexport.exporting.result import Observer, Report, Result
from logexport.exporting.turns import Turns
from logexport.matching.matcher import judge, parent_among
from logexport.matching.sample import thinned
from logexport.matching.verdict import Evidence
from logexport.merging import runs
from logexport.model import BRANCH_OF, Failure, Run, Trace
from logexport.options import Options

_RUNS_A_SURVEY = 100
_TRIES = 3  # for a run that another program changes meanwhile


class _Task:
    def __init__(self, entry: runs.Entry, run: Run, rivalled: frozenset[str] | None = None) -> None:
        self.entry, self.run = entry, run
        self.rivalled = rivalled  # the exports that it fits, once it has waited for its turn
        self.reasons: list[str] = []  # why it is which run in the destination
        self.delivery: Delivery | None = None

    @cached_property
    def sampled(self) -> Trace:
        return thinned(self.run.trace)

    def must_follow(self, other: _Task) -> bool:
        one, another = self.run.trace.identity, other.run.trace.identity
        return (
            self.run.name == other.run.name
            or not one.places.isdisjoint(another.places)
            or bool(self.rivalled and other.rivalled and self.rivalled & other.rivalled)
            or any(judge(a.run.trace, b.sampled).joins for a, b in ((self, other), (other, self)))
        )


class _Claim(NamedTuple):
    """Of the runs that have waited, the one with the greatest has the first turn."""

    has_an_export: bool = False
    can_replace_it: bool = False
    evidence: Evidence = Evidence()
    has_its_name: bool = False
    last_step: int = 0


class _Deferred(NamedTuple):
    claim: _Claim
    exports: frozenset[str]
    name: str
    source: str
    fetch: Callable[[], Run | None]
    options: Options


Outcome = tuple[runs.Position, Result | _Deferred | Removal]


class Batch:
    def __init__(
        self,
        loader: runs.Loader,
        options: Options,
        dialect: Dialect,
        destination: Destination,
        observer: Observer,
        written: Written | None = None,
    ) -> None:
        self._loader = loader
        self._options, self._dialect = options, dialect
        self._destination, self._observer = destination, observer
        self._catalog, self._claims = Catalog(destination, written), Claims()
        self._turns, self._headline = Turns(), SharedHeadline()
        self._results: dict[runs.Position, Result] = {}
        self._deferred: dict[runs.Position, _Deferred] = {}
        self._removals: dict[runs.Position, Removal] = {}
        self._points_kept = 0
        self._used_patterns: set[str] = set()
        self._named_any = False

    def export(self, is_part: bool = False) -> Report:
        """`is_part` says that a watch makes more passes, which may yet match a pattern."""
        loader, workers = self._loader, self._destination.concurrency
        pool = Pool(workers, self._attempt, self._collect, _Task.must_follow)
        try:
            self._observer.progress(0, loader.expected_runs)
            for tasks in self._windows():
                self._destination.lock(self._observer.waiting)
                if self._destination.can_survey:
                    with suppress(ExportError):  # each run meets the failure again, as its own
                        self._catalog.prepare([task.run for task in tasks])
                for task in tasks:
                    pool.submit(task, task.run.trace.points)
            pool.drain()
            self._settle_deferred(pool)
            self._remove()
        finally:
            if self._destination.was_used or not is_part:
                self._destination.stop()
            pool.close()
            self._destination.unlock()
        results = [self._results[position] for position in sorted(self._results)]
        used = self._used_patterns | loader.used_patterns
        unmatched = (
            [] if is_part else self._options.unmatched(used, self._named_any, loader.known_fields)
        )
        notes = loader.notes + unmatched + self._on_live_names(results)
        return Report(results, notes, self._headline.names())

    def _on_live_names(self, results: list[Result]) -> list[str]:
        """Said when runs are new, since only then is there still a choice of names."""
        is_other_naming = self._options.naming != "native" and self._catalog.live.any_there
        if is_other_naming and any(result.status == "created" for result in results):
            return on_overlaying(self._dialect)
        return []

    def _windows(self) -> Iterator[list[_Task]]:
        """The runs, several at a time where the destination can look them up together."""
        size = _RUNS_A_SURVEY if self._destination.can_survey else 1
        tasks, points = [], 0
        for entry in self._loader:
            if isinstance(entry.run, Failure):
                self._collect((entry.position, Result.failure(*entry.run)))
                continue
            tasks.append(_Task(entry, entry.run))
            points += entry.run.trace.points
            if len(tasks) == size or points > runs.POINTS_HELD_BACK:
                yield tasks
                tasks, points = [], 0
        if tasks:
            yield tasks

    def _settle_deferred(self, pool: Pool[_Task, Outcome]) -> None:
        in_order = sorted(self._deferred)
        for position in sorted(in_order, key=lambda at: self._deferred[at].claim, reverse=True):
            deferred = self._deferred.pop(position)
            if run := deferred.fetch():
                task = _Task(runs.Entry(position, run, deferred.options), run, deferred.exports)
                pool.submit(task, run.trace.points)
            else:
                error = runs.changed(deferred.source)
                self._collect((position, Result.failure(deferred.name, deferred.source, error)))
        pool.drain()

    def _remove(self) -> None:
        removals = dict(sorted(self._removals.items()))
        planned = [removal.result.made_printable() for removal in removals.values()]
        is_allowed = not planned or self._options.dry_run or self._observer.may_remove(planned)
        for position, removal in removals.items():
            kept = removal.result._replace(status="unchanged", notes=["it was not removed"])
            self._collect((position, removal.carried_out() if is_allowed else kept))

    def _attempt(self, task: _Task) -> Outcome:
        outcome = self._try(task, _TRIES)
        if task.delivery and task.delivery.used_patterns is not None:
            self._used_patterns.update(task.delivery.used_patterns)
            self._named_any = True
        if self._options.explain and not isinstance(outcome, _Deferred):
            notes = task.delivery.notes if task.delivery else task.run.trace.notes
            outcome = outcome.explained(Explanation.of(task.run, notes, task.reasons))
        return task.entry.position, outcome

    def _try(self, task: _Task, tries: int) -> Result | _Deferred | Removal:
        run = task.run
        try:
            try:
                return self._settle_or_defer(task)
            except LoginError as error:
                if not self._options.dry_run:
                    raise
                return self._delivery(task).unchecked(str(error))
        except (ExportError, MemoryError) as error:
            if isinstance(error, ChangedError) and tries > 1:
                return self._try(task, tries - 1)
            failure = Result.failure(run.name, run.source, str(error) or OUT_OF_MEMORY)
            return failure._replace(
                notes=task.delivery.notes if task.delivery else [*run.trace.notes]
            )

    def _settle_or_defer(self, task: _Task) -> Result | _Deferred | Removal:
        with self._turns.at(partial(self._catalog.findings, task.run)) as findings:
            return self._act_on(task, findings)

    def _act_on(self, task: _Task, findings: Findings) -> Result | _Deferred | Removal:
        run, (group, _) = task.run, task.entry.position
        choice = self._claims.choose(run, group, findings.matches)
        if task.rivalled is None and (claim := self._claim_to_wait_with(run, choice, findings)):
            return self._defer(task, claim, frozenset(m.stored.id for m in findings.matches))
        task.run = run if choice.match else _with_parent(run, findings)
        task.reasons = list(on_exports(findings, choice.match and choice.match.stored))
        return self._removal(task, choice) if self._options.remove else self._deliver(task, choice)

    def _claim_to_wait_with(self, run: Run, choice: Choice, findings: Findings) -> _Claim | None:
        """None if no run that is read later can change what becomes of this one."""
        if self._loader.expected_runs <= 1:
            return None
        if not (match := choice.match):
            may_yet_fit = any(other.verdict.is_compatible for other in findings.others)
            return _Claim() if choice.tie or may_yet_fit else None
        # A copy that is read later may have what this one lacks, and can do the replacing.
        is_too_poor = self._options.replace and match.goes_further_than(run.trace)
        if choice.is_certain and not (is_too_poor and match.stored not in self._claims):
            return None
        has_its_name = match.stored.mark.name == run.name
        last_step = run.trace.progress.last_step
        return _Claim(True, not is_too_poor, match.verdict.evidence, has_its_name, last_step)

    def _removal(self, task: _Task, choice: Choice) -> Result | Removal:
        run, match = task.run, choice.match
        if not match:
            return nothing_to_remove(run, choice.tie or "it has no export there")
        if match.stored in self._claims:
            return nothing_to_remove(run, "another source has the same export")
        copies = self._catalog.left_by_replace(match.stored)
        copies += [duplicate.stored for duplicate in choice.duplicates]
        guard = Guard(run, task.entry.options, self._dialect, self._destination)
        removal = plan_removal(run, match.stored, copies, guard)
        for stored in removal.exports if isinstance(removal, Removal) else ():
            self._claims.add(stored, run, task.entry.position[0], is_new=False)
        return removal

    def _deliver(self, task: _Task, choice: Choice) -> Result:
        run, delivery = task.run, self._delivery(task)
        if choice.tie:
            return Result(run.name, run.source, "unchanged", 0, None, [*delivery.notes, choice.tie])
        if not choice.match:
            lives = self._catalog.live.of(run)
            task.reasons += [f"it is the live run '{v.name}', since {v.reason}" for v in lives]
            if logged := already_live(run, lives, delivery.notes):
                return logged
        is_taken = bool(choice.match and choice.match.stored in self._claims)
        stored, result = delivery.to(choice.in_turn(is_taken or self._options.replace), is_taken)
        self._claims.add(stored, run, task.entry.position[0], is_new=result.status == "created")
        self._headline.add(run.trace, run.params, stored.mark.names)
        return result

    def _delivery(self, task: _Task) -> Delivery:
        options = task.entry.options
        task.delivery = Delivery(task.run, options, self._dialect, self._destination, self._catalog)
        return task.delivery

    def _defer(self, task: _Task, claim: _Claim, exports: frozenset[str]) -> _Deferred:
        run, read_again = task.run, task.entry.read_again
        self._points_kept += run.trace.points
        if read_again and self._points_kept > runs.POINTS_HELD_BACK:
            return _Deferred(claim, exports, run.name, run.source, read_again, task.entry.options)
        return _Deferred(claim, exports, run.name, run.source, lambda: run, task.entry.options)

    def _collect(self, outcome: Outcome) -> None:
        position, item = outcome
        if isinstance(item, _Deferred):
            self._deferred[position] = item
            return
        if isinstance(item, Removal):
            self._removals[position] = item
            return
        self._results[position] = item.made_printable()
        self._observer.result(self._results[position])
        self._observer.progress(len(self._results), self._loader.expected_runs)


def _with_parent(run: Run, findings: Findings) -> Run:
    """A new branch names its parent as the destination does, if that has it."""
    parent = parent_among({match.stored.name: match.verdict for match in findings.others})
    return run._replace(params=run.params | {BRANCH_OF: parent}) if parent else run
