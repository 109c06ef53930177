"""Trainings that the Trainer's own callback logged into the destination. They are only read."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from threading import Lock
from typing import NamedTuple

from logexport.backends.protocol import LiveLog, LiveRun, Plan
from logexport.errors import SourceError
from logexport.exporting.destination import Destination
from logexport.exporting.result import Result
from logexport.formats.objects import read_live_log
from logexport.merging import arguments
from logexport.merging.activity import status_of
from logexport.merging.index import Index, thinned
from logexport.merging.runs import Loader
from logexport.merging.sameness import is_finished, relate
from logexport.model import NO_POINTS, Run, Series, Trace, listing, own_name
from logexport.normalize.keys import INTERIM, LAST_LOSS, is_measured
from logexport.normalize.rounding import alike, neighbourhoods
from logexport.options import make_options

_POINTS_BEHIND = 50
_TELLING_ARGUMENTS = ("output_dir", "learning_rate", "seed")


class Live(NamedTuple):
    name: str
    location: str
    trace: Trace


def plan_of(run: Run, key: str) -> Plan:
    last = _losses(run.trace).values[-1:]
    known = {name: run.params[name] for name in _TELLING_ARGUMENTS if name in run.params}
    return Plan(key, neighbourhoods(last[0])[-1] if last else None, known)


def already_live(run: Run, live_runs: LiveRuns, notes: list[str]) -> Result | None:
    """The result for a run that has no export, and needs none. Otherwise it may add a note."""
    if not (lives := live_runs.of(run)):
        return None
    whole = next(([live] for live in lives if _keep_up([live.trace], run)), lives)
    if not _keep_up([live.trace for live in whole], run):
        names = listing(list(dict.fromkeys(f"'{live.name}'" for live in lives)))
        notes.append(f"what was logged live as {names} is only a part, so this goes beside it")
        return None
    name, location, trace = max(whole, key=lambda live: live.trace.points)
    parts = f", in {len(whole)} runs" if len(whole) > 1 else ""
    note = f"the Trainer logged '{run.name}' there live{parts}, so it is not exported"
    return Result(name, run.source, "unchanged", trace.points, location, [note])


def _keep_up(lives: list[Trace], run: Run) -> bool:
    """A callback begins a new run at each resume. While training goes on, it is a little behind."""
    source, reached = run.trace, max(live.progress.last_step for live in lives)
    recent = _losses(source).steps[-_POINTS_BEHIND:]
    if status_of(run) == "running" and recent and reached >= recent[0]:
        source = source._replace(
            curves={k: s.through(reached - 1) for k, s in source.curves.items()}
        )
    return _lack_nothing(lives, source)


def _lack_nothing(lives: list[Trace], source: Trace) -> bool:
    """Results that no callback is given, such as those of `all_results.json`, do not count."""
    held: dict[str, set[int]] = {}
    for key, series in (curve for live in lives for curve in live.curves.items()):
        held.setdefault(_plain(key), set()).update(series.steps)
    return all(
        set(series.steps).issubset(held.get(_plain(key), ()))
        for key, series in source.curves.items()
        if is_measured(key) and key != LAST_LOSS and not key.startswith(INTERIM)
        if source.progress.steps != "estimated" or _plain(key) not in held
        if _plain(key) in held or key not in source.titled
    ) and (source.progress.steps != "estimated" or any(map(is_finished, lives)))


class LiveRuns:
    """A live run is read once, and only if its last loss or its folder fits a source."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._mutex = Lock()
        self._unread: dict[str, LiveRun] = {}
        self._seen: set[str] = set()
        self._has_listed = False
        self._lives: list[Live] = []
        self._index: Index[int] = Index()

    def add(self, runs: list[LiveRun]) -> None:
        with self._mutex:
            self._unread |= {run.id: run for run in runs if run.id not in self._seen}
            self._seen.update(self._unread)

    def of(self, run: Run) -> list[Live]:
        """The live runs of this training."""
        self._list()
        with self._mutex:
            for live in list(self._likely(run)):
                self._keep(live.name, live.location, _trace_of(self._destination.read_live(live)))
                del self._unread[live.id]
            candidates = [self._lives[at] for at in sorted(self._index.candidates(run.trace))]
        return [live for live in candidates if _is_same(run.trace, live.trace)]

    def _list(self) -> None:
        with self._mutex:
            if self._has_listed:
                return
            self._unread |= {run.id: run for run in self._destination.find_live()}
            files = self._destination.live_files()
            for entry in Loader(files, make_options()) if files else ():
                if isinstance(entry.run, Run):
                    source = entry.run.source
                    folder = os.path.dirname(source) if os.path.isfile(source) else source
                    self._keep(entry.run.name, folder, entry.run.trace)
            self._has_listed = True

    def _keep(self, name: str, location: str, trace: Trace | None) -> None:
        if trace:
            self._index.add(len(self._lives), thinned(trace))
            self._lives.append(Live(name, location, trace))

    def _likely(self, run: Run) -> Iterator[LiveRun]:
        losses = sorted(v for v in _losses(run.trace).values if v == v) if self._unread else []
        folder = run.params.get("output_dir")
        for live in self._unread.values():
            if folder and live.output_dir and live.output_dir != folder:
                continue
            at = bisect_left(losses, live.last_loss)
            ends_within = any(
                alike(loss, live.last_loss) for loss in losses[max(0, at - 1) : at + 1]
            )
            names = (live.name, os.path.basename((live.output_dir or "").rstrip("/")))
            is_namesake = bool(folder and live.output_dir) or own_name(run.name) in names
            may_go_further = not (is_finished(run.trace) and run.trace.has_every_loss)
            if ends_within or (
                is_namesake and (may_go_further or live.last_loss != live.last_loss)
            ):
                yield live


def _losses(trace: Trace) -> Series:
    return trace.curves.get("loss") or trace.curves.get(LAST_LOSS, NO_POINTS)


def _trace_of(log: LiveLog) -> Trace | None:
    with suppress(SourceError):
        return arguments.with_arguments(read_live_log(log.records, log.arguments)[-1])
    return None


def _is_same(source: Trace, live: Trace) -> bool:
    """A model's settings can change once they are logged, but no two launches take equally long."""
    runtime, other = (trace.finals.get("train_runtime") for trace in (source, live))
    if runtime and other and alike(runtime, other):
        if arguments.contradict(source.identity.arguments, live.identity.arguments):
            return False
        live = live._replace(identity=live.identity._replace(arguments=frozenset()))
    fit = relate(source, live._replace(identity=live.identity._replace(kinds=frozenset({"live"}))))
    return fit is not None


def _plain(key: str) -> str:
    """A callback replaces the signs that its tracker refuses, and a title has its own case."""
    return re.sub(r"[^0-9a-z]", "_", key.lower())
