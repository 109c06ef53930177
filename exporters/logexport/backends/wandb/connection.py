"""Requests and uploads that outlast a slow link or a rate limit, but not a dead server."""

from __future__ import annotations

import math
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from logexport.backends.wandb.core import WITHOUT_STATUS, Core, Sync
from logexport.errors import DestinationError, ExportError, LoginError
from logexport.retrying import TOO_MANY_REQUESTS, Retrier, Verdict
from logexport.timeout import timeout_seconds

_PING = "query Ping { viewer { id } }"
_SECONDS_BETWEEN_LOOKS = 0.1
# W&B has given a deleted run's id the statuses 400, 409 and 410 over the years.
_DELETED = "previously created and deleted"
_CONFLICT, _GONE = 409, 410
_GRAPHQL_ERROR = r"input(?::\d+)*: "  # how wandb words an error that came with the status 200


class DeletedIdError(ExportError):
    pass


class RefusedRequestError(ExportError):
    """The server is well, but does not take this request. It may take a smaller one."""


class DeniedError(DestinationError):
    """The login is good, but not for this entity or project."""


class Connection:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.retrier = Retrier(core.url, self._judge)
        self._pinging = threading.Lock()
        self._death: DestinationError | None = None

    def graphql(self, query: str, **variables: object) -> Any:
        return self.ask(lambda: self._core.graphql(query, variables))

    def ask[T](self, request: Callable[[], T]) -> T:
        return self.retrier.ask(lambda: self._attend(request, lambda: None))

    def upload(self, path: str, resume: bool) -> None:
        self.retrier.wait_for_turn()
        sync = self._core.sync(path, resume)
        try:
            self._attend(sync.wait, self._watcher(sync))
        except ExportError:
            sync.cancel()
            raise
        if refusal := sync.refusal():
            raise self._verdict(refusal).failure

    def _watcher(self, sync: Sync) -> Callable[[], None]:
        """Sync repeats a request by itself. This decides for how long."""
        failing_since = math.inf

        def look() -> None:
            nonlocal failing_since
            verdicts = [self._verdict(setback) for setback in sync.setbacks()]
            if any(verdict.is_rate_limit for verdict in verdicts):
                self.retrier.hold_back(3 * _SECONDS_BETWEEN_LOOKS)
            verdicts = [verdict for verdict in verdicts if not verdict.is_rate_limit]
            failing_since = min(failing_since, time.monotonic()) if verdicts else math.inf
            for verdict in verdicts:
                if not verdict.retry_for or time.monotonic() - failing_since > timeout_seconds():
                    raise verdict.failure

        return look

    def _attend[T](self, work: Callable[[], T], look: Callable[[], None]) -> T:
        """wandb does not tell how a transfer is going, so a long one is judged by a short one."""
        outcome: Future[T] = Future()
        threading.Thread(target=_fulfil, args=[outcome, work], daemon=True).start()
        began = time.monotonic()
        while wait([outcome], _SECONDS_BETWEEN_LOOKS).not_done:
            look()
            if time.monotonic() - max(began, self.retrier.last_answer) > timeout_seconds() / 4:
                self._ping()
            if (
                time.monotonic() - began > 2 * timeout_seconds()
                and not self.retrier.was_limited_since(began)
            ):
                self.retrier.say_once(
                    f"a transfer takes long; waiting while {self._core.url} answers"
                )
        return outcome.result()

    def _ping(self) -> None:
        """One worker asks for all."""
        if self._death:
            raise self._death
        if self._pinging.acquire(blocking=False):
            try:
                if not self.retrier.try_now(
                    lambda: self._core.graphql(_PING, {}, timeout_seconds())
                ):
                    self.retrier.hold_back(timeout_seconds() / 20)
            except DestinationError as error:
                self._death = error
                raise
            finally:
                self._pinging.release()

    def _judge(self, error: Exception) -> Verdict:
        return self._verdict(
            str(error), getattr(getattr(error, "response", None), "http_status", 0)
        )

    def _verdict(self, text: str, status: int = 0) -> Verdict:
        """wandb gives the status of a request that it has repeated only in its message."""
        url, reason = self._core.url, " ".join(text.split())
        if stated := re.search(r"(?:HTTP|returned error) (\d{3}): (.*)", reason):
            status, reason = int(stated[1]), stated[2]
        if in_json := re.search(r'"(?:message|error)": ?"((?:[^"\\]|\\.)*)"', reason):
            reason = in_json[1]
        reason = re.sub(
            r'(?:retrying:? )?(?:Post|Get) "\S+": ', "", reason.rpartition("while retrying: ")[2]
        )[:300]
        if status == TOO_MANY_REQUESTS or (not status and re.search(WITHOUT_STATUS, reason)):
            return Verdict(ExportError(reason), is_rate_limit=True)
        if _DELETED in reason or status in (_CONFLICT, _GONE):
            return Verdict(DeletedIdError(reason))
        if status == 401:
            advice = "run 'wandb login --relogin'"
            return Verdict(LoginError(f"{url} refused the login ({reason}); {advice}"))
        if status == 403 or "permission denied" in reason:
            return Verdict(DeniedError(reason))
        if 400 <= status < 500 and status != 408:
            return Verdict(RefusedRequestError(f"{url} refused it ({status}: {reason})"))
        if not status and re.match(_GRAPHQL_ERROR, reason):  # some of these pass
            return Verdict(RefusedRequestError(f"{url} refused it ({reason})"), retry_for=0.05)
        if re.search("did not respond in time|deadline exceeded|Timeout exceeded", reason):
            return Verdict(DestinationError(f"{url} does not answer; export again when it does"))
        cause = f"{status}: {reason}" if status else reason
        message = f"{url} cannot be reached or keeps failing ({cause}); export again later"
        return Verdict(DestinationError(message), retry_for=0.3)


def _fulfil[T](outcome: Future[T], work: Callable[[], T]) -> None:
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)
