"""The model card that the Trainer writes: its table of results, and its hyper-parameters."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from logexport import limits
from logexport.errors import NoRunError
from logexport.formats.card_columns import in_order_of_titles
from logexport.formats.content import Content, Format
from logexport.formats.progress_table import Surroundings, read_table
from logexport.formats.python_text import parse_python
from logexport.formats.titles import Headings
from logexport.model import CARD, Identity, Omission, Progress, Trace
from logexport.normalize.rounding import alike
from logexport.normalize.values import flatten, to_number
from logexport.sources import layout
from logexport.sources.files import size_of

KIND = CARD

_MARKS = (
    rb"(?m)^ *- *generated_from_trainer|This model card has been generated automatically according"
)
_SUBJECT = {
    "model": (r"(?m)^base_model:(?: +|\n- )(\S+)$", r"fine-tuned version of \[([^\]]+)\]"),
    "dataset": (
        r"(?m)^datasets:(?: +|\n- )(\S+)$",
        r"(?m)(?:\)|scratch) on the \[?(.+?)(?:\]\S*)? datasets?\.$",
    ),
}
_UNNAMED = ("None", "null", "generator", "arrow", "csv", "json", "imagefolder", "audiofolder")
_OPENING_LINES = 300
# The card's names for arguments, where they are not the arguments' own.
_ARGUMENTS = {
    "num_epochs": "num_train_epochs",
    "training_steps": "max_steps",
    "lr_scheduler_warmup_steps": "warmup_steps",
    "lr_scheduler_warmup_ratio": "warmup_ratio",
}


def _recognises(content: Content) -> bool:
    is_page = content.head.startswith((b"---", b"<!--", b"#")) or content.file.name.endswith(".md")
    return is_page and b"Keras" not in content.head[:2000] and bool(re.search(_MARKS, content.head))


def _read(content: Content) -> list[Trace]:
    if size_of(content.as_bytes()) > limits.SIDE_FILE_BYTES:
        raise limits.too_large("the model card", limits.SIDE_FILE_BYTES)
    with content.as_text() as text:
        lines = [line.strip() for line in text]
    stated = {
        _ARGUMENTS.get(key, key): value
        for key, value in _list_after(lines, "The following hyperparameters were used").items()
    }
    stated |= _subject(lines)
    around = Surroundings(stated=stated, given=content.intervals)
    listed = _listed_results(lines)
    traces, failures = [], []
    for titles, rows in _tables(lines):
        try:
            rows, notes = in_order_of_titles(titles, rows, listed)
            traces.append(read_table(KIND, titles, rows, around).noting(*notes))
        except NoRunError as error:
            failures.append(error)
    results = _results(listed)
    if not traces and failures:
        raise failures[0]
    if not traces:
        traces = [
            Trace(
                {}, {}, Progress(0), Identity(frozenset({KIND})), settings={layout.STATED: stated}
            )
        ]
    if len(traces) == 1:
        traces = [_with_results(traces[0], results)]
    return [_ended(trace, stated).noting(*map(Omission, failures)) for trace in traces]


FORMAT = Format(_recognises, _read, _recognises)


def _subject(lines: list[str]) -> dict[str, str]:
    """The front matter has the Hub's names. Its author may have edited the sentence."""
    text = "\n".join(line[:1000] for line in lines[:_OPENING_LINES])
    named = {}
    for key, patterns in _SUBJECT.items():
        found = (
            match[1].strip("'\"") for pattern in patterns if (match := re.search(pattern, text))
        )
        if name := next((name for name in found if name not in _UNNAMED), None):
            named[key] = name
    return named


def _tables(lines: list[str]) -> Iterator[tuple[list[str], list[list[str]]]]:
    for at, line in enumerate(lines):
        titles = _cells(line) if line.startswith("|") else []
        if {"Training Loss", "Step"} <= {*titles}:
            following = (lines[n] for n in range(at + 2, len(lines)))
            rows = takewhile(
                lambda row: row.startswith("|") and "Training Loss" not in row, following
            )
            yield titles, list(map(_cells, rows))


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def _list_after(lines: list[str], opening: str) -> dict[str, Any]:
    start = next((at for at, line in enumerate(lines, 1) if line.startswith(opening)), len(lines))
    items = takewhile(lambda line: line.startswith("- ") or not line, lines[start:])
    pairs = (line[2:].partition(": ") for line in items if ": " in line)
    return {key: _value(text) for key, _, text in pairs}


def _value(text: str) -> Any:
    is_literal = to_number(text) is not None or text[:1] in "[{"
    return value if is_literal and (value := parse_python(text)) is not None else text


def _listed_results(lines: list[str]) -> dict[str, Any]:
    listed = _list_after(lines, "It achieves the following results")
    return {"Validation Loss" if title == "Loss" else title: v for title, v in listed.items()}


def _results(listed: dict[str, Any]) -> dict[str, float]:
    """The last evaluation. A card that was written before training ended has raw keys."""
    # The added title marks the others as an evaluation's.
    keys = Headings(list(dict.fromkeys([*listed, "Validation Loss"]))).keys
    flat = flatten(dict(zip(keys, listed.values(), strict=False)))
    return {key: n for key, value in flat.items() if (n := to_number(value)) is not None}


def _with_results(trace: Trace, results: dict[str, float]) -> Trace:
    """Results that are not the last row's are of an evaluation after training."""
    step = int(min(max(0, results.pop("step", 0)), 2**53))
    results.pop("epoch", None)
    curves = trace.curves
    if all(key in curves and alike(curves[key].values[-1], v) for key, v in results.items()):
        return trace
    progress = trace.progress._replace(last_step=max(step, trace.progress.last_step))
    titled = trace.titled | (results.keys() - {"eval_loss"})
    return trace._replace(finals=results, progress=progress, titled=titled)


def _ended(trace: Trace, stated: dict[str, Any]) -> Trace:
    """The table is written after training, whose last step can be later than the last row's."""
    planned = stated.get("max_steps")
    progress = trace.progress._replace(
        ended=bool(trace.curves) or not trace.progress.last_step,
        is_open_ended=True,
        planned_steps=planned if isinstance(planned, int) and 0 < planned < 2**53 else None,
    )
    epochs = None if planned else to_number(stated.get("num_train_epochs"))
    header = {"num_train_epochs": math.ceil(epochs)} if epochs and 0 < epochs < math.inf else {}
    return trace._replace(progress=progress, header=header)
