"""The arguments that a script prints as it starts, as transformers' own examples do."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from logexport import limits
from logexport.formats.python_text import parse_python
from logexport.normalize.values import to_number

# `str(TrainingArguments)` has a line for each. Other classes of arguments are printed in one.
# A launcher can put a node's label before each.
_LINE = rb"\n(?:[^\s=]{1,40}: ?)?(\w{1,99})=(.{0,6000}),[ \t]*+(?!.)"
_SUBJECT_KEYS = {
    "model_name_or_path": "model",
    "dataset_name": "dataset",
    "dataset_mixer": "dataset",
}
_NAMED_SUBJECTS = (rb"(model_name_or_path)='([^'\n]{1,300})'", rb"(dataset_name)='([^'\n]{1,300})'")
_MIXED_DATASET = rb"(dataset_mixer)=\{'([^'\n]{1,300})': [\d.]{1,20}\}"  # where it mixes only one
# As DeepSpeed and `set -x` print it. What comes before the script is the launcher's.
_COMMAND = rb"\.py( --[^\n]{1,9999})"
_FLAG = r" --([\w-]{1,99})(?:[= ]+(?!--)(\S+))?(?= +--|\s*$)"
_PATTERNS = (_LINE, *_NAMED_SUBJECTS, _MIXED_DATASET)
_MARKS = frozenset({"learning_rate", "per_device_train_batch_size", "logging_steps"})
_MOST_KEYS = 1000
_LONGEST_LITERAL = 3000  # Python refuses to print a number that a longer one can spell
_ENUM = r"(?:\w+Strategy|\w+Type|OptimizerNames)\.([A-Z][A-Z0-9_]*)"
_ENUM_VALUES = {"REDUCE_ON_PLATEAU": "reduce_lr_on_plateau"}  # the others are their names


class PrintedArguments:
    """By the row of the record that follows. A launch that logged nothing gives way to the next."""

    def __init__(self) -> None:
        self._texts: dict[int, dict[str, str]] = {}
        self._commands: dict[int, bytes] = {}

    def take(self, block: bytes, row_at: Callable[[int], int]) -> None:
        """The block's only line break is the line feed."""
        for match in (match for pattern in _PATTERNS for match in re.finditer(pattern, block)):
            row = row_at(match.start())
            key, text = (group.decode(errors="replace") for group in match.groups())
            if row in self._texts or len(self._texts) <= limits.RUNS_IN_A_LOG:
                own = self._texts.setdefault(row, {})
                if key in own or len(own) < _MOST_KEYS:
                    own[key] = text
        for command in re.finditer(_COMMAND, block):
            if b" --output_dir" in command[1] and len(self._commands) <= limits.RUNS_IN_A_LOG:
                self._commands[row_at(command.start())] = command[1]

    def before(self, rows: range) -> dict[str, Any]:
        """The last that were printed before any of these rows."""
        texts = next((self._texts[row] for row in reversed(rows) if row in self._texts), {})
        command = next((self._commands[r] for r in reversed(rows) if r in self._commands), b"")
        values = _flags(command.decode(errors="replace"))
        if texts.keys() >= _MARKS:
            values |= {key: _value(text) for key, text in texts.items()}
        return {_SUBJECT_KEYS.get(k, k): value for k, value in values.items() if k[0] != "_"}


def _flags(command: str) -> dict[str, Any]:
    """A flag with no value is true. One with several values is left out."""
    flags = {}
    for name, text in re.findall(_FLAG, command):
        is_literal = text in ("True", "False") or to_number(text) is not None
        value = parse_python(text) if is_literal and len(text) < _LONGEST_LITERAL else None
        flags[name.replace("-", "_")] = (text or True) if value is None else value
    return flags


def _value(text: str) -> Any:
    """Text is printed without quotes, so only what prints the same again is another value."""
    if member := re.fullmatch(_ENUM, text):
        return _ENUM_VALUES.get(member[1], member[1].lower())
    value = parse_python(text) if len(text) <= _LONGEST_LITERAL else text
    return value if str(value) == text else text
