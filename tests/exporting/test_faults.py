"""No fault exits 0 with data missing, and the next plain export completes without duplicates.

LOGEXPORT_KILLS sets how often each destination's export is killed.
"""

import os
import random
import re
import signal
import subprocess
import time
import uuid
from collections import Counter
from functools import partial
from pathlib import Path

import psutil
import pytest

from logexport.backends.mlflow.client import ClientStore
from logexport.backends.tensorboard.exporter import TensorBoardExporter
from logexport.errors import ExportError
from logexport.testing.logs import curves_of, save_state, summary, training
from logexport.testing.tracker import FINALS
from support.commands import COMMAND, limit
from support.commands import logexport as command
from support.loopback import eventually
from support.mlflows import IS_MLFLOW_2, MlflowTracker
from support.proxy import FaultyProxy

KILLS = int(os.environ.get("LOGEXPORT_KILLS", "3"))
STEPS = 1200  # two batches for MLflow
RUNS = 3


@pytest.fixture
def outputs(tmp_path):
    for seed in range(RUNS):
        save_state(tmp_path / f"outputs/run{seed}", training(STEPS, seed) + summary(STEPS))
        save_state(tmp_path / f"outputs/run{seed}/checkpoint-600", training(600, seed))
    return tmp_path / "outputs"


@pytest.fixture
def scratch(tmp_path_factory):
    """The environment of the exports under test, by which their processes and files are known."""
    return {"TMPDIR": str(tmp_path_factory.mktemp("t")), "LOGEXPORT_TIMEOUT": "20"}


def processes_of(scratch):
    found = psutil.process_iter(["environ"])
    return [
        p
        for p in found
        if (p.info["environ"] or {}).get("TMPDIR", "").startswith(scratch["TMPDIR"])
    ]


def assert_nothing_is_left(scratch):
    assert (processes_of(scratch), os.listdir(scratch["TMPDIR"])) == ([], [])


def assert_complete(tracker):
    held = tracker.runs()
    assert [(run.name, run.finals) for run in held] == [(f"run{n}", FINALS) for n in range(RUNS)]
    for n, run in enumerate(held):
        assert run.curves == curves_of(training(STEPS, n))


def start(tracker, outputs, scratch, *options):
    arguments = [*COMMAND, *tracker.arguments(outputs), *options]
    return subprocess.Popen(
        arguments, env=os.environ | scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def kill_at_random(tracker, outputs, scratch, moments, *options):
    with start(tracker, outputs, scratch, *options) as process:
        time.sleep(moments())
        process.kill()
    return process.returncode != 0


def seconds_of(tracker, outputs, scratch, *options):
    began = time.monotonic()
    assert command(*tracker.arguments(outputs), *options, env=scratch).returncode == 0
    return time.monotonic() - began


@pytest.fixture
def slow_wandb(standin, scratch):
    """Otherwise start-up takes nearly all the time, and few kills meet an upload."""
    with FaultyProxy(standin.url, delay=0.03) as proxy:
        scratch["WANDB_BASE_URL"] = proxy.url
        yield


@pytest.mark.usefixtures("slow_wandb")
@pytest.mark.many_exports
def test_killed_at_any_moment(tracker, outputs, scratch):
    draw, tally = random.Random(0), Counter()
    busy = seconds_of(tracker, outputs, scratch)
    idle = min(seconds_of(tracker, outputs, scratch), busy) * 0.7  # mostly start-up
    while tally["kills"] < KILLS:
        task = ["create", "extend", "replace"][tally["kills"] % 3]
        for run in tracker.runs() if task != "replace" else ():
            tracker.delete(run.name)
        if task == "extend":
            tracker.export(list(outputs.glob("*/checkpoint-600")))
        options = ["--replace"] if task == "replace" else []
        was_killed = kill_at_random(
            tracker, outputs, scratch, partial(draw.uniform, idle, busy), *options
        )
        results = tracker.export(outputs, verify=True)
        assert [run.error for run in results] == [None] * RUNS
        assert_complete(tracker)
        if was_killed:
            tally.update(["kills", *(f"{task}: {run.status}" for run in results)])
        else:
            busy, idle = busy * 0.97, idle * 0.97
    eventually(lambda: not processes_of(scratch))
    print(sorted(tally.items()))


def test_killed_while_a_database_is_created(outputs, scratch, tmp_path):
    draw = random.Random(0)
    for _ in range(max(1, KILLS // 5)):
        (folder := tmp_path / uuid.uuid4().hex).mkdir()
        tracker = MlflowTracker(f"sqlite:///{folder}/mlflow.db", "x")

        def during_creation():
            known = set(Path(scratch["TMPDIR"]).glob("*/*.db"))
            eventually(lambda: set(Path(scratch["TMPDIR"]).glob("*/*.db")) - known)
            return draw.uniform(0, 0.5)

        assert kill_at_random(tracker, outputs, scratch, during_creation)
        tracker.export(outputs)
        assert_complete(tracker)
        assert os.listdir(folder) == ["mlflow.db"]


def test_two_exports_at_once(tracker, outputs, scratch):
    with start(tracker, outputs, scratch) as one, start(tracker, outputs, scratch) as other:
        said = one.communicate()[0] + other.communicate()[0]
    assert (one.returncode, other.returncode) == (0, 0)
    assert b"3 runs: 3 created" in said
    assert b"3 runs: 3 unchanged" in said
    assert_complete(tracker)
    assert_nothing_is_left(scratch)


@pytest.mark.parametrize(
    "destination", ["tensorboard", "mlflow_sqlite", "wandb_online", "wandb_offline"]
)
def test_a_full_disk(destination, request, outputs, scratch, tmp_path):
    """A cap on the size of files fails a write part way, as a full disk does."""
    others = set(tmp_path.parent.glob("destination*"))
    tracker = request.getfixturevalue(destination)
    done = command(
        *tracker.arguments(outputs), env=scratch, preexec_fn=limit("RLIMIT_FSIZE", 20_000)
    )
    assert (done.returncode, "3 failed" in done.stdout) == (1, True)
    assert "File too large" in done.stderr or "disk" in done.stderr
    own = set(tmp_path.parent.glob("destination*")) - others
    assert [path for folder in own for path in folder.rglob("*.partial")] == []
    assert_nothing_is_left(scratch)
    tracker.export(outputs)
    assert_complete(tracker)


@pytest.fixture(params=["mlflow_server", "wandb_online"])
def proxied(request, scratch):
    """A tracker, the same one behind a proxy, the proxy, and the path that takes the points."""
    tracker = request.getfixturevalue(request.param)
    is_mlflow = tracker.name == "mlflow"
    with FaultyProxy(tracker.uri if is_mlflow else tracker.standin.url) as proxy:
        scratch["WANDB_BASE_URL"] = proxy.url
        behind = MlflowTracker(proxy.url, tracker.options["experiment"]) if is_mlflow else tracker
        yield tracker, behind, proxy, "log-batch" if is_mlflow else "file_stream"


@pytest.mark.parametrize("fault", [401, 429, 500, "hang", "down", "swallow"])
def test_a_server_that_fails_part_way(proxied, outputs, scratch, fault):
    tracker, behind, proxy, path = proxied
    proxy.fail(fault, on=path, after=4)
    # A server that answers other requests is given many times the timeout.
    is_waited_out = fault == 429 or (fault, tracker.name) == ("hang", "wandb")
    timeout = {"LOGEXPORT_TIMEOUT": "0.6" if is_waited_out else "2"}
    done = command(*behind.arguments(outputs), env=scratch | timeout)
    assert (done.returncode, "error:" in done.stderr, proxy.struck > 0) == (1, True, True)
    assert_nothing_is_left(scratch)
    tracker.export(outputs)
    assert_complete(tracker)


@pytest.mark.parametrize(
    ("fault", "cause"), [(401, "login"), ("hang", "answer"), ("down", "reach|answer")]
)
def test_a_dead_server_is_reported_once_for_all_runs(proxied, outputs, scratch, fault, cause):
    _, behind, proxy, _ = proxied
    proxy.fail(fault)
    done = command(*behind.arguments(outputs), env=scratch | {"LOGEXPORT_TIMEOUT": "2"})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert re.search(cause, done.stderr)
    assert_nothing_is_left(scratch)


@pytest.mark.parametrize("fault", [429, "lose_answer"])
def test_a_passing_fault_is_ridden_out(proxied, outputs, scratch, fault):
    tracker, behind, proxy, path = proxied
    proxy.fail(
        fault, on="runs/create" if (fault, path) == ("lose_answer", "log-batch") else path, times=2
    )
    assert (command(*behind.arguments(outputs), env=scratch).returncode, proxy.struck) == (0, 2)
    assert_complete(tracker)


def test_ctrl_c(proxied, outputs, scratch):
    tracker, behind, proxy, path = proxied
    proxy.fail(429, on=path, after=4)
    with start(behind, outputs, scratch) as process:
        eventually(lambda: proxy.struck)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[0]
    assert (process.returncode, b"Traceback" in said) == (130, False)
    assert_nothing_is_left(scratch)
    tracker.export(outputs)
    assert_complete(tracker)


def test_requests_for_several_runs_overlap(proxied, outputs, scratch):
    _, behind, proxy, _ = proxied
    proxy.delay = 0.05
    assert command(*behind.arguments(outputs), env=scratch).returncode == 0
    assert proxy.most_in_flight >= RUNS


@pytest.mark.parametrize("steps", [STEPS + 12, 6], ids=["longer", "shorter"])
def test_a_half_finished_export_of_a_run_that_has_changed(
    mlflow_server, tmp_path, steps, monkeypatch
):
    monkeypatch.setenv("LOGEXPORT_TIMEOUT", "2")
    with FaultyProxy(mlflow_server.uri) as proxy:
        proxy.fail(400, on="log-batch", after=2)
        behind = MlflowTracker(proxy.url, mlflow_server.options["experiment"])
        assert behind.export(save_state(tmp_path / "sft", training(STEPS)))[0].status == "failed"
    [result] = mlflow_server.export(save_state(tmp_path / "sft", training(steps)), verify=True)
    assert result.status == ("extended" if steps > STEPS else "unchanged")
    mlflow_server.export(save_state(tmp_path / "sft", training(STEPS + 12)))
    assert [run.curves for run in mlflow_server.runs()] == [curves_of(training(STEPS + 12))]


def test_a_replace_that_stopped_before_removing_is_finished(tensorboard, outputs, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    tensorboard.export(outputs)
    with monkeypatch.context() as patch:
        patch.setattr(TensorBoardExporter, "remove", interrupt)
        with pytest.raises(KeyboardInterrupt):
            tensorboard.export(outputs, replace=True)
    tensorboard.export(outputs)
    assert_complete(tensorboard)


def test_a_wandb_upload_that_stopped_among_its_rows_is_continued(wandb_online, outputs):
    wandb_online.export(outputs)
    run = wandb_online.raw_run("run0")
    run.lines, run.summary, run.state = run.lines[:100], "{}", "crashed"
    assert wandb_online.export(outputs)[0].status == "extended"
    assert_complete(wandb_online)
    assert all(row["_step"] == row["train/global_step"] for row in wandb_online.rows("run0"))


@pytest.mark.skipif(IS_MLFLOW_2, reason="its server can refuse a long batch that it has in part")
@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("task", ["create", "extend"])
def test_a_batch_that_a_killed_export_had_sent_may_arrive_late(
    mlflow_server, outputs, monkeypatch, task, arrives
):
    """MLflow keeps a point once only if it has the same time again."""
    if task == "extend":
        mlflow_server.export(outputs / "run0/checkpoint-600")
    sent, log_points = [], ClientStore.log_points

    def die(store, run_id, curves):
        sent.extend([run_id, curves])
        if arrives:
            log_points(store, run_id, curves[:1])
        raise ExportError("killed")

    def after_the_late_batch(store, run_id, curves):
        log_points(store, *sent)
        log_points(store, run_id, curves)

    with monkeypatch.context() as patch:
        patch.setattr(ClientStore, "log_points", die)
        assert mlflow_server.export(outputs / "run0")[0].error == "killed"
    with monkeypatch.context() as patch:
        patch.setattr(ClientStore, "log_points", after_the_late_batch)
        [result] = mlflow_server.export(outputs / "run0", verify=True)
    assert (result.error, result.status) == (None, "extended")
