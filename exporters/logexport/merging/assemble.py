"""Makes runs of merged traces: their names, and their params without credentials."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from logexport import limits
from logexport.merging.resumes import given_arguments
from logexport.merging.subject import subject_of
from logexport.model import (
    ARGUMENTS_LEFT_OUT,
    FACTS,
    NO_POINTS,
    PEAK_RATE,
    Aside,
    Param,
    Run,
    Series,
    Settings,
    Trace,
    listing,
    numbered_name,
)
from logexport.normalize.headline import headline_of, stated_choice
from logexport.normalize.params import cut_long_values, flatten_params, scrub
from logexport.redact import REDACTED, printable
from logexport.sources import layout

_NEAR_THE_PEAK = 0.9
_HEADER_PARAMS = (
    *("max_steps", "num_train_epochs", "train_batch_size", "logging_steps", "eval_steps"),
    *("save_steps", "trial_name", "trial_params"),
)
# accelerate's view of the processes, which is no setting.
_MACHINE_STATE = ("distributed_state", "deepspeed_plugin", "hf_deepspeed_config")


def named(traces: list[Trace], source: str) -> list[Trace]:
    """The runs of one group, each with a name of its own in its first origin."""
    namesakes: dict[str, list[int]] = defaultdict(list)
    for at, trace in enumerate(traces):
        namesakes[trace.origins[0].name].append(at)
    renamed = list(traces)
    for name, own in namesakes.items():
        for number, at in enumerate(_in_turn(traces, own), 1):  # the first keeps the plain name
            origin = (
                traces[at]
                .origins[0]
                ._replace(
                    name=name if at == own[0] else numbered_name(name, number),
                    source=source if len(traces) == 1 else traces[at].origins[0].source,
                    has_namesakes=len(own) > 1,
                )
            )
            renamed[at] = traces[at]._replace(origins=(origin,))
    return renamed


def _in_turn(traces: list[Trace], positions: list[int]) -> list[int]:
    """By when they began, if all say. A file's date would not do, since a copy has another."""
    if all(traces[at].timing.dates for at in positions):
        return sorted(positions, key=lambda at: traces[at].began)
    return sorted(positions, key=lambda at: traces[at].origins[0].rank)


def assemble(trace: Trace) -> Run:
    """The run's header holds only its facts: what moves as the run grows."""
    header = _with_best_step(trace)
    kept = {key: header[key] for key in (*_HEADER_PARAMS, *FACTS) if header.get(key) is not None}
    # Scrubbed together, since one file's secret can stand in another's text.
    kept, settings = scrub([kept, {name: dict(given) for name, given in trace.settings.items()}])
    params = _params(kept, settings)
    if "learning_rate" not in params:
        params |= _peak_rate(trace)
    facts = flatten_params({key: kept[key] for key in FACTS if key in kept})
    if cut := cut_long_values(params) + cut_long_values(facts):
        trace = trace.noting(
            Aside(f"cut to {limits.PARAM_CHARACTERS:,} characters: {listing(cut)}")
        )
    trace = _without_outdated_note(trace)
    timing = trace.timing._replace(modified=trace.timing.modified or time.time())
    origin = trace.origins[0]
    trace = trace._replace(header=facts, settings={}, timing=timing)
    name = printable(origin.name) or "run"
    return Run(name, origin.source, trace, params, given_name=_given_name(trace, params))


def _without_outdated_note(trace: Trace) -> Trace:
    """Arguments that one file had wrong can have come from a copy of it, or from a side file."""
    given = (trace.settings.get(name, {}) for name in layout.ARGUMENT_FILES)
    if not any("output_dir" in own or "learning_rate" in own for own in given):
        return trace
    return trace._replace(notes=tuple(note for note in trace.notes if note != ARGUMENTS_LEFT_OUT))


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
    header = trace.header
    if header.get("best_global_step") or header.get("best_model_checkpoint"):
        return header
    chosen = stated_choice(given_arguments(trace)) or headline_of(trace, {}).chosen
    if chosen is None or chosen.greater_is_better is None:
        return header
    step = _best_step(trace.curves.get(chosen.key, NO_POINTS), chosen.greater_is_better)
    return header if step is None else {**header, "best_global_step": step}


def _best_step(curve: Series, greater_is_better: bool) -> int | None:
    """The first of equals, as for the Trainer. A baseline at step 0 has no checkpoint."""
    steps, values = curve
    scored = [at for at, step in enumerate(steps) if step and math.isfinite(values[at])]
    best = (max if greater_is_better else min)(scored, key=values.__getitem__, default=None)
    return None if best is None else steps[best]


def _peak_rate(trace: Trace) -> dict[str, Param]:
    """The greatest logged learning rate. A param cannot change, so warm-up must be over."""
    _, rates = trace.curves.get("learning_rate") or trace.curves.get("lr", NO_POINTS)
    peak = max(rates, default=0.0)
    if trace.progress.lacks_start or not 0 < peak < math.inf or peak not in rates[:-1]:
        return {}
    # Where the rate falls quickly from point to point, its true peak may lie between two.
    if rates[rates.index(peak) + 1] < _NEAR_THE_PEAK * peak:
        return {}
    return {PEAK_RATE: float(f"{peak:.3g}")}


def _given_name(trace: Trace, params: Mapping[str, Param]) -> str:
    """The name in its tracker or its `run_name`, unless that is only the output folder.

    A run that only a tracker has takes the name that the tracker made up, or else that folder's.
    """
    tracked, is_only_tracked = trace.tracker_run, trace.origins[0].is_tracker_run
    folder = str(params.get("output_dir") or "").replace("\\", "/").rstrip("/")
    names = [params.get("run_name")]
    if tracked and (is_only_tracked or not tracked.is_name_made_up):
        names.insert(0, tracked.name)
    own = (name for name in names if isinstance(name, str) and _is_own_name(name, folder))
    return printable(
        next(own, folder.rpartition("/")[2].strip(".") if is_only_tracked else "")
    ).strip()


def _is_own_name(name: str, folder: str) -> bool:
    """The Trainer long made the output folder the name of a run that had none."""
    if not name or REDACTED in name or name.startswith((".", "/", "~")):
        return False
    return not f"/{folder}".endswith("/" + name.replace("\\", "/").rstrip("/"))
