"""What `inspect` shows of several runs: a table for each kind of training, or CSV."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from logexport.cli.layout import print_notes, print_table, print_wrapped, screen_width, width_of
from logexport.cli.output import echo
from logexport.cli.report import counted
from logexport.comparison import OWN_COLUMNS, Row, compared_fields, differing_params, result_columns
from logexport.merging.fields import SHORT_NAMES
from logexport.model import listing
from logexport.normalize.headline import KINDS, OTHER
from logexport.normalize.keys import BEST, is_evaluation
from logexport.redact import printable

_LONGEST_CELL = 28
_SHORTEST_NAME = 16
_WORDY = ("Training", "Evaluation")
# A spreadsheet would take these for a formula, a number, a date or a truth value.
_NOT_TEXT = r"(?i)\s*(?:[=+\-@']|[\d.][\d\s.,:/%e+-]*$|(?:true|false)$)"

Columns = dict[str, list[str]]  # the cells, by heading


def show_runs(
    runs: list[dict[str, Any]], rows: list[Row], wanted: list[str], all_params: bool
) -> None:
    """A reward says nothing beside a loss, so each kind of training has a table of its own."""
    kinds = [kind for kind in KINDS if any(row.kind is kind for row in rows)]
    left_out: list[str] = []
    for kind in kinds:
        own = [at for at, row in enumerate(rows) if row.kind is kind]
        title = f"Run ({kind.name})" if len(kinds) > 1 and kind is not OTHER else "Run"
        own_runs, own_rows = [runs[at] for at in own], [rows[at] for at in own]
        columns = {title: [run["name"] for run in own_runs]} | _results(own_runs, own_rows, wanted)
        left_out += _print_fitted(columns, own_rows, wanted, all_params)
    points = counted(sum(run["points"] for run in runs), "point")
    echo("")
    print_wrapped(
        f"{counted(len(runs), 'run')}, {points}. A training metric is the mean of its last tenth."
    )
    if any(_ranks_several_metrics(rows, field) for field in wanted):
        print_wrapped(
            "Runs with different metrics are ranked apart; --sort eval/NAME ranks by one."
        )
    if left_out:
        others = listing(list(dict.fromkeys(left_out)))
        print_wrapped(f"These differ too: {others}; --params and --csv have all")
    print_notes(runs, max(2, len(runs)))


def print_csv(rows: list[Row], wanted: list[str]) -> None:
    columns = list(dict.fromkeys([*result_columns(rows), *wanted, *differing_params(rows)]))
    lines: list[Sequence[object]] = [columns, *([row.get(key) for key in columns] for row in rows)]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        map(_as_text, line) for line in lines
    )
    echo(text.getvalue().removesuffix("\n"))


def _as_text(value: object) -> object:
    if not isinstance(value, str):
        return value
    return "'" * bool(re.match(_NOT_TEXT, text := printable(value))) + text


def _results(runs: list[dict[str, Any]], rows: list[Row], wanted: list[str]) -> Columns:
    """For runs of one kind. A column that none of them has a value in is left out."""
    columns = {
        "Steps": [
            _cell(row.get("steps")) + _unless_logged(run)
            for row, run in zip(rows, runs, strict=True)
        ],
        "Training": [_cell(row.get("training")) for row in rows],
    }
    kind = rows[0].kind
    if kind is OTHER or "eval" in wanted or any(map(_has_chosen_another, rows)):
        columns |= _evaluations(rows)
    for field, title in compared_fields(kind).items():
        columns |= _topic(rows, field, title)
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _ranks_several_metrics(rows: list[Row], field: str) -> bool:
    measures = {(row.kind, row.metrics[field].measure) for row in rows if field in row.metrics}
    return len(measures) > len({kind for kind, _ in measures})


def _has_chosen_another(row: Row) -> bool:
    """Whether its best model was chosen by a metric that has no column yet."""
    compared = [row.metrics.get(field) for field in compared_fields(row.kind)]
    return row.has_chosen and row.metrics.get("eval") not in compared


def _topic(rows: list[Row], field: str, title: str) -> Columns:
    """Says which values are the evaluation's, where the others are of training."""
    is_evaluated = [field in row.metrics and is_evaluation(row.metrics[field].key) for row in rows]
    cells = [_cell(row.get(field)) for row in rows]
    if sum(is_evaluated) == sum(map(bool, cells)):
        return {f"Eval {title.lower()}": cells}
    marks = (" eval" if own else "" for own in is_evaluated)
    return {title: [cell + mark for cell, mark in zip(cells, marks, strict=True)]}


def _evaluations(rows: list[Row]) -> Columns:
    keys = [str(row.get("eval_metric") or "") for row in rows]
    kinds = [
        key and ("best " if key.startswith(BEST) else "last ") + key.removeprefix(BEST)
        for key in keys
    ]
    values = [_cell(row.get("eval")) for row in rows]
    if len(distinct := set(filter(None, kinds))) <= 1:
        return {kind[0].upper() + kind[1:]: values for kind in distinct}
    brief = (_cut(kind.replace("last ", "", 1).replace("eval_", "", 1), 14) for kind in kinds)
    return {"Evaluation": [f"{value} {kind}" for value, kind in zip(values, brief, strict=True)]}


def _print_fitted(
    columns: Columns, rows: list[Row], wanted: list[str], all_params: bool
) -> list[str]:
    """Prints the table with the differing hyper-parameters that fit, and returns the others."""
    numeric = [at for at, heading in enumerate(columns) if at and heading not in _WORDY]
    shown = (*OWN_COLUMNS, *compared_fields(rows[0].kind), "headline")
    for key in (key for key in wanted if key not in shown):
        columns = columns | _param(rows, key)
    if not all_params:
        columns = _with_names_cut(columns)
    left_out = []
    for key in (key for key in differing_params(rows) if key not in wanted):
        wider = columns | _param(rows, key)
        if all_params or _width(wider) <= screen_width():
            columns = wider
        else:
            left_out.append(key)
    print_table(list(columns), zip(*columns.values(), strict=True), right_aligned=numeric)
    return left_out


def _param(rows: list[Row], key: str) -> Columns:
    return {SHORT_NAMES.get(key, key): [_cell(row.get(key)) for row in rows]}


def _with_names_cut(columns: Columns) -> Columns:
    """So that the results fit the screen. Names that would become equal stay whole."""
    title, names = next(iter(columns.items()))
    room = max(_SHORTEST_NAME, max(map(len, names)) - (_width(columns) - screen_width()))
    cut = [_cut(name, room) for name in names]
    counts = Counter(cut)
    shown = [own if counts[own] == 1 else name for own, name in zip(cut, names, strict=True)]
    return columns | {title: shown}


def _width(columns: Columns) -> int:
    return width_of([list(columns), *zip(*columns.values(), strict=True)])


def _cell(value: object) -> str:
    text = "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    return _cut(text, _LONGEST_CELL)


def _cut(text: str, length: int) -> str:
    """Keeps a little of the start, and more of the end, which says most of a path."""
    if len(text) <= length:
        return text
    start = (length - 2) // 3
    return f"{text[:start]}..{text[start + 2 - length :]}"


def _unless_logged(run: dict[str, Any]) -> str:
    return "" if run["steps"] == "logged" else f", {run['steps']}"
