"""Text and tables that fit the terminal. Every cell is plain text, never markup."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from logexport.cli.output import echo
from logexport.cli.report import styled, summed_up
from logexport.redact import printable


def print_wrapped(text: str) -> None:
    settings: dict[str, Any] = {"break_on_hyphens": False, "break_long_words": False}
    echo(textwrap.fill(printable(text), screen_width(), subsequent_indent="  ", **settings))


def print_notes(runs: list[dict[str, Any]], count: int) -> None:
    if lines := summed_up(((run["name"], note) for run in runs for note in run["notes"]), count):
        echo("\n" + "\n".join(f"note: {line}" for line in lines))


def screen_width() -> int:
    return shutil.get_terminal_size().columns


def width_of(lines: Iterable[Sequence[str]]) -> int:
    return sum(max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)) - 2


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: Sequence[int] = ()
) -> None:
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    texts = []
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = (
            gaps[n] + cell if n in right_aligned else cell + gaps[n] for n, cell in enumerate(line)
        )
        texts.append("  ".join(cells).rstrip())
    if len(texts) > 1:
        echo("\n".join(["", styled(texts[0], bold=True), *texts[1:]]))
