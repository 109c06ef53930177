"""Which folders hold which runs, so that finding one does not mean listing them all.

The index is only a cache. Event files carry their key in their names, and are searched
wherever the index is silent or wrong.
"""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from logexport.backends.files import write_whole

# Each log folder's index has a name of its own, so that merging two folders keeps both.
_INDEX_PREFIX = ".logexport.index."
_SEARCHED = "-"  # in place of a key: an entry of the log folder that has been searched


class EventFile(NamedTuple):
    sequence: int
    key: str
    run_id: str
    kind: str  # "points", or "hparams" for a file that only brings those up to date

    @property
    def name(self) -> str:
        own = f"{self.key}.{self.run_id}.{self.kind}"
        return f"events.out.tfevents.{self.sequence:010}.logexport.{own}"

    @staticmethod
    def parse(name: str) -> EventFile | None:
        match name.split("."):
            case ["events", "out", "tfevents", number, "logexport", key, run_id, kind] if (
                number.isdecimal()
            ):
                return EventFile(int(number), key, run_id, kind)
        return None


def event_files(folder: str) -> list[EventFile]:
    """The folder's files that logexport wrote, in the order that TensorBoard reads them."""
    try:
        return sorted(filter(None, map(EventFile.parse, os.listdir(folder))))
    except (FileNotFoundError, NotADirectoryError):
        return []


class Index:
    def __init__(self, logdir: str) -> None:
        self._logdir = logdir
        self._folders: dict[str, list[str]] = defaultdict(list)
        self._unsaved: list[tuple[str, str]] = []
        self._searched_all = False
        self._outdated: list[str] = []
        entries = os.listdir(logdir) if os.path.isdir(logdir) else []
        self._files = sorted(name for name in entries if name.startswith(_INDEX_PREFIX))
        for name in self._files:
            with open(
                os.path.join(logdir, name), encoding="utf-8", errors="surrogateescape"
            ) as file:
                for line in file.read().split("\n"):
                    key, _, folder = line.partition("\t")
                    self._folders[key].append(folder)
        self._search(set(entries).difference(self._folders[_SEARCHED]))

    def folders(self, key: str) -> list[str]:
        """The folders, relative to the log folder, that have event files with this key."""
        listed = sorted(set(self._folders.get(key, ())))
        found = [folder for folder in listed if self._holds(folder, key)]
        if found == listed or self._searched_all:
            return found
        # A run was moved or deleted.
        self._folders.clear()
        self._unsaved.clear()
        self._outdated, self._files, self._searched_all = self._files, [], True
        self._search(set(os.listdir(self._logdir)))
        return self.folders(key)

    def add(self, key: str, folder: str) -> None:
        """Called before the event file is written, so that no run is ever missing here."""
        self._note(key, folder)
        self._note(_SEARCHED, folder.partition("/")[0])
        lines = "".join(f"\n{key}\t{folder}" for key, folder in self._unsaved)
        data = lines.encode(errors="surrogateescape")
        if self._files:
            with open(os.path.join(self._logdir, self._files[0]), "ab") as file:
                file.write(data)
        else:
            name = _INDEX_PREFIX + os.urandom(4).hex()
            write_whole(os.path.join(self._logdir, name), [data])
            self._files = [name]
        self._unsaved.clear()
        while self._outdated:
            with suppress(FileNotFoundError):
                os.remove(os.path.join(self._logdir, self._outdated.pop()))

    def _holds(self, folder: str, key: str) -> bool:
        inside = not os.path.isabs(folder) and os.pardir not in folder.split("/")
        return inside and any(f.key == key for f in event_files(os.path.join(self._logdir, folder)))

    def _search(self, entries: set[str]) -> None:
        for entry in sorted(entries):
            if file := EventFile.parse(entry):
                self._note(file.key, os.curdir)
            elif not entry.startswith(".logexport"):
                for folder, _, names in os.walk(os.path.join(self._logdir, entry)):
                    for key in {file.key for file in map(EventFile.parse, names) if file}:
                        self._note(key, os.path.relpath(folder, self._logdir).replace(os.sep, "/"))
                self._note(_SEARCHED, entry)

    def _note(self, key: str, folder: str) -> None:
        self._folders[key].append(folder)
        self._unsaved.append((key, folder))
