"""`--explain` answers "why are these two runs?" and "where did my run go?"."""

import json
import shutil

import logexport
from logexport.testing.logs import save_arguments, save_state, training
from support.commands import DATA
from support.commands import logexport as command

BRANCHES = DATA / "launches/two-running-branches/in"


def test_inspect_says_which_files_joined_and_what_was_kept_apart():
    said = command("inspect", BRANCHES, "--explain").stdout
    assert "it is a branch of 'trunk', since the later one began at step 22, where the earl" in said
    assert "vm.2740.0 joined, since their points agree, and they lie in one place" in said
    runs = json.loads(command("inspect", BRANCHES, "--explain", "--json").stdout)["runs"]
    for run in runs:
        parts = run["explanation"]
        assert [
            line for line in (*parts["files"], *parts["apart"], parts["steps"]) if line not in said
        ] == []
    files = sorted(file for run in runs for file in run["explanation"]["files"])
    assert files == sorted(
        map(str, [*BRANCHES.rglob("*state.json"), *BRANCHES.rglob("*tfevents*")])
    )


def test_without_the_option_nothing_is_added(tensorboard):
    assert "explanation" not in command("inspect", BRANCHES, "--json").stdout
    assert "explanation" not in command(*tensorboard.arguments(BRANCHES), "--json").stdout
    assert logexport.load(BRANCHES)[0].explanation is None


def test_an_export_says_where_a_run_went(tracker, tmp_path):
    save_arguments(save_state(tmp_path / "old", training(6)), seed=1)
    [first] = tracker.export(tmp_path / "old", explain=True)
    assert first.explanation.export == ["no export there is this training"]
    shutil.move(tmp_path / "old", tmp_path / "new")
    save_arguments(save_state(tmp_path / "sibling", training(6)), seed=2)
    said = command(*tracker.arguments(tmp_path), "--explain", "--dry-run").stdout
    assert "it is the export 'old', since their points agree, and they have the same arg" in said
    assert (
        "'old' is another training, since they lie in different places, and differ in seed" in said
    )
    done = command(*tracker.arguments(tmp_path / "new"), "--explain", "--json", "--remove", "--yes")
    [run] = json.loads(done.stdout)["runs"]
    assert (run["status"], run["explanation"]["export"][0][:22]) == (
        "removed",
        "it is the export 'old'",
    )


def test_two_finished_runs_in_two_folders_are_explained_too(tmp_path):
    for seed in (1, 2):
        save_state(tmp_path / str(seed), training(6) + training(12, seed, after=6))
    _, second = logexport.load(tmp_path, explain=True)
    assert second.explanation.apart == [
        "'1' is another training, since their values differ at step 8"
    ]


def test_it_says_how_steps_were_worked_out():
    [run] = logexport.load(DATA / "traces/console-bars/in", explain=True)
    assert run.explanation.steps.startswith("7 to 333, the only numbering that fits")
