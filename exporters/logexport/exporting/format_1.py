"""Exports in stored format 1, whose marks hold an exact digest, and no sample or place."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping

from logexport.backends.dialect import Names
from logexport.backends.protocol import Points, Stored
from logexport.exporting.account import held_finals, with_points
from logexport.exporting.digests import digest
from logexport.exporting.labels import CHANGED
from logexport.formats.llama_factory import HISTORY_KEYS
from logexport.matching import arguments
from logexport.matching.points import final_points
from logexport.merging.assemble import facts_of
from logexport.model import (
    NO_STEP,
    Identity,
    Progress,
    Series,
    Timing,
    Trace,
    run_names,
    short_digest,
    unprefixed,
)
from logexport.sources import layout

_KINDS = frozenset({"state", "lines", "table"})  # all that format 1 could read


def keys(trace: Trace) -> dict[str, str]:
    """For each of the run's logs, the key that it was given, and its kind."""
    return {
        digest({k: Series(array("q", [step]), array("d", [v])) for k, v in record.items()})[
            :16
        ]: kind
        for kind, step, record in reversed(trace.first_records)
    }


def history_digest(trace: Trace) -> str:
    return digest(trace.curves or final_points(trace))


def names_of(stored: Stored) -> list[str]:
    """The names that its training has today. This format made runs of `best/` and the like."""
    name = stored.mark.name.partition("@")[0]
    folder, _, inner = name.rpartition("/")
    is_nested = layout.is_kept_copy(inner) or layout.checkpoint_number(inner) is not None
    return [name, folder] if is_nested else [name]


def with_todays_keys(stored: Stored, source: Trace) -> Stored:
    """LLaMA-Factory's keys, and names like `train/loss`, were not turned into the history's."""
    names = stored.mark.names

    def todays(key: str) -> str:
        other = HISTORY_KEYS.get(key) or unprefixed(key) or key
        is_renamed = key not in source.curves and other in source.curves
        return other if is_renamed and other not in names.curves else key

    curves = {todays(key): name for key, name in names.curves.items()}
    return stored._replace(mark=stored.mark._replace(names=Names(curves, names.finals)))


def _described(stored: Stored, source: Trace) -> Trace:
    """Without its curves. Its kind shows in which of the source's logs gave it its key."""
    mark = stored.mark
    params = stored.params | {
        key.removeprefix(CHANGED): value
        for key, value in stored.tags.items()
        if key.startswith(CHANGED)
    }
    has_arguments = bool(mark.account["arguments"])
    header = {"planned steps": params.get("max_steps")} if "max_steps" in params else {}
    kind = keys(source).get(mark.key)
    own_names = (mark.account["own_name"], mark.account["natural_own_name"])
    identity = Identity(
        kinds=frozenset({kind}) if kind else _KINDS,
        role="format 1",
        run_names=run_names(*names_of(stored)),
        own_names=frozenset(map(short_digest, own_names)),
        arguments=arguments.of_params((params if has_arguments else header).items()),
        has_full_arguments=has_arguments,
    )
    return Trace({}, held_finals(stored), Progress(0), identity, Timing(modified=mark.end))


def read_back(stored: Stored, points: Mapping[str, Points], source: Trace) -> Trace:
    """The export as an account."""
    return _with_progress(with_points(_described(stored, source), stored, points), stored, source)


def as_equal_to(stored: Stored, source: Trace) -> Trace:
    """The export as an account, where its digest shows that it has the source's curves."""
    held = _described(stored, source)._replace(curves=source.curves)
    return _with_progress(held, stored, source)


def _with_progress(held: Trace, stored: Stored, source: Trace) -> Trace:
    """The mark has no last step. One that ends at the source's last point ends where that does."""
    if not held.curves and not stored.complete and stored.mark.exported_points:
        return held._replace(progress=Progress(NO_STEP))
    is_level = not held.curves or held.span[1] == source.span[1]
    last_step = source.progress.last_step if is_level else held.span[1]
    progress = _progress(held, stored, last_step)
    return held._replace(progress=progress, header=facts_of(source) if is_level else {})


def _progress(held: Trace, stored: Stored, last_step: int) -> Progress:
    training = stored.mark.training
    saved_step = NO_STEP if held.identity.kinds == {"lines"} else last_step
    planned = {"finished": last_step, "unfinished": math.inf}.get(training)
    ended = training == "finished" and bool(held.finals) and stored.complete
    return Progress(last_step, planned, ended, saved_step=saved_step, timed_step=saved_step)
