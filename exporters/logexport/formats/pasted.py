"""JSON that was copied from a web page or a chat, with text and table marks around it."""

from __future__ import annotations

import re
from typing import Any

from logexport import limits
from logexport.formats import json_lines, state
from logexport.formats.content import Content, Format
from logexport.formats.histories import has_trainers_keys, read_history
from logexport.formats.json_text import IGNORED_TEXT, json_values
from logexport.model import Trace
from logexport.sources import layout
from logexport.sources.files import size_of

_MARKS = "| \t\r\xa0\u200b\ufeff"
_LONGEST_PREAMBLE = 4 * limits.MIB


def _recognises(content: Content) -> bool:
    head = content.as_utf8()(_LONGEST_PREAMBLE).decode(errors="replace")
    has_only_bars = "%|" in head and not re.search(r'"(?:log_history|\w*steps?)"', head)
    return "\0" not in head[:1000] and bool(re.search(r'\{[\s|]*"', head)) and not has_only_bars


def _read(content: Content) -> list[Trace]:
    if size_of(content.as_bytes()) > limits.PIECE_BYTES:
        raise limits.too_large("JSON with other text around it", limits.PIECE_BYTES)
    with content.as_text() as text:
        # Lines are kept, so that an error's line number is the file's.
        values = list(json_values("\n".join(s.strip(_MARKS) for s in text.read().split("\n"))))
    lines = [value for value in values if state.is_record(value) and "log_history" not in value]
    log = state.only_log(values)
    if len(lines) > 1 or (lines and not log):
        traces = json_lines.traces_of([values])
    else:
        header: dict[str, Any] = {}
        records = state.history_of(log or next(iter(values), None), header)
        traces = read_history([records], state.KIND, header, content.in_checkpoint)
    return [trace.noting(IGNORED_TEXT) for trace in traces]


def _has_marks(content: Content) -> bool:
    """A page or a script that quotes a state is not one."""
    is_quoted = layout.is_code_or_readme(content.file.name) or content.head[:1] in (b"{", b"[")
    return not is_quoted and b'"log_history"' in content.head and has_trainers_keys(content.head)


FORMAT = Format(_recognises, _read, _has_marks)
