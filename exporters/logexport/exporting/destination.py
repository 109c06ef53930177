"""An exporter as one export sees it: locked, and never asked again once it is down."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from contextlib import ExitStack
from threading import Lock
from typing import Any, cast

from logexport.backends.protocol import (
    Exporter,
    LiveLog,
    LiveRun,
    Plan,
    Points,
    Stored,
    Survey,
    Update,
)
from logexport.errors import (
    ChangedError,
    DestinationError,
    ExportError,
    OptionError,
    describe_os_error,
)
from logexport.exporting.lock import locked


class Destination:
    """In a dry run, nothing is written or removed."""

    def __init__(self, connect: Callable[[], Exporter], dry_run: bool) -> None:
        self.is_dry_run = dry_run
        self._down: DestinationError | None = None
        self._resources = ExitStack()
        self.was_used = False
        self._mutex = Lock()
        self._new_names: set[str] = set()
        self._is_name_taken: dict[str, bool] = {}
        self._planned: set[str] = set()
        self._exporter: Exporter | None = None
        try:
            self._exporter = self._call(connect)
        except ExportError as error:
            self._down = self._down or DestinationError(str(error))
        self.concurrency = self._exporter.concurrency if self._exporter else 1
        self.can_list = hasattr(self._exporter, "find_all")
        self.can_survey = hasattr(self._exporter, "survey")

    def lock(self, on_wait: Callable[[], None]) -> None:
        is_first, self.was_used = not self.was_used, True
        if not is_first or self.is_dry_run or not self._exporter:
            return
        try:
            self._resources.enter_context(locked(self._exporter.lock_path, on_wait))
        except OSError as error:
            self._down = DestinationError(
                f"cannot write to the destination: {describe_os_error(error)}"
            )

    def find(self, key: str) -> list[Stored]:
        return self._call(self._open().find, key)

    def survey(self, keys: list[str], planned: dict[str, Plan]) -> Survey:
        survey: Survey = self._call(cast("Any", self._open()).survey, keys, planned)
        self._is_name_taken |= {name: name in survey.taken_names for name in planned}
        return survey

    def find_all(self, only_format_1: bool) -> tuple[list[Stored], bool]:
        """The runs, and whether those of every format are among them."""
        exporter = self._open()
        is_narrowed = only_format_1 and hasattr(exporter, "find_format_1")
        method = getattr(exporter, "find_format_1" if is_narrowed else "find_all")
        return self._call(method), not is_narrowed

    def additions(self, stored: Stored) -> list[str]:
        return [] if self.is_only_planned(stored) else self._optional("additions", stored)

    def current(self, stored: Stored) -> Stored:
        """The run with the name, params and tags that it has now. Its mark must be unchanged."""
        if self.is_only_planned(stored):
            return stored
        exporter = self._open()
        if hasattr(exporter, "find_again"):
            found = self._call(exporter.find_again, stored)
        else:
            found = self.find(stored.mark.key)
        for now in found:
            if now.reference == stored.reference:
                return cast("Stored", now._replace(mark=stored.mark))
        raise ChangedError(f"something else is writing to '{stored.name}'; export again later")

    def is_only_planned(self, stored: Stored) -> bool:
        """Whether a dry run has pretended to write this run, so that it cannot be read."""
        return stored.id in self._planned

    def find_live(self) -> list[LiveRun]:
        return self._optional("find_live")

    def live_files(self) -> list[str]:
        return self._optional("live_files")

    def read_live(self, run: LiveRun) -> LiveLog:
        return cast("LiveLog", self._call(cast("Any", self._open()).read_live, run))

    def claim_name(self, name: str) -> bool:
        """Whether the name was free. It is not from now on."""
        with self._mutex:
            if name in self._new_names:
                return False
            self._new_names.add(name)
        if name in self._is_name_taken:
            return not self._is_name_taken[name]
        return not self._call(self._open().has_name, name)

    def release_name(self, name: str) -> None:
        """After a write that failed. The destination is asked about it afresh."""
        with self._mutex:
            self._new_names.discard(name)
            self._is_name_taken.pop(name, None)

    def write(self, update: Update) -> Stored:
        self._optional("check", update)
        if not self.is_dry_run:
            return self._call(self._open().write, update)
        if earlier := update.earlier:
            stored = update.applied(earlier.id, earlier.location)
        else:
            stored = update.applied(f"planned-{update.name}-{update.mark.seal}", "")
        self._planned.add(stored.id)
        return stored

    def read(self, stored: Stored) -> dict[str, Points]:
        held = {} if self.is_only_planned(stored) else self._call(self._open().read, stored)
        return {
            name: Points(*map(_as_array, "qdd", points))
            for name, points in held.items()
            if points.steps
        }

    def remove(self, stored: Stored) -> None:
        if not self.is_dry_run:
            self._call(self._open().remove, stored)

    def interrupt(self) -> None:
        self._down = DestinationError("the export was interrupted")

    def stop(self) -> None:
        self.interrupt()
        exporter, self._exporter = self._exporter, None
        if exporter:
            exporter.close()

    def unlock(self) -> None:
        self._resources.close()

    def _optional(self, method: str, *arguments: object) -> list[Any]:
        return self._call(getattr(self._open(), method, lambda *_: []), *arguments)

    def _open(self) -> Exporter:
        exporter = self._exporter
        if self._down:
            raise type(self._down)(str(self._down))
        assert exporter
        return exporter

    def _call[**P, T](self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except DestinationError as error:
            self._down = self._down or type(error)(str(error))
            raise
        except (ExportError, OptionError):
            raise
        except OSError as error:
            raise ExportError(f"the destination failed: {describe_os_error(error)}") from error
        except Exception as error:  # a plugin's fault must not stop the other runs
            raise ExportError(f"the exporter failed: {type(error).__name__}: {error}") from error


def _as_array(typecode: str, numbers: Any) -> Any:
    """A plugin may give lists."""
    return numbers if isinstance(numbers, array) else array(typecode, numbers)
