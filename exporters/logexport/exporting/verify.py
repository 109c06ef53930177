"""Holds a run's points against those that a destination gives back."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterator, Mapping

from logexport.backends.dialect import Dialect
from logexport.backends.protocol import Curves, Points, Stored
from logexport.errors import ExportError
from logexport.model import NO_POINTS, Series, Trace, listing, same_number
from logexport.normalize.keys import is_epoch, is_timing
from logexport.normalize.rounding import alike, first_unlike

_NOTHING = Points(*NO_POINTS)
# The first byte of a double from about 1e-34 to 1e34, which every tracker holds.
_ORDINARY_HIGH_BYTES = bytes([*range(0x39, 0x47), *range(0xB9, 0xC7)])


def verify(
    trace: Trace, stored: Stored, held: Mapping[str, Points], dialect: Dialect, is_exact: bool
) -> None:
    """`is_exact` says that every point was sent from this very history, and none from a copy."""
    if problem := next(_problems(trace, stored, held, dialect, is_exact), None):
        raise ExportError(f"verification failed: {problem}; export it again with --replace")


def _problems(
    trace: Trace, stored: Stored, held: Mapping[str, Points], dialect: Dialect, is_exact: bool
) -> Iterator[str]:
    names = stored.mark.names
    for name, expected, key in _named(trace.curves, names.curves):
        there = Series(*held.get(name, _NOTHING)[:2])
        # Other traces round otherwise, and have timings and epochs of their own.
        compares = is_exact or not (is_timing(key) or is_epoch(key))
        yield from _problems_of_curve(
            name, expected, there, dialect if is_exact else None, compares
        )
    count = sum(len(held.get(name, _NOTHING).steps) for name in names.curves.values())
    if stored.complete and count != stored.mark.exported_points:
        yield f"the run holds {count:,} points where {stored.mark.exported_points:,} were exported"
    yield from _problems_of_finals(trace, names.finals, held)


def _problems_of_finals(
    trace: Trace, names: Mapping[str, str], held: Mapping[str, Points]
) -> Iterator[str]:
    for name, value, _ in _named(trace.finals, names):
        values = held.get(name, _NOTHING).values
        if not values or not alike(values[-1], value):
            yield f"the final value {name} is missing or differs from the source"


def _named[T](by_key: Mapping[str, T], names: Mapping[str, str]) -> Iterator[tuple[str, T, str]]:
    return ((names[key], value, key) for key, value in by_key.items() if names.get(key))


def _problems_of_curve(
    name: str, expected: Series, there: Series, exact_in: Dialect | None, compares_values: bool
) -> Iterator[str]:
    """With `exact_in`, each value must be just what that tracker makes of it."""
    count = min(len(expected.steps), len(there.steps))
    own, arrived = expected.first(count), there.first(count)
    differences = [_first_unequal(own.steps, arrived.steps)]
    if exact_in:
        differences.append(_first_unequal(exact_in.stored_values(own.values), arrived.values))
    elif compares_values:
        differences.append(first_unlike(own.values, arrived.values))
    if (at := min((at for at in differences if at is not None), default=None)) is not None:
        yield f"{name} differs from the source at step {min(own.steps[at], arrived.steps[at])}"
    if count < len(expected.steps):
        yield f"{name} lacks its point at step {expected.steps[count]}"


def _first_unequal(one: array[int] | array[float], other: array[int] | array[float]) -> int | None:
    pairs = () if one == other else zip(one, other, strict=True)
    return next((at for at, pair in enumerate(pairs) if not same_number(*pair)), None)


def clamping_notes(all_curves: list[Curves], dialect: Dialect) -> list[str]:
    clamped = [
        name
        for curves in all_curves
        for name, values in curves.columns.items()
        if _has_extremes(values) and not all(map(_is_close, values, dialect.stored_values(values)))
    ]
    if not clamped:
        return []
    return [
        f"values beyond the tracker's range were clamped: {listing(clamped)}; "
        "the true ones are only in the log, so keep it"
    ]


def _has_extremes(values: array[float]) -> bool:
    unusual = values.tobytes()[7::8].translate(None, _ORDINARY_HIGH_BYTES)
    return bool(unusual) and len(unusual) > values.count(0.0)


def _is_close(value: float, stored: float) -> bool:
    return same_number(value, stored) or math.isclose(value, stored, rel_tol=1e-6)
