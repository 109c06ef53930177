"""The released code exports every sample. Today's must recognise each export, and double none."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest

import logexport
from support.commands import DATA, ROOT

FORMAT_1 = "df29d24"
EXPORT = """
import json, sys, logexport
assert logexport.__file__.startswith(sys.argv[1])
for source, tracker, options in json.load(sys.stdin):
    logexport.export(source, tracker, **options)
"""
# Trainings that the release did not find, and one that it put at wrong steps.
MAY_BE_CREATED = ("two-stages", "predict-job", "llamafactory-ppo")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    archive = subprocess.run(
        ["git", "archive", FORMAT_1, "exporters"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("the repository's history is not here")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")

    def export(jobs):
        env = os.environ | {"PYTHONPATH": str(folder / "exporters")}
        command = [sys.executable, "-c", EXPORT, folder]
        subprocess.run(command, input=json.dumps(jobs, default=str), text=True, env=env, check=True)

    return export


def own_destination(tracker, number):
    key = next(key for key in ("logdir", "experiment", "project") if key in tracker.options)
    return tracker.options | {key: f"{tracker.options[key]}-{number}"}


def assert_recognised(tracker, released, sources):
    jobs = [(s, tracker.name, own_destination(tracker, n)) for n, s in enumerate(sources)]
    released(jobs)
    for source, name, options in jobs:
        results = logexport.export(source, name, verify=True, **options).runs
        is_new = [result.status == "created" for result in results]
        assert [r.error for r in results if r.error and str(source) not in r.error] == []
        assert sum(is_new) == any(case in str(source) for case in MAY_BE_CREATED), source
        again = logexport.export(source, name, **options).runs
        assert {result.status for result in again} <= {"unchanged", "failed"}, source


def own_samples():
    with_states = {p.relative_to(DATA).parts[:2] for p in DATA.rglob("trainer_state.json")}
    folders = sorted(DATA.joinpath(*parts) for parts in with_states)
    return [
        folder
        for folder in folders
        if "other-file-names" not in str(folder) and "launches" not in folder.parts
    ]


def test_the_projects_samples_in_tensorboard(tensorboard, released):
    assert_recognised(tensorboard, released, own_samples())


@pytest.mark.released
def test_every_sample_in_every_destination(tracker, released, samples):
    others = [*samples.glob("grpo/*"), *(p for p in samples.glob("public/*") if p.is_dir())]
    lines = [*samples.glob("public/*/*.jsonl"), *DATA.glob("cases/[lrs]*/[mv]*/*.jsonl")]
    assert_recognised(tracker, released, own_samples() + sorted(others + lines))


@pytest.mark.parametrize("case", ["lines-only-metrics/sft", "swift-finished/v0-20260101-100000"])
def test_of_two_exports_of_one_training_the_longer_is_taken(tensorboard, released, case, tmp_path):
    out = DATA / "cases" / case
    [state], [lines] = out.rglob("trainer_state.json"), out.glob("*.jsonl")
    (copy := tmp_path / out.name).mkdir()
    first_line = json.loads(lines.read_text().splitlines()[0]) | {"extra": 1}
    (copy / lines.name).write_text(json.dumps(first_line))
    released([(source, "tensorboard", tensorboard.options) for source in (copy, state)])
    shorter, longer = (run.name for run in tensorboard.runs())
    (copy / lines.name).write_text(
        "\n".join([json.dumps(first_line), *lines.read_text().splitlines()[1:]])
    )
    (copy / state.name).write_bytes(state.read_bytes())
    [result] = tensorboard.export(copy, verify=True)
    assert (result.name, result.status) == (longer, "extended")
    assert f"also there as '{shorter}' at " in " ".join(result.notes)


def test_events_alone_find_the_export_of_their_state(tensorboard, released):
    out = DATA / "traces/best-checkpoint-only/in/out"
    released([(out, "tensorboard", tensorboard.options)])
    assert [run.status for run in tensorboard.export(out / "runs", verify=True)] == ["extended"]
    assert [run.status for run in tensorboard.export(out, verify=True)] == ["extended"]
    assert len(tensorboard.runs()) == 1


def test_a_finished_export_is_not_taken_by_a_longer_training(tensorboard, released):
    released([(DATA / "traces/two-epochs/in/out", "tensorboard", tensorboard.options)])
    assert tensorboard.export(DATA / "traces/four-epochs/in/out")[0].status == "created"


@pytest.mark.parametrize(("case", "copies"), [("ray-trial", 2), ("checkpoint-copy", 1)])
def test_exports_of_nested_copies_are_named(tensorboard, released, case, copies):
    released([(DATA / "cases" / case, "tensorboard", tensorboard.options)])
    [result] = tensorboard.export(DATA / "cases" / case)
    assert sum("can be deleted" in note for note in result.notes) == copies


def test_a_table_with_names_for_keys_is_recognised(tensorboard, released, tmp_path):
    (path := tmp_path / "a.csv").write_text("step,train/loss,eval/loss\n1,4,\n2,3,5\n")
    released([(path, "tensorboard", tensorboard.options)])
    path.write_text(path.read_text() + "3,2,\n")
    assert tensorboard.export(path, verify=True)[0].status == "extended"
    assert [run.curves for run in tensorboard.runs()] == [
        {"train/loss": [(1, 4), (2, 3), (3, 2)], "eval/loss": [(2, 5)]}
    ]
