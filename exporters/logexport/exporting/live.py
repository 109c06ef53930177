"""Trainings that the Trainer's own callback logged into the destination. They are only read."""

from __future__ import annotations

import math
import os
import re
from bisect import bisect_left
from contextlib import suppress
from threading import Lock
from typing import NamedTuple

from logexport.backends.protocol import LiveLog, LiveRun, Plan
from logexport.errors import SourceError
from logexport.exporting.destination import Destination
from logexport.exporting.result import Result
from logexport.formats.objects import read_live_log
from logexport.matching import arguments
from logexport.matching.matcher import Matcher
from logexport.merging.activity import status_of
from logexport.merging.runs import Loader
from logexport.model import INTERIM, NO_POINTS, Run, Series, Trace, listing, own_name
from logexport.normalize.keys import LAST_LOSS, is_measured
from logexport.normalize.rounding import alike, neighbourhoods
from logexport.options import make_options

_POINTS_BEHIND = 50
_TELLING_ARGUMENTS = ("output_dir", "learning_rate", "seed")


class Live(NamedTuple):
    name: str
    location: str
    trace: Trace
    reason: str = ""  # why it is a source's training


def plan_of(run: Run, key: str) -> Plan:
    last = _losses(run.trace).values[-1:]
    known = {name: run.params[name] for name in _TELLING_ARGUMENTS if name in run.params}
    return Plan(key, neighbourhoods(last[0])[-1] if last else None, known, _live_id(run))


def already_live(run: Run, lives: list[Live], notes: list[str]) -> Result | None:
    """The result for a run that has no export, and needs none. Otherwise it may add a note."""
    if not lives:
        return None
    whole = next(([live] for live in lives if _keep_up([live.trace], run)), lives)
    if not _keep_up([live.trace for live in whole], run):
        names = listing(list(dict.fromkeys(f"'{live.name}'" for live in lives)))
        notes.append(
            f"what was logged live as {names} is only a part, so this goes beside it; "
            "delete the live run if you want only one"
        )
        return None
    name, location, trace, _ = max(whole, key=lambda live: live.trace.points)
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
    if source.progress.steps == "estimated" and not any(live.is_finished for live in lives):
        return False
    results = filter(_is_given_to_callbacks, source.curves)
    return all(_is_held(source, key, held.get(_plain(key))) for key in results)


def _is_given_to_callbacks(key: str) -> bool:
    return is_measured(key) and key != LAST_LOSS and not key.startswith(INTERIM)


def _is_held(source: Trace, key: str, held_steps: set[int] | None) -> bool:
    if held_steps is None:
        return key in source.titled  # its true spelling is unknown
    return source.progress.steps == "estimated" or held_steps.issuperset(source.curves[key].steps)


class LiveRuns:
    """A live run is read once, and only if its last loss or its folder fits a source."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._mutex = Lock()
        self._unread: dict[str, LiveRun] = {}
        self._seen: set[str] = set()
        self._has_listed = False
        self._lives: list[Live] = []
        self._matcher: Matcher[int] = Matcher()

    @property
    def any_there(self) -> bool:
        """As far as the destination has been asked."""
        return bool(self._unread or self._lives)

    def add(self, runs: list[LiveRun]) -> None:
        with self._mutex:
            self._unread |= {run.id: run for run in runs if run.id not in self._seen}
            self._seen.update(self._unread)

    def of(self, run: Run) -> list[Live]:
        """The live runs of this training."""
        self._list()
        with self._mutex:
            for live in self._likely(run):
                for trace in _traces_of(self._destination.read_live(live)):
                    self._keep(live.name, live.location, trace)
                del self._unread[live.id]
            verdicts = self._matcher.verdicts_on(run.trace)
        return [self._lives[at]._replace(reason=v.reason) for at, v in verdicts.items() if v.joins]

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

    def _keep(self, name: str, location: str, trace: Trace) -> None:
        trace = trace._replace(identity=trace.identity._replace(role="live"))
        self._matcher.add(len(self._lives), trace)
        self._lives.append(Live(name, location, trace))

    def _likely(self, run: Run) -> list[LiveRun]:
        if not self._unread:
            return []
        losses = sorted(v for v in _losses(run.trace).values if v == v)
        return [
            live
            for live in self._unread.values()
            if live.id == _live_id(run) or _is_worth_reading(live, run, losses)
        ]


def _is_worth_reading(live: LiveRun, run: Run, losses: list[float]) -> bool:
    """`losses` are the run's, in rising order."""
    folder = run.params.get("output_dir")
    if folder and live.output_dir not in (None, "", folder):
        return False
    at = bisect_left(losses, live.last_loss)
    if any(alike(loss, live.last_loss) for loss in losses[max(0, at - 1) : at + 1]):
        return True
    is_whole = run.trace.is_finished and run.trace.has_every_loss
    may_go_further = not is_whole or math.isnan(live.last_loss)
    return may_go_further and _is_namesake(live, run)


def _is_namesake(live: LiveRun, run: Run) -> bool:
    if live.output_dir and live.output_dir == run.params.get("output_dir"):
        return True
    return own_name(run.name) in (live.name, os.path.basename((live.output_dir or "").rstrip("/")))


def _losses(trace: Trace) -> Series:
    return trace.curves.get("loss") or trace.curves.get(LAST_LOSS, NO_POINTS)


def _live_id(run: Run) -> str:
    return run.trace.tracker_run.id if run.trace.tracker_run else ""


def _traces_of(log: LiveLog) -> list[Trace]:
    with suppress(SourceError):
        return list(map(arguments.with_arguments, read_live_log(log.records, log.arguments)))
    return []


def _plain(key: str) -> str:
    """A callback replaces the signs that its tracker refuses, and a title has its own case."""
    return re.sub(r"[^0-9a-z]", "_", key.lower())
