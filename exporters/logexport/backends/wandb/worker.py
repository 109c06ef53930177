"""The child's side of `isolated.py`: answers each request in a thread, until its input ends."""

from __future__ import annotations

import gc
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


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    target, scratch = pickle.load(requests)
    exporter: Future[Any] = Future()
    threading.Thread(target=_connect, args=[exporter, target, scratch], daemon=True).start()
    mutex = threading.Lock()
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            request = pickle.load(requests)
            threading.Thread(
                target=_answer, args=[exporter, answers, mutex, *request], daemon=True
            ).start()
    _stop_service()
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
    answers: IO[bytes],
    mutex: threading.Lock,
    number: int,
    method: str,
    argument: object,
) -> None:
    failure, value = None, None
    try:
        value = getattr(exporter.result(), method)(argument)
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
    with mutex, suppress(OSError):
        answers.write(pickle.dumps((number, failure, value)))
        answers.flush()


def _stop_service() -> None:
    """wandb's service would notice by itself, but only after it has sent a little more."""
    with suppress(AttributeError, KeyError, OSError):
        process = sys.modules["wandb.sdk.wandb_setup"]._singleton._connection._proc._process
        process.kill()
        process.wait()
