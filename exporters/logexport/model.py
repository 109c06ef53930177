"""What passes between the stages: traces from reading to merging, and runs on to exporting."""

from __future__ import annotations

import hashlib
import json
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

Param = str | int | float | bool | None
Settings = Mapping[str, Any]
ClockKind = Literal["measured", "estimated", "unknown"]
StepKind = Literal["logged", "derived", "estimated"]  # the surest first
Training = Literal["finished", "unfinished", "unknown"]
Status = Training | Literal["running"]
# What an account is. "format 1" is an export in that stored format.
Role = Literal["trace", "side file", "live", "export", "format 1"]

NO_STEP = -1
INTERIM = "interim/"  # before the keys of a summary that training went past
# Kinds of trace that were written for people to read.
CARD, PRINTED_HISTORY = "card", "printed history"
PRINTED_KINDS = frozenset({"notebook", "console", CARD, PRINTED_HISTORY})
EVENTS, EVALUATION = "events", "evaluation"  # the second is an event file with no training
WANDB, MLFLOW = "wandb", "mlflow"  # a run in that tracker's own folder
EVENT_KINDS = frozenset({EVENTS, EVALUATION})
# What the Trainer's summary record has, and the fields of a state that move as a run grows.
NODES_DIFFER_BY = 0.001  # of a runtime, which each node measures and prints for itself
ARGUMENTS_LEFT_OUT = (
    "the arguments that its file shows are left out, since the training shows other ones; "
    "give the true ones with --param"
)
SUMMARY_KEYS = frozenset(
    {
        "train_runtime",
        "train_samples_per_second",
        "train_steps_per_second",
        "train_loss",
        "total_flos",
    }
)
BRANCH_OF = "logexport.branch_of"  # the param that names a branch's parent
PEAK_RATE = "peak_learning_rate"  # a param that is read off the curve, where none is stated
FACTS = ("global_step", "best_metric", "best_global_step", "best_model_checkpoint")
_EMPTY: Mapping[Any, Any] = MappingProxyType({})


class Series(NamedTuple):
    """One metric's points, in the order of their steps."""

    steps: array[int]
    values: array[float]

    def first(self, count: int) -> Series:
        if count >= len(self.steps):
            return self
        return Series(self.steps[:count], self.values[:count])

    def begins_with(self, other: Series) -> bool:
        """To the bit."""
        has_its_steps = self.steps.tobytes().startswith(other.steps)
        return has_its_steps and self.values.tobytes().startswith(other.values)

    def through(self, step: int) -> Series:
        return self.first(bisect_right(self.steps, step))

    def after(self, step: int) -> Series:
        start = bisect_right(self.steps, step)
        return Series(self.steps[start:], self.values[start:])


NO_POINTS = Series(array("q"), array("d"))


class Progress(NamedTuple):
    """How far a training got, and by which way. Marks store it by position, so add at the end."""

    last_step: int
    planned_steps: float | None = None  # infinite where it is only known that more were planned
    ended: bool = False  # the Trainer wrote its summary, or stopped early
    has_final_model: bool = False
    saved_step: int = NO_STEP  # up to here, the points are a saved state's
    timed_step: int = NO_STEP  # up to here, the timings are too
    save_interval: int = 0
    resumes: tuple[int, ...] = ()  # the steps after which training was taken up again
    begins_after: int = NO_STEP  # the resume before which nothing is known
    skips_losses: bool = False  # it has only those that an evaluation's row shows
    is_open_ended: bool = False  # training may have ended after `last_step`
    steps: StepKind = "logged"
    log_interval: int = 0
    finished_step: int = NO_STEP  # where it had finished, before it was given more steps
    was_followed: bool = False  # its log goes on with another training, so it runs no more

    @property
    def training(self) -> Training:
        if self.ended or (self.planned_steps and self.last_step >= self.planned_steps):
            return "finished"
        return "unfinished" if self.planned_steps and not self.has_final_model else "unknown"

    @property
    def safe_step(self) -> int:
        """Up to here no resume can abandon a point: it was saved, or its training finished."""
        if self.training == "finished":
            return self.last_step
        return max(self.saved_step, self.finished_step)

    @property
    def lacks_start(self) -> bool:
        return self.begins_after != NO_STEP

    @property
    def is_hard_to_place(self) -> bool:
        """Whether it may share no point with the sample of another trace of its training."""
        return self.lacks_start or self.steps == "estimated"


class Identity(NamedTuple):
    """What tells a training from another that logged the same numbers."""

    kinds: frozenset[str] = frozenset()
    places: frozenset[str] = frozenset()  # digests, as are the names
    own_names: frozenset[str] = frozenset()
    arguments: frozenset[int] = frozenset()  # see `matching.arguments`
    former_arguments: frozenset[int] = frozenset()  # those from before a resume
    has_full_arguments: bool = False
    launches: frozenset[tuple[str, int]] = frozenset()  # each start from step 0: file, attempt
    role: Role = "trace"
    run_names: frozenset[str] = frozenset()  # digests, with and without the `@...`
    resumed_in: frozenset[str] = frozenset()  # the places of the checkpoints that it names
    event_files: frozenset[str] = frozenset()  # digests of their names
    processes: frozenset[str] = frozenset()  # digests of the hosts and ids that wrote its events
    has_rival: bool = False  # a launch like its last went on from that checkpoint at the same time
    is_branch: bool = False  # of a run that was read with it
    doubted_resumes: tuple[int, ...] = ()  # of an export: those that no saved state confirms

    @property
    def is_export(self) -> bool:
        return self.role in ("export", "format 1")

    @property
    def first_event_files(self) -> set[str]:
        """Those in which it began at step 0."""
        return {file for file, attempt in self.launches if not attempt}


class Timing(NamedTuple):
    dates: Mapping[str, Series] = _EMPTY  # each point's seconds since 1970, where they are known
    began: float | None = None
    ended: float | None = None
    readings: Mapping[int, float] = _EMPTY  # seconds since the start, by step
    modified: float | None = None
    duration: float | None = None  # as a progress bar shows it
    last_logged: float | None = None  # the date of a logger's last line, read as local time
    awaits_launch: bool = False  # in a watch: a fresh evaluation, whose process may yet train


class Origin(NamedTuple):
    """A file that a trace was read from. The lowest of a run's origins names the run."""

    rank: tuple[float, ...]
    name: str
    source: str
    is_in_root: bool = False  # of its output folder
    position: tuple[int, int] = (0, 0)  # of its group among all, and of its run in the group
    is_lesser: bool = False  # it is no output folder with a state or a model of its own
    is_tracker_run: bool = False
    has_namesakes: bool = False  # its folder or file has other runs


class TrackerRun(NamedTuple):
    """How a tracker's own folder describes a run."""

    id: str
    name: str = ""
    is_name_made_up: bool = False  # by the tracker
    group: str = ""
    tags: Mapping[str, str] = _EMPTY
    began: float | None = None


class FirstRecord(NamedTuple):
    """What stored format 1 knew a log by."""

    kind: str
    step: int
    values: dict[str, float]  # under the keys that were written


class Trace(NamedTuple):
    """An account of one training, under `log_history`'s keys. Traces merge into a fuller one."""

    curves: dict[str, Series]  # in the order of their first points
    finals: dict[str, float]
    progress: Progress
    identity: Identity = Identity()
    timing: Timing = Timing()
    header: Settings = _EMPTY  # a state's fields beside its history
    settings: Mapping[str, Settings] = _EMPTY  # by the name of the file that usually has them
    named_as: Mapping[str, str] = _EMPTY  # keys that are named as if they were logged otherwise
    aliases: Mapping[str, str] = _EMPTY  # today's spelling of old keys
    titled: frozenset[str] = frozenset()  # keys that were made from a table's titles
    first_records: tuple[FirstRecord, ...] = ()
    origins: tuple[Origin, ...] = ()
    own_name: str = ""  # where its log names each of several runs
    is_supplement: bool = False  # it adds to a run, but makes none
    notes: tuple[str, ...] = ()
    is_sample: bool = False  # its curves have only a few of their points
    files: tuple[str, ...] = ()  # that it was read from
    reasons: tuple[str, ...] = ()  # why each of them joined
    tracker_run: TrackerRun | None = None

    @property
    def points(self) -> int:
        return sum(len(series.steps) for series in self.curves.values())

    @property
    def is_printed(self) -> bool:
        return self.identity.kinds <= PRINTED_KINDS

    @property
    def has_every_loss(self) -> bool:
        return "loss" in self.curves and not self.progress.skips_losses

    @property
    def is_finished(self) -> bool:
        return self.progress.training == "finished"

    @property
    def is_evaluation(self) -> bool:
        """Whether it has only the results of an evaluation, and says nothing of a training."""
        is_placed = not self.progress.is_open_ended and self.identity.role != "side file"
        has_results = bool(self.finals) and "train_runtime" not in self.finals
        return is_placed and has_results and not self.curves

    @property
    def span(self) -> tuple[int, int]:
        """The first and the last step that has a point."""
        steps = [series.steps for key, series in self.curves.items() if not key.startswith(INTERIM)]
        if not steps:
            return self.progress.last_step, self.progress.last_step
        return min(own[0] for own in steps), max(own[-1] for own in steps)

    @property
    def began(self) -> float:
        """When its first launch began, or the nearest to that which it shows."""
        dates = self.timing.dates.get("loss", NO_POINTS).values
        return self.timing.began or (dates[0] if dates else self.last_active)

    @property
    def last_active(self) -> float:
        return self.timing.ended or self.timing.modified or 0.0

    @property
    def has_every_digit(self) -> bool:
        """Whether some of it was read from JSON or a table, and not from events or printed text."""
        return bool(self.identity.kinds - PRINTED_KINDS - EVENT_KINDS)

    def noting(self, *notes: str) -> Trace:
        return self._replace(notes=tuple(dict.fromkeys((*self.notes, *notes))))


class Run(NamedTuple):
    """All that the traces say of one training, and what it is called."""

    name: str
    source: str
    trace: Trace
    params: dict[str, Param]
    folder: str = ""  # its output folder, or its file, as a full path or URL
    other_names: tuple[str, ...] = ()  # in case its name is taken
    is_watched: bool = False
    grew_at: float | None = None  # when a watch last saw it grow
    kept_apart: tuple[str, ...] = ()  # why runs that are close to it are not it
    given_name: str = ""  # its `run_name`, until the run is named
    group: str = ""  # of the runs that it belongs with, unless the user gives another


class Failure(NamedTuple):
    name: str
    source: str
    error: str


def numbered_name(name: str, number: int) -> str:
    """A further run of one folder or file. The number leads, since trackers cut long names."""
    above, slash, own = without_number(name).rpartition("/")
    return f"{above}{slash}run-{number}@{own}"


def without_number(run_name: str) -> str:
    """The name that the runs of one folder or file share."""
    return re.sub(r"(?<![^/])run-\d+@(?=[^/]*$)", "", run_name)


def own_name(run_name: str) -> str:
    """The last part of a run's name, without what tells runs of one name apart."""
    return without_number(run_name).rpartition("/")[2].partition("@")[0]


def run_names(*names: str) -> frozenset[str]:
    """The digests by which an account knows these names of runs."""
    shared = (without_number(name).partition("@")[0] for name in names)
    return frozenset(map(short_digest, (*names, *shared)))


def prefixed(key: str) -> str:
    """The name that the Trainer's TensorBoard and W&B callbacks give a key."""
    if key.startswith(("eval_", "test_")):
        return f"{key[:4]}/{key[5:]}"
    return f"train/{key}"


def unprefixed(name: str) -> str | None:
    """The way back, for a name that the callbacks can have given."""
    group, _, rest = name.partition("/")
    if not rest or group not in ("train", "eval", "test"):
        return None
    return rest if group == "train" else f"{group}_{rest}"


def same_number(one: float, other: float) -> bool:
    return one == other or (one != one and other != other)


def short_digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def shown_value(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def listing(names: list[str], shown: int = 6) -> str:
    """Names for a note, cut short where there are many."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(name[:120] for name in names[:shown]) + more


class ListText(str):
    """A param that was a list, as JSON. A tracker whose settings can be lists gets it as one."""

    __slots__ = ()


def json_text(value: object) -> str:
    """The one spelling of a list or a map as a param."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


class Aside(str):
    """A note that asks nothing of the user. It is shown only with `--explain`."""

    __slots__ = ()


class Omission(str):
    """A reader's note on a part of its file that gave no run. It is of the file, and of no run."""

    __slots__ = ()


def without_asides(notes: Iterable[str]) -> list[str]:
    return [note for note in notes if not isinstance(note, Aside)]
