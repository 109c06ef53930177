"""The Trainer's table of progress, as a notebook shows it and a model card repeats it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from operator import lt
from types import NoneType
from typing import Any, NamedTuple

from logexport.errors import NoRunError, UnknownStepsError
from logexport.formats.content import Intervals
from logexport.formats.histories import history_table, traces_of_table
from logexport.formats.json_text import json_cells, json_grid
from logexport.formats.python_text import parse_python
from logexport.formats.titles import NO_VALUE, Headings
from logexport.model import CARD, Settings, StepKind, Trace
from logexport.normalize.epoch_rows import Anchor, steps_of_epochs
from logexport.normalize.keys import ENDING
from logexport.normalize.printed import DEFAULT_INTERVAL
from logexport.normalize.table import Column, Grid, Table
from logexport.normalize.values import to_number
from logexport.sources import layout

LABEL = (
    r"\[ *(\d{1,15})/ *(\d{1,15}) +([\d: ]*)(<[^\]]{0,200}?|&lt;[^\]]{0,200}?)?"
    r", Epoch ([\d.]{1,20})/(\d{1,20})\]"
)


class Label(NamedTuple):
    """What stands beside the bar: `[40/60 00:07 < 00:03, 5.1 it/s, Epoch 1.95/3]`."""

    step: int
    planned: int
    seconds: int
    epoch: float
    epochs: int
    has_ended: bool

    @staticmethod
    def find(text: str) -> Label | None:
        if not (match := re.search(LABEL, text)) or (epoch := to_number(match[5])) is None:
            return None
        parts = re.findall(r"\d+", match[3])[-3:]
        seconds = sum(int(part[:9]) * 60**power for power, part in enumerate(reversed(parts)))
        shown, planned, epochs = int(match[1]), int(match[2]), int(match[6])
        # While training runs, the bar is a step ahead, and can even pass its end.
        value = re.search(r"value=.(\d{1,15})", text[: match.start()])
        count = max(shown, int(value[1])) if value else shown
        ends_an_epoch = count * epochs == epoch * planned
        has_ended = "." not in match[5] and (ends_an_epoch or (count == planned and not match[4]))
        return Label(count - (not has_ended), planned, seconds, epoch, epochs, has_ended)


class Surroundings(NamedTuple):
    """What else is known of a table's training."""

    label: Label | None = None
    ending: Sequence[dict[str, Any]] = ()  # the summary with its step, and evaluations after it
    stated: Settings | None = None  # the arguments that were written out
    has_defaults: bool = False  # any other argument has its default
    given: Intervals = Intervals()


def read_table(kind: str, titles: list[str], rows: list[list[str]], around: Surroundings) -> Trace:
    headings = Headings(titles, is_card=kind == CARD)
    keys = headings.keys
    if (grid := json_grid(keys, rows)) and _has_rising_steps(grid):  # as long tables have
        return _trace(kind, headings, grid, "logged", around)
    records = [
        json_cells(keys, row) or dict(zip(keys, map(_cell, row), strict=False)) for row in rows
    ]
    return table_trace(kind, headings, records, around)


def table_trace(
    kind: str, headings: Headings, records: list[dict[str, Any]], around: Surroundings
) -> Trace:
    steps_kind: StepKind = "logged"
    is_by_epochs = "step" not in headings.keys
    if is_by_epochs and (
        records := [r for r in records if set(map(type, r.values())) - {NoneType}]
    ):
        steps, steps_kind = _steps_by_epoch(records, around)
        records = [{**record, "step": step} for record, step in zip(records, steps, strict=True)]
    records = [record for record in records if to_number(record.get("step")) is not None]
    order = [float(record["step"]) for record in records]
    if any(later <= earlier for earlier, later in pairwise(order)) and kind != "notebook":
        raise UnknownStepsError("the table's steps do not rise, so they are not the Trainer's")
    if not records and not around.ending:
        raise NoRunError("the table has no rows; see logging_steps, which is 500 unless it is set")
    return _trace(kind, headings, records, steps_kind, around)


def _has_rising_steps(grid: Grid) -> bool:
    keys = grid.keys
    if "step" not in keys or len({*keys}) < len(keys):
        return False
    steps = grid.cells[keys.index("step") :: len(keys)]
    return set(map(type, steps)) == {int} and all(map(lt, steps, steps[1:]))


def _trace(
    kind: str,
    headings: Headings,
    rows: list[dict[str, Any]] | Grid,
    steps_kind: StepKind,
    around: Surroundings,
) -> Trace:
    label, stated = around.label, around.stated or {}
    table = history_table([rows, around.ending])
    _mark_stale(headings, table, around, steps_kind)
    table.columns[ENDING] = Column.of(
        {table.length - len(around.ending): 1} if around.ending else {}
    )
    header = {"max_steps": label.planned, "num_train_epochs": label.epochs} if label else {}
    header |= {"global_step": label.step} if label and label.has_ended else {}
    trace = headings.described(traces_of_table(table, kind, header, is_saved=False)[-1])
    progress = trace.progress._replace(
        ended=trace.progress.ended or bool(label and label.has_ended), steps=steps_kind
    )
    return trace._replace(
        progress=progress,
        timing=trace.timing._replace(duration=label.seconds if label else None),
        settings={layout.STATED: stated} if stated else {},
        first_records=(),
    )


def _cell(text: str) -> Any:
    text = text.strip()
    if not text or text.lower() in NO_VALUE:
        return None
    return parse_python(text) or text if text[0] in "[{" or text[-1] == ")" else text


def _mark_stale(headings: Headings, table: Table, around: Surroundings, steps: StepKind) -> None:
    stated = around.stated or {}
    strategy = stated.get("logging_strategy", "steps" if around.has_defaults else None)
    interval = stated.get("logging_steps", DEFAULT_INTERVAL if around.has_defaults else None)
    is_whole = strategy == "steps" and isinstance(interval, int) and interval >= 1
    is_current = strategy == "epoch" and steps != "logged"
    interval = interval if is_whole else around.given.logging
    headings.mark_stale_losses(table, None if steps == "estimated" else interval, is_current)


def _steps_by_epoch(
    records: list[dict[str, Any]], around: Surroundings
) -> tuple[list[int], StepKind]:
    label, stated = around.label, around.stated or {}
    numbers = [to_number(record.pop("epoch", None)) for record in records]
    epochs = [int(n) for n in numbers if n is not None and 0 <= n < 1e9]
    length = around.given.evaluation
    if not label and length and epochs == list(range(1, len(records) + 1)):
        return [epoch * length for epoch in epochs], "derived"
    if not label or len(epochs) < len(records):
        raise UnknownStepsError(
            "a table by epochs has no steps without the label beside its bar, "
            "such as [300/300 00:42, Epoch 3/3]; or give an epoch's steps with --eval-steps"
        )
    summary = around.ending[0] if around.ending else {}
    last_epoch = to_number(summary.get("epoch"))
    # The last row of a training that has ended has the number in the bar's label.
    has_ended = (label.has_ended or bool(summary)) and epochs[-1] >= int(label.epoch)
    anchor = Anchor(
        step=int(summary.get("step", label.step)),
        epoch=label.epoch if last_epoch is None else last_epoch,
        is_cut=last_epoch is None and label.has_ended,
        has_ended=has_ended,
        given_length=length,
        planned_steps=label.planned,
        planned_epochs=label.epochs,
        is_planned_by_epochs=stated.get("num_train_epochs", 3) == label.epochs
        and around.has_defaults
        and not _is_positive(stated.get("max_steps", -1)),
        accumulates=not around.has_defaults or stated.get("gradient_accumulation_steps", 1) != 1,
    )
    on_start = stated.get("eval_on_start", False if around.has_defaults else None)
    steps, is_exact = steps_of_epochs(epochs, anchor, records[0].get("loss") is None and on_start)
    return steps, "derived" if is_exact else "estimated"


def _is_positive(value: object) -> bool:
    return not isinstance(value, int | float) or value > 0
