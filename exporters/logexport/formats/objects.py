"""Python objects as a source: a state as a dict, a list of records, a Trainer or its state."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from numbers import Real
from typing import Any

from logexport import limits
from logexport.formats import state
from logexport.formats.histories import read_history
from logexport.model import Settings, Trace
from logexport.sources import layout

_CHUNK_RECORDS = 1024
_JSON_SCALARS = frozenset({float, int, str, bool, type(None)})


def read_object(log: object) -> list[Trace]:
    header: dict[str, Any] = {}
    return read_history(_records(log, header), state.KIND, header)


def is_trainer(source: object) -> bool:
    return hasattr(getattr(source, "state", None), "log_history") and hasattr(source, "args")


def read_trainer(trainer: Any) -> list[Trace]:
    """With the settings that its callbacks are given."""
    model = getattr(trainer, "model", None)
    adapters = list(getattr(model, "peft_config", {}).values())
    objects = {
        layout.ARGUMENTS: trainer.args,
        layout.MODEL: getattr(model, "config", None),
        layout.ADAPTER: adapters[0] if len(adapters) == 1 else None,
    }
    settings = {name: settings_of(given) for name, given in objects.items() if given is not None}
    return [trace._replace(settings=settings) for trace in read_object(trainer.state)]


def read_live_log(records: list[dict[str, Any]], arguments: Settings) -> list[Trace]:
    """Each tracker has its own way with lists and dicts, so only plain arguments are compared."""
    plain_arguments = {
        key: value
        for key, value in without_placeholders(arguments).items()
        if not isinstance(value, dict | list) and not str(value).startswith(("[", "{", "("))
    }
    *earlier, last = read_history([records], "live", {}, in_checkpoint=True, is_saved=False)
    # In W&B, each Trainer of a process logs into one run, and overwrites its arguments.
    return [*earlier, last._replace(settings={layout.ARGUMENTS: plain_arguments})]


def settings_of(given: Any) -> dict[str, Any]:
    """Of a dict, `TrainingArguments`, a model's config, a dataclass or a namespace."""
    if hasattr(given, "to_dict"):
        given = given.to_dict()
    elif not (isinstance(given, Mapping) or is_dataclass(given)):
        given = vars(given)
    return without_placeholders(plain(given))


def without_placeholders(settings: Settings) -> dict[str, Any]:
    """The Trainer writes `<HUB_TOKEN>` for `hub_token`, whether there is one or not."""
    return {key: value for key, value in settings.items() if value != f"<{key.upper()}>"}


def _records(log: object, header: dict[str, Any]) -> Iterator[list[Any]]:
    if hasattr(log, "log_history"):
        log = {**getattr(log, "__dict__", {}), "log_history": log.log_history}
    if isinstance(log, Mapping):
        log = {key: v if key == "log_history" else plain(v) for key, v in log.items()}
    records = state.history_of(list(log) if isinstance(log, tuple) else log, header)
    for start in range(0, len(records), _CHUNK_RECORDS):
        yield [plain(record) for record in records[start : start + _CHUNK_RECORDS]]


def plain(value: Any, depth: int = 0) -> Any:
    """The value as JSON would give it back: tensors and numpy's types become numbers and lists."""
    if type(value) in _JSON_SCALARS:
        return value
    if depth >= limits.NESTING:
        raise limits.too_deep()
    if isinstance(value, Mapping):
        if _JSON_SCALARS.issuperset(map(type, value.values())) and {str}.issuperset(
            map(type, value)
        ):
            return value if isinstance(value, dict) else dict(value)
        return {str(key): plain(inner, depth + 1) for key, inner in value.items()}
    if is_dataclass(value):
        return plain({f.name: getattr(value, f.name, None) for f in fields(value)}, depth)
    if isinstance(value, Enum):
        return plain(value.value, depth + 1)
    if isinstance(value, set):
        return sorted(map(str, value))
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, list | tuple):
        return [plain(inner, depth + 1) for inner in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist(), depth + 1)
    return float(value) if isinstance(value, Real) else f"<{type(value).__name__}>"
