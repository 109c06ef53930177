"""The earlier exports that one export has looked up, and which of them a run may be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count
from threading import Lock
from typing import NamedTuple

from logexport.backends.protocol import Plan, Stored
from logexport.exporting import account, digests, format_1
from logexport.exporting.destination import Destination
from logexport.exporting.format_1_catalog import Format1Catalog
from logexport.exporting.live import LiveRuns, plan_of
from logexport.exporting.match import Match
from logexport.exporting.readings import Readings, Written
from logexport.matching.matcher import Matcher, judge
from logexport.model import Run, Trace


class Findings(NamedTuple):
    """The exports that were held against a run."""

    matches: list[Match]  # those that are its training
    others: list[Match]

    @staticmethod
    def of(judged: list[Match]) -> Findings:
        return Findings(
            matches=[match for match in judged if match.verdict.joins],
            others=[match for match in judged if not match.verdict.joins],
        )


class Catalog:
    """A mark's sample rules out nearly every export. The rest are read, if no digest decides."""

    def __init__(self, destination: Destination, followed: Written | None = None) -> None:
        self._destination = destination
        self.live = LiveRuns(destination)
        self.readings = Readings(destination, followed)
        self._mutex = Lock()
        self._keys_asked: set[str] = set()
        self._listing = Lock()  # so that one worker lists for all
        self._has_all = self._has_format_1 = False
        self._exports: dict[str, Stored] = {}
        self._matcher: Matcher[str] = Matcher()  # of the samples
        self._replaced: dict[str, set[str]] = defaultdict(set)  # by id, the seals that had it
        self._cut_short: dict[str, set[str]] = defaultdict(set)  # by name
        self._places: dict[str, set[str]] = defaultdict(set)  # by name
        self._format_1 = Format1Catalog(self.readings, self._current)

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

    def findings(self, run: Run) -> Findings:
        trace = run.trace
        keys = digests.keys(trace) if self._destination.can_list else []
        self._look_up([digests.NO_KEY, *keys])
        if not keys:
            self._look_up_all()
        found = self._filed(run)
        if any(match.verdict.evidence.same_place for match in found.matches):
            return found
        # Format 1 knew a log by its exact first record, which an event file cannot give.
        known = len(self._exports)
        self._look_up(list(format_1.keys(trace)))
        if not trace.first_records:
            self._look_up_all(only_format_1=True)
        if len(self._exports) > known:  # one that was extended since has kept its key
            found = self._filed(run)
        return found._replace(matches=found.matches + self._format_1.matches(run))

    def has_namesake_in_its_place(self, run: Run) -> bool:
        """Whether the export that has this run's name is of the same folder."""
        with self._mutex:
            return not self._places[run.name].isdisjoint(run.trace.identity.places)

    def left_by_replace(self, stored: Stored) -> list[Stored]:
        self._look_up([key for key, _, _ in stored.mark.replaces])
        with self._mutex:
            known = (self._exports.get(run_id) for _, run_id, _ in stored.mark.replaces)
            return [old for old in known if old and old.reference in stored.mark.replaces]

    def wrote(self, stored: Stored, whole: Trace) -> None:
        self.readings.wrote(stored, whole)
        with self._mutex:
            self._add(stored)

    def removed(self, stored: Stored) -> None:
        self.readings.forget(stored)
        with self._mutex:
            self._exports.pop(stored.id, None)

    def forget(self, key: str, runs: list[Stored | None]) -> None:
        """After a write of which a part may have arrived."""
        with self._mutex:
            self._keys_asked -= {key, *(stored.mark.key for stored in runs if stored)}
            self._has_all = self._has_format_1 = False
            for stored in filter(None, runs):
                self._exports.pop(stored.id, None)
                self.readings.forget(stored)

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
        self._matcher.add(stored.id, sample := account.sampled(stored))
        self._places[stored.name] |= sample.identity.places
        if not stored.complete:
            self._cut_short[mark.name].add(stored.id)

    def _current(self, ids: Iterable[str]) -> list[Stored]:
        """Those that exist, without those that an interrupted replace has not yet removed."""
        return [
            stored
            for run_id in sorted(ids)
            if (stored := self._exports.get(run_id))
            if run_id not in self._replaced or stored.mark.seal not in self._replaced[run_id]
        ]

    def _filed(self, run: Run) -> Findings:
        judged = self._by_samples(run)
        judged = [self._in_full(run, m) if _is_likely(run, m) else m for m in judged]
        if not Findings.of(judged).matches:
            judged = [self._in_full(run, m) if _may_show_more(run.trace, m) else m for m in judged]
        return Findings.of(judged)

    def _by_samples(self, run: Run) -> list[Match]:
        with self._mutex:
            ids = {*self._matcher.candidates(run.trace), *self._cut_short.get(run.name, ())}
            samples = [(stored, self._matcher[stored.id]) for stored in self._current(ids)]
        return [Match(stored, sample, judge(run.trace, sample)) for stored, sample in samples]

    def _in_full(self, run: Run, by_sample: Match) -> Match:
        """The export with all its points, and the verdict on those."""
        source, (stored, sample, verdict, _) = run.trace, by_sample
        if start := self.readings.proven_start(stored, source):
            held = sample._replace(curves=start, is_sample=False)
            # Where the points are proven equal, their sample has told all the rest.
            return Match(stored, held, verdict if verdict.joins else judge(source, held), True)
        held = self.readings.whole(stored, sample)
        in_full = judge(source, held)
        # What has arrived of an export that was cut short may not reach the source's points.
        is_meant_for_it = not (stored.complete or in_full.joins or in_full.is_firm)
        return Match(stored, held, verdict if is_meant_for_it else in_full)


def _is_likely(run: Run, match: Match) -> bool:
    """An export that was cut short goes to a run of its name that agrees with what arrived."""
    stored = match.stored
    return match.verdict.joins or (not stored.complete and stored.mark.name == run.name)


def _may_show_more(source: Trace, match: Match) -> bool:
    """Whether points that the sample leaves out could change the verdict."""
    if match.verdict.is_firm or not match.held.is_sample:
        return False
    (first, last), (held_first, held_last) = source.span, match.held.span
    return first <= held_last and held_first <= last
