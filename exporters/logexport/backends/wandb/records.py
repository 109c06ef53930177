"""The records around a run's history, made from wandb's own messages, and the way back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from wandb import __version__ as wandb_version
from wandb.proto.wandb_internal_pb2 import Record

from logexport.backends.mark import Mark
from logexport.backends.protocol import Stored, Update
from logexport.backends.wandb.dialect import GROUP_TAG, HEADLINE, X_AXIS
from logexport.backends.wandb.target import Target
from logexport.callbacks import OWN_CONFIG_KEY
from logexport.model import ListText, Param, json_text

CONFIG_KEY = OWN_CONFIG_KEY
SEAL_KEY = "logexport.complete"
_LONGEST_TAG = 64
_KILLED = 255  # the exit code of an interrupted run


class Extent(NamedTuple):
    """How far a run's history goes."""

    rows: int = 0
    last_row: int = -1  # its `_step`
    added: int = 0  # the rows of the latest upload


def opening_records(
    update: Update, run_id: str, target: Target, extent: Extent, labels: Iterable[str]
) -> list[bytes]:
    """`extent` is what the run will have, and `labels` are the tags that it has now."""
    stored = update.applied(run_id, "")
    group = stored.tags.pop(GROUP_TAG, None) or target.group or ""
    record = Record()
    run = record.run
    run.run_id, run.project, run.entity = run_id, target.project, target.entity or ""
    run.display_name, run.run_group = update.name, group
    record.control.mailbox_slot = "logexport"  # without any, the sync of wandb 0.28 hangs
    run.start_time.FromMicroseconds(round(update.mark.start * 1e6))
    run.telemetry.cli_version = wandb_version  # without any, W&B does not resume the run
    former = filter(None, [update.earlier, *update.replaces])
    outdated = {_label(*tag) for old in former for tag in old.tags.items()}
    kept = [label for label in labels if label not in outdated]
    run.tags.extend(dict.fromkeys([*kept, *(_label(*tag) for tag in stored.tags.items())]))
    own = {
        "key": update.mark.key,
        "mark": update.mark.encode(),
        "tags": json.dumps(stored.tags),
        "finals": json.dumps(stored.finals),  # the summary has them too, but can lag
        **extent._asdict(),
    }
    _fill(run.config.update, {"_wandb": {}, **_nested(stored.params), CONFIG_KEY: own})

    axis, charts = Record(), Record()
    axis.metric.name, axis.metric.options.defined = X_AXIS, True
    charts.metric.glob_name, charts.metric.step_metric = "*", X_AXIS
    charts.metric.options.defined = charts.metric.options.step_sync = True
    return [message.SerializeToString() for message in (record, axis, charts)]


def closing_records(
    update: Update, last_row: int, earlier_summary: Mapping[str, Any]
) -> list[bytes]:
    mark = update.mark
    runtime = round(mark.end - mark.start, 3)
    latest = {name: value for name, (_, value) in update.latest.items()}
    if latest:
        latest[X_AXIS] = max(step for step, _ in update.latest.values())
    if update.curves:
        latest["_step"] = last_row
    clock = {"_runtime": runtime, "_timestamp": mark.end, "_wandb": {"runtime": round(runtime)}}
    summary, ending = Record(), Record()
    values = {
        **earlier_summary,
        **latest,
        **{HEADLINE + name: value for name, value in update.headline.items()},
        **clock,
        **update.facts,
        **update.applied("", "").finals,
        SEAL_KEY: mark.seal,
    }
    _fill(summary.summary.update, values)
    ending.exit.exit_code = _KILLED if mark.training == "unfinished" else 0
    ending.exit.runtime = min(round(runtime), 2**31 - 1)
    return [summary.SerializeToString(), ending.SerializeToString()]


def values_of(items: Iterable[Any]) -> dict[str, Any]:
    valued = (item for item in items if item.value_json)
    return {
        item.key or ".".join(item.nested_key): json.loads(item.value_json, strict=False)
        for item in valued
    }


def stored_run(
    run_id: str,
    name: str,
    group: str | None,
    location: str,
    config: Mapping[str, Any],
    summary: Mapping[str, Any],
) -> Stored:
    own = config[CONFIG_KEY]
    mark = Mark.decode(own.get("mark", ""))
    params = _flat({k: value for k, value in config.items() if k not in (CONFIG_KEY, "_wandb")})
    values = {**summary, **json.loads(own.get("finals", "{}"))}
    held = (name for name in mark.names.finals.values() if values.get(name) is not None)
    finals = {name: float(values[name]) for name in held}
    tags, is_sealed = json.loads(own.get("tags", "{}")), summary.get(SEAL_KEY) == mark.seal
    tags |= {GROUP_TAG: group} if group else {}
    return Stored(run_id, name, location, mark, is_sealed, params, tags, finals)


def extent_of(config: Mapping[str, Any]) -> Extent:
    own = config[CONFIG_KEY]
    return Extent(**{field: own[field] for field in Extent._fields if field in own})


def key_of(config: Mapping[str, Any]) -> str | None:
    own = config.get(CONFIG_KEY)
    return own.get("key") if isinstance(own, dict) else None


def _nested(params: Mapping[str, Param]) -> dict[str, Any]:
    """W&B cannot filter by a key with a dot. Only `a.b` beside `a`, and the like, keeps it."""
    tree: dict[str, Any] = {}
    for key, value in params.items():
        *parents, last = parts = key.split(".")
        prefixes = {".".join(parts[:length]) for length in range(1, len(parts))}
        if not all(parts) or any(p in params or p in (CONFIG_KEY, "_wandb") for p in prefixes):
            parents, last = [], key
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = json.loads(value) if isinstance(value, ListText) else value
    return tree


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Param]:
    flat: dict[str, Param] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            flat[prefix + key] = ListText(json_text(value))
        else:
            flat[prefix + key] = value
    return flat


def _label(key: str, value: str) -> str:
    return (f"{key}={value}" if value else key)[:_LONGEST_TAG]


def _fill(items: Any, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        items.add(key=key, value_json=json.dumps(value))
