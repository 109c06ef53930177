"""Keeps each run in a folder. Every export adds an event file that opens with the run's state."""

from __future__ import annotations

import json
import os
import time
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from logexport.backends.files import LOCK_NAME, remove_empty_folders, safe_path, write_whole
from logexport.backends.mark import Mark
from logexport.backends.protocol import Points, Stored, Update
from logexport.backends.tensorboard import events
from logexport.backends.tensorboard.folders import (
    Contents,
    EventFile,
    contents_of,
    event_files,
    lineage_of,
)
from logexport.backends.tensorboard.hparams import Columns
from logexport.errors import ExportError, OptionError

_RUNS_ASKED_FOR_TYPES = 50
_MOST_FILES = 100
_EMPTY_FILES_KEPT = 10
_BYTES = "surrogateescape"
_STATE_OPENING = b'{"logexport":'


class TensorBoardExporter:
    concurrency = 1

    def __init__(self, logdir: str) -> None:
        if "://" in logdir or not logdir:
            raise OptionError(f"--logdir must be a folder on this machine, not '{logdir}'")
        self._logdir = logdir
        self.lock_path = os.path.join(logdir, LOCK_NAME)

    @cached_property
    def _contents(self) -> Contents:
        return contents_of(self._logdir)

    @property
    def _folders(self) -> dict[str, list[str]]:
        return self._contents.folders_by_key

    @cached_property
    def _columns(self) -> Columns:
        columns, keys = Columns(), list(self._folders)
        for key in keys[:: len(keys) // _RUNS_ASKED_FOR_TYPES + 1]:
            with suppress(ExportError):
                for stored, retyped in self._in_folder(self._folders[key][0], key):
                    columns.learn(stored, retyped)
        return columns

    def find(self, key: str) -> list[Stored]:
        names = sorted(set(self._folders.get(key, ())))
        found = (stored for name in names for stored, _ in self._in_folder(name, key))
        return [stored for stored in found if not self._is_copy(stored)]

    def find_again(self, stored: Stored) -> list[Stored]:
        return [found for found, _ in self._in_folder(stored.name, stored.mark.key)]

    def find_all(self) -> list[Stored]:
        return [stored for key in list(self._folders) for stored in self.find(key)]

    def additions(self, stored: Stored) -> list[str]:
        names = os.listdir(stored.location)
        return [name for name in names if "tfevents" in name and not EventFile.parse(name)]

    def live_files(self) -> list[str]:
        return self._contents.other_files

    def has_name(self, name: str) -> bool:
        folder = self._folder(safe_path(name))
        if not os.path.isdir(folder):
            return os.path.lexists(folder)
        with os.scandir(folder) as entries:
            # Another tool's file may be empty only so far.
            return any(
                "tfevents" in entry.name
                and (entry.stat().st_size or not EventFile.parse(entry.name))
                for entry in entries
            )

    def write(self, update: Update) -> Stored:
        earlier = update.earlier
        same_folder = earlier or next(
            (old for old in update.replaces if old.name == update.name), None
        )
        name = same_folder.name if same_folder else safe_path(update.name)
        folder = self._folder(name)
        stored = update.applied(earlier.id if earlier else _new_id(update.replaces), folder)
        sequences = [file.sequence for file in event_files(folder)]
        # A running TensorBoard only reads on in files with later names.
        sequence = max(int(time.time()), max(sequences, default=0) + 1)
        file = EventFile(sequence, update.mark.key, stored.id, "points")
        if not earlier:
            self._folders[file.key].append(name)
        elif update.params or update.tags:
            # Both loaders take the hyper-parameters from the first file that has any.
            first = file._replace(sequence=max(0, sequences[0] - 1), kind="hparams")
            start = update.mark.start
            write_whole(
                os.path.join(folder, first.name),
                [events.file_version(start), events.hparams(start, self._columns.fitted(stored))],
            )
        write_whole(os.path.join(folder, file.name), _events(update, stored, self._columns, name))
        return stored._replace(name=name)

    def read(self, stored: Stored) -> dict[str, Points]:
        from tensorboard.compat.proto.event_pb2 import Event

        series: dict[str, Points] = defaultdict(lambda: Points(array("q"), array("d"), array("d")))
        for file in _files_with_points(stored.location):
            if file.run_id != stored.id:
                continue
            with open(os.path.join(stored.location, file.name), "rb") as stream:
                for event in map(Event.FromString, events.read_records(stream)):
                    step, date, numbers = event.step, event.wall_time, event.summary.value
                    if numbers and not numbers[0].HasField("simple_value"):
                        continue  # the hyper-parameters, the facts or the chart
                    for value in numbers:
                        steps, values, times = series[value.tag]
                        steps.append(step)
                        values.append(value.simple_value)
                        times.append(date)
        return dict(series)

    def remove(self, stored: Stored) -> None:
        folder = stored.location
        others = {file for file in _files_with_points(folder) if file.run_id != stored.id}
        other_runs = {file.run_id for file in others}
        files = [file for file in event_files(folder) if file.run_id not in other_runs]
        for file in files:
            path = os.path.join(folder, file.name)
            if others and file in files[-_EMPTY_FILES_KEPT:]:
                # The Python loader stops reading a folder when its current file vanishes.
                write_whole(path, [])
            else:
                os.remove(path)
        parts = stored.name.split("/")
        remove_empty_folders([self._folder("/".join(parts[: n + 1])) for n in range(len(parts))])

    def close(self) -> None:
        """Nothing is kept open."""

    def _is_copy(self, stored: Stored) -> bool:
        """Whether the user copied this run's folder, and the original is still there.

        A run that lies where it was written is an original. Where every folder of a lineage has
        been renamed, the original is the one that was kept up longest, or else the oldest.
        """
        lineage = lineage_of(stored.id)
        names = self._contents.folders_by_lineage[lineage]
        if len(names) < 2:
            return False
        claims = {name: _claim(self._folder(name), name, lineage) for name in sorted(names)}
        is_where_written = claims[stored.name][0]
        return not is_where_written and stored.name != max(claims, key=claims.__getitem__)

    def _in_folder(self, name: str, key: str) -> list[tuple[Stored, list[str]]]:
        folder = self._folder(name)
        by_run: dict[str, list[EventFile]] = defaultdict(list)
        for file in _files_with_points(folder):
            by_run[file.run_id] += [file] * (file.key == key)
        return [_read_state(folder, name, files) for files in by_run.values() if files]

    def _folder(self, name: str) -> str:
        """Names are in UTF-8 whatever the locale, which may have no such letters."""
        return os.path.join(self._logdir, *os.fsdecode(name.encode(errors=_BYTES)).split("/"))


def _new_id(replaces: list[Stored]) -> str:
    """A rewritten run keeps the start of its id, by which copies of the old one are known."""
    return (lineage_of(replaces[0].id) if replaces else "") + os.urandom(4).hex()


def _claim(folder: str, name: str, lineage: str) -> tuple[bool, int, float]:
    """A folder's claim to be the original of a lineage. The greatest holds."""
    files = [file for file in _files_with_points(folder) if lineage_of(file.run_id) == lineage]
    if not files:
        return False, -1, 0.0
    path = os.path.join(folder, files[-1].name)
    state = _state_in(path)
    written_to = state.get("folder") or safe_path(Mark.decode(state["logexport"]).name)
    return written_to == name, files[-1].sequence, -os.stat(path).st_ctime


def _files_with_points(folder: str) -> list[EventFile]:
    return [
        file
        for file in event_files(folder)
        if file.kind == "points" and os.path.getsize(os.path.join(folder, file.name))
    ]


def _events(
    update: Update, stored: Stored, columns: Columns, folder_name: str
) -> Iterator[bytes | bytearray]:
    mark = update.mark
    state: dict[str, object] = {
        "logexport": mark.encode(),
        "params": stored.params,
        "tags": stored.tags,
    }
    state |= {"finals": stored.finals, "retyped": columns.retyped(stored), "folder": folder_name}
    yield events.file_version(mark.start)
    yield events.log_message(mark.start, json.dumps(state))
    if not update.earlier:
        yield events.session_start(mark.start)
        yield events.hparams(mark.start, columns.fitted(stored))
    yield events.custom_scalars(mark.start, update.charts)
    for curves in update.curves_and_finals():
        yield from events.scalars(curves)
    if update.facts:
        # Indented, it is a code block, so that nothing in it is read as Markdown.
        lines = (
            f"    {key}: {' '.join(str(value).split())}" for key, value in update.facts.items()
        )
        yield events.text(mark.end, update.last_step, "logexport", "\n".join(lines))


def _read_state(folder: str, name: str, files: list[EventFile]) -> tuple[Stored, list[str]]:
    """The run, and which of its params had to take their column's type."""
    state = _state_in(os.path.join(folder, files[-1].name))
    mark = Mark.decode(state["logexport"])
    labels = state["params"], state["tags"], state["finals"]
    stored = Stored(files[-1].run_id, name, folder, mark, True, *labels)
    return stored._replace(is_fragmented=len(files) >= _MOST_FILES), state.get("retyped", [])


def _state_in(path: str) -> Any:
    with open(path, "rb") as stream:
        head = b"".join(islice(events.read_records(stream), 2))
    if _STATE_OPENING not in head:
        raise ExportError(
            f"{path} was rewritten by another program; delete its folder and export again"
        )
    return json.loads(head[head.index(_STATE_OPENING) :])
