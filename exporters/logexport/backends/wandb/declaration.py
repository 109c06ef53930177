"""The command and its options."""

from __future__ import annotations

import os
from pathlib import Path

import click

from logexport.backends.advice import shell_path, shell_word
from logexport.backends.protocol import Backend, Exporter
from logexport.backends.registry import require_extra
from logexport.backends.wandb import settings
from logexport.backends.wandb.dialect import DIALECT, check_group
from logexport.backends.wandb.isolated import IsolatedExporter
from logexport.backends.wandb.target import Target
from logexport.errors import DestinationError, OptionError

_HELP = """Send runs to Weights & Biases, or write them for a later 'wandb sync'.

\b
Examples:
  logexport wandb out/trainer_state.json --project sft
  logexport wandb ~/outputs --project sft --offline wandb_runs
"""
_RUN_FOLDERS = "offline-run-*"
_LONGEST_PROJECT_NAME = 128
_ILLEGAL_IN_PROJECT_NAME = "/\\#?%:"


def _offline_folder(given: str | os.PathLike[str] | None) -> str | None:
    if given:
        return os.path.expanduser(given)
    return settings.run_folder() if settings.mode() in settings.OFFLINE_MODES else None


def _connect(
    project: str | None = None,
    entity: str | None = None,
    offline: str | os.PathLike[str] | None = None,
) -> Exporter:
    target = Target(
        project or os.environ.get("WANDB_PROJECT") or "huggingface",
        entity or os.environ.get("WANDB_ENTITY") or None,
        DIALECT.default_group(),
    )
    for name in filter(None, (target.project, target.entity)):
        if len(name) > _LONGEST_PROJECT_NAME or set(name) & set(_ILLEGAL_IN_PROJECT_NAME):
            raise OptionError(
                f"W&B does not allow '{name}' as a project or entity: a name has at most "
                f"{_LONGEST_PROJECT_NAME} characters, and none of {_ILLEGAL_IN_PROJECT_NAME}"
            )
    check_group(target.group)
    require_extra("wandb")
    if folder := _offline_folder(offline):
        from logexport.backends.wandb.offline import OfflineExporter

        return OfflineExporter(folder, target)
    if settings.mode() == "disabled":
        raise DestinationError(
            "wandb is disabled, so nothing can be sent; unset WANDB_MODE, or run 'wandb enabled'"
        )
    return IsolatedExporter(target)


def _how_to_open(offline: str | None = None, **_: object) -> str | None:
    """The command names the runs, since wandb up to 0.28.0 uploads none if given their folder.

    It would also send a synced run again, so those are left out.
    """
    if not (folder := _offline_folder(offline)):
        return None
    runs = sorted(Path(folder).glob(_RUN_FOLDERS))
    unsynced = [run.name for run in runs if not any(run.glob("*.wandb.synced"))]
    if not unsynced:
        return None
    names = [_RUN_FOLDERS] if len(unsynced) == len(runs) else list(map(shell_word, unsynced))
    paths = (os.path.join(shell_path(folder), name) for name in names)
    return f"To upload the runs: wandb sync {' '.join(paths)}"


backend = Backend(
    help=_HELP,
    connect=_connect,
    options=[
        click.Option(
            ["--project"], metavar="NAME", help="[default: $WANDB_PROJECT, or huggingface]"
        ),
        click.Option(
            ["--entity"], metavar="NAME", help="[default: $WANDB_ENTITY, or your login's]"
        ),
        click.Option(
            ["--offline"],
            metavar="DIR",
            type=click.Path(file_okay=False),
            help="Only write run files into this folder. Needs no login.",
        ),
    ],
    dialect=DIALECT,
    how_to_open=_how_to_open,
)
