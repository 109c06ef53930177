"""Parts what a callback logged into trainings. Each call of `train()` announces its arguments.

It serves event files, and the runs in W&B's and MLflow's own folders.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from logexport.errors import SourceError
from logexport.formats.event_records import has_usable_dates
from logexport.model import EVALUATION, Identity, Settings, Trace
from logexport.normalize.keys import DATE, ENDING, STEP, is_evaluation
from logexport.normalize.records import normalize
from logexport.normalize.table import Column, Table
from logexport.normalize.values import to_number
from logexport.sources.layout import ARGUMENTS


class Launch(NamedTuple):
    date: float  # 0 if it is unknown
    settings: dict[str, Settings]  # by the name of the file that usually has them


class Part(NamedTuple):
    """A training with its resumes, or an evaluation that no training in the file follows."""

    rows: range
    launches: list[Launch]


def traces_of_launches(
    table: Table, launches: Mapping[int, Launch], opened: float | None, kind: str
) -> list[Trace]:
    """`launches` are by the row of the record that follows. `opened` is when logging began."""
    columns = dict(table.columns)
    steps = columns.pop("step", Column.of({}))
    if len(steps.rows) < table.length:
        raise SourceError("a record's step is no number")
    if not has_usable_dates(columns[DATE].values):
        del columns[DATE]
    table = table._replace(columns=columns | {STEP: steps})
    return [
        trace for part in _parts_of(table, launches) for trace in _traces(table, part, opened, kind)
    ]


def _traces(whole: Table, part: Part, opened: float | None, kind: str) -> list[Trace]:
    table = whole if len(part.rows) == whole.length else whole.of_rows(part.rows)
    settings = part.launches[-1].settings if part.launches else {}
    if not part.launches and _is_evaluation_job(table):
        table.columns[ENDING] = Column.of({0: 1.0})
    began = None
    if DATE in table.columns:
        dates = [table.columns[DATE].values[0], *(launch.date for launch in part.launches[:1])]
        began = min(filter(None, dates)) if part.rows.start else opened
    # It can stop anywhere, so no summary is assumed. A launch that logs a step again replaces it.
    traces = normalize(table, in_checkpoint=True, is_appended=len(part.launches) > 1)
    return [_described(trace, settings, began, kind) for trace in traces]


def _is_evaluation_job(table: Table) -> bool:
    """With no training before them, evaluations at one step are results and no curve."""
    has_trained = not all(is_evaluation(key) for key in table.columns if key.endswith("loss"))
    return not has_trained and len(set(table.columns[STEP].values)) == 1


def _described(
    trace: Trace, settings: dict[str, Settings], began: float | None, kind: str
) -> Trace:
    planned = to_number(settings.get(ARGUMENTS, {}).get("max_steps"))
    # The callback logs the summary of every training that ends, so one without it did not.
    progress = trace.progress._replace(
        planned_steps=planned if planned and planned > 0 else math.inf
    )
    return trace._replace(
        identity=Identity(kinds=frozenset({kind if trace.curves else EVALUATION})),
        progress=progress,
        timing=trace.timing._replace(began=began),
        settings=settings,
        first_records=(),
    )


def _parts_of(table: Table, announcements: Mapping[int, Launch]) -> list[Part]:
    steps = table.columns[STEP].values
    starts = sorted(row for row in announcements if row < table.length) or [0]
    trainings = _trainings(table, starts, announcements)
    # An evaluation at step 0 is the baseline of the training that follows it.
    cuts = [0, *(_before_step_0(steps, rows[0]) for rows in trainings[1:])]
    end = _before_step_0(steps, table.length) or table.length
    cuts += [end] if end > cuts[-1] and _has_only_evaluations(table, end) else [table.length]
    parts = [
        Part(range(start, stop), [announcements[row] for row in rows if row in announcements])
        for (start, stop), rows in zip(pairwise(cuts), trainings, strict=True)
    ]
    parts.append(Part(range(cuts[-1], table.length), []))
    if list(announcements) == [table.length]:  # only its baseline is logged so far
        parts[0].launches.append(announcements[table.length])
    return [part for part in parts if part.rows]


def _trainings(table: Table, starts: list[int], launches: Mapping[int, Launch]) -> list[list[int]]:
    """The rows at which each training's launches begin.

    A resume begins at a later step than its training did. So can another training of the same
    process, which is known by its subject, or by a first loss that no other can have preceded.
    """
    trainings: list[list[int]] = []
    first_step, subject = math.inf, None
    for start, stop in pairwise([*starts, table.length]):
        settings = launches[start].settings if start in launches else {}
        steps = _steps_of_first_losses(table, range(start, stop))
        step = steps[0] if steps else table.columns[STEP].values[start]
        is_from_step_0 = step <= _interval(steps, settings.get(ARGUMENTS, {}))
        if step <= first_step or is_from_step_0 or _subject(settings) != subject:
            trainings.append([])
            first_step, subject = step, _subject(settings)
        trainings[-1].append(start)
    return trainings


def _steps_of_first_losses(table: Table, rows: range) -> list[float]:
    losses = table.columns["loss"].rows if "loss" in table.columns else ()
    first = bisect_left(losses, rows.start)
    return [table.columns[STEP].values[row] for row in losses[first : first + 2] if row in rows]


def _interval(steps: list[float], arguments: Settings) -> float:
    """How many steps lie between two losses of a launch, or 0 if that is unknown."""
    if len(steps) == 2:
        return steps[1] - steps[0]
    is_by_steps = arguments.get("logging_strategy", "steps") == "steps"
    return (to_number(arguments.get("logging_steps")) or 0) if is_by_steps else 0


def _subject(settings: Mapping[str, Settings]) -> list[object]:
    """What a resume in the same log has in common with its training."""
    return [settings.get(ARGUMENTS, {}).get(key) for key in ("output_dir", "seed", "model_type")]


def _before_step_0(steps: Sequence[float], row: int) -> int:
    """The row from which all records before this one are at step 0."""
    while row > 0 and steps[row - 1] == 0:
        row -= 1
    return row


def _has_only_evaluations(table: Table, start: int) -> bool:
    later = [key for key, column in table.columns.items() if column.rows[-1] >= start]
    return all(is_evaluation(key) for key in later if key.endswith("loss"))
