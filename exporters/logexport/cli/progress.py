"""A progress bar on a terminal. It appears, and rich is imported, only once work takes a while."""

from __future__ import annotations

import os
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_DELAY = 0.4


class ProgressBar:
    def __init__(self, verb: str, wanted: bool = True) -> None:
        self._verb = verb
        self._counts: tuple[int, int | None] = (0, None)
        self._mutex = threading.Lock()
        self._bar: Progress | None = None
        self._timer = threading.Timer(_DELAY, self._show)
        self._timer.daemon = True
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        if wanted and sys.stderr.isatty() and not is_plain:
            self._timer.start()

    def update(self, done: int, total: int | None) -> None:
        with self._mutex:
            self._counts = done, total
            if self._bar:
                self._bar.update(self._bar.task_ids[0], completed=done, total=total)

    def print_above(self, text: str) -> bool:
        """Prints a line that may hold colour codes, if the bar is in its way."""
        with self._mutex:
            if self._bar and sys.stdout.isatty():
                from rich.text import Text

                self._bar.console.print(Text.from_ansi(text), soft_wrap=True)
                return True
        return False

    def close(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _show(self) -> None:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn(self._verb),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        with self._mutex:
            bar.add_task("", completed=self._counts[0], total=self._counts[1])
            bar.start()
            self._bar = bar
