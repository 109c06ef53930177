"""A run that the Trainer's callback logged, as the records that it was given."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from logexport.backends.protocol import LiveLog, LiveRun, Plan
from logexport.backends.wandb.dialect import X_AXIS
from logexport.callbacks import wandb_record
from logexport.model import SUMMARY_KEYS

_LOSS = "train/loss"


def filters_for(plans: Iterable[Plan]) -> list[dict[str, Any]]:
    """For the runs that end on one of these losses, or have one of these settings."""
    clauses: list[list[dict[str, Any]]] = []
    for plan in plans:
        if plan.last_loss:
            ends = zip(("$gte", "$lte"), plan.last_loss, strict=True)
            clauses.append([{f"summary_metrics.{_LOSS}": {sign: end}} for sign, end in ends])
        if "output_dir" in plan.arguments:
            clauses.append([{f"config.{key}": value} for key, value in plan.arguments.items()])
    return [{"$and": clause} for clause in clauses]


def live_run(
    run_id: str, name: str, location: str, config: Mapping[str, Any], summary: Mapping[str, Any]
) -> LiveRun | None:
    if X_AXIS not in summary:
        return None
    loss, folder = summary.get(_LOSS), config.get("output_dir")
    last_loss = float(loss) if isinstance(loss, int | float) else math.nan
    return LiveRun(run_id, name, location, last_loss, folder if isinstance(folder, str) else None)


def live_log(
    rows: Iterable[Mapping[str, Any]], config: Mapping[str, Any], summary: Mapping[str, Any]
) -> LiveLog:
    logged = ({name: v for name, v in row.items() if v is not None} for row in rows)
    records = [record for row in logged if (record := wandb_record(row, row.values()))]
    # The callback sends only the epoch of the last record to the history.
    ending = next((record for record in records[::-1] if "loss" not in record), None)
    if "train_runtime" in summary and ending:
        finals = {key: summary[key] for key in sorted(SUMMARY_KEYS) if key in summary}
        bare = (record for record in records[::-1] if not any("loss" in key for key in record))
        next(bare, ending).update(finals)
    return LiveLog(records, dict(config))
