"""A W&B run's `output.log`, with the arguments of its `config.yaml`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from logexport.errors import UnknownStepsError
from logexport.formats import console, tracker_runs
from logexport.formats.content import BLOCK, Content, Intervals
from logexport.formats.settings import read_settings
from logexport.model import NO_POINTS, Settings, Trace
from logexport.sources import layout
from logexport.sources.files import File, size_of

_LOST_LINES = (
    "the steps of this console output cannot be known: wandb has lost some of its lines, as its "
    "last progress bar shows; give the run's .wandb file, if you have it"
)


def read_output(content: Content) -> list[Trace]:
    """No traces if it has none of the Trainer's lines."""
    if not console.FORMAT.has_marks(content):
        return []
    config = config_in(content.beside)
    *earlier, last = console.read_console(content.as_utf8(), None, _intervals(content, config))
    if _has_lost_lines(content, last):
        raise UnknownStepsError(_LOST_LINES)
    if config:  # it is that of the last Trainer in the process
        last = last._replace(settings={**last.settings, **tracker_runs.settings_of(config)})
    return [*earlier, last]


def config_in(files: Mapping[str, File]) -> Settings:
    """Each value stands under `value`."""
    own = {path: file for path, file in files.items() if path == layout.WANDB_CONFIG}
    items = read_settings(own, []).get(layout.WANDB_CONFIG, {})
    return {
        k: item["value"] for k, item in items.items() if isinstance(item, dict) and "value" in item
    }


def _intervals(content: Content, config: Settings) -> list[Intervals]:
    """The user's, and then the config's where they are whole steps."""

    def stated(key: str, *strategies: str) -> int | None:
        steps = config.get(key)
        is_by_steps = all(config.get(name) in (None, "steps") for name in strategies)
        return steps if isinstance(steps, int) and steps >= 1 and is_by_steps else None

    given = content.intervals
    evaluation = stated("eval_steps", "eval_strategy", "evaluation_strategy")
    logging = stated("logging_steps", "logging_strategy")
    return [Intervals(given.logging or logging, given.evaluation or evaluation)]


def _has_lost_lines(content: Content, trace: Trace) -> bool:
    """Some versions drop the line that a bar overwrites. Counting lines then falls behind it."""
    steps, planned = trace.curves.get("loss", NO_POINTS).steps, trace.progress.planned_steps
    if len(steps) < 2:
        return False
    stream = content.as_bytes()
    stream.seek(max(0, size_of(stream) - BLOCK))
    bars = re.findall(rb"\| *(\d{1,12})/(\d{1,12}) \[", stream.read(BLOCK))
    reached = [int(done) for done, total in bars if int(total) == planned]
    return bool(reached) and reached[-1] >= steps[-1] + (steps[-1] - steps[-2])
