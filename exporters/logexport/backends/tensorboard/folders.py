"""The names of logexport's event files, which say what run each is of, and where they lie."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import NamedTuple

from logexport.tfrecord import OWN_FILES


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


def lineage_of(run_id: str) -> str:
    """What the ids of a run, of its rewrites and of copies of either have in common."""
    return run_id[:8]


def event_files(folder: str) -> list[EventFile]:
    """The folder's files that logexport wrote, in the order that TensorBoard reads them."""
    try:
        return sorted(filter(None, map(EventFile.parse, os.listdir(folder))))
    except (FileNotFoundError, NotADirectoryError):
        return []


class Contents(NamedTuple):
    folders_by_key: dict[str, list[str]]  # relative to the log folder
    folders_by_lineage: dict[str, set[str]]
    other_files: list[str]  # event files that logexport did not write


def contents_of(logdir: str) -> Contents:
    """Users move runs, so all folders are listed."""
    found, lineages, others = defaultdict(list), defaultdict(set), []
    for top in [logdir, *_linked_folders(logdir)]:
        for folder, _, names in os.walk(top):
            name = folder[len(logdir) :].strip(os.sep).replace(os.sep, "/") or os.curdir
            name = os.fsencode(name).decode(errors="surrogateescape")
            own = list(filter(None, map(EventFile.parse, names)))
            for key in {file.key for file in own}:
                found[key].append(name)
            for file in own:
                lineages[lineage_of(file.run_id)].add(name)
            foreign = (name for name in names if "tfevents" in name and OWN_FILES not in name)
            others += [os.path.join(folder, name) for name in foreign]
    return Contents(found, lineages, others)


def _linked_folders(logdir: str) -> list[str]:
    if not os.path.isdir(logdir):
        return []
    with os.scandir(logdir) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
