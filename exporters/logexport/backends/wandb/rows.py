"""History rows, encoded column by column. A test holds them equal to wandb's own messages."""

from __future__ import annotations

import heapq
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic_core import to_json

from logexport.backends import wire
from logexport.backends.protocol import Curves, Stored
from logexport.backends.wandb.declaration import X_AXIS
from logexport.errors import ExportError
from logexport.run import Series

_CHUNK_VALUES = 100_000
_LONGEST_NUMBER = 32
_VALUE_OPENINGS = [wire.opening(16, length) for length in range(_LONGEST_NUMBER)]
_LARGEST_ROW = 9_900_000  # W&B skips a longer one


class Row(NamedTuple):
    step: int
    time: float
    items: bytes


def rows_of(all_curves: list[Curves]) -> Iterator[Row]:
    """One row for each step, whichever curves it is on."""
    rows_a_chunk = _CHUNK_VALUES // max(1, sum(len(curves.columns) for curves in all_curves)) + 1
    parts = heapq.merge(*(_parts(curves, rows_a_chunk) for curves in all_curves))
    for step, same_step in groupby(parts, itemgetter(0)):
        _, times, items = zip(*same_step, strict=True)
        yield Row(step, times[-1], b"".join(items))


def count_rows(all_curves: list[Curves], last_taken: int) -> tuple[int, int]:
    """How many rows the curves make, and the last one's `_step`."""
    steps = sorted(set().union(*(curves.steps for curves in all_curves)))
    return len(steps), max([last_taken + len(steps), *steps[-1:]])


def numbered(rows: Iterable[Row], last_taken: int) -> Iterator[tuple[int, Row]]:
    """Gives each row its `_step`: its own step, or the next free number if that is uploaded."""
    late: deque[Row] = deque()
    for row in rows:
        while late and last_taken + 1 < row.step:
            last_taken += 1
            yield last_taken, late.popleft()
        if row.step <= last_taken:
            late.append(row)
        else:
            last_taken = row.step
            yield last_taken, row
    yield from enumerate(late, last_taken + 1)


def history_records(rows: Iterable[tuple[int, Row]], start: float) -> Iterator[bytes]:
    x_axis, step, timestamp, runtime = map(_openings, (X_AXIS, "_step", "_timestamp", "_runtime"))
    for number, row in rows:
        if len(row.items) > _LARGEST_ROW:
            raise ExportError(
                f"step {row.step} has more data than W&B takes in a row; use --exclude"
            )
        own = (row.step, number, round(row.time, 6), round(row.time - start, 6))
        a, b, c, d = to_json(own)[1:-1].split(b",")
        items = (
            row.items,
            x_axis[len(a)],
            a,
            step[len(b)],
            b,
            timestamp[len(c)],
            c,
            runtime[len(d)],
            d,
        )
        yield wire.nested(2, *items, wire.nested(2, wire.integer(1, number) if number else b""))


def series_of(rows: Iterable[dict[str, Any]], stored: Stored) -> dict[str, Series]:
    """The curves in rows that were read back, and the final values of the run's summary."""
    wanted = set(stored.mark.names.curves.values())
    series: dict[str, Series] = defaultdict(lambda: Series(array("q"), array("d")))
    for row in rows:
        if (step := row.get(X_AXIS)) is None:
            continue
        for name in wanted.intersection(row):
            if row[name] is not None:
                series[name].steps.append(int(step))
                series[name].values.append(float(row[name]))  # the server spells NaN as text
    finals = {name: Series(array("q", [0]), array("d", [v])) for name, v in stored.finals.items()}
    return {name: _by_step(*points) for name, points in series.items()} | finals


def _by_step(steps: array[int], values: array[float]) -> Series:
    order = sorted(range(len(steps)), key=steps.__getitem__)
    return Series(array("q", [steps[i] for i in order]), array("d", [values[i] for i in order]))


def _parts(curves: Curves, rows_a_chunk: int) -> Iterator[tuple[int, float, bytes]]:
    openings = list(map(_openings, curves.columns))
    for start in range(0, len(curves.steps), rows_a_chunk):
        chunk = slice(start, start + rows_a_chunk)
        cells: list[Iterable[bytes]] = []
        for opening, values in zip(openings, curves.columns.values(), strict=True):
            texts = to_json(values[chunk].tolist(), inf_nan_mode="constants")[1:-1].split(b",")
            cells += [[opening[len(text)] for text in texts], texts]
        items = map(b"".join, zip(*cells, strict=True))
        yield from zip(curves.steps[chunk], curves.times[chunk], items, strict=True)


def _openings(name: str) -> Sequence[bytes]:
    """For each length of a value's JSON, the bytes of its history item that come before it."""
    key = wire.text(1, name)
    return [
        wire.opening(1, len(key) + len(value) + length) + key + value
        for length, value in enumerate(_VALUE_OPENINGS)
    ]
