"""Which records make up a run, at which steps, and which of them came after training."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from logexport import limits
from logexport.errors import SourceError
from logexport.normalize import llama_factory
from logexport.normalize.fields import STEP_FIELDS
from logexport.normalize.table import Column, group_by_rows

NO_STEP = -1
_LARGEST_STEP = 2**53
_EVALUATION_PREFIXES = ("eval_", "eval/", "test_", "test/")


class Branch(NamedTuple):
    """One run's records, as rows of the table in the order of their steps."""

    rows: Sequence[int]
    notes: list[str]


class Parts(NamedTuple):
    curve_rows: Sequence[int]
    final_rows: Sequence[int]
    notes: list[str]


def read_steps(columns: dict[str, Column], length: int) -> tuple[str, list[int], list[str]]:
    """The field that counts steps, each record's step, and notes."""
    fields = [field for field in STEP_FIELDS if field in columns]
    if not fields:
        raise SourceError("no record has a step, so this is not a Trainer's log_history")
    field = "step" if "step" in columns else max(fields, key=lambda f: len(columns[f].rows))
    notes = []
    if "episode" in columns and not any(columns[field].values):
        field = "episode"
        notes.append("every record has step 0, so 'episode' is used as the step")
    rows, values = columns[field]
    steps = [int(v) if 0 <= v <= _LARGEST_STEP and v.is_integer() else NO_STEP for v in values]
    if len(rows) < length:
        by_row = dict(zip(rows, steps, strict=True))
        steps = [by_row.get(row, NO_STEP) for row in range(length)]
    for row in llama_factory.prediction_rows(columns) if llama_factory.wrote(columns) else ():
        steps[row] = NO_STEP
    skipped = steps.count(NO_STEP)
    if skipped == length:
        raise SourceError(f"no record has a step: '{field}' is never a whole number from 0 up")
    if skipped:
        notes.append(f"{skipped:,} record(s) with no usable step skipped")
    return field, steps, notes


def split_branches(columns: dict[str, Column], steps: list[int]) -> list[Branch]:
    """The runs in a log, each without the steps that a resume abandoned."""
    if steps == sorted(steps) and steps[0] != NO_STEP:
        return [Branch(range(len(steps)), [])]
    training = _training_rows(columns, len(steps))
    trained = [steps[row] for row in sorted(training) if steps[row] != NO_STEP]
    if len(set(trained)) > 2 and trained == sorted(trained, reverse=True):
        raise SourceError("the records are sorted by falling step; save them in the order logged")
    branches = []
    for rows in _split_at_restarts(steps, training):
        branches.append(_drop_abandoned(rows, steps, training))
        if len(branches) > limits.RUNS_IN_A_LOG:
            raise SourceError(
                f"the steps start again more often than the limit of {limits.RUNS_IN_A_LOG:,} runs"
            )
    return branches


def split_summary(
    columns: dict[str, Column], steps: list[int], rows: Sequence[int], in_checkpoint: bool
) -> Parts:
    """Parts a run's records into curves and what was logged at or after the end of training."""
    last_step = steps[rows[-1]]
    first_at_step: dict[int, int] = {}
    for row in _summary_rows(columns, steps, rows, in_checkpoint):
        first_at_step.setdefault(steps[row], row)
    final_rows: Sequence[int] = []
    notes = []
    for step in sorted(first_at_step, reverse=True):
        start = bisect_left(rows, (step, first_at_step[step]), key=lambda row: (steps[row], row))
        stop = bisect_right(rows, step, key=steps.__getitem__)
        if step == last_step:
            rows, final_rows = rows[:start], rows[start:]
        else:
            rows = rows if isinstance(rows, list) else list(rows)
            del rows[start:stop]
            notes.append(f"end-of-run values at step {step} left out, since training went on")
    return Parts(rows, final_rows, notes)


def _training_rows(columns: dict[str, Column], length: int) -> set[int]:
    if "loss" in columns:
        return set(columns["loss"].rows)
    training = set(range(length))
    for rows, group in group_by_rows(columns):
        if any(key.startswith(_EVALUATION_PREFIXES) or key == "total_flos" for key in group):
            training.difference_update(rows)
    return training


def _split_at_restarts(steps: list[int], training: set[int]) -> Iterator[list[int]]:
    rows: list[int] = []
    first_step = latest = NO_STEP
    after_training = 0
    for row, step in enumerate(steps):
        if step == NO_STEP:
            continue
        if row in training:
            if step < latest and step <= first_step:
                # An evaluation on start belongs to the run that follows it.
                cut = len(rows)
                while cut > after_training and steps[rows[cut - 1]] <= step:
                    cut -= 1
                yield rows[:cut]
                rows, first_step = rows[cut:], NO_STEP
            first_step = step if first_step == NO_STEP else first_step
            latest, after_training = step, len(rows) + 1
        rows.append(row)
    yield rows


def _drop_abandoned(rows: list[int], steps: list[int], training: set[int]) -> Branch:
    trained = [row for row in rows if row in training]
    resumes = {row for before, row in pairwise(trained) if steps[row] < steps[before]}
    kept, ceiling = [], _LARGEST_STEP + 1
    for row in reversed(rows):
        if steps[row] < ceiling:
            kept.append(row)
        if row in resumes:
            ceiling = min(ceiling, steps[row])
    kept.reverse()
    notes = []
    if resumes:
        notes.append(
            f"training went back to step {ceiling}; the later branch is kept "
            f"in place of {len(rows) - len(kept):,} abandoned record(s)"
        )
    return Branch(sorted(kept, key=steps.__getitem__), notes)


def _summary_rows(
    columns: dict[str, Column], steps: list[int], rows: Sequence[int], in_checkpoint: bool
) -> list[int]:
    if llama_factory.wrote(columns):
        return llama_factory.end_rows(columns, steps, rows)
    members = rows if isinstance(rows, range) else set(rows)
    low, high = (rows[0], rows[-1]) if isinstance(rows, range) else (min(rows), max(rows))

    def rows_with(key: str) -> list[int]:
        held = columns[key].rows if key in columns else ()
        nearby = held[bisect_left(held, low) : bisect_right(held, high)]
        return [row for row in nearby if row in members]

    timed = rows_with("train_runtime")
    if summaries := sorted(set(rows_with("total_flos")).intersection(timed)):
        return summaries
    if in_checkpoint or len(timed) != 1 or steps[timed[0]] < steps[rows[-1]]:
        return []
    return [] if "loss" in columns and columns["loss"].has(timed[0]) else timed
