"""What console output shows of each launch of the Trainer, besides its records."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from logexport.formats.console.scan import Announcement, Bar, Scan
from logexport.formats.console.spans import find_spans
from logexport.normalize.printed import LOSS, SUMMARY
from logexport.normalize.table import Table


class Launch(NamedTuple):
    rows: Sequence[int]  # without those that another node has printed too
    numbered: Sequence[int]  # up to the summary
    said: Mapping[str, int]  # in announcements
    arguments: dict[str, Any]
    checkpoints: frozenset[int]
    redrawn: Sequence[Bar]
    last_bar: Bar | None
    total: int | None  # of the training's bar
    is_total_sure: bool  # it was announced, or its bar moved beside the losses

    @property
    def planned(self) -> int | None:
        return self.said.get("planned") or self.total


def find_launches(scan: Scan, table: Table, other_stream: Scan | None) -> list[Launch]:
    """`other_stream` is what went to standard error, if that is a file of its own."""
    spans = list(find_spans(scan, table))
    source = other_stream if other_stream and not scan.redrawn.done else scan
    sessions = list(_sessions(source))
    only_ones_errors = other_stream if len(spans) == 1 else None
    printed = [scan.arguments.before(range(span.since, span.rows[0] + 1)) for span in spans]
    if only_ones_errors:
        printed = [printed[0] or only_ones_errors.arguments.before(range(1))]
    launches = []
    for number, (since, rows, until) in enumerate(spans):
        count = next((n for n, row in enumerate(rows, 1) if scan.series[row] == SUMMARY), len(rows))
        own = _announced(scan, since, until)
        if only_ones_errors:
            own = [*(a._replace(row=rows[0]) for a in only_ones_errors.announcements), *own]
        said = _said(own, rows[0], is_only_launch=len(spans) == 1)
        redrawn = sessions[number][1] if len(sessions) == len(spans) else ()
        if not redrawn and source is scan:
            starting = [bars for row, bars in sessions if since <= row <= rows[0] + 1]
            redrawn = starting[-1] if starting else ()
        total = redrawn[0].total if redrawn else _usual_total(scan, rows)
        total = total or _opened_total(scan, rows, own)
        launches.append(
            Launch(
                rows=rows,
                numbered=rows[:count],
                said=said,
                # A script that trains again without printing them may be trying other ones.
                arguments=printed[number] if all(printed[number : number + 2]) else {},
                checkpoints=frozenset(a.value for a in own if a.name == "checkpoint"),
                redrawn=redrawn,
                last_bar=_last_bar(scan, only_ones_errors, rows[count - 1], total),
                total=total,
                is_total_sure="planned" in said or _has_moved(scan, rows, total),
            )
        )
    return launches


def _announced(scan: Scan, since: int, until: int) -> list[Announcement]:
    """From before the record in one row to before that in another."""
    start = bisect_left(scan.announcements, since, key=attrgetter("row"))
    return scan.announcements[
        start : bisect_right(scan.announcements, until, key=attrgetter("row"))
    ]


def _said(announced: list[Announcement], first_row: int, is_only_launch: bool) -> dict[str, int]:
    """A launch's plan is announced before its first record, and its end after that."""
    said: dict[str, int] = {}
    for row, name, value in announced:
        if name == "start" and row <= first_row:
            said = {key: said[key] for key in ("logging_steps", "eval_steps") if key in said}
        is_ending = name in ("completed", "reached")
        if (row > first_row or is_only_launch) if is_ending else row <= first_row:
            said.setdefault(name, value)
    return said


def _sessions(scan: Scan) -> Iterator[tuple[int, list[Bar]]]:
    """The bars that were drawn again, for each training, with the row at which it began."""
    bars = list(map(Bar, scan.redrawn.done, scan.redrawn.totals))
    breaks = [
        at for at, (a, b) in enumerate(pairwise(bars), 1) if a.total != b.total or b.done < a.done
    ]
    for start, stop in pairwise([0, *breaks, len(bars)]) if bars else ():
        yield scan.redrawn_rows[start], bars[start:stop]


def _usual_total(scan: Scan, rows: Sequence[int]) -> int | None:
    """The total of the bar that most often shows progress beside a loss, or else the summary."""
    for series in (LOSS, SUMMARY):
        own = [row for row in rows if scan.series[row] == series]
        sides = (scan.before, scan.after) if series == LOSS else (scan.before,)
        totals = Counter(side.totals[row] for side in sides for row in own if side.done[row] > 0)
        if totals and (series == LOSS or len(own) == len(rows)):
            return totals.most_common(1)[0][0]
    return None


def _has_moved(scan: Scan, rows: Sequence[int], total: int | None) -> bool:
    """An evaluation's bar, or one that an earlier launch left, stands still beside the losses."""
    before = scan.before
    losses = (row for row in rows if scan.series[row] == LOSS and before.totals[row] == total)
    return len({before.done[row] for row in losses}) > 1


def _opened_total(scan: Scan, rows: Sequence[int], announced: list[Announcement]) -> int | None:
    """The total of the last bar that was opened before the first line, but for an evaluation's.

    A notebook's widget is saved as it was opened, and each evaluation has one of its own. Where
    all lines come before all bars, it is the first bar's.
    """
    first = next((row for row in rows if row not in scan.baselines), rows[0])
    opened = [a.value for a in announced if a.name == "opened" and a.row <= first]
    if scan.series[first] not in (LOSS, SUMMARY) and len(opened) > 1:
        opened.pop()
    if opened:
        return opened[-1]
    return scan.after.totals[first] if scan.after.done[first] == 0 else None


def _last_bar(scan: Scan, other_stream: Scan | None, summary: int, total: int | None) -> Bar | None:
    bars = [Bar(side.done[summary], side.totals[summary]) for side in (scan.before, scan.after)]
    bars += [other_stream.last_bar] if other_stream else []
    return max((bar for bar in bars if bar.total == total), default=None)
