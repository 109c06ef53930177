"""Records in the shape of `log_history` to traces, whichever file or trainer they come from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from logexport.errors import NoRunError
from logexport.formats import llama_factory, swift
from logexport.model import NO_STEP, Aside, FirstRecord, Identity, Settings, Trace, unprefixed
from logexport.normalize.echoes import without_echoes
from logexport.normalize.keys import ELAPSED, PLANNED, STEP
from logexport.normalize.names import canonical
from logexport.normalize.records import normalize
from logexport.normalize.steps import LARGEST_STEP, with_summaries_apart
from logexport.normalize.table import Column, Grid, Parsers, Table, tabulate
from logexport.normalize.values import to_number

# Each trainer's field for the step, in order of preference.
STEP_FIELDS = ("step", *llama_factory.STEP_FIELDS, *swift.STEP_FIELDS, "global_step")
# `iteration` is an ordinary metric in a log that has another step.
PROGRESS_FIELDS = frozenset(
    {*STEP_FIELDS, "total_steps", "elapsed_time", "percentage", "remaining_time"} - {"iteration"}
)


def has_trainers_keys(json_text: bytes) -> bool:
    return are_trainers_keys(
        lambda key: b'"%s"' % key.encode() in json_text,
        lambda: bool(re.search(rb'"epoch"\s*:\s*"?\d+\.\d', json_text)),
    )


def are_trainers_keys(has_key: Callable[[str], bool], has_fraction: Callable[[], bool]) -> bool:
    """Whether some records are the Trainer's. Other programs' epochs have no fraction."""

    def has(*keys: str) -> bool:
        return all(map(has_key, keys))

    if has("current_steps", "total_steps") or has("global_step/max_steps"):
        return True
    if has("loss", "grad_norm", "learning_rate", "epoch"):  # with no step, the user is told so
        return True
    if not has("step", "epoch"):
        return False
    is_training = has("loss", "learning_rate") and has_fraction()
    return is_training or has("eval_runtime") or has("total_flos")


def _step(value: object) -> float | None:
    """Text in place of a step, such as a spreadsheet's "Total", is not the step before."""
    return None if value is None else NO_STEP if (step := to_number(value)) is None else step


def _seconds(value: object) -> float | None:
    if (seconds := to_number(value)) is not None or not isinstance(value, str):
        return seconds
    pattern = llama_factory.DURATION if ":" in value else swift.DURATION
    if not (match := re.fullmatch(pattern, value[:40].strip())):
        return None
    days, hours, minutes, rest = map(float, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + rest


_PARSERS: Parsers = {
    **{field: {field: _step} for field in STEP_FIELDS},
    **swift.PARSERS,
    "elapsed_time": {"elapsed_time": _seconds},
    "percentage": {},
    "remaining_time": {},
}


def read_history(
    chunks: Iterable[Sequence[Any]],
    kind: str,
    header: Settings,
    in_checkpoint: bool = False,
    is_saved: bool = True,
) -> list[Trace]:
    """`header` may be filled while `chunks` is read."""
    return traces_of_table(history_table(chunks), kind, header, in_checkpoint, is_saved)


def history_table(chunks: Iterable[Sequence[Any] | Grid], start: Table | None = None) -> Table:
    return tabulate(chunks, _PARSERS, start)


def traces_of_table(
    table: Table,
    kind: str,
    header: Settings,
    in_checkpoint: bool = False,
    is_saved: bool = True,
    is_appended: bool = False,
) -> list[Trace]:
    """`header` describes the last training in the table.

    A history is saved if the Trainer held all of it at once, and not if it was written bit by bit.
    """
    if not table.length:
        raise NoRunError(
            "the history is empty. The Trainer logs every logging_steps steps, 500 unless that is "
            "set, and a checkpoint has no summary; trainer.save_state() after training saves one"
        )
    is_lines = llama_factory.wrote_lines(table) or swift.wrote_lines(table)
    is_appended |= is_lines
    written_as = _restore_keys(table.columns)
    table = with_summaries_apart(table)
    notes = _name_progress_columns(table)
    swift.translate(table)
    table = without_echoes(table) if is_lines else table
    written_as |= llama_factory.translate(table, header)
    for field in PROGRESS_FIELDS:
        table.columns.pop(field, None)
    traces = normalize(table, in_checkpoint, is_appended, is_saved)
    traces[-1] = _with_header(traces[-1], header)
    return [
        _described(trace, kind, is_saved and not is_appended, written_as).noting(*notes)
        for trace in traces
    ]


def _restore_keys(columns: dict[str, Column]) -> dict[str, str]:
    """A table that was taken from a tracker has names for keys. Returns each key's name."""
    if "loss" in columns or "train/loss" not in columns:
        return {}
    taken = {None, *columns, *PROGRESS_FIELDS}
    names = {key: name for name in columns if (key := unprefixed(name)) not in taken}
    restored = {key: name for key, name in names.items() if key and canonical(key) == name}
    columns.update({key: columns.pop(name) for key, name in restored.items()})
    return restored


def _name_progress_columns(table: Table) -> list[str]:
    columns = table.columns
    notes: list[str] = []
    fields = [field for field in STEP_FIELDS if field in columns]
    if not fields:
        raise NoRunError("no record has a step, as those of a Trainer's log_history do")
    field = "step" if "step" in columns else max(fields, key=lambda f: len(columns[f].rows))
    if "episode" in columns and not any(columns[field].values):
        field = "episode"
        notes.append(Aside("every record has step 0, so 'episode' is used as the step"))
    columns[STEP] = columns[field] if field in PROGRESS_FIELDS else columns.pop(field)
    for field, column in (("total_steps", PLANNED), ("elapsed_time", ELAPSED)):
        if field in columns:
            columns[column] = columns[field]
    return notes


def _described(trace: Trace, kind: str, is_saved: bool, written_as: dict[str, str]) -> Trace:
    saved_step = trace.progress.last_step if is_saved else NO_STEP
    [(_, step, first)] = trace.first_records
    return trace._replace(
        identity=Identity(kinds=frozenset({kind})),
        progress=trace.progress._replace(saved_step=saved_step, timed_step=saved_step),
        first_records=(
            FirstRecord(kind, step, {written_as.get(k, k): v for k, v in first.items()}),
        ),
    )


def _with_header(trace: Trace, header: Settings) -> Trace:
    def whole(key: str) -> int:
        number = to_number(header.get(key))
        return int(number) if number and 0 < number <= LARGEST_STEP else 0

    progress = trace.progress
    # Training can go on after the last record, but never after the summary.
    last_step = (
        progress.last_step if progress.ended else max(progress.last_step, whole("global_step"))
    )
    return trace._replace(
        header=header,
        progress=progress._replace(
            last_step=last_step,
            planned_steps=whole("max_steps") or progress.planned_steps,
            ended=progress.ended or _was_told_to_stop(header),
            save_interval=whole("save_steps"),
        ),
    )


def _was_told_to_stop(header: Settings) -> bool:
    """Early stopping leaves this in the last checkpoint."""
    value: Any = header
    for key in ("stateful_callbacks", "TrainerControl", "args", "should_training_stop"):
        value = value.get(key) if isinstance(value, dict) else None
    return value is True
