"""Two sources of one export that are the same run."""

from __future__ import annotations

from logexport.exporting.match import Match
from logexport.model import Run, listing
from logexport.normalize.rounding import alike


def only_adding(run: Run, match: Match, notes: list[str]) -> Run:
    """The later copy, without what contradicts the first. Otherwise each would undo the other."""
    held, finals = match.held, run.trace.finals
    if run.trace.progress.last_step > held.progress.last_step or match.verdict.resume:
        return run
    agreeing = {k: value for k, value in finals.items() if alike(value, held.finals.get(k, value))}
    if differing := sorted(finals.keys() - agreeing.keys()):
        notes.append(
            f"final values that differ in this copy left out: {listing(differing)}; "
            "export the copy alone if its values are the right ones"
        )
    trace = run.trace._replace(finals=agreeing, header={**run.trace.header, **held.header})
    params = {key: value for key, value in run.params.items() if key not in match.stored.params}
    return run._replace(trace=trace, params=params)
