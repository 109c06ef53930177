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
from logexport.merging import arguments
from logexport.merging.assemble import facts_of
from logexport.merging.points import final_points
from logexport.merging.sameness import span
from logexport.model import (
    NO_STEP,
    Identity,
    Progress,
    Run,
    Series,
    Timing,
    Trace,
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


def has_name_of(stored: Stored, run: Run) -> bool:
    """As near as this format comes to having one place. It made runs of `best/` and the like."""
    name, wanted = (whole.partition("@")[0] for whole in (stored.mark.name, run.name))
    folder, _, inner = name.rpartition("/")
    is_nested = layout.is_kept_copy(inner) or layout.checkpoint_number(inner) is not None
    return name == wanted or (folder == wanted and is_nested)


def with_todays_keys(stored: Stored, source: Trace) -> Stored:
    """LLaMA-Factory's keys, and names like `train/loss`, were not turned into the history's."""
    names = stored.mark.names

    def todays(key: str) -> str:
        other = HISTORY_KEYS.get(key) or unprefixed(key) or key
        is_renamed = key not in source.curves and other in source.curves
        return other if is_renamed and other not in names.curves else key

    curves = {todays(key): name for key, name in names.curves.items()}
    return stored._replace(mark=stored.mark._replace(names=Names(curves, names.finals)))


def described(stored: Stored, run: Run) -> Trace:
    """Without its curves. Where the mark is silent, it is taken to be as the source is."""
    mark, source = stored.mark, run.trace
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
        places=source.identity.places if has_name_of(stored, run) else frozenset(),
        own_names=frozenset(map(short_digest, own_names)),
        arguments=arguments.of_params((params if has_arguments else header).items()),
        has_full_arguments=has_arguments,
    )
    return Trace({}, held_finals(stored), Progress(0), identity, Timing(modified=mark.end))


def read_back(stored: Stored, points: Mapping[str, Points], run: Run) -> Trace:
    return with_progress(with_points(described(stored, run), stored, points), stored, run.trace)


def with_progress(held: Trace, stored: Stored, source: Trace) -> Trace:
    """For an export whose curves are known."""
    training = stored.mark.training
    is_level = not held.curves or span(held)[1] == span(source)[1]
    last_step = source.progress.last_step if is_level else span(held)[1]
    saved_step = NO_STEP if held.identity.kinds == {"lines"} else last_step
    planned = {"finished": last_step, "unfinished": math.inf}.get(training)
    ended = training == "finished" and bool(held.finals) and stored.complete
    progress = Progress(last_step, planned, ended, saved_step=saved_step, timed_step=saved_step)
    return held._replace(progress=progress, header=facts_of(source) if is_level else {})
