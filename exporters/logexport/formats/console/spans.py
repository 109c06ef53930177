"""Which records of console output are of one launch, each once however many nodes print it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

from logexport import limits
from logexport.formats.console.scan import Scan
from logexport.model import NODES_DIFFER_BY
from logexport.normalize.printed import LOSS, SUMMARY
from logexport.normalize.table import Table

_ROUNDING = 0.006  # of an epoch that has two decimals
_RECORDS_COUNTED = 9  # to see how many nodes print them
_LOST_IN_A_ROW = 2  # of one node's lines


class Span(NamedTuple):
    since: int  # the first row after the launch before
    rows: Sequence[int]
    until: int  # the first row of the next launch


class _Nodes(NamedTuple):
    number: int
    first_copy: int  # before this row, equal lines are one node's own


def find_spans(scan: Scan, table: Table) -> Iterator[Span]:
    copies = Counter(scan.fingerprints)  # from the launch's first row on
    boundaries = _Boundaries(scan)
    start = 0
    for _ in range(limits.RUNS_IN_A_LOG):
        span = _span_from(start, scan, table, boundaries, _nodes_from(start, scan, copies))
        yield span
        if span.until == len(scan.series):
            return
        copies.subtract(scan.fingerprints[start : span.until])
        start = span.until
    raise limits.too_many_runs()


def _nodes_from(start: int, scan: Scan, copies: Counter[int]) -> _Nodes:
    """By how often, and how far apart, the first records are printed."""
    first: dict[int, int] = {}  # rows, by their fingerprints
    row = start - 1
    while len(first) < _RECORDS_COUNTED and (row := scan.is_distinctive.find(1, row + 1)) >= 0:
        first.setdefault(scan.fingerprints[row], row)
    count = median_low(map(copies.__getitem__, first)) if first else 1
    if count == 1:
        return _Nodes(1, len(scan.series))
    fingerprint, row = next(item for item in first.items() if copies[item[0]] > 1)
    lag = scan.fingerprints.index(fingerprint, row + 1) - row
    return _Nodes(count, start + (1 if scan.is_distinctive[start] else lag))


def _span_from(
    start: int, scan: Scan, table: Table, boundaries: _Boundaries, nodes: _Nodes
) -> Span:
    """A job that is launched again can repeat its values too, and looks like a node at first."""
    rows = [start]
    followers = _Followers(scan, rows, nodes.number - 1)
    replay: list[int] = []  # the latest lines, if they repeat the launch from its first on
    boundaries.begin(start, trusts_bars=nodes.number == 1)
    for row in range(start + 1, len(scan.series)):
        if row >= nodes.first_copy and (position := followers.position_of(row)) is not None:
            if replay or position == 0:
                replay.append(row)
            if replay and _has_other_runtime(scan, table, rows[position], row):
                return Span(start, rows, replay[0])
        elif boundaries.is_before(row):
            return Span(start, rows, replay[0] if len(replay) > 1 else row)
        else:
            if len(replay) == len(rows):  # the launch that goes on is the one that counts
                rows[:] = replay
            rows.append(row)
            replay = []
    return Span(start, rows, len(scan.series))


def _has_other_runtime(scan: Scan, table: Table, row: int, repeat: int) -> bool:
    runtimes = table.columns.get("train_runtime")
    if scan.series[row] != SUMMARY or not (runtimes and runtimes.has(row) and runtimes.has(repeat)):
        return False
    return abs(runtimes.at(row) - runtimes.at(repeat)) > NODES_DIFFER_BY * runtimes.at(row)


class _Followers:
    """The nodes that are not in front. Each prints the launch's records in their order."""

    def __init__(self, scan: Scan, rows: list[int], count: int) -> None:
        self._fingerprints, self._rows = scan.fingerprints, rows
        self._waiting = Counter({0: count})  # by the position of the record that they print next

    def position_of(self, row: int) -> int | None:
        """Among the launch's rows, if this row is a follower's line."""
        for lost in range(_LOST_IN_A_ROW + 1):
            for awaited in self._waiting:
                at = awaited + lost
                if at < len(self._rows) and self._is_same(self._rows[at], row):
                    self._waiting -= Counter([awaited])
                    self._waiting[at + 1] += 1
                    return at
        return None

    def _is_same(self, row: int, other: int) -> bool:
        return self._fingerprints[row] == self._fingerprints[other]


class _Boundaries:
    """Is shown a launch's records in turn, and knows the first that is of the next launch."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._resumes = {a.row for a in scan.announcements if a.name == "resumed_from"}
        self._starts = {a.row for a in scan.announcements if a.name == "start"}

    def begin(self, row: int, trusts_bars: bool) -> None:
        """With several nodes, a bar can be of one that is behind."""
        self._trusts_bars, self._last = trusts_bars, row
        self._has_ended = self._scan.series[row] == SUMMARY

    def is_before(self, row: int) -> bool:
        scan = self._scan
        name, epoch, latest = scan.series[row], scan.epochs[row], scan.epochs[self._last]
        if epoch < 0:  # a torn line
            return False
        if epoch < latest - _ROUNDING or row in self._resumes:
            return True
        # An evaluation before the start is the training's baseline.
        if row in self._starts and epoch <= latest and self._last not in scan.baselines:
            return True
        # An evaluation after training has the summary's epoch, as has a summary printed again.
        is_another_summary = name == SUMMARY and scan.series[self._last] != SUMMARY
        if self._has_ended and (name == LOSS or epoch > latest + _ROUNDING or is_another_summary):
            return True
        self._last, self._has_ended = row, self._has_ended or name == SUMMARY
        return self._trusts_bars and name == LOSS and self._bar_starts_again(row)

    def _bar_starts_again(self, row: int) -> bool:
        """Two losses in a row at one count, or a falling one, are of two launches."""
        done, totals = self._scan.after.done, self._scan.after.totals
        if totals[row] != totals[row - 1]:
            return False
        before = self._scan.before.done
        has_counted_again = before[row - 1] != before[row] < done[row] == done[row - 1]
        return 0 < done[row] < done[row - 1] or has_counted_again
