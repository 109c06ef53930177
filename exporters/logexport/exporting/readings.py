"""Gets an export's points as cheaply as it can: from a digest, from memory, or by reading them."""

from __future__ import annotations

from threading import Lock

from logexport.backends.protocol import Points, Stored
from logexport.exporting import account
from logexport.exporting.destination import Destination
from logexport.matching.sample import thinned
from logexport.merging.runs import POINTS_HELD_BACK
from logexport.model import NO_POINTS, Series, Trace

# By id, the seal of an export and all that was written to it.
Written = dict[str, tuple[str, Trace]]


class Readings:
    """`followed` is what a watch remembers of the running jobs' exports from pass to pass."""

    def __init__(self, destination: Destination, followed: Written | None) -> None:
        self._destination, self._followed = destination, followed
        self._mutex = Lock()
        self._read: dict[tuple[str, str], dict[str, Points]] = {}  # by id and seal
        self._planned: dict[str, Trace] = {}  # in a dry run, there is nothing to read back
        self._points_kept = 0

    def points_of(self, stored: Stored) -> dict[str, Points]:
        """Reads an export back. As far as there is room, none is read twice."""
        key = stored.id, stored.mark.seal
        if (points := self._read.get(key)) is None:
            points = self._destination.read(stored)
            if self._has_room_for(stored.mark.exported_points):
                self._read[key] = points
        return points

    def proven_start(self, stored: Stored, source: Trace) -> dict[str, Series] | None:
        """The source's own version of all that is exported, if it is known to have it."""
        written = self._as_written(stored)
        if written and _begins_with(source, written):
            return written.curves
        return account.provenance_of(stored).start_of(source)

    def whole(self, stored: Stored, sample: Trace) -> Trace:
        """The export with all its points."""
        if stored.id in self._planned:
            known = self._planned[stored.id]
        elif written := self._as_written(stored):
            known = written
        elif stored.complete and not sample.curves:
            known = sample
        else:
            return account.with_points(sample, stored, self.points_of(stored))
        timing = sample.timing._replace(dates=known.timing.dates)
        return sample._replace(curves=known.curves, timing=timing, is_sample=known.is_sample)

    def wrote(self, stored: Stored, whole: Trace) -> None:
        self.forget(stored)
        if self._followed is not None and stored.mark.training == "running":
            self._followed[stored.id] = stored.mark.seal, whole
        if self._destination.is_dry_run:
            self._planned[stored.id] = whole if self._has_room_for(whole.points) else thinned(whole)

    def forget(self, stored: Stored) -> None:
        self._read.pop((stored.id, stored.mark.seal), None)
        if self._followed:
            self._followed.pop(stored.id, None)

    def _as_written(self, stored: Stored) -> Trace | None:
        seal, trace = (self._followed or {}).get(stored.id, ("", None))
        return trace if stored.complete and seal == stored.mark.seal else None

    def _has_room_for(self, points: int) -> bool:
        with self._mutex:
            has_room = self._points_kept + points <= POINTS_HELD_BACK
            self._points_kept += points if has_room else 0
            return has_room


def _begins_with(source: Trace, start: Trace) -> bool:
    return all(source.curves.get(key, NO_POINTS).begins_with(s) for key, s in start.curves.items())
