"""A run in MLflow's file store: a file for each metric, param and tag."""

from __future__ import annotations

import math
import re
import struct
from array import array
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jiter

from logexport import callbacks, limits
from logexport.errors import ForeignFileError, NoRunError, SourceError
from logexport.formats import tracker_runs
from logexport.formats.content import Content, Format
from logexport.formats.event_launches import Launch
from logexport.formats.python_text import parse_python
from logexport.formats.settings import within_limits
from logexport.model import MLFLOW, Trace, TrackerRun
from logexport.normalize.keys import DATE
from logexport.normalize.table import Column, Table, packed, pick, table_of
from logexport.sources import layout
from logexport.sources.files import File, start_of
from logexport.sources.tracker_folders import mlflow_date, says_deleted

_CONSTANTS = {"None": None, "True": True, "False": False}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(\.\d+)?(e[-+]\d+)?")  # as Python prints one
_NO_KEY = r"^\.|Zone\.Identifier$"
_ALWAYS_TEXT = ("run_name", "output_dir")
_MADE_UP_NAME = r"[a-z]+-[a-z]+-\d{1,4}"  # such as `bald-calf-86`


def _recognises(content: Content) -> bool:
    return content.file.name == layout.MLFLOW_META and b"start_time:" in content.first_bytes


def _read(content: Content) -> list[Trace]:
    tags, params, metrics = (_part(content.beside, name) for name in ("tags", "params", "metrics"))
    if callbacks.OWN_TAG in tags:
        raise ForeignFileError("this run is an export of logexport's own")
    if says_deleted(content.head.decode(errors="replace")):
        raise NoRunError("it is deleted in MLflow; restore it there if you want it")
    is_evaluation = not params and any(key.endswith("_samples_per_second") for key in metrics)
    if not (tracker_runs.are_trainers_arguments(params) or is_evaluation):
        raise NoRunError(tracker_runs.OTHER_FRAMEWORK)
    if sum(file.size or 0 for file in metrics.values()) > limits.MLFLOW_RUN_BYTES:
        raise limits.too_large("the run", limits.MLFLOW_RUN_BYTES)
    if len(metrics) > limits.METRICS:
        raise limits.too_many_metrics()
    run = _described(content.file, _texts(tags))
    arguments = within_limits({key: _param(key, text) for key, text in _texts(params).items()})
    launches = {0: Launch(run.began or 0, tracker_runs.settings_of(arguments))} if params else {}
    table = _table(metrics)
    return tracker_runs.traces_of_run(table, launches, run, MLFLOW)


FORMAT = Format(_recognises, _read, lambda _: False)


def _part(files: Mapping[str, File], folder: str) -> dict[str, File]:
    """By key. A file manager's own files, `.DS_Store` and Windows's marks, are none."""
    own = {p.removeprefix(f"{folder}/"): f for p, f in files.items() if p.startswith(f"{folder}/")}
    return {key: file for key, file in own.items() if not re.search(_NO_KEY, file.name)}


def _texts(files: Mapping[str, File]) -> dict[str, str]:
    longest = 4 * limits.PARAM_CHARACTERS
    return {key: start_of(file, longest).decode(errors="replace") for key, file in files.items()}


def _described(meta: File, tags: Mapping[str, str]) -> TrackerRun:
    """MLflow's own tags tell of the machine, the user and the script, and are left out."""
    name = tags.get("mlflow.runName", "")
    return TrackerRun(
        id=meta.label.replace("\\", "/").split("/")[-2:][0],
        name=name,
        is_name_made_up=bool(re.fullmatch(_MADE_UP_NAME, name)),
        tags={key: value for key, value in tags.items() if not key.startswith("mlflow.")},
        began=mlflow_date(meta, "start_time"),
    )


def _param(key: str, text: str) -> Any:
    """MLflow keeps each value as Python prints it."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if key in _ALWAYS_TEXT:
        return text
    if number := _NUMBER.fullmatch(text):
        return float(text) if number.lastindex else int(text)
    value = parse_python(text) if text.startswith(("[", "{", "(")) else None
    return value if isinstance(value, list | dict) else text


def _table(metrics: Mapping[str, File]) -> Table:
    """Metrics that were logged together have equal times and steps, which are worked on once."""
    groups: dict[bytes, dict[str, array[float]]] = defaultdict(dict)
    stamps = []
    for key, file in metrics.items():
        is_machine_load = key.startswith("system/")
        if is_machine_load or not (lines := _whole_lines(file)):
            continue
        try:
            spelled_stamps, values = _points(lines)
            if spelled_stamps not in groups:
                stamps.append(_stamps(spelled_stamps))
        except ValueError:
            raise SourceError(f"metrics/{key} is damaged; restore it, or delete it") from None
        groups[spelled_stamps][key] = values
    in_order, all_rows = callbacks.mlflow_rows(stamps)
    columns = {}
    for rows, group in zip(all_rows, groups.values(), strict=True):
        order = sorted(range(len(rows)), key=rows.__getitem__)  # threads can log out of turn
        is_in_turn, own_rows = order == list(range(len(rows))), array("I", sorted(rows))
        for key, values in group.items():
            columns[key] = Column(
                own_rows, values if is_in_turn else packed("d", pick(values, order))
            )
    every_row = array("I", range(len(in_order)))
    columns["step"] = Column(every_row, array("d", [step for _, step in in_order]))
    columns[DATE] = Column(every_row, array("d", [time / 1000 for time, _ in in_order]))
    return table_of(len(in_order), columns)


def _whole_lines(file: File) -> bytes:
    """Without one that is still being written."""
    return start_of(file, limits.MLFLOW_RUN_BYTES).rpartition(b"\n")[0].strip()


def _points(lines: bytes) -> tuple[bytes, array[float]]:
    """A line has a time, a value and a step. Gives the text without the values, and the values."""
    parts = lines.split(b" ")  # a step stays joined to the next line's time
    if len(parts) != 2 * lines.count(b"\n") + 3:  # a line can go on to name a data set
        points = (line.split() for line in lines.splitlines() if line.strip())
        parts = b"\n".join(b" ".join((t, v, s)) for t, v, s, *_ in points).split(b" ")
    texts = parts[1::2]
    # As a rule they are JSON, which is quicker to read. `nan` and `inf` are not.
    with suppress(ValueError, struct.error, OverflowError):
        if len(values := jiter.from_json(b"[%b]" % b",".join(texts))) == len(texts):
            return b" ".join(parts[::2]), packed("d", values)
    return b" ".join(parts[::2]), array("d", map(float, texts))


def _stamps(spelled: bytes) -> list[callbacks.Stamp]:
    numbers = list(map(float, spelled.split()))
    if len(numbers) != 2 * spelled.count(b" ") or not math.isfinite(sum(numbers)):
        raise ValueError
    return list(zip(numbers[::2], numbers[1::2], strict=True))
