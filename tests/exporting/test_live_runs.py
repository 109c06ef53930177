"""Trainings that the Trainer's own callbacks logged into the destination."""

import json
import shutil
import subprocess
import sys

import pytest
from mlflow.entities import Metric, Param

from logexport.wandb_framing import frame
from support.commands import DATA
from support.wandbs import read_records

LOGGED = DATA / "logged-live"
WHOLE, SIBLING = (LOGGED / "outputs" / name for name in ("whole", "sibling"))
PART_OF_A_RUN = 25  # records


def log_to_mlflow(tracker, folders, is_cut):
    client = tracker.client
    experiment = client.create_experiment(tracker.options["experiment"])
    for run in json.loads((LOGGED / "mlflow.json").read_text()):
        if run["params"]["output_dir"] in folders:
            run_id = client.create_run(experiment, None, run["tags"], run["name"]).info.run_id
            metrics = [Metric(*row) for row in run["metrics"] if not is_cut or row[3] < 8]
            client.log_batch(run_id, metrics, [Param(*pair) for pair in run["params"].items()])


def log_to_wandb(tracker, folders, is_cut, tmp_path):
    folder = getattr(tracker, "folder", tmp_path / "wandb")
    for path in LOGGED.glob("wandb/*/*.wandb"):
        records = list(read_records(path))[: PART_OF_A_RUN if is_cut else None]
        if any(f'"{name}"'.encode() in path.read_bytes() for name in folders):
            next(r for r in records if r.HasField("run")).run.project = tracker.options["project"]
            (copy := folder / path.parent.name / path.name).parent.mkdir(parents=True)
            copy.write_bytes(b"".join(frame(record.SerializeToString() for record in records)))
    if "offline" not in tracker.options:
        subprocess.run(
            [sys.executable, "-m", "wandb", "sync", folder], check=True, capture_output=True
        )
        tracker.standin.catch_up()


def log_to_tensorboard(tracker, folders, is_cut):
    for name in folders:
        copy = shutil.copytree(LOGGED / "outputs" / name / "runs", tracker.logdir / "live" / name)
        for path in copy.glob("*/*") if is_cut else ():
            path.write_bytes(path.read_bytes()[:-1200])


@pytest.fixture
def log_live(tracker, tmp_path):
    def log(*folders, is_cut=False):
        if tracker.name == "wandb":
            return log_to_wandb(tracker, folders, is_cut, tmp_path)
        writer = {"mlflow": log_to_mlflow, "tensorboard": log_to_tensorboard}[tracker.name]
        return writer(tracker, folders, is_cut)

    return log


def everything(tracker):
    if tracker.name == "mlflow":  # the server's file has other tests' runs too
        return [run.to_dictionary() for run in tracker.raw_runs()]
    return tracker.stored_bytes()


def test_a_whole_live_run_is_left_as_it_is(tracker, log_live, tmp_path):
    log_live("whole", "sibling")
    before = everything(tracker)
    bare = shutil.copy(WHOLE / "trainer_state.json", tmp_path / "saved.json")
    results = tracker.export([WHOLE, SIBLING], verify=True) + tracker.export(bare, replace=True)
    assert [(r.status, r.points, "there live" in r.notes[0]) for r in results] == [
        ("unchanged", 39, True)
    ] * 3
    assert results[0].location == results[2].location != results[1].location
    assert tracker.export(WHOLE, remove=True)[0].status == "unchanged"
    assert everything(tracker) == before


def test_a_sibling_of_a_live_run_is_exported(tracker, log_live):
    log_live("whole")
    [result] = tracker.export(SIBLING)
    assert (result.status, result.notes) == ("created", [])


def test_an_export_goes_beside_a_live_run_that_broke_off(tracker, log_live):
    log_live("whole", is_cut=True)
    [result] = tracker.export(WHOLE, verify=True)
    assert (result.status, "only a part" in result.notes[0]) == ("created", True)
    [again] = tracker.export(WHOLE)
    assert (again.status, again.location) == ("unchanged", result.location)


def test_the_start_of_a_training_finds_the_live_run_that_goes_further(tracker, log_live, tmp_path):
    log_live("whole")
    out = shutil.copytree(WHOLE, tmp_path / "whole", ignore=shutil.ignore_patterns("runs"))
    state = json.loads((out / "trainer_state.json").read_text())
    state |= {"global_step": 4, "log_history": state["log_history"][:3], "stateful_callbacks": {}}
    (out / "trainer_state.json").write_text(json.dumps(state))
    assert tracker.export(out)[0].status == "unchanged"


@pytest.mark.parametrize("run_id", ["sft-run1", "0123456789abcdef" * 2, "v" * 32])
def test_an_offline_live_run_may_have_any_id(wandb_offline, tmp_path, run_id):
    log_to_wandb(wandb_offline, ["whole"], False, tmp_path)
    [path] = wandb_offline.folder.glob("*/*.wandb")
    path.rename(path.with_name(f"run-{run_id}.wandb"))
    path.parent.rename(path.parent.with_name(f"offline-run-20240101_000000-{run_id}"))
    assert wandb_offline.export(WHOLE)[0].status == "unchanged"
