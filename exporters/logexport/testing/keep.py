"""The part of the contract that says: no export loses what the tracker holds."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import pytest

from logexport.errors import ExportError
from logexport.exporting.destination import Destination
from logexport.testing.logs import (
    LAUNCH,
    RESUMED,
    Records,
    curves_of,
    save_events,
    save_notebook,
    save_state,
    summary,
    training,
)
from logexport.testing.tracker import FINALS, Tracker, held_curves, send, statuses

PLAN: dict[str, Any] = {"max_steps": 30, "save_steps": 6, "output_dir": "outputs"}


def save_trunk(folder: Path) -> Path:
    """A training that was killed at step 22, with checkpoints up to 18."""
    save_events(folder, training(22), **PLAN)
    for step in (6, 12, 18):
        save_state(folder / f"checkpoint-{step}", training(step), max_steps=30, save_steps=6)
    return folder


def save_branch(folder: Path, seed: int, **arguments: Any) -> Path:
    """A launch from the trunk's checkpoint-6, which has saved nothing yet."""
    given: dict[str, Any] = PLAN | {"resume_from_checkpoint": "trunk/checkpoint-6"} | arguments
    return save_events(folder, training(10, seed, after=6), LAUNCH + 100 * seed, **given)


def held(tracker: Tracker) -> list[object]:
    return sorted((run.curves["train/loss"] for run in tracker.runs()), key=repr)


def runs_of(*histories: Records) -> list[object]:
    return sorted((curves_of(history)["train/loss"] for history in histories), key=repr)


class KeepContract:
    def test_a_branch_takes_nothing_from_its_trunk(self, tracker: Tracker, tmp_path: Path) -> None:
        send(tracker, save_trunk(tmp_path / "trunk"))
        branch = save_branch(tmp_path / "cool", 1, output_dir="cool", learning_rate=0.5)
        assert statuses(tracker, branch, remove=True) == ["unchanged"]
        assert "replaced" not in statuses(tracker, tmp_path)
        assert held_curves(tracker)["trunk"] == curves_of(training(22))

    def test_a_rollback_keeps_the_steps_that_were_saved(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        send(tracker, out := save_trunk(tmp_path / "trunk"))
        for step in (12, 18):
            shutil.rmtree(out / f"checkpoint-{step}")
        save_branch(out, 1)
        assert statuses(tracker, out) == ["created"]
        assert statuses(tracker, out) == ["unchanged"]
        assert held(tracker) == runs_of(training(22), training(6) + training(10, 1, after=6))

    @pytest.mark.parametrize("folder", ["a/outputs", "b/outputs"])
    def test_a_strangers_resume_is_not_spliced_in(
        self, tracker: Tracker, tmp_path: Path, folder: str
    ) -> None:
        first = save_events(tmp_path / "a/outputs", training(22), **PLAN)
        send(tracker, first)
        first.unlink()
        strangers = training(16, seed=1, after=6)
        save_events(tmp_path / folder, strangers, LAUNCH + 60, **PLAN)
        assert statuses(tracker, tmp_path) == ["created"]
        strangers = training(26, seed=1, after=6)
        save_events(tmp_path / folder, strangers, LAUNCH + 60, **PLAN)
        assert statuses(tracker, tmp_path) == ["extended"]
        assert held(tracker) == runs_of(training(22), strangers)

    def test_a_notebook_that_is_used_again_is_another_run(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        for records in (training(22), training(16, seed=1, after=6)):
            assert statuses(tracker, save_notebook(tmp_path / "a.ipynb", records, 30)) == [
                "created"
            ]
        assert sorted(len(run.curves["train/loss"]) for run in tracker.runs()) == [5, 11]

    def test_an_interrupted_rewrite_is_completed_with_what_the_old_run_had(
        self, tracker: Tracker, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        def fail(*_: object) -> None:
            raise ExportError("the link broke")

        attempt = save_events(tmp_path / "sft", training(10), **PLAN)
        send(tracker, attempt, params={"data": "v2"})
        resume = save_events(tmp_path / "sft", RESUMED[4:], LAUNCH + 60, **PLAN)
        with monkeypatch.context() as patch:
            patch.setattr(Destination, "remove", fail)
            assert statuses(tracker, resume) == ["the link broke"]
        assert statuses(tracker, resume, verify=True) == ["extended"]
        assert statuses(tracker, resume) == ["unchanged"]
        [run] = tracker.runs()
        assert (run.curves, run.params["data"]) == (curves_of(RESUMED), "v2")

    def test_remove_leaves_a_run_that_only_begins_like_the_source(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        save_events(tmp_path / "out", training(12) + summary(12), LAUNCH + 60, **PLAN)
        send(tracker, tmp_path / "out")
        died = save_notebook(tmp_path / "other.ipynb", training(2), 30)
        crashed = save_events(tmp_path / "out", training(4), **PLAN)
        assert statuses(tracker, died, remove=True) == ["unchanged"]
        assert statuses(tracker, crashed, remove=True) == ["unchanged"]
        assert [run.finals for run in tracker.runs()] == [FINALS]

    def test_remove_holds_the_export_to_where(self, tracker: Tracker, tmp_path: Path) -> None:
        early = save_state(tmp_path / "out/checkpoint-6", training(6), max_steps=12)
        send(tracker, save_state(tmp_path / "out", training(12) + summary(12), max_steps=12))
        assert statuses(tracker, early, remove=True, where="training=unfinished") == ["unchanged"]
        assert statuses(tracker, early, remove=True) == ["removed"]
        assert tracker.runs() == []
