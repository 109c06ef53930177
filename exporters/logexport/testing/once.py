"""The part of the contract that says: whichever traces are exported, a training is there once."""

from __future__ import annotations

import shutil
from pathlib import Path

import pytest

from logexport.testing.logs import (
    LAUNCH,
    RESUMED,
    curves_of,
    save_arguments,
    save_events,
    save_lines,
    save_state,
    summary,
    training,
)
from logexport.testing.tracker import FINALS, HeldRun, Tracker, held_curves, send, statuses


class OnceContract:
    def test_lines_and_then_a_checkpoint_are_one_run(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        out = tmp_path / "sft"
        save_lines(out, training(4), total_steps=12)
        assert statuses(tracker, out) == ["created"]
        save_lines(out, training(10), total_steps=12)
        records = [{**r, "grad_norm": 2.0} if "loss" in r else r for r in training(6)]
        save_state(out / "checkpoint-6", records, max_steps=12)
        assert statuses(tracker, out, verify=True) == ["extended"]
        assert statuses(tracker, out, verify=True) == ["unchanged"]
        assert tracker.runs()[0].curves == curves_of(training(10)) | {
            "train/throughput": [(step, 64) for step in range(2, 11, 2)],
            "train/grad_norm": [(2, 2), (4, 2), (6, 2)],
        }

    @pytest.mark.parametrize("order", [1, -1], ids=["exact first", "rounded first"])
    def test_a_rounded_copy_is_the_same_run(self, tracker: Tracker, order: int) -> None:
        exact = training(12)
        rounded = [{key: round(value, 2) for key, value in record.items()} for record in exact]
        first, second = [exact, rounded][::order]
        assert statuses(tracker, first, run_name="a") == ["created"]
        assert statuses(tracker, second, run_name="a", verify=True) == ["unchanged"]
        assert statuses(tracker, training(18), run_name="a", verify=True) == ["extended"]
        assert len(tracker.runs()) == 1

    def test_abandoned_steps_are_rewritten(self, tracker: Tracker, tmp_path: Path) -> None:
        out = tmp_path / "sft"
        save_state(out / "checkpoint-6", training(6), max_steps=18)
        attempt = save_events(out, training(10), max_steps=18)
        assert statuses(tracker, out, tags=["team=nlp"], params={"data": "v2"}) == ["created"]
        save_events(out, RESUMED[4:] + summary(18), began=LAUNCH + 60, max_steps=18)
        assert statuses(tracker, out, verify=True) == ["replaced"]
        assert statuses(tracker, out, tags=["team=nlp"]) == ["unchanged"]
        assert statuses(tracker, attempt, verify=True) == ["unchanged"]
        [run] = tracker.runs()
        assert (run.name, run.curves, run.finals) == ("sft", curves_of(RESUMED), FINALS)
        assert run.params["data"] == "v2"

    @pytest.mark.parametrize("order", [1, -1], ids=["attempt first", "resume first"])
    def test_two_launches_make_one_run(self, tracker: Tracker, tmp_path: Path, order: int) -> None:
        attempt = save_events(tmp_path / "sft", training(10), max_steps=18, save_steps=6)
        resume = save_events(tmp_path / "sft", RESUMED[4:], LAUNCH + 60, max_steps=18, save_steps=6)
        results = [statuses(tracker, file, verify=True) for file in [attempt, resume][::order]]
        assert results == [["created"], ["replaced"]]
        assert held_curves(tracker) == {"sft": curves_of(RESUMED)}

    @pytest.mark.parametrize("order", [1, -1], ids=["shorter first", "longer first"])
    def test_a_finished_run_keeps_its_arguments_and_results(
        self, tracker: Tracker, tmp_path: Path, order: int
    ) -> None:
        for steps in [6, 12][::order]:
            save_state(tmp_path / "out", training(steps) + summary(steps, steps), max_steps=steps)
            assert statuses(tracker, tmp_path / "out") == ["created"]
        held = {run.params["max_steps"]: run.finals["final/train_loss"] for run in tracker.runs()}
        assert held == {"6": 6, "12": 12}

    def test_a_moved_run_keeps_its_export_from_its_folders_next(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        top = tmp_path / "all"
        save_arguments(save_state(top / "out", training(6), max_steps=18), seed=1)
        send(tracker, top)
        shutil.move(top / "out", top / "parked")
        save_arguments(save_state(top / "out", training(12), max_steps=18), seed=2)
        assert statuses(tracker, top) == ["created", "unchanged"]
        held = {run.params["seed"]: run.curves for run in tracker.runs()}
        assert held == {"1": curves_of(training(6)), "2": curves_of(training(12))}

    def test_a_run_that_ends_without_a_new_point_is_extended(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        for step, status in ((6, "created"), (7, "extended"), (7, "unchanged")):
            save_state(
                tmp_path / f"sft/checkpoint-{step}", training(6), global_step=step, max_steps=7
            )
            assert statuses(tracker, tmp_path / "sft") == [status]
        assert tracker.runs() == [HeldRun("sft", curves_of(training(6)), {}, {"max_steps": "7"})]
