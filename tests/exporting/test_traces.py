"""Real trainings' traces, and small hard cases, in every destination."""

import json
import shutil
from itertools import permutations

import pytest

import logexport
from logexport.model import prefixed
from support.commands import DATA
from support.tensorboards import events_in

TRACES, CASES = DATA / "traces", DATA / "cases"
WITH_STATE_OR_EVENTS = {
    "all-traces": ["finished"],
    "all-traces-v4": ["finished"],
    "events-only": ["finished"],
    "best-checkpoint-only": ["finished"],
    "killed-early": ["unfinished"],
    "two-stages": ["finished", "finished"],
    "preempted": ["unfinished"],
    "preempted-then-resumed": ["finished"],
    "two-epochs": ["finished"],
    "four-epochs": ["finished"],
}


def truths(case):
    """Each training's curves and final values, from the Trainer's own history."""
    histories = json.loads((TRACES / case / "truth.json").read_text())
    expected = []
    for history in histories[-1:] if case == "preempted-then-resumed" else histories:
        curves, finals = {}, {}
        for record in history:
            for key in record.keys() - {"step"}:
                if not finals and "total_flos" not in record:
                    curves.setdefault(prefixed(key), {})[record["step"]] = record[key]
            if finals or "total_flos" in record:
                finals |= {f"final/{k}": record[k] for k in record.keys() - {"step", "epoch"}}
        expected.append((curves, finals))
    return expected


def assert_holds(run, curves, finals):
    assert run.curves.keys() == curves.keys()
    for name, points in curves.items():
        assert [step for step, _ in run.curves[name]] == list(points)
        assert [value for _, value in run.curves[name]] == pytest.approx([*points.values()], 2e-7)
    assert run.finals == pytest.approx(finals, rel=2e-7)


def by_length(runs):
    return sorted(runs, key=lambda run: len(run.curves["train/loss"]))


def statuses(tracker, source):
    return [run.error or run.status for run in tracker.export(source, verify=True)]


@pytest.mark.many_exports
def test_every_point_of_the_truth_is_at_its_step(tracker, tmp_path):
    cases = [case for case in WITH_STATE_OR_EVENTS if case != "preempted"]
    for case in cases:
        shutil.copytree(TRACES / case / "in/out", tmp_path / case)
    assert set(statuses(tracker, tmp_path)) == {"created"}
    assert set(statuses(tracker, tmp_path)) == {"unchanged"}
    held = tracker.runs()
    for case in cases:
        runs = by_length(run for run in held if run.name.rpartition("@")[2] == case)
        for run, truth in zip(runs, truths(case), strict=True):
            assert_holds(run, *truth)


@pytest.mark.parametrize("case", WITH_STATE_OR_EVENTS)
def test_whether_training_finished(case):
    runs = logexport.load(TRACES / case / "in")
    assert [run.training for run in runs] == WITH_STATE_OR_EVENTS[case]
    assert [run.notes for run in runs] == [[]] * len(runs)


def test_points_have_the_event_files_dates(tracker):
    out = TRACES / "preempted-then-resumed/in/out"
    tracker.export(out)
    dates = {
        (value.tag, event.step): event.wall_time
        for path in sorted(out.rglob("*tfevents*"))
        for event in events_in(path)
        for value in event.summary.value
    }
    # W&B has one row, and so one date, for a step.
    tags = ["train/loss", "eval/loss"] if tracker.name != "wandb" else ["train/loss"]
    for tag in tags:
        points = tracker.points("out")[tag]
        expected = [dates[tag, step] for step, _, _ in points]
        assert [time for *_, time in points] == pytest.approx(expected, abs=0.002)


def traces_of(out):
    return [
        out,
        out / "trainer_state.json",
        out / "checkpoint-40",
        *sorted(out.rglob("*tfevents*")),
    ]


@pytest.mark.parametrize("case", ["all-traces", "all-traces-v4", "preempted-then-resumed"])
def test_any_trace_and_then_any_other_is_one_run(tensorboard, case):
    out = TRACES / case / "in/out"
    for one, other in permutations(traces_of(out), 2):
        shutil.rmtree(tensorboard.logdir, ignore_errors=True)
        assert statuses(tensorboard, one) == ["created"]
        assert statuses(tensorboard, other)[0] in ("unchanged", "extended", "replaced"), (
            one,
            other,
        )
        assert statuses(tensorboard, out)[0] in ("unchanged", "extended", "replaced"), (one, other)
        [run] = tensorboard.runs()
        assert_holds(run, *truths(case)[0])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.many_exports
def test_traces_that_were_copied_apart_are_one_run(tracker, tmp_path, order):
    out = TRACES / "all-traces/in/out"
    files = [*sorted(out.rglob("*tfevents*")), out / "trainer_state.json"]
    for number, file in enumerate(files[::order]):
        (tmp_path / str(number)).mkdir()
        assert statuses(tracker, shutil.copy(file, tmp_path / str(number))) != ["failed"]
    [run] = tracker.runs()
    assert_holds(run, *truths("all-traces")[0])


def test_a_job_that_is_exported_preempted_and_resumed(tracker, tmp_path):
    out = shutil.copytree(TRACES / "preempted/in/out", tmp_path / "out")
    assert statuses(tracker, out) == ["created"]
    assert_holds(tracker.runs()[0], *truths("preempted")[0])
    shutil.copytree(TRACES / "preempted-then-resumed/in/out", out, dirs_exist_ok=True)
    assert statuses(tracker, out) == ["replaced"]
    assert statuses(tracker, TRACES / "preempted/in") == ["unchanged"]
    [run] = tracker.runs()
    assert run.name == "out"
    assert_holds(run, *truths("preempted-then-resumed")[0])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.many_exports
def test_two_epochs_and_four_are_two_runs(tracker, order):
    cases = ["two-epochs", "four-epochs"]
    for case in cases[::order]:
        assert statuses(tracker, TRACES / case / "in/out") == ["created"]
    for run, case, epochs in zip(by_length(tracker.runs()), cases, "24", strict=True):
        assert_holds(run, *truths(case)[0])
        assert run.params["num_train_epochs"] == epochs


def test_the_best_checkpoint_and_then_its_folder(tracker):
    out = TRACES / "best-checkpoint-only/in/out"
    assert statuses(tracker, out / "checkpoint-50") == ["created"]
    assert statuses(tracker, out) == ["extended"]
    assert_holds(tracker.runs()[0], *truths("best-checkpoint-only")[0])
    if tracker.name != "wandb":
        assert [step for step, *_ in tracker.points("out")["final/train_loss"]] == [85]


@pytest.mark.many_exports
def test_the_small_cases(tracker):
    cases = [case for case in CASES.iterdir() if case.is_dir() and case.name != "other-file-names"]
    held = {}
    for case in cases:  # each by itself, since several are made of the same numbers
        assert set(statuses(tracker, case)) == {"created"}
        for run in tracker.runs():
            held[run.name] = run
            tracker.delete(run.name)
        if case.name == "lines-only-metrics":
            held["lines"] = held["sft"]
        assert len(logexport.load(case)) == 1 + (
            case.name in ("predict-job", "records-without-step")
        )

    def steps(run, name):
        return [step for step, _ in held[run].curves[name]]

    assert held["v0-20260101-100000"].finals["final/train_loss"] == pytest.approx(0.55)
    assert steps("v0-20260101-100000", "train/seconds_per_iteration") == [10, 20, 30, 40]
    assert held["lines"].curves["train/throughput"] == [(10, 1510), (20, 1520)]
    assert steps("ppo", "train/reward") == [10, 20, 30]
    assert steps("two-sets-one-name", "eval/loss") == [10, 20, 30]
    assert steps("two-sets-one-name", "eval/loss_2") == [10, 20, 30]
    assert held["summary-then-more"].curves["interim/eval_f1"] == [(2, pytest.approx(0.4))]
    assert held["summary-then-more"].finals["final/train_loss"] == pytest.approx(0.3)
    assert steps("megatron", "eval/loss") == [20, 40]
    assert steps("test-each-epoch", "train/predict_loss") == [20, 40]
    assert steps("trial_a", "train/loss")[-1] == 60
    assert held["predict"].finals["final/predict_bleu-4"] == 41.5
    assert held["train_1"].params["lora_rank"] == "8"


def test_a_ppo_state_and_its_lines_are_one_run_with_a_measured_clock(tensorboard, tmp_path):
    ppo = CASES / "llamafactory-ppo/ppo"
    assert logexport.load(ppo)[0].clock == "measured"
    assert statuses(tensorboard, shutil.copy(ppo / "trainer_state.json", tmp_path)) == ["created"]
    assert statuses(tensorboard, ppo / "trainer_log.jsonl") == ["unchanged"]
