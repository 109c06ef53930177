"""The child's side of `isolated.py`: answers each request in a thread, until its input ends."""

from __future__ import annotations

import gc
import logging
import os
import pickle
import shutil
import signal
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any

from logexport.errors import ExportError
from logexport.retrying import log

_CORE = "logexport.backends.wandb.core"


class _Answers(logging.Handler):
    """The way to the parent. What is logged goes there too, with no request's number."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__()
        self._stream = stream
        self._mutex = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(None, None, record.getMessage())

    def send(self, number: int | None, failure: Exception | None, value: object) -> None:
        with self._mutex, suppress(OSError):
            self._stream.write(pickle.dumps((number, failure, value)))
            self._stream.flush()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    requests, answers = os.fdopen(os.dup(0), "rb"), _Answers(os.fdopen(os.dup(1), "wb"))
    log.addHandler(answers)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    target, scratch = pickle.load(requests)
    exporter: Future[Any] = Future()
    threading.Thread(target=_connect, args=[exporter, target, scratch], daemon=True).start()
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            request = pickle.load(requests)
            threading.Thread(
                target=_answer, args=[exporter, answers, *request], daemon=True
            ).start()
    # If `core` is not wholly imported, no service has been started.
    if stop_service := getattr(sys.modules.get(_CORE), "stop_service", None):
        stop_service()
    shutil.rmtree(scratch, ignore_errors=True)  # in case the parent was killed
    os._exit(0)


def _connect(exporter: Future[Any], *arguments: Any) -> None:
    try:
        gc.disable()  # collecting during the import of wandb takes a tenth of a small export
        from logexport.backends.wandb.online import OnlineExporter

        gc.freeze()
        gc.enable()
        exporter.set_result(OnlineExporter(*arguments))
    except BaseException as error:
        exporter.set_exception(error)


def _answer(
    exporter: Future[Any],
    answers: _Answers,
    number: int,
    method: str,
    arguments: tuple[object, ...],
) -> None:
    failure: Exception | None = None
    value = None
    try:
        value = getattr(exporter.result(), method)(*arguments)
    except ExportError as error:
        # Only classes that the parent can load without importing wandb.
        kind = next(
            kind for kind in type(error).__mro__ if kind.__module__ == ExportError.__module__
        )
        failure = kind(str(error))
    except OSError as error:
        failure = OSError(error.errno, error.strerror, error.filename)
    except BaseException as error:
        failure = ExportError(f"wandb failed: {type(error).__name__}: {error}")
    answers.send(number, failure, value)
