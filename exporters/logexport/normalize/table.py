"""Records to columns of numbers, a batch at a time, so that a log is never held as dicts."""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress, starmap
from operator import itemgetter
from typing import Any, NamedTuple

from logexport import limits
from logexport.normalize.values import Record, flatten, to_number
from logexport.redact import redact_forms

# For a key whose text is no plain number: the columns that it gives, and how.
Parsers = Mapping[str, Mapping[str, Callable[[Any], float | None]]]

Cells = tuple[str, "array[int]", Sequence[Any]]  # a key, its rows and its values
Numbers = tuple[str, "array[int]", "array[float]"]

_NO_NUMBER = (struct.error, OverflowError)
# Enough records to spread the cost of each column, few enough values to keep memory small.
_SHAPES_SAMPLED = 32
_BATCH_RECORDS = 256
_BATCH_VALUES = 200_000


class Column(NamedTuple):
    rows: array[int]  # the records that have a value; equal arrays are one object
    values: array[float]

    def has(self, row: int) -> bool:
        index = bisect_left(self.rows, row)
        return index < len(self.rows) and self.rows[index] == row

    def at(self, row: int) -> float:
        if not self.has(row):
            raise KeyError(row)
        return self.values[bisect_left(self.rows, row)]

    def by_row(self) -> dict[int, float]:
        return dict(zip(self.rows, self.values, strict=True))

    @staticmethod
    def of(by_row: Mapping[int, float]) -> Column:
        rows = sorted(by_row)
        return Column(array("I", rows), array("d", map(by_row.__getitem__, rows)))


class Table(NamedTuple):
    length: int
    columns: dict[str, Column]
    unusable: list[str]  # keys with values that are not numbers

    def of_rows(self, rows: Sequence[int]) -> Table:
        groups = select(self.columns, rows)
        columns = {key: Column(own, v) for own, group in groups for key, v in group.items()}
        return Table(len(rows), columns, self.unusable)


class Grid(NamedTuple):
    """Records with the same keys, as one list of their plain values. None is an empty cell."""

    keys: list[str]  # "" for a column to leave out
    cells: list[Any]

    def records(self) -> list[Record]:
        rows = zip(*[iter(self.cells)] * len(self.keys), strict=True)
        return [
            {k: v for k, v in zip(self.keys, row, strict=True) if k and v is not None}
            for row in rows
        ]


class _NestedValueError(Exception):
    """The batch must be flattened first."""


def tabulate(
    chunks: Iterable[Sequence[Any] | Grid], parsers: Parsers, start: Table | None = None
) -> Table:
    """`start` has the records before these, and is not changed."""
    length, earlier, known = start or (0, {}, [])
    columns = {key: Column(rows[:], values[:]) for key, (rows, values) in earlier.items()}
    unusable = set(known)
    for batch in _batches(chunks):
        try:
            pieces = list(_as_numbers(_by_key(batch, length), parsers, unusable))
        except _NestedValueError:
            flat = list(map(flatten, batch))
            pieces = list(_as_numbers(_by_key(flat, length), parsers, unusable))
        for key, rows, values in pieces:
            if key not in columns:
                columns[key] = Column(array("I"), array("d"))
            columns[key].rows.extend(rows)
            columns[key].values.extend(values)
        if len(columns) + len(unusable) > limits.METRICS + 1:  # the step is no metric
            raise limits.too_many_metrics()
        length += len(batch.cells) // len(batch.keys) if isinstance(batch, Grid) else len(batch)
    return table_of(length, columns, sorted(unusable))


def table_of(length: int, columns: dict[str, Column], unusable: Sequence[str] = ()) -> Table:
    """For a format that has its numbers in columns already."""
    return Table(length, _share_rows(columns), list(unusable))


def packed(typecode: str, numbers: Sequence[Any]) -> array[Any]:
    """`array(typecode, numbers)`, several times as fast."""
    return array(typecode, struct.Struct(f"{len(numbers)}{typecode}").pack(*numbers))


def pick[T](items: Sequence[T] | dict[int, T], positions: Sequence[int]) -> Sequence[T]:
    """`[items[p] for p in positions]`, at C speed."""
    if isinstance(positions, range) and positions.step == 1 and not isinstance(items, dict):
        return items[positions.start : positions.stop]
    if len(positions) > 1:
        picked: Sequence[T] = itemgetter(*positions)(items)
        return picked
    return [items[position] for position in positions]


def select(
    columns: dict[str, Column], rows: Sequence[int]
) -> Iterator[tuple[array[int], dict[str, array[float]]]]:
    """The given rows, renumbered from 0, in groups of columns that have the same rows."""
    if not rows:
        return
    leading = rows[-1] == len(rows) - 1 and (isinstance(rows, range) or _is_sorted(rows))
    position = {} if leading else {row: index for index, row in enumerate(rows)}
    low, high = (0, len(rows)) if leading else (min(rows), max(rows) + 1)
    for held, group in group_by_rows(columns):
        start, stop = bisect_left(held, low), bisect_left(held, high)
        if leading and stop == len(held):
            yield held, group
        elif leading and stop:
            yield held[:stop], {key: values[:stop] for key, values in group.items()}
        elif kept := sorted(
            (position[held[i]], i) for i in range(start, stop) if held[i] in position
        ):
            positions, indices = zip(*kept, strict=True)
            yield array("I", positions), pick_columns(group, indices)


def pick_columns(group: dict[str, array[float]], indices: Sequence[int]) -> dict[str, array[float]]:
    return {key: packed("d", pick(values, indices)) for key, values in group.items()}


def group_by_rows(
    columns: dict[str, Column],
) -> Iterable[tuple[array[int], dict[str, array[float]]]]:
    groups: dict[int, tuple[array[int], dict[str, array[float]]]] = {}
    for key in sorted(columns):
        rows, values = columns[key]
        groups.setdefault(id(rows), (rows, {}))[1][key] = values
    return groups.values()


def _is_sorted(rows: Sequence[int]) -> bool:
    return list(rows) == sorted(rows)


def _batches(chunks: Iterable[Sequence[Any] | Grid]) -> Iterator[Any]:
    batch: list[Record] = []
    values = 0
    for chunk in chunks:
        if isinstance(chunk, Grid):
            yield from filter(None, [batch, chunk])
            batch, values = [], 0
            continue
        # What is no record has no step, and is counted as such.
        records = [item if isinstance(item, dict) else {} for item in chunk]
        batch += records
        values += sum(map(len, records))
        if len(batch) >= _BATCH_RECORDS or values >= _BATCH_VALUES:
            yield batch
            batch, values = [], 0
    if batch:
        yield batch


def _as_numbers(
    all_cells: Iterable[Cells], parsers: Parsers, unusable: set[str]
) -> Iterator[Numbers]:
    for key, rows, values in all_cells:
        try:
            yield key, rows, values if isinstance(values, array) else packed("d", values)
        except _NO_NUMBER:
            if key not in parsers:
                yield from _convert(key, rows, values, unusable)
            for column, parse in parsers.get(key, {}).items():
                yield from _convert(column, rows, list(map(parse, values)), unusable)


def _by_key(batch: list[Record] | Grid, first_row: int) -> Iterator[Cells]:
    if isinstance(batch, Grid):
        return _columns_of(batch, first_row)
    shapes = set(map(tuple, sample := batch[:_SHAPES_SAMPLED]))
    has_few_shapes = len(shapes) <= max(1, len(sample) // 2)
    return (_shape_by_shape if has_few_shapes else _value_by_value)(batch, first_row)


def _columns_of(grid: Grid, first_row: int) -> Iterator[Cells]:
    width, has_gaps = len(grid.keys), None in grid.cells
    rows = array("I", range(first_row, first_row + len(grid.cells) // width))
    for at, key in enumerate(grid.keys):
        values = grid.cells[at::width]
        if key and not (has_gaps and None in values):
            yield key, rows, values
        elif key and any(is_filled := [value is not None for value in values]):
            yield key, array("I", compress(rows, is_filled)), list(compress(values, is_filled))


def _value_by_value(batch: list[Record], first_row: int) -> Iterator[Cells]:
    cells: dict[str, list[Any]] = defaultdict(list)  # rows and values in turn
    for row, record in enumerate(batch, first_row):
        for key, value in record.items():
            own = cells[key]
            own.append(row)
            own.append(value)
    if len(cells) > limits.METRICS + 1:
        raise limits.too_many_metrics()
    return ((key, packed("I", own[::2]), own[1::2]) for key, own in cells.items())


def _shape_by_shape(batch: list[Record], first_row: int) -> Iterator[Cells]:
    """Records with the same keys are handled as one, at C speed."""
    rows_by_shape: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for row, shape in enumerate(map(tuple, batch)):
        rows_by_shape[shape].append(row)
    shapes_by_key: dict[str, list[int]] = defaultdict(list)
    for number, shape in enumerate(rows_by_shape):
        for key in shape:
            shapes_by_key[key].append(number)
    if len(shapes_by_key) > limits.METRICS + 1:
        raise limits.too_many_metrics()
    keys_by_shapes: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for key, numbers in shapes_by_key.items():
        keys_by_shapes[tuple(numbers)].append(key)
    rows_of = list(rows_by_shape.values())
    for shapes, keys in keys_by_shapes.items():
        own = sorted(chain.from_iterable(pick(rows_of, shapes)))
        rows = array("I", [first_row + row for row in own])
        by_key = _transposed(pick(batch, own), keys, is_whole=len(rows_of) == 1)
        yield from ((key, rows, values) for key, values in zip(keys, by_key, strict=True))


def _transposed(records: Sequence[Record], keys: list[str], is_whole: bool) -> Iterable[Any]:
    """Each key's values. `is_whole` says that the records have only these keys, in this order."""
    if len(keys) == 1:
        return [[record[keys[0]] for record in records]]
    values_of: Callable[[Record], Any] = dict.values if is_whole else itemgetter(*keys)
    try:
        pack = struct.Struct(f"{len(keys)}d").pack
        numbers = array("d", b"".join(starmap(pack, map(values_of, records))))
    except _NO_NUMBER:
        return zip(*map(values_of, records), strict=True)
    return (numbers[at :: len(keys)] for at in range(len(keys)))


def _convert(
    key: str, rows: array[int], values: Sequence[Any], unusable: set[str]
) -> Iterator[Numbers]:
    with suppress(TypeError, ValueError):
        if "_" not in "".join(values):
            yield key, rows, packed("d", list(map(float, values)))
            return
    if any(isinstance(value, dict | list) for value in values):
        raise _NestedValueError
    kept = Column(array("I"), array("d"))
    for row, value in zip(rows, values, strict=True):
        if (number := to_number(value)) is not None:
            kept.rows.append(row)
            kept.values.append(number)
        elif value is not None:
            unusable.add(key)
    if kept.rows:
        yield key, kept.rows, kept.values


def _share_rows(columns: dict[str, Column]) -> dict[str, Column]:
    distinct: dict[bytes, array[int]] = {}
    shared: dict[str, Column] = {}
    for key in sorted(columns):
        rows, values = columns.pop(key)
        safe_key = redact_forms(key).encode(errors="replace").decode()
        while safe_key != key and (safe_key in shared or safe_key in columns):
            safe_key += "_"
        shared[safe_key] = Column(distinct.setdefault(rows.tobytes(), rows), values)
    return shared
