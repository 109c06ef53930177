"""The `logexport` command. A subcommand is built only when it is asked for."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
from typing import Any

import click

from logexport import __version__
from logexport.backends.registry import BUILT_IN, backend_names, load_backend
from logexport.cli.export_command import export_command
from logexport.cli.inspect_command import inspect
from logexport.cli.output import echo
from logexport.errors import LogExportError, OptionError
from logexport.redact import printable, redact_forms

_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN, "inspect", *backend_names()]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "inspect":
            return inspect
        try:
            return export_command(cmd_name, load_backend(cmd_name))
        except OptionError:
            return None
        except LogExportError as error:
            return _broken_command(cmd_name, error)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists plugins by name alone, so that help imports none of them."""
        rows = []
        for name in self.list_commands(ctx):
            command = self.get_command(ctx, name) if name in (*BUILT_IN, "inspect") else None
            rows.append(
                (name, command.get_short_help_str(80) if command else "Export with this plugin.")
            )
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OptionError as error:
            raise click.UsageError(printable(str(error))) from None
        except LogExportError as error:
            raise click.ClickException(printable(str(error))) from None
        except KeyboardInterrupt:
            echo("Interrupted. The same command completes the export.", err=True)
            ctx.exit(_INTERRUPTED)


def _broken_command(name: str, error: LogExportError) -> click.Command:
    def fail(**_: object) -> None:
        raise error

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, fail, add_help_option=False)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="logexport")
def cli() -> None:
    """Put the logs of Hugging Face Trainer runs into an experiment tracker.

    A SOURCE is a file, a folder to search, a URL, or - for standard input. A file can be a trainer
    state, an event file, a notebook, a console log or a model card. Every export is safe to
    repeat: it adds only what is missing.

    \b
    Examples:
      logexport inspect out/trainer_state.json
      logexport tensorboard ~/outputs --serve
      logexport mlflow ~/outputs --experiment sft
      logexport wandb ~/outputs --project sft
    """


class _WithoutCredentials(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact_forms(super().format(record))


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":  # no name with an accent could be read or written
        os.environ["PYTHONUTF8"] = "1"
        os.execv(
            sys.executable, [sys.executable, "-P", "-X", "utf8", "-m", "logexport", *sys.argv[1:]]
        )
    gc.freeze()  # what is imported stays, so the collector need not look at it again
    gc.set_threshold(50_000)  # reading makes many containers, and no cycles
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in ("stdin", "stdout", "stderr"):
        if not getattr(sys, name):  # closed, as by `2>&-`
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115 - for as long as the process
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    if logging.lastResort:  # it prints what any library logs
        logging.lastResort.setFormatter(_WithoutCredentials())
    cli(prog_name="logexport")
