"""What a notebook's cells show of each training: its table or lines, and the results after them."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from logexport.formats.notebook.cells import Cell
from logexport.formats.printed_history import DICT, find_history
from logexport.formats.progress_table import Label
from logexport.formats.python_text import parse_python
from logexport.normalize.values import to_number

_TABLE_HEAD = r"<th>\s*(?:Step|Epoch)\s*</th>\s*<th>\s*Training Loss\s*</th>"
# transformers 5 shows an evaluation outside training so, and returns it without an epoch.
_EVALUATION = (
    r"<th>Validation Loss</th>\s*<th>(Step|Epoch)</th>(?s:.{0,9999}?)"
    r"(?:<td>[^<]*</td>\s*){2}<td>(\d{1,15})</td>"
)
_CELL = re.compile(r"<td>((?:[^<]++|<(?!/?td>))*+)")
_RESULT = (
    r"TrainOutput\(global_step=(\d{1,15}), training_loss=([^,)]{1,40})(?:, metrics=(\{[^\n]*\}))?"
)
_LINE = (
    r"(?<!metrics=)\{'(?:(?!eval|test)\w{0,99}loss|train_runtime)': "
    r"(?![^{}]{0,9999}'(?:step|total_flos)': )"
)

Record = dict[str, Any]


class Table(NamedTuple):
    titles: list[str]
    rows: list[list[str]]
    label: Label | None
    ending: list[Record]  # the summary, or only its step, and the evaluations after it


class Shown(NamedTuple):
    """By one cell."""

    tables: list[Table]
    lines: list[str]  # console output, and evaluations that later cells show
    history: list[Record]


def shown_by(cells: list[Cell]) -> list[Shown]:
    found: list[Shown] = []
    table: Table | None = None  # the last training has a table or lines
    lines: list[str] = []
    for cell in cells:
        own = Shown([], [], find_history(cell.text))
        has_lines = bool(re.search(_LINE, cell.text))
        for is_html, text in cell.outputs:
            for new in _tables(text) if is_html else ():
                if own.tables and _is_saved_again(own.tables[-1], new):
                    own.tables.pop()
                own.tables.append(table := new)
            for summary in () if is_html else _summaries(text):
                if table and _is_its_summary(table, summary):
                    table.ending[:1] = [summary]
                elif not has_lines and not (lines and _follows(lines[0], summary)):
                    own.tables.append(table := Table(["Step"], [], None, [summary]))
            if table and not is_html:
                _add_evaluations(table, text, cell)
        if has_lines and not any(one.rows for one in own.tables):
            table, lines = None, own.lines
            lines.append(cell.text)
        elif own.tables:
            lines = []
        elif lines:
            lines += (f"\n{one!r}" for one in _evaluations(cell.text) if _follows(lines[0], one))
        found.append(own)
    return found


def _tables(page: str) -> Iterator[Table]:
    position = 0
    while head := re.compile(_TABLE_HEAD).search(page, position):
        end = page.find("</table>", head.end())
        end = len(page) if end < 0 else end
        titles, _, body = page[head.start() : end].partition("</tr>")
        bar = page.rfind("<progress", position, head.start())
        # Cells are not escaped, so they can hold any sign.
        rows = map(_CELL.findall, body.split("</tr>"))
        yield Table(
            titles=[
                html.unescape(title.partition("</th>")[0]) for title in titles.split("<th>")[1:]
            ],
            rows=[row for row in rows if row],
            label=Label.find(page[bar : bar + 999]) if bar >= 0 else None,
            ending=[],
        )
        position = end


def _is_saved_again(earlier: Table, later: Table) -> bool:
    is_running = not (earlier.label and earlier.label.has_ended)
    return is_running and not earlier.ending and later.rows[: len(earlier.rows)] == earlier.rows


def _summaries(text: str) -> Iterator[Record]:
    for match in re.finditer(_RESULT, text):
        metrics = parse_python(match[3] or "{}")
        if isinstance(metrics, dict):
            yield {"train_loss": parse_python(match[2]), **metrics, "step": int(match[1])}


def _is_its_summary(table: Table, summary: Record) -> bool:
    if table.ending and "train_loss" in table.ending[0]:
        return repr(table.ending[0]) == repr(summary)
    label = table.label
    if label and label.has_ended:
        return bool(label.step == summary["step"])
    return not label or bool(label.step <= summary["step"] <= label.planned)


def _follows(output: str, record: Record) -> bool:
    """Whether a result has the epoch at which the last summary in some lines was printed."""
    start = output.rfind("{'train_runtime': ")
    printed = re.compile(r"'epoch': '?([\d.]+)").search(output, start) if start >= 0 else None
    ended, epoch = to_number(printed and printed[1]), to_number(record.get("epoch"))
    return ended is not None and epoch is not None and abs(ended - epoch) <= 0.005 + epoch / 2000


def _evaluations(text: str) -> Iterator[Record]:
    for match in re.finditer(DICT % "(?:eval|test)_", text):
        record = parse_python(match[0])
        if isinstance(record, dict) and "step" not in record:
            yield record


def _add_evaluations(table: Table, text: str, cell: Cell) -> None:
    """What `evaluate()` returns is this training's if it has the epoch or step of its end."""
    label = table.label
    end = table.ending[0] if table.ending else label and label.has_ended and {"step": label.step}
    for record in _evaluations(text) if end else ():
        assert end
        last_epoch, epoch = to_number(end.get("epoch")), to_number(record.get("epoch"))
        if epoch is None:
            shown = (re.search(_EVALUATION, page) for is_html, page in cell.outputs if is_html)
            counts = {("Step", end["step"]), ("Epoch", label and label.epoch)}
            is_its = any(match and (match[1], int(match[2])) in counts for match in shown)
        elif last_epoch is None:
            is_its = bool(label and label.epoch <= epoch < label.epoch + 1)
        else:
            is_its = epoch == last_epoch
        if is_its:
            table.ending[:1] = [end]
            table.ending.append({**record, "step": end["step"]})
