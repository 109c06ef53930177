"""The earlier exports that one export has looked up, and which of them a run may be."""

from __future__ import annotations

from collections import defaultdict
from itertools import chain, count
from threading import Lock

from logexport.backends.protocol import Plan, Stored
from logexport.exporting import account, digests, format_1
from logexport.exporting.destination import Destination
from logexport.exporting.format_1_catalog import Format1Catalog
from logexport.exporting.live import LiveRuns, plan_of
from logexport.exporting.match import Match, of_nothing_arrived
from logexport.merging.index import Index
from logexport.merging.points import NEVER, compare
from logexport.merging.runs import POINTS_HELD_BACK
from logexport.merging.sameness import circumstances, relate
from logexport.model import NO_POINTS, Run, Series, Trace

# What a watch remembers of the running jobs' exports, to save reading them: by id, the seal and
# all points.
Written = dict[str, tuple[str, Trace]]


class Catalog:
    """A mark's sample rules out nearly every export. The rest are read, if no digest decides."""

    def __init__(self, destination: Destination, written: Written | None = None) -> None:
        self._destination, self._written = destination, written
        self.live = LiveRuns(destination)
        self._mutex = Lock()
        self._keys_asked: set[str] = set()
        self._listing = Lock()  # so that one worker lists for all
        self._has_all = self._has_format_1 = False
        self._exports: dict[str, Stored] = {}
        self._samples: dict[str, Trace] = {}
        self._index: Index[str] = Index()
        self._replaced: dict[str, set[str]] = defaultdict(set)  # by id, the seals that had it
        self._by_name: dict[str, set[str]] = defaultdict(set)
        self._format_1 = Format1Catalog(destination)
        self._planned: dict[str, Trace] = {}  # in a dry run, there is nothing to read back
        self._planned_points = 0

    def key_for(self, trace: Trace) -> str:
        """An exporter that cannot list its runs has them all under one key."""
        keys = digests.keys(trace) if self._destination.can_list else []
        return keys[0] if keys else digests.NO_KEY

    def prepare(self, runs: list[Run]) -> None:
        """Looks up at once what these runs will ask for."""
        keys = {
            key for run in runs for key in (*digests.keys(run.trace), *format_1.keys(run.trace))
        }
        keys = set() if self._has_all else {digests.NO_KEY, *keys} - self._keys_asked
        planned: dict[str, Plan] = {}
        for run in runs:
            names = chain([run.name], run.other_names, (f"{run.name}@{n}" for n in count()))
            name = next(name for name in names if name not in planned)
            planned[name] = plan_of(run, self.key_for(run.trace))
        survey = self._destination.survey(sorted(keys), planned)
        self._take(survey.exports)
        self.live.add(list(survey.live))
        self._keys_asked |= keys

    def matches(self, run: Run) -> tuple[list[Match], bool]:
        """The exports that fit, and whether any other has points that agree."""
        trace = run.trace
        keys = digests.keys(trace) if self._destination.can_list else []
        self._look_up([digests.NO_KEY, *keys])
        if not keys:
            self._look_up_all()
        matches, has_kin = self._indexed(run)
        if any(match.fit.evidence.same_place for match in matches):
            return matches, has_kin
        # Format 1 knew a log by its exact first record, which an event file cannot give.
        known = len(self._exports)
        self._look_up(list(format_1.keys(trace)))
        if not trace.first_records:
            self._look_up_all(only_format_1=True)
        if len(self._exports) > known:  # one that was extended since has kept its key
            matches, has_kin = self._indexed(run)
        return matches + self._of_format_1(run), has_kin

    def has_namesake_in_its_place(self, run: Run) -> bool:
        """Then no parent folder tells the two apart."""
        with self._mutex:
            named = (s.id for s in self._exports.values() if s.name == run.name)
            places = [self._samples[i].identity.places for i in named if i in self._samples]
        return any(own & run.trace.identity.places for own in places)

    def left_by_replace(self, stored: Stored) -> list[Stored]:
        self._look_up([key for key, _, _ in stored.mark.replaces])
        with self._mutex:
            known = (self._exports.get(run_id) for _, run_id, _ in stored.mark.replaces)
            return [old for old in known if old and old.reference in stored.mark.replaces]

    def wrote(self, stored: Stored, whole: Trace) -> None:
        with self._mutex:
            self._add(stored)
            if self._written is not None:
                self._written.pop(stored.id, None)
                if stored.mark.training == "running":
                    self._written[stored.id] = stored.mark.seal, whole
            if self._destination.is_dry_run:
                self._planned_points += whole.points
                has_room = self._planned_points <= POINTS_HELD_BACK
                self._planned[stored.id] = whole if has_room else self._samples[stored.id]

    def removed(self, stored: Stored) -> None:
        with self._mutex:
            self._exports.pop(stored.id, None)
            if self._written:
                self._written.pop(stored.id, None)

    def forget(self, key: str, runs: list[Stored | None]) -> None:
        """After a write of which a part may have arrived."""
        with self._mutex:
            self._keys_asked -= {key, *(stored.mark.key for stored in runs if stored)}
            self._has_all = self._has_format_1 = False
            for stored in filter(None, runs):
                self._exports.pop(stored.id, None)

    def _look_up(self, keys: list[str]) -> None:
        for key in keys:
            if not self._has_all and key not in self._keys_asked:
                self._take(self._destination.find(key))
                self._keys_asked.add(key)

    def _look_up_all(self, only_format_1: bool = False) -> None:
        with self._listing:
            is_known = self._has_all or (only_format_1 and self._has_format_1)
            if self._destination.can_list and not is_known:
                found, is_all = self._destination.find_all(only_format_1)
                self._take(found)
                self._has_all, self._has_format_1 = is_all, True

    def _take(self, found: list[Stored]) -> None:
        with self._mutex:
            for stored in found:
                if stored.id not in self._exports:  # what this export wrote is newer
                    self._add(stored)

    def _add(self, stored: Stored) -> None:
        mark = stored.mark
        self._exports[stored.id] = stored
        for _, run_id, seal in mark.replaces:
            self._replaced[run_id].add(seal)
        if mark.is_format_1:
            self._format_1.add(stored)
            return
        self._samples[stored.id] = account.sampled(stored)
        self._index.add(stored.id, self._samples[stored.id])
        if not stored.complete:
            self._by_name[mark.name].add(stored.id)

    def _current(self, ids: set[str]) -> list[Stored]:
        """Without those that an interrupted replace has not yet removed."""
        return [
            stored
            for run_id in sorted(ids)
            if (stored := self._exports.get(run_id))
            if run_id not in self._replaced or stored.mark.seal not in self._replaced[run_id]
        ]

    def _indexed(self, run: Run) -> tuple[list[Match], bool]:
        with self._mutex:
            ids = self._index.candidates(run.trace) | self._by_name.get(run.name, set())
            candidates = [
                (s, self._samples[s.id]) for s in self._current(ids) if not s.mark.is_format_1
            ]
        matches: list[Match] = []
        has_kin = False
        for stored, sampled in candidates:
            source, other = run.trace.identity, sampled.identity
            differ, same_place = circumstances(run.trace, sampled, second_is_export=True)
            if differ and not same_place:
                continue
            points = compare(run.trace, sampled)
            has_kin |= points.conflict == NEVER and points.has_proof
            is_close = same_place or (source.has_full_arguments and other.has_full_arguments)
            # An export that was cut short goes to a run of its name that agrees with what arrived.
            may_take_over = not stored.complete and stored.mark.name == run.name
            if (
                may_take_over
                or (is_close and points.conflict == NEVER)
                or relate(run.trace, sampled, True)
            ):
                matches += filter(None, [self._match(run, stored, sampled)])
        return matches, has_kin

    def _match(self, run: Run, stored: Stored, sampled: Trace) -> Match | None:
        source, written = run.trace, self._as_written(stored, sampled)
        if written and _continues(source, written):
            start: dict[str, Series] | None = written.curves
        else:
            start = account.provenance_of(stored).start_of(source)
        if start:
            held = sampled._replace(curves=start)
        elif stored.id in self._planned:
            held = self._planned[stored.id]._replace(notes=(), origins=())
        elif written or (not sampled.curves and stored.complete):
            held = written or sampled
        else:
            held = account.with_points(sampled, stored, self._destination.read(stored))
        # Where the points are proven equal, their sample tells all the rest.
        if fit := relate(source, sampled if start else held, second_is_export=True):
            return Match(stored, held, fit, bool(start))
        return of_nothing_arrived(source, stored, held)

    def _as_written(self, stored: Stored, sampled: Trace) -> Trace | None:
        seal, trace = (self._written or {}).get(stored.id, ("", sampled))
        if not stored.complete or seal != stored.mark.seal:
            return None
        timing = sampled.timing._replace(dates=trace.timing.dates)
        return sampled._replace(curves=trace.curves, timing=timing)

    def _of_format_1(self, run: Run) -> list[Match]:
        if self._format_1.is_empty:
            return []
        own_digest = format_1.history_digest(run.trace)
        with self._mutex:
            ids = self._format_1.candidates(run, own_digest)
            candidates = [stored for stored in self._current(ids) if stored.mark.is_format_1]
        return self._format_1.matches(run, own_digest, candidates)


def _continues(source: Trace, start: Trace) -> bool:
    return all(source.curves.get(key, NO_POINTS).begins_with(s) for key, s in start.curves.items())
