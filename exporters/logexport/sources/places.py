"""Which output folder a log belongs to, and what a run of it is called."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from logexport.errors import MissingFileError, SourceError
from logexport.sources import layout
from logexport.sources.files import File, FileSystem, Listing
from logexport.sources.tracker_folders import RunFolder, TrackerFolders

# Logs in the order in which they are read and may name a run.
ROOT_STATE, ROOT_HISTORY, CHECKPOINT, LINES, EVENTS, PRINTED, COPY = range(7)

_LEVELS_ABOVE_EVENTS = 3


class Log(NamedTuple):
    """A file that may hold traces."""

    file: File
    identity: str
    beside: dict[str, File]
    name: str  # of a run that it leads
    rank: tuple[int, int]
    places: tuple[str, ...]
    own_names: tuple[str, ...]
    checkpoint: int | None = None  # its folder's number
    is_in_root: bool = False
    is_named: bool = False  # by the user
    notes: tuple[str, ...] = ()
    tracker_folder: RunFolder | None = None  # if it is a run in W&B's or MLflow's own folder


class Group(NamedTuple):
    """The logs of an output folder, or what lies outside any: one file, or a folder of events."""

    name: str
    source: str
    logs: list[Log]
    place: str | None = None
    root_files: dict[str, File] | None = None  # in the output folder itself
    is_whole: bool = False  # every log of the output folder is here

    @property
    def stamp(self) -> int:
        """Changes with any file that the group's runs depend on."""
        files = [*(self.root_files or {}).values()]
        for log in self.logs:
            settings = (log.beside.get(name) for name in layout.SIDE_FILES if not log.is_in_root)
            files += [log.file, *companions(log.file, log.beside), *filter(None, settings)]
        return hash(frozenset(file.stamp for file in files))

    @property
    def path(self) -> str:
        """Of what gives the group its name."""
        if self.place:
            return self.place
        identity = self.logs[0].identity
        return os.path.dirname(identity) if layout.is_events(self.logs[0].file.name) else identity


def companions(file: File, beside: Mapping[str, File]) -> list[File]:
    """The files of its folder that are read with it."""
    if any("/" in path for path in beside):  # a tracker's folder, with only the files that count
        return list(beside.values())
    if layout.is_events(file.name):
        return [other for name, other in beside.items() if layout.is_events(name)]
    streams = (layout.other_stream(file.name, to_error) for to_error in (False, True))
    return [beside[name] for name in streams if name in beside]


class Tree:
    """The folders of one source, and those above it that must be looked at."""

    def __init__(self, system: FileSystem, source: str) -> None:
        self._system, self._source = system, source
        self._identities: dict[str, str] = {}
        self._listings: dict[str, Listing] = {}
        self._parts: dict[str, tuple[str, ...]] = {}
        self._writers: dict[str, dict[str, dict[str, File]]] = {}  # by folder, then by process
        self._with_logs: dict[str, bool] = {}
        self._probed: set[str] = set()
        self._notes: dict[str, str] = {}  # on a folder's side files
        self._trackers = TrackerFolders(system, self._listing)

    def identity(self, folder: str) -> str:
        if folder not in self._identities:
            self._identities[folder] = self._system.identity(folder)
        return self._identities[folder]

    def add(self, folder: str, parts: tuple[str, ...], listing: Listing) -> None:
        """`parts` is the folder's path below the source."""
        self._listings[self.identity(folder)] = listing
        self._parts[self.identity(folder)] = parts
        self._with_logs.pop(self.identity(folder), None)

    def name(self, folder: str) -> str:
        return "/".join(self._parts.get(self.identity(folder), ())) or self._system.split(folder)[1]

    def locate(self, file: File, folder: str, is_named: bool) -> tuple[str, Group]:
        """A group of only this log, and what all groups of its output folder have in common."""
        if of_tracker := self._tracker_run_of(file, folder, is_named):
            return of_tracker
        output, checkpoint = self._above_checkpoints(folder)
        listing = self._listing(folder)
        is_listed = file.is_local or file.name in listing.files or file.name in listing.other_files
        if not is_listed and self.identity(folder) not in self._probed:  # a page that is no index
            self._listings[self.identity(folder)] = self._probe(folder)
        log = Log(
            file,
            identity=os.path.join(self.identity(folder), file.name),
            beside=self._listing(folder).files,
            name=self.name(output),
            rank=(_rank_in_root(file.name), 0),
            places=(self.identity(output),),
            own_names=(self._system.split(output)[1],),
            checkpoint=layout.checkpoint_number(checkpoint or ""),
            is_in_root=checkpoint is None,
            is_named=is_named,
            notes=self._notes_on(folder, output),
        )
        if checkpoint is not None:
            log = log._replace(rank=(CHECKPOINT, -(log.checkpoint or 0)))
        if layout.is_events(file.name):
            return self._locate_events(log, folder)
        if not layout.is_standard_log(file.name):
            return self._locate_own_name(log, output)
        return self._in_output(log, output)

    def tracker_runs(self, folder: str, is_named: bool = False) -> list[tuple[str, Group]]:
        """The group of a folder that W&B or MLflow keeps for a run."""
        groups, runs = [], self._trackers.runs_in(folder)
        for run in runs:
            place, name = self.identity(folder), self.name(folder)
            source = self._system.label(folder)
            if len(runs) > 1:
                place, source = os.path.join(place, run.file.name), run.file.label
            log = Log(run.file, place, run.beside, name, (EVENTS, 0), (place,), ())
            log = log._replace(is_named=is_named, tracker_folder=run)
            groups.append((place + "\0tracker", Group(name, source, [log])))
        return groups

    def _tracker_run_of(self, file: File, folder: str, is_named: bool) -> tuple[str, Group] | None:
        parent, name = self._system.split(folder)
        if f"{name}/{file.name}" == layout.WANDB_OUTPUT:
            runs = self.tracker_runs(parent, is_named)
            return runs[0] if len(runs) == 1 else None
        is_own = layout.is_wandb(file.name) or file.name == layout.MLFLOW_META
        runs = self.tracker_runs(folder, is_named) if is_own else []
        return next((run for run in runs if run[1].logs[0].file.name == file.name), None)

    def saved_model(self, folder: str) -> list[tuple[str, Group]]:
        """A group with no log, where the Trainer saved a model outside any other run's folder."""
        if layout.ARGUMENTS not in self._listing(folder).files:
            return []
        output = self._above_checkpoints(folder)[0]
        is_copy = self._parts.get(self.identity(output)) and self._is_output(
            self._system.split(output)[0]
        )
        return [] if is_copy else [self._group(output, [])]

    def _locate_events(self, log: Log, folder: str) -> tuple[str, Group]:
        opened = layout.launch_time(log.file.name)
        log = log._replace(beside=self._of_its_process(log.file, folder))
        log = log._replace(rank=(EVENTS, -opened), checkpoint=None, is_in_root=False)
        if (output := self._output_above(folder)) is None:
            source = log.file.label if log.is_named else self._system.label(folder)
            alone = Group(log.name, source, [log._replace(places=(self.identity(folder),))])
            return self.identity(folder) + "\0events", alone
        log = log._replace(
            name=self.name(output),
            places=(self.identity(output),),
            own_names=(self._system.split(output)[1],),
        )
        return self._in_output(log, output)

    def _of_its_process(self, file: File, folder: str) -> dict[str, File]:
        """The event files in this folder that one process wrote. A folder can have thousands."""
        if (identity := self.identity(folder)) not in self._writers:
            by_process = self._writers.setdefault(identity, {})
            for name, other in self._listing(folder).files.items():
                if writer := layout.event_writer(name):
                    by_process.setdefault(writer[0], {})[name] = other
        writer = layout.event_writer(file.name)
        return (self._writers[identity].get(writer[0], {}) if writer else {}) | {file.name: file}

    def _locate_own_name(self, log: Log, output: str) -> tuple[str, Group]:
        stem = os.path.splitext(log.file.name)[0]
        log = log._replace(
            name="/".join((*self._parts.get(self.identity(output), ()), stem)),
            places=(log.identity,),
            rank=(COPY, 0),
            is_in_root=False,
        )
        if log.checkpoint is None and not self._is_output(output):
            return log.identity, Group(log.name, log.file.label, [log._replace(own_names=(stem,))])
        return self._in_output(log._replace(own_names=(stem, *log.own_names)), output)

    def _in_output(self, log: Log, output: str) -> tuple[str, Group]:
        parent, name = self._system.split(output)
        is_kept_copy = layout.is_kept_copy(name)
        may_be_copy = is_kept_copy or self._parts.get(self.identity(output))
        if may_be_copy and not self._listing(output).folders and self._has_logs(parent):
            # It may also be a training of its own, so only a copy's name gives it that place.
            log = log._replace(
                rank=(COPY, log.rank[0]),
                places=(*log.places, *[self.identity(parent)] * is_kept_copy),
                own_names=(*log.own_names, self._system.split(parent)[1]),
                is_in_root=False,
            )
            output = parent
        return self._group(output, [log])

    def _group(self, output: str, logs: list[Log]) -> tuple[str, Group]:
        place = self.identity(output)
        is_whole = place in self._parts
        source = self._system.label(output) if is_whole else self._source
        files = self._listing(output).files
        return place, Group(self.name(output), source, logs, place, files, is_whole)

    def _above_checkpoints(self, folder: str) -> tuple[str, str | None]:
        """The output folder, and the name of the innermost checkpoint below it."""
        parent, name = self._system.split(folder)
        if name == "checkpoint" and layout.is_ray_checkpoint(self._system.split(parent)[1]):
            return self._above_checkpoints(parent)
        if layout.checkpoint_number(name) is None or parent == folder:
            return folder, None
        return self._above_checkpoints(parent)[0], name

    def _output_above(self, folder: str) -> str | None:
        parent, name = self._system.split(folder)
        grandparent, parent_name = self._system.split(parent)
        if parent_name == "runs" and layout.is_launch_folder(name):
            return grandparent
        if layout.is_launch_folder(parent_name):  # `add_hparams` makes a folder inside
            return self._output_above(parent)
        for _ in range(_LEVELS_ABOVE_EVENTS):
            files = self._listing(folder).files
            if self._has_logs(folder) or any(name in files for name in layout.FULL_ARGUMENT_FILES):
                return self._above_checkpoints(folder)[0]
            folder = self._system.split(folder)[0]
        return None

    def _is_output(self, folder: str) -> bool:
        return self._has_logs(folder) or layout.ARGUMENTS in self._listing(folder).files

    def _has_logs(self, folder: str) -> bool:
        """Whether a trainer wrote its checkpoints or its log into this folder."""
        if (identity := self.identity(folder)) not in self._with_logs:
            listing = self._listing(folder)
            has_log = any(name in listing.files for name in (layout.STATE, *layout.LINE_LOGS))
            numbers = map(layout.checkpoint_number, listing.folders)
            self._with_logs[identity] = has_log or any(n is not None for n in numbers)
        return self._with_logs[identity]

    def _listing(self, folder: str) -> Listing:
        if (identity := self.identity(folder)) not in self._listings:
            try:
                self._listings[identity] = self._system.list(folder, layout.is_wanted)
            except (OSError, SourceError):
                self._listings[identity] = self._probe(folder)
        return self._listings[identity]

    def _probe(self, folder: str) -> Listing:
        """Where nothing may be listed, as on most web servers, side files are asked for by name."""
        self._probed.add(self.identity(folder))
        files, causes = {}, {}
        for name in layout.SIDE_FILES:
            try:
                files[name] = self._system.file(self._system.join(folder, name))
            except (MissingFileError, FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, SourceError) as error:
                causes[name] = getattr(error, "strerror", None) or str(error)
        if causes:
            self._notes[self.identity(folder)] = (
                f"{self._system.label(folder)} cannot be listed, and these were not read, if they "
                f"exist: {', '.join(causes)}; {next(iter(causes.values()))}"
            )
        return Listing(files, [], [], [])

    def _notes_on(self, *folders: str) -> tuple[str, ...]:
        for folder in folders:
            self._listing(folder)
        return tuple(filter(None, (self._notes.get(self.identity(f)) for f in folders)))


def _rank_in_root(file_name: str) -> int:
    if file_name in layout.LINE_LOGS:
        return LINES
    if file_name in (layout.CARD, layout.RUNNING_LOG):
        return PRINTED
    return ROOT_STATE if file_name == layout.STATE else ROOT_HISTORY
