"""The lists in which the index keeps accounts, so that a look-up need not visit them all."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice
from operator import itemgetter

from logexport.matching.points import value_at
from logexport.model import Trace
from logexport.normalize.keys import is_measured
from logexport.normalize.rounding import alike, bounded, neighbourhoods

Spot = tuple[str, int]  # a metric's key, and a step

_FEW = 2  # accounts, which are quicker to judge than to tell apart here
_NEIGHBOURS = 2  # on either side


class Found[Handle: (int, str)]:
    """Accounts that are counted without being visited."""

    def __init__(
        self, entries: list[tuple[float, Handle]], ranges: list[range], others: Collection[Handle]
    ) -> None:
        self._entries: list[tuple[float, Handle]] = entries
        self._ranges = ranges
        self._others: Collection[Handle] = others
        self.size: int = sum(map(len, ranges)) + len(others)

    def first(self, count: int) -> Iterator[Handle]:
        in_ranges = (self._entries[at][1] for at in chain(*self._ranges))
        return islice(chain(in_ranges, self._others), count)


class Shelf[Handle: (int, str)]:
    """Accounts, sorted by their value at a spot as soon as a look-up asks for that spot."""

    def __init__(self, accounts: Mapping[Handle, Trace]) -> None:
        self._accounts: Mapping[Handle, Trace] = accounts
        self._members: dict[Handle, None] = {}
        self._added: list[Handle] = []  # also again, since an account grows
        self._columns: dict[Spot, Column[Handle]] = {}

    def add(self, handle: Handle) -> None:
        self._members[handle] = None
        self._added.append(handle)

    def agreeing(self, trace: Trace, spot: Spot, up_to: int) -> Found[Handle]:
        """The accounts that have the trace's value at this spot, and perhaps some others.

        Where many have it, one of them shows at which other spot, up to the step `up_to`, they
        differ from the trace. So runs that differ in any one metric are told apart at once.
        """
        value = value_at(trace, *spot)
        assert value is not None
        found, tried = self._column(spot).near(value), {spot}
        while found.size > _FEW:
            examples = (self._accounts[handle] for handle in found.first(_FEW))
            differences = (_difference(trace, example, up_to, tried) for example in examples)
            if not (difference := next(filter(None, differences), None)):
                break
            spot, value = difference
            tried.add(spot)
            fewer = self._column(spot).near(value, or_lacking=True)
            if fewer.size >= found.size:
                break
            found = fewer
        return found

    def _column(self, spot: Spot) -> Column[Handle]:
        if spot in self._columns:
            column = self._columns[spot]
            news = self._added[column.seen :]
        else:
            column, news = self._columns.setdefault(spot, Column()), list(self._members)
        for handle in news:
            column.put(handle, value_at(self._accounts[handle], *spot))
        column.seen = len(self._added)
        return column


class Column[Handle: (int, str)]:
    """Accounts in the order of a value."""

    def __init__(self) -> None:
        self.seen = 0
        self._sorted: list[tuple[float, Handle]] = []
        self._filed: set[tuple[float, Handle]] = set()
        self._lacking: dict[Handle, None] = {}

    def __len__(self) -> int:
        return len(self._sorted)

    def put(self, handle: Handle, value: float | None) -> None:
        if value is None:
            self._lacking[handle] = None
        elif (entry := (bounded(value), handle)) not in self._filed:
            self._filed.add(entry)
            insort(self._sorted, entry)

    def near(self, value: float, or_lacking: bool = False) -> Found[Handle]:
        entries, by_value = self._sorted, itemgetter(0)
        ranges = [
            range(
                bisect_left(entries, low, key=by_value), bisect_right(entries, high, key=by_value)
            )
            for low, high in neighbourhoods(value)
        ]
        return Found(entries, ranges, self._lacking if or_lacking else ())


class Timeline[Handle: (int, str)]:
    """Accounts that share a label, such as a place. Only those nearest in time are looked at."""

    def __init__(self) -> None:
        self._entries: list[tuple[float, Handle]] = []

    def add(self, moment: float, handle: Handle) -> None:
        insort(self._entries, (moment, handle))

    def around(self, moment: float) -> Iterator[Handle]:
        middle = bisect_right(self._entries, moment, key=itemgetter(0))
        near = self._entries[max(0, middle - _NEIGHBOURS - 1) : middle + _NEIGHBOURS]
        return (handle for _, handle in near)


def _difference(
    trace: Trace, other: Trace, up_to: int, tried: set[Spot]
) -> tuple[Spot, float] | None:
    """A spot, at either end of what the two share of a curve, where the trace has another value."""
    for key, (steps, values) in other.curves.items():
        if key not in trace.curves or not is_measured(key):
            continue
        shared = bisect_right(steps, min(up_to, trace.curves[key].steps[-1]))
        for at in (shared - 1, 0) if shared else ():
            value = value_at(trace, key, steps[at])
            if value is not None and not alike(value, values[at]) and (key, steps[at]) not in tried:
                return (key, steps[at]), value
    return None
