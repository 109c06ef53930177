"""An earlier export as a trace, so that it is compared and merged like any other."""

from __future__ import annotations

import binascii
import struct
from array import array
from collections.abc import Mapping
from typing import Any, NamedTuple

from logexport.backends.protocol import Points, Stored
from logexport.exporting.digests import digest
from logexport.merging.assemble import facts_of
from logexport.merging.index import sample
from logexport.model import NO_POINTS, NO_STEP, Identity, Progress, Series, Timing, Trace
from logexport.normalize.keys import BEST

_MOST_LABELS = 32  # places, names and launches; a folder can be moved any number of times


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
    identity = trace.identity
    return {
        "provenance": list(provenance),
        "sample": {key: [[*s.steps], [*s.values]] for key, s in sample(trace).items()},
        "progress": list(trace.progress),
        "facts": facts_of(trace),
        "kinds": sorted(identity.kinds),
        "titled": sorted(trace.titled),
        "places": sorted(identity.places)[:_MOST_LABELS],
        "own_names": sorted(identity.own_names)[:_MOST_LABELS],
        # Only an event file's launch is known by a name that lasts, and by no path.
        "launches": sorted(file for file, attempt in identity.launches if not attempt)[
            :_MOST_LABELS
        ],
        "arguments": _packed(identity.arguments),
        "former_arguments": _packed(identity.former_arguments - identity.arguments),
        "has_full_arguments": identity.has_full_arguments,
    }


def provenance_of(stored: Stored) -> Provenance:
    return Provenance(*stored.mark.account.get("provenance", ()))


def stated_progress(stored: Stored) -> Progress:
    progress = Progress(*stored.mark.account["progress"])
    return progress._replace(resumes=tuple(progress.resumes))


def sampled(stored: Stored) -> Trace:
    """What the mark alone says. The curves are only a sample."""
    account = stored.mark.account
    shift = provenance_of(stored).shift
    dates = () if shift is None else (stored.mark.start - shift, stored.mark.end - shift)
    return Trace(
        curves={k: Series(array("q", s), array("d", v)) for k, (s, v) in account["sample"].items()},
        finals=held_finals(stored),
        progress=stated_progress(stored),
        identity=Identity(
            kinds=frozenset(account["kinds"]),
            places=frozenset(account["places"]),
            own_names=frozenset(account["own_names"]),
            arguments=_unpacked(account["arguments"]),
            former_arguments=_unpacked(account["former_arguments"]),
            has_full_arguments=account["has_full_arguments"],
            launches=frozenset((file, 0) for file in account["launches"]),
        ),
        timing=Timing({}, *dates)._replace(modified=stored.mark.end),
        header=account["facts"],
        titled=frozenset(account["titled"]),
    )


def with_points(described: Trace, stored: Stored, held: Mapping[str, Points]) -> Trace:
    """With the points that were read back. Of a metric that was filtered out, the sample stays."""
    names, shift = stored.mark.names.curves, provenance_of(stored).shift
    arrived = {key: held[name] for key, name in names.items() if name in held}
    curves = {key: Series(points.steps, points.values) for key, points in arrived.items()}
    dates = {
        key: Series(points.steps, array("d", [time - shift for time in points.times]))
        for key, points in arrived.items()
        if shift is not None and points.times
    }
    progress = described.progress
    if not stored.complete:  # the mark says what was meant to arrive
        reached = max((series.steps[-1] for series in curves.values()), default=NO_STEP)
        progress = progress._replace(
            last_step=reached,
            ended=False,
            saved_step=min(progress.saved_step, reached),
            timed_step=min(progress.timed_step, reached),
            finished_step=reached if progress.training == "finished" else progress.finished_step,
        )
    filtered = {
        key: kept
        for key, name in names.items()
        if not name
        and (kept := described.curves.get(key, NO_POINTS).through(progress.last_step)).steps
    }
    timing = described.timing._replace(dates=dates)
    return described._replace(curves=curves | filtered, progress=progress, timing=timing)


def held_finals(stored: Stored) -> dict[str, float]:
    names = stored.mark.names.finals
    held = {key: stored.finals[name] for key, name in names.items() if name in stored.finals}
    return {key: value for key, value in held.items() if not key.startswith(BEST)}


def _packed(numbers: frozenset[int]) -> str:
    data = struct.pack(f"<{len(numbers)}Q", *sorted(numbers))
    return binascii.b2a_base64(data, newline=False).decode()


def _unpacked(text: str) -> frozenset[int]:
    data = binascii.a2b_base64(text)
    return frozenset(struct.unpack(f"<{len(data) // 8}Q", data))
