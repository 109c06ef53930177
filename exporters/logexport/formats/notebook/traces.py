"""A trace for each training that a notebook's outputs show."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from functools import partial

from logexport import limits
from logexport.errors import ForeignFileError, NoRunError, SourceError
from logexport.formats.console.traces import announced_arguments, read_console
from logexport.formats.content import Content, Intervals
from logexport.formats.notebook.cells import Cell, read_cells
from logexport.formats.notebook.code import trained_by
from logexport.formats.notebook.outputs import Shown, Table, shown_by
from logexport.formats.notebook.values import Call
from logexport.formats.printed_history import traces_of_history
from logexport.formats.progress_table import Surroundings, read_table
from logexport.formats.stated import is_contradicted
from logexport.model import ARGUMENTS_LEFT_OUT, Omission, Settings, Trace
from logexport.sources import layout

KIND = "notebook"

_MARKS = (b"Training Loss", b"'epoch': ", b"TrainOutput(")
_NO_OUTPUT = "the notebook has no output of a Trainer; it may have been cleared"
_NO_ROWS = "the Trainer's table has no rows: training stopped before it logged a first one"

Reader = Callable[[Call | None], list[Trace]]


def read_notebook(content: Content) -> list[Trace]:
    cells = read_cells(content, _MARKS)
    traces: list[Trace] = []
    failures: list[SourceError] = []
    outputs = shown_by(cells)
    for at, (cell, shown, trained) in enumerate(
        zip(cells, outputs, trained_by(cells), strict=True)
    ):
        readers = list(_readers(shown, content.intervals))
        announced = announced_arguments(cell.text) if shown.tables else {}
        for number, read in enumerate(readers):
            trainer = trained.of(number, len(readers))
            stated = announced | trainer.subject
            try:
                traces += [
                    _of_cell(trace, cell, stated) for trace in _with_call(read, trainer.call)
                ]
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
    return [first.noting(*map(Omission, failures)), *others]


def _contents(trace: Trace) -> tuple[object, ...]:
    return *(series.values.tobytes() for series in trace.curves.values()), repr(trace.finals)


def _with_call(read: Reader, call: Call | None) -> list[Trace]:
    traces = read(call)
    if not call:
        return traces
    if any(is_contradicted(call.keywords, trace) for trace in traces):
        return [trace.noting(ARGUMENTS_LEFT_OUT) for trace in read(None)]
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
        yield lambda _: traces_of_history(shown.history)


def _of_table(table: Table, given: Intervals, call: Call | None) -> list[Trace]:
    stated = call.keywords if call else {}
    has_defaults = bool(call and stated and call.has_defaults)
    around = Surroundings(table.label, table.ending, stated, has_defaults, given)
    return [read_table(KIND, table.titles, table.rows, around)]


def _of_lines(text: str, given: Intervals, call: Call | None) -> list[Trace]:
    stated = (call and call.keywords.get(key) for key in ("logging_steps", "eval_steps"))
    own = Intervals(*(n if isinstance(n, int) and n > 0 else None for n in stated))
    return read_console(io.BytesIO(text.encode(errors="replace")).read, None, [own, given])


def _of_cell(trace: Trace, cell: Cell, stated: Settings) -> Trace:
    settings = trace.settings
    if stated:
        settings = {**settings, layout.STATED: {**settings.get(layout.STATED, {}), **stated}}
    return trace._replace(settings=settings, timing=trace.timing._replace(modified=cell.ended))
