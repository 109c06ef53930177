"""Where a run from W&B's or MLflow's own folder was trained, and what it is called."""

from __future__ import annotations

import os
import posixpath

from logexport.merging.resumes import given_arguments
from logexport.model import Trace, short_digest
from logexport.sources.tracker_folders import RunFolder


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
