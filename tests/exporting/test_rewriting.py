"""An export that cannot be appended to is written afresh, unless that would lose another's work."""

from itertools import product
from pathlib import Path

import pytest
from mlflow.entities import Dataset, DatasetInput

from logexport.backends.tensorboard import events
from logexport.testing.logs import LAUNCH, curves_of, save_events, save_state, summary, training
from support.mlflows import IS_MLFLOW_2

RESUMED = training(6) + training(18, seed=1, after=6)


@pytest.fixture
def out(tmp_path):
    save_events(tmp_path / "sft", training(10), max_steps=18, save_steps=6)
    return tmp_path / "sft"


def resume(out):
    return save_events(out, RESUMED[4:], began=LAUNCH + 60, max_steps=18, save_steps=6)


def add_to_mlflow(tracker, what, tmp_path):
    client, run_id = tracker.client, tracker.raw_run("sft").info.run_id
    if what == "artifacts":
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", tracker.uri)  # where MLflow 2 sends artifacts
            client.log_text(run_id, "text", "notes.txt")
    elif what == "notes":
        client.set_tag(run_id, "mlflow.note.content", "the good one")
    elif what == "inputs":
        client.log_inputs(run_id, [DatasetInput(Dataset("rows", "1", "local", "{}"))])
    elif what == "logged models":
        experiment = tracker.raw_run("sft").info.experiment_id
        client.create_logged_model(experiment, source_run_id=run_id)
    elif what == "model versions":
        client.create_model_version(client.create_registered_model(run_id).name, "s3://a/b", run_id)
    elif what == "child runs":
        client.create_run(client.create_experiment(run_id), tags={"mlflow.parentRunId": run_id})
    elif what == "traces":
        store, experiment = client._tracking_client.store, tracker.raw_run("sft").info.experiment_id
        store.deprecated_start_trace_v2(experiment, 1, {"mlflow.sourceRun": run_id}, {})
    else:
        client.log_metric(run_id, what, 1)


def add_to_wandb(tracker, what, tmp_path):
    run = tracker.raw_run("sft")
    if what == "artifacts":
        run.artifacts.append(("artifacts", "model"))
    elif what == "rows":
        run.used_artifacts.append(("rows", "dataset"))
    elif what == "model.txt":
        run.files[what] = "text"
    elif what in ("notes", "a job type"):
        run.meta["notes" if what == "notes" else "jobType"] = "the good one"
    else:
        run.summary = run.summary.replace("{", f'{{"{what}": 1, ', 1)


ANYWHERE = ["bleu", "notes", "artifacts"]
IN_MLFLOW = ["inputs", "model versions", "child runs"]
IN_MLFLOW += [] if IS_MLFLOW_2 else ["logged models", "traces"]


@pytest.mark.parametrize(
    ("destination", "what"),
    [
        *product(["mlflow_sqlite", "mlflow_server"], ANYWHERE + IN_MLFLOW),
        *product(["wandb_online"], [*ANYWHERE, "rows", "model.txt", "a job type"]),
    ],
)
def test_what_someone_added_stops_a_rewrite(destination, what, request, out, tmp_path):
    tracker = request.getfixturevalue(destination)
    tracker.export(out)
    (add_to_mlflow if tracker.name == "mlflow" else add_to_wandb)(tracker, what, tmp_path)
    resume(out)
    [result] = tracker.export(out)
    assert f"({what}" in result.error
    assert "--replace" in result.error
    [result] = tracker.export(out, replace=True)
    assert (result.status, what in " ".join(result.notes)) == ("replaced", True)
    assert [run.curves for run in tracker.runs()] == [curves_of(RESUMED)]


def test_another_programs_event_file_stops_a_rewrite(tensorboard, out):
    tensorboard.export(out)
    (tensorboard.logdir / "sft/events.out.tfevents.1.host").write_bytes(events.file_version(1))
    resume(out)
    assert "--replace" in tensorboard.export(out)[0].error


def test_a_file_in_an_offline_runs_folder_stops_a_rewrite(wandb_offline, out):
    [result] = wandb_offline.export(out)
    Path(result.location, "why.txt").write_text("the good one")
    resume(out)
    assert "(why.txt)" in wandb_offline.export(out)[0].error


def test_mlflow_keeps_the_name_and_the_tags(mlflow_sqlite, out):
    mlflow_sqlite.export(out, tags="a=1")
    mlflow_sqlite.client.set_tag(mlflow_sqlite.raw_run("sft").info.run_id, "by hand", "2")
    mlflow_sqlite.rename("sft", "best")
    resume(out)
    assert mlflow_sqlite.export(out)[0].status == "replaced"
    tags = mlflow_sqlite.raw_run("best").data.tags
    assert (tags["a"], tags["by hand"], tags["global_step"]) == ("1", "2", "18")


def test_wandb_keeps_the_group_and_the_tags_and_minds_no_artifact_of_its_own(wandb_online, out):
    wandb_online.export(out, tags="a=1", group="sweep")
    wandb_online.raw_run("sft").meta["tags"].append("by hand")
    wandb_online.raw_run("sft").artifacts.append(("run-x-history", "wandb-history"))
    resume(out)
    assert wandb_online.export(out)[0].status == "replaced"
    meta = wandb_online.raw_run("sft").meta
    assert (sorted(meta["tags"]), meta["groupName"]) == (["a=1", "by hand"], "sweep")


def test_points_that_only_the_export_has_keep_their_dates(tracker, out):
    tracker.export(out)
    assert tracker.export(resume(out))[0].status == "replaced"
    dates = [time - LAUNCH for *_, time in tracker.points("sft")["train/loss"]]
    assert dates == [2, 4, 6, *range(68, 79, 2)]


def test_final_values_move_to_the_true_last_step(mlflow_sqlite, tmp_path):
    save_state(tmp_path / "checkpoint-6", training(6), max_steps=13)
    (tmp_path / "all_results.json").write_text('{"train_loss": 0.5, "eval_bleu": 3}')
    mlflow_sqlite.export(tmp_path, run_name="sft")
    save_events(tmp_path, training(12) + summary(13), max_steps=13)
    mlflow_sqlite.export(tmp_path, run_name="sft")
    points = mlflow_sqlite.points("sft")
    assert [point[:2] for point in points["final/eval_bleu"]] == [(13, 3)]


@pytest.mark.parametrize("destination", ["mlflow_sqlite", "wandb_online"])
def test_a_run_that_ends_without_a_new_point_gets_its_status(destination, request, tmp_path):
    tracker = request.getfixturevalue(destination)

    def shown(step):
        tracker.export(save_state(tmp_path / "sft", training(6), global_step=step, max_steps=8))
        run = tracker.raw_run("sft")
        if tracker.name == "mlflow":
            return run.info.status.lower(), int(run.data.tags["global_step"])
        return run.state, tracker.summary("sft")["global_step"]

    assert [shown(step) for step in (6, 7, 8)] == [("killed", 6), ("killed", 7), ("finished", 8)]
