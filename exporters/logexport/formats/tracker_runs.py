"""What the runs in W&B's and MLflow's folders have in common."""

from __future__ import annotations

from collections.abc import Mapping

from logexport.errors import NoRunError
from logexport.formats.event_launches import Launch, traces_of_launches
from logexport.formats.objects import without_placeholders
from logexport.model import Identity, Settings, Trace, TrackerRun, short_digest
from logexport.normalize.table import Table
from logexport.sources import layout

NO_NUMBERS = "the run has no numbers: training stopped before any were written"
OTHER_FRAMEWORK = "no Trainer logged this, and other programs' runs are left out"
# What wandb records of the machine, and what the callback adds after it has announced a launch.
_NO_SETTINGS = ("_wandb", "model/num_parameters")
_TRAINERS_ARGUMENTS = {"output_dir", "per_device_train_batch_size"}


def are_trainers_arguments(config: Settings) -> bool:
    return config.keys() >= _TRAINERS_ARGUMENTS


def settings_of(config: Settings) -> dict[str, Settings]:
    """The callbacks log the arguments, the model's settings and an adapter's all as one."""
    arguments = without_placeholders({k: v for k, v in config.items() if k not in _NO_SETTINGS})
    settings: dict[str, Settings] = {layout.ARGUMENTS: arguments}
    if "_name_or_path" in arguments:
        settings[layout.MODEL] = {"_name_or_path": arguments.pop("_name_or_path")}
    adapters = arguments.get("peft_config")
    if isinstance(adapters, dict) and len(adapters) == 1:
        [adapter] = adapters.values()
        if isinstance(adapter, dict):
            settings[layout.ADAPTER] = adapter
            del arguments["peft_config"]
    return settings


def traces_of_run(
    table: Table, launches: Mapping[int, Launch], run: TrackerRun, kind: str
) -> list[Trace]:
    """A tracker's run stands for its launches as an event file does."""
    if not table.length:
        raise NoRunError(NO_NUMBERS)
    own = short_digest(run.id)
    identity = Identity(launches=frozenset({(own, 0)}), event_files=frozenset({own}))
    return [
        trace._replace(identity=identity._replace(kinds=trace.identity.kinds), tracker_run=run)
        for trace in traces_of_launches(table, launches, run.began, kind)
    ]
