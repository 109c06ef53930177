"""A training that was launched more than once is one run, with its last launch's arguments."""

import os
import shutil

import pytest

import logexport
from logexport.testing.logs import (
    LAUNCH,
    curves_of,
    save_arguments,
    save_events,
    save_state,
    summary,
    training,
)

RESUMED = training(6) + training(18, seed=1, after=6)


def statuses(tracker, *sources):
    return [run.error or run.status for s in sources for run in tracker.export(s, verify=True)]


def test_the_last_launchs_arguments_hold_where_its_steps_repeat_the_first_ones(tmp_path):
    save_events(tmp_path, training(10), run_name="first")
    save_events(tmp_path, training(18, after=6) + summary(18), LAUNCH + 60, run_name="second")
    [run] = logexport.load(save_state(tmp_path, training(18) + summary(18)))
    assert run.params["run_name"] == "second"


def test_a_checkpoint_from_before_a_longer_plan_adds_nothing(tensorboard, tmp_path):
    early = save_state(tmp_path / "out/checkpoint-6", training(6), max_steps=12)
    os.utime(early / "trainer_state.json", (LAUNCH, LAUNCH))
    out = save_state(tmp_path / "out", training(18) + summary(18), max_steps=18)
    assert statuses(tensorboard, out, early) == ["created", "unchanged"]


def test_a_folder_that_moved_between_two_launches(tensorboard, tmp_path):
    save_events(tmp_path / "a", training(10), max_steps=12, save_steps=6)
    assert statuses(tensorboard, tmp_path / "a") == ["created"]
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    save_events(moved, RESUMED[4:] + summary(18), LAUNCH + 60, max_steps=18, save_steps=6)
    assert statuses(tensorboard, moved) == ["replaced"]
    assert [run.curves for run in tensorboard.runs()] == [curves_of(RESUMED)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_resume_into_another_folder(tensorboard, tmp_path, order):
    save_events(tmp_path / "a", training(10), output_dir="a")
    save_events(tmp_path / "b", RESUMED[4:] + summary(18), LAUNCH + 60, output_dir="b")
    save_state(tmp_path / "b", RESUMED + summary(18))
    assert "created" not in statuses(tensorboard, *[tmp_path / "a", tmp_path / "b"][::order])[1:]
    assert [run.curves for run in tensorboard.runs()] == [curves_of(RESUMED)]


def test_a_resume_that_overwrote_a_later_checkpoint_is_a_branch(tensorboard, tmp_path):
    save_events(out := tmp_path / "out", training(14), max_steps=18)
    save_state(out / "checkpoint-12", training(12), max_steps=18)
    assert statuses(tensorboard, out) == ["created"]
    save_events(out, RESUMED[4:] + summary(18), LAUNCH + 60, max_steps=18)
    save_state(out / "checkpoint-12", RESUMED[:8], max_steps=18)
    assert statuses(tensorboard, out, out) == ["created", "unchanged"]
    assert [run.curves for run in tensorboard.runs()] == list(
        map(curves_of, [training(14), RESUMED])
    )


def test_an_abandoned_attempt_that_lies_elsewhere(tensorboard, tmp_path):
    out = save_arguments(tmp_path / "out", logging_steps=2, seed=1)
    save_state(out, RESUMED + summary(18), save_steps=6)
    attempt = shutil.move(save_events(tmp_path / "x", training(10), seed=1), tmp_path / "x")
    assert statuses(tensorboard, out, attempt) == ["created", "unchanged"]


def test_a_finished_job_that_was_queued_again_keeps_its_summary(tmp_path):
    save_events(tmp_path, training(12) + summary(12))
    idle = {**summary(12, train_loss=0.0)[0], "train_runtime": 0.002}
    [run] = logexport.load(save_state(tmp_path, [*training(12), idle]))
    assert (run.finals["final/train_loss"], run.finals["final/train_runtime"]) == (0.5, 48)


def test_events_that_went_to_the_working_directory(tmp_path):
    save_events(tmp_path, training(12) + summary(12))
    save_state(tmp_path / "out", training(12) + summary(12))
    [run] = logexport.load(tmp_path)
    assert (run.name, run.clock) == ("out", "measured")


def test_a_runtime_in_an_event_files_last_record_is_no_summary(tmp_path):
    records = [*training(4), {"train_runtime": 3.0, "epoch": 0.75, "step": 6}]
    [run] = logexport.load(save_events(tmp_path, records))
    assert (run.finals, run.training) == ({}, "unfinished")
