"""A run in MLflow's file store: a file for each metric, param and tag."""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from typing import Any

from logexport import callbacks, limits
from logexport.errors import ForeignFileError, NoRunError, SourceError
from logexport.formats import tracker_runs
from logexport.formats.content import Content, Format
from logexport.formats.event_launches import Launch
from logexport.formats.python_text import parse_python
from logexport.formats.settings import within_limits
from logexport.model import MLFLOW, Trace, TrackerRun
from logexport.normalize.keys import DATE
from logexport.normalize.table import tabulate
from logexport.sources import layout
from logexport.sources.files import File
from logexport.sources.tracker_folders import mlflow_date

_CHUNK_RECORDS = 1024
_CONSTANTS = {"None": None, "True": True, "False": False}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(\.\d+)?(e[-+]\d+)?")  # as Python prints one
_ALWAYS_TEXT = ("run_name", "output_dir")
_MADE_UP_NAME = r"[a-z]+-[a-z]+-\d{1,4}"  # such as `bald-calf-86`

Stamps = tuple[bytes, bytes]  # a metric's times and steps, as its file spells them


def _recognises(content: Content) -> bool:
    return content.file.name == layout.MLFLOW_META and b"start_time:" in content.first_bytes


def _read(content: Content) -> list[Trace]:
    tags, params, metrics = (_part(content.beside, name) for name in ("tags", "params", "metrics"))
    if callbacks.OWN_TAG in tags:
        raise ForeignFileError("this run is an export of logexport's own")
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
    table = tabulate(batched(_records(metrics), _CHUNK_RECORDS, strict=False), {})
    return tracker_runs.traces_of_run(table, launches, run, MLFLOW)


FORMAT = Format(_recognises, _read, lambda _: False)


def _part(files: Mapping[str, File], folder: str) -> dict[str, File]:
    """By key. A file manager's own files, such as `.DS_Store`, are none."""
    own = {p.removeprefix(f"{folder}/"): f for p, f in files.items() if p.startswith(f"{folder}/")}
    return {key: file for key, file in own.items() if not file.name.startswith(".")}


def _texts(files: Mapping[str, File]) -> dict[str, str]:
    texts = {}
    for key, file in files.items():
        with file.open() as stream:
            texts[key] = stream.read(4 * limits.PARAM_CHARACTERS).decode(errors="replace")
    return texts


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


def _records(metrics: Mapping[str, File]) -> Iterator[callbacks.Record]:
    groups: dict[Stamps, dict[str, Sequence[float]]] = defaultdict(dict)
    for key, file in metrics.items():
        if not key.startswith("system/"):  # the machine's load
            stamps, values = _points(key, file)
            groups[stamps][key] = values
    try:
        stamped = [(_parsed(*stamps), columns) for stamps, columns in groups.items()]
    except ValueError:
        raise SourceError("a metric's file has a time or a step that is no whole number") from None
    for milliseconds, record in callbacks.mlflow_records(stamped):
        record[DATE] = milliseconds / 1000
        yield record


def _points(key: str, file: File) -> tuple[Stamps, array[float]]:
    """A line has a time, a value and a step. One that is still being written is left out."""
    with file.open() as stream:
        text = stream.read(limits.MLFLOW_RUN_BYTES).rpartition(b"\n")[0]
    words = text.split()
    if words and len(words) != 3 * (text.count(b"\n") + 1):  # a line can also name a data set
        words = [word for line in text.splitlines() for word in line.split()[:3]]
    with suppress(ValueError):
        if len(words) % 3 == 0:
            values = array("d", map(float, words[1::3]))
            return (b" ".join(words[::3]), b" ".join(words[2::3])), values
    raise SourceError(f"the file of the metric '{key}' is damaged")


def _parsed(times: bytes, steps: bytes) -> list[callbacks.Stamp]:
    if max(map(len, [b"", *times.split(), *steps.split()])) > 18:
        raise ValueError
    return list(zip(map(int, times.split()), map(int, steps.split()), strict=True))
