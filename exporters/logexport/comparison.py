"""Several runs side by side: how each ended, and the hyper-parameters that differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from logexport.conditions import as_number
from logexport.matching.arguments import is_launch_detail
from logexport.merging.fields import Fields
from logexport.model import PEAK_RATE, Param
from logexport.normalize.headline import KINDS, Kind, Metric

OWN_COLUMNS = ("name", "steps", "training", "loss", "eval", "eval_metric")
MAIN_PARAMS = (
    *("model", "dataset", "learning_rate", PEAK_RATE, "per_device_train_batch_size"),
    *("train_batch_size", "gradient_accumulation_steps", "num_train_epochs", "max_steps"),
    *("lr_scheduler_type", "warmup_ratio", "warmup_steps", "weight_decay", "peft_config.r"),
    *("peft_config.lora_alpha", "beta", "optim", "seed"),
)
_TOPICS_COMPARED = 3
# These say again what a run's name or `model` says.
_NAMES = ("output_dir", "run_name", "_name_or_path", "peft_config.base_model_name_or_path")
_INTERVALS = ("logging_steps", "eval_steps", "save_steps")


class Row(NamedTuple):
    results: dict[str, Param]
    params: dict[str, Param]
    kind: Kind
    metrics: dict[str, Metric]  # for each result that is one
    has_chosen: bool  # a best model

    @staticmethod
    def of(fields: Fields, *more: str) -> Row:
        headline, results, metrics = fields.headline, {}, {}
        for name in (*OWN_COLUMNS, *compared_fields(headline.kind), *more):
            with suppress(KeyError):
                results[name] = fields(name)
                if metric := fields.metric(name):
                    metrics[name] = metric
        return Row(results, _as_run(fields), headline.kind, metrics, bool(headline.chosen))

    def get(self, column: str) -> Param:
        if column in OWN_COLUMNS or column in self.metrics:
            return self.results.get(column)
        return self.params.get(column, self.results.get(column))


def compared_fields(kind: Kind) -> dict[str, str]:
    """The fields by which runs of this kind are compared, each with its title."""
    topics = [topic for topic in kind.topics if topic.field]
    return {topic.field: topic.title for topic in topics[:_TOPICS_COMPARED]}


def result_columns(rows: Sequence[Row]) -> list[str]:
    """For one table of all runs: those of every run, then those of each kind among them."""
    own = (field for kind in KINDS for field in compared_fields(kind))
    present = [field for field in own if any(field in row.results for row in rows)]
    return list(dict.fromkeys([*OWN_COLUMNS, *present]))


def differing_params(rows: Sequence[Row]) -> list[str]:
    """The main ones first, then those that most runs have. Intervals change no result."""
    values = defaultdict(list)
    for row in rows:
        for key, value in row.params.items():
            values[key].append(value)
    differing = {
        key
        for key, own in values.items()
        if len(set(own)) > 1 and key not in (*_NAMES, *OWN_COLUMNS) and not is_launch_detail(key)
    }
    main = [key for key in MAIN_PARAMS if key in differing]
    others = differing.difference(main)
    return main + sorted(others, key=lambda key: (key in _INTERVALS, -len(values[key]), key))


def order_by(rows: Sequence[Row], column: str, is_reversed: bool) -> list[int]:
    """The rows' positions: numbers, then text, then those that have no value.

    A metric's best comes first, and anything else goes upwards. Where the column is one metric
    in some runs and another in others, each is ranked by itself: evaluations first, and of
    those the commonest.
    """
    numbers: dict[tuple[bool, str, bool], list[tuple[float, int]]] = defaultdict(list)
    texts, others = [], []
    for at, row in enumerate(rows):
        value, metric = row.get(column), row.metrics.get(column, Metric("", None))
        if value is None or value != value:
            others.append(at)
        elif (number := as_number(value)) is not None:
            numbers[metric.measure].append((number, at))
        else:
            texts.append((str(value), at))
    order = []
    in_turn = sorted(numbers.items(), key=lambda item: (not item[0][0], -len(item[1])))
    for (_, _, is_greater_better), own in in_turn:
        ranked = sorted(own, key=lambda pair: pair[0], reverse=is_greater_better != is_reversed)
        order += [at for _, at in ranked]
    by_text = sorted(texts, key=lambda pair: pair[0], reverse=is_reversed)
    return order + [at for _, at in by_text] + others


def _as_run(fields: Fields) -> dict[str, Param]:
    """The params without what only looks like a difference.

    Arguments say `max_steps=-1` or `logging_steps=0.1`, where a state has what came of that.
    """
    params = dict(fields.params)
    if "max_steps" in params and (as_number(params["max_steps"]) or 0) <= 0:
        del params["max_steps"]
        if fields.planned_steps:
            params["max_steps"] = fields.planned_steps
    for key in _INTERVALS:
        if key in params and (as_number(params[key]) or 0) < 1:
            del params[key]
    return params
