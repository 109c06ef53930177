"""The Python API."""

import dataclasses
import json
import os

import mlflow
import numpy as np
import pytest
import wandb

import logexport
from logexport.testing.logs import curves_of, training
from support.commands import DATA
from support.wandbs import read_history

STATE = DATA / "live/out/trainer_state.json"


@dataclasses.dataclass
class TrainerState:
    log_history: list
    max_steps: int = 24


def test_every_kind_of_source_gives_the_same_series():
    state = json.loads(STATE.read_text())
    live = TrainerState(
        [{k: np.asarray(v)[()] for k, v in r.items()} for r in state["log_history"]]
    )
    [expected] = logexport.load(STATE)
    for source in (
        str(STATE),
        [STATE],
        iter([STATE]),
        state,
        [state],
        state["log_history"],
        live,
        expected,
    ):
        [run] = logexport.load(source)
        assert (run.series, run.finals) == (expected.series, expected.finals)
    assert logexport.load(live)[0].params == {"max_steps": 24}


def test_a_frame_has_a_row_for_each_step():
    frame = logexport.load(training(6))[0].to_pandas()
    assert (frame.index.name, list(frame.index)) == ("step", [2, 4, 6])
    assert {name: list(frame[name].dropna().items()) for name in frame} == curves_of(training(6))


def test_a_loaded_run_can_be_exported(tensorboard):
    report = logexport.export(
        logexport.load(DATA / "resumed"), "tensorboard", **tensorboard.options
    )
    assert (report.ok, [run.points for run in report.runs]) == (True, [109, 61])


@pytest.mark.parametrize(
    ("tracker", "options"), [("nothing", {}), ("tensorboard", {"project": "x"})]
)
def test_a_wrong_call_raises(tracker, options):
    with pytest.raises(logexport.OptionError):
        logexport.export(STATE, tracker, **options)


def test_the_callers_mlflow_run_and_environment_stay(mlflow_server, mlflow_sqlite):
    mlflow.set_tracking_uri(mlflow_sqlite.uri)
    try:
        with mlflow.start_run() as own:
            before = dict(os.environ)
            assert mlflow_server.export(STATE)[0].status == "created"
            assert dict(os.environ) == before
            assert (mlflow.active_run(), mlflow.get_tracking_uri()) == (own, mlflow_sqlite.uri)
            assert mlflow.get_run(own.info.run_id).data.metrics == {}
    finally:
        mlflow.set_tracking_uri(None)


def test_the_callers_wandb_run_and_environment_stay(
    wandb_online, wandb_offline, tmp_path, monkeypatch
):
    settings = wandb.Settings(console="off", x_disable_meta=True, x_disable_machine_info=True)
    with wandb.init(mode="offline", dir=tmp_path, settings=settings) as own:
        monkeypatch.setenv("WANDB_RUN_ID", own.id)
        before = dict(os.environ)
        assert [t.export(STATE)[0].status for t in (wandb_online, wandb_offline)] == ["created"] * 2
        assert (dict(os.environ), wandb.run) == (before, own)
        own.log({"mine": 1})
    [row] = read_history(next(tmp_path.glob("wandb/offline-*/*.wandb")))
    assert row["mine"] == 1
