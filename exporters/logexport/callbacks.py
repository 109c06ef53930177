"""The way back from what the Trainer's callbacks log in a tracker to the records they were given.

It serves both a live run in a destination and a tracker's folder that is a source.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from logexport.model import unprefixed

WANDB_STEP = "train/global_step"
OWN_CONFIG_KEY = "logexport"  # in W&B, where it marks an export
OWN_TAG = "logexport.key"  # the same in MLflow

Record = dict[str, Any]
Stamp = tuple[float, float]  # a point's time and step


def wandb_record(names: Iterable[str], values: Iterable[Any]) -> Record | None:
    """A row of W&B's history as a record, or None if the callback did not log it."""
    record = dict(zip(map(_key_of, names), values, strict=True))
    record.pop("", None)
    return record if record.get("step") is not None and len(record) > 1 else None


def mlflow_rows(metrics: Sequence[Sequence[Stamp]]) -> tuple[list[Stamp], list[list[int]]]:
    """The stamps of the records in the order of logging, and each metric's rows among them.

    The values of one record have one stamp. Two records can too, but then a metric repeats it.
    """
    numbered = [list(_with_repeats(stamps)) for stamps in metrics]
    in_order = sorted(set().union(*numbered))
    row_of = {point: row for row, point in enumerate(in_order)}
    rows = [list(map(row_of.__getitem__, points)) for points in numbered]
    return [stamp for stamp, _ in in_order], rows


def _with_repeats(stamps: Sequence[Stamp]) -> Iterator[tuple[Stamp, int]]:
    """Each stamp, with how often it came before."""
    counts: dict[Stamp, int] = {}
    for stamp in stamps:
        counts[stamp] = count = counts.get(stamp, -1) + 1
        yield stamp, count


def as_mlflow_spells(key: str) -> str:
    """The callback replaces the signs that MLflow refuses, so `pass@1` is `pass_1` there."""
    return re.sub(r"[^0-9A-Za-z_\-. :/]", "_", key)


@lru_cache(maxsize=4096)
def _key_of(name: str) -> str:
    """Empty for what is W&B's own, or was logged past the callback."""
    return "step" if name == WANDB_STEP else unprefixed(name) or ""
