"""The command, its options, and TensorBoard's rules for values."""

from __future__ import annotations

import os
from array import array
from collections.abc import Sequence

import click

from logexport.backends.dialect import Dialect
from logexport.backends.protocol import Backend, Exporter
from logexport.backends.tensorboard.events import as_float32
from logexport.backends.tensorboard.exporter import TensorBoardExporter
from logexport.backends.tensorboard.server import serve

DEFAULT_LOGDIR = "tb_logs"

_HELP = """Write runs as TensorBoard event files.

\b
Examples:
  logexport tensorboard out/trainer_state.json --serve
  logexport tensorboard ~/outputs --logdir tb_logs --skip 'debug*'
"""


def _connect(logdir: str | os.PathLike[str] = DEFAULT_LOGDIR) -> Exporter:
    return TensorBoardExporter(os.path.expanduser(logdir))


def _serve(
    logdir: str = DEFAULT_LOGDIR, port: int | None = None, headline: Sequence[str] = ()
) -> None:
    serve(os.path.expanduser(logdir), port, headline)


def _stored_values(values: array[float]) -> array[float]:
    return array("d", array("f", as_float32(values)).tolist())


backend = Backend(
    help=_HELP,
    connect=_connect,
    options=[
        click.Option(
            ["--logdir"],
            default=DEFAULT_LOGDIR,
            show_default=True,
            type=click.Path(file_okay=False),
            help="The folder that gets a subfolder for each run.",
        )
    ],
    dialect=Dialect(stored_values=_stored_values),
    serve=_serve,
    takes_headline=True,
    serve_options=[
        click.Option(
            ["--port"],
            type=click.IntRange(0, 65535),
            metavar="N",
            help="For --serve.  [default: 6006, or the next free one]",
        )
    ],
)
