"""A `log_history` as Python prints it, in a notebook's output or a text file."""

from __future__ import annotations

import re
from typing import Any

from logexport.formats.histories import read_history
from logexport.formats.python_text import parse_python
from logexport.model import PRINTED_HISTORY, Trace

DICT = r"\{'%s(?:[^{}]|\{[^{}]{0,999}\}){1,9999}+\}"  # whose first key begins so


def find_history(text: str) -> list[dict[str, Any]]:
    """The records that the text shows with their steps, if they are the Trainer's."""
    matches = re.finditer(DICT % "", text) if "'step': " in text else ()
    records = (parse_python(match[0]) for match in matches if "'step': " in match[0])
    found = [record for record in records if isinstance(record, dict) and "epoch" in record]
    has_marks = any("learning_rate" in record or "eval_runtime" in record for record in found)
    return found if has_marks and len(found) > 1 else []


def traces_of_history(records: list[dict[str, Any]]) -> list[Trace]:
    traces = read_history([records], PRINTED_HISTORY, {}, is_saved=False)
    return [trace._replace(first_records=()) for trace in traces]
