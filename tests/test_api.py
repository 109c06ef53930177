"""The Python API."""

import dataclasses
import json
import os
import re
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import pytest
import wandb

import logexport
from logexport.backends.registry import load_backend
from logexport.options import Keywords
from logexport.testing.logs import curves_of, save_arguments, save_state, training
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
    assert logexport.load(live)[0].params == {"max_steps": 24, "peak_learning_rate": 0.0192}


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


def test_a_trainer_brings_its_arguments_and_its_folder(tensorboard, tmp_path):
    """tests/test_trainer.py has a real one."""
    out = save_arguments(tmp_path / "sft", learning_rate=0.5, output_dir=str(tmp_path / "sft"))
    arguments = SimpleNamespace(learning_rate=0.5, output_dir=str(out), hub_token="<HUB_TOKEN>")
    model = SimpleNamespace(config=SimpleNamespace(_name_or_path="org/base"))
    trainer = SimpleNamespace(state=TrainerState(training(6)), args=arguments, model=model)
    [run] = logexport.load(trainer)
    assert (run.name, run.params["model"], "hub_token" in run.params) == ("sft", "org/base", False)
    tensorboard.export(trainer)
    assert tensorboard.export(save_state(out, training(12)))[0].status == "extended"
    assert logexport.load(training(6), params=arguments)[0].params["learning_rate"] == 0.5


def test_frames_and_patterns_are_sources(tmp_path):
    [expected] = logexport.load(STATE)
    [run] = logexport.load(pd.DataFrame(json.loads(STATE.read_text())["log_history"]))
    assert run.series == expected.series
    for seed in range(2):
        save_state(tmp_path / f"deep/er/run{seed}", training(6, seed), max_steps=6 + seed)
    runs = logexport.load(f"{tmp_path}/**/run*")
    frame = runs.to_pandas()
    assert frame.loc[("run1", 6), "eval/loss"] == training(6, 1)[-1]["eval_loss"]
    assert [(r.name, r.series) for r in logexport.load(frame)] == [(r.name, r.series) for r in runs]
    assert runs.summary()["max_steps"].to_dict() == {"run0": 6, "run1": 7}


def test_a_notebook_shows_runs_and_failures_as_text(tensorboard, caplog):
    runs = logexport.load(training(6), run_name="<b>x")
    report = logexport.export([*runs, "<i>.json"], "tensorboard", **tensorboard.options)
    for shown in (runs, runs[0], report):
        assert "&lt;b&gt;x" in shown._repr_html_() or "_b_x" in shown._repr_html_()
        assert not re.search("<[bi]>", shown._repr_html_())
    assert re.match(r"<p[^>]+>&lt;i&gt; failed: .*No such file", report._repr_html_())
    assert "<i> failed" in caplog.text


def test_none_is_every_options_default(tracker):
    names = [*Keywords.__annotations__, *(o.name for o in load_backend(tracker.name).options)]
    options = dict.fromkeys(names) | tracker.options
    assert logexport.export(training(6), tracker.name, **options).ok


@pytest.mark.parametrize("name", [*Keywords.__annotations__, "logdir", "observer"])
@pytest.mark.parametrize("value", [object(), [1], {1: 2}], ids=["object", "list", "dict"])
def test_an_option_of_the_wrong_type_is_a_wrong_call(name, value):
    if name in ("params", "tags") and isinstance(value, dict):
        assert logexport.export(training(6), "tensorboard", **{name: value}).ok
        return
    with pytest.raises(logexport.OptionError):
        logexport.export(training(6), "tensorboard", **{name: value})


@pytest.mark.parametrize(
    "call", [(None, "mlflow"), (b"out", "mlflow"), ([7], "mlflow"), (STATE, None)]
)
def test_a_source_or_tracker_of_the_wrong_type_is_a_wrong_call(call):
    with pytest.raises(logexport.OptionError):
        logexport.export(*call)


def test_a_loaded_run_exports_as_it_was_shown(tensorboard):
    shaping = {"include": "*loss", "rename": {"train/loss": "my_loss"}, "params": {"a": 1}}
    [run] = logexport.load(training(6), **shaping)
    assert [tensorboard.export(run, **again)[0].status for again in ({}, shaping)] == [
        "created",
        "unchanged",
    ]
    assert tensorboard.export(training(6), **shaping)[0].status == "unchanged"
    [held] = tensorboard.runs()
    assert (held.curves.keys(), held.params) == (run.series.keys(), {"a": "1"})
    tensorboard.export(run, include=["eval/*", "*epoch"], replace=True)
    assert list(tensorboard.runs()[0].curves) == ["eval/loss"]


def test_each_load_narrows_what_a_run_exports(tensorboard):
    wide = logexport.load(training(10), include="train/*")
    [narrow] = logexport.load(wide, include="*loss")
    tensorboard.export(narrow, include="*")
    assert [list(run.curves) for run in tensorboard.runs()] == [["train/loss"]]


def test_a_frame_keeps_rows_with_no_run_and_may_repeat_its_index():
    frame = pd.DataFrame({"step": [1, 2, 1], "loss": [3.0, 2.0, 9.0], "run": ["a", "a", None]})
    runs = logexport.load(frame.set_index("step", drop=False))
    assert {run.name: list(run.series["train/loss"].values) for run in runs} == {
        "a": [3, 2],
        "run": [9],
    }


def test_params_may_be_nested_dataclasses_with_slots():
    lora = dataclasses.make_dataclass("Lora", ["r"], slots=True)
    settings = dataclasses.make_dataclass("Settings", ["lora"], slots=True)
    [run] = logexport.load(training(4), params=settings(lora(8)), where="lora.r=8")
    assert run.params == {"lora.r": 8}


def test_a_field_never_shows_a_given_secret():
    [run] = logexport.load(training(4), params={"password": "made-up-9Xq7"}, run_name="{password}")
    assert run.name == "<redacted>"


@pytest.mark.parametrize(
    ("source", "cause"), [("http://[::1/x.json", "no URL"), ("out/a://b", "No such file")]
)
def test_what_only_looks_like_a_url_is_named(source, cause):
    with pytest.raises(logexport.SourceError, match=cause):
        logexport.load(source)
