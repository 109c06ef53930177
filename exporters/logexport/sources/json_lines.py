"""Reads JSON Lines: one record a line, as LLaMA-Factory and ms-swift write them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from logexport import limits
from logexport.sources.json_state import (
    CutOffError,
    JsonSyntaxError,
    history_of,
    next_block_size,
    parse_json,
)


def read_lines(
    read: Callable[[int], bytes], header: dict[str, Any], notes: list[str]
) -> Iterator[list[Any]]:
    number, half_written = 0, None
    for lines in _line_blocks(read):
        records = []
        for line in lines:
            number += 1
            if not line or line.isspace():
                continue
            if half_written:
                raise JsonSyntaxError(f"line {half_written} is cut off; mend or delete that line")
            try:
                records.append(parse_json(line.rstrip()))
            except CutOffError:
                half_written = number
            except JsonSyntaxError as error:
                raise JsonSyntaxError(f"line {number}: {error}; mend or delete that line") from None
        yield without_closing_lines(records, header)
    if half_written:
        notes.append("the last line is only half written, and was left out")


def without_closing_lines(records: list[Any], header: dict[str, Any]) -> list[Any]:
    """ms-swift ends with a report that repeats the whole history. Only its other fields count."""
    kept = []
    for record in records:
        if isinstance(record, dict) and "log_history" in record:
            history_of(record, header)
        else:
            kept.append(record)
    return kept


def _line_blocks(read: Callable[[int], bytes]) -> Iterator[list[bytes]]:
    pending = b""
    while block := read(next_block_size(pending)):
        lines = (pending + block).splitlines(keepends=True)
        pending = lines.pop()
        if len(pending) > limits.PIECE_BYTES:
            raise limits.too_large("one line", limits.PIECE_BYTES)
        yield lines
    yield [pending]
