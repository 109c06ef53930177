"""A trace for each training that a notebook's outputs show."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from functools import partial

from logexport import limits
from logexport.errors import ForeignFileError, NoRunError, SourceError
from logexport.formats.console import read_console
from logexport.formats.content import Content, Intervals
from logexport.formats.histories import read_history
from logexport.formats.notebook.arguments import Call, find_calls
from logexport.formats.notebook.cells import Cell, read_cells
from logexport.formats.notebook.outputs import Record, Shown, Table, shown_by
from logexport.formats.notebook.subject import names_something, subjects
from logexport.formats.progress_table import Surroundings, read_table
from logexport.formats.stated import is_contradicted
from logexport.model import PRINTED_HISTORY, Trace
from logexport.sources import layout

KIND = "notebook"

_MARKS = (b"Training Loss", b"'epoch': ", b"TrainOutput(")
_NO_OUTPUT = "the notebook has no output of a Trainer; it may have been cleared"
_NO_ROWS = "the Trainer's table has no rows: training stopped before it logged anything"
_EDITED = (
    "the arguments in the notebook are left out, since its output is of other ones; "
    "give the true ones with --param"
)

Reader = Callable[[Call | None], list[Trace]]


def read_notebook(content: Content) -> list[Trace]:
    cells = read_cells(content, _MARKS)
    calls = [find_calls(cell.source) for cell in cells]
    traces: list[Trace] = []
    failures: list[SourceError] = []
    last_turn = 0.0  # a cell that ran again after a training says nothing of it
    loaded = list(subjects(cell.source for cell in cells))
    outputs = shown_by(cells)
    for at, (cell, shown) in enumerate(zip(cells, outputs, strict=True)):
        last_turn = max(last_turn, cell.turn or 0) if names_something(cell.source) else last_turn
        subject = loaded[at] if (cell.turn or last_turn) >= last_turn else {}
        call = _call_before(cells, calls, at) if any(shown) else None
        for read in _readers(shown, content.intervals):
            try:
                traces += [_of_cell(trace, cell, subject) for trace in _with_call(read, call)]
            except SourceError as error:
                failures.append(type(error)(f"cell {at + 1}: {error}"))
            if len(traces) + len(failures) > limits.RUNS_IN_A_LOG:
                raise limits.too_many_runs()
    if not traces and not failures and any(shown.tables for shown in outputs):
        raise NoRunError(_NO_ROWS)
    if not traces:
        raise failures[-1] if failures else ForeignFileError(_NO_OUTPUT)
    # A cell that is copied takes its output along.
    distinct = {(_contents(trace), trace.timing.duration): trace for trace in traces}
    first, *others = distinct.values()
    return [first.noting(*map(str, failures)), *others]


def _contents(trace: Trace) -> tuple[object, ...]:
    return *(series.values.tobytes() for series in trace.curves.values()), repr(trace.finals)


def _call_before(cells: list[Cell], calls: list[list[Call]], at: int) -> Call | None:
    """The call that ran last before a cell. Of several in one cell, it is unknown which."""
    chosen = next((n for n in range(at, -1, -1) if calls[n]), None)
    if chosen is None:
        return None
    turn, its_turn = cells[at].turn, cells[chosen].turn
    if turn is not None and its_turn is not None:
        if its_turn > turn:  # it was run again afterwards, perhaps with other values
            return None
        between = (n for n, cell in enumerate(cells) if its_turn < (cell.turn or 0) < turn)
        chosen = max((n for n in between if n > at and calls[n]), default=chosen)
    return calls[chosen][0] if len(calls[chosen]) == 1 else None


def _with_call(read: Reader, call: Call | None) -> list[Trace]:
    traces = read(call)
    if not call:
        return traces
    if any(is_contradicted(call.keywords, trace) for trace in traces):
        return [trace.noting(_EDITED) for trace in read(None)]
    return [trace if KIND in trace.identity.kinds else _stating(trace, call) for trace in traces]


def _stating(trace: Trace, call: Call) -> Trace:
    stated = {**call.keywords, **trace.settings.get(layout.STATED, {})}
    return trace._replace(settings={layout.STATED: stated})


def _readers(shown: Shown, given: Intervals) -> Iterator[Reader]:
    for table in shown.tables:
        if table.rows or table.ending or (table.label and table.label.has_ended):
            yield partial(_of_table, table, given)
    if shown.lines:
        yield partial(_of_lines, "".join(shown.lines), given)
    if shown.history:
        yield partial(_of_history, shown.history)


def _of_table(table: Table, given: Intervals, call: Call | None) -> list[Trace]:
    stated = call.keywords if call else {}
    has_defaults = bool(call and stated and call.has_defaults)
    around = Surroundings(table.label, table.ending, stated, has_defaults, given)
    return [read_table(KIND, table.titles, table.rows, around)]


def _of_lines(text: str, given: Intervals, call: Call | None) -> list[Trace]:
    stated = (call and call.keywords.get(key) for key in ("logging_steps", "eval_steps"))
    own = Intervals(*(n if isinstance(n, int) and n > 0 else None for n in stated))
    return read_console(io.BytesIO(text.encode(errors="replace")).read, None, [own, given])


def _of_history(records: list[Record], _: Call | None) -> list[Trace]:
    traces = read_history([records], PRINTED_HISTORY, {}, is_saved=False)
    return [trace._replace(first_records=()) for trace in traces]


def _of_cell(trace: Trace, cell: Cell, subject: dict[str, str]) -> Trace:
    settings = trace.settings
    if subject:
        settings = {**settings, layout.STATED: {**settings.get(layout.STATED, {}), **subject}}
    return trace._replace(settings=settings, timing=trace.timing._replace(modified=cell.ended))
