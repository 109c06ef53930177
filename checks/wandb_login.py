"""A short check of logexport against the W&B that you are logged in to.

    python checks/wandb_login.py [--entity TEAM]

It exports one made-up run to a new scratch project, repeats that, extends the run, verifies it and
removes it. After each step wandb's public API must show what was sent. The empty project stays.
"""

from __future__ import annotations

import sys
import time
import uuid
from typing import Any

import click
import wandb

import logexport
from logexport.timeout import LONG_WAIT, timeout_seconds

Losses = list[tuple[int, float]]

# Each step's name, how far the training has got, the export's options, and the status to expect.
STEPS: list[tuple[str, int, dict[str, Any], str]] = [
    ("export", 50, {}, "created"),
    ("repeat", 50, {}, "unchanged"),
    ("extend", 100, {}, "extended"),
    ("verify", 100, {"verify": True}, "unchanged"),
    ("remove", 100, {"remove": True}, "removed"),
]


def losses_up_to(last_step: int) -> Losses:
    return [(step, 3 - step / 64) for step in range(5, last_step + 1, 5)]


def shown_by_wandb(path: str) -> list[Losses]:
    """The losses of each run in the project."""
    histories = (run.scan_history(use_cache=False) for run in wandb.Api().runs(path))
    return [[(row["train/global_step"], row["train/loss"]) for row in rows] for rows in histories]


def difference(path: str, expected: list[Losses]) -> str | None:
    """What W&B shows in place of these runs, once its lag has had time to pass."""
    deadline = time.monotonic() + timeout_seconds() * LONG_WAIT / 5
    while True:
        try:
            shown: object = shown_by_wandb(path)
        except (ValueError, wandb.Error) as error:  # a listing can lag behind its runs
            shown = error
        if shown == expected:
            return None
        if time.monotonic() > deadline:
            return f"W&B shows {shown}, where {expected} was sent"
        time.sleep(timeout_seconds() / 10)


@click.command(help=__doc__)
@click.option("--entity", metavar="TEAM", help="[default: your login's]")
def main(entity: str | None) -> None:
    project = f"logexport-check-{uuid.uuid4().hex[:8]}"
    path = f"{entity}/{project}" if entity else project
    click.echo(f"logexport {logexport.__version__}, wandb {wandb.__version__}, project {path}")
    for name, last_step, options, status in STEPS:
        losses = losses_up_to(last_step)
        records = [{"step": step, "loss": loss} for step, loss in losses]
        [run] = logexport.export(records, "wandb", project=project, entity=entity, **options).runs
        if run.status != status:
            problem = run.error or f"the run is {run.status}, not {status}"
        else:
            problem = difference(path, [] if status == "removed" else [losses]) or ""
        if problem:
            click.echo(f"FAILED {name}: {problem}")
            sys.exit(1)
        click.echo(f"ok     {name}")
    click.echo(f"All is as it should be. The project {path} is empty, and can be deleted.")


if __name__ == "__main__":
    main()
