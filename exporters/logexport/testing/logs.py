"""Small made-up logs, whose values every tracker holds exactly."""

from __future__ import annotations

import json
import random
from pathlib import Path
from typing import Any

Records = list[dict[str, Any]]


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


def curves_of(records: Records) -> dict[str, list[tuple[int, float]]]:
    """What an export of `training` records should hold."""
    names = {"loss": "train/loss", "epoch": "train/epoch", "eval_loss": "eval/loss"}
    points = {name: {r["step"]: r[key] for r in records if key in r} for key, name in names.items()}
    return {name: list(by_step.items()) for name, by_step in points.items() if by_step}
