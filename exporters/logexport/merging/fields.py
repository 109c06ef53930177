"""What `--where`, `--sort` and the fields in names and tags can ask of a run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from logexport.matching.points import position
from logexport.merging.activity import status_of
from logexport.model import Param, Run, Trace
from logexport.normalize.keys import BEST, LAST_LOSS, is_evaluation, is_measured
from logexport.normalize.names import canonical
from logexport.normalize.params import flatten_params, scrub
from logexport.normalize.values import to_number
from logexport.redact import printable

MOST_PARENTS = 4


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

    def __call__(self, name: str) -> Param:
        run, trace = self._run, self._trace
        own: dict[str, Callable[[], Param]] = {
            "name": lambda: run.name,
            "parent": lambda: dict(enumerate(parents_of(run.folder)))[0],
            "source": lambda: shown_folder(run),
            "training": lambda: status_of(run),
            "steps": lambda: trace.progress.last_step,
            "points": lambda: trace.points,
            "loss": lambda: self._metric("loss" if "loss" in trace.curves else LAST_LOSS),
            "eval": lambda: self._metric(self.evaluation),
        }
        if name in own:
            return own[name]()
        if name in self.params:
            return self.params[name]
        return trace.header[name] if name in trace.header else self._metric(name)

    @property
    def evaluation(self) -> str:
        """The key that runs are compared by: at the best checkpoint, if one was chosen."""
        trace = self._trace
        keys = [k for k in (*trace.curves, *trace.finals) if is_evaluation(k) and is_measured(k)]
        chosen = f"eval_{str(self.params.get('metric_for_best_model')).removeprefix('eval_')}"
        ranked = sorted(keys, key=lambda key: (key != chosen, not key.endswith("loss")))
        if not ranked:
            raise KeyError("eval")
        return BEST + ranked[0] if BEST + ranked[0] in trace.finals else ranked[0]

    def _metric(self, name: str) -> float:
        """Its last value. Of a schedule, such as `learning_rate`, the bare name is the setting."""
        trace = self._trace
        for key, series in trace.curves.items():
            named_as = (canonical(key), canonical(trace.aliases.get(key, key)))
            if name in named_as or (name == key and is_measured(key)):
                return series.values[-1]
        return trace.finals[name.removeprefix("final/")]
