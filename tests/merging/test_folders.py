"""Finding runs in folders, and naming them."""

import errno
import json
import os

import pytest

import logexport
from logexport.testing.logs import save_state, summary, training
from support.commands import DATA


def names(*sources, **options):
    return [item.name for item in logexport.scan(list(sources), **options)]


def test_real_output_folders():
    assert names(DATA / "live/out") == ["tiny-first"]
    assert names(DATA / "resumed/out") == ["tiny-first", "tiny-resume"]
    assert [name[:4] for name in names(DATA / "edge/out")] == ["out", "run-"]
    assert [name[:4] for name in sorted(names(DATA / "v4"))] == ["out", "run-"]


def test_each_branch_has_its_own_arguments_and_results():
    old, new = logexport.load(DATA / "resumed/out")
    assert (old.params["learning_rate"], new.params["learning_rate"]) == (0.02, 0.002)
    assert (old.training, new.training, new.finals, new.clock) == (
        "finished",
        "unfinished",
        {},
        "unknown",
    )
    assert [bool(run.finals) for run in logexport.load(DATA / "edge/out")] == [True, False]


def test_checkpoints_given_one_by_one_are_grouped():
    out = DATA / "resumed/out"
    assert names(*out.glob("checkpoint-*")) == ["tiny-first", "tiny-resume"]
    assert names(*out.glob("checkpoint-*/trainer_state.json"), out) == ["tiny-first", "tiny-resume"]


def test_run_names(tmp_path, monkeypatch):
    folder = save_state(tmp_path / "all/team/sft", training(6))
    save_state(tmp_path / "all/dpo/checkpoint-6", training(6, seed=1))
    for name in ("state.json", "mine.v2.json"):
        (folder / name).write_bytes((folder / "trainer_state.json").read_bytes())
    assert names(tmp_path / "all") == ["dpo", "team/sft"]
    assert names(folder / "state.json") == ["sft"]
    assert names(folder / "mine.v2.json") == ["mine.v2"]
    assert names(folder, run_name="x") == ["x"]
    assert names(tmp_path / "all", run_name="x") == ["x/dpo", "x/team/sft"]
    assert names(tmp_path / "all", skip="team/*") == ["dpo"]
    assert names(tmp_path / "all", skip="team/*", run_name="x") == ["x/dpo"]
    monkeypatch.chdir(tmp_path / "all/dpo/checkpoint-6")
    assert names(".") == names("trainer_state.json") == names("..") == ["dpo"]


def test_a_checkpoint_that_goes_past_the_root_state_leads(tmp_path):
    save_state(tmp_path, training(6) + summary(6))
    save_state(tmp_path / "checkpoint-12", training(12))
    [run] = logexport.load(tmp_path)
    assert (run.series["train/loss"].steps[-1], run.finals) == (12, {})
    assert list(zip(*run.series["interim/train_loss"], strict=True)) == [(6, 0.5)]


def test_a_damaged_checkpoint_beside_a_good_one_is_a_note(tmp_path):
    save_state(tmp_path / "checkpoint-12", training(12))
    state = save_state(tmp_path / "checkpoint-6", training(6)) / "trainer_state.json"
    state.write_text(state.read_text()[:-2])
    [run] = logexport.load(tmp_path)
    assert "checkpoint-6" in run.notes[0]
    assert "cut off" in run.notes[0]


def test_loops_unreadable_folders_and_bad_files_stop_nothing(tmp_path, monkeypatch, tensorboard):
    top = tmp_path / "all"
    for seed, name in enumerate(("all/a", "all/locked", "all/z", "elsewhere", "unrelated")):
        save_state(tmp_path / name, training(6, seed))
    (save_state(top / "bad", training(6)) / "trainer_state.json").write_text("{")
    links = {
        "a/up": tmp_path,
        "a/top": top,
        "a/self": "self",
        "b": top / "z",
        "far": tmp_path / "elsewhere",
    }
    for link, target in links.items():
        (top / link).symlink_to(target)
    scandir = os.scandir

    def deny(path):  # permissions do not stop root, as which tests may run
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny)
    results = {run.name: run.status for run in tensorboard.export(top)}
    assert results == {
        "a": "created",
        "bad": "failed",
        "far": "created",
        "locked": "failed",
        "z": "created",
    }


def test_a_checkpoint_inside_a_checkpoint_belongs_to_the_run(tmp_path):
    save_state(tmp_path / "r/checkpoint-6", training(6))
    save_state(tmp_path / "r/checkpoint-6/checkpoint-12", training(12))
    for source in (tmp_path, tmp_path / "r/checkpoint-6"):
        assert [(run.name, run.points) for run in logexport.load(source)] == [("r", 14)]


def test_old_results_do_not_join_an_unfinished_run(tmp_path):
    save_state(tmp_path / "checkpoint-6", training(6), max_steps=60)
    (results := tmp_path / "all_results.json").write_text('{"train_runtime": 9}')
    [run] = logexport.load(tmp_path)
    assert (run.finals, run.training, run.clock) == (
        {"final/train_runtime": 9},
        "unfinished",
        "unknown",
    )
    os.utime(results, (1e9, 1e9))
    [run] = logexport.load(tmp_path)
    assert (run.finals, "left out" in run.notes[0]) == ({}, True)


def test_a_folder_without_logs_says_what_was_looked_for(tmp_path):
    with pytest.raises(logexport.SourceError, match=r"no trainer_state\*"):
        logexport.load(tmp_path)


def companion(folder, records):
    lines = [
        {"current_steps": r["step"], "loss": r["loss"], "elapsed_time": f"0:00:{r['step']:02}"}
        for r in records
        if "loss" in r
    ]
    (folder / "trainer_log.jsonl").write_text("\n".join(map(json.dumps, lines)))


def test_lines_take_a_run_past_its_checkpoint(tmp_path):
    save_state(tmp_path / "checkpoint-6", training(6))
    companion(tmp_path, training(12))
    [run] = logexport.load(tmp_path)
    assert (run.clock, run.duration, run.series["train/loss"].steps[-1]) == ("measured", 12, 12)


def test_a_named_state_takes_only_its_times_from_the_lines(tmp_path):
    companion(tmp_path, training(12))
    [run] = logexport.load(save_state(tmp_path / "checkpoint-6", training(6)))
    assert (run.clock, run.duration, run.points) == ("measured", 6, 7)


def test_lines_of_another_training_are_a_run_of_their_own(tmp_path):
    save_state(tmp_path / "out/checkpoint-6", training(6))
    companion(tmp_path / "out", training(12, seed=1))
    assert names(tmp_path) == ["out", "run-2@out"]


@pytest.mark.parametrize(("runtime", "belongs"), [(48.0, True), (50.0, False)])
def test_all_results_joins_only_its_own_run(tmp_path, runtime, belongs):
    save_state(tmp_path, training(6) + summary(6))
    results = {"train_runtime": runtime, "eval_perplexity": 3.5, "epoch": 1}
    (tmp_path / "all_results.json").write_text(json.dumps(results))
    [run] = logexport.load(tmp_path)
    assert run.finals.get("final/eval_perplexity") == (3.5 if belongs else None)
    assert "final/epoch" not in run.finals
