"""All that a run holds, in one shape for a run in the tracker and for one that is planned."""

from __future__ import annotations

from typing import NamedTuple

from logexport.backends.dialect import Names
from logexport.backends.protocol import Stored
from logexport.exporting import account, format_1
from logexport.exporting.destination import Destination
from logexport.model import Progress, Run, Trace


class Snapshot(NamedTuple):
    """A run as the tracker had it a moment ago."""

    stored: Stored
    trace: Trace  # only what arrived and passed the filters, under the logged keys
    progress: Progress  # as the mark states it
    final_values: dict[str, list[float]]  # by key, with those that a later one followed
    foreign_metrics: list[str]  # what logexport did not write


def take_snapshot(stored: Stored, run: Run, destination: Destination) -> Snapshot:
    """Reads an export back, whatever its mark and earlier readings say of it."""
    stored = destination.current(stored)
    points, names = destination.read(stored), stored.mark.names
    if stored.mark.is_format_1:
        trace = format_1.read_back(stored, points, run.trace)
        progress = trace.progress
    else:
        trace = account.with_points(account.sampled(stored), stored, points)
        progress = account.stated_progress(stored)
    trace = exported_part(trace, names)
    foreign = sorted(points.keys() - {*names.curves.values(), *names.finals.values()})
    if trace.points > stored.mark.exported_points:
        foreign.append("points")
    final_values = {
        key: points[name].values.tolist() for key, name in names.finals.items() if name in points
    }
    return Snapshot(stored, trace, progress, final_values, foreign)


def exported_part(trace: Trace, names: Names) -> Trace:
    """The trace without the metrics that `--include` and `--exclude` leave out."""
    return trace._replace(
        curves={key: series for key, series in trace.curves.items() if names.curves.get(key)},
        finals={key: value for key, value in trace.finals.items() if names.finals.get(key)},
    )
