"""Prints a watch's changes as they come, until Ctrl-C or SIGTERM."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain

from logexport.cli.output import echo
from logexport.cli.report import Printer, print_errors, print_warnings, summed_up
from logexport.exporting.result import Report, Result
from logexport.exporting.watch import Watch

_SECONDS_TO_STOP = 10


class WatchPrinter(Printer):
    def __init__(self, as_json: bool, quiet: bool) -> None:
        super().__init__(lines=not (as_json or quiet), progress=not quiet, asks=False)
        self._as_json = as_json
        self._asides: set[str] = set()

    def result(self, result: Result) -> None:
        if self._as_json:
            echo(json.dumps(result.as_json()))
        elif not result.error:
            self.line(f"{time.strftime('%H:%M:%S')}  {self.describe(result)}  ({result.training})")
            self.explain(result)

    def passed(self, report: Report) -> None:
        self._bar.close()
        runs = report.runs
        for note in summed_up(((run.name, note) for run in runs for note in run.notes), 2):
            self.line(f"note: {note}")
        print_warnings(report.notes)
        if not self._as_json:
            print_errors([(run.name, run.error) for run in runs if run.error], 2)
        if any(run.error for run in runs):
            self.aside("The watch goes on, and tries again by itself.")

    def aside(self, message: str) -> None:
        if message not in self._asides:
            self._asides.add(message)
            super().aside(message)


def follow(watch: Watch, printer: WatchPrinter, serve: Callable[[Report], None] | None) -> None:
    """`serve` begins after the first pass, which tells it what the runs are about."""

    def run(reports: Iterable[Report]) -> None:
        for report in reports:
            printer.passed(report)
            printer.aside("Watching for more. Ctrl-C ends it.")

    with watch, suppress(KeyboardInterrupt):
        reports = watch.reports()
        if not serve:
            return run(reports)
        first = next(reports)
        watcher = threading.Thread(target=run, args=[chain([first], reports)], daemon=True)
        watcher.start()
        try:
            serve(first)
        finally:
            watch.stop()
            watcher.join(_SECONDS_TO_STOP)
    return None
