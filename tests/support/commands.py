"""Runs logexport as a user does: as a process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
COMMAND = [sys.executable, "-m", "logexport"]


def logexport(*arguments, env=None, timeout=120, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=timeout,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def limit(kind, size):
    """For `preexec_fn`: caps a resource of the process."""
    import resource

    return lambda: resource.setrlimit(getattr(resource, kind), (size, size))
