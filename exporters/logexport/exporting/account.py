"""An earlier export as a trace, so that it is compared and merged like any other."""

from __future__ import annotations

import binascii
import struct
from array import array
from collections.abc import Mapping
from typing import Any, NamedTuple

from logexport.backends.protocol import Points, Stored
from logexport.exporting.digests import digest
from logexport.matching.sample import thinned
from logexport.merging.assemble import facts_of
from logexport.merging.resumes import save_interval
from logexport.model import NO_POINTS, NO_STEP, Identity, Progress, Series, Timing, Trace, run_names
from logexport.normalize.keys import BEST

_LABELS = ("places", "own_names", "resumed_in", "event_files", "processes")  # of an `Identity`
_MOST_LABELS = 32  # of each kind; a folder can be moved any number of times


class Provenance(NamedTuple):
    """Which source last held all of an export's points, so that it need not be read back."""

    digest: str = ""
    counts: Mapping[str, int] | None = None
    is_mixed: bool = False  # some points came from another trace, and may be rounded otherwise
    shift: float | None = None  # from real dates to the exported ones, if dates are known

    @staticmethod
    def of(source: Trace) -> Provenance:
        return Provenance(
            digest(source.curves), {k: len(s.steps) for k, s in source.curves.items()}
        )

    def start_of(self, source: Trace) -> dict[str, Series] | None:
        """The source's own version of what is exported, if its digest shows that it has it all."""
        if not self.counts or not self.counts.keys() <= source.curves.keys():
            return None
        start = {key: source.curves[key].first(count) for key, count in self.counts.items()}
        return start if digest(start) == self.digest else None


def encode(trace: Trace, provenance: Provenance) -> dict[str, Any]:
    """The part of a mark by which later exports recognise this one."""
    identity = trace.identity
    return {
        "provenance": list(provenance),
        "sample": {key: [[*s.steps], [*s.values]] for key, s in thinned(trace).curves.items()},
        "progress": list(trace.progress),
        "facts": facts_of(trace),
        "ended": trace.timing.ended,
        "kinds": sorted(identity.kinds),
        "titled": sorted(trace.titled),
        **{name: sorted(getattr(identity, name))[:_MOST_LABELS] for name in _LABELS},
        # Only an event file's launch is known by a name that lasts, and by no path.
        "launches": sorted(identity.first_event_files)[:_MOST_LABELS],
        "arguments": _packed(identity.arguments),
        "former_arguments": _packed(identity.former_arguments - identity.arguments),
        "has_full_arguments": identity.has_full_arguments,
        "has_rival": identity.has_rival,
        "doubted_resumes": identity.doubted_resumes,
    }


def provenance_of(stored: Stored) -> Provenance:
    return Provenance(*stored.mark.account.get("provenance", ()))


def created_at(stored: Stored) -> float:
    """When the run was first exported. Formats 1 and 2 do not say, and count as the oldest."""
    return float(stored.mark.account.get("created", 0.0))


def stated_progress(stored: Stored) -> Progress:
    progress = Progress(*stored.mark.account["progress"])
    progress = progress._replace(resumes=tuple(progress.resumes))
    if _is_format_2(stored):  # it knew the interval only from a state
        interval = save_interval(Trace({}, {}, progress), stored.params)
        return progress._replace(save_interval=interval)
    return progress


def sampled(stored: Stored) -> Trace:
    """What the mark alone says. The curves are only a sample."""
    account, mark, progress = stored.mark.account, stored.mark, stated_progress(stored)
    timing = Timing(modified=mark.end)
    if (shift := provenance_of(stored).shift) is not None:
        ended = account.get("ended") or mark.end - shift
        timing = timing._replace(began=mark.start - shift, ended=ended)
    labels: dict[str, Any] = {name: frozenset(account.get(name, ())) for name in _LABELS}
    labels["event_files"] |= {*account["launches"]}  # all that format 2 knew
    return Trace(
        curves={k: Series(array("q", s), array("d", v)) for k, (s, v) in account["sample"].items()},
        finals=held_finals(stored),
        progress=progress,
        identity=Identity(
            kinds=frozenset(account["kinds"]),
            arguments=_unpacked(account["arguments"]),
            former_arguments=_unpacked(account["former_arguments"]),
            has_full_arguments=account["has_full_arguments"],
            launches=frozenset((file, 0) for file in account["launches"]),
            role="export",
            run_names=run_names(mark.name),
            has_rival=account.get("has_rival", False),
            doubted_resumes=_doubted_resumes(stored, progress),
            **labels,
        ),
        timing=timing,
        header=account["facts"],
        titled=frozenset(account["titled"]),
        is_sample=True,
    )


def with_points(described: Trace, stored: Stored, held: Mapping[str, Points]) -> Trace:
    """With the points that were read back. Of a metric that was filtered out, the sample stays."""
    names = stored.mark.names.curves
    arrived = {key: held[name] for key, name in names.items() if name in held}
    curves = {key: Series(points.steps, points.values) for key, points in arrived.items()}
    progress = described.progress if stored.complete else _as_far_as(curves, described.progress)
    for key in (key for key, name in names.items() if not name):
        if (kept := described.curves.get(key, NO_POINTS).through(progress.last_step)).steps:
            curves[key] = kept
    timing = described.timing._replace(dates=_dates(arrived, provenance_of(stored).shift))
    return described._replace(curves=curves, progress=progress, timing=timing, is_sample=False)


def held_finals(stored: Stored) -> dict[str, float]:
    names = stored.mark.names.finals
    held = {key: stored.finals[name] for key, name in names.items() if name in stored.finals}
    return {key: value for key, value in held.items() if not key.startswith(BEST)}


def _is_format_2(stored: Stored) -> bool:
    return "doubted_resumes" not in stored.mark.account


def _doubted_resumes(stored: Stored, progress: Progress) -> tuple[int, ...]:
    """Format 2 was written by rules that could splice. A state saved since proves a resume."""
    if _is_format_2(stored):
        return tuple(step for step in progress.resumes if step >= progress.saved_step)
    return tuple(stored.mark.account["doubted_resumes"])


def _as_far_as(curves: Mapping[str, Series], meant: Progress) -> Progress:
    """The progress of an export that was cut short. Its mark says what was meant to arrive."""
    reached = max((series.steps[-1] for series in curves.values()), default=NO_STEP)
    return meant._replace(
        last_step=reached,
        ended=False,
        saved_step=min(meant.saved_step, reached),
        timed_step=min(meant.timed_step, reached),
        finished_step=reached if meant.training == "finished" else meant.finished_step,
    )


def _dates(arrived: Mapping[str, Points], shift: float | None) -> dict[str, Series]:
    if shift is None:
        return {}
    return {
        key: Series(points.steps, array("d", [time - shift for time in points.times]))
        for key, points in arrived.items()
        if points.times
    }


def _packed(numbers: frozenset[int]) -> str:
    data = struct.pack(f"<{len(numbers)}Q", *sorted(numbers))
    return binascii.b2a_base64(data, newline=False).decode()


def _unpacked(text: str) -> frozenset[int]:
    data = binascii.a2b_base64(text)
    return frozenset(struct.unpack(f"<{len(data) // 8}Q", data))
