"""The way back from what the Trainer's callbacks log in a tracker to the records they were given.

It serves both a live run in a destination and a tracker's folder that is a source.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from logexport.model import unprefixed

WANDB_STEP = "train/global_step"
OWN_CONFIG_KEY = "logexport"  # in W&B, where it marks an export
OWN_TAG = "logexport.key"  # the same in MLflow

Record = dict[str, Any]
Stamp = tuple[float, int]  # a point's time and step


def wandb_record(names: Iterable[str], values: Iterable[Any]) -> Record | None:
    """A row of W&B's history as a record, or None if the callback did not log it."""
    record = dict(zip(map(_key_of, names), values, strict=True))
    record.pop("", None)
    return record if record.get("step") is not None and len(record) > 1 else None


def mlflow_records(
    metrics: Iterable[tuple[Sequence[Stamp], Mapping[str, Sequence[float]]]],
) -> Iterator[tuple[float, Record]]:
    """Each record with its time, in the order of logging. Metrics come in groups of equal stamps.

    The values of one record have one stamp. Two records can too, but then a key repeats.
    """
    records: dict[tuple[float, int, int], Record] = defaultdict(dict)
    for stamps, columns in metrics:
        repeats: Counter[Stamp] = Counter()
        for stamp, values in zip(stamps, zip(*columns.values(), strict=True), strict=True):
            records[*stamp, repeats[stamp]].update(zip(columns, values, strict=True))
            repeats[stamp] += 1
    for time, step, repeat in sorted(records):
        record = records.pop((time, step, repeat))
        record["step"] = step
        yield time, record


def as_mlflow_spells(key: str) -> str:
    """The callback replaces the signs that MLflow refuses, so `pass@1` is `pass_1` there."""
    return re.sub(r"[^0-9A-Za-z_\-. :/]", "_", key)


@lru_cache(maxsize=4096)
def _key_of(name: str) -> str:
    """Empty for what is W&B's own, or was logged past the callback."""
    return "step" if name == WANDB_STEP else unprefixed(name) or ""
