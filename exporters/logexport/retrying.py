"""Repeats a server's requests while their failure may pass. A rate limit holds back all workers."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from logexport.errors import DestinationError, LogExportError
from logexport.timeout import LONG_WAIT, timeout_seconds

TOO_MANY_REQUESTS = 429
log = logging.getLogger("logexport")


class Verdict(NamedTuple):
    failure: LogExportError
    retry_for: float = 0  # a share of the timeout
    is_rate_limit: bool = False


class Retrier:
    def __init__(self, server: str, judge: Callable[[Exception], Verdict]) -> None:
        self._server, self._judge = server, judge
        self._closed = threading.Event()
        self._mutex = threading.Lock()
        self._opens_at = -math.inf
        self._limited_since = math.inf
        self._said: set[str] = set()
        self.last_answer = -math.inf  # a 429 is one too

    def ask[T](self, request: Callable[[], T]) -> T:
        rest = timeout_seconds() / 40
        while True:
            self.wait_for_turn()
            if answers := self.try_now(request):
                self._limited_since = math.inf
                return answers[0]
            self.hold_back(rest := min(2 * rest, timeout_seconds() / 2))

    def try_now[T](self, request: Callable[[], T]) -> list[T]:
        """The answer, or none if the server limits the rate."""
        began, pause = time.monotonic(), timeout_seconds() / 200
        while True:
            try:
                answers = [request()]
            except LogExportError:
                raise
            except Exception as error:
                answers, verdict = [], self._judge(error)
                if not verdict.is_rate_limit:
                    if time.monotonic() - began + pause > timeout_seconds() * verdict.retry_for:
                        raise verdict.failure from error
                    self.sleep(pause)
                    pause = min(2 * pause, timeout_seconds() / 5)
                    continue
            self.last_answer = time.monotonic()
            return answers

    def hold_back(self, seconds: float) -> None:
        """The server has answered 429, so no worker asks for a while."""
        now, longest = time.monotonic(), timeout_seconds() * LONG_WAIT
        with self._mutex:
            self._limited_since = min(self._limited_since, now)
            self._opens_at = max(self._opens_at, now + seconds)
        if now - self._limited_since > longest:
            raise DestinationError(
                f"{self._server} has turned every request away for {longest:.0f} s, as a rate "
                "limit (429) does; export again later"
            )
        self.say_once(f"{self._server} limits the rate of requests; waiting whenever it does")

    def was_limited_since(self, moment: float) -> bool:
        return self._opens_at > moment

    def wait_for_turn(self) -> None:
        self.sleep(0)
        while (seconds := self._opens_at - time.monotonic()) > 0:
            self.sleep(seconds)

    def sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise DestinationError("the export was interrupted")

    def say_once(self, message: str) -> None:
        with self._mutex:
            if message not in self._said:
                self._said.add(message)
                log.warning("%s", message)

    def close(self) -> None:
        self._closed.set()
