"""Makes runs of merged traces: their names, and their params without credentials."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import Any

from logexport import limits
from logexport.merging.resumes import given_arguments
from logexport.merging.subject import subject_of
from logexport.model import FACTS, NO_POINTS, Param, Run, Settings, Trace, listing
from logexport.normalize.params import cut_long_values, flatten_params, scrub
from logexport.redact import printable
from logexport.sources import layout
from logexport.sources.places import EVENTS

_HEADER_PARAMS = (
    *("max_steps", "num_train_epochs", "train_batch_size", "logging_steps", "eval_steps"),
    *("save_steps", "trial_name", "trial_params"),
)
# accelerate's view of the processes, which is no setting.
_MACHINE_STATE = ("distributed_state", "deepspeed_plugin", "hf_deepspeed_config")


def named(traces: list[Trace], source: str) -> list[Trace]:
    """The runs of one group, each with a name of its own in its first origin."""
    taken: dict[str, int] = {}  # each name, with how often it was wanted
    renamed = []
    for trace, suffix in zip(traces, _suffixes(traces), strict=True):
        origin = trace.origins[0]
        name = origin.name if origin.name not in taken else f"{origin.name}@{suffix}"
        while name in taken:
            taken[name] += 1
            name = f"{name}-{taken[name]}"
        taken[name] = 1
        origin = origin._replace(name=name, source=source if len(traces) == 1 else origin.source)
        renamed.append(trace._replace(origins=(origin,)))
    return renamed


def _suffixes(traces: list[Trace]) -> list[str]:
    """A run that only event files hold is numbered by when it began, among the group's runs."""
    in_turn = sorted(range(len(traces)), key=lambda at: traces[at].began)
    numbers = {at: number for number, at in enumerate(in_turn, 1)}
    return [
        f"run-{numbers[at]}" if trace.origins[0].rank[:1] == (EVENTS,) else trace.origins[0].suffix
        for at, trace in enumerate(traces)
    ]


def assemble(trace: Trace) -> Run:
    """The run's header holds only its facts: what moves as the run grows."""
    header = _with_best_step(trace)
    kept = {key: header[key] for key in (*_HEADER_PARAMS, *FACTS) if header.get(key) is not None}
    # Scrubbed together, since one file's secret can stand in another's text.
    kept, settings = scrub([kept, {name: dict(given) for name, given in trace.settings.items()}])
    params = _params(kept, settings)
    facts = flatten_params({key: kept[key] for key in FACTS if key in kept})
    if cut := cut_long_values(params) + cut_long_values(facts):
        trace = trace.noting(f"cut to {limits.PARAM_CHARACTERS:,} characters: {listing(cut)}")
    timing = trace.timing._replace(modified=trace.timing.modified or time.time())
    origin = trace.origins[0]
    trace = trace._replace(header=facts, settings={}, timing=timing)
    return Run(printable(origin.name) or "run", origin.source, trace, params)


def facts_of(trace: Trace) -> dict[str, Param]:
    """For the trace of an assembled run."""
    return {**trace.header, "global_step": trace.progress.last_step}


def _params(header: Settings, settings: Mapping[str, Settings]) -> dict[str, Param]:
    merged = {key: header[key] for key in _HEADER_PARAMS if key in header}
    merged |= settings.get(layout.MODEL, {})
    merged |= {f"peft_config.{k}": v for k, v in settings.get(layout.ADAPTER, {}).items()}
    has_full_set = any(name in settings for name in layout.FULL_ARGUMENT_FILES)
    for name in layout.ARGUMENT_FILES:
        if name != layout.STATED or not has_full_set:
            merged |= settings.get(name, {})
    return _flat(merged, subject_of(settings))


def _flat(merged: dict[str, Any], subject: Mapping[str, str]) -> dict[str, Param]:
    merged |= {key: merged.get(key) or name for key, name in subject.items()}
    return flatten_params({key: merged[key] for key in sorted(merged) if key not in _MACHINE_STATE})


def _with_best_step(trace: Trace) -> Settings:
    """The header, with the evaluation that the Trainer took for the best where no state says."""
    given = given_arguments(trace)
    metric = given.get("metric_for_best_model")
    if "best_metric" in trace.header or not isinstance(metric, str):
        return trace.header
    steps, values = trace.curves.get(f"eval_{metric.removeprefix('eval_')}", NO_POINTS)
    is_greater_better = given.get("greater_is_better")
    if is_greater_better is None:
        is_greater_better = not metric.endswith("loss")
    scored = [at for at, step in enumerate(steps) if step and math.isfinite(values[at])]
    best = (max if is_greater_better else min)(scored, key=values.__getitem__, default=None)
    return trace.header if best is None else {**trace.header, "best_global_step": steps[best]}
