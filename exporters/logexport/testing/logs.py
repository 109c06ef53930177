"""Small made-up logs, whose values every tracker holds exactly."""

from __future__ import annotations

import json
import random
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from logexport.backends.protocol import Curves
from logexport.backends.tensorboard import events
from logexport.model import prefixed

Records = list[dict[str, Any]]

LAUNCH = 1_700_000_000


def training(steps: int, seed: int = 0, after: int = 0) -> Records:
    """A training record every second step, and an evaluation every sixth."""
    records: Records = []
    for step in range(after + 2, steps + 1, 2):
        draw = random.Random(f"{seed}/{step}")
        stamp = {"epoch": step / 8, "step": step}
        records.append({"loss": draw.randrange(1, 4096) / 1024, **stamp})
        if step % 6 == 0:
            records.append({"eval_loss": draw.randrange(1, 4096) / 1024, **stamp})
    return records


def summary(step: int, train_loss: float = 0.5) -> Records:
    return [{"train_loss": train_loss, "train_runtime": 48.0, "total_flos": 64.0, "step": step}]


def save_state(folder: Path, records: Records, **header: object) -> Path:
    """Writes `trainer_state.json` as the Trainer does, and returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    state = {"global_step": records[-1]["step"], "log_history": records, **header}
    text = json.dumps(state, indent=2, sort_keys=True) + "\n"
    (folder / "trainer_state.json").write_text(text, encoding="utf-8")
    return folder


def save_events(
    folder: Path,
    records: Records,
    began: int = LAUNCH,
    has_arguments: bool = True,
    dates: Sequence[float] = (),
    **arguments: object,
) -> Path:
    """Writes an event file as the Trainer's callback does. By default a step takes a second."""
    path = folder / f"runs/Jan01_00-00-00_host/events.out.tfevents.{began}.host.{began % 999}.0"
    path.parent.mkdir(parents=True, exist_ok=True)
    given = json.dumps({"logging_steps": 2, **arguments})
    parts = [events.file_version(began)]
    if has_arguments:
        parts.append(events.text(began, 0, "args/text_summary", given))
    for record, moment in zip(records, dates or [began + r["step"] for r in records], strict=True):
        step, date = array("q", [record["step"]]), array("d", [moment])
        for key in sorted(record.keys() - {"step"}, key=lambda key: (key == "epoch", key)):
            value = {prefixed(key): array("d", [record[key]])}
            parts += map(bytes, events.scalars(Curves(step, date, value)))
    path.write_bytes(b"".join(parts))
    return path


def save_lines(folder: Path, records: Records, total_steps: int) -> Path:
    """Writes `trainer_log.jsonl` as LLaMA-Factory does, with a `throughput` that no state has."""
    lines = [
        {"current_steps": r["step"], "total_steps": total_steps, "throughput": 64.0}
        | {key: r[key] for key in ("loss", "eval_loss", "epoch") if key in r}
        for r in records
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "trainer_log.jsonl").write_text("".join(json.dumps(s) + "\n" for s in lines))
    return path


def save_notebook(path: Path, records: Records, total_steps: int) -> Path:
    """Writes a notebook with the Trainer's table of losses, as it is while training goes on."""
    last = records[-1]["step"]
    rows = (
        f"<tr><td>{r['step']}</td><td>{r['loss']:.6f}</td></tr>" for r in records if "loss" in r
    )
    html = (
        f"<div><progress value='{last}' max='{total_steps}'></progress>"
        f"[{last}/{total_steps} 00:10 < 00:10, 1.00 it/s, Epoch 1/2]</div>"
        '<table border="1" class="dataframe"><thead><tr><th>Step</th><th>Training Loss</th></tr>'
        f"</thead><tbody>{''.join(rows)}</tbody></table>"
    )
    output = {"output_type": "display_data", "data": {"text/html": html}}
    cell = {"cell_type": "code", "source": "trainer.train()", "outputs": [output]}
    path.write_text(json.dumps({"cells": [cell], "nbformat": 4}))
    return path


def save_arguments(folder: Path, **arguments: object) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "args.json").write_text(json.dumps(arguments))
    return folder


def curves_of(records: Records) -> dict[str, list[tuple[int, float]]]:
    """What an export of `training` records should hold."""
    names = {"loss": "train/loss", "epoch": "train/epoch", "eval_loss": "eval/loss"}
    points = {name: {r["step"]: r[key] for r in records if key in r} for key, name in names.items()}
    return {name: list(by_step.items()) for name, by_step in points.items() if by_step}


# A training that was resumed from step 6, and went on with other values.
RESUMED = training(6) + training(18, seed=1, after=6)
