"""Makes a subcommand of a backend."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import click

from logexport.api import export, watch
from logexport.backends.protocol import Backend
from logexport.cli.output import echo, finish
from logexport.cli.parameters import exporting_parameters, json_option, reading_parameters
from logexport.cli.report import Printer
from logexport.cli.watching import WatchPrinter, follow
from logexport.errors import OptionError
from logexport.exporting.result import Report

_SOURCES = (
    "A SOURCE is a folder, a trainer state, an event file, a notebook, a console log "
    "or a model card."
)


def export_command(name: str, backend: Backend) -> click.Command:
    sources, *reading = reading_parameters()
    serving = click.Option(["--serve"], is_flag=True, help="Then show the charts, until Ctrl-C.")
    own = [*backend.options, *([serving, *backend.serve_options] if backend.serve else [])]
    taken = {flag for option in own for flag in option.opts}  # a plugin's own option comes first
    shared = (*reading, *exporting_parameters(), json_option())
    parameters = [sources, *own, *(option for option in shared if taken.isdisjoint(option.opts))]
    return click.Command(
        name, callback=partial(_run, backend), params=parameters, help=backend.help, epilog=_SOURCES
    )


def _run(backend: Backend, sources: tuple[str, ...], **options: Any) -> None:
    own = {option.name: options.pop(option.name) for option in backend.options if option.name}
    of_serving = {o.name: options.pop(o.name) for o in backend.serve_options if o.name}
    flags = ("as_json", "quiet", "serve", "yes", "watch")
    as_json, quiet, serve, is_sure, watches = (options.pop(flag, False) for flag in flags)
    dry_run, removes = options.get("dry_run", False), options.get("remove")
    if not serve and (given := [name for name, value in of_serving.items() if value is not None]):
        raise OptionError(f"--{given[0]} goes with --serve")
    if watches:
        with WatchPrinter(as_json, quiet) as follower:
            showing = partial(_serve, backend, own | of_serving) if serve else None
            return follow(
                watch(list(sources), backend, observer=follower, **own, **options),
                follower,
                showing,
            )
    if options.pop("interval", None) is not None:
        raise OptionError("--interval goes with --watch")
    if removes and not (is_sure or dry_run or (sys.stdin.isatty() and sys.stderr.isatty())):
        raise OptionError("--remove needs --yes where it cannot ask; --dry-run shows what would go")
    # A tracker's library may print too, and JSON must be alone on standard output.
    chatter = redirect_stdout(sys.stderr if as_json else sys.stdout)
    with chatter, Printer(not (as_json or quiet), not quiet, asks=not is_sure) as printer:
        report = export(list(sources), backend, observer=printer, **own, **options)
    if as_json:
        echo(json.dumps(report.as_json()))
    else:
        printer.summary(report, dry_run)
    any_arrived = not (dry_run or removes) and any(run.status != "failed" for run in report.runs)
    if any_arrived and serve:
        _serve(backend, own | of_serving, report)
    elif any_arrived and backend.how_to_open and not (as_json or quiet):
        printer.line(backend.how_to_open(**own, **_headline(backend, report)) or "")
    return finish(report.ok and not printer.was_refused)


def _serve(backend: Backend, options: dict[str, Any], report: Report) -> None:
    assert backend.serve
    backend.serve(**options, **_headline(backend, report))


def _headline(backend: Backend, report: Report) -> dict[str, Any]:
    return {"headline": report.headline} if backend.takes_headline else {}
