"""Checks that need other software. Each has a tox environment of its own."""

import getpass
import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from support.commands import DATA, ROOT
from support.commands import logexport as command
from support.loopback import eventually, free_port, mlflow_server, running
from support.mlflows import MlflowTracker


def run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.install
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_runs_the_main_job(tmp_path, origin, wandb_online):
    url = f"git+file://localhost{ROOT}"  # older pips want a host
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={tmp_path}", ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, logexport = (tmp_path / "venv/bin" / name for name in ("pip", "logexport"))
    outputs = shutil.copytree(ROOT / "examples/outputs", tmp_path / "outputs")

    run(pip, "install", "--no-compile", f"logexport @ {url}")
    assert "3 runs: 3 created" in run(logexport, "tensorboard", outputs, "--verify")
    refused = subprocess.run([logexport, "mlflow", outputs], capture_output=True, text=True)
    assert 'pip install ".[mlflow]"' in refused.stderr

    run(pip, "install", "--no-compile", f"logexport[all] @ {url}")
    for arguments in (["mlflow", outputs], wandb_online.arguments(outputs)):
        assert "3 runs: 3 created" in run(logexport, *arguments, "--verify")
    shutil.rmtree(tmp_path / "venv")


def python_with(folder, *packages):
    python = folder / "bin/python"
    run(sys.executable, "-m", "uv", "venv", f"--python={sys.executable}", folder)
    run(sys.executable, "-m", "uv", "pip", "install", f"--python={python}", *packages)
    return python


@pytest.mark.colab
def test_beside_colabs_packages(tmp_path, wandb_online):
    python = python_with(tmp_path / "colab", "pip", f"--requirements={DATA / 'colab.txt'}")
    before = set(run(python, "-m", "pip", "freeze", "--all").splitlines())
    run(python, "-m", "pip", "install", "--no-compile", f"{ROOT}[all]")
    assert before - set(run(python, "-m", "pip", "freeze", "--all").splitlines()) == set()

    out = DATA / "live/out"
    for destination in (
        ["tensorboard"],
        ["mlflow"],
        ["wandb", f"--project={wandb_online.project}"],
    ):
        sources = (out / "checkpoint-6", out, out)
        said = [run(python, "-m", "logexport", *destination, s, "--verify") for s in sources]
        assert [text.split()[0] for text in said] == ["created", "extended", "unchanged"]
    [exported] = wandb_online.runs()
    assert [step for step, _ in exported.curves["train/loss"]] == list(range(2, 25, 2))
    shutil.rmtree(tmp_path / "colab")


@pytest.mark.wandb_sync
@pytest.mark.parametrize("wandb", ["wandb==0.22.0", "wandb==0.25.1", "wandb==0.28.1", "wandb"])
def test_the_printed_command_uploads_every_run_once(tmp_path, wandb, wandb_online, wandb_offline):
    programs = python_with(tmp_path / "wandb", wandb).parent
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.defpath}"}
    wandb_offline.options["project"] = wandb_online.project
    for source, count in ((ROOT / "examples/outputs", 3), (DATA / "live/out", 4)):
        said = command(*wandb_offline.arguments(source)).stdout
        run("sh", "-c", said.partition("To upload the runs: ")[2], env=environment, timeout=120)
        synced = [(own.name, own.curves, own.finals) for own in wandb_online.runs()]
        assert synced == [(own.name, own.curves, own.finals) for own in wandb_offline.runs()]
        assert len(synced) == count
    assert wandb_online.standin.calls[f"completed in {wandb_online.project}"] == 4


@pytest.mark.old_mlflow
def test_a_database_of_mlflow_2_22_still_opens_in_it(tmp_path):
    # MLflow 2.22 predates SQLAlchemy 2.1, and imports pkg_resources.
    python = python_with(tmp_path / "old", "mlflow==2.22.0", "sqlalchemy<2.1", "setuptools<80")
    client = "import json, mlflow; c = mlflow.MlflowClient('sqlite:///mlflow.db'); "
    run(python, "-c", client + "c.search_experiments()")

    for source in (DATA / "live/out/checkpoint-6", DATA / "live/out"):
        assert command("mlflow", source, "--experiment=x", "--verify").returncode == 0
    reading = (
        "[r] = c.search_runs([c.get_experiment_by_name('x').experiment_id]); "
        "print(json.dumps([p.step for p in c.get_metric_history(r.info.run_id, 'train/loss')]))"
    )
    assert sorted(json.loads(run(python, "-c", client + reading))) == list(range(2, 25, 2))


@pytest.fixture
def postgres():
    initdb = shutil.which("initdb") or max(
        glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None
    )
    assert initdb, "install PostgreSQL's server, such as Debian's package 'postgresql'"
    programs, port = os.path.dirname(os.path.realpath(initdb)), free_port()
    user = "nobody" if os.geteuid() == 0 else getpass.getuser()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user)
        run(
            initdb,
            "--auth=trust",
            "--username=tester",
            "--encoding=UTF8",
            folder,
            user=user,
            cwd=folder,
        )
        server = [
            f"{programs}/postgres",
            "-D",
            folder,
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            folder,
        ]
        with running(server, user=user, cwd=folder):
            ready = [f"{programs}/pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            yield f"postgresql+psycopg2://tester@127.0.0.1:{port}/postgres"


@pytest.mark.postgres
def test_mlflow_on_postgresql(postgres, tmp_path):
    with mlflow_server(postgres, tmp_path) as url:
        for tracker in (MlflowTracker(url, "served"), MlflowTracker(postgres, "direct")):
            tracker.export(DATA / "resumed/out/checkpoint-6")
            for expected in (["extended", "created", "created", "created"], ["unchanged"] * 4):
                results = tracker.export([DATA / "resumed/out", DATA / "edge/out"], verify=True)
                assert [result.error or result.status for result in results] == expected
            assert sorted(sum(map(len, run.curves.values())) for run in tracker.runs()) == [
                61,
                75,
                75,
                109,
            ]
