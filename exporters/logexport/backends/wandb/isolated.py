"""Runs the online exporter in a process of its own.

wandb keeps its settings and its service in global state, so only in a child can they not touch
the caller's own run. A stuck upload ends when the child does.
"""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from typing import Any, cast

from logexport import errors
from logexport.backends.files import server_lock_path
from logexport.backends.protocol import LiveLog, LiveRun, Plan, Points, Stored, Survey, Update
from logexport.backends.wandb.dialect import GROUP_TAG, check_group
from logexport.backends.wandb.target import Target
from logexport.errors import DestinationError
from logexport.retrying import log
from logexport.timeout import timeout_seconds

# The package may be on the path only by the caller's doing.
_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from logexport.backends.wandb.worker import main; main()"
)
_KEPT_OUTPUT = 2000


class IsolatedExporter:
    concurrency = 16

    def __init__(self, target: Target) -> None:
        self.lock_path = server_lock_path(
            os.environ.get("WANDB_BASE_URL", "").rstrip("/"), target.project
        )
        environment = _environment()
        self._scratch = tempfile.mkdtemp(prefix="logexport-")
        self._mutex = threading.Lock()
        self._numbers = count()
        self._pending: dict[int, Future[Any]] = {}
        self._has_ended = False
        self._output = b""
        root = os.path.dirname(os.path.dirname(errors.__file__))
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, root],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment | {"TMPDIR": self._scratch},
        )
        self._readers = [
            threading.Thread(target=f, daemon=True) for f in (self._answers, self._chatter)
        ]
        for reader in self._readers:
            reader.start()
        self._send((target, self._scratch))

    def survey(self, keys: list[str], planned: dict[str, Plan]) -> Survey:
        return cast("Survey", self._call("survey", keys, planned))

    def find(self, key: str) -> list[Stored]:
        return self.survey([key], {}).exports

    def has_name(self, name: str) -> bool:
        return name in self.survey([], {name: Plan()}).taken_names

    def find_all(self) -> list[Stored]:
        return cast("list[Stored]", self._call("find_all", False))

    def find_format_1(self) -> list[Stored]:
        return cast("list[Stored]", self._call("find_all", True))

    def find_again(self, stored: Stored) -> list[Stored]:
        return cast("list[Stored]", self._call("find_again", stored))

    def additions(self, stored: Stored) -> list[str]:
        return cast("list[str]", self._call("additions", stored))

    def read_live(self, run: LiveRun) -> LiveLog:
        return cast("LiveLog", self._call("read_live", run))

    def check(self, update: Update) -> None:
        check_group(update.tags.get(GROUP_TAG))

    def write(self, update: Update) -> Stored:
        return cast("Stored", self._call("write", update))

    def read(self, stored: Stored) -> dict[str, Points]:
        return cast("dict[str, Points]", self._call("read", stored))

    def remove(self, stored: Stored) -> None:
        self._call("remove", stored)

    def close(self) -> None:
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()  # on which the child stops wandb's service, and exits
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        self._child.kill()
        self._child.wait()
        # wandb's service holds the child's output open, so its end shows that both are gone.
        for reader in self._readers:
            reader.join(5)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _call(self, method: str, *arguments: object) -> object:
        answer: Future[object] = Future()
        with self._mutex:
            if self._has_ended:
                raise self._ended()
            self._pending[number := next(self._numbers)] = answer
        self._send((number, method, arguments))
        return answer.result()

    def _send(self, message: object) -> None:
        assert self._child.stdin
        with suppress(OSError, ValueError):  # `_answers` reports a child that has ended
            self._child.stdin.write(pickle.dumps(message))
            self._child.stdin.flush()

    def _answers(self) -> None:
        assert self._child.stdout
        with self._child.stdout as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                number, error, value = pickle.load(stream)
                if number is None:
                    log.warning("%s", value)
                    continue
                answer = self._pending.pop(number)
                answer.set_exception(error) if error else answer.set_result(value)
        self._readers[1].join(1)
        with self._mutex:
            self._has_ended = True
            for answer in self._pending.values():
                answer.set_exception(self._ended())

    def _chatter(self) -> None:
        assert self._child.stderr
        with self._child.stderr as stream:
            for line in stream:
                self._output = (self._output + line)[-_KEPT_OUTPUT:]

    def _ended(self) -> DestinationError:
        last_words = self._output.decode(errors="replace").strip().rpartition("\n")[2]
        return DestinationError(f"the process that runs wandb has ended ({last_words or 'killed'})")


def _environment() -> dict[str, str]:
    timeout_seconds()  # a wrong setting is a wrong call, so it is raised here
    defaults = {"WANDB_ERROR_REPORTING": "false"}
    # What describes the caller's own run, or this machine, must not reach the exported ones.
    own_run = (
        "SERVICE",
        "RUN_ID",
        "RESUME",
        "NAME",
        "NOTES",
        "TAGS",
        "SWEEP_ID",
        "JOB_TYPE",
        "RUN_GROUP",
    )
    dropped = {f"WANDB_{name}" for name in (*own_run, "RESUME_FROM", "FORK_FROM", "CONFIG_PATHS")}
    inherited = {key: value for key, value in os.environ.items() if key not in dropped}
    fixed = {"WANDB_PROGRAM": "logexport", "WANDB_MODE": "online", "WANDB_X_DISABLE_STATS": "true"}
    return defaults | inherited | fixed
