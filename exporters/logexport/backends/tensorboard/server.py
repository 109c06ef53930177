"""Shows a log folder in TensorBoard."""

from __future__ import annotations

import os
import subprocess
import sys

from logexport.errors import DestinationError

# TensorBoard keeps 1,000 points of a series by default, and reads 0 as none.
_ALL_POINTS = "scalars=100000000"


def serve(logdir: str | os.PathLike[str] = "tb_logs", port: int | None = None) -> None:
    """Runs TensorBoard on loopback until it is interrupted. It prints its own address."""
    command = [sys.executable, "-P", "-m", "tensorboard.main", f"--logdir={os.fspath(logdir)}"]
    command += ["--host=127.0.0.1", f"--samples_per_plugin={_ALL_POINTS}"]
    command += [] if port is None else [f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            if process.wait():
                raise DestinationError("TensorBoard stopped with an error")
        except KeyboardInterrupt:
            pass
        finally:
            process.terminate()
