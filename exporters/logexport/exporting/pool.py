"""Runs a few jobs at a time, and hands their outcomes back in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

_POINTS_IN_WORK = 3_000_000


class Pool[Task, Outcome]:
    def __init__(
        self,
        workers: int,
        work: Callable[[Task], Outcome],
        collect: Callable[[Outcome], None],
        must_follow: Callable[[Task, Task], bool],
    ) -> None:
        self._workers, self._work, self._collect = workers, work, collect
        self._must_follow = must_follow
        self._pending: deque[tuple[Future[Outcome], Task, int]] = deque()
        self._executor = ThreadPoolExecutor(workers) if workers > 1 else None

    def submit(self, task: Task, points: int) -> None:
        """Waits until the task fits, and for the earlier ones that it must follow."""
        if not self._executor:
            self._collect(self._work(task))
            return
        before = [at for at, job in enumerate(self._pending, 1) if self._must_follow(task, job[1])]
        for _ in range(max(before, default=0)):
            self._collect_next()
        while self._pending and (
            self._pending[0][0].done()
            or len(self._pending) >= 2 * self._workers
            or points + sum(size for _, _, size in self._pending) > _POINTS_IN_WORK
        ):
            self._collect_next()
        self._pending.append((self._executor.submit(self._work, task), task, points))

    def drain(self) -> None:
        while self._pending:
            self._collect_next()

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def _collect_next(self) -> None:
        self._collect(self._pending.popleft()[0].result())
