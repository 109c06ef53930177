"""Which of the exports in stored format 1 a run may be. Their marks have no sample to file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from threading import Lock

from logexport.backends.protocol import Stored
from logexport.exporting import format_1
from logexport.exporting.match import Match
from logexport.exporting.readings import Readings
from logexport.matching.matcher import Matcher, judge
from logexport.matching.sample import thinned
from logexport.model import Run, own_name

_FEW_NAMESAKES = 8

Current = Callable[[Iterable[str]], list[Stored]]  # the exports that have these ids


class Format1Catalog:
    def __init__(self, readings: Readings, current: Current) -> None:
        self._readings, self._current = readings, current
        self._mutex = Lock()
        self._by_digest: dict[str, set[str]] = defaultdict(set)
        self._by_name: dict[str, set[str]] = defaultdict(set)
        self._unread: dict[str, set[str]] = defaultdict(set)  # by key, and by own name
        self._matcher: Matcher[str] = Matcher()  # of those that were read

    def add(self, stored: Stored) -> None:
        mark = stored.mark
        self._by_digest[mark.account["digest"]].add(stored.id)
        for name in format_1.names_of(stored):
            self._by_name[name].add(stored.id)
        for label in (mark.key, mark.account["own_name"]):
            self._unread[label].add(stored.id)

    def matches(self, run: Run) -> list[Match]:
        """A run that is there under its name need not read its sweep, which begins like it."""
        if not self._by_digest:
            return []
        digest = format_1.history_digest(run.trace)
        named = self._by_name.get(run.name.partition("@")[0], set())
        equal = self._by_digest.get(digest, set())
        # A folder of many trainings gives them one name, and then their digests tell them apart.
        likeliest = named if len(named) <= _FEW_NAMESAKES else named & equal
        with self._mutex:
            return self._among(likeliest, run, digest) or self._among(
                equal | self._filed_like(run), run, digest
            )

    def _filed_like(self, run: Run) -> set[str]:
        """Reads and files those that have the run's first record, or else its own name."""
        source = run.trace
        for label in format_1.keys(source) if source.first_records else [own_name(run.name)]:
            for stored in self._of_format_1(self._unread.pop(label, ())):
                stored = format_1.with_todays_keys(stored, source)
                held = format_1.read_back(stored, self._readings.points_of(stored), source)
                self._matcher.add(stored.id, thinned(held))
        return set(self._matcher.candidates(source))

    def _among(self, ids: set[str], run: Run, digest: str) -> list[Match]:
        found = (self._judged(stored, run, digest) for stored in self._of_format_1(ids))
        return [match for match in found if match.verdict.joins]

    def _judged(self, stored: Stored, run: Run, digest: str) -> Match:
        source = run.trace
        stored = format_1.with_todays_keys(stored, source)
        if is_equal := stored.mark.account["digest"] == digest:
            held = format_1.as_equal_to(stored, source)
        else:
            held = format_1.read_back(stored, self._readings.points_of(stored), source)
        return Match(stored, held, judge(source, held), is_equal)

    def _of_format_1(self, ids: Iterable[str]) -> list[Stored]:
        """One that has been extended since is in today's format."""
        return [stored for stored in self._current(ids) if stored.mark.is_format_1]
