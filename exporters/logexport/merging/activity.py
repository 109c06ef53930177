"""Whether a training is still going on."""

from __future__ import annotations

import time

from logexport.model import Run, Status, Trace

SILENCE = 30 * 60  # seconds after which it is taken to have stopped


def is_recent(moment: float | None) -> bool:
    """Another machine's clock can be ahead."""
    return moment is not None and abs(time.time() - moment) < SILENCE


def status_of(run: Run, whole: Trace | None = None, was_running: bool = False) -> Status:
    """`whole` is the run's trace with what its export has. A file's date alone may be a copy's."""
    trace = whole or run.trace
    if trace.is_finished or trace.progress.has_final_model or trace.progress.was_followed:
        return trace.progress.training
    own_date = trace.timing.ended or trace.timing.last_logged
    signs = (
        [own_date] if own_date else [run.grew_at, trace.timing.modified if was_running else None]
    )
    return "running" if any(map(is_recent, signs)) else trace.progress.training
