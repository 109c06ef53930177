"""Each row of the table that says when two accounts are one training."""

import os
import shutil

import pytest

import logexport
from logexport.matching import pair
from logexport.testing.logs import (
    LAUNCH,
    curves_of,
    save_arguments,
    save_events,
    save_lines,
    save_state,
    summary,
    training,
)
from support.commands import DATA


def statuses(tracker, *sources, **options):
    return [run.error or run.status for s in sources for run in tracker.export(s, **options)]


def curves(run):
    return {name: list(zip(*series, strict=True)) for name, series in run.series.items()}


@pytest.mark.parametrize(
    ("folder", "first", "second", "status"),
    [
        ("b/out", {"seed": 1}, {"seed": 2}, "created"),
        ("a/out", {"seed": 1}, {"seed": 2}, "extended"),
        ("b/other", {"seed": 1}, {"seed": 1.0, "more": 3}, "extended"),
        (
            "b/other",
            {"hub_token": "a", "logging_dir": "a"},
            {"hub_token": "b", "logging_dir": "b"},
            "extended",
        ),
        ("b/other", {"modules": ["q", "v"]}, {"modules": ["v", "q"]}, "extended"),
        ("b/out", {"seed": 1}, None, "extended"),
        ("b/other", {"seed": 1}, None, "created"),
    ],
)
def test_a_longer_state_that_agrees(tensorboard, tmp_path, folder, first, second, status):
    tensorboard.export(save_arguments(save_state(tmp_path / "a/out", training(6)), **first))
    longer = save_state(tmp_path / folder, training(12))
    if second:
        save_arguments(longer, **second)
    assert statuses(tensorboard, longer) == [status]


def test_changed_arguments_become_a_tag(tensorboard, tmp_path):
    for steps, seed in (6, 1), (12, 2):
        tensorboard.export(save_arguments(save_state(tmp_path / "out", training(steps)), seed=seed))
    assert tensorboard.hparams("out") == {"seed": 1, "tag.changed.seed": "2"}


def test_the_planned_steps_are_an_argument(tensorboard, tmp_path):
    sources = [save_state(tmp_path / f"{n}/out", training(6), max_steps=n) for n in (12, 18)]
    assert statuses(tensorboard, *sources) == ["created", "created"]


def test_a_schedule_and_a_curve_of_zeros_prove_nothing(tensorboard, tmp_path):
    records = [{"step": n, "loss": 0, "learning_rate": n / 8, "num_tokens": n} for n in (1, 2)]
    sources = [save_state(tmp_path / name, records) for name in ("a", "b", "c/a")]
    assert statuses(tensorboard, *sources) == ["created", "created", "unchanged"]


def test_epochs_are_never_compared(tensorboard):
    other = [{**record, "epoch": 9} for record in training(6)]
    assert statuses(tensorboard, training(6), other, verify=True) == ["created", "unchanged"]


def test_timings_tell_two_saved_states_apart(tensorboard):
    timed = ([*training(6), {"step": 6, "eval_runtime": seconds}] for seconds in (1, 2))
    assert statuses(tensorboard, *timed) == ["created", "created"]


def test_a_lesser_trace_that_fits_two_runs_joins_none(tensorboard, tmp_path):
    for seed in (1, 2):
        save_state(tmp_path / f"all/{seed}", training(6) + training(12, seed, after=6))
    (loose := tmp_path / "all/logs").mkdir()
    shutil.move(save_events(tmp_path / "x", training(4)), loose)
    runs = logexport.load(tmp_path / "all")
    assert [run.name for run in runs] == ["1", "2"]
    assert "fits several runs equally" in runs[0].notes[0]
    tensorboard.export(runs)
    [result] = tensorboard.export(loose)
    assert (result.status, len(tensorboard.runs())) == ("unchanged", 2)
    assert "fits several runs equally" in result.notes[0]


def test_the_most_exact_value_wins(tmp_path):
    exact = [{"step": n, "loss": n / 7, "epoch": 1.0} for n in (2, 4, 6)]
    save_state(tmp_path / "checkpoint-4", exact[:2])
    save_events(tmp_path, exact)
    save_lines(tmp_path, [{**r, "loss": round(r["loss"], 4)} for r in exact], total_steps=6)
    [run] = logexport.load(tmp_path)
    assert run.series["train/loss"].values.tolist() == [2 / 7, 4 / 7, pytest.approx(6 / 7, 1e-7)]


def test_a_resume_into_another_folder_is_one_run(tensorboard, tmp_path):
    first, second = tmp_path / "all/v0", tmp_path / "all/v1"
    resumed = training(6) + training(18, seed=1, after=6)
    save_arguments(save_state(first / "checkpoint-6", training(6)), output_dir="/old/v0")
    save_lines(first, training(10), total_steps=18)
    assert statuses(tensorboard, tmp_path / "all") == ["created"]
    save_arguments(second, output_dir="/old/v1", resume_from_checkpoint="/old/v0/checkpoint-6")
    save_lines(second, resumed[4:], total_steps=18)
    assert statuses(tensorboard, tmp_path / "all", first, second) == [
        "replaced",
        "unchanged",
        "unchanged",
    ]
    [run] = tensorboard.runs()
    assert (run.name, run.curves["train/loss"]) == ("v0", curves_of(resumed)["train/loss"])


def test_a_finished_training_that_is_given_more_steps_is_one_run(tmp_path):
    save_events(tmp_path, training(6) + summary(6, 0.25), max_steps=6)
    save_events(tmp_path, training(12, after=6) + summary(12), LAUNCH + 60, max_steps=12)
    [run] = logexport.load(tmp_path)
    assert curves(run)["interim/train_loss"] == [(6, 0.25)]
    assert (run.finals["final/train_loss"], run.params["max_steps"]) == (0.5, 12)


def test_two_finished_launches_with_other_arguments_are_two_runs(tmp_path):
    for steps in (12, 6):
        save_events(tmp_path, training(steps) + summary(steps), LAUNCH - steps, max_steps=steps)
    assert sorted(run.params["max_steps"] for run in logexport.load(tmp_path)) == [6, 12]


def test_a_resume_that_repeats_its_values_takes_the_later_timings(tensorboard, tmp_path):
    def timed(records, seconds):
        return [{**r, "eval_runtime": seconds} if "eval_loss" in r else r for r in records]

    save_events(tmp_path / "out", timed(training(14), 1), max_steps=18)
    tensorboard.export(tmp_path)
    save_events(tmp_path / "out", timed(training(18, after=6), 2), LAUNCH + 60, max_steps=18)
    assert statuses(tensorboard, tmp_path, tmp_path, verify=True) == ["replaced", "unchanged"]
    assert tensorboard.runs()[0].curves["eval/runtime"] == [(6, 1), (12, 2), (18, 2)]


def test_a_reused_folders_root_files_go_only_to_the_run_that_they_fit(tmp_path):
    save_arguments(save_state(tmp_path / "checkpoint-6", training(6)), learning_rate=1)
    save_arguments(tmp_path, learning_rate=2, only_in_root=True)
    (tmp_path / "training_args.yaml").write_text("learning_rate: 1\nrate: 5e-05")
    [run] = logexport.load(tmp_path)
    assert run.params == {"learning_rate": 1, "rate": 5e-05}


def test_a_checkpoint_of_an_earlier_training_gives_no_arguments(tmp_path):
    save_arguments(save_state(tmp_path / "checkpoint-6", training(6), max_steps=6), max_steps=6)
    save_arguments(save_state(tmp_path, training(12), max_steps=12), max_steps=12)
    assert logexport.load(tmp_path)[0].params["max_steps"] == 12


def test_a_training_nested_in_an_output_folder_stays_its_own(tmp_path):
    save_arguments(save_state(tmp_path / "out", training(12)), seed=1)
    save_arguments(save_state(tmp_path / "out/other", training(6)), seed=2)
    save_state(tmp_path / "out/my copy", training(4))
    assert [run.name for run in logexport.load(tmp_path)] == ["out", "out/other"]


def test_early_stopping_finishes_a_run(tmp_path):
    def stopped(told):
        control = {"TrainerControl": {"args": {"should_training_stop": told}}}
        folder = save_state(
            tmp_path / "checkpoint-6", training(6), max_steps=60, stateful_callbacks=control
        )
        return logexport.load(folder)[0].training

    assert (stopped(True), stopped(False)) == ("finished", "unfinished")


def test_a_final_model_beside_an_earlier_checkpoint_makes_the_ending_unknown(tmp_path):
    out = shutil.copytree(DATA / "traces/best-checkpoint-only/in/out", tmp_path / "out")
    shutil.rmtree(out / "runs")
    [run] = logexport.load(out)
    assert (run.training, "final model" in run.notes[0]) == ("unknown", True)
    os.utime(out / "training_args.bin", (LAUNCH, LAUNCH))
    assert logexport.load(out)[0].training == "unfinished"


@pytest.mark.parametrize(
    "damage", [os.remove, lambda path: path.write_bytes(path.read_bytes()[:999])]
)
def test_a_file_that_vanishes_or_is_half_written_makes_no_second_run(tensorboard, tmp_path, damage):
    original = DATA / "traces/preempted-then-resumed/in/out"
    for file in sorted(path for path in original.rglob("*") if path.is_file()):
        shutil.rmtree(tensorboard.logdir, ignore_errors=True)
        out = shutil.copytree(original, tmp_path / "out", dirs_exist_ok=True)
        damage(out / file.relative_to(original))
        first = statuses(tensorboard, out)
        shutil.copytree(original, out, dirs_exist_ok=True)
        assert (first, "failed" in statuses(tensorboard, out)) == (["created"], False), file
        assert len(tensorboard.runs()) == 1, file


def test_runs_that_begin_alike_are_not_compared_with_each_other(tensorboard, tmp_path, monkeypatch):
    comparisons, compare = [], pair.compare
    monkeypatch.setattr(pair, "compare", lambda *both: comparisons.append(1) or compare(*both))
    for steps, status in (12, "created"), (18, "extended"):
        for seed in range(1, 101):
            records = training(4) + training(steps, seed, after=4)
            save_state(tmp_path / f"{steps}/{seed}/out", records)
        assert set(statuses(tensorboard, tmp_path / str(steps))) == {status}
    assert len(comparisons) <= 500
    assert len(tensorboard.runs()) == 100


def test_settings_that_are_edited_after_training_make_no_second_run(tensorboard, tmp_path):
    out, found = save_state(tmp_path / "out", training(12) + summary(12)), []
    for base in ("/data/mistral", "mistralai/Mistral-7B"):
        (out / "adapter_config.json").write_text(f'{{"base_model_name_or_path": "{base}"}}')
        found += statuses(tensorboard, out)
    assert found == ["created", "extended"]
