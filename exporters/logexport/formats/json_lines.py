"""JSON Lines: one record a line, as LLaMA-Factory and ms-swift write them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from logexport import limits
from logexport.errors import SourceError
from logexport.formats import swift
from logexport.formats.bookmarks import go_to_bookmark, set_bookmark
from logexport.formats.content import Content, Format
from logexport.formats.histories import (
    STEP_FIELDS,
    has_trainers_keys,
    history_table,
    read_history,
    traces_of_table,
)
from logexport.formats.json_text import (
    IGNORED_TEXT,
    CutOffError,
    JsonSyntaxError,
    json_values,
    next_block_size,
    parse_json,
)
from logexport.formats.state import history_of, history_start
from logexport.model import Aside, Trace
from logexport.normalize.table import Table

KIND = "lines"


def _recognises(content: Content) -> bool:
    head = content.head
    if head[:1] != b"{" or history_start(head):
        return False
    if b"\n" not in head and b"\r" not in head:
        head = content.as_utf8()(limits.SIDE_FILE_BYTES).lstrip()  # a record of very many metrics
    first, *rest = re.split(rb"[\r\n]+", head, maxsplit=1)
    try:
        record = parse_json(first)
    except JsonSyntaxError:
        return False
    # A lone object with only a `global_step` is a file of results, not a log of one line.
    has_step = any(field in record for field in STEP_FIELDS if field != "global_step")
    return "log_history" not in record and (has_step or bool(b"".join(rest).strip()))


def _read(content: Content) -> list[Trace]:
    file, stream = content.file, content.as_bytes()
    read = content.as_utf8()
    mark = go_to_bookmark(file, stream)
    lines = _Lines(*mark.state) if mark else _Lines(0, [])
    closing = _Closing()
    table = history_table(map(closing.without, lines.records(read)), mark and mark.table)
    if lines.ends_whole and not closing.header and content.is_utf8:
        set_bookmark(file, stream, stream.tell(), table, (lines.count, lines.notes))
    return [trace.noting(*lines.notes) for trace in closing.traces(table)]


def _has_marks(content: Content) -> bool:
    return has_trainers_keys(content.head) and _recognises(content)


FORMAT = Format(_recognises, _read, _has_marks)


def traces_of(chunks: Iterable[list[Any]]) -> list[Trace]:
    closing = _Closing()
    return closing.traces(history_table(map(closing.without, chunks)))


class _Closing:
    """ms-swift's closing line, which has a header and the exact history."""

    def __init__(self) -> None:
        self.header: dict[str, Any] = {}
        self._history: list[Any] = []

    def without(self, records: list[Any]) -> list[Any]:
        if records:  # a closing line with lines after it is an earlier launch's
            self.header = {}
            is_closed = swift.is_closing_line(records[-1])
            self._history = history_of(records[-1], self.header) if is_closed else []
        return [record for record in records if not swift.is_closing_line(record)]

    def traces(self, table: Table) -> list[Trace]:
        traces = traces_of_table(table, KIND, self.header, is_saved=False)
        with suppress(SourceError):  # the lines do not depend on it
            exact = read_history([self._history], KIND, self.header, is_saved=False)[-1]
            traces.append(exact._replace(is_supplement=True, first_records=(), notes=()))
        return traces


class _Lines:
    def __init__(self, count: int, notes: list[str]) -> None:
        self.count, self.notes = count, list(notes)
        self.ends_whole = True

    def records(self, read: Callable[[int], bytes]) -> Iterator[list[Any]]:
        half_written = None
        for lines in _line_blocks(read):
            records = []
            for number, line in enumerate(lines, self.count + 1):
                if line.isspace():
                    continue
                if half_written:
                    raise JsonSyntaxError(
                        f"line {half_written} is cut off; mend or delete that line"
                    )
                try:
                    records.append(parse_json(line.rstrip()))
                except CutOffError:
                    half_written = number
                except JsonSyntaxError as error:
                    records += _among_text(
                        line, f"line {number}: {error}; mend or delete that line"
                    )
                    self.notes += [IGNORED_TEXT] * (IGNORED_TEXT not in self.notes)
            self.count += len(lines)
            self.ends_whole = not half_written and (not lines or lines[-1].endswith(b"\n"))
            yield records
        if half_written:
            self.notes.append(Aside("the last line is only half written, and was left out"))


def _among_text(line: bytes, fault: str) -> list[Any]:
    """A line can be a remark, or have one after its record. A piece of a record is a fault."""
    with suppress(SourceError):
        values = list(json_values(line.decode()))
        if values or not re.search(rb'":|^\s*\{', line):
            return values
    raise JsonSyntaxError(fault)


def _line_blocks(read: Callable[[int], bytes]) -> Iterator[list[bytes]]:
    pending = b""
    while block := read(next_block_size(pending)):
        lines = (pending + block).splitlines(keepends=True)
        pending = lines.pop()
        if len(pending) > limits.PIECE_BYTES:
            raise limits.too_large("one line", limits.PIECE_BYTES)
        yield lines
    yield [pending] if pending else []
