"""An earlier export that a run is, and how the two fit."""

from __future__ import annotations

from typing import NamedTuple

from logexport.backends.protocol import Stored
from logexport.exporting.losses import goes_further
from logexport.matching.verdict import Verdict
from logexport.merging.combine import combine
from logexport.model import Trace


class Match(NamedTuple):
    stored: Stored
    held: Trace
    verdict: Verdict  # on the source, first, and what is held
    is_proven: bool = False  # by a digest, so the held curves are the source's own, and unread

    @property
    def is_abandoned(self) -> bool:
        """Whether the source was resumed from the export."""
        return bool(self.verdict.resume and self.verdict.resume.first_is_newer)

    @property
    def abandons(self) -> bool:
        """Whether the export was resumed from the source."""
        return self.verdict.resume is not None and not self.is_abandoned

    def goes_further_than(self, source: Trace) -> bool:
        """Whether the export has results that the source lacks, and that were not abandoned."""
        return goes_further(self.held, self.held.progress, source)

    def combined_with(self, source: Trace) -> Trace:
        held = self.held
        if self.is_proven and not self.verdict.resume:  # it has no point to add
            held = held._replace(curves={key: s.first(1) for key, s in held.curves.items()})
        return combine(source, held, self.verdict)
