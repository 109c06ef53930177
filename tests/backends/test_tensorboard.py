"""Event files against tensorboard's own classes, and in a running TensorBoard."""

import io
import math
import shutil
from array import array
from pathlib import PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import summary as custom_scalar
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.text import summary_v2 as text
from tensorboard.summary.writer.record_writer import RecordWriter

from logexport.backends.files import safe_path
from logexport.backends.protocol import Chart, Curves
from logexport.backends.tensorboard import events
from logexport.testing.logs import curves_of, save_state, training
from support.commands import DATA
from support.loopback import eventually
from support.tensorboards import tensorboard_server


def written(*messages):
    file = io.BytesIO()
    for message in messages:
        RecordWriter(file).write(message.SerializeToString())
    return file.getvalue()


def parsed(record):
    return Event.FromString(record[12:-4])


STEPS = st.sets(st.integers(0, 300) | st.integers(0, 2**53), min_size=1, max_size=20).map(sorted)


@given(STEPS, st.sets(st.text(min_size=1, max_size=200), min_size=1, max_size=4), st.data())
def test_scalars_are_the_bytes_that_tensorboard_writes(steps, tags, data):
    values = st.lists(
        st.floats(allow_nan=False) | st.just(math.nan), min_size=len(steps), max_size=len(steps)
    )
    columns = {tag: array("d", data.draw(values)) for tag in tags}
    times = array("d", [1e9 + n / 7 for n in range(len(steps))])
    expected = [Event(wall_time=time, step=step) for time, step in zip(times, steps, strict=True)]
    for row, event in enumerate(expected):
        for tag, column in columns.items():
            event.summary.value.add(tag=tag, simple_value=array("f", column)[row])
    assert b"".join(events.scalars(Curves(array("q", steps), times, columns))) == written(*expected)


def test_the_other_events_are_what_tensorboard_writes():
    assert events.file_version(5) == written(Event(wall_time=5, file_version="brain.Event:2"))
    assert events.session_start(5) == written(Event(wall_time=5, session_log={"status": "START"}))
    assert events.log_message(5, "é") == written(Event(wall_time=5, log_message={"message": "é"}))
    assert events.text(5, 3, "t", "é") == written(
        Event(wall_time=5, step=3, summary=text.text_pb("t", "é"))
    )


def test_hparams_and_the_chart_are_what_the_plugins_write():
    values = {"a": 1, "b": 0.0, "c": "é", "d": False, "e": ""}
    ours, theirs = parsed(events.hparams(5, values)).summary, hparams.hparams_pb(values, "", 5)
    contents = [summary.value[0].metadata.plugin_data.content for summary in (ours, theirs)]
    assert HParamsPluginData.FromString(contents[0]) == HParamsPluginData.FromString(contents[1])
    theirs.value[0].metadata.plugin_data.content = contents[0]  # a map's order is arbitrary
    assert ours == theirs

    chart = {"title": "train and eval", "multiline": {"tag": ["^train/loss$"]}}
    layout = layout_pb2.Layout(category=[{"title": "Loss", "chart": [chart]}])
    [value] = parsed(
        events.custom_scalars(5, [Chart("Loss", "train and eval", "^train/loss$")])
    ).summary.value
    assert value.tag == custom_scalar.metadata.CONFIG_SUMMARY_TAG
    assert value.metadata == custom_scalar.metadata.create_summary_metadata()
    assert list(value.tensor.string_val) == [layout.SerializeToString()]


@pytest.mark.parametrize("loader", ["rust", "python"])
def test_a_running_tensorboard_follows_extensions_and_replacements(tensorboard, tmp_path, loader):
    def export(steps, **options):
        [result] = tensorboard.export(save_state(tmp_path / "sft", training(steps)), **options)
        return result.status

    assert export(6, params={"lr": 0.5}) == "created"
    with tensorboard_server(tensorboard.logdir, loader) as board:
        eventually(lambda: board.curves("sft") == curves_of(training(6)))
        assert export(12, params={"gpus": 8}) == "extended"
        eventually(lambda: board.curves("sft") == curves_of(training(12)))
        assert export(18, replace=True) == "replaced"
        eventually(lambda: board.curves("sft") == curves_of(training(18)))
        assert export(24, params={"lr": 0.5, "gpus": 8}) == "extended"
        eventually(lambda: board.curves("sft") == curves_of(training(24)))
    with tensorboard_server(tensorboard.logdir, loader) as board:
        eventually(lambda: board.curves("sft") == curves_of(training(24)))
        query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}
        [group] = board.get("plugin/hparams/session_groups", query)["sessionGroups"]
        assert group["hparams"] == {"lr": 0.5, "gpus": 8}
        assert board.get("plugin/custom_scalars/layout")["category"][0]["title"] == "Loss"


def test_other_tools_files_are_left_alone(tensorboard, tmp_path):
    (tensorboard.logdir / "sft").mkdir(parents=True)
    foreign = tensorboard.logdir / "sft/events.out.tfevents.1.host"
    foreign.write_bytes(content := events.file_version(1))
    out = save_state(tmp_path / "sft", training(6))
    assert tensorboard.export(out)[0].name.endswith("/sft")
    assert tensorboard.export(out, replace=True)[0].status == "replaced"
    assert [path.read_bytes() for path in foreign.parent.iterdir()] == [content]


def test_a_run_that_is_copied_into_an_existing_subfolder_is_found(tensorboard, tmp_path):
    other = type(tensorboard)(tmp_path / "other")
    tensorboard.export(training(6), run_name="team/a")
    other.export(training(6, seed=1), run_name="team/b")
    shutil.copytree(other.logdir / "team/b", tensorboard.logdir / "team/b")
    assert tensorboard.export(training(6, seed=1), run_name="team/b")[0].status == "unchanged"
    assert tensorboard.export(training(6), run_name="team/a")[0].status == "unchanged"


def test_an_unchanged_run_writes_nothing(tensorboard):
    tensorboard.export(DATA / "live/out")
    before = {path: path.stat().st_mtime_ns for path in tensorboard.logdir.rglob("*")}
    tensorboard.export(DATA / "live/out")
    assert {path: path.stat().st_mtime_ns for path in tensorboard.logdir.rglob("*")} == before


@given(
    st.text('aé./\\:*?"<>| ', max_size=300)
    | st.sampled_from(["CON", "a/nul.txt", "../..", "C:\\x"])
)
def test_a_runs_folder_is_valid_on_windows_and_stays_inside(name):
    path = PureWindowsPath(safe_path(name))
    assert not path.anchor
    for part in path.parts:
        assert not set(part) & set('<>:"\\|?*')
        assert part[-1] not in ". "
        assert part.split(".")[0].upper() not in ("CON", "NUL")
        assert len(part.encode()) <= 255


def test_every_hparams_column_sorts(tensorboard):
    for seed, (a, b) in enumerate([(None, "auto"), (True, 8), ("gaussian", None), (False, True)]):
        tensorboard.export(training(6, seed), run_name=str(seed), params={"a": a, "b": b})
    with tensorboard_server(tensorboard.logdir, "rust") as board:
        eventually(lambda: all(board.curves(str(seed)) for seed in range(4)))
        columns = [{"hparam": name, "order": "ORDER_ASC"} for name in ("a", "a (text)", "b")]
        query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9, "colParams": columns}
        groups = board.get("plugin/hparams/session_groups", query)["sessionGroups"]
    assert [group["hparams"] for group in groups] == [
        {"a": False, "b": "True"},
        {"a": True, "b": "8"},
        {"a (text)": "gaussian"},
        {"b": "auto"},
    ]
