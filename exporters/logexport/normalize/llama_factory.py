"""The lines of LLaMA-Factory's `trainer_log.jsonl` that hold progress and no metric."""

from __future__ import annotations

from collections.abc import Sequence

from logexport.normalize.fields import LLAMA_FACTORY_STEP, PROGRESS_FIELDS, STAMPED_FIELDS
from logexport.normalize.table import Column

# These are added to every line, the end-of-training line included.
_GAUGES = frozenset({"throughput", "vram_allocated", "vram_reserved"})


def wrote(columns: dict[str, Column]) -> bool:
    return LLAMA_FACTORY_STEP in columns and "total_steps" in columns


def prediction_rows(columns: dict[str, Column]) -> list[int]:
    """An eval or predict job appends lines that count its batches, against a total of its own."""
    totals, measured = _totals(columns), _rows_with_metrics(columns)
    trained_totals = {totals.get(row) for row in measured}
    return [row for row in totals if measured and totals[row] not in trained_totals]


def end_rows(columns: dict[str, Column], steps: list[int], rows: Sequence[int]) -> list[int]:
    """The end-of-training lines. An evaluation on named datasets leaves lines just like them."""
    totals, measured = _totals(columns), _rows_with_metrics(columns)
    bare = [row for row in rows if row not in measured]
    stopped_early = len(bare) == 1 and steps[bare[0]] == steps[rows[-1]]
    return [row for row in bare if stopped_early or steps[row] >= totals.get(row, float("inf"))]


def _totals(columns: dict[str, Column]) -> dict[int, float]:
    return dict(zip(*columns["total_steps"], strict=True))


def _rows_with_metrics(columns: dict[str, Column]) -> set[int]:
    metrics = columns.keys() - PROGRESS_FIELDS - STAMPED_FIELDS - _GAUGES
    return set().union(*(columns[key].rows for key in metrics))
