"""What an earlier release stored is still recognised, and can be extended."""

import json
import shutil
import subprocess
import sys

import pytest
from mlflow.entities import Metric, Param

from logexport.backends.mark import Mark
from logexport.errors import ExportError
from support.commands import DATA
from support.wandbs import IS_WANDB_0_28, read_records


@pytest.fixture(params=["format-1", "format-2"])
def stored(request):
    return DATA / request.param


def assert_recognised_and_extended(tracker, stored, is_mended=False):
    lacks_best = stored.name == "format-1"
    [same] = tracker.export(DATA / "live/out/checkpoint-12", tags="team=nlp", verify=True)
    [grown] = tracker.export(DATA / "live/out", verify=True)
    assert (same.status, same.points, grown.status, grown.points) == (
        "extended" if lacks_best or is_mended else "unchanged",
        61,
        "extended",
        109,
    )
    assert len(tracker.runs()) == 1


def test_event_files(stored, tensorboard):
    shutil.copytree(stored / "tensorboard", tensorboard.logdir)
    assert_recognised_and_extended(tensorboard, stored)


def test_an_offline_run_file(stored, wandb_offline):
    shutil.copytree(stored / "wandb-offline", wandb_offline.folder)
    assert_recognised_and_extended(wandb_offline, stored, is_mended=True)


def test_an_offline_run_file_gets_what_wandb_0_28_needs_to_sync_it(stored, wandb_offline):
    shutil.copytree(stored / "wandb-offline", wandb_offline.folder)
    [before] = wandb_offline.runs()
    wandb_offline.export(DATA / "live/out/checkpoint-12")
    [(_, path)], [after] = wandb_offline.files(), wandb_offline.runs()
    assert next(read_records(path)).control.mailbox_slot
    assert after.curves == before.curves


def test_a_synced_run_file_does_not_fail_for_what_later_releases_add(stored, wandb_offline):
    shutil.copytree(stored / "wandb-offline", wandb_offline.folder)
    [(_, path)] = wandb_offline.files()
    path.with_suffix(".wandb.synced").touch()
    assert wandb_offline.export(DATA / "live/out/checkpoint-12")[0].status == "unchanged"


@pytest.mark.skipif(IS_WANDB_0_28, reason="its sync hangs on the files of these releases")
def test_a_wandb_run(stored, wandb_online, tmp_path):
    folder = shutil.copytree(stored / "wandb-offline", tmp_path / "offline")
    sync = [sys.executable, "-m", "wandb", "sync", f"--project={wandb_online.project}", folder]
    subprocess.run(sync, check=True, capture_output=True)
    wandb_online.standin.catch_up()
    assert_recognised_and_extended(wandb_online, stored)


def test_an_mlflow_run(stored, mlflow_sqlite):
    held, client = json.loads((stored / "mlflow.json").read_text()), mlflow_sqlite.client
    run = client.create_run(client.create_experiment("x"), tags=held["tags"])
    params = [Param(*pair) for pair in held["params"].items()]
    client.log_batch(run.info.run_id, [Metric(*row) for row in held["metrics"]], params)
    assert_recognised_and_extended(mlflow_sqlite, stored)


@pytest.mark.parametrize(("text", "cause"), [('{"version": 4}', "upgrade"), ('{"vers', "damaged")])
def test_a_mark_that_cannot_be_read_is_never_guessed_at(text, cause):
    with pytest.raises(ExportError, match=cause):
        Mark.decode(text)
