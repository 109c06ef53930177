"""The command and its options."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing, suppress

import click

from logexport.backends.advice import shell_path
from logexport.backends.mlflow import hosts
from logexport.backends.mlflow.dialect import DIALECT
from logexport.backends.mlflow.exporter import MlflowExporter
from logexport.backends.mlflow.store import Experiment
from logexport.backends.mlflow.view import SharedView
from logexport.backends.protocol import Backend, Exporter
from logexport.backends.registry import require_extra
from logexport.errors import ExportError, OptionError
from logexport.redact import printable

_HELP = """Send runs to MLflow: a server, or a SQLite file, which needs none.

To overlay runs that the Trainer logged to MLflow live, add --naming native.

\b
Examples:
  logexport mlflow out/trainer_state.json --experiment sft
  logexport mlflow ~/outputs --tracking-uri http://localhost:5000 --verify
"""
_LONGEST_EXPERIMENT_NAME = 256
_OWN_UI = "http://127.0.0.1:5000"


def _connect(tracking_uri: str | None = None, experiment: str | None = None) -> Exporter:
    hosts.explain_default(tracking_uri)
    return _exporter(tracking_uri, experiment)


def _exporter(tracking_uri: str | None, experiment: str | None) -> MlflowExporter:
    if experiment is not None and not 0 < len(experiment) <= _LONGEST_EXPERIMENT_NAME:
        raise OptionError(f"an experiment's name has 1 to {_LONGEST_EXPERIMENT_NAME} characters")
    require_extra("mlflow")
    name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    number = None if name else os.environ.get("MLFLOW_EXPERIMENT_ID")
    uri = hosts.tracking_uri(tracking_uri)
    return MlflowExporter(uri, Experiment(name or "Default", number or None))


def _how_to_open(
    tracking_uri: str | None = None, experiment: str | None = None, headline: Sequence[str] = ()
) -> str | None:
    uri, overview, query = hosts.tracking_uri(tracking_uri), None, hosts.training_view()
    with suppress(ExportError), closing(_exporter(tracking_uri, experiment)) as exporter:
        overview = exporter.overview()
        if overview and headline and hosts.takes_shared_views(uri):
            exporter.share(view := SharedView.of(headline))
            query += view.query
    if not overview:
        return None
    page, experiment_id = overview
    if hosts.is_server(uri):
        return page and f"To see the runs, open {printable(page)}{query}"
    return (
        f"To see the runs: mlflow ui --backend-store-uri {shell_path(uri)}\n"
        f"and open {hosts.runs_page(_OWN_UI, experiment_id)}{query}"
    )


backend = Backend(
    help=_HELP,
    connect=_connect,
    options=[
        click.Option(
            ["--tracking-uri"],
            metavar="URI",
            help="A server or database.  [default: $MLFLOW_TRACKING_URI, or sqlite:///mlflow.db]",
        ),
        click.Option(
            ["--experiment"],
            metavar="NAME",
            help="Made if it is missing.  [default: $MLFLOW_EXPERIMENT_NAME, or Default]",
        ),
    ],
    dialect=DIALECT,
    how_to_open=_how_to_open,
    takes_headline=True,
)
