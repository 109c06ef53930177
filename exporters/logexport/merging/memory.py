"""The runs of a source that is a Python object."""

from __future__ import annotations

import io
import os
from functools import partial
from typing import Any

from logexport.errors import SourceError
from logexport.formats.content import Intervals
from logexport.formats.csv_table import RUN_COLUMN
from logexport.formats.objects import is_trainer, read_object, read_trainer
from logexport.formats.registry import read_traces
from logexport.matching import arguments
from logexport.merging.assemble import named
from logexport.merging.folder import Outcome, placed
from logexport.model import Origin, Trace, short_digest
from logexport.sources.discover import failure
from logexport.sources.files import File


def is_frame(source: object) -> bool:
    return hasattr(source, "to_csv") and hasattr(source, "columns")


def output_folder(source: Any) -> str:
    folder = getattr(source.args, "output_dir", None) if is_trainer(source) else None
    return os.path.realpath(folder) if folder else ""


def read_in_memory(source: Any, intervals: Intervals) -> Outcome:
    label, folder = f"<{type(source).__name__}>", output_folder(source)
    name = os.path.basename(folder) or "run"
    try:
        if is_frame(source):
            logs = _read_frame(source, intervals)
        else:
            logs = {name: read_trainer(source) if is_trainer(source) else read_object(source)}
    except SourceError as error:
        return Outcome([], failure(name, label, error))
    traces = [
        arguments.with_arguments(_in_folder(trace, folder))
        for name, log in logs.items()
        for trace in reversed(placed(log, Origin((), name, label)))
    ]
    return Outcome(named(traces, label))


def _read_frame(frame: Any, intervals: Intervals) -> dict[str, list[Trace]]:
    """By the rules for a CSV file, which is how most frames are saved."""
    if levels := [name for name in frame.index.names if name and name not in frame]:
        frame = frame.reset_index(levels)
    frame = frame.reset_index(drop=True)
    names = frame[RUN_COLUMN].astype(object).fillna("run") if RUN_COLUMN in frame else None
    parts = [("run", frame)] if names is None else frame.groupby(names, sort=False)
    logs = {}
    for name, part in parts:
        text = part.drop(columns=RUN_COLUMN, errors="ignore").to_csv(index=False).encode()
        file = File("log_history.csv", "", None, partial(io.BytesIO, text))
        logs[str(name)] = read_traces(file, {}, False, intervals)
    return logs


def _in_folder(trace: Trace, folder: str) -> Trace:
    places = frozenset([short_digest(folder)] if folder else [])
    return trace._replace(identity=trace.identity._replace(places=places))
