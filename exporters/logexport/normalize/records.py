"""A table of records to traces: curves, final values, progress and times."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from operator import lt

from logexport.errors import NoMetricsError
from logexport.model import INTERIM, Aside, FirstRecord, Progress, Series, Timing, Trace, listing
from logexport.normalize.aliases import find_aliases
from logexport.normalize.clock import read_clock
from logexport.normalize.datasets import qualify
from logexport.normalize.keys import DATE, PLANNED, STAMPS
from logexport.normalize.repeats import Group, Record, spread_repeats, with_suffixes
from logexport.normalize.steps import Branch, read_steps, split_branches, split_endings
from logexport.normalize.table import Column, Table, packed, pick, select

# A count of tokens is no result, but TRL's is kept among the final values of an evaluation.
_NEVER_FINAL = STAMPS - {"num_tokens"}


def normalize(
    table: Table, in_checkpoint: bool, is_appended: bool = False, is_saved: bool = False
) -> list[Trace]:
    """The trainings in one log: one, unless training started again from the first step.

    The table has a `STEP` column. `is_appended` says that every launch adds to this log, and
    `is_saved` that one launch held all of it.
    """
    steps, notes = read_steps(table.columns, table.length)
    columns, named_as = qualify(table.columns)
    metrics = {key: column for key, column in columns.items() if not key.startswith("\0")}
    aliases = find_aliases(metrics, named_as)
    if table.unusable:
        notes.append(Aside(f"values that are not numbers left out: {listing(table.unusable)}"))
    traces = [
        trace._replace(named_as=named_as, aliases=aliases, notes=(*notes, *trace.notes))
        for branch in split_branches(columns, steps, is_appended, is_saved)
        if (trace := _trace(columns, metrics, steps, branch, in_checkpoint))
    ]
    if not traces:
        raise NoMetricsError("the log has no metrics, only steps and progress fields")
    return traces


def _trace(
    columns: dict[str, Column],
    metrics: dict[str, Column],
    steps: list[int],
    branch: Branch,
    in_checkpoint: bool,
) -> Trace | None:
    rows, last_step = branch.rows, steps[branch.rows[-1]]
    curve_rows, endings = split_endings(columns, steps, rows, in_checkpoint)
    curve_steps = pick(steps, curve_rows)
    groups = list(select(metrics, curve_rows))
    if not all(map(lt, curve_steps, islice(curve_steps, 1, None))):
        groups = spread_repeats(groups, curve_steps)
    curves = _series(groups, curve_steps)
    ended = last_step in endings
    final_records = _final_records(metrics, endings.pop(last_step, []))
    curves |= _interim(metrics, endings)
    if not curves and not final_records:
        return None

    if groups:
        first = min(positions[0] for positions, _ in groups)
        opening = {k: v[0] for at, group in groups if at[0] == first for k, v in group.items()}
        first_record = FirstRecord("", curve_steps[first], opening)
    else:
        first_record = FirstRecord("", last_step, final_records[0] if final_records else {})
    timing = Timing(readings=read_clock(columns, steps, rows))
    if DATE in columns and len(dates := columns[DATE].values) == len(steps):
        timing = timing._replace(
            dates=_dates(groups, curves, pick(dates, curve_rows)),
            ended=dates[rows[-1] if isinstance(rows, range) else max(rows)],
        )
    return Trace(
        curves=curves,
        finals={key: value for record in final_records for key, value in record.items()},
        progress=Progress(last_step, _planned(columns, rows), ended, resumes=branch.resumes),
        timing=timing,
        first_records=(first_record,),
        notes=(_went_back(branch),) if branch.abandoned else (),
    )


def _went_back(branch: Branch) -> str:
    return Aside(
        f"training went back to step {branch.resumes[0] + 1}; the later branch is kept "
        f"in place of the abandoned records ({branch.abandoned:,})"
    )


def _planned(columns: dict[str, Column], rows: Sequence[int]) -> float | None:
    """As of the run's last record that says."""
    totals = columns.get(PLANNED)
    if totals is None or not (count := bisect_left(totals.rows, rows[-1] + 1)):
        return None
    return totals.values[count - 1] if totals.values[count - 1] > 0 else None


def _series(groups: list[Group], steps: Sequence[int]) -> dict[str, Series]:
    ordered = []
    for positions, columns in groups:
        own = packed("q", steps if len(positions) == len(steps) else pick(steps, positions))
        ordered += [(positions[0], key, Series(own, values)) for key, values in columns.items()]
    return {key: series for _, key, series in sorted(ordered, key=lambda entry: entry[:2])}


def _dates(
    groups: list[Group], curves: dict[str, Series], dates: Sequence[float]
) -> dict[str, Series]:
    by_key: dict[str, Series] = {}
    for positions, columns in groups:
        picked = dates if len(positions) == len(dates) else pick(dates, positions)
        own = Series(curves[next(iter(columns))].steps, array("d", picked))
        by_key |= dict.fromkeys(columns, own)
    return by_key


def _interim(metrics: dict[str, Column], endings: dict[int, Sequence[int]]) -> dict[str, Series]:
    """The summaries that training went past, and the evaluations after them."""
    curves: dict[str, Series] = defaultdict(lambda: Series(array("q"), array("d")))
    for step in sorted(endings):
        for record in _final_records(metrics, endings[step]):
            for key, value in record.items():
                curves[INTERIM + key].steps.append(step)
                curves[INTERIM + key].values.append(value)
    return curves


def _final_records(metrics: dict[str, Column], rows: Sequence[int]) -> list[Record]:
    """The records at an end of training, with a suffix on what they log again."""
    results = {key: column for key, column in metrics.items() if key not in _NEVER_FINAL}
    records: dict[int, Record] = defaultdict(dict)
    for positions, group in select(results, rows):
        for key, values in group.items():
            for position, value in zip(positions, values, strict=True):
                records[position][key] = value
    in_order = (dict(sorted(records[position].items())) for position in sorted(records))
    return [record for record in with_suffixes(in_order, results.keys()) if record]
