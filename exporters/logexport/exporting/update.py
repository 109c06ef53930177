"""Works out what a destination lacks of a run, under which names and at which times."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from logexport.backends.mark import Mark
from logexport.backends.protocol import Curves, Stored, Update
from logexport.exporting import compare
from logexport.loading.runs import Found, own_names
from logexport.normalize.names import Dialect, Names, Namespace
from logexport.normalize.params import cut_long_values, flatten_params, scrub
from logexport.normalize.table import pick
from logexport.normalize.values import to_number
from logexport.options import Options
from logexport.run import Param, Run, Series

_TICK = 0.002  # MLflow keeps milliseconds, and takes the later of two values at a step


class Times(NamedTuple):
    clock: str
    start: float
    origin: float
    floor: float
    end: float


def plan_new(
    found: Found,
    names: Names,
    options: Options,
    dialect: Dialect,
    name: str,
    replaces: list[Stored],
) -> Update:
    run = found.run
    times = _fresh_times(run, options)
    mark = _mark(found, names, options, times)._replace(
        name=name, replaces=[[old.mark.key, old.id] for old in replaces]
    )
    params, tags = _settings(run, options, dialect, None, may_change=True)
    curves = _missing_curves(run, names, times)
    finals = compare.exported_finals(run, names)
    return Update(
        name,
        mark,
        None,
        replaces,
        curves,
        finals,
        run.last_step,
        params,
        tags,
        _facts(run, mark, options),
        _latest(run, names),
    )


def plan_extension(
    found: Found,
    names: Names,
    options: Options,
    dialect: Dialect,
    earlier: Stored,
    held: dict[str, Series] | None,
) -> Update | None:
    """None if there is nothing to add. `held` has the points of an export that was cut short."""
    run, old = found.run, earlier.mark
    # Without its arguments, a run has only the header's view of them, as in a copy of its state.
    may_change = bool(run.arguments) or not old.arguments
    params, tags = _settings(run, options, dialect, earlier, may_change)
    finals = {
        name: value
        for name, value in compare.exported_finals(run, names).items()
        if name not in earlier.finals or not dialect.stores_alike(value, earlier.finals[name])
    }
    grows = run.history.digest != old.digest
    moves_on = grows or bool(finals) or not earlier.complete
    if not (moves_on or params or tags):
        return None

    times = _later_times(run, options, earlier, grows) if moves_on else _times_of(old)
    mark = _mark(found, names, options, times)._replace(
        name=old.name,
        own_name=old.own_name,
        natural_own_name=old.natural_own_name,
        run_name=old.run_name,
        arguments=old.arguments | run.arguments,
        replaces=old.replaces,
    )
    if not grows and (old.training == "finished" or run.training == "unknown"):
        mark = mark._replace(training=old.training)
    first_record = run.history.records_holding(old.points)
    curves = (
        _missing_curves(run, names, times, first_record, held) if grows or held is not None else []
    )
    facts, latest = (_facts(run, mark, options), _latest(run, names)) if moves_on else ({}, {})
    return Update(
        earlier.name, mark, earlier, [], curves, finals, run.last_step, params, tags, facts, latest
    )


def plan_labels(run: Run, options: Options, dialect: Dialect, further: Stored) -> Update | None:
    """For a destination that is ahead of the source, only new params and tags can be added."""
    params, tags = _settings(run, options, dialect, further, may_change=False)
    if not further.complete or not (params or tags):
        return None
    return Update(
        further.name, further.mark, further, [], [], {}, run.last_step, params, tags, {}, {}
    )


def count_points(run: Run, names: Names) -> int:
    return sum(len(series.steps) for series in compare.exported_series(run, names).values())


def _mark(found: Found, names: Names, options: Options, times: Times) -> Mark:
    run = found.run
    own, natural = own_names(found)
    return Mark(
        key=run.history.key,
        digest=run.history.digest,
        points=run.history.points,
        exported_points=count_points(run, names),
        name=run.name,
        own_name=own,
        natural_own_name=natural,
        run_name=options.run_name,
        naming=options.naming_digest,
        arguments=run.arguments,
        training=run.training,
        replaces=[],
        names=names,
        **times._asdict(),
    )


def _facts(run: Run, mark: Mark, options: Options) -> dict[str, Param]:
    facts = {key: value for key, value in run.facts.items() if key not in options.tags}
    return {**facts, "logexport.clock": mark.clock, "logexport.training": mark.training}


def _latest(run: Run, names: Names) -> dict[str, tuple[int, float]]:
    series = compare.exported_series(run, names)
    return {name: (steps[-1], values[-1]) for name, (steps, values) in series.items()}


def _fresh_times(run: Run, options: Options) -> Times:
    start = options.start_time
    if start is None:
        start = max(0.0, run.modified - run.clock.duration)
    start = round(start, 3)
    return Times(run.clock.kind, start, start, start, start + run.clock.duration)


def _times_of(mark: Mark) -> Times:
    return Times(mark.clock, mark.start, mark.origin, mark.floor, mark.end)


def _later_times(run: Run, options: Options, earlier: Stored, grows: bool) -> Times:
    old = earlier.mark
    # An estimate changes as the run grows. A measured time does not.
    clock_holds = run.clock.kind == old.clock and (old.clock == "measured" or not grows)
    origin = old.origin if clock_holds else _fresh_times(run, options).origin
    # A point that is sent again must have the time that it had, or MLflow keeps both.
    floor = old.floor if clock_holds and not earlier.complete else old.end
    end = max(origin + run.clock.duration, old.end + _TICK)
    keeps_points = not grows and earlier.complete
    return Times(old.clock if keeps_points else run.clock.kind, old.start, origin, floor, end)


def _missing_curves(
    run: Run,
    names: Names,
    times: Times,
    first_record: int = 0,
    held: dict[str, Series] | None = None,
) -> list[Curves]:
    origin, elapsed = times.origin, run.clock.elapsed
    held_back = bisect_left(elapsed, times.floor - origin)
    record_times = [times.floor] * held_back + [origin + seconds for seconds in elapsed[held_back:]]
    missing = []
    for block in run.curves:
        by_start: dict[int, dict[str, array[float]]] = defaultdict(dict)
        for key, values in block.columns.items():
            if not (name := names.curves[key]):
                continue
            if held is None:
                start = bisect_left(block.records, first_record)
            else:  # every exporter sends a metric's points in order, so what arrived is a prefix
                start = bisect_right(
                    block.steps, max(held.get(name, compare.NO_POINTS).steps, default=-1)
                )
            if start < len(values):
                by_start[start][name] = values[start:] if start else values
        for start, columns in by_start.items():
            point_times = array("d", pick(record_times, block.records[start:]))
            missing.append(Curves(block.steps[start:], point_times, columns))
    return missing


def _settings(
    run: Run, options: Options, dialect: Dialect, earlier: Stored | None, may_change: bool
) -> tuple[dict[str, Param], dict[str, str]]:
    """The params and tags that the destination lacks. A changed param becomes a tag."""
    given, tags = scrub([options.params, options.tags])
    given = flatten_params(given)
    params = run.params | given
    cut_long_values(params)
    held_params, held_tags = (earlier.params, earlier.tags) if earlier else ({}, {})
    new_params = {}
    for key, legal_key in _legal_keys(params, dialect).items():
        if legal_key not in held_params:
            new_params[legal_key] = params[key]
        elif (may_change or key in given) and not _same_param(params[key], held_params[legal_key]):
            tags[f"changed.{legal_key}"] = str(params[key])
    tags = {legal_key: tags[key] for key, legal_key in _legal_keys(tags, dialect).items()}
    return new_params, {key: value for key, value in tags.items() if held_tags.get(key) != value}


def _legal_keys(settings: Mapping[str, object], dialect: Dialect) -> dict[str, str]:
    space = Namespace(dialect._replace(legal_name=dialect.legal_param or dialect.legal_name))
    legal = {key: space.legal(key) for key in settings}
    return {key: space.claim(legal[key]) for key in sorted(legal, key=lambda k: (legal[k] != k, k))}


def _same_param(one: Param, other: Param) -> bool:
    """MLflow gives every param back as text, and W&B gives 1 for 1.0."""
    number = to_number("", one)
    return str(one) == str(other) or (number is not None and number == to_number("", other))
