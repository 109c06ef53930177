"""`--watch`: an export of what has changed, again and again."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from logexport.backends.dialect import Dialect
from logexport.exporting.batch import Batch
from logexport.exporting.destination import Destination
from logexport.exporting.readings import Written
from logexport.exporting.result import Observer, Report, Result
from logexport.merging.following import Changes, Given, Memory
from logexport.options import Options
from logexport.redact import printable


class Watch:
    """Iterate over it for each change as it is exported, or call `poll` for one pass."""

    def __init__(
        self,
        sources: Sequence[str],
        options: Options,
        dialect: Dialect,
        connect: Callable[[], Destination],
        observer: Observer,
        interval: float,
    ) -> None:
        self._sources, self._options, self._dialect = sources, options, dialect
        self._connect, self._observer, self._interval = connect, observer, interval
        self._destination = connect()  # it asks nothing until it is used
        self._stopped = threading.Event()
        self._memory = Memory()
        self._written: Written = {}
        self._said: dict[object, set[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Result]:
        for report in self.reports():
            yield from report.runs

    def reports(self) -> Iterator[Report]:
        """A pass every interval, until `stop`."""
        try:
            while not self._stopped.is_set():
                yield self.poll()
                self._stopped.wait(self._interval)
        finally:
            self.close()

    def poll(self) -> Report:
        """Exports what is new. The report has only changes, and each message only once."""
        changes = Changes(self._sources, self._options, self._memory)
        batch = Batch(
            changes,
            self._options,
            self._dialect,
            self._destination,
            _Quiet(self._observer),
            self._written,
        )
        try:
            report = batch.export(is_part=True)
        finally:
            if self._destination.was_used and not self._stopped.is_set():
                self._destination = self._connect()  # so that it is ready, and has no stale state
        outcomes = zip(sorted(changes.given.items()), report.runs, strict=True)
        told = list(filter(None, (self._take(given, result) for (_, given), result in outcomes)))
        if not self._memory.running:
            self._written.clear()
        vanished = [printable(f"{folder} has vanished") for folder in changes.vanished]
        return report._replace(runs=told, notes=self._unsaid("notes", report.notes) + vanished)

    def stop(self) -> None:
        """Ends the iteration. It may be called from another thread."""
        self._stopped.set()
        self._destination.interrupt()

    def close(self) -> None:
        self._stopped.set()
        self._destination.stop()

    def _take(self, given: Given, result: Result) -> Result | None:
        """Remembers what became of a run, and tells of it if that is news."""
        if given.key and result.error:
            self._memory.failed(given.key)
        elif given.key:
            self._memory.arrived(given.key, given, result.training == "running")
        if news := self._news_in(result, given.key or result.source):
            self._observer.result(news)
        return news

    def _news_in(self, result: Result, subject: object) -> Result | None:
        if result.error:
            return (
                result._replace(notes=[])
                if self._unsaid(("error", subject), [result.error])
                else None
            )
        self._said.pop(("error", subject), None)
        self._said.pop(("error", result.source), None)
        is_change = result.status != "unchanged"
        return result._replace(notes=self._unsaid(subject, result.notes)) if is_change else None

    def _unsaid(self, subject: object, messages: list[str]) -> list[str]:
        """Messages that differ only in their numbers are one."""
        by_kind = {re.sub(r"\b\d[\d,.]*(?![\w/.-])", "", text): text for text in messages}
        said = self._said.setdefault(subject, set()) if messages else set()
        new = [text for kind, text in by_kind.items() if kind not in said]
        said.update(by_kind)
        return new


class _Quiet(Observer):
    """Results are told once it is known which are news."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def progress(self, done: int, total: int) -> None:
        self._observer.progress(done, total)

    def waiting(self) -> None:
        self._observer.waiting()
