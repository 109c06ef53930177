"""Keeps two threads from working on one export.

Two sources that do not fit each other can both fit an export, such as an old copy and a resume.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition

from logexport.exporting.catalog import Findings


class Turns:
    def __init__(self) -> None:
        self._changed = Condition()
        self._busy: set[str] = set()
        self._turns_ended = 0
        self._last_ended: dict[str, int] = {}  # by id, that count when its last turn ended

    @contextmanager
    def at(self, look_up: Callable[[], Findings]) -> Iterator[Findings]:
        """Gives findings whose exports no other thread has touched since, or will meanwhile."""
        while True:
            began = self._turns_ended
            findings = look_up()
            ids = {match.stored.id for match in findings.matches}
            if self._take(ids, began):
                break
        try:
            yield findings
        finally:
            with self._changed:
                self._turns_ended += 1
                self._last_ended |= dict.fromkeys(ids, self._turns_ended)
                self._busy -= ids
                self._changed.notify_all()

    def _take(self, ids: set[str], began: int) -> bool:
        """Waits until they are free. False if one has had a turn since they were looked up."""
        with self._changed:
            self._changed.wait_for(lambda: self._busy.isdisjoint(ids))
            if any(self._last_ended.get(run_id, 0) > began for run_id in ids):
                return False
            self._busy |= ids
            return True
