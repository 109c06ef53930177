"""Reads the logs of one group, and merges their traces into runs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from logexport.errors import (
    OUT_OF_MEMORY,
    ForeignFileError,
    LfsPointerError,
    NoMetricsError,
    NoRunError,
    SourceError,
)
from logexport.formats.checkpoints import repeats_start_of
from logexport.formats.content import Intervals
from logexport.formats.registry import read_traces
from logexport.matching.alignment import aligned
from logexport.matching.matcher import judge
from logexport.merging import side_files, tracker_runs
from logexport.merging.activity import is_recent
from logexport.merging.combine import readings_through
from logexport.merging.merge import merge
from logexport.merging.results import with_results
from logexport.merging.resumes import with_resume
from logexport.model import (
    CARD,
    EVALUATION,
    NO_STEP,
    PRINTED_HISTORY,
    Failure,
    Identity,
    Omission,
    Origin,
    Progress,
    Trace,
    listing,
    short_digest,
)
from logexport.sources import layout
from logexport.sources.discover import failure
from logexport.sources.files import File
from logexport.sources.places import COPY, PRINTED, Group, Log

_ONLY_A_MODEL = (
    "a trained model, but no log; give the notebook or console log of its training too, if any"
)


_STATES_COMPARED = 4  # the latest read; in a reused folder, each training has one


class Outcome(NamedTuple):
    runs: list[Trace]
    failure: Failure | None = None
    passed_over: Sequence[Failure] = ()  # what looked like a run and gave none, with the cause


def read_group(group: Group, intervals: Intervals) -> Outcome:
    reading = _Reading(group, intervals)
    for log in sorted(group.logs, key=lambda log: (log.rank, log.file.name)):
        reading.add(log)
    if not (runs := reading.merged()):
        return reading.without_runs()
    runs[0] = runs[0].noting(*(f"not read: {failed.error}" for failed in reading.failures))
    runs = side_files.with_root_files(list(map(_with_own_results, runs)), group)
    for _, bare in reading.bare_cards:
        runs = side_files.with_bare_card(runs, bare)
    lines = _lines_beside(group)
    runs = [_with_times_of(lines, with_resume(run, group.place)) for run in runs]
    return Outcome(runs, passed_over=reading.left_out)


def placed(traces: list[Trace], origin: Origin) -> list[Trace]:
    """The traces of one log, each with its origin. Those that started again never merge."""
    evaluations = [t for t in traces[1:] if t.identity.kinds == {EVALUATION}]
    traces = traces[: len(traces) - len(evaluations)]
    attempts = sum(not trace.is_supplement for trace in traces)
    numbered = []
    for number, trace in enumerate(traces, 1):
        is_attempt = attempts > 1 and PRINTED_HISTORY not in trace.identity.kinds
        numbered.append(_numbered(trace, origin, min(number, attempts), is_attempt))
        if is_attempt and number < attempts:
            numbered[-1] = numbered[-1]._replace(
                progress=trace.progress._replace(was_followed=True)
            )
    # Of equal attempts, the last is the one that a state beside them is of.
    numbered += [_numbered(trace, origin, attempts + 1, False) for trace in evaluations]
    return numbered[:attempts][::-1] + numbered[attempts:]


def _numbered(trace: Trace, origin: Origin, number: int, is_attempt: bool) -> Trace:
    own = origin._replace(rank=(*origin.rank, number))
    if trace.own_name:
        own = own._replace(name=f"{origin.name}/{trace.own_name}")
    launches = {(origin.source, number)} if is_attempt else set()
    identity = trace.identity._replace(launches=trace.identity.launches | launches)
    return trace._replace(identity=identity, origins=(own,), files=(origin.source,))


class _Reading:
    def __init__(self, group: Group, intervals: Intervals) -> None:
        self._group, self._intervals = group, intervals
        self.bare_cards: list[tuple[Log, Trace]] = []  # they have no table
        self.left_out: list[Failure] = []  # beside the runs that there are
        self.traces: list[Trace] = []
        self.failures: list[Failure] = []
        self._passed_over: list[Failure] = []
        self._progress_only: Log | None = None
        self._states: list[tuple[File, int]] = []  # each with the last step that it knows of
        self._event_files: set[tuple[str, str]] = set()
        # For a state that was read: the side files of the earlier checkpoints that it repeats.
        self._earlier_files: dict[str, dict[str, File]] = {}
        self._earlier_states: dict[str, list[str]] = {}  # and those checkpoints' own

    def add(self, log: Log) -> None:
        folder = os.path.dirname(log.identity)
        if self._repeats_a_state(log) or (folder, short_digest(log.file.name)) in self._event_files:
            return
        try:
            traces = read_traces(log.file, log.beside, log.checkpoint is not None, self._intervals)
            if log.tracker_folder:
                traces = tracker_runs.without_doubtful_results(traces, log.tracker_folder)
        except (OSError, SourceError) as error:
            self._fail(log, error)
        except MemoryError:
            self._fail(log, SourceError(OUT_OF_MEMORY))
        else:
            self._event_files |= {(folder, name) for name in traces[0].identity.event_files}
            self._keep(traces, log)

    def merged(self) -> list[Trace]:
        copies = [trace for trace in self.traces if trace.origins[0].rank[0] == COPY]
        own = [trace for trace in self.traces if trace.origins[0].rank[0] != COPY]
        runs = [self._with_earlier_checkpoints(run) for run in merge(own)]
        if not copies:
            return runs
        # One may be a training of its own, which it takes the folder's arguments to see.
        return merge(side_files.with_root_files(runs, self._group, takes_results=False) + copies)

    def without_runs(self) -> Outcome:
        if (log := self._progress_only) and (run := self._prediction_job(log)):
            return Outcome([run])
        if card := self._card_with_results():
            return Outcome(side_files.with_root_files([card], self._group))
        if not self.failures:
            return Outcome([], passed_over=self.left_out or self._passed_over[:1] or self._no_log())
        first, *others = self.failures
        more = f" ({len(others)} more log(s) there cannot be read either)" if others else ""
        return Outcome([], first._replace(error=first.error + more))

    def _keep(self, traces: list[Trace], log: Log) -> None:
        if traces[-1].header and traces[-1].progress.saved_step != NO_STEP:
            self._states.append((log.file, traces[-1].progress.last_step))
        described = self._described(self._without_omissions(traces, log), log)
        if described[0].identity.kinds == {CARD} and not described[0].curves:
            self.bare_cards.append((log, described[0]))
        else:
            self.traces += described

    def _without_omissions(self, traces: list[Trace], log: Log) -> list[Trace]:
        """A part of a file that gave no run is listed, as a whole such file is."""
        omissions = [note for t in traces for note in t.notes if isinstance(note, Omission)]
        part = f"a part of {log.file.label}"
        self.left_out += (failure(log.name, part, NoRunError(n)) for n in dict.fromkeys(omissions))
        return [t._replace(notes=tuple(n for n in t.notes if n not in omissions)) for t in traces]

    def _with_earlier_checkpoints(self, run: Trace) -> Trace:
        """Those were not parsed, since their bytes begin one of its states."""
        sources = [origin.source for origin in reversed(run.origins)]
        files = {
            name: file
            for source in sources
            for name, file in self._earlier_files.get(source, {}).items()
            if name not in run.settings or run.timing.ended
        }
        if states := [state for s in sources for state in self._earlier_states.get(s, ())]:
            reason = f"{listing(states)} joined, since a later state begins with the same records"
            run = run._replace(files=(*run.files, *states), reasons=(*run.reasons, reason))
        return side_files.with_files(run, files) if files else run

    def _card_with_results(self) -> Trace | None:
        """A card with no table is a run only where nothing else is."""
        for log, bare in self.bare_cards:
            if not self._group.is_whole and _has_other_traces(self._group):
                self._fail(log, NoRunError("the model card has no table; export its folder"))
            elif bare.finals and not self.failures:
                return bare
            else:
                self._fail(log, NoRunError("the model card has no results"))
        return None

    def _no_log(self) -> list[Failure]:
        group = self._group
        if group.logs and layout.ARGUMENTS not in (group.root_files or {}):
            return []
        return [failure(group.name, group.source, SourceError(_ONLY_A_MODEL))]

    def _described(self, traces: list[Trace], log: Log) -> list[Trace]:
        is_printed = traces[0].is_printed
        if is_printed and self._group.place:  # it is no copy of a state, with files of its own
            log = log._replace(rank=(PRINTED, 0), places=(*log.places, self._group.place))
        has_own_folder = not (log.is_in_root or is_printed or layout.is_events(log.file.name))
        origin = Origin(log.rank, log.name, log.file.label, log.is_in_root)
        described = []
        for trace in placed(traces, origin):
            is_watched = log.file.memo is not None
            trace = _awaiting(trace) if is_watched else trace
            trace = aligned(trace, trace)._replace(  # its results can spell a column's title
                identity=trace.identity._replace(
                    places=frozenset(map(short_digest, log.places)),
                    own_names=frozenset(map(short_digest, log.own_names)),
                ),
                timing=trace.timing._replace(modified=trace.timing.modified or log.file.modified),
            )
            trace = side_files.with_files(trace, log.beside if has_own_folder else {})
            place = self._group.place
            if log.tracker_folder:
                place = tracker_runs.output_folder(trace, log.tracker_folder)
                trace = tracker_runs.described(trace, log.tracker_folder, place)
            described.append(with_resume(trace, place).noting(*log.notes))
        return described

    def _repeats_a_state(self, log: Log) -> bool:
        longer = [
            file
            for file, last_step in self._states[-_STATES_COMPARED:]
            if log.checkpoint and log.checkpoint <= last_step
            if log.file.remembered("repeats", partial(repeats_start_of, log.file, file), [file])
        ]
        for file in longer:
            own = side_files.among(log.beside)
            self._earlier_files[file.label] = own | self._earlier_files.get(file.label, {})
            self._earlier_states.setdefault(file.label, []).append(log.file.label)
        return bool(longer)

    def _fail(self, log: Log, error: OSError | SourceError) -> None:
        failed = failure(log.name, log.file.label, error)
        # A launch that dies at once leaves an event file too, and so does every other program.
        is_stray = layout.is_events(log.file.name) and not isinstance(
            error, LfsPointerError | OSError
        )
        is_standard = layout.is_log(log.file.name)
        if log.tracker_folder:
            failed = failure(log.name, self._group.source, error)
        if log.is_named or (is_standard and not is_stray and not isinstance(error, NoRunError)):
            self.failures.append(failed)
        elif not isinstance(error, ForeignFileError):
            (self._passed_over if is_standard else self.left_out).append(failed)
        if isinstance(error, NoMetricsError):
            self._progress_only = log

    def _prediction_job(self, log: Log) -> Trace | None:
        """Its lines only count batches, and its scores are in the file of results."""
        empty = Trace({}, {}, Progress(0, ended=True), Identity(frozenset({"lines"})))
        [job] = self._described([empty], log._replace(is_in_root=False))
        return job if (job := _with_own_results(job)).finals else None


def _has_other_traces(group: Group) -> bool:
    return any(map(layout.is_log, group.root_files or ()))


def _with_own_results(run: Trace) -> Trace:
    """A file of results in a checkpoint or beside a copy, which `with_files` has read."""
    settings = dict(run.settings)
    if not (results := settings.pop(layout.RESULTS, None)):
        return run
    # Beside a file with a name of its own, they can be any run's.
    is_its_folder = layout.is_standard_log(
        run.origins[0].source.replace("\\", "/").rpartition("/")[2]
    )
    return with_results(run._replace(settings=settings), results, None, is_its_folder)


def _awaiting(trace: Trace) -> Trace:
    """A fresh evaluation at step 0 may be the baseline of a training that is about to begin."""
    if trace.is_evaluation and not trace.progress.last_step and is_recent(trace.timing.ended):
        return trace._replace(timing=trace.timing._replace(awaits_launch=True))
    return trace


def _lines_beside(group: Group) -> list[Trace] | str:
    """The traces of the folder's JSON Lines, if those are no source, or why they cannot be read."""
    files = group.root_files or {}
    lines = next((files[name] for name in layout.LINE_LOGS if name in files), None)
    if lines is None or any(log.file.name == lines.name for log in group.logs):
        return []
    try:
        traces = read_traces(lines, files, False, Intervals())
    except (OSError, SourceError) as error:
        return f"{lines.name} was not read: {error}"
    places = frozenset([short_digest(group.place or "")])
    return [trace._replace(identity=trace.identity._replace(places=places)) for trace in traces]


def _with_times_of(lines: list[Trace] | str, run: Trace) -> Trace:
    """A state that is named alone takes its times, and nothing else, from the lines beside it."""
    if isinstance(lines, str):
        return run.noting(lines)
    for trace in reversed(lines):
        if (readings := trace.timing.readings) and judge(run, trace).evidence.points_hold:
            if trace.progress.last_step > run.progress.last_step:
                readings = readings_through(readings, run.progress.last_step)
            return run._replace(
                timing=run.timing._replace(readings=readings),
                first_records=run.first_records + trace.first_records,
            )
    return run
