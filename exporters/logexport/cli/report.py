"""Prints an export's results: a line for each run, then notes, errors and totals."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import Self

import click

from logexport.cli.output import echo
from logexport.cli.progress import ProgressBar
from logexport.exporting.result import Observer, Report, Result
from logexport.model import listing
from logexport.redact import printable
from logexport.retrying import log

_COLOURS = {
    "created": "green",
    "extended": "cyan",
    "replaced": "yellow",
    "removed": "yellow",
    "failed": "red",
}
_QUOTED_OR_NUMBER = r"'[^']*'|\S*[/\\]\S+:|\d[\d,]*"


class Printer(Observer, logging.Handler):
    """Also prints what an exporter logs while it waits."""

    def __init__(self, lines: bool, progress: bool, asks: bool) -> None:
        super().__init__()
        self._asks = asks
        self.was_refused = False
        self._shows_lines = lines
        self._is_quiet = not progress
        self._bar = ProgressBar("Exporting", progress)

    def __enter__(self) -> Self:
        log.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        log.removeHandler(self)
        self._bar.close()

    def progress(self, done: int, total: int) -> None:
        self._bar.update(done, total)

    def waiting(self) -> None:
        self.aside("Waiting for another export to this destination to end.")

    def may_remove(self, planned: list[Result]) -> bool:
        if self._asks:
            self._bar.close()
            for result in planned:
                echo(
                    "  ".join(["", result.name, counted(result.points, "point"), *result.notes]),
                    err=True,
                )
            self.was_refused = not click.confirm(
                f"Remove {counted(len(planned), 'run')}?", err=True
            )
        return not self.was_refused

    def emit(self, record: logging.LogRecord) -> None:
        self.aside(printable(record.getMessage()))

    def aside(self, message: str) -> None:
        if not self._is_quiet and not self._bar.print_above(message):
            echo(message, err=True)

    def result(self, result: Result) -> None:
        self.line(self.describe(result))
        self.explain(result)

    def explain(self, result: Result) -> None:
        for line in result.explanation.lines() if result.explanation else ():
            self.line(f"    {line}")

    def describe(self, result: Result) -> str:
        parts = [styled(f"{result.status:<9}", _COLOURS.get(result.status)), result.name]
        if result.status != "failed":
            parts += [counted(result.points, "point"), result.location or ""]
        return "  ".join(parts).rstrip()

    def line(self, text: str) -> None:
        if text and self._shows_lines and not self._bar.print_above(text):
            echo(text)

    def summary(self, report: Report, dry_run: bool) -> None:
        runs = report.runs
        for note in summed_up(((run.name, note) for run in runs for note in run.notes), len(runs)):
            self.line(f"note: {note}")
        print_warnings(report.notes)
        print_errors([(run.name, run.error) for run in runs if run.error], len(runs))
        statuses = Counter(run.status for run in runs)
        totals = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
        if runs:
            self.line(
                f"{counted(len(runs), 'run')}: {totals}"
                + " (dry run: nothing was written)" * dry_run
            )


def print_warnings(notes: list[str]) -> None:
    """Many files that gave no run for one cause are one line."""
    lines: dict[str, list[str]] = {}  # by what is said, the files that it is said of
    for note in notes:
        parts = re.fullmatch(r"no run in (.+?): (.+)", note)
        lines.setdefault(parts[2] if parts else note, []).extend([parts[1]] if parts else [])
    for text, files in lines.items():
        line = f"no run in {listing(files, 3)}: {text}" if files else text
        echo(f"{styled('warning:', 'yellow')} {line}", err=True)


def print_errors(errors: list[tuple[str, str]], runs: int) -> None:
    """Each different error once. Unlike notes, none is ever left out."""
    names_by_error: dict[str, list[str]] = {}
    for name, error in errors:
        names_by_error.setdefault(error, []).append(name)
    lines = [_attributed(error, names, runs) for error, names in names_by_error.items()]
    for line in lines if runs else ["no run is left after --skip or --where; loosen it"]:
        echo(f"{styled('error:', 'red')} {line}", err=True)


def summed_up(notes: Iterable[tuple[str, str]], runs: int) -> list[str]:
    """Notes that differ only in their numbers and names become one line, if there are many."""
    kinds: dict[str, list[tuple[str, str]]] = {}
    for name, note in notes:
        kinds.setdefault(re.sub(_QUOTED_OR_NUMBER, "", note).partition(":")[0], []).append(
            (name, note)
        )
    lines = []
    for similar in kinds.values():
        names, (first, example) = list(dict.fromkeys(name for name, _ in similar)), similar[0]
        if all(note == example for _, note in similar):
            lines.append(_attributed(example, names, runs))
        elif len(similar) > 3:
            lines.append(_attributed(example, [first], runs))
            lines.append(
                f"{counted(len(similar) - 1, 'more note')} of that kind; --json lists them"
            )
        else:
            lines += [_attributed(note, [name], runs) for name, note in similar]
    return lines


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _attributed(text: str, names: list[str], runs: int) -> str:
    subject = text.partition(": ")[0]  # an error begins with its file
    if runs == 1 or (len(names) == 1 and f"/{names[0]}/" in f"/{subject}/"):
        return text
    if len(names) == 1:
        return f"{names[0]}: {text}"
    return f"{counted(len(names), 'run')} ({listing(names, 3)}): {text}"


def styled(text: str, colour: str | None = None, bold: bool | None = None) -> str:
    """click drops the codes again where the output is no terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour, bold=bold)
