"""The cells of a notebook, or of a page that one was exported as."""

from __future__ import annotations

import html
import re
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from logexport import limits
from logexport.errors import SourceError
from logexport.formats.content import Content
from logexport.formats.json_text import parse_json
from logexport.normalize.values import to_number
from logexport.sources.files import size_of

# Pictures and sounds, which are most of a large notebook.
_ENCODED = rb"(?<![A-Za-z0-9+/])([A-Za-z0-9+/]{16})[A-Za-z0-9+/]{1000,}+"


class Cell(NamedTuple):
    source: str
    outputs: list[tuple[bool, str]]  # whether each is HTML, and its text
    turn: float | None  # in which it was run
    ended: float | None

    @property
    def text(self) -> str:
        return "".join(text for is_html, text in self.outputs if not is_html)


def read_cells(content: Content, marks: tuple[bytes, ...]) -> list[Cell]:
    """None, unless the notebook has one of the marks."""
    data = _without_media(content)
    if not any(mark in data for mark in marks):
        return []
    _check_cells(data.count(b'"cell_type"') + data.count(b"<pre"))
    if data.count(b"{") + data.count(b"[") > limits.NOTEBOOK_BRACKETS:
        raise SourceError(
            f"the notebook has more brackets than the limit of {limits.NOTEBOOK_BRACKETS:,}"
        )
    is_page = content.head[:1] == b"<"
    return _cells_of_page(data.decode(errors="replace")) if is_page else _cells(parse_json(data))


def _check_cells(count: int) -> None:
    if count > limits.NOTEBOOK_CELLS:
        raise SourceError(
            f"the notebook has more cells than the limit of {limits.NOTEBOOK_CELLS:,}"
        )


def _without_media(content: Content) -> bytes:
    is_large = size_of(content.as_bytes()) > limits.PIECE_BYTES // 2
    read, kept = content.as_utf8(), bytearray()
    while block := read(limits.SIDE_FILE_BYTES):
        kept += re.sub(_ENCODED, rb"\1", block) if is_large else block
        if len(kept) > limits.PIECE_BYTES:
            raise limits.too_large("without its pictures, the notebook", limits.PIECE_BYTES)
    return bytes(kept)


def _cells(notebook: Any) -> list[Cell]:
    def items(holder: Any, key: str) -> list[dict[str, Any]]:
        value = holder.get(key) if isinstance(holder, dict) else None
        return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []

    cells = items(notebook, "cells")
    _check_cells(len(cells))
    return [
        Cell(
            source=_text(cell.get("source")) if cell.get("cell_type") == "code" else "",
            outputs=[_output(output) for output in items(cell, "outputs")],
            turn=to_number(cell.get("execution_count")),
            ended=_date(cell.get("metadata")),
        )
        for cell in cells
    ]


def _cells_of_page(page: str) -> list[Cell]:
    """A notebook that was exported as HTML has the same tables, and its texts in `<pre>`."""
    outputs = []
    for piece in re.split(r"(?=<pre[ >])|(?<=</pre>)", page):
        is_text = piece.startswith("<pre")
        outputs.append(
            (not is_text, html.unescape(re.sub(r"<[^<>]*>", "", piece)) if is_text else piece)
        )
    return [Cell("", [output], None, None) for output in outputs]


def _text(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    with suppress(TypeError):
        return "".join(parts)
    return ""


def _output(output: dict[str, Any]) -> tuple[bool, str]:
    data = output.get("data")
    if not isinstance(data, dict):
        return False, _text(output.get("text"))
    if "text/html" in data:
        return True, _text(data["text/html"])
    return False, f"\n{_text(data.get('text/plain'))}\n"


def _date(metadata: Any) -> float | None:
    for tool, key in (
        ("execution", "shell.execute_reply"),
        ("papermill", "end_time"),
        ("ExecuteTime", "end_time"),
    ):
        with suppress(TypeError, KeyError, ValueError, OverflowError, OSError):
            text = metadata[tool][key]
            has_zone = re.search(r"Z$|[+-]\d\d:\d\d$", text)
            return max(0.0, datetime.fromisoformat(text if has_zone else f"{text}Z").timestamp())
    return None
