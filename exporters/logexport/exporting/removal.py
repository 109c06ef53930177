"""`--remove`. Nothing goes until every source has found its export, so none takes another's."""

from __future__ import annotations

from typing import NamedTuple

from logexport.backends.protocol import Stored
from logexport.errors import ExportError
from logexport.explanation import Explanation
from logexport.exporting.guard import Guard, RefusedError
from logexport.exporting.result import Result
from logexport.model import Run, listing


class Removal(NamedTuple):
    result: Result
    exports: list[Stored]  # the run's own comes last, so that a removal can be taken up again
    guard: Guard

    def explained(self, explanation: Explanation) -> Removal:
        return self._replace(result=self.result.explained(explanation))

    def carried_out(self) -> Result:
        try:
            for stored in self.exports:
                self.guard.remove(stored)
        except ExportError as error:
            return Result.failure(self.result.name, self.result.source, str(error))
        return self.result


def nothing_to_remove(run: Run, cause: str) -> Result:
    return Result(run.name, run.source, "unchanged", 0, None, [f"nothing to remove: {cause}"])


def plan_removal(run: Run, stored: Stored, copies: list[Stored], guard: Guard) -> Result | Removal:
    """`copies` are further exports of the same training."""
    if stored.frozen:
        raise ExportError(f"'{stored.name}' cannot be removed: it {stored.frozen}")
    try:
        attached = guard.check_removal(stored)
    except RefusedError as refusal:
        return nothing_to_remove(run, f"'{stored.name}' stays, since it {refusal}")
    notes, exports = [], []
    for copy in copies:
        try:
            attached += guard.check_removal(copy)
        except RefusedError as refusal:
            notes.append(f"its copy '{copy.name}' stays, since it {refusal}")
        else:
            notes.append(f"its copy '{copy.name}' goes too")
            exports.append(copy)
    if attached:
        notes.append(f"others had added to it: {listing(attached)}")
    points = stored.mark.exported_points
    result = Result(stored.name, run.source, "removed", points, stored.location, notes)
    return Removal(result, [*exports, stored], guard)
