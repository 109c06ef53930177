"""Where a run from W&B's or MLflow's own folder was trained, and what it is called."""

from __future__ import annotations

import os
import posixpath

from logexport.errors import NoRunError
from logexport.merging.resumes import given_arguments
from logexport.model import SUMMARY_KEYS, Trace, short_digest
from logexport.sources.tracker_folders import RunFolder

_WHOSE = (
    "several evaluations follow several trainings, and the tracker does not say which model each "
    "is of; only a trainer_state.json that was saved after them does"
)


def without_doubtful_results(traces: list[Trace], folder: RunFolder) -> list[Trace]:
    """Leaves out the results of a script that trained some models, and then evaluated each."""
    *earlier, last = traces
    if not any(f"{key}_2" in last.finals for key in last.finals):
        return traces
    if last.is_evaluation and folder.follows_several:
        raise NoRunError(_WHOSE)
    if not any(_has_no_results_at(last.progress.last_step, trace) for trace in earlier):
        return traces
    summary = {key: value for key, value in last.finals.items() if key in SUMMARY_KEYS}
    return [*earlier, last._replace(finals=summary).noting(f"results left out: {_WHOSE}")]


def _has_no_results_at(step: int, trace: Trace) -> bool:
    """Whether a training ended at this step, and no evaluation followed it."""
    has_only_summary = bool(trace.finals) and trace.finals.keys() <= SUMMARY_KEYS
    return has_only_summary and trace.progress.last_step == step


def output_folder(trace: Trace, folder: RunFolder) -> str | None:
    """The place that its `output_dir` names.

    A path of another machine is a place only within its project, since anyone may have used it.
    """
    given = given_arguments(trace).get("output_dir")
    if not isinstance(given, str) or "\0" in given:
        return None
    path = posixpath.normpath(given.replace("\\", "/"))
    if not os.path.isabs(path) or not os.path.isdir(path):
        path = os.path.join(folder.project, path.lstrip("/"))
    return path if "://" in folder.project else os.path.realpath(path)


def described(trace: Trace, folder: RunFolder, output: str | None) -> Trace:
    """With its output folder as its place, and a name that no other run has."""
    identity, [origin], run = trace.identity, trace.origins, trace.tracker_run
    own = os.path.basename(output or "")
    if output:
        identity = identity._replace(
            places=identity.places | {short_digest(output)},
            own_names=frozenset({short_digest(own)}),
        )
    if folder.process:
        identity = identity._replace(processes=frozenset({short_digest(folder.process)}))
    ending = ((run and run.id) or origin.name.rpartition("-")[2])[:8]
    name = f"{own or (run and run.name) or 'run'}@{ending}"
    origin = origin._replace(name=name, is_tracker_run=True)
    return trace._replace(identity=identity, origins=(origin,))
