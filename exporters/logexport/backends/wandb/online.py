"""Uploads a run file with wandb's own sync, then asks the server whether it all arrived.

A run's config and its count of rows are always current. Its summary and history can lag, so
nothing is decided from them until they fit those two.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from logexport.backends.files import write_whole
from logexport.backends.mark import KEY_PREFIX
from logexport.backends.protocol import LiveLog, LiveRun, Plan, Points, Stored, Survey, Update
from logexport.backends.wandb import live, records, rows
from logexport.backends.wandb.connection import DeletedIdError
from logexport.backends.wandb.core import Core
from logexport.backends.wandb.dialect import DIALECT, HEADLINE
from logexport.backends.wandb.recent import RecentIds
from logexport.backends.wandb.records import CONFIG_KEY, SEAL_KEY, Extent
from logexport.backends.wandb.service import Filter, RemoteRun, Service
from logexport.backends.wandb.target import Target
from logexport.errors import ChangedError, DestinationError, ExportError
from logexport.model import short_digest
from logexport.timeout import LONG_WAIT, timeout_seconds
from logexport.wandb_framing import frame

_FORESEEABLE_IDS = 10
_TIMEOUTS_FOR_LIVE = 3
_ID_OF_FORMAT_1, _ID_SINCE_FORMAT_2 = "^[0-9a-f]{16}", f"^{KEY_PREFIX}[0-9a-f]{{15}}"
_ENDED = ("finished", "failed", "killed")


class OnlineExporter:
    def __init__(self, target: Target, scratch: str) -> None:
        core = Core(scratch)
        self._service = Service(core, target.project, target.entity)
        self._recent = RecentIds(core.cache, target.project)
        self._target, self._scratch = target, scratch
        self._exists: dict[str, bool] = {}  # by id, as far as it is known
        self._own_ids: set[str] = set()  # what is written, or being written, is known to the caller
        self._cut_short: set[str] = set()  # the names of runs whose upload did not arrive
        self._read: dict[str, Extent] = {}  # how far each run went when it was read back

    def survey(self, keys: Sequence[str], planned: Mapping[str, Plan]) -> Survey:
        # An export's id begins with its key. No config key is needed to find it.
        wanted: list[Filter] = [_with_id(f"^({'|'.join(map(re.escape, keys))})")] if keys else []
        wanted += [{"display_name": {"$in": [*planned]}}, *live.filters_for(planned.values())]
        likely = [_ids_for(name, plan.key)[0] for name, plan in planned.items() if plan.key]
        likely += {plan.live_id for plan in planned.values()} - {""}
        beginnings = tuple(keys)

        def is_needed(run_id: str) -> bool:
            return run_id.startswith(beginnings) or not re.match(_ID_SINCE_FORMAT_2, run_id)

        names, found = self._search(wanted, is_needed, likely)
        exports = [_stored(run) for run in found if records.key_of(run.config) in keys]
        unmarked = (run for run in found if not records.key_of(run.config))
        lives = (live.live_run(r.id, r.name, r.url, r.config, r.summary) for r in unmarked)
        return Survey(exports, names, list(filter(None, lives)))

    def read_live(self, wanted: LiveRun) -> LiveLog:
        """Nothing is written to it, so in the end what W&B shows will do."""
        log = LiveLog([], {})
        for _ in self._while_it_lags(_TIMEOUTS_FOR_LIVE):
            if not (run := next(self._service.runs([wanted.id]), None)):
                break
            seen = _Tally(self._service.history(run, max(run.last_step, run.rows)))
            log = live.live_log(seen, run.config, run.summary)
            if seen.extent.rows >= run.rows:
                break
        return log

    def find_all(self, only_format_1: bool) -> list[Stored]:
        form = _ID_OF_FORMAT_1 if only_format_1 else f"{_ID_OF_FORMAT_1}|{_ID_SINCE_FORMAT_2}"
        _, found = self._search([_with_id(form)], lambda run_id: bool(re.match(form, run_id)))
        return [_stored(run) for run in found if records.key_of(run.config)]

    def find_again(self, stored: Stored) -> list[Stored]:
        return [_stored(run) for run in self._service.runs([stored.id])]

    def additions(self, stored: Stored) -> list[str]:
        run, names = self._existing(stored), stored.mark.names
        own = {*names.curves.values(), *names.finals.values(), *DIALECT.reserved}
        own |= {HEADLINE + name for name in names.curves.values()}
        metrics = sorted(
            key for key in run.summary.keys() - own if not key.startswith(("_", f"{CONFIG_KEY}."))
        )
        notes = ["notes"] if run.notes else []
        return metrics + notes + self._service.attachments(stored.id)

    def write(self, update: Update) -> Stored:
        former = list(self._service.runs([old.id for old in update.replaces]))
        if earlier := update.earlier:
            before = self._existing(earlier)
            return self._upload(update, before.id, [before, *former], self._extent(before, earlier))
        for run_id in _ids_for(update.name, update.mark.key):
            if self._is_free(run_id):
                with suppress(DeletedIdError):
                    return self._upload(update, run_id, former, Extent())
                self._recent.forget([run_id])
        raise ExportError("W&B refuses every id for this run as a deleted one's")

    def read(self, stored: Stored) -> dict[str, Points]:
        for _ in self._while_it_lags():
            run = self._existing(stored)
            current = _stored(run)
            if current.complete and not _is_sealed(run, current):
                continue
            last_row = max(run.last_step, records.extent_of(run.config).last_row)
            seen = _Tally(self._service.history(run, last_row) if run.rows else ())
            series = rows.series_of(seen, current, run.summary)
            if seen.extent.rows == run.rows:
                self._read[run.id] = seen.extent
                return series
        raise ExportError(
            f"W&B counts {run.rows:,} rows in '{stored.name}', but does not show them all with "
            "their summary yet, so the run is left as it is; export again later"
        )

    def remove(self, stored: Stored) -> None:
        for run in self._service.runs([stored.id]):
            self._service.delete(run)
        self._recent.forget([stored.id])

    def _search(
        self, wanted: list[Filter], is_needed: Callable[[str], bool], likely: Sequence[str] = ()
    ) -> tuple[set[str], list[RemoteRun]]:
        """The names of the runs that fit a filter, and the runs whose id is needed.

        With them come those that may be too new to be listed: this machine's, and the likely ones.
        """
        recent = self._recent.all()
        likely = [run_id for run_id in likely if run_id not in self._own_ids]
        listed, found = self._service.search([*wanted, {"name": {"$in": recent}}], likely)
        self._recent.forget(listed.keys() & recent)
        others = {*filter(is_needed, listed), *set(recent).difference(listed)}
        found += self._service.runs(sorted(others.difference(likely, self._own_ids)))
        self._exists |= dict.fromkeys(likely, False) | {run.id: True for run in found}
        # A listing can still have a deleted run. What was asked by its id is known better.
        unasked = listed.keys() - others - set(likely)
        names = {run_id: listed[run_id] for run_id in unasked} | {r.id: r.name for r in found}
        return {name for run_id, name in names.items() if run_id not in self._own_ids}, found

    def _is_free(self, run_id: str) -> bool:
        """A sync to an id that is in use would append to that run."""
        if run_id not in self._exists and any(self._service.runs([run_id])):
            self._recent.add(run_id)
            self._exists[run_id] = True
            raise ChangedError("another export is writing to this project; export again later")
        is_free, self._exists[run_id] = not self._exists.get(run_id), True
        return is_free

    def _existing(self, stored: Stored) -> RemoteRun:
        for run in self._service.runs([stored.id]):
            return run
        raise ExportError(f"the run '{stored.name}' was deleted during the export; export again")

    def _extent(self, run: RemoteRun, earlier: Stored) -> Extent:
        """How far the run goes, provided that it is still as the caller knows it."""
        stated = records.extent_of(run.config)
        if _stored(run).mark.seal == earlier.mark.seal:
            if earlier.complete and stated.rows == run.rows and stated.last_row >= 0:
                return stated
            if run.id not in self._read:
                self.read(earlier)
            if self._read[run.id].rows == run.rows:
                return self._read[run.id]
        self._read.pop(run.id, None)
        self._own_ids.discard(run.id)
        raise ChangedError(f"something else is writing to '{earlier.name}'; export again later")

    def _upload(self, update: Update, run_id: str, former: list[RemoteRun], held: Extent) -> Stored:
        """`former` has the run that is extended, if any, and then those that are replaced."""
        group = next((run.group for run in former if run.group), self._target.group)
        target = Target(self._target.project, self._service.entity, group)
        added, last_row = rows.count_rows(update.curves, held.last_row)
        extent = Extent(held.rows + added, last_row, added)
        # A resumed sync replaces the summary and the tags, so what is there is sent again.
        labels = [label for run in former for label in run.tags]
        summary = former[0].summary if update.earlier else {}
        history = rows.numbered(rows.rows_of(update.curves), held.last_row)
        content = chain(
            records.opening_records(update, run_id, target, extent, labels),
            rows.history_records(history, update.mark.start),
            records.closing_records(update, last_row, summary),
        )
        folder = os.path.join(self._scratch, f"offline-run-{run_id}")
        self._own_ids.add(run_id)
        self._recent.add(run_id)
        try:
            write_whole(path := os.path.join(folder, f"run-{run_id}.wandb"), frame(content))
            self._service.upload(path, resume=bool(update.earlier))
            return update.applied(run_id, self._confirmed(update, run_id, extent.rows).url)
        except BaseException:
            self._own_ids.discard(run_id)
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _confirmed(self, update: Update, run_id: str, total: int) -> RemoteRun:
        """Sync can report success for what never arrived, so only the server's word counts."""
        began, held = time.monotonic(), 0
        for _ in self._while_it_lags():
            run = next(self._service.runs([run_id]), None)
            if (held := run.rows if run else 0) > total:
                raise ExportError(
                    f"W&B holds {held:,} rows where {total:,} were sent; use --replace"
                )
            if run and held == total and _has_arrived(update, run):
                return run
            if held < total and self._service.retrier.last_answer - began > timeout_seconds():
                break
        lack = f"only {held:,} of its {total:,} rows" if held < total else "no summary of it"
        # One sync in thousands leaves the run empty, so rows that are lacking get another.
        tries_again = held < total and update.name not in self._cut_short
        self._cut_short.add(update.name)
        failure = ChangedError if tries_again else DestinationError
        raise failure(f"W&B took the run, but shows {lack}; export again to complete it")

    def _while_it_lags(self, timeouts: int = LONG_WAIT) -> Iterator[None]:
        """Turns to ask, at growing intervals. Time spent asking does not count."""
        retrier, pause, waited = self._service.retrier, timeout_seconds() / 120, 0.0
        yield
        while waited < timeout_seconds() * timeouts:
            if waited > timeout_seconds() / 4:
                retrier.say_once("waiting for W&B to show what it has been sent")
            retrier.sleep(pause := min(3 * pause, timeout_seconds()))
            waited += pause
            yield


class _Tally:
    """Counts rows as they pass. One that is both in a Parquet file and live passes once."""

    def __init__(self, history: Iterable[dict[str, Any]]) -> None:
        self._history = history
        self.extent = Extent()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for row in self._history:
            if row["_step"] > self.extent.last_row:
                self.extent = Extent(self.extent.rows + 1, int(row["_step"]))
                yield row


def _with_id(pattern: str) -> Filter:
    return {"name": {"$regex": pattern}}


def _ids_for(name: str, key: str) -> list[str]:
    """Any machine can ask for these before a listing shows them. A deleted run's is spent."""
    endings = [short_digest(f"{name} {number}", 12) for number in range(_FORESEEABLE_IDS)]
    return [f"{key}-{ending}" for ending in (*endings, os.urandom(6).hex())]


def _has_arrived(update: Update, run: RemoteRun) -> bool:
    if records.key_of(run.config) != update.mark.key:
        return False
    stored = _stored(run)
    has_labels = (
        update.params.keys() <= stored.params.keys() and update.tags.items() <= stored.tags.items()
    )
    is_closed = stored.complete or _is_sealed(run, stored)  # either may lag
    return has_labels and is_closed and stored.mark.seal == update.mark.seal


def _is_sealed(run: RemoteRun, stored: Stored) -> bool:
    return bool(run.summary.get(SEAL_KEY) == stored.mark.seal)


def _stored(run: RemoteRun) -> Stored:
    stored = records.stored_run(run.id, run.name, run.group, run.url, run.config, run.summary)
    stated, has_ended = records.extent_of(run.config), run.state in _ENDED
    if has_ended and _is_sealed(run, stored) and run.rows < stated.rows:
        return stored._replace(damage=f"holds only {run.rows:,} of its {stated.rows:,} rows")
    # Rows open a run, and its summary arrives before it ends. So these prove a summary that lags.
    has_summary = _is_sealed(run, stored) or stated.added > 0
    return stored._replace(complete=has_ended and has_summary and run.rows == stated.rows)
