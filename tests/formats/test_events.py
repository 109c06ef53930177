"""Event files, against tensorboard's own reader and writer."""

import io
import json
import random
import shutil
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.summary.writer.record_writer import RecordWriter

import logexport
from logexport import tfrecord
from logexport.formats import event_records
from logexport.model import prefixed
from logexport.testing.logs import LAUNCH, save_events, save_state, summary, training
from support.commands import DATA, limit
from support.commands import logexport as command
from support.tensorboards import events_in

[REAL] = (DATA / "traces/best-checkpoint-only").rglob("*tfevents*")
NAME = "events.out.tfevents.1700000000.host.1.0"


def written(events):
    file = io.BytesIO()
    for event in events:
        RecordWriter(file).write(event.SerializeToString())
    return file.getvalue()


def as_the_callback_writes(records):
    return written(
        Event(
            wall_time=LAUNCH,
            step=record["step"],
            summary={"value": [{"tag": prefixed(key), "simple_value": value}]},
        )
        for record in records
        for key, value in record.items()
        if key != "step"
    )


def read(tmp_path, data):
    (tmp_path / NAME).write_bytes(data)
    [run] = logexport.load(tmp_path / NAME)
    return run


def points(run):
    return {(name, *point) for name, s in run.series.items() for point in zip(*s, strict=True)}


KEYS = st.lists(st.sampled_from(["a", "b.*", "eval_a", "test_é", "x" * 200]), unique=True)


@given(
    st.lists(KEYS, min_size=1, max_size=3), st.integers(0, 2**40), st.integers(20, 3000), st.data()
)
def test_the_patterns_give_what_protobuf_does(shapes, first, block, data):
    draw = random.Random(data.draw(st.integers()))
    records = [
        {key: draw.random() for key in [*draw.choice(shapes), "loss", "epoch"]} | {"step": step}
        for step in range(first, first + 3000, 100)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(event_records, "_BLOCK", block)
        chunks = event_records.EventReader().records(io.BytesIO(as_the_callback_writes(records)))
        found = {(r["step"], k): v for chunk in chunks for r in chunk for k, v in r.items()}
    expected = {(r["step"], k): array("f", [r[k]])[0] for r in records for k in r.keys() - {"step"}}
    assert {at: v for at, v in found.items() if at[1] not in ("step", "\0date")} == expected


@pytest.mark.parametrize("length", range(5000, 16000, 777))
def test_a_cut_off_file_gives_what_it_holds(tmp_path, length):
    run = read(tmp_path, REAL.read_bytes()[:length])
    held = {
        (value.tag, event.step, value.simple_value)
        for event in events_in(tmp_path / NAME)
        for value in event.summary.value
        if value.HasField("simple_value") and event.step < 85
    }
    assert points(run) == held


def test_a_damaged_file_never_gives_a_wrong_point(tmp_path):
    draw, whole = random.Random(0), points(read(tmp_path, REAL.read_bytes()))
    for _ in range(150):
        data = bytearray(REAL.read_bytes())
        data[draw.randrange(5000, 16000)] ^= 1 << draw.randrange(8)
        run = read(tmp_path, data)
        assert points(run) < whole
        assert "damaged" in run.notes[0]


def test_what_trails_a_record_stays_in_it(tmp_path):
    def trailed(record, seconds):
        speed = {"train_runtime": seconds, "train_tokens_per_second": 8 / seconds}
        return {**record, "epoch": 1, "num_input_tokens_seen": 8, **speed, "step": 2}

    ending = {"train_runtime": 16, "total_flos": 1, "train_loss": 0.5, "epoch": 1, "step": 2}
    evaluations = [
        {f"eval_{n}_loss": 1, "eval_reward": len(n), f"eval_{n}_runtime": 1} for n in ("a", "bb")
    ]
    records = [
        trailed({"loss": 1}, 1),
        trailed(evaluations[0], 2),
        trailed(evaluations[1], 4),
        ending,
    ]
    [expected] = logexport.load(records)
    run = read(tmp_path, as_the_callback_writes(records))
    assert (run.series, run.finals) == (expected.series, expected.finals)


def test_numbers_that_are_written_as_tensors(tmp_path):
    values = [("train/loss", 0.5), ("train/epoch", 1)]
    events = [Event(wall_time=LAUNCH, step=3, summary=scalar_pb(*value)) for value in values]
    assert points(read(tmp_path, written(events))) == {
        ("train/loss", 3, 0.5),
        ("train/epoch", 3, 1),
    }


def test_the_arguments_are_params_without_the_callbacks_placeholders(tmp_path):
    run = read(tmp_path, REAL.read_bytes())
    assert (run.params["learning_rate"], run.params["hidden_size"]) == (0.01, 16)
    assert "hub_token" not in run.params


def test_a_token_in_the_arguments_is_redacted(tmp_path):
    [run] = logexport.load(save_events(tmp_path, training(4), hub_token="plain"))
    assert run.params["hub_token"] == "<redacted>"


def test_a_folder_of_attempts_has_a_run_for_each_training(tmp_path):
    launches = [
        (training(10), 1),
        (training(12, seed=1), 2),
        (training(18, seed=2, after=6), 1),
        ([], 3),
    ]
    (logs := tmp_path / "logs").mkdir()
    for number, (records, seed) in enumerate(launches):
        began = LAUNCH + 100 * number
        shutil.move(save_events(tmp_path / "x", records, began, seed=seed, save_steps=6), logs)
    runs = logexport.load(logs)
    assert [(run.name[:5], run.series["train/loss"].steps[-1]) for run in runs] == [
        ("logs", 18),
        ("run-2", 12),
    ]
    assert runs[0].series["train/loss"].steps[0] == 2


def test_events_outside_the_output_folder_join_their_run(tmp_path):
    save_state(tmp_path / "results/checkpoint-6", training(6), max_steps=12)
    (tmp_path / "logs").mkdir()
    shutil.move(save_events(tmp_path / "x", training(12) + summary(12)), tmp_path / "logs")
    [run] = logexport.load(tmp_path)
    assert (run.name, run.training, run.points) == ("results", "finished", 14)


def test_other_programs_files_and_exports_are_no_runs(tmp_path):
    save_state(tmp_path / "sft", training(6))
    (tmp_path / "lightning").mkdir()
    (tmp_path / "lightning" / NAME).write_bytes(as_the_callback_writes([{"loss": 1, "step": 1}]))
    (tmp_path / "lightning" / f"{NAME}.uploaded").touch()
    for status in ("created", "unchanged"):
        report = logexport.export(tmp_path, "tensorboard", logdir=tmp_path / "tb_logs")
        assert [(run.name, run.status) for run in report.runs] == [("sft", status)]
    with pytest.raises(logexport.SourceError, match="neither the arguments nor the losses"):
        logexport.load(tmp_path / "lightning" / NAME)


def test_a_launch_that_logged_nothing_is_listed_and_fails_nothing(tmp_path):
    save_state(tmp_path / "a", training(6))
    save_events(tmp_path / "b", [])
    report = logexport.export(tmp_path, "tensorboard", dry_run=True)
    assert report.ok
    assert "stopped before it logged any" in report.notes[0]


def test_a_git_lfs_pointer_fails_only_with_no_other_trace(tmp_path):
    save_events(tmp_path, []).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(logexport.SourceError, match="git lfs pull"):
        logexport.load(tmp_path)
    assert "git lfs pull" in logexport.load(save_state(tmp_path, training(6)))[0].notes[0]


def test_a_length_that_the_file_does_not_fill_claims_no_memory(tmp_path):
    path = save_events(tmp_path, training(6))
    with open(path, "ab") as file:
        length = (2**27).to_bytes(8, "little")
        file.write(length + tfrecord.checksum(length) + bytes(8))
    done = command("inspect", path, "--json", preexec_fn=limit("RLIMIT_AS", 2**30), timeout=30)
    assert json.loads(done.stdout)["runs"][0]["points"] == 7
