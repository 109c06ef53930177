"""One export of many runs.

A run whose export is certain, or that has none, is settled as it is read. Any other waits until
all are read, since another run may have the better claim to that export.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from logexport.backends.dialect import Dialect
from logexport.errors import OUT_OF_MEMORY, ChangedError, ExportError, LoginError
from logexport.exporting.catalog import Catalog, Written
from logexport.exporting.choice import Choice, Claims
from logexport.exporting.deliver import Delivery
from logexport.exporting.destination import Destination
from logexport.exporting.live import already_live
from logexport.exporting.pool import Pool
from logexport.exporting.removal import Removal, nothing_to_remove, plan_removal
from logexport.exporting.result import Observer, Report, Result
from logexport.merging import runs
from logexport.merging.index import thinned
from logexport.merging.sameness import relate
from logexport.model import Failure, Run, Trace
from logexport.options import Options

_RUNS_A_SURVEY = 100


class _Task:
    def __init__(self, entry: runs.Entry, run: Run, rivalled: frozenset[str] | None = None) -> None:
        self.entry, self.run = entry, run
        self.rivalled = rivalled  # the exports that it fits, once it has waited for its turn

    @cached_property
    def sampled(self) -> Trace:
        return thinned(self.run.trace)

    def must_follow(self, other: _Task) -> bool:
        one, another = self.run.trace.identity, other.run.trace.identity
        return (
            self.run.name == other.run.name
            or not one.places.isdisjoint(another.places)
            or bool(self.rivalled and other.rivalled and self.rivalled & other.rivalled)
            or any(relate(a.run.trace, b.sampled) for a, b in ((self, other), (other, self)))
        )


class _Deferred(NamedTuple):
    claim: tuple[object, ...]  # the greatest has the first turn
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
        unmatched = [] if is_part else self._options.unmatched(used, self._named_any)
        return Report(results, loader.notes + unmatched)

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
                error = f"{deferred.source} changed during the export; export again"
                self._collect((position, Result.failure(deferred.name, deferred.source, error)))
        pool.drain()

    def _remove(self) -> None:
        removals = dict(sorted(self._removals.items()))
        planned = [removal.result.made_printable() for removal in removals.values()]
        is_allowed = not planned or self._options.dry_run or self._observer.may_remove(planned)
        for position, removal in removals.items():
            kept = removal.result._replace(status="unchanged", notes=["it was not removed"])
            self._collect((position, removal.carried_out() if is_allowed else kept))

    def _attempt(self, task: _Task, tries: int = 3) -> Outcome:
        run, position = task.run, task.entry.position
        delivery = Delivery(
            run, task.entry.options, self._dialect, self._destination, self._catalog
        )
        try:
            try:
                return position, self._settle_or_defer(task, delivery)
            except LoginError as error:
                if not self._options.dry_run:
                    raise
                return position, delivery.unchecked(str(error))
        except (ExportError, MemoryError) as error:
            if isinstance(error, ChangedError) and tries > 1:
                return self._attempt(task, tries - 1)
            failure = Result.failure(run.name, run.source, str(error) or OUT_OF_MEMORY)
            return position, failure._replace(notes=delivery.notes)
        finally:
            if delivery.used_patterns is not None:
                self._used_patterns.update(delivery.used_patterns)
                self._named_any = True

    def _settle_or_defer(self, task: _Task, delivery: Delivery) -> Result | _Deferred | Removal:
        run, (group, _) = task.run, task.entry.position
        matches, has_kin = self._catalog.matches(run)
        choice = self._claims.choose(run, group, matches)
        match = choice.match
        is_taken = bool(match and match.stored in self._claims)
        if task.rivalled is None and self._loader.expected_runs > 1:
            # A copy that is read later may have what this one lacks, and can do the replacing.
            is_too_poor = bool(
                self._options.replace and match and match.goes_further_than(run.trace)
            )
            if not choice.is_certain or (is_too_poor and not is_taken) or (has_kin and not match):
                ids = frozenset(match.stored.id for match in matches)
                return self._defer(task, _claim(choice, is_too_poor, run), ids)
        if self._options.remove:
            if not match or is_taken:
                cause = "another source has the same export" if is_taken else choice.note
                return nothing_to_remove(run, cause or "it has no export there")
            copies = self._catalog.left_by_replace(match.stored)
            copies += [duplicate.stored for duplicate in choice.duplicates]
            removal = plan_removal(run, match.stored, copies, delivery.guard)
            if isinstance(removal, Removal):
                self._claims.add(match.stored, run, group, is_new=False)
            return removal
        delivery.notes += filter(None, [choice.note])
        if choice.is_ambiguous:
            return Result(run.name, run.source, "unchanged", 0, None, delivery.notes)
        if not match and (logged := already_live(run, self._catalog.live, delivery.notes)):
            return logged
        stored, result = delivery.to([match, *choice.duplicates] if match else [], is_taken)
        self._claims.add(stored, run, group, is_new=result.status == "created")
        return result

    def _defer(self, task: _Task, claim: tuple[object, ...], exports: frozenset[str]) -> _Deferred:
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


def _claim(choice: Choice, is_too_poor: bool, run: Run) -> tuple[object, ...]:
    if not (match := choice.match):
        return (False,)
    has_its_name = match.stored.mark.name == run.name
    return True, not is_too_poor, match.fit.evidence, has_its_name, run.trace.progress.last_step
