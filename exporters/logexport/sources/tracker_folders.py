"""The folder that W&B or MLflow keeps for a run: how it is known, and which of its files count."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from logexport.errors import SourceError
from logexport.sources import layout
from logexport.sources.files import FIRST_BYTES, File, FileSystem, Listing, start_of

_WANDB_RUN = r"(?:offline-)?run-\d{8}_\d{6}-.+|latest-run"
_DEEPEST_NAME = 32  # each slash in a metric's name is a folder


class RunFolder(NamedTuple):
    file: File  # by which its format is known
    beside: dict[str, File]  # its other files, by their path within it
    project: str  # the folder that its script most likely ran in
    process: str = ""  # equal for a training and the evaluation that followed it
    follows_several: bool = False  # trainings, with no evaluation between them


class _Times(NamedTuple):
    end: float
    start: float
    folder_name: str
    follows_a_training: bool = False  # and no evaluation


class TrackerFolders:
    def __init__(self, system: FileSystem, listing_of: Callable[[str], Listing]) -> None:
        self._system, self._listing_of = system, listing_of
        self._trainings: dict[str, list[_Times]] = {}  # by experiment, in the order of their ends

    def runs_in(self, folder: str) -> list[RunFolder]:
        """One, unless someone has gathered several `.wandb` files there."""
        return self._wandb_runs(folder) or self._mlflow_runs(folder)

    def _wandb_runs(self, folder: str) -> list[RunFolder]:
        """With a `.wandb` file, or with the console log that stands in for one."""
        listing, system = self._listing_of(folder), self._system
        own = [file for name, file in listing.files.items() if layout.is_wandb(name)]
        if not (own or re.fullmatch(_WANDB_RUN, system.split(folder)[1])):
            return []
        beside = {}
        for path in (layout.WANDB_OUTPUT, layout.WANDB_CONFIG) if len(own) < 2 else ():
            with suppress(OSError, SourceError):
                if file := system.other_file(system.join(folder, path)):
                    beside[path] = file
        files = own or [file for path, file in beside.items() if path == layout.WANDB_OUTPUT]
        return [RunFolder(file, beside, self._above(folder, 2)) for file in files]

    def _mlflow_runs(self, folder: str) -> list[RunFolder]:
        listing = self._listing_of(folder)
        if not is_mlflow_run(listing):
            return []
        beside = {
            path: file
            for part in layout.MLFLOW_PARTS
            if part in listing.folders
            for path, file in self._files_below(self._system.join(folder, part), part)
        }
        # `meta.yaml` is not touched while the run grows.
        meta = listing.files[layout.MLFLOW_META]
        dates = (file.modified for file in (meta, *beside.values()) if file.modified)
        meta = meta._replace(modified=max(dates, default=None))
        has_params = any(path.startswith("params/") for path in beside)
        run = RunFolder(meta, beside, self._above(folder, 3))
        if has_params:
            return [run._replace(process=self._system.split(folder)[1])]
        if before := self._training_before(folder, meta):
            run = run._replace(
                process=before.folder_name, follows_several=before.follows_a_training
            )
        return [run]

    def _files_below(self, folder: str, path: str) -> Iterator[tuple[str, File]]:
        listing = self._system.list(folder, lambda _: True)
        yield from ((f"{path}/{name}", file) for name, file in listing.files.items())
        for name in listing.folders if path.count("/") < _DEEPEST_NAME else ():
            yield from self._files_below(self._system.join(folder, name), f"{path}/{name}")

    def _training_before(self, folder: str, meta: File) -> _Times | None:
        """The callback ends its run with the training, so a later `evaluate()` gets another.

        That follows the training which ended last before it, unless another ended during that.
        """
        experiment = self._system.split(folder)[0]
        if experiment not in self._trainings:
            self._trainings[experiment] = sorted(self._ended_trainings(experiment))
        trainings, start = self._trainings[experiment], _date(_text_of(meta), "start_time")
        count = bisect_right(trainings, start or 0, key=lambda times: times.end)
        if not count or (count > 1 and trainings[count - 2].end > trainings[count - 1].start):
            return None
        return trainings[count - 1]

    def _ended_trainings(self, experiment: str) -> Iterator[_Times]:
        """Deleted ones too, whose evaluation is no other's."""
        runs = []
        for name in self._listing_of(experiment).folders:
            folder = self._system.join(experiment, name)
            with suppress(OSError, SourceError):
                text = _text_of(self._system.file(self._system.join(folder, layout.MLFLOW_META)))
                is_training = bool(self._output_dir_file(folder))
                runs.append(
                    (
                        _date(text, "start_time") or 0,
                        _date(text, "end_time") or 0,
                        name,
                        is_training,
                    )
                )
        follows_a_training = False
        for start, end, name, is_training in sorted(runs):
            if is_training and start and end:
                yield _Times(end, start, name, follows_a_training)
            follows_a_training = is_training

    def _output_dir_file(self, folder: str) -> File | None:
        with suppress(OSError, SourceError):
            return self._system.file(self._system.join(folder, "params/output_dir"))
        return None

    def _above(self, folder: str, levels: int) -> str:
        for _ in range(levels):
            folder = self._system.split(folder)[0]
        return self._system.identity(folder)


def is_mlflow_run(listing: Listing) -> bool:
    return layout.MLFLOW_META in listing.files and "metrics" in listing.folders


def is_deleted(listing: Listing) -> bool:
    """Whether this is the folder of a run or an experiment that was deleted in MLflow."""
    meta = listing.files.get(layout.MLFLOW_META)
    return bool(meta and says_deleted(_text_of(meta)))


def says_deleted(meta: str) -> bool:
    return bool(re.search(r"(?m)^lifecycle_stage: *deleted", meta))


def mlflow_date(meta: File, key: str) -> float | None:
    """In seconds since 1970."""
    return _date(_text_of(meta), key)


def _date(text: str, key: str) -> float | None:
    found = re.search(rf"(?m)^{key}: *(\d{{1,14}})\b", text)
    return int(found[1]) / 1000 if found else None


def _text_of(meta: File) -> str:
    """Its fields are plain, and a YAML parser would take longer than all the rest of a run."""
    with suppress(OSError, SourceError):
        return start_of(meta, FIRST_BYTES).decode(errors="replace")
    return ""
