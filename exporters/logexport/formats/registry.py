"""Recognises a file's format, and reads its traces. A new format is a line in FORMATS."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module

from logexport import limits
from logexport.errors import SourceError
from logexport.formats.content import JSON_OPENING, Content, Format, Intervals, check_lfs_pointer
from logexport.model import Trace
from logexport.sources.files import File, size_of
from logexport.sources.places import companions

# Modules of this package. The first that recognises a file reads it.
FORMATS = (
    *("events", "wandb_run", "mlflow_run", "notebook", "wrapped_console", "json_lines", "state"),
    *("card", "console", "csv_table", "pasted"),
)
_SIGNS_IN_JSON = re.compile(rb'"(?:epoch|global_step|current_steps|cells|nbformat)|\'epoch\': ')
_SIGNS = re.compile(rb"epoch|_step|training loss|cells|nbformat|jupyter|jp-notebook|generated")


def _formats() -> Iterator[Format]:
    return (import_module(f"logexport.formats.{name}").FORMAT for name in FORMATS)


def may_have_marks(start: bytes) -> bool:
    """A glance at a file's first bytes, which rules out most of a data set's files.

    It passes whatever some format's `has_marks` could.
    """
    if JSON_OPENING.match(start):
        return _SIGNS_IN_JSON.search(start) is not None
    is_events_or_utf16 = b"\0" in start[:16]
    return is_events_or_utf16 or bool(_SIGNS.search(start.lower()))


def has_marks(file: File) -> bool:
    """Whether the start of a file shows that a Trainer wrote it, whatever it is called."""
    return file.remembered("marks", partial(_has_marks, file))


def _has_marks(file: File) -> bool:
    with suppress(OSError, SourceError, UnicodeError), (file.open_start or file.open)() as stream:
        content = Content(file, stream, {}, False, Intervals())
        return any(candidate.has_marks(content) for candidate in _formats())
    return False


def read_traces(
    file: File, beside: Mapping[str, File], in_checkpoint: bool, intervals: Intervals
) -> list[Trace]:
    read = partial(_read_traces, file, beside, in_checkpoint, intervals)
    return (
        read() if file.memo is None else file.remembered("traces", read, companions(file, beside))
    )


def _read_traces(
    file: File, beside: Mapping[str, File], in_checkpoint: bool, intervals: Intervals
) -> list[Trace]:
    with file.open() as stream:
        if size_of(stream) > limits.LOG_BYTES:
            raise limits.too_large("the file", limits.LOG_BYTES)
        content = Content(file, stream, beside, in_checkpoint, intervals)
        check_lfs_pointer(content.first_bytes)
        try:
            for candidate in _formats():
                if candidate.recognises(content):
                    return candidate.read(content)
        except UnicodeError:
            raise SourceError(
                "the file is not UTF-8 or UTF-16 text, or is cut off; "
                "if it is a log, save it as UTF-8"
            ) from None
        raise SourceError(_what_it_is(content.head.decode(errors="replace")))


def _what_it_is(head: str) -> str:
    if not head.strip():
        return "the file is empty; if it is a copy, copy it again"
    if "\0" in head[:1000]:
        return "this is a binary file, and neither a log nor an event file"
    if re.search(r"\{'[^\n]{1,9999}'step': ", head):
        return "this is Python's print of some records, and not a Trainer's; save it with json.dump"
    first_line = head.strip().splitlines()[0]
    if first_line.startswith("<"):
        return "this is a web page, not a log; download the raw file"
    if re.search(r"%\|.*\| *\d+/\d+ \[", head):
        return "this output has progress bars, but none of the Trainer's lines"
    if re.search(r"[^\W\d][,;\t]\"?\w", first_line):
        return "this table has no 'step' column, so it is not a CSV of a Trainer's log_history"
    return (
        "this is not a training log: it has no history, no table with a 'step' column "
        "and none of the lines that the Trainer prints"
    )
