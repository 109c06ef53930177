"""What `--where`, `--sort` and the fields in names and tags can ask of a run."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import cast

from logexport.matching.points import position
from logexport.merging.activity import status_of
from logexport.model import PEAK_RATE, Param, Run, Trace
from logexport.normalize.headline import Metric, headline_of, summed_up
from logexport.normalize.keys import BEST, LAST_LOSS, is_evaluation, is_measured
from logexport.normalize.names import canonical
from logexport.normalize.params import flatten_params, scrub
from logexport.normalize.values import to_number
from logexport.redact import printable

MOST_PARENTS = 4
# The headings of some params in a table. Each is a field too.
SHORT_NAMES = {
    PEAK_RATE: "peak_lr",
    "per_device_train_batch_size": "batch",
    "gradient_accumulation_steps": "accumulation",
    "num_train_epochs": "epochs",
    "lr_scheduler_type": "schedule",
}
_LONG_NAMES = {short: key for key, short in SHORT_NAMES.items()}


def with_best(trace: Trace) -> Trace:
    """With the evaluation of the checkpoint that the Trainer chose, as final values."""
    checkpoint = re.search(
        r"checkpoint-(\d{1,18})/?$", str(trace.header.get("best_model_checkpoint"))
    )
    step = to_number(trace.header.get("best_global_step") or (checkpoint and checkpoint[1]))
    if step is None or not step.is_integer():
        return trace
    best = {
        BEST + key: series.values[at]
        for key, series in trace.curves.items()
        if is_evaluation(key) and is_measured(key)
        if (at := position(series.steps, int(step))) is not None
    }
    return trace._replace(finals=trace.finals | best)


def shown_folder(run: Run) -> str:
    return printable(_from_home(run.folder))


def _from_home(path: str) -> str:
    home = os.path.realpath(os.path.expanduser("~")).rstrip(os.sep)
    is_inside = bool(home) and (path + os.sep).startswith(home + os.sep)
    return "~" + path.removeprefix(home) if is_inside else path


def parents_of(path: str, name: str = "") -> tuple[str, ...]:
    """The folders above those that the name has, the nearest first. The home folder is private."""
    below = _from_home(path).removeprefix("~").rpartition("://")[2]
    parts = [part for part in below.replace(os.sep, "/").split("/") if part]
    return tuple(map(printable, parts[::-1][name.count("/") + 1 :][:MOST_PARENTS]))


class Fields:
    """Called with a field's name, it gives the value or raises KeyError."""

    def __init__(self, run: Run, given_params: Mapping[str, Param]) -> None:
        self._run, self._trace = run, with_best(run.trace)
        self.params = run.params | flatten_params(scrub(given_params))
        self.headline = headline_of(self._trace, self.params)
        self._own: dict[str, Callable[[], Param]] = {
            "name": lambda: run.name,
            "parent": lambda: dict(enumerate(parents_of(run.folder)))[0],
            "source": lambda: shown_folder(run),
            "training": lambda: status_of(run),
            "steps": lambda: run.trace.progress.last_step,
            "points": lambda: run.trace.points,
            "eval_metric": self._evaluated_key,
        }

    def __call__(self, name: str) -> Param:
        trace = self._trace
        if name in self._own:
            return self._own[name]()
        if summed := self._summed.get(name):
            return summed_up(trace, summed.key)
        if name in self.params:
            return self.params[name]
        if name in trace.header:
            return cast("Param", trace.header[name])
        if _LONG_NAMES.get(name) in self.params:
            return self.params[_LONG_NAMES[name]]
        if key := self._curve_keys.get(name):
            return trace.curves[key].values[-1]
        return trace.finals[name.removeprefix("final/")]

    def metric(self, name: str) -> Metric | None:
        """The metric that a field stands for, unless it is a setting or a fact."""
        if name in self._summed:
            return self._summed[name]
        if name == "best_metric":
            return self.headline.chosen
        if (
            name in self._own
            or name in self.params
            or name in _LONG_NAMES
            or name in self._trace.header
        ):
            return None
        key = self._curve_keys.get(name, name.removeprefix("final/").removeprefix(BEST))
        return self.headline.of_key(key)

    def names(self) -> list[str]:
        """The fields that the run has, each under its usual name."""
        trace = self._trace
        curves = (canonical(trace.aliases.get(key, key)) for key in trace.curves)
        finals = (key if key.startswith(BEST) else f"final/{key}" for key in trace.finals)
        own = (name for name in self._own if name != "eval_metric" or "eval" in self._summed)
        return [*own, *self._summed, *curves, *finals, *self.params, *trace.header]

    @property
    def planned_steps(self) -> int | None:
        planned = self._trace.progress.planned_steps
        return int(planned) if planned and math.isfinite(planned) else None

    @cached_property
    def _summed(self) -> dict[str, Metric]:
        """The fields that are one of the headline's metrics, summed up."""
        headline = self.headline
        found = {t.field: headline.of_field(t.field) for t in headline.kind.topics if t.field}
        loss = next((key for key in ("loss", LAST_LOSS) if key in self._trace.curves), None)
        found |= {
            "headline": next(iter(headline.metrics), None),
            "eval": headline.evaluation,
            "loss": Metric(loss, greater_is_better=False) if loss else None,
        }
        return {name: metric for name, metric in found.items() if metric}

    @cached_property
    def _curve_keys(self) -> dict[str, str]:
        """By a curve's name. The bare key of a schedule, such as `learning_rate`, is a param."""
        keys = {key: key for key in self._trace.curves if is_measured(key)}
        for key in reversed(self._trace.curves):
            keys[canonical(key)] = keys[canonical(self._trace.aliases.get(key, key))] = key
        return keys

    def _evaluated_key(self) -> str:
        key = self._summed["eval"].key
        return BEST + key if BEST + key in self._trace.finals else key
