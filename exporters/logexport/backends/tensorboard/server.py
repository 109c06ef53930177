"""Shows a log folder in TensorBoard."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from logexport.errors import DestinationError
from logexport.retrying import log

# TensorBoard keeps 1,000 points of a series by default, and reads 0 as none.
_ALL_POINTS = "scalars=100000000"
_USUAL_PORT = 6006
_LOSSES = ("train/loss", "eval/loss")


def serve(
    logdir: str | os.PathLike[str] = "tb_logs",
    port: int | None = None,
    headline: Sequence[str] = (),
) -> None:
    """Runs TensorBoard on loopback until it is interrupted. Its link pins the headline."""
    port = _free_port([port] if port is not None else range(_USUAL_PORT, _USUAL_PORT + 100))
    command = [sys.executable, "-P", "-m", "tensorboard.main", f"--logdir={os.fspath(logdir)}"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--samples_per_plugin={_ALL_POINTS}"]
    # The charts are in the order of the alphabet, which puts single values before the curves.
    cards = [{"plugin": "scalars", "tag": tag} for tag in headline or _LOSSES]
    pinned = quote(json.dumps(cards, separators=(",", ":")))
    log.warning(f"With the main curves on top: http://127.0.0.1:{port}/?pinnedCards={pinned}")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            if process.wait():
                raise DestinationError("TensorBoard stopped with an error")
        except KeyboardInterrupt:
            pass
        finally:
            process.terminate()


def _free_port(ports: Sequence[int]) -> int:
    for port in ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    raise DestinationError(f"the port {ports[0]} is in use; give another with --port")
