"""What holds for every built-in destination, beyond the contract."""

import json
import os

import pytest

from logexport.merging import runs
from logexport.testing.logs import curves_of, save_state, summary, training
from support.commands import DATA
from support.commands import logexport as command

LIVE = DATA / "live"


def test_native_names_give_what_the_live_callbacks_wrote(tracker):
    live = json.loads((LIVE / f"live_{tracker.name}.json").read_text())
    live["metrics"].pop("train/global_step", None)
    tracker.export(LIVE / "out", naming="native")
    [run] = tracker.runs()
    assert run.curves.keys() == live["metrics"].keys()
    for name, points in live["metrics"].items():
        first_at_each_step = sorted(dict(reversed(points)).items())
        assert run.curves[name] == first_at_each_step
    loss = "eval_clean_loss" if tracker.name == "mlflow" else "eval/clean_loss"
    assert run.curves[loss][-1] == (24, pytest.approx(0.5550, abs=5e-5))
    assert run.finals["final/eval_clean_loss"] == pytest.approx(0.6883, abs=5e-5)
    if tracker.name == "wandb":
        assert tracker.summary("tiny-first")["train_loss"] == live["summary"]["train_loss"]


def test_real_checkpoints_in_turn_equal_the_folder_once(tracker):
    sources = [LIVE / "out/checkpoint-6", LIVE / "out/checkpoint-12", LIVE / "out"]
    assert [tracker.export(source)[0].status for source in sources] == [
        "created",
        "extended",
        "extended",
    ]
    [staged] = tracker.runs()
    tracker.delete("tiny-first")
    tracker.export(LIVE / "out")
    assert tracker.runs() == [staged]


def test_a_copy_of_the_state_alone_is_unchanged(tracker, tmp_path):
    state = json.loads((LIVE / "out/trainer_state.json").read_text())
    tracker.export(LIVE / "out")
    (tmp_path / "copy.json").write_text(json.dumps(state))
    assert tracker.export(tmp_path / "copy.json")[0].status == "unchanged"


def test_the_branch_that_keeps_the_name_extends_the_run(tracker):
    out = DATA / "resumed/out"
    tracker.export(out / "checkpoint-6")
    results = [(run.name, run.status) for run in tracker.export(out, verify=True)]
    assert results == [("tiny-first", "extended"), ("tiny-resume", "created")]


def test_odd_values_arrive_and_clamping_is_noted(tracker):
    [first, _] = tracker.export(DATA / "edge/out", verify=True)
    assert first.error is None
    assert any("clamped" in note for note in first.notes) == (tracker.name == "mlflow")
    [result] = tracker.export([{"step": 1, "tiny": 1e-50, "huge": 1e300, "zero": 0}], verify=True)
    clamped = [
        "values beyond the tracker's range were clamped: train/huge, train/tiny; "
        "the true ones are only in the log, so keep it"
    ]
    assert (result.error, result.notes) == (None, clamped if tracker.name == "tensorboard" else [])


def test_times_end_at_the_files_and_never_change_or_go_back(tracker, tmp_path):
    def export(records, modified):
        os.utime(save_state(tmp_path / "sft", records) / "trainer_state.json", (modified, modified))
        tracker.export(tmp_path / "sft")
        return [time for *_, time in tracker.points("sft")["train/loss"]]

    assert export(training(4), 1e9) == [1e9, 1e9]
    assert export(training(8) + summary(8), 1e9 + 6) == [1e9, 1e9, 1e9, 1e9 + 6]


def test_start_time_tags_and_filters_on_the_command_line(tracker, tmp_path):
    out = save_state(tmp_path / "sft", training(4) + summary(4))
    options = ["--start-time=2024-05-01T00:00Z", "--rename=train/loss=loss", "--include=loss"]
    options += ["--include=nothing*", "--param=lr=1e-5", "--tag=team=nlp"]
    done = command(*tracker.arguments(out), *options)
    assert (done.returncode, done.stderr) == (
        0,
        "warning: --include 'nothing*' matched no metric\n",
    )
    [(name, points)] = tracker.points("sft").items()
    assert (name, [time - 1714521600 for *_, time in points]) == ("loss", [24, 48])
    assert tracker.runs()[0].params == {"lr": "1e-05"}
    assert b"nlp" in tracker.stored_bytes()


@pytest.mark.parametrize("destination", ["tensorboard", "mlflow_sqlite", "wandb_online"])
def test_a_run_renamed_in_the_tracker_is_still_this_run(destination, request, tmp_path):
    tracker = request.getfixturevalue(destination)
    tracker.export(save_state(tmp_path / "sft", training(6)))
    tracker.rename("sft", "best")
    [result] = tracker.export(save_state(tmp_path / "sft", training(12)))
    assert (result.status, result.name) == ("extended", "best")
    assert [(run.name, run.curves) for run in tracker.runs()] == [("best", curves_of(training(12)))]


def test_a_mark_of_thousands_of_names_survives(tracker):
    record = {os.urandom(4).hex() + "m": 1 for _ in range(1200)}
    statuses = [
        tracker.export([{**record, "step": n} for n in range(last)])[0].status for last in (1, 2, 2)
    ]
    assert statuses == ["created", "extended", "unchanged"]


def test_waiting_runs_that_do_not_fit_in_memory_are_read_again(tensorboard, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "POINTS_HELD_BACK", 0)
    for steps, status in ((6, "created"), (12, "extended")):
        for seed in range(3):
            save_state(tmp_path / f"run{seed}", training(steps, seed))
        assert [run.status for run in tensorboard.export(tmp_path)] == [status] * 3


def test_a_run_name_that_becomes_a_prefix_makes_no_second_run(tensorboard, tmp_path):
    save_state(tmp_path / "a", training(6))
    tensorboard.export(tmp_path, run_name="x")
    save_state(tmp_path / "a", training(12))
    save_state(tmp_path / "b", training(6, seed=1))
    results = [(run.name, run.status) for run in tensorboard.export(tmp_path, run_name="x")]
    assert results == [("x", "extended"), ("x/b", "created")]


def test_a_grown_run_can_be_replaced_under_a_new_name(tensorboard, tmp_path):
    tensorboard.export(save_state(tmp_path / "a", training(6)))
    tensorboard.export(save_state(tmp_path / "a", training(12)), run_name="nice", replace=True)
    assert [run.name for run in tensorboard.runs()] == ["nice"]


def test_a_users_tag_outlasts_a_fact_of_its_name(mlflow_sqlite, tmp_path):
    sources = (save_state(tmp_path / "a", training(steps)) for steps in (6, 12, 12))
    statuses = [mlflow_sqlite.export(source, tags="global_step=3")[0].status for source in sources]
    assert statuses == ["created", "extended", "unchanged"]
