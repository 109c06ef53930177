"""A trace for each training in console output, with its resumes."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from logexport.errors import NoLinesError, UnknownStepsError
from logexport.formats import swift
from logexport.formats.console.launches import Launch, find_launches
from logexport.formats.console.scan import Scan
from logexport.formats.console.steps import number_launch
from logexport.formats.content import Intervals
from logexport.formats.histories import history_table, traces_of_table
from logexport.formats.stated import is_contradicted
from logexport.model import ARGUMENTS_LEFT_OUT, Omission, Trace
from logexport.normalize.clock import END
from logexport.normalize.keys import ENDING
from logexport.normalize.numbering import Numbering
from logexport.normalize.printed import SUMMARY
from logexport.normalize.table import Column, Table
from logexport.sources import layout

KIND = "console"
_ANNOUNCED_ARGUMENTS = ("per_device_train_batch_size", "gradient_accumulation_steps")


class _Numbered(NamedTuple):
    launch: Launch
    numbering: Numbering

    @property
    def steps(self) -> list[int]:
        """With what was printed after the summary."""
        steps = self.numbering.steps
        return steps + steps[-1:] * (len(self.launch.rows) - len(steps))


def read_console(
    read: Callable[[int], bytes],
    read_errors: Callable[[int], bytes] | None,
    given: Sequence[Intervals],
) -> list[Trace]:
    scan = Scan()
    table = history_table(scan.records(read))
    if not table.length:
        raise NoLinesError("the output has none of the Trainer's lines")
    if swift.wrote_lines(table) or any(field in table.columns for field in swift.STEP_FIELDS):
        return [
            t._replace(first_records=()) for t in traces_of_table(table, KIND, {}, is_saved=False)
        ]
    launches = find_launches(scan, table, _scanned(read_errors) if read_errors else None)
    chains: list[list[_Numbered]] = []  # each training's launches
    failures = []
    for number, launch in enumerate(launches, 1):
        chain = chains[-1] if chains else []
        try:
            numbered = _number(scan, table, launch, given, chain)
        except UnknownStepsError as error:
            which = f"launch {number} of {len(launches)}" if launches[1:] else "this console output"
            failures.append(f"the steps of {which} cannot be known: {error}")
            continue
        if chain and _continues(scan, chain, numbered):
            chain.append(numbered)
        else:
            chains.append([numbered])
    if not chains:
        raise UnknownStepsError(failures[0])
    traces = [trace for chain in chains for trace in _traces(scan, table, chain)]
    return [traces[0].noting(*map(Omission, failures)), *traces[1:]]


def announced_arguments(text: str) -> dict[str, int]:
    """What the Trainer announces of its arguments, where all launches in the text agree."""
    announced = _scanned(io.BytesIO(text.encode(errors="replace")).read).announcements
    values = {key: {a.value for a in announced if a.name == key} for key in _ANNOUNCED_ARGUMENTS}
    return {key: own.pop() for key, own in values.items() if len(own) == 1}


def _scanned(read: Callable[[int], bytes]) -> Scan:
    """For its bars and announcements alone."""
    scan = Scan()
    for _ in scan.records(read):
        pass
    return scan


def _number(
    scan: Scan, table: Table, launch: Launch, given: Sequence[Intervals], chain: list[_Numbered]
) -> _Numbered:
    try:
        return _Numbered(launch, number_launch(scan, table, launch, given))
    except UnknownStepsError:
        # A resume logs as the launch before it did.
        if chain and (interval := chain[-1].numbering.interval):
            same = [Intervals(interval, next((i.evaluation for i in given if i.evaluation), None))]
            with suppress(UnknownStepsError):
                later = _Numbered(launch, number_launch(scan, table, launch, same))
                if _resumes(scan, chain, later):
                    return later
        raise


def _resumes(scan: Scan, chain: list[_Numbered], later: _Numbered) -> bool:
    earlier = chain[-1]
    first, last = later.numbering.steps[0], earlier.numbering.steps[-1]
    interval = later.numbering.interval or earlier.numbering.interval or first
    epoch, last_epoch = scan.epochs[later.launch.rows[0]], scan.epochs[earlier.launch.numbered[-1]]
    leeway = 0.005 * (first + last) + epoch + last_epoch
    has_its_pace = abs(epoch * last - last_epoch * first) <= leeway
    # A checkpoint can be later than the last line that was printed, but not by much.
    is_in_reach = max(1.5 * interval, chain[0].numbering.steps[0]) < first <= last + 2 * interval
    return has_its_pace and is_in_reach


def _continues(scan: Scan, chain: list[_Numbered], later: _Numbered) -> bool:
    """What follows a finished training's earlier checkpoint is a branch."""
    earlier = chain[-1]
    has_ended = scan.series[earlier.launch.numbered[-1]] == SUMMARY
    is_branch = has_ended and later.numbering.steps[0] < earlier.numbering.steps[-1]
    return not is_branch and _resumes(scan, chain, later)


def _traces(scan: Scan, table: Table, chain: list[_Numbered]) -> list[Trace]:
    last = chain[-1]
    rows = [row for one in chain for row in one.launch.rows]
    steps = [step for one in chain for step in one.steps]
    # A script that prints the summary again shows more of its digits.
    is_summary = [scan.series[row] == SUMMARY for row in rows] + [False]
    first = len(rows) - len(last.launch.rows)
    kept = [
        at for at in range(len(rows)) if at < first or not is_summary[at] or not is_summary[at + 1]
    ]
    own = table.of_rows([rows[at] for at in kept])
    own.columns["step"] = Column.of({n: steps[at] for n, at in enumerate(kept)})
    own.columns[ENDING] = Column.of(
        {n: 1 for n, at in enumerate(kept) if scan.series[rows[at]] == SUMMARY}
    )
    said = last.launch.said
    # A bar that the training went past is another's, such as an evaluation's.
    planned = last.launch.planned if (last.launch.planned or 0) >= max(steps) else None
    header = {"max_steps": planned, "num_train_epochs": said.get("epochs")}
    stated = {key: said[key] for key in _ANNOUNCED_ARGUMENTS if key in said}
    stated |= {"logging_steps": last.numbering.interval} if last.numbering.interval else {}
    is_estimated = any(one.numbering.is_estimated for one in chain)
    traces = traces_of_table(own, KIND, header, is_saved=False, is_appended=len(chain) > 1)
    described = []
    for trace in traces:
        progress = trace.progress._replace(
            planned_steps=trace.progress.planned_steps or math.inf,
            is_open_ended=last.numbering.is_open_ended,
            steps="estimated" if is_estimated else "derived",
        )
        if "completed" in said and not progress.ended:
            progress = progress._replace(ended=True, is_open_ended=True)
        trace = _stating(trace._replace(progress=progress), last.launch.arguments, stated)
        described.append(_dated(trace, scan, rows, steps, said.get("start")))
    listed = scan.results.get(last.launch.numbered[-1], {})
    return [*described[:-1], described[-1]._replace(finals=listed | described[-1].finals)]


def _stating(trace: Trace, printed: dict[str, Any], announced: dict[str, int]) -> Trace:
    if is_contradicted(printed, trace):
        trace, printed = trace.noting(ARGUMENTS_LEFT_OUT), {}
    return trace._replace(settings={layout.STATED: announced | printed})


def _dated(
    trace: Trace, scan: Scan, rows: Sequence[int], steps: Sequence[int], launched: int | None
) -> Trace:
    """A logger's dates have no time zone, so they are a clock that ends at a local time."""
    dates = {
        step: scan.dates[row] for row, step in zip(rows, steps, strict=True) if row in scan.dates
    }
    timing = trace.timing
    if len(dates) > 1 and list(dates.values()) == sorted(dates.values()):
        first, last = min(dates.values()), max(dates.values())
        readings = {step: date - first for step, date in dates.items()} | {END: last - first}
        timing = timing._replace(readings=readings, modified=last, last_logged=last)
    elif launched and 0 < (runtime := trace.finals.get("train_runtime", 0)) < launched:
        timing = timing._replace(modified=launched + runtime)
    return trace._replace(timing=timing, first_records=())
