"""Run files against the SDK's, and what is particular to W&B."""

import json
import math
import socket
import subprocess
import sys

import pytest
import wandb
from hypothesis import given
from hypothesis import strategies as st
from wandb.proto.wandb_internal_pb2 import Record

from logexport.backends.wandb.run_file import _filling_blocks as filling_blocks
from logexport.testing.logs import curves_of, save_state, summary, training
from logexport.wandb_framing import BLOCK, frame, unframe
from support.commands import DATA, ROOT
from support.commands import logexport as command
from support.wandbs import IS_WANDB_0_28, X_AXIS, read_history, read_records


def wandb_command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "wandb", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def untimed(rows):
    return [
        repr(sorted((k, float(v)) for k, v in row.items() if k not in ("_timestamp", "_runtime")))
        for row in rows
    ]


def test_the_history_equals_the_sdks(wandb_offline, tmp_path):
    values = [0.1, math.nan, math.inf, -math.inf, 5e-324, 1.7976931348623157e308, 2**53, -1 / 3]
    logged = {
        step * 70: {"é.b" * 50: value, "loss": step} for step, value in enumerate(values * 30)
    }
    wandb_offline.export([{**row, "step": step} for step, row in logged.items()])
    settings = wandb.Settings(console="off", x_disable_meta=True, x_disable_machine_info=True)
    with wandb.init(mode="offline", dir=tmp_path, settings=settings) as run:
        for step, row in logged.items():
            run.log(
                {**{f"train/{key}": value for key, value in row.items()}, X_AXIS: step}, step=step
            )
    [theirs], [(_, ours)] = tmp_path.glob("wandb/offline-*/*.wandb"), wandb_offline.files()
    assert untimed(read_history(ours)) == untimed(read_history(theirs))
    if IS_WANDB_0_28:  # it has no command that prints a file's rows
        return
    shown = [
        json.loads(wandb_command("leet", "history", path, "--keys=train/*", "--limit=999"))
        for path in (ours, theirs)
    ]
    assert untimed(shown[0]["rows"]) == untimed(shown[1]["rows"]) == untimed(read_history(ours))


@given(st.lists(st.integers(32_735, 32_765) | st.integers(1, 70_000), max_size=4))
def test_records_survive_every_block_boundary(tmp_path_factory, sizes):
    records = [Record(uuid="x" * size) for size in sizes]
    path = tmp_path_factory.getbasetemp() / "framed.wandb"
    path.write_bytes(b"".join(frame(record.SerializeToString() for record in records)))
    with open(path, "rb") as file:
        assert list(read_records(path)) == list(map(Record.FromString, unframe(file))) == records


def test_an_opening_of_any_length_fills_its_blocks(tmp_path):
    for size in [*range(BLOCK - 160, BLOCK + 10), *range(16_350, 16_380), 1]:
        opening = filling_blocks([Record(uuid="x" * size).SerializeToString()])
        following = frame([Record(uuid="next").SerializeToString()], len(opening))
        (path := tmp_path / "framed.wandb").write_bytes(opening + b"".join(following))
        assert len(opening) % BLOCK == 0
        assert [record.uuid for record in read_records(path)] == ["x" * size, "next"]


def test_a_long_offline_run_that_grows_equals_a_single_export(wandb_online, wandb_offline):
    """Most of its rows are copied unread. Values that come late still join their rows."""
    wandb_offline.options["project"] = wandb_online.project
    records = []
    for last in (900, 1500, 1501, 4000, 4020, 4500):
        first = records[-1]["step"] + 1 if records else 1
        records += [{"step": first - 1, "eval_loss": 1 / first}] * (first > 1)
        records += [{"step": step, "loss": 1 / step} for step in range(first, last + 1)]
        assert wandb_offline.export(records, params={f"p{last}": "x" * last})[0].error is None
    for step in (4400, 2000, 7):
        records.insert(step, {"step": records[step - 1]["step"], f"late_{step}": 1.0})
        assert wandb_offline.export(records, verify=True)[0].status == "extended"
    assert [row["_step"] for row in wandb_offline.rows("run")] == list(range(1, 4501))
    wandb_command("sync", wandb_offline.folder)
    grown = wandb_offline.runs()
    wandb_offline.delete("run")
    wandb_offline.export(records)
    assert wandb_online.runs() == grown
    assert [run.curves for run in grown] == [run.curves for run in wandb_offline.runs()]
    wandb_online.standin.catch_up()
    assert wandb_online.export(records, verify=True)[0].status == "unchanged"


def test_offline_then_a_plain_sync_then_online(wandb_online, wandb_offline, tmp_path):
    wandb_offline.options["project"] = wandb_online.project
    out = save_state(tmp_path / "sft", training(6))
    wandb_offline.export(out)
    wandb_command("sync", wandb_offline.folder)
    assert wandb_online.runs() == wandb_offline.runs()
    assert wandb_offline.export(out)[0].status == "unchanged"
    save_state(out, training(12))
    for options in ({}, {"replace": True}, {"dry_run": True}):
        assert "run the command online" in wandb_offline.export(out, **options)[0].error
    wandb_online.standin.catch_up()
    assert wandb_online.export(out)[0].status == "extended"
    assert [run.curves for run in wandb_online.runs()] == [curves_of(training(12))]


def test_grpo_samples_offline_then_a_plain_sync(wandb_online, wandb_offline, samples):
    wandb_offline.options["project"] = wandb_online.project
    wandb_offline.export(sorted((samples / "grpo").iterdir()))
    wandb_command("sync", wandb_offline.folder)
    synced = wandb_online.runs()
    assert [sum(map(len, run.curves.values())) for run in synced] == [
        719,
        500,
        11_000,
        6_000,
        1_840,
    ]
    assert [run.curves for run in synced] == [run.curves for run in wandb_offline.runs()]


def test_a_sync_never_writes_into_another_exports_run(wandb_online, wandb_offline, tmp_path):
    """It would append every row again. The next online export makes the two runs one."""
    wandb_offline.options["project"] = wandb_online.project
    out = save_state(tmp_path / "sft", training(12))
    wandb_online.export(out)
    wandb_offline.export(out)
    wandb_command("sync", wandb_offline.folder)
    assert [run.curves for run in wandb_online.runs()] == [curves_of(training(12))] * 2
    wandb_online.standin.catch_up()
    assert "is now in it" in wandb_online.export(out)[0].notes[-1]
    assert [run.curves for run in wandb_online.runs()] == [curves_of(training(12))]


def test_only_a_late_value_has_another_step_than_its_own(wandb_online, wandb_offline):
    records = [
        {"step": 1, "loss": 1},
        {"step": 1, "eval_loss": 2},
        *({"step": n, "loss": n} for n in (2, 3, 9)),
    ]
    for tracker in (wandb_online, wandb_offline):
        tracker.export(records[:1])
        tracker.export(records)
    assert [(r["_step"], r[X_AXIS]) for r in wandb_online.rows("run")] == [
        (1, 1),
        (2, 2),
        (3, 3),
        (4, 1),
        (9, 9),
    ]
    assert [(r["_step"], r[X_AXIS]) for r in wandb_offline.rows("run")] == [
        (1, 1),
        (2, 2),
        (3, 3),
        (9, 9),
    ]


def test_the_run_has_its_axis_summary_and_nothing_of_this_machine(wandb_online, tmp_path):
    state = {"log_history": training(6), "max_steps": 12, "global_step": 6}
    wandb_online.export(state, group="sweep", tags=["a", "b=1"])
    run = wandb_online.raw_run("run")
    assert run.state == "killed"
    run.meta["tags"].append("by hand")
    wandb_online.export(
        {**state, "log_history": training(12) + summary(12), "global_step": 12}, tags=["b=2"]
    )
    assert (run.state, run.meta["groupName"], sorted(run.meta["tags"])) == (
        "finished",
        "sweep",
        ["a", "b=2", "by hand"],
    )
    held = wandb_online.summary("run")
    assert (held["train/loss"], held["global_step"]) == (training(12)[-2]["loss"], 12)
    axis, everything = run.config["_wandb"]["value"]["m"]
    assert (axis["1"], everything["2"], everything["5"]) == (X_AXIS, "*", 1)
    assert not any(run.meta.get(key) for key in ("host", "commit", "repo"))
    for trace in (str(ROOT), str(tmp_path.parent), sys.prefix, f'"{socket.gethostname()}"'):
        assert trace.encode() not in wandb_online.stored_bytes()


def test_a_run_that_gets_a_replaced_runs_id_is_not_removed(wandb_online):
    for replace in (False, True):
        wandb_online.export(training(6), run_name="a", replace=replace)
    wandb_online.standin.deleted.clear()
    wandb_online.export(training(2) + training(6, seed=1, after=2), run_name="b")
    wandb_online.export(training(6), run_name="a")
    assert [run.name for run in wandb_online.runs()] == ["a", "b"]


def test_without_a_login(tmp_path):
    env = {"WANDB_API_KEY": "", "NETRC": str(tmp_path / "none")}
    done = command("wandb", DATA / "live/out", env=env)
    assert (done.returncode, "wandb login" in done.stderr) == (1, True)
    done = command("wandb", DATA / "live/out", "--dry-run", "--json", env=env)
    [run] = json.loads(done.stdout)["runs"]
    assert (done.returncode, run["status"], run["points"]) == (0, "planned", 109)


def test_wandb_mode_offline(tmp_path):
    done = command(
        "wandb", DATA / "live/out", env={"WANDB_MODE": "offline", "WANDB_DIR": str(tmp_path)}
    )
    assert f"wandb sync {tmp_path}/wandb" in done.stdout
    assert len(list(tmp_path.glob("wandb/offline-run-*/*.wandb"))) == 1


@pytest.mark.parametrize("project", ["a/b", "x" * 129])
def test_an_illegal_project_is_a_wrong_call(project):
    assert command("wandb", DATA / "live/out", f"--project={project}").returncode == 2
