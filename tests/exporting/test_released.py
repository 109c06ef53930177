"""The released code exports every sample. Today's must recognise each export, and double none."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from functools import partial

import pytest

import logexport
from support.commands import DATA, ROOT

RELEASES = {"0.1.0": "df29d24", "0.2.0": "45954ea"}
EXPORT = """
import json, sys, logexport
assert logexport.__file__.startswith(sys.argv[1])
for source, tracker, options in json.load(sys.stdin):
    logexport.export(source, tracker, **options)
"""
# By release and sample: how many trainings it did not find, spliced, or put at wrong steps.
MISSED = {
    "0.1.0": {"two-stages": 1, "predict-job": 1, "llamafactory-ppo": 1, "three-folds": 2}
    | {"auto-batch-size": 1, "two-running-branches": 2},
    "0.2.0": {"two-running-branches": 3, "events-restart-at-first-step": 1}
    | {"wandb": 2}
    | dict.fromkeys(["baseline-evaluation", "cloudwatch-csv", "default-interval"], 1)
    | dict.fromkeys(["log-inside-json", "printed-history", "resume-wrong-epoch"], 1)
    | dict.fromkeys(["sagemaker-bars-after-lines", "setfit-lines", "streaming-epochs"], 1)
    | dict.fromkeys(["two-nodes-interleaved", "wandb-log-killed"], 1)
    | dict.fromkeys(["widget-bar-one-evaluation", "widget-eval-bar"], 1),
}


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """For each release, a function that makes it export some jobs."""

    def export(folder, jobs):
        env = os.environ | {"PYTHONPATH": str(folder / "exporters")}
        command = [sys.executable, "-c", EXPORT, folder]
        subprocess.run(command, input=json.dumps(jobs, default=str), text=True, env=env, check=True)

    exports = {}
    for version, commit in RELEASES.items():
        command = ["git", "archive", commit, "exporters"]
        if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
            pytest.skip("the repository's history is not here")
        folder = tmp_path_factory.mktemp("released")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        exports[version] = partial(export, folder)
    return exports


@pytest.fixture
def released(releases):
    return releases["0.1.0"]


def own_destination(tracker, number):
    key = next(key for key in ("logdir", "experiment", "project") if key in tracker.options)
    return tracker.options | {key: f"{tracker.options[key]}-{number}"}


def assert_recognised(tracker, releases, version, sources):
    jobs = [(s, tracker.name, own_destination(tracker, n)) for n, s in enumerate(sources)]
    releases[version](jobs)
    created, expected = {}, {}
    for source, name, options in jobs:
        results = logexport.export(source, name, verify=True, **options).runs
        assert [r.error for r in results if r.error and str(source) not in r.error] == []
        created[source] = sum(result.status == "created" for result in results)
        expected[source] = sum(MISSED[version].get(part, 0) for part in source.parts)
        # Its export has another plan. Only one that is read back whole shows its runtimes to agree.
        expected[source] -= source.name == "widget-eval-bar" and "offline" in options
        again = logexport.export(source, name, **options).runs
        assert {result.status for result in again} <= {"unchanged", "failed"}, source
    assert created == expected


def samples_in(top, version):
    """Release 0.1.0 read only states, and JSON Lines."""
    files = top.rglob("trainer_state.json" if version == "0.1.0" else "*/*")
    folders = {top.joinpath(*path.relative_to(top).parts[:2]) for path in files}
    skipped = ("format-1", "format-2", *["other-file-names"] * (version == "0.1.0"))
    return sorted(path for path in folders if path.is_dir() and set(path.parts).isdisjoint(skipped))


@pytest.mark.parametrize("version", RELEASES)
def test_the_projects_samples_in_tensorboard(tensorboard, releases, version):
    assert_recognised(tensorboard, releases, version, samples_in(DATA, version))


@pytest.mark.released
@pytest.mark.parametrize("version", RELEASES)
def test_every_sample_in_every_destination(tracker, releases, version, samples):
    others = [*samples.glob("grpo/*"), *(p for p in samples.glob("public/*") if p.is_dir())]
    lines = [*samples.glob("public/*/*.jsonl"), *DATA.glob("cases/[lrs]*/[mv]*/*.jsonl")]
    assert_recognised(
        tracker, releases, version, samples_in(DATA, version) + sorted(others + lines)
    )


def test_two_trainings_that_were_spliced_each_get_a_whole_run(tensorboard, releases, tmp_path):
    first = shutil.copytree(DATA / "traces/killed-early/in/out", tmp_path / "out")
    releases["0.2.0"]([(first, "tensorboard", tensorboard.options)])
    *_, second = sorted((DATA / "traces/preempted-then-resumed/in/out").rglob("*tfevents*"))
    shutil.copytree(second.parent, first / "runs" / second.parent.name)
    releases["0.2.0"]([(first / "runs" / second.parent.name, "tensorboard", tensorboard.options)])
    [spliced] = tensorboard.runs()
    runs = logexport.load(first)
    for status in ("created", "unchanged"):
        assert [run.status for run in tensorboard.export(first)] == [status] * 2
    losses = [dict(run.curves["train/loss"]) for run in tensorboard.runs()]
    for run in runs:
        assert dict(zip(*run.series["train/loss"], strict=True)) in losses
    assert spliced in tensorboard.runs()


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
