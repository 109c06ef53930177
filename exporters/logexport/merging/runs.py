"""Sources to named runs.

Groups are read one at a time, so that memory does not grow with their number. Only a run that
another group may add to is held back until all are read.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from logexport.errors import OptionError
from logexport.formats.content import Intervals
from logexport.formats.registry import has_marks, may_have_marks
from logexport.matching.matcher import Matcher
from logexport.matching.verdict import Verdict
from logexport.merging.assemble import assemble, named
from logexport.merging.folder import Outcome, read_group
from logexport.merging.given_names import GivenNames, depends_on_others
from logexport.merging.memory import output_folder, read_in_memory
from logexport.merging.merge import merge
from logexport.merging.relatives import Relations, Relatives
from logexport.merging.selection import Selection, distinct_prefixes
from logexport.model import NO_STEP, Failure, Origin, Run, Trace, run_names
from logexport.options import Options
from logexport.redact import printable
from logexport.sources.discover import STANDARD_INPUT, NothingFound, Recogniser, discover
from logexport.sources.files import LocalFiles
from logexport.sources.layout import ARGUMENTS, is_named_as_a_copy
from logexport.sources.places import Group

POINTS_HELD_BACK = 3_000_000  # past this, a run that is whole by itself goes on alone


class Loaded(NamedTuple):
    """A run that was read before, and the options that it was shown with."""

    run: Run
    options: Options


Position = tuple[int, int]  # the group's among all, and the run's in it


class Entry(NamedTuple):
    position: Position
    run: Run | Failure
    options: Options  # as they apply to this run
    read_again: Callable[[], Run | None] | None = None


class Loader:
    """Gives each run when it is complete, which is not always in the order of positions."""

    def __init__(
        self, sources: Sequence[object], options: Options, files: LocalFiles | None = None
    ) -> None:
        paths = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
        if options.run_name is None and STANDARD_INPUT in paths:
            raise OptionError("standard input needs --run-name")
        others = [source for source in sources if not isinstance(source, str | os.PathLike)]
        found = discover(
            dict.fromkeys(paths), Recogniser(may_have_marks, has_marks), files or LocalFiles()
        )
        self._items: list[object] = [*found, *others]
        groups = {at: item for at, item in enumerate(self._items) if isinstance(item, Group)}
        self._prefixes = distinct_prefixes(groups)
        self._first_path = next(iter(paths), "")
        self._options, self._selection = options, Selection(options)
        self._intervals = Intervals(options.logging_steps, options.eval_steps)
        self._held: list[Trace] = []
        self._held_points = 0
        self._matcher: Matcher[int] = Matcher()  # of the held runs
        self._relatives = Relatives(options.explain)
        self._given_names = GivenNames()
        self._passed_over: list[Failure] = []
        self.expected_runs = len(self._items)
        self.used_patterns = self._selection.used_patterns
        self.known_fields = self._selection.known_fields

    @property
    def notes(self) -> list[str]:
        """Once all is read: what looked like a run, and gave none."""
        return [printable(f"no run in {passed.error}") for passed in self._passed_over]

    def __iter__(self) -> Iterator[Entry]:
        for entry in self._named_runs_last(self._entries()):
            if wanted := self._selected(entry):
                yield wanted
            else:
                self.expected_runs -= 1

    def _named_runs_last(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        """A run that its user named waits until it is known whether others have that name."""
        waiting: deque[Entry] = deque()
        points = 0
        for entry in entries:
            run = entry.run
            if isinstance(run, Run):
                self._given_names.add(self._prefixes.get(entry.position[0], "") + run.name, run)
            if isinstance(run, Failure) or not depends_on_others(run):
                yield entry
                continue
            points += run.trace.points
            if entry.read_again and points > POINTS_HELD_BACK:
                entry = entry._replace(run=Failure(run.name, run.source, changed(run.source)))
            waiting.append(entry)
        while waiting:
            yield _with_its_run(waiting.popleft())

    def _selected(self, entry: Entry) -> Entry | None:
        selection, read = self._selection, entry.run
        if isinstance(read, Failure):
            failed = read._replace(name=selection.shown_name(read.name))
            return None if selection.skips(failed.name, read.name) else entry._replace(run=failed)
        number = entry.position[0]
        run = self._named(read, number)
        if entry.read_again:
            entry = entry._replace(read_again=partial(self._named_again, entry.read_again, number))
        if selection.skips(run.name, read.name) or not (
            selection.admits(run) or self._is_followed(run)
        ):
            return None
        run, options = selection.tagged(run, entry.options)
        return entry._replace(run=run, options=options)

    def _named_again(self, read_again: Callable[[], Run | None], number: int) -> Run | None:
        run = read_again()
        return run and self._named(run, number)

    def _is_wanted(self, item: object) -> bool:
        """For a watch, which reads only what has changed."""
        return True

    def _is_followed(self, run: Run) -> bool:
        """For a watch, which keeps up a run that once met the conditions."""
        return False

    def _named(self, run: Run, number: int) -> Run:
        item = self._items[number]
        if isinstance(item, Loaded) and self._options.run_name in (None, item.options.run_name):
            return run
        if path := item.path if isinstance(item, Group) else output_folder(item):
            run = run._replace(folder=path)
        prefix = self._prefixes.get(number, "")
        by_folder = self._selection.shown_name(prefix + run.name)  # as format 1 named it
        run = self._selection.named(self._given_names.applied(run), prefix)
        identity = run.trace.identity._replace(run_names=run_names(run.name, by_folder))
        return run._replace(trace=run.trace._replace(identity=identity))

    def _entries(self) -> Iterator[Entry]:
        # What lies outside any output folder comes first, so that each run can look for its own.
        # Of a folder and its copy, the first names the export, and the copy tends to lie deeper.
        wanted = [item for item in enumerate(self._items) if self._is_wanted(item[1])]
        order = sorted(wanted, key=lambda item: (not _is_outside(item[1]), _depth(item[1])))
        self.expected_runs, is_all = len(order), len(order) == len(self._items)
        waiting: list[Entry] = []  # until it is known whether --run-name is a name or a prefix
        count = 0
        for entry in self._read(order):
            count += 1
            waiting.append(entry)
            if count > 1 or not self._options.run_name:
                yield from waiting
                waiting.clear()
        self._selection.is_alone = count <= 1 and is_all
        yield from waiting if count else self._if_empty()

    def _read(self, order: list[tuple[int, object]]) -> Iterator[Entry]:
        for number, item in order:
            if isinstance(item, Loaded):
                yield Entry((number, 0), item.run, self._options.after(item.options))
            else:
                yield from self._runs_of(number, item)
        held, self._held = self._held, []
        runs = merge(
            sorted(held, key=lambda t: (t.progress.saved_step == NO_STEP, t.origins)), _may_join
        )
        self.expected_runs -= len(held) - len(runs)
        yield from self._assembled(runs, can_read_again=False)

    def _runs_of(self, number: int, item: object) -> Iterator[Entry]:
        """The runs of one item that are complete. The others are held back."""
        outcome = _read_item(item, self._intervals)
        self.expected_runs += len(outcome.runs) + bool(outcome.failure) - 1
        self._passed_over += outcome.passed_over
        if outcome.failure:
            yield Entry((number, 0), outcome.failure, self._options)
        complete, held_before = [], len(self._held)
        for within, trace in enumerate(outcome.runs):
            trace = _positioned(trace, item, (number, within))
            if len(self._items) > 1 and isinstance(item, Group) and self._may_grow(trace, item):
                self._held.append(trace)
                self._held_points += trace.points
            else:
                complete.append(trace)
        for at in range(held_before, len(self._held)):
            self._matcher.add(at, self._held[at])
        yield from self._assembled(complete, can_read_again=True)

    def _assembled(self, traces: list[Trace], can_read_again: bool) -> Iterator[Entry]:
        origins = [trace.origins[0] for trace in traces]
        names = [self._prefixes.get(origin.position[0], "") + origin.name for origin in origins]
        all_relations = self._relatives.of_all(list(zip(names, traces, strict=True)))
        for origin, trace, relations in zip(origins, traces, all_relations, strict=True):
            again = partial(self._read_again, origin, relations) if can_read_again else None
            yield Entry(origin.position, relations.given_to(assemble(trace)), self._options, again)

    def _may_grow(self, trace: Trace, group: Group) -> bool:
        """Whether another group may add to this run, or it to another group's."""
        progress = trace.progress
        if progress.lacks_start or (_is_outside(group) and progress.saved_step == NO_STEP):
            return True
        if any(verdict.joins for verdict in self._matcher.verdicts_on(trace).values()):
            return True
        has_room = self._held_points + trace.points <= POINTS_HELD_BACK
        return has_room and (trace.origins[0].is_lesser or _may_have_launches_elsewhere(trace))

    def _if_empty(self) -> list[Entry]:
        return [Entry((0, 0), self._nothing_found(), self._options)]

    def _nothing_found(self) -> Failure:
        if self._passed_over:
            return self._passed_over.pop(0)
        name = os.path.basename(os.path.abspath(self._first_path))
        return NothingFound.of(name, self._first_path)

    def _read_again(self, origin: Origin, relations: Relations) -> Run | None:
        number, _ = origin.position
        for trace in _read_item(self._items[number], self._intervals).runs:
            if trace.origins[0].name == origin.name:
                return relations.given_to(assemble(trace))
        return None


def changed(source: str) -> str:
    """The error for a run that is no longer there when it is read again."""
    return f"{source} changed during the export; export again"


def _with_its_run(entry: Entry) -> Entry:
    """To spare memory, a waiting entry may hold only the failure for when its run is gone."""
    if isinstance(entry.run, Failure) and entry.read_again:
        return entry._replace(run=entry.read_again() or entry.run)
    return entry


def _is_outside(item: object) -> bool:
    return isinstance(item, Group) and item.place is None


def _depth(item: object) -> int:
    return item.name.count("/") if isinstance(item, Group) else 0


def _positioned(trace: Trace, item: object, position: Position) -> Trace:
    """The run with its place among all. Of two that join, the fuller and nearer names the run."""
    is_lesser = isinstance(item, Group) and _is_lesser(trace, item)
    is_copy = isinstance(item, Group) and is_named_as_a_copy(item.name.rpartition("/")[2])
    rank = (is_lesser, is_copy, _depth(item), *position)
    origin = trace.origins[0]._replace(rank=rank, position=position, is_lesser=is_lesser)
    return trace._replace(origins=(origin,))


def _is_lesser(trace: Trace, group: Group) -> bool:
    """transformers 5 can write its events to `./runs`, which then looks like an output folder's."""
    has_model = ARGUMENTS in (group.root_files or {}) and not trace.is_evaluation
    return _is_outside(group) or (trace.progress.saved_step == NO_STEP and not has_model)


def _may_have_launches_elsewhere(trace: Trace) -> bool:
    progress = trace.progress
    is_open = not trace.is_finished and progress.saved_step < progress.last_step
    return is_open or progress.training == "unfinished" or bool(progress.resumes)


def _may_join(one: Trace, other: Trace, verdict: Verdict) -> bool:
    """A plain copy of an output folder stays a source of its own. The destination has it once."""
    own, others = one.origins[0], other.origins[0]
    has_learned_more = len(one.origins) + len(other.origins) > 2
    if own.position[0] == others.position[0] and not has_learned_more:  # than their group knew
        return False
    is_linked = verdict.kind == "continues" or verdict.evidence.same_place
    return own.is_lesser or others.is_lesser or is_linked


def _read_item(item: object, intervals: Intervals) -> Outcome:
    if isinstance(item, Group):
        outcome = read_group(item, intervals)
        return outcome._replace(runs=named(outcome.runs, item.source))
    return Outcome([], item) if isinstance(item, Failure) else read_in_memory(item, intervals)
