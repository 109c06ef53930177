"""Real trainings' branches, restarts and evaluations, in every destination and in any order."""

import json
import os
import shutil
import time
from itertools import permutations

import pytest

import logexport
from logexport.merging import activity
from logexport.testing.logs import LAUNCH, curves_of, save_events, summary, training
from support.commands import DATA

LAUNCHES = DATA / "launches"
# Each case's runs, with the first and the last step of their losses.
EXPECTED = {
    "trunk": {"trunk": (2, 46)},
    "two-running-branches": {"trunk": (2, 46), "cool-a": (22, 26), "cool-b": (22, 26)},
    "finished-branch": {"trunk": (2, 46), "cool-a": (2, 30)},
    "evaluate-before-and-after": {"out": (5, 60)},
    "auto-batch-size": {"out": (2, 24), "run-1@out": (2, 4)},
    "three-folds": {"out": (4, 32), "run-1@out": (4, 32), "run-2@out": (4, 32)},
    "reused-folder": {"out": (4, 16), "run-1@out": (4, 48), "run-2@out": (4, 32)},
    "sentence-transformers": {"out": (2, 24)},
    "evaluate-at-step-0": {"logs": (20, 200)},
    "events-restart-at-first-step": {"out": (20, 80), "run-2@out": (20, 20), "run-3@out": (20, 20)},
    "one-log-per-node": {"rank0": (10, 120)},
    "two-searches": {
        log.replace("/", f"/{number}"): (4, last)
        for log, lasts in (
            ("a/slurm-106", (48, 48, 16, 24, 16, 8)),
            ("b/slurm-107", (48, 48, 16, 24)),
        )
        for number, last in zip(["", *(f"run-{n}@" for n in range(2, 7))], lasts, strict=False)
    },
}


@pytest.fixture(autouse=True)
def long_ago(monkeypatch):
    monkeypatch.setattr(activity, "SILENCE", 0)


def load(case, *parts):
    return {run.name: run for run in logexport.load(LAUNCHES.joinpath(case, "in", *parts))}


def spans(tracker):
    return {
        r.name: (r.curves["train/loss"][0][0], r.curves["train/loss"][-1][0])
        for r in tracker.runs()
    }


def statuses(tracker, source):
    return {run.error or run.status for run in tracker.export(source, verify=True)}


@pytest.mark.many_exports
def test_each_case_in_every_destination(tracker):
    for case, expected in EXPECTED.items():
        assert statuses(tracker, LAUNCHES / case / "in") == {"created"}, case
        assert statuses(tracker, LAUNCHES / case / "in") == {"unchanged"}, case
        assert spans(tracker) == expected
        tracker.clear()  # W&B can list a deleted run a while, and its name is then taken


@pytest.mark.many_exports
@pytest.mark.parametrize("is_watched", [False, True], ids=["exported", "watched"])
def test_three_moments_of_one_folder_in_any_order(tracker, tmp_path, is_watched):
    top, expected = tmp_path / "in", {"trunk": (2, 46), "cool-a": (2, 30), "cool-b": (22, 26)}
    for order in permutations(list(EXPECTED)[:3]):
        with tracker.watch(top) as watch:
            for case in order:
                shutil.rmtree(top, ignore_errors=True)
                shutil.copytree(LAUNCHES / case / "in", top)
                results = watch.poll().runs if is_watched else tracker.export(top, verify=True)
                assert [run.error for run in results if run.error] == []
                assert ("trunk", "replaced") not in [(run.name, run.status) for run in results]
        runs = {run.name: run for run in tracker.runs()}
        by_rate = {run.params["learning_rate"]: run for run in runs.values()}
        assert [by_rate[rate].name for rate in ("0.01", "0.0001")] == ["trunk", "cool-b"]
        assert spans(tracker) == expected, order
        for name, run in runs.items():
            assert run.params.get("logexport.branch_of") == (None if name == "trunk" else "trunk")
            tracker.delete(name)


def parts_of(case):
    """What a user could name of a case, each by itself."""
    top = LAUNCHES / case / "in"
    states = [path.parent for path in top.rglob("trainer_state.json")]
    return sorted([*states, *top.rglob("*tfevents*"), *top.rglob("*.out"), *top.rglob("*.log")])


@pytest.mark.parametrize("case", EXPECTED)
@pytest.mark.parametrize("order", [1, -1])
def test_its_files_one_by_one_and_then_the_case(tensorboard, case, order):
    for source in [*parts_of(case)[::order], LAUNCHES / case / "in"]:
        assert statuses(tensorboard, source) <= {"created", "extended", "replaced", "unchanged"}
    assert statuses(tensorboard, LAUNCHES / case / "in") == {"unchanged"}
    assert sorted(spans(tensorboard).values()) == sorted(EXPECTED[case].values())


@pytest.mark.parametrize("case", EXPECTED)
def test_under_a_watch_as_its_files_are_written(tensorboard, tmp_path, case, monkeypatch):
    monkeypatch.setattr(activity, "SILENCE", 10**10)
    folder = LAUNCHES / case / "in"
    files = [path for path in folder.rglob("*") if path.is_file()]
    with tensorboard.watch(tmp_path) as watch:
        for path in sorted(files, key=lambda p: ("tfevents" not in p.name, p.name, p)):
            (copy := tmp_path / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            data, pieces = path.read_bytes(), 5 if "tfevents" in path.name else 1
            for piece in range(1, pieces + 1):
                copy.write_bytes(data[: len(data) * piece // pieces])
                assert [run.error for run in watch.poll().runs if run.error] == []
        monkeypatch.setattr(activity, "SILENCE", 0)
        watch.poll()
    assert sorted(spans(tensorboard).values()) == sorted(EXPECTED[case].values())
    assert statuses(tensorboard, tmp_path) <= {"unchanged", "extended"}
    assert len(tensorboard.runs()) == len(EXPECTED[case])


def test_a_branch_has_its_own_arguments_and_names_its_parent():
    runs = load("two-running-branches")
    assert {
        name: (run.params["learning_rate"], run.params.get("logexport.branch_of"))
        for name, run in runs.items()
    } == {"trunk": (0.01, None), "cool-a": (0.001, "trunk"), "cool-b": (0.0001, "trunk")}
    [*_, truth] = json.loads((LAUNCHES / "finished-branch/truth.json").read_text())
    branch = load("finished-branch")["cool-a"]
    assert list(branch.series["train/loss"].values) == [r["loss"] for r in truth if "loss" in r]
    assert branch.params["logexport.branch_of"] == "trunk"


@pytest.mark.parametrize("has_log", [True, False])
def test_evaluations_before_and_after_training(tmp_path, has_log):
    ignored = None if has_log else shutil.ignore_patterns("*.out")
    top = shutil.copytree(
        LAUNCHES / "evaluate-before-and-after/in", tmp_path / "in", ignore=ignored
    )
    [run] = logexport.load(top)
    assert (run.name, run.series["eval/loss"].steps[0], run.training) == ("out", 0, "finished")
    assert run.finals["final/test_accuracy"] == pytest.approx(0.844, abs=1e-3)
    assert [name for name in run.finals if name.endswith("_2")] == []


def test_an_attempt_that_ran_out_of_memory_runs_no_more(monkeypatch):
    monkeypatch.setattr(activity, "SILENCE", 10**10)
    assert [run.training for run in load("auto-batch-size").values()] == ["finished", "unfinished"]
    printed = load("auto-batch-size", "slurm-108.out")
    assert [run.params.get("max_steps") for run in printed.values()] == [20, None]


def test_each_fold_has_its_best():
    best = {name: run.best["best/eval_accuracy"] for name, run in load("three-folds").items()}
    assert best == {"run-1@out": 0.90625, "run-2@out": 0.71875, "out": 0.75}


def test_a_reused_folders_name_goes_to_the_model_in_its_root():
    assert load("reused-folder")["out"].params["learning_rate"] == 0.03


def test_an_evaluators_column_in_a_card_is_an_evaluation():
    for run in (
        *load("sentence-transformers").values(),
        *load("sentence-transformers", "out/final").values(),
    ):
        assert [name for name in run.series if "spearman" in name] == [
            "eval/sts-dev_spearman_cosine"
        ]


def test_a_new_trainers_evaluation_is_a_final_value():
    run = load("evaluate-at-step-0")["logs"]
    assert list(run.series["eval/loss"].steps) == list(range(20, 201, 20))
    assert run.finals["final/eval_loss"] == pytest.approx(0.577, abs=1e-3)


def test_a_step_that_is_logged_again_after_new_arguments_is_no_second_curve():
    runs = load("events-restart-at-first-step").values()
    assert [name for run in runs for name in run.series if name.endswith("_2")] == []


def save_in_one_process(folder, number, records, began, has_arguments=True):
    path = save_events(folder, records, began, has_arguments=has_arguments, seed=number)
    return path.rename(path.with_name(f"events.out.tfevents.{began}.host.7.{number}"))


BASELINE = [{"eval_loss": 4.5, "eval_f1": 0.25, "step": 0}]


@pytest.mark.parametrize("folders", ["aaa", "abb", "abc"])
def test_a_baseline_goes_to_its_processs_next_launch(tmp_path, folders):
    parts = [training(6) + summary(6), BASELINE, training(6, seed=1) + summary(6)]
    for number, (folder, records) in enumerate(zip(folders, parts, strict=True)):
        records = [{"epoch": 0.0, **record} for record in records]
        save_in_one_process(tmp_path / folder, number, records, LAUNCH + 60 * number, number != 1)
    runs = sorted(logexport.load(tmp_path), key=lambda run: run.params["seed"])
    assert [list(run.series["eval/loss"].steps) for run in runs] == [[6], [0, 6]]
    assert ["final/eval_f1" in run.finals for run in runs] == [False, False]


@pytest.mark.parametrize("trains_again", [True, False])
def test_a_watch_holds_an_evaluation_at_step_0_back(
    tensorboard, tmp_path, monkeypatch, trains_again
):
    monkeypatch.setattr(activity, "SILENCE", 1800)
    now, out = int(time.time()) - 300, tmp_path / "out"
    with tensorboard.watch(tmp_path) as watch:
        save_in_one_process(out, 0, training(6) + summary(6), now)
        save_in_one_process(out, 1, [{**BASELINE[0], "epoch": 0.0}], now + 60, has_arguments=False)
        assert [run.status for run in watch.poll().runs] == ["created"]
        if trains_again:
            save_in_one_process(out, 2, training(6, seed=1), now + 120)
        else:
            monkeypatch.setattr(activity, "SILENCE", 0)
        assert [run.status for run in watch.poll().runs] == [
            "created" if trains_again else "extended"
        ]
    first, *later = tensorboard.runs()
    assert ("final/eval_f1" in first.finals) == (not trains_again)
    assert [run.curves["eval/f1"] for run in later] == ([[(0, 0.25)]] if trains_again else [])


def test_a_resume_within_one_event_file_replaces_the_step_that_it_logs_again(tmp_path):
    first = save_events(tmp_path, training(8))
    second = save_events(tmp_path, training(12, seed=1, after=6), LAUNCH + 60)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    os.remove(second)
    [run] = logexport.load(tmp_path)
    held = {name: list(zip(*series, strict=True)) for name, series in run.series.items()}
    assert held == curves_of(training(6) + training(12, seed=1, after=6))
