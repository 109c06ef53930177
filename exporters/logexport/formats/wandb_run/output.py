"""A W&B run's `output.log`, with the arguments of its `config.yaml`."""

from __future__ import annotations

from collections.abc import Mapping

from logexport.formats import console, tracker_runs
from logexport.formats.console.traces import read_console
from logexport.formats.content import Content, Intervals
from logexport.formats.settings import read_settings
from logexport.model import Settings, Trace
from logexport.sources import layout
from logexport.sources.files import File


def read_output(content: Content) -> list[Trace]:
    """No traces if it has none of the Trainer's lines."""
    if not console.FORMAT.has_marks(content):
        return []
    config = config_in(content.beside)
    *earlier, last = read_console(content.as_utf8(), None, _intervals(content, config))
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
