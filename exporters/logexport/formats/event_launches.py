"""Parts an event file's records into trainings. Each call of `train()` writes its arguments."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from logexport import limits
from logexport.formats.event_records import Announcement
from logexport.normalize.keys import STEP, is_evaluation
from logexport.normalize.table import Table


class Part(NamedTuple):
    """A training with its resumes, or an evaluation that no training in the file follows."""

    rows: range
    launches: list[Announcement]


def parts_of(table: Table, announcements: Mapping[int, Announcement]) -> list[Part]:
    """`announcements` are the arguments in the file, by the row of the record that follows."""
    steps = table.columns[STEP].values
    starts = sorted(row for row in announcements if row < table.length) or [0]
    if len(starts) > limits.RUNS_IN_A_LOG:
        raise limits.too_many_runs()
    trainings = _trainings(starts, _first_steps(table, starts))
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


def _first_steps(table: Table, starts: list[int]) -> list[float]:
    """The step of each launch's first loss, or of its first record if it has no loss."""
    steps = table.columns[STEP].values
    losses = table.columns["loss"].rows if "loss" in table.columns else ()
    firsts = []
    for start, stop in pairwise([*starts, table.length]):
        at = bisect_left(losses, start)
        firsts.append(steps[losses[at] if at < len(losses) and losses[at] < stop else start])
    return firsts


def _trainings(starts: list[int], first_steps: list[float]) -> list[list[int]]:
    """The rows at which each training's launches begin. A resume begins at a later step."""
    trainings: list[list[int]] = []
    first_step = float("inf")
    for start, step in zip(starts, first_steps, strict=True):
        if step <= first_step:
            trainings.append([])
            first_step = step
        trainings[-1].append(start)
    return trainings


def _before_step_0(steps: Sequence[float], row: int) -> int:
    """The row from which all records before this one are at step 0."""
    while row > 0 and steps[row - 1] == 0:
        row -= 1
    return row


def _has_only_evaluations(table: Table, start: int) -> bool:
    later = [key for key, column in table.columns.items() if column.rows[-1] >= start]
    return all(is_evaluation(key) for key in later if key.endswith("loss"))
