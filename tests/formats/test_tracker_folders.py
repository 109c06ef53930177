"""Runs in `wandb/` and `mlruns/` folders, as the real callbacks wrote them."""

import json
import os
import random
import shutil
import subprocess
import sys
import zipfile

import pytest
from wandb.proto import wandb_internal_pb2 as theirs

import logexport
from logexport import limits
from logexport.formats.wandb_run import messages
from logexport.testing.logs import curves_of, save_state, training
from logexport.wandb_framing import frame
from support.commands import DATA
from support.commands import logexport as command
from support.mlflows import IS_MLFLOW_2, MlflowTracker
from support.run_folders import save_mlflow_run, save_wandb_run, wandb_records
from support.wandbs import IS_WANDB_0_28

FOLDERS = ["wandb", "mlruns"]
ROUNDS = int(os.environ.get("LOGEXPORT_FUZZ_ROUNDS", "150"))


@pytest.fixture
def project(tmp_path):
    with zipfile.ZipFile(DATA / "tracker-folders.zip") as archive:
        archive.extractall(tmp_path / "project")
    return tmp_path / "project"


def by_folder(source):
    return {
        run.params["output_dir"].removeprefix("outputs/"): run for run in logexport.load(source)
    }


def curves(run):
    return {name: list(zip(*series, strict=True)) for name, series in run.series.items()}


def as_in_mlflow(values):
    return {name.replace("@", "_"): value for name, value in values.items()}


def statuses(tracker, source, **options):
    return sorted(run.error or run.status for run in tracker.export(source, **options))


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_run_equals_that_of_its_state(project, folder):
    states, tracked = by_folder(project / "outputs"), by_folder(project / folder)
    assert tracked.keys() == states.keys() == {"whole", "cut", "first", "first-again"}
    spelled = as_in_mlflow if folder == "mlruns" else dict
    for name, state in states.items():
        run, expected = tracked[name], spelled(curves(state))
        if (folder, name) == ("wandb", "cut"):  # wandb had written nothing when it was killed
            expected = {key: [p for p in points if p[0] > 4] for key, points in expected.items()}
        assert (curves(run), run.finals) == (expected, spelled(state.finals))
        assert (run.training, run.clock) == ("finished", "measured")
        assert run.params["model"] == "org/tiny"
        for key in ("learning_rate", "seed", "hidden_size", "load_best_model_at_end"):
            assert run.params[key] == state.params[key]


def test_all_traces_of_a_training_are_one_run(project):
    states, together = by_folder(project / "outputs"), logexport.load(project)
    assert [run.name.removeprefix("outputs/") for run in together] == [
        *("cut", "first", "first-again", "warm")
    ]
    assert [(curves(r), r.finals) for r in together] == [
        (curves(r), r.finals) for r in states.values()
    ]


@pytest.mark.many_exports
@pytest.mark.parametrize("order", [1, -1])
def test_one_folder_after_another_doubles_nothing(tracker, project, order):
    for at, folder in enumerate(["mlruns", "wandb", "outputs"][::order]):
        allowed = {"unchanged", "extended", "replaced"} if at else {"created"}
        assert set(statuses(tracker, project / folder, verify=True)) <= allowed
    assert statuses(tracker, project) == ["unchanged"] * 4
    scores = [[name for name in run.curves if "pass" in name] for run in tracker.runs()]
    assert scores == [["eval/pass_1" if tracker.name == "mlflow" else "eval/pass@1"]] * 4


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_name_the_tags_and_the_dates_come_along_and_nothing_of_the_machine(
    mlflow_sqlite, project, folder
):
    mlflow_sqlite.export(project / folder)
    labels = mlflow_sqlite.labels("warm")
    expected = {"team": "nlp"} | ({"group": "sweep", "baseline": ""} if folder == "wandb" else {})
    assert expected.items() <= labels.items()
    assert 1_799_421_112 <= mlflow_sqlite.raw_run("warm").info.start_time / 1000 < 1_799_421_114
    held = repr([(run.data.params, run.data.tags) for run in mlflow_sqlite.raw_runs()])
    for secret in ("MACHINE", "FAKEFAKE", "train.py", "bin/python", "tester@", "_wandb"):
        assert secret not in held


def test_other_frameworks_runs_get_one_line(project):
    done = command("inspect", project)
    [line] = [line for line in done.stderr.splitlines() if "no Trainer logged this" in line]
    assert (done.returncode, "and 1 more" in line) == (0, True)


def test_neither_wandb_nor_mlflow_is_needed(project):
    without = "import sys; sys.modules.update(wandb=None, mlflow=None); import logexport; "
    counts = "print([len(logexport.load(f)) for f in ('wandb', 'mlruns')])"
    done = subprocess.run(
        [sys.executable, "-c", without + counts], cwd=project, capture_output=True
    )
    assert done.stdout == b"[4, 4]\n", done.stderr


def test_the_declared_messages_are_wandbs_own():
    pairs = [(messages.Record, theirs.Record), (messages.Run, theirs.RunRecord)]
    for ours, own in pairs:
        for field in ours.DESCRIPTOR.fields:
            assert own.DESCRIPTOR.fields_by_name[field.name].number == field.number


@pytest.mark.parametrize("where", ["metrics/test_loss", "params/run_name"])
def test_a_deleted_run_is_left_out_and_takes_its_evaluation_to_no_other(project, where):
    runs = [path.parents[1] for path in project.glob(f"mlruns/*/*/{where}")]
    [run] = [r for r in runs if where.startswith("metrics") or (r / where).read_text() == "warm"]
    meta = run / "meta.yaml"
    meta.write_text(meta.read_text().replace("active", "deleted"))
    trained = [run for run in logexport.load(project / "mlruns") if run.series]
    assert [run.name for run in trained if "final/test_loss" in run.finals] == []
    assert len(trained) == (4 if where.startswith("metrics") else 3)


def test_an_evaluation_joins_no_training_that_ran_beside_another(tmp_path):
    for seed, began in enumerate([1000, 1003]):
        save_mlflow_run(tmp_path / f"mlruns/1/run{seed}", training(6, seed), began, f"out{seed}")
    scores = {"step": 6, "epoch": 1, "test_loss": 0.5, "test_samples_per_second": 9}
    save_mlflow_run(tmp_path / "mlruns/1/scores", [scores], 1020, None)
    runs = logexport.load(tmp_path)
    assert sorted((bool(r.series), "final/test_loss" in r.finals) for r in runs) == [
        *((False, True), (True, False), (True, False))
    ]


def test_one_output_dir_of_two_projects_is_no_one_place(tmp_path):
    """The second begins at the first's last checkpoint, with its arguments."""
    save_wandb_run(tmp_path / "mine/wandb", training(6), 1000, "/content/out", "a")
    later = training(12, seed=1, after=6)
    save_wandb_run(tmp_path / "theirs/wandb", later, 2000, "/content/out", "b")
    assert len(logexport.load(tmp_path)) == 2
    save_wandb_run(tmp_path / "mine/wandb", later, 2000, "/content/out", "c")
    [resumed] = logexport.load(tmp_path / "mine")
    assert curves(resumed) == curves_of(training(6) + later)


def test_a_killed_or_growing_file_gives_what_it_holds(tensorboard, tmp_path):
    path = save_wandb_run(tmp_path / "wandb", training(900), 1000)
    data, counts = path.read_bytes(), []
    with tensorboard.watch(tmp_path) as watch:
        for size in [0, 3, 7, 32_768, 32_770, 40_001, len(data) - 1, len(data)]:
            path.write_bytes(data[:size])
            assert [run.error for run in watch.poll().runs if run.error] == []
            counts += [len(run.curves["train/loss"]) for run in tensorboard.runs()]
    assert (counts == sorted(counts), len(set(counts)) > 2) == (True, True)
    assert [run.curves for run in tensorboard.runs()] == [curves_of(training(900))]


def test_a_growing_mlflow_run_is_followed(tensorboard, tmp_path):
    with tensorboard.watch(tmp_path) as watch:
        for steps, status in ((6, "created"), (12, "extended")):
            run = save_mlflow_run(tmp_path / "mlruns/1/a", training(steps), 1000)
            with open(run / "metrics/loss", "a") as file:
                file.write("1099000 0.12")
            assert [result.status for result in watch.poll().runs] == [status]
    assert [run.curves for run in tensorboard.runs()] == [curves_of(training(12))]


@pytest.mark.parametrize("kept", [None, 0, 7, 14_000])
def test_the_console_log_stands_in_for_what_the_file_lacks(project, kept):
    [path] = project.glob("wandb/run-*/*.wandb")
    [whole] = logexport.load(path)
    path.unlink() if kept is None else path.write_bytes(path.read_bytes()[:kept])
    [run] = logexport.load(path.parent)
    steps, losses = run.series["train/loss"]
    assert steps == whole.series["train/loss"].steps
    assert list(losses) == pytest.approx(list(whole.series["train/loss"].values), abs=1e-4)
    assert (run.name, run.params["model"], run.params["seed"]) == ("warm", "org/tiny", 1)


def test_a_console_log_that_lost_lines_is_not_numbered_by_its_config(tmp_path, samples):
    (files := tmp_path / "run-20250301_090000-ab12cd34/files").mkdir(parents=True)
    shutil.copy(samples / "printed/wandb-log-drops-lines/output.log", files)
    (files / "config.yaml").write_text("logging_steps:\n  value: 1\n")
    with pytest.raises(logexport.SourceError, match="lines are missing"):
        logexport.load(tmp_path)


def test_own_exports_are_no_sources(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    destinations = {"wandb": {"offline": project / "w"}, "mlflow": {"tracking_uri": f"{project}/m"}}
    for status in ("created", "unchanged"):
        for tracker, options in destinations.items():
            report = logexport.export(project, tracker, **options)
            assert [run.status for run in report.runs] == [status] * 4
            assert not any("/w/" in note or "/m/" in note for note in report.notes)


@pytest.mark.skipif(IS_MLFLOW_2, reason="a newer MLflow wrote these files")
def test_a_folder_that_is_its_own_destination_has_its_runs_already(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    report = logexport.export(project / "wandb", "wandb", offline=project / "wandb")
    assert [run.error or run.status for run in report.runs] == ["unchanged"] * 4
    for run in project.glob("mlruns/*/*/metrics"):  # an archive keeps no empty folder
        for name in ("params", "artifacts"):
            run.with_name(name).mkdir(exist_ok=True)
    store = MlflowTracker(str(project / "mlruns"), "tiny")
    assert statuses(store, project / "mlruns") == ["unchanged"] * 4


@pytest.mark.skipif(IS_WANDB_0_28, reason="a newer wandb wrote these files")
def test_a_synced_run_is_unchanged(project, wandb_online):
    files = [path for path in project.glob("wandb/*/*.wandb") if path.stat().st_size > 7]
    sync = [sys.executable, "-m", "wandb", "sync", "--no-skip-online", *files]
    sync += [f"--project={wandb_online.project}"]
    subprocess.run(sync, check=True, capture_output=True)
    assert statuses(wandb_online, project / "wandb") == ["unchanged"] * 4


def test_odd_values_in_a_row_spoil_no_other(tmp_path):
    path = save_wandb_run(tmp_path, training(4), 1000)
    *opening, first, second = wandb_records(training(4), 1000)
    first.history.item.add(nested_key=["train/table", "rows"], value_json='"text"')
    first.history.item.add(key="train/two", value_json="1,2")
    second.history.item.add(key="gradients/a", value_json=json.dumps({"bins": [1, 2]}))
    second.history.item.add(key="train/gap", value_json="NaN")
    path.write_bytes(b"".join(frame(r.SerializeToString() for r in (*opening, first, second))))
    [run] = logexport.load(path)
    held = curves(run)
    assert [step for step, _ in held.pop("train/gap")] == [4]
    assert held == curves_of(training(4))


def test_the_limits_hold(tmp_path, monkeypatch):
    save_mlflow_run(tmp_path / "mlruns/1/a", training(600), 1000)
    monkeypatch.setattr(limits, "MLFLOW_RUN_BYTES", 1000)
    with pytest.raises(logexport.SourceError, match="larger than the limit"):
        logexport.load(tmp_path / "mlruns")
    path = save_wandb_run(tmp_path / "wandb", training(4), 1000)
    *opening, first, second = wandb_records(training(4), 1000)
    second.history.item.add(key="train/text", value_json=json.dumps("x" * 200_000))
    path.write_bytes(b"".join(frame(r.SerializeToString() for r in (*opening, first, second))))
    monkeypatch.setattr(limits, "PIECE_BYTES", 100_000)
    [run] = logexport.load(path)
    assert (curves(run), "damaged" in run.notes[0]) == (curves_of(training(2)), True)


def mutated(data, draw):
    at = draw.randrange(len(data) + 1)
    odd = [b"", b"\0", b"\n", b" ", b"-", b"nan", b"1e999", b"9" * 5000, b"{", draw.randbytes(3)]
    return data[:at] + draw.choice(odd) + data[at + draw.choice([0, 1, 9, len(data)]) :]


def test_fuzzed_wandb_records_give_runs_or_errors(tmp_path):
    """The checksums are right, so that the damage reaches the messages."""
    path = save_wandb_run(tmp_path / "wandb", training(12), 1000)
    records = [record.SerializeToString() for record in wandb_records(training(12), 1000)]
    texts = ["null", "true", '"a"', "[]", "{}", "-1", "1e999", "NaN", "9" * 400, "[" * 999, ""]
    outcomes = set()
    for seed in range(ROUNDS):
        draw, own = random.Random(seed), list(records)
        at = draw.randrange(len(own))
        if seed % 3 == 0:
            own[at] = mutated(own[at], draw)
        record = wandb_records(training(12), 1000)[at]
        if seed % 3 == 1 and (items := [*record.history.item, *record.config.update]):
            draw.choice(items).value_json = draw.choice(texts)
            own[at] = record.SerializeToString()
        data = b"".join(frame(own))
        path.write_bytes(mutated(data, draw) if seed % 3 == 2 else data)
        outcomes |= {type(item).__name__ for item in logexport.scan(tmp_path)}
    assert outcomes == {"LoadedRun", "Failure"}


def test_fuzzed_mlflow_files_give_runs_or_errors(tmp_path):
    run = save_mlflow_run(tmp_path / "mlruns/1/a", training(12), 1000)
    files, outcomes = sorted(path for path in run.rglob("*") if path.is_file()), set()
    for seed in range(ROUNDS):
        draw = random.Random(seed)
        path = draw.choice(files)
        before = path.read_bytes()
        path.write_bytes(mutated(before, draw))
        outcomes |= {type(item).__name__ for item in logexport.scan(tmp_path)}
        path.write_bytes(before)
    assert outcomes == {"LoadedRun", "Failure"}


def save_trainings(path, *trainings):
    """Of one process, each with its records and its changed arguments."""
    messages = wandb_records([], 1000)[:1]
    for number, (records, arguments) in enumerate(trainings):
        _, config, *rows = wandb_records(records, 1000 + 100 * number)
        for key, value in arguments.items():
            config.config.update.add(key=key, value_json=json.dumps(value))
        messages += [config, *rows]
    path.write_bytes(b"".join(frame(message.SerializeToString() for message in messages)))
    return path


def losses_at(steps, seed=0):
    return [{"step": step, "epoch": step / 8, "loss": 1 / step + seed} for step in steps]


def summary_at(step, runtime):
    return {"step": step, "epoch": 1, "train_runtime": runtime, "total_flos": 1, "train_loss": 2}


@pytest.mark.parametrize(
    ("steps", "arguments", "count"),
    [
        ([8, 16, 24], {"logging_strategy": "epoch"}, 2),
        ([8], {"logging_steps": 8}, 2),
        ([6, 8], {"output_dir": "other"}, 2),
        ([6, 8], {"seed": 2}, 2),
        ([6, 8], {}, 1),
    ],
)
def test_a_later_first_step_is_not_enough_for_a_resume(tmp_path, steps, arguments, count):
    trainings = (losses_at([2, 4]), {}), (losses_at(steps, 1), arguments)
    assert len(logexport.load(save_trainings(tmp_path / "run-a.wandb", *trainings))) == count


def test_each_trial_has_its_own_arguments_also_after_one_that_logged_no_loss(tmp_path):
    trials = [
        ([summary_at(1, 3)], {"learning_rate": 0.1, "lora_r": 8}),
        ([*losses_at([2, 4], 1), summary_at(4, 5)], {"learning_rate": 0.2}),
        ([*losses_at([2, 4, 6], 2), summary_at(6, 7)], {"learning_rate": 0.3}),
    ]
    runs = logexport.load(save_trainings(tmp_path / "run-a.wandb", *trials))
    assert sorted(
        (r.facts["global_step"], r.params["learning_rate"], r.params.get("lora_r")) for r in runs
    ) == [*((1, 0.1, 8), (4, 0.2, None), (6, 0.3, None))]


@pytest.mark.parametrize("folder", FOLDERS)
def test_results_after_two_trainings_go_to_neither(tmp_path, folder):
    first, second = ([*losses_at([2, 4], seed), summary_at(4, 5 + seed)] for seed in (1, 2))
    scores = [{"step": 4, "test_loss": v, "test_samples_per_second": 9} for v in (0.5, 0.6)]
    if folder == "wandb":
        save_trainings(tmp_path / "run-a.wandb", (first, {}), (second + scores, {}))
    else:
        for at, (records, out) in enumerate([(first, "a"), (second, "b"), (scores, None)], 1):
            save_mlflow_run(tmp_path / f"mlruns/1/run{at}", records, 1000 * at, out)
    found = logexport.scan(tmp_path)
    runs = list(found)
    assert ["final/test_loss" in run.finals for run in runs] == [False, False]
    assert "which model each is of" in str([found.notes, *(run.notes for run in runs)])


def test_a_prediction_that_only_the_tracker_has_is_kept(tmp_path):
    records = [*losses_at([2, 4]), summary_at(4, 5)]
    predicted, evaluated = ({"step": 4, "test_loss": value} for value in (0.5, 0.6))
    save_wandb_run(tmp_path / "wandb", [*records, predicted, evaluated], 1000)
    save_state(tmp_path / "out", [*records, evaluated])
    [run] = logexport.load(tmp_path)
    assert (run.finals["final/test_loss"], run.finals["final/test_loss_2"]) == (0.6, 0.5)


def test_a_run_that_was_copied_on_windows_or_damaged_or_deleted(tmp_path):
    folder = save_mlflow_run(tmp_path / "mlruns/1/run", losses_at([2, 4]), 1000)
    [clean] = logexport.load(tmp_path)
    for name in ("params/output_dir", "metrics/loss"):
        (folder / f"{name}:Zone.Identifier").write_text("[ZoneTransfer]\nZoneId=3\n")
    assert logexport.load(tmp_path)[0].params == clean.params
    (folder / "metrics/loss").write_text("no number\n")
    with pytest.raises(logexport.SourceError, match="metrics/loss is damaged"):
        logexport.load(tmp_path)
    meta = folder / "meta.yaml"
    meta.write_text(meta.read_text().replace("active", "deleted"))
    with pytest.raises(logexport.SourceError, match="deleted in MLflow"):
        logexport.load(tmp_path)
