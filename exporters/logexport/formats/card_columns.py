"""Mends the table in a resumed training's card, whose later rows do not follow its titles.

The rows before the resume come from a saved state, which sorts their keys, and give the titles.
Later rows have their cells in the order of logging, which is that of the card's list of results.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise

from logexport.normalize.values import to_number

Row = list[str]


def in_order_of_titles(
    titles: Row, rows: list[Row], results: Mapping[str, object]
) -> tuple[list[Row], list[str]]:
    """Also notes. The resume is where reading the rows the other way leaves no jump."""
    logged = list(results)
    start = len(titles) - len(logged)
    is_whole = len(rows) > 1 and all(len(row) == len(titles) for row in rows)
    if not is_whole or titles[start:] == logged or sorted(titles[start:]) != sorted(logged):
        return rows, []
    moved = [row[:start] + [row[start + logged.index(t)] for t in titles[start:]] for row in rows]
    before, after = (
        [0.0, *accumulate(_distance(a[start:], b[start:]) for a, b in pairwise(table))]
        for table in (rows, moved)
    )

    def length(at: int) -> float:
        """Of the curves, if the later rows begin here. There may be none."""
        if at == len(rows):
            return before[-1]
        joint = _distance(rows[at - 1][start:], moved[at][start:])
        return before[at - 1] + joint + after[-1] - after[at]

    # The results are as a rule some row's, which shows how that one is to be read.
    listed = [to_number(results[title]) for title in titles[start:]]
    as_titled, as_logged = (
        {at for at, row in enumerate(table) if list(map(to_number, row[start:])) == listed}
        for table in (rows, moved)
    )
    earliest, latest = (
        max(as_titled - as_logged, default=0),
        min(as_logged - as_titled, default=len(rows)),
    )
    lengths = {at: length(at) for at in range(earliest + 1, latest + 1)} or {len(rows): 0.0}
    shortest = min(lengths.values())
    usual_change = shortest / (len(rows) - 1)
    unsure = [at for at, own in lengths.items() if own - shortest <= usual_change / 2]
    first, last = min(unsure), max(unsure)
    note = (
        f"{last - first} row(s) around a resume left out, whose columns cannot be told apart; "
        "the run's state or event files would have them"
    )
    return rows[:first] + moved[last:], [note] * (last > first)


def _distance(one: Row, other: Row) -> float:
    pairs = ((to_number(a), to_number(b)) for a, b in zip(one, other, strict=True))
    gaps = (abs(a - b) / (abs(a) + abs(b)) for a, b in pairs if a and b)
    return sum(gap for gap in gaps if math.isfinite(gap))
