"""Run files in a folder, for a later plain `wandb sync`. The folder is the whole destination."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from glob import escape, glob
from math import inf
from typing import Any

from logexport.backends.files import LOCK_NAME, remove_empty_folders, write_whole
from logexport.backends.mark import KEY_PREFIX
from logexport.backends.protocol import Points, Stored, Update
from logexport.backends.wandb import records, rows, run_file
from logexport.backends.wandb.dialect import GROUP_TAG, check_group
from logexport.backends.wandb.target import Target
from logexport.model import short_digest

# A run's id is its key, a digest of its name, and a random part. The first two find it without
# opening a file. The last keeps a sync out of any other export's run, to which it would append.
_KEY, _NAME, _ID_LENGTH = slice(0, 16), slice(16, 24), 32
_SYNCED = (
    "is already synced, and a second sync would double its points; run the command online, "
    "which recognises the run (without --offline, and after 'wandb online' if you went offline)"
)


class OfflineExporter:
    concurrency = 1

    def __init__(self, folder: str, target: Target) -> None:
        self._folder, self._target = folder, target
        self.lock_path = os.path.join(folder, LOCK_NAME)
        self._is_export = cache(_is_export)

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        """The runs' folders by key, and by the digest of their name."""
        folders = defaultdict(list)
        for folder in filter(self._is_export, self._run_folders()):
            folders[_id_of(folder)[_KEY]].append(folder)
            folders[_id_of(folder)[_NAME]].append(folder)
        return folders

    def find(self, key: str) -> list[Stored]:
        return [stored for folder in self._existing(key) for stored in self._in_folder(folder)]

    def find_again(self, stored: Stored) -> list[Stored]:
        is_there = os.path.exists(_file_of(stored.location))
        return self._in_folder(stored.location) if is_there else []

    def additions(self, stored: Stored) -> list[str]:
        own = os.path.basename(_file_of(stored.location))
        return sorted(set(os.listdir(stored.location)) - {own, f"{own}.synced", f"{own}.syncstate"})

    def find_all(self) -> list[Stored]:
        keys = [part for part in self._folders if len(part) == _KEY.stop]
        return [stored for key in keys for stored in self.find(key)]

    def live_files(self) -> list[str]:
        """`WANDB_MODE=offline` puts the callback's runs into the same folder."""
        found = glob(os.path.join(escape(self._folder), "*run-*-*", "*.wandb"))
        files = (file for file in sorted(found) if not self._is_export(os.path.dirname(file)))
        return [file for file in files if run_file.project_of(file) == self._target.project]

    def has_name(self, name: str) -> bool:
        return bool(self._existing(self._name_digest(name)))

    def check(self, update: Update) -> None:
        check_group(update.tags.get(GROUP_TAG))

    def write(self, update: Update) -> Stored:
        earlier = update.earlier
        folder = earlier.location if earlier else self._new_folder(update)
        run_id = _id_of(folder)
        write_whole(_file_of(folder), self._content(update, run_id), staging=self._folder)
        if not earlier:
            remove_empty_folders(self._folders[update.mark.key])  # a killed export can leave one
            self._folders[run_id[_KEY]].append(folder)
            self._folders[run_id[_NAME]].append(folder)
        return update.applied(run_id, folder)

    def read(self, stored: Stored) -> dict[str, Points]:
        path = _file_of(stored.location)
        return rows.series_of(
            run_file.row_values(path), stored, run_file.opening_and_summary(path)[1]
        )

    def remove(self, stored: Stored) -> None:
        os.remove(_file_of(stored.location))
        shutil.rmtree(stored.location, ignore_errors=True)

    def close(self) -> None:
        """Nothing is kept open."""

    def _in_folder(self, folder: str) -> list[Stored]:
        """The folder's run, if it is for this project."""
        run, summary = run_file.opening_and_summary(_file_of(folder))
        if (run.project, run.entity) != (self._target.project, self._target.entity or ""):
            return []
        config = records.values_of(run.config.update)
        stored = records.stored_run(
            run.run_id, run.display_name, run.run_group, folder, config, summary
        )
        is_synced = os.path.exists(f"{_file_of(folder)}.synced")
        if is_synced:
            return [stored._replace(frozen=_SYNCED)]
        # wandb 0.28 hangs on the files of earlier releases, so those are written again.
        can_be_synced = run_file.has_mailbox_slot(_file_of(folder))
        return [stored._replace(complete=stored.complete and can_be_synced)]

    def _content(self, update: Update, run_id: str) -> Iterator[bytes]:
        """The whole run. Of an earlier file, the rows are kept and the rest is written anew."""
        target, kept, held_rows = self._target, run_file.KeptRows(), 0
        summary: dict[str, Any] = {}
        steps = rows.steps_of(update.curves)
        if former := update.earlier or next(iter(update.replaces), None):
            run, former_summary = run_file.opening_and_summary(path := _file_of(former.location))
            target = target._replace(group=run.run_group or target.group)
            if update.earlier:
                summary, kept = former_summary, run_file.kept_rows(path, min(steps, default=inf))
                held_rows = records.extent_of(records.values_of(run.config.update)).rows
        count = held_rows + len(set(steps).difference(kept.open_steps))
        extent = records.Extent(count, max([-1, *steps[-1:], *kept.open_steps[-1:]]), count)
        summary_record, exit_record = records.closing_records(update, extent.last_row, summary)
        run_record, *metrics = records.opening_records(update, run_id, target, extent, ())
        numbered = rows.numbered(rows.rows_of(update.curves), -1)
        history = zip(steps, rows.history_records(numbered, update.mark.start), strict=True)
        # The summary comes early, so that finding a run does not mean reading all its rows.
        opening = [run_record, summary_record, *metrics]
        return run_file.content(opening, kept, history, exit_record, count)

    def _run_folders(self) -> list[str]:
        names = sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else []
        return [os.path.join(self._folder, n) for n in names if n.startswith("offline-run-")]

    def _new_folder(self, update: Update) -> str:
        run_id = update.mark.key + self._name_digest(update.name) + os.urandom(4).hex()
        stamp = time.strftime("%Y%m%d_%H%M%S", time.gmtime(update.mark.start))
        return os.path.join(self._folder, f"offline-run-{stamp}-{run_id}")

    def _existing(self, part_of_id: str) -> list[str]:
        return [
            folder
            for folder in self._folders.get(part_of_id, ())
            if os.path.exists(_file_of(folder))
        ]

    def _name_digest(self, name: str) -> str:
        return short_digest(repr((self._target.project, self._target.entity, name)), 8)


def _id_of(folder: str) -> str:
    """It follows `offline-run-DATE_TIME-`, and a user's own can have dashes."""
    return os.path.basename(folder).split("-", 3)[-1]


def _is_export(folder: str) -> bool:
    """An id of stored format 1 looks like any UUID, so there the file has to say."""
    run_id = _id_of(folder)
    if not re.fullmatch(f"[{KEY_PREFIX}0-9a-f][0-9a-f]{{{_ID_LENGTH - 1}}}", run_id):
        return False
    return run_id.startswith(KEY_PREFIX) or run_file.has_mark(_file_of(folder))


def _file_of(folder: str) -> str:
    return os.path.join(folder, f"run-{_id_of(folder)}.wandb")
