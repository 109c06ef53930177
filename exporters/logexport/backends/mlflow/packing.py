"""Fits an export into a host's limits, or says before anything is written that it does not fit."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import count, takewhile
from typing import NamedTuple

from logexport.backends.mlflow.hosts import Limits
from logexport.backends.mlflow.store import KEY_TAG, RunRow
from logexport.backends.protocol import Update
from logexport.errors import ExportError
from logexport.model import Param

MARK_TAG = "logexport.mark"
SEAL_TAG = "logexport.complete"
_SURPLUS_TAG = "logexport.params"  # the params that the host does not take, as JSON
_SURPLUS_OF_FORMAT_2 = "logexport.param."  # before the key of each such param
_SET_BY_THE_HOST = ("mlflow.runName", "mlflow.user")


class Labels(NamedTuple):
    """An update's params and tags, as the host takes them."""

    mark_tags: dict[str, str]
    params: dict[str, str]
    tags: dict[str, str]


def labels_of(update: Update, limits: Limits) -> Labels:
    mark = update.mark
    mark_tags = {KEY_TAG: mark.key, **_in_parts(MARK_TAG, mark.encode(), limits)}
    tags = {key: str(value) for key, value in {**update.facts, **update.tags}.items()}
    if folder := tags.get("logexport.source"):
        # The second is the Source column of the table of runs.
        tags["logexport.source"] = tags["mlflow.source.name"] = folder[-limits.tag_characters :]
    params, surplus = _parted(update, limits)
    if surplus:
        earlier = _surplus_in(update.earlier.tags) if update.earlier else {}
        tags |= _in_parts(_SURPLUS_TAG, json.dumps(earlier | surplus), limits)
    return Labels(mark_tags, params, tags)


def check(update: Update, limits: Limits) -> None:
    """Raises if the host could not hold the run as it would be after this update."""
    earlier = update.earlier
    if limits.keeps_first_tag and earlier and earlier.mark.seal != update.mark.seal:
        raise ExportError(
            f"{limits.host} never changes a tag, so '{earlier.name}' cannot be extended there; "
            "export it with --replace, or delete that run first"
        )
    if not limits.host:
        return
    labels, names = labels_of(update, limits), update.mark.names
    held = earlier.tags if earlier else {}
    keys = {*held, *labels.mark_tags, *labels.tags, SEAL_TAG, *_SET_BY_THE_HOST}
    metrics = {*names.curves.values(), *names.finals.values()} - {""}
    longest = max(map(len, labels.tags.values()), default=0)
    fewer_metrics = "leave some metrics out with --exclude or --include"
    for what, needed, most, advice in (
        ("metric names", len(metrics), limits.metric_names, fewer_metrics),
        ("points", update.mark.exported_points, limits.points, fewer_metrics),
        ("tags", len(keys), limits.tags, "give fewer with --tag"),
        ("characters in a tag", longest, limits.tag_characters, "give a shorter one"),
        ("characters in a tag's key", max(map(len, keys)), limits.key_characters, "shorten it"),
    ):
        if needed > most:
            raise ExportError(
                f"{limits.host} holds {most:,} {what} for a run, and this one needs {needed:,}; "
                f"{advice}"
            )


def joined(tags: Mapping[str, str], key: str) -> str:
    """The text that is spread over the tags `key`, `key.1` and so on."""
    return "".join(takewhile(bool, (tags.get(_part_key(key, number), "") for number in count())))


def params_of(row: RunRow) -> dict[str, Param]:
    return {**row.params, **_surplus_in(row.tags)}


def _part_key(key: str, number: int) -> str:
    return f"{key}.{number}" if number else key


def _in_parts(key: str, text: str, limits: Limits) -> dict[str, str]:
    size = limits.tag_characters
    starts = enumerate(range(0, len(text), size))
    return {_part_key(key, number): text[start : start + size] for number, start in starts}


def _parted(update: Update, limits: Limits) -> tuple[dict[str, str], dict[str, str]]:
    """The new params that the host takes, and the rest. A model's own give way first."""
    held = update.earlier
    room = limits.params - (len(held.params) - len(_surplus_in(held.tags)) if held else 0)
    params: dict[str, str] = {}
    surplus = {}
    for key in sorted(update.params, key=lambda key: "." in key):
        text = str(update.params[key])
        fits = len(text) <= limits.param_characters and len(key) <= limits.key_characters
        if fits and len(params) < room:
            params[key] = text
        else:
            surplus[key] = text
    return params, surplus


def _surplus_in(tags: Mapping[str, str]) -> dict[str, str]:
    surplus = {
        key.removeprefix(_SURPLUS_OF_FORMAT_2): value
        for key, value in tags.items()
        if key.startswith(_SURPLUS_OF_FORMAT_2)
    }
    try:
        return surplus | dict(json.loads(joined(tags, _SURPLUS_TAG) or "{}"))
    except (ValueError, TypeError):
        raise ExportError(
            f"the tag '{_SURPLUS_TAG}' of an earlier export is damaged; "
            "delete that run in the tracker and export again"
        ) from None
