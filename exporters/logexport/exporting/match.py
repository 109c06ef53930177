"""An earlier export that a run may be, and how the two fit."""

from __future__ import annotations

from typing import NamedTuple

from logexport.backends.protocol import Stored
from logexport.exporting.losses import goes_further
from logexport.merging.combine import combine
from logexport.merging.sameness import Fit, relate
from logexport.model import NO_STEP, Trace


class Match(NamedTuple):
    stored: Stored
    held: Trace
    fit: Fit  # of the source, first, and what is held
    is_proven: bool  # by a digest, so the held curves are the source's own, and were not read

    def goes_further_than(self, source: Trace) -> bool:
        """Whether the export has results that the source lacks, and that were not abandoned."""
        return goes_further(self.held, self.held.progress, source)

    def combined_with(self, source: Trace) -> Trace:
        held = self.held
        if self.is_proven and not self.fit.resume:  # it has no point to add
            held = held._replace(curves={key: s.first(1) for key, s in held.curves.items()})
        return combine(source, held, self.fit)


def of_nothing_arrived(source: Trace, stored: Stored, held: Trace) -> Match | None:
    """An export that was cut short before its first point is known by its place or name alone."""
    if stored.complete or any(stored.mark.names.curves.get(key) for key in held.curves):
        return None
    fit = relate(source, source._replace(identity=held.identity), second_is_export=True)
    if not fit:
        return None
    evidence = fit.evidence._replace(same_span=False, last_shared=NO_STEP)
    return Match(stored, held._replace(curves={}), fit._replace(evidence=evidence), False)
