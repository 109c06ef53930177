"""A run in a `wandb/` folder: its `.wandb` file, and its console log for what that lacks."""

from __future__ import annotations

from contextlib import suppress
from copy import copy

from logexport.errors import ForeignFileError, NoRunError, SourceError
from logexport.formats.bookmarks import go_to_bookmark, set_bookmark
from logexport.formats.content import Content, Format
from logexport.model import WANDB, Trace, TrackerRun
from logexport.normalize.table import tabulate
from logexport.sources import layout
from logexport.wandb_framing import FILE_HEADER

_DAMAGED = "the run file is damaged; what comes before is kept. If it is a copy, copy it again"


def _recognises(content: Content) -> bool:
    """A run that was killed early can leave an empty file."""
    is_empty_run = layout.is_wandb(content.file.name) and FILE_HEADER.startswith(
        content.first_bytes
    )
    is_output = content.beside.get(layout.WANDB_OUTPUT) is content.file
    return content.first_bytes.startswith(FILE_HEADER) or is_empty_run or is_output


def _read(content: Content) -> list[Trace]:
    if content.file is content.beside.get(layout.WANDB_OUTPUT):
        return _of_output_alone(content)
    try:
        traces = _of_run_file(content)
    except ForeignFileError:
        raise
    except NoRunError:
        if standing_in := _of_output(content):
            return standing_in
        raise
    if traces[-1].progress.ended:
        return traces
    # wandb writes its file in blocks, so a killed run's last records can be only in the log.
    with suppress(OSError, SourceError):
        return traces + [trace._replace(is_supplement=True) for trace in _of_output(content)]
    return traces


FORMAT = Format(_recognises, _read, lambda _: False)


def _of_run_file(content: Content) -> list[Trace]:
    from logexport.formats import tracker_runs
    from logexport.formats.wandb_run.reader import Reader  # protobuf is slow to import

    stream = content.as_bytes()
    mark = go_to_bookmark(content.file, stream)
    reader: Reader = copy(mark.state) if mark else Reader()
    table = tabulate(reader.records(stream), {}, mark and mark.table)
    if not reader.is_damaged:
        set_bookmark(content.file, stream, reader.offset, table, copy(reader))
    has_marks = reader.launches or "epoch" in table.columns
    if reader.is_damaged and not table.length:
        raise NoRunError("the run file is damaged before its first number")
    if reader.run.id and not has_marks:
        raise NoRunError(tracker_runs.OTHER_FRAMEWORK)
    traces = tracker_runs.traces_of_run(table, reader.launches, reader.run, WANDB)
    return [trace.noting(_DAMAGED) if reader.is_damaged else trace for trace in traces]


def _of_output_alone(content: Content) -> list[Trace]:
    from logexport.formats import tracker_runs
    from logexport.formats.wandb_run.output import config_in

    if traces := _of_output(content):
        return traces
    is_trainers = tracker_runs.are_trainers_arguments(config_in(content.beside))
    raise NoRunError(tracker_runs.NO_NUMBERS if is_trainers else tracker_runs.OTHER_FRAMEWORK)


def _of_output(content: Content) -> list[Trace]:
    from logexport.formats.wandb_run.output import read_output

    if not (file := content.beside.get(layout.WANDB_OUTPUT)):
        return []
    with file.open() as stream:
        traces = read_output(content.of(file, stream))
    return [trace._replace(tracker_run=TrackerRun("")) for trace in traces]
