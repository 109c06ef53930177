"""Runs a few jobs at a time, and hands their outcomes back in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

_POINTS_IN_WORK = 3_000_000


class Pool(Generic[T]):
    def __init__(self, workers: int, collect: Callable[[T], None]) -> None:
        self._workers, self._collect = workers, collect
        self._pending: deque[tuple[Future[T], set[str], int]] = deque()
        self._executor = None
        if workers > 1:
            from concurrent.futures import ThreadPoolExecutor

            self._executor = ThreadPoolExecutor(workers)

    def _make_room(self, touches: set[str], points: int) -> None:
        """Waits until a job fits, and for the earlier ones that touch any of the same things."""
        while self._pending and (
            self._pending[0][0].done()
            or len(self._pending) >= 2 * self._workers
            or points + sum(size for _, _, size in self._pending) > _POINTS_IN_WORK
            or any(touches & touched for _, touched, _ in self._pending)
        ):
            self._collect(self._pending.popleft()[0].result())

    def submit(self, job: Callable[[], T], touches: set[str], points: int) -> None:
        self._make_room(touches, points)
        if self._executor:
            self._pending.append((self._executor.submit(job), touches, points))
        else:
            self._collect(job())

    def drain(self) -> None:
        self._make_room(set(), _POINTS_IN_WORK + 1)

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
