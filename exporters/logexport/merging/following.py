"""Reads the same sources again and again, and gives only the runs that have changed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import chain
from time import time
from typing import Any, NamedTuple

from logexport.merging.activity import is_recent, status_of
from logexport.merging.runs import Entry, Loader, Position
from logexport.model import Failure, Run
from logexport.options import Options
from logexport.sources.discover import NothingFound
from logexport.sources.files import LocalFiles
from logexport.sources.places import Group

RunKey = tuple[str, str]
_MOST_PASSES_BETWEEN_TRIES = 8


class Given(NamedTuple):
    """What is kept of an entry until its result is known."""

    key: RunKey | None  # None for a source that failed
    fingerprint: int = 0
    if_running: Entry | None = None


@dataclass
class Memory:
    """What the passes so far have seen. Only a run that may still grow has its points here."""

    passes: int = 0
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # by path, each `File.memo`
    listed: set[str] = field(default_factory=set)  # the folders
    stamps: dict[str, int] = field(default_factory=dict)  # by a group's path
    ended: set[str] = field(default_factory=set)  # groups whose runs have all finished
    sizes: dict[RunKey, tuple[int, float | None]] = field(default_factory=dict)  # and when it grew
    delivered: dict[RunKey, int] = field(default_factory=dict)  # the fingerprints
    running: dict[RunKey, Entry] = field(default_factory=dict)
    retries: dict[RunKey, tuple[int, int]] = field(default_factory=dict)  # the pass, and its gap

    def changed(self, stamps: dict[str, int]) -> set[str]:
        """The groups whose files have changed, or whose next try is due."""
        due = {folder for (folder, _), (at, _) in self.retries.items() if at <= self.passes}
        return due | {path for path in stamps if stamps[path] != self.stamps.get(path)}

    def vanished(self, gone: Set[str]) -> list[str]:
        folders = {folder for folder, _ in self.running if folder in gone}
        return sorted(folder for folder in folders if not os.path.lexists(folder))

    def foresaw(self, group: Group) -> bool:
        """A job makes its folder, or opens its log, well before its first point; no copy does."""
        return group.source in self.listed or any(
            log.file.label in self.files for log in group.logs
        )

    def arrived(self, key: RunKey, given: Given, is_running: bool) -> None:
        self.retries.pop(key, None)
        self.running.pop(key, None)
        self.delivered[key] = given.fingerprint
        if is_running and given.if_running:
            self.running[key] = given.if_running

    def failed(self, key: RunKey) -> None:
        gap = (
            min(2 * self.retries[key][1], _MOST_PASSES_BETWEEN_TRIES) if key in self.retries else 1
        )
        self.retries[key] = self.passes + gap, gap

    def forget(self, folders: set[str]) -> None:
        for known in (self.sizes, self.delivered, self.retries) if folders else ():
            for key in [key for key in known if key[0] in folders]:
                del known[key]


def key_of(run: Run) -> RunKey:
    """By the name in its folder. The one that it is shown under can depend on other runs."""
    return run.folder, run.trace.origins[0].name


def fingerprint(run: Run) -> int:
    trace = run.trace
    ends = [(key, len(s.steps), s.steps[-1], s.values[-1]) for key, s in trace.curves.items()]
    saved = trace.progress.saved_step
    return hash(repr([ends, trace.finals, trace.header, run.params, status_of(run), saved]))


class Changes(Loader):
    """One pass. It opens no file unless one has changed."""

    def __init__(self, sources: Sequence[str], options: Options, memory: Memory) -> None:
        files = LocalFiles(memory.files)
        super().__init__(sources, options, files)
        self._memory = memory
        self._groups = {item.path: item for item in self._items if isinstance(item, Group)}
        memory.passes += 1
        stamps = {path: group.stamp for path, group in self._groups.items()}
        changed, gone = memory.changed(stamps), memory.stamps.keys() - stamps.keys()
        warm = {path for path, group in self._groups.items() if changed and self._is_warm(group)}
        # A growing run's other traces are read with it, from what is kept of them.
        self._wanted = changed | warm
        self.vanished = memory.vanished(gone)
        self._awaited = {path for path in changed & warm if memory.foresaw(self._groups[path])}
        self.given: dict[Position, Given] = {}
        memory.files, memory.listed, memory.stamps = files.memos, set(files.listings), stamps
        memory.ended &= stamps.keys() - changed
        memory.forget(gone)

    def __iter__(self) -> Iterator[Entry]:
        for entry in chain(self._changed(), self._fallen_silent()):
            if isinstance(run := entry.run, Failure):
                self.given[entry.position] = Given(None)
            elif self._memory.retries.get(key_of(run), (0, 0))[0] > self._memory.passes:
                continue
            else:
                kept = entry._replace(read_again=None) if _may_be_running(run) else None
                self.given[entry.position] = Given(key_of(run), fingerprint(run), kept)
            yield entry

    def _changed(self) -> Iterator[Entry]:
        memory, open_ended = self._memory, set[str]()
        for entry in super().__iter__():
            if isinstance(run := entry.run, Failure):
                if not isinstance(run, NothingFound):
                    yield entry
                continue
            self._remember(run, open_ended)
            if run.trace.timing.awaits_launch:
                memory.stamps[run.folder] = 0  # so that each pass looks again
            elif memory.delivered.get(key_of(run)) != fingerprint(run):
                yield entry
        for group in self._groups.values():
            self._let_go_unless_warm(group)

    def _remember(self, run: Run, open_ended: set[str]) -> None:
        """`open_ended` has the folders in which this pass has seen an unfinished run."""
        memory = self._memory
        memory.sizes[key_of(run)] = run.trace.points, run.grew_at
        has_ended = run.trace.is_finished and not run.trace.timing.awaits_launch
        if has_ended and run.folder not in open_ended:
            memory.ended.add(run.folder)
        else:
            open_ended.add(run.folder)
            memory.ended.discard(run.folder)
        self._let_go_unless_warm(self._groups[run.folder])

    def _fallen_silent(self) -> Iterator[Entry]:
        """From memory, since their files may be gone."""
        given = {own.key for own in self.given.values()}
        for number, (key, entry) in enumerate(self._memory.running.items(), len(self._items)):
            if key not in given and isinstance(entry.run, Run) and not _may_be_running(entry.run):
                yield entry._replace(position=(number, 0))

    @property
    def notes(self) -> list[str]:
        """A job that has only just begun has no run to show yet."""
        warm = [group for group in self._groups.values() if self._is_warm(group)]
        young = {label for g in warm for label in (g.source, *(log.file.label for log in g.logs))}
        self._passed_over = [passed for passed in self._passed_over if passed.source not in young]
        return super().notes

    def _if_empty(self) -> list[Entry]:
        return []

    def _is_wanted(self, item: object) -> bool:
        return not isinstance(item, Group) or item.path in self._wanted

    def _is_followed(self, run: Run) -> bool:
        return key_of(run) in self._memory.delivered

    def _named(self, run: Run, number: int) -> Run:
        run = super()._named(run, number)
        at_first = 0 if run.folder in self._awaited else run.trace.points
        points, grew_at = self._memory.sizes.get(key_of(run), (at_first, None))
        return run._replace(
            is_watched=True, grew_at=grew_at if run.trace.points == points else time()
        )

    def _is_warm(self, group: Group) -> bool:
        is_fresh = any(is_recent(log.file.modified) for log in group.logs)
        return is_fresh and group.path not in self._memory.ended

    def _let_go_unless_warm(self, group: Group) -> None:
        if not self._is_warm(group):
            for log in group.logs:
                log.file.forget_contents()


def _may_be_running(run: Run) -> bool:
    return status_of(run, was_running=True) == "running"
