"""Each condition of the guard, by itself. The contract suite has the cases that users meet."""

import ast
import shutil
import time
from array import array

import pytest

import logexport
from logexport.errors import ExportError
from logexport.exporting import losses
from logexport.exporting.destination import Destination
from logexport.model import INTERIM, Identity, Progress, Series, Trace
from logexport.normalize.keys import BEST
from logexport.redact import REDACTED
from logexport.testing.keep import PLAN
from logexport.testing.logs import (
    LAUNCH,
    RESUMED,
    curves_of,
    save_events,
    save_state,
    summary,
    training,
)
from support.commands import ROOT
from support.mlflows import MlflowTracker
from support.proxy import FaultyProxy

PACKAGE = ROOT / "exporters/logexport"
NO_DESTINATIONS = ("guard", "options", "shared", "os", "copy")  # they have such attributes too


def test_only_the_guard_writes_to_a_destination_or_removes_from_it():
    users = set()
    for path in PACKAGE.rglob("*.py"):
        if path.parent.name == "testing" or "backends" in path.parts:
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_use = isinstance(node, ast.Attribute) and node.attr in ("write", "remove")
            if is_use and not ast.unparse(node.value).endswith(NO_DESTINATIONS):
                users.add((path.name, ast.unparse(node)))
    assert users == {
        ("guard.py", "self._destination.write"),
        ("guard.py", "self._destination.remove"),
        ("destination.py", "self._open().write"),
        ("destination.py", "self._open().remove"),
    }


def trace(first, last, seed=0, places=(), finals=None, **progress):
    """A loss at every second step. Up to step 6, every seed gives the same."""
    steps = range(first, last + 1, 2)
    values = [step + 0.25 + (seed if step > 6 else 0) for step in steps]
    given = {"planned_steps": 30, "log_interval": 2} | progress
    return Trace(
        {"loss": Series(array("q", steps), array("d", values))},
        finals or {},
        Progress(last, **given),
        Identity(places=frozenset(places)),
    )


WHOLE = trace(2, 20, seed=1, resumes=(7,))
ONLY_THE_RESUME = trace(8, 20, seed=1, resumes=(7,), begins_after=7)


@pytest.mark.parametrize(
    ("old", "source", "lost"),
    [
        (trace(2, 10), WHOLE, None),
        (trace(2, 10, saved_step=6), ONLY_THE_RESUME, None),
        (trace(2, 10, save_interval=6), ONLY_THE_RESUME, None),
        (trace(2, 12, save_interval=6), ONLY_THE_RESUME, None),
        (trace(2, 10), ONLY_THE_RESUME, 8),
        (trace(2, 14, save_interval=6), ONLY_THE_RESUME, 8),
        (trace(2, 10, saved_step=4), ONLY_THE_RESUME, 8),
        (trace(2, 10, saved_step=8), WHOLE, 8),
        (trace(2, 10, finished_step=8), WHOLE, 8),
        (trace(2, 10, ended=True), WHOLE, 8),
        (trace(2, 10, planned_steps=None), WHOLE, 8),
        (trace(2, 10), trace(2, 4), 8),
        (trace(2, 10), trace(2, 20, seed=1)._replace(curves=trace(1, 21).curves), 8),
    ],
    ids=[
        "the source has the points up to the resume",
        "at the last saved checkpoint",
        "at the last one due",
        "killed while it saved",
        "no checkpoint known",
        "a later one was due",
        "after the last saved one",
        "saved",
        "finished, and then given more steps",
        "finished",
        "not known to be unfinished",
        "the source stops before the resume",
        "the source shares no point",
    ],
)
def test_when_a_resume_has_abandoned_points(old, source, lost):
    assert losses.first_lost_step(old, old.progress, WHOLE, source) == lost


def test_a_point_before_the_resume_is_never_abandoned():
    old, new = trace(2, 10, saved_step=2), trace(2, 20, seed=1, resumes=(9,))
    assert losses.first_lost_step(old, old.progress, new, old) == 8


def test_a_source_that_differs_before_its_resume_abandons_nothing():
    old, source = trace(2, 14), trace(2, 20, seed=1)
    [(steps, values)] = source.curves.values()
    kept = Series(steps, old.curves["loss"].values[:5] + values[5:])
    new = Trace({"loss": kept}, {}, Progress(20, resumes=(11,)))
    assert losses.first_lost_step(old, old.progress, new, source) == 12


@pytest.mark.parametrize(
    ("key", "value", "lost"),
    [("last_loss", 4.25, None), ("last_loss", 2.25, 5), ("reward", 4.25, 5)],
)
def test_a_tables_last_loss_is_kept_by_the_loss_before_it(key, value, lost):
    old = Trace({key: Series(array("q", [5]), array("d", [value]))}, {}, Progress(5))
    assert losses.first_lost_step(old, old.progress, trace(2, 10), trace(2, 10)) == lost


def test_a_last_loss_with_no_loss_before_it_would_be_lost():
    old = Trace({"last_loss": Series(array("q", [1]), array("d", [4.25]))}, {}, Progress(1))
    assert losses.first_lost_step(old, old.progress, trace(2, 10), trace(2, 10)) == 1


@pytest.mark.parametrize(
    ("source", "may_remove"),
    [
        (trace(2, 10), True),
        (trace(10, 10), True),
        (trace(2, 4, finals={"train_loss": 0.5}), True),
        (ONLY_THE_RESUME, True),
        (trace(2, 6, places="a", saved_step=6), True),
        (trace(2, 8), False),
        (trace(2, 10, seed=1), False),
        (trace(2, 6, places="b", saved_step=6), False),
        (trace(2, 6, places="a"), False),
        (trace(20, 24, resumes=(19,), begins_after=19), False),
    ],
)
def test_which_sources_may_remove_an_export(source, may_remove):
    old = trace(2, 10, places="a", finals={"train_loss": 0.5}, saved_step=6)
    assert losses.answers_for(old, old.progress, source) == may_remove


def with_curves(own, **curves):
    """Each curve is given as a dict from step to value."""
    more = {k: Series(array("q", c), array("d", c.values())) for k, c in curves.items()}
    return own._replace(curves=own.curves | more)


def test_what_counts_as_the_last_point_of_an_export():
    nothing = trace(2, 10)._replace(curves={})
    only_a_rate = with_curves(nothing, learning_rate={2: 0.1, 10: 0.2})
    with_a_later_rate = with_curves(trace(2, 10), learning_rate={12: 0.1})
    cases = [
        (nothing, trace(2, 4), True),
        (only_a_rate, only_a_rate, True),
        (only_a_rate, trace(2, 10), False),
        (with_a_later_rate, trace(2, 10), True),
    ]
    for old, source, may_remove in cases:
        assert losses.answers_for(old, old.progress, source) == may_remove


@pytest.mark.parametrize(("ended", "may_remove"), [(True, True), (False, False)])
def test_a_resume_from_the_end_of_an_export_removes_it_if_that_was_saved(ended, may_remove):
    old = trace(2, 6, saved_step=2, ended=ended)
    assert losses.answers_for(old, old.progress, ONLY_THE_RESUME) == may_remove


def test_what_shows_that_a_source_has_the_points_up_to_its_resume():
    nothing = trace(2, 10)._replace(curves={})
    old = with_curves(nothing, reward={2: 1.5, 4: 2.5, 10: 3.5})
    new = with_curves(nothing, reward={2: 1.5, 4: 2.5, 10: 9.5})._replace(progress=WHOLE.progress)
    assert losses.first_lost_step(old, old.progress, new, new) is None
    stranger = with_curves(new, reward={2: 7.5, 4: 8.5, 10: 9.5})
    assert losses.first_lost_step(old, old.progress, new, stranger) == 10


def test_an_epoch_that_was_rounded_otherwise_is_not_lost():
    old = with_curves(trace(2, 4), epoch={4: 0.99})
    new = with_curves(trace(2, 4), epoch={2: 0.5, 4: 1.0})
    assert losses.first_lost_step(old, old.progress, new, new) is None


@pytest.mark.parametrize(
    ("finals", "lost"), [({"score": 0.5}, []), ({"score": 0.75}, [0.5]), ({}, [0.5])]
)
def test_which_final_values_would_be_lost(finals, lost):
    new = trace(2, 10, finals=finals)
    assert losses.lost_finals(trace(2, 10), {"score": [0.5]}, new) == {"score": lost}


@pytest.mark.parametrize(
    ("old", "source", "goes_further"),
    [
        (trace(2, 10), trace(2, 10), False),
        (trace(2, 12), trace(2, 10), True),
        (trace(2, 10, finals={"score": 0.5}), trace(2, 10), True),
        (trace(2, 10, finals={"score": 0.5}), trace(2, 12), False),
        (trace(2, 10, finals={"train_runtime": 9.5}), trace(2, 10), False),
        (trace(2, 10, finals={BEST + "eval_loss": 0.5}), trace(2, 10), False),
        (with_curves(trace(2, 10), eval_runtime={4: 1.5}), trace(2, 10), False),
        (with_curves(trace(2, 10), **{INTERIM + "score": {4: 1.5}}), trace(2, 10), False),
        (with_curves(trace(2, 10), **{REDACTED: {4: 1.5}}), trace(2, 10), False),
    ],
)
def test_when_an_export_goes_too_far_to_be_replaced(old, source, goes_further):
    assert losses.goes_further(old, old.progress, source) == goes_further


@pytest.fixture
def attempt(tmp_path):
    return save_events(tmp_path / "sft", training(10), **PLAN)


@pytest.fixture
def resume(tmp_path):
    return save_events(tmp_path / "sft", RESUMED[4:], LAUNCH + 60, **PLAN)


def statuses(tracker, source, **options):
    return [run.error or run.status for run in tracker.export(source, **options)]


@pytest.mark.parametrize("destination", ["mlflow_server", "wandb_online"])
def test_a_rewrite_that_gets_a_500_loses_nothing(
    destination, request, attempt, resume, monkeypatch
):
    tracker = behind = request.getfixturevalue(destination)
    tracker.export(attempt, tags="team=nlp", params={"data": "v2"})
    is_mlflow = tracker.name == "mlflow"
    with (
        FaultyProxy(tracker.uri if is_mlflow else tracker.standin.url) as proxy,
        monkeypatch.context() as patch,
    ):
        patch.setenv("LOGEXPORT_TIMEOUT", "1")
        patch.setenv("WANDB_BASE_URL", proxy.url)
        if is_mlflow:
            behind = MlflowTracker(proxy.url, tracker.options["experiment"])
        proxy.fail(500, on="log-batch" if is_mlflow else "file_stream")
        assert (behind.export(resume)[0].status, proxy.struck > 0) == ("failed", True)
    assert statuses(tracker, resume, verify=True) == ["extended"]
    [run] = tracker.runs()
    assert (run.curves, run.params["data"]) == (curves_of(RESUMED), "v2")
    assert tracker.labels("sft")["team"] == "nlp"


def during_the_write(monkeypatch, action):
    write = Destination.write

    def interfering(destination, update):
        return action(lambda changed=update: write(destination, changed), update)

    monkeypatch.setattr(Destination, "write", interfering)


@pytest.mark.parametrize("tag", ["mlflow.note.content", "owner"])
def test_what_is_added_during_a_rewrite_stays(mlflow_sqlite, attempt, resume, monkeypatch, tag):
    def add_meanwhile(write, update):
        mlflow_sqlite.client.set_tag(update.replaces[0].id, tag, "the good one")
        return write()

    mlflow_sqlite.export(attempt)
    during_the_write(monkeypatch, add_meanwhile)
    assert "half replaced" in statuses(mlflow_sqlite, resume)[0]
    assert "the good one" in [run.data.tags.get(tag) for run in mlflow_sqlite.raw_runs()]


@pytest.mark.parametrize(
    "fault",
    [
        lambda write, update: write()._replace(complete=False),
        lambda write, update: write(update._replace(curves=update.curves[:1])),
    ],
    ids=["not complete", "points are missing"],
)
def test_a_run_stays_until_its_replacement_is_whole(
    mlflow_sqlite, attempt, resume, monkeypatch, fault
):
    mlflow_sqlite.export(attempt)
    during_the_write(monkeypatch, fault)
    assert "half replaced" in statuses(mlflow_sqlite, resume)[0]
    assert curves_of(training(10)) in [run.curves for run in mlflow_sqlite.runs()]


def test_a_run_that_grows_before_it_is_removed_stays(tensorboard, attempt, tmp_path):
    class Meanwhile(logexport.Observer):
        def may_remove(self, planned):
            shutil.copytree(tmp_path / "grown/sft", tensorboard.logdir / "sft", dirs_exist_ok=True)
            return True

    tensorboard.export(attempt)
    shutil.copytree(tensorboard.logdir, tmp_path / "grown")
    longer = save_state(tmp_path / "sft/checkpoint-12", training(12))
    logexport.export(longer, "tensorboard", logdir=tmp_path / "grown")
    [error] = statuses(tensorboard, attempt, remove=True, observer=Meanwhile())
    assert "something else is writing" in error
    assert len(tensorboard.runs()) == 1


def test_a_dry_run_says_that_a_run_would_be_rewritten(tensorboard, attempt, resume):
    tensorboard.export(attempt)
    before = tensorboard.stored_bytes()
    assert statuses(tensorboard, resume, dry_run=True) == ["replaced"]
    assert tensorboard.stored_bytes() == before


def test_a_synced_file_is_not_rewritten(wandb_offline, attempt, resume):
    wandb_offline.export(attempt)
    [(_, path)] = wandb_offline.files()
    for name in (f"{path.name}.synced", f"{path.name}.syncstate", "files"):
        path.with_name(name).touch()
    before = wandb_offline.stored_bytes()
    for options in ({}, {"replace": True}):
        [result] = wandb_offline.export(resume, **options)
        assert ("already synced" in result.error, "added" in str(result.notes)) == (True, False)
    assert wandb_offline.stored_bytes() == before


def test_a_checkpoint_that_brings_no_point_still_protects_them(tensorboard, tmp_path):
    save_events(out := tmp_path / "out", training(12), **PLAN)
    tensorboard.export(out)
    save_state(out / "checkpoint-12", training(12))
    assert statuses(tensorboard, out) == ["extended"]
    shutil.rmtree(out / "checkpoint-12")
    save_events(out, RESUMED[4:], LAUNCH + 60, **PLAN)
    assert statuses(tensorboard, out) == ["created"]


def test_a_final_value_that_changes_is_kept_as_a_tag(tracker, tmp_path):
    for loss in (0.5, 0.25, 0.125, 0.5):
        tracker.export(save_state(tmp_path / "sft", training(6) + summary(6, loss)))
    assert tracker.labels("sft")["former.final/train_loss"] == "0.5 | 0.25 | 0.125"


def test_a_tag_with_a_facts_name_outlasts_a_rewrite(mlflow_sqlite, attempt, resume):
    mlflow_sqlite.export(attempt, tags="global_step=mine")
    assert statuses(mlflow_sqlite, resume) == ["replaced"]
    assert mlflow_sqlite.raw_run("sft").data.tags["global_step"] == "mine"


@pytest.fixture
def fragment(mlflow_sqlite, tmp_path):
    """Two exports that a state then shows to be one training."""
    first = save_events(tmp_path / "sft", training(10), max_steps=18, host="a")
    second = save_events(tmp_path / "sft", RESUMED[4:], LAUNCH + 60, max_steps=18, host="a")
    assert statuses(mlflow_sqlite, first, params={"data": "v1"}, tags="a=1") == ["created"]
    [result] = mlflow_sqlite.export(second, params={"data": "v2", "gpus": 8}, tags=["a=2", "b"])
    save_state(tmp_path / "sft", RESUMED, max_steps=18)
    return result.name


def test_a_fragment_goes_once_the_run_has_its_labels(mlflow_sqlite, fragment, tmp_path):
    mlflow_sqlite.export(tmp_path)
    [run] = mlflow_sqlite.raw_runs()
    assert (run.data.params["data"], run.data.params["gpus"]) in [("v1", "8"), ("v2", "8")]
    labels = mlflow_sqlite.labels(run.info.run_name)
    assert {labels["a"], labels["former.a"]} == {"1", "2"}
    assert {run.data.params["data"], labels["former.data"], labels["b"]} == {"v1", "v2", ""}


@pytest.mark.parametrize("change", ["name", "metric", "point"])
def test_a_fragment_that_someone_has_touched_stays(mlflow_sqlite, fragment, tmp_path, change):
    client = mlflow_sqlite.client
    for name in ("sft", fragment):
        run_id = mlflow_sqlite.raw_run(name).info.run_id
        if change == "name":
            client.update_run(run_id, name=f"my {len(name)}")
        elif name == fragment:
            client.log_metric(run_id, "bleu" if change == "metric" else "train/loss", 1, step=99)
    mlflow_sqlite.export(tmp_path)
    assert len(mlflow_sqlite.runs()) == 2


def test_a_fragment_that_was_given_a_name_stays(tensorboard, tmp_path):
    first = save_events(tmp_path / "sft", training(10), max_steps=18, host="a")
    second = save_events(tmp_path / "sft", RESUMED[4:], LAUNCH + 60, max_steps=18, host="a")
    assert statuses(tensorboard, first) == ["created"]
    assert statuses(tensorboard, second, run_name="mine") == ["created"]
    tensorboard.export(save_state(tmp_path / "sft", RESUMED, max_steps=18))
    assert "mine" in [run.name for run in tensorboard.runs()]


def test_a_plugin_without_additions_keeps_others_metrics(tensorboard, attempt, resume, monkeypatch):
    tensorboard.export(attempt)
    read = Destination.read
    theirs = {"bleu": Series(array("q", [1]), array("d", [1]))}
    monkeypatch.setattr(Destination, "read", lambda *given: read(*given) | theirs)
    assert "(bleu)" in statuses(tensorboard, resume)[0]


@pytest.mark.parametrize("is_renamed", [False, True])
@pytest.mark.parametrize("copy", ["backup", "zz"])
def test_a_copy_of_a_runs_folder_is_the_users(tensorboard, attempt, resume, copy, is_renamed):
    def files(name):
        return {path.name: path.read_bytes() for path in (tensorboard.logdir / name).iterdir()}

    name = tensorboard.export(attempt)[0].name
    if is_renamed:
        tensorboard.rename(name, name := "mine")
    shutil.copytree(tensorboard.logdir / name, tensorboard.logdir / copy)
    before = files(copy)
    results = [*tensorboard.export(resume), *tensorboard.export(resume)]
    results += tensorboard.export(resume, remove=True)
    assert [(run.name, run.status) for run in results] == [
        (name, status) for status in ("replaced", "unchanged", "removed")
    ]
    assert ([run.name for run in tensorboard.runs()], files(copy)) == ([copy], before)


def test_a_replace_that_stopped_gives_up_nothing_unasked(tensorboard, tmp_path, monkeypatch):
    def fail(*_):
        raise ExportError("the link broke")

    tensorboard.export(out := save_state(tmp_path / "sft", training(12)))
    options = {"include": "train/*", "run_name": "new"}
    with monkeypatch.context() as patch:
        patch.setattr(Destination, "remove", fail)
        tensorboard.export(out, replace=True, **options)
    assert "stays as it is" in " ".join(tensorboard.export(out, **options)[0].notes)
    assert [run.name for run in tensorboard.runs()] == ["new", "sft"]
    tensorboard.export(out, replace=True, **options)
    assert [run.name for run in tensorboard.runs()] == ["new"]


def test_a_tag_that_someone_edited_is_not_lost(mlflow_sqlite, attempt, resume):
    def given(source, value):
        [status] = statuses(mlflow_sqlite, source, tags={"review": value})
        labels = mlflow_sqlite.labels("sft")
        return status, labels["review"], labels.get("former.review")

    assert given(attempt, "new") == ("created", "new", None)
    assert given(attempt, "open") == ("extended", "open", None)
    mlflow_sqlite.client.set_tag(mlflow_sqlite.raw_run("sft").info.run_id, "review", "done")
    assert given(attempt, "open") == ("unchanged", "done", None)
    assert given(resume, "open") == ("replaced", "done", None)
    assert given(resume, "again") == ("extended", "again", "done")


def test_two_sources_of_one_export_take_turns(mlflow_server, tmp_path, monkeypatch):
    """An early copy and the resume do not fit each other, so each has a thread of its own."""
    early = save_events(tmp_path / "b/sft", training(6), **PLAN)
    mlflow_server.export([save_events(tmp_path / "a/sft", training(12), **PLAN), early])
    later = save_events(tmp_path / "a/sft", training(18, after=12), LAUNCH + 60, **PLAN)
    read, points = Destination.read, sum(map(len, curves_of(training(12)).values()))

    def late(destination, stored):
        time.sleep(0.5 * (stored.mark.exported_points == points))
        return read(destination, stored)

    monkeypatch.setattr(Destination, "read", late)
    assert sorted(statuses(mlflow_server, [early, later], verify=True)) == ["extended", "unchanged"]
    assert [run.curves for run in mlflow_server.runs()] == [curves_of(training(18))]
