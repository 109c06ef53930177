"""Places a run's points in time, so that an exported time never changes and none goes back."""

from __future__ import annotations

from array import array
from typing import NamedTuple

from logexport.backends.dialect import Names
from logexport.backends.mark import Mark
from logexport.backends.protocol import Curves, Stored
from logexport.exporting.account import provenance_of
from logexport.model import NO_POINTS, Trace
from logexport.normalize.clock import Clock
from logexport.options import Options

_TICK = 0.002  # MLflow keeps milliseconds, and takes the later of two values at a step


class Times(NamedTuple):
    """The fields of these names in a `Mark`."""

    clock: str
    start: float
    origin: float
    floor: float
    end: float

    @staticmethod
    def of(mark: Mark) -> Times:
        return Times(mark.clock, mark.start, mark.origin, mark.floor, mark.end)

    def shift(self, clock: Clock) -> float | None:
        return None if clock.began is None else self.origin - clock.began


def fresh_times(
    trace: Trace, clock: Clock, options: Options, former: Stored | None = None
) -> Times:
    """`former` is an export that this one rewrites."""
    if options.start_time is not None:
        start = options.start_time
    elif clock.began is not None:
        start = clock.began + ((former and provenance_of(former).shift) or 0.0)
    elif former:
        start = former.mark.start
    else:
        start = round(max(0.0, (trace.timing.modified or 0.0) - clock.duration), 3)
    return Times(clock.kind, start, start, start, start + clock.duration)


def later_times(
    trace: Trace, clock: Clock, options: Options, earlier: Stored, grows: bool
) -> Times:
    """The times of an extension. `grows` says that it goes past the export's last step."""
    old, shift = earlier.mark, provenance_of(earlier).shift
    if clock.began is not None and shift is not None:
        origin, floor = clock.began + shift, old.start  # real dates need no help to rise
    else:
        origin, floor = _without_dates(trace, clock, options, earlier, grows)
    end = max(origin + clock.duration, old.end + _TICK)
    keeps_points = not grows and earlier.complete
    return Times(old.clock if keeps_points else clock.kind, old.start, origin, floor, end)


def _without_dates(
    trace: Trace, clock: Clock, options: Options, earlier: Stored, grows: bool
) -> tuple[float, float]:
    """The origin and the floor, where the source or the export has no real dates."""
    old = earlier.mark
    # An estimate changes as the run grows. A measured time does not.
    clock_holds = clock.kind == old.clock and (old.clock == "measured" or not grows)
    keeps_origin = clock_holds and clock.began is None
    origin = old.origin if keeps_origin else fresh_times(trace, clock, options).origin
    # A point that is sent again must have the time that it had, or MLflow keeps both.
    return origin, old.floor if clock_holds and not earlier.complete else old.end


def timed_curves(
    trace: Trace, names: Names, clock: Clock, times: Times, held: Trace | None = None
) -> list[Curves]:
    """The points that follow the held ones, in groups that have the same steps and times."""
    groups: dict[tuple[object, ...], Curves] = {}
    texts: dict[int, bytes] = {}
    for key, (steps, values) in trace.curves.items():
        start = len(held.curves.get(key, NO_POINTS).steps) if held else 0
        if not (name := names.curves[key]) or start >= len(steps):
            continue
        dates = trace.timing.dates.get(key, NO_POINTS).values
        for column in (steps, dates):
            if id(column) not in texts:
                texts[id(column)] = column.tobytes()
        if (group := (start, texts[id(steps)], texts[id(dates)])) not in groups:
            new = steps[start:] if start else steps
            curves = Curves(new, clock.times(key, new, times.origin), {})
            groups[group] = _after(curves, start, times, held)
        groups[group].columns[name] = values[start:] if start else values
    return list(groups.values())


def _after(curves: Curves, start: int, times: Times, held: Trace | None) -> Curves:
    if held is None:
        return curves
    steps, reached = curves.steps, held.progress.last_step
    # A metric that is new at earlier steps takes its place among the points that are there.
    floors = (times.floor if step >= reached or start else times.start for step in steps)
    return Curves(steps, array("d", map(max, curves.times, floors)), {})
