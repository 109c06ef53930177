"""Several runs side by side: how each ended, and the hyper-parameters that differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from logexport.conditions import as_number
from logexport.matching.arguments import is_launch_detail
from logexport.merging.fields import Fields
from logexport.model import Param

OWN_COLUMNS = ("name", "steps", "training", "loss", "eval", "eval_metric")
MAIN_PARAMS = (
    *("model", "dataset", "learning_rate", "per_device_train_batch_size", "train_batch_size"),
    *("gradient_accumulation_steps", "num_train_epochs", "max_steps", "lr_scheduler_type"),
    *("warmup_ratio", "warmup_steps", "weight_decay", "peft_config.r", "peft_config.lora_alpha"),
    *("beta", "optim", "seed"),
)
# These say again what a run's name or `model` says.
_NAMES = ("output_dir", "run_name", "_name_or_path", "peft_config.base_model_name_or_path")


class Row(NamedTuple):
    results: dict[str, Param]
    params: dict[str, Param]

    @staticmethod
    def of(fields: Fields, params: dict[str, Param], *more: str) -> Row:
        results = {}
        for name in (*OWN_COLUMNS, *more):
            with suppress(KeyError):
                results[name] = fields.evaluation if name == "eval_metric" else fields(name)
        return Row(results, params)

    def get(self, column: str) -> Param:
        return self.results.get(column, None if column in OWN_COLUMNS else self.params.get(column))


def differing_params(rows: Sequence[Row]) -> list[str]:
    """The main ones first, then those that most runs have."""
    values = defaultdict(list)
    for row in rows:
        for key, value in row.params.items():
            values[key].append(value)
    differing = [
        key
        for key, own in values.items()
        if len(set(own)) > 1 and key not in (*_NAMES, *OWN_COLUMNS) and not is_launch_detail(key)
    ]
    main = [key for key in MAIN_PARAMS if key in differing]
    return main + sorted(set(differing) - set(main), key=lambda key: (-len(values[key]), key))


def order_by(rows: Sequence[Row], column: str, descending: bool) -> list[int]:
    """The rows' positions: numbers, then text, then those that have no value."""
    numbers, texts, others = [], [], []
    for at, row in enumerate(rows):
        value = row.get(column)
        if value is None or value != value:
            others.append(at)
        elif (number := as_number(value)) is not None:
            numbers.append((number, at))
        else:
            texts.append((str(value), at))
    by_number = sorted(numbers, key=lambda pair: pair[0], reverse=descending)
    by_text = sorted(texts, key=lambda pair: pair[0], reverse=descending)
    return [at for _, at in by_number] + [at for _, at in by_text] + others
