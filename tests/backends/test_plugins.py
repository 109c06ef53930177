"""A third party's package adds a tracker, and a broken one harms nothing else."""

import os
import subprocess
import sys

import pytest

from logexport.backends.tensorboard.exporter import TensorBoardExporter
from logexport.plugin import Series
from logexport.testing.logs import training
from support.commands import DATA, ROOT
from support.commands import logexport as command

PLUGIN = ROOT / "examples/plugin"


@pytest.fixture(scope="module")
def with_plugins(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install = ["install", "--no-index", "--no-deps", "--no-build-isolation", f"--target={site}"]
    subprocess.run([sys.executable, "-m", "pip", *install, PLUGIN], check=True, capture_output=True)
    (site / "broken.py").write_text("raise RuntimeError('no licence file')")
    (info := site / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[logexport.exporters]\nbroken = broken:backend\n")
    return {"PYTHONPATH": str(site)}


def test_the_example_plugin_gets_a_command_with_the_shared_options(with_plugins):
    arguments = ["jsondir", DATA / "live/out", "--folder=runs", "--include=train/loss", "--verify"]
    assert command(*arguments, env=with_plugins).stdout.startswith(
        "created    tiny-first  12 points  runs/"
    )
    assert command(*arguments, env=with_plugins).stdout.startswith("unchanged")


def test_the_example_plugin_passes_the_contract(with_plugins):
    pytest_command = [
        sys.executable,
        "-m",
        "pytest",
        "-pno:cacheprovider",
        "--import-mode=importlib",
        PLUGIN,
    ]
    done = subprocess.run(
        pytest_command, env=os.environ | with_plugins, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_a_broken_plugin_fails_alone(with_plugins):
    assert "jsondir" in command("--help", env=with_plugins).stdout
    assert command("tensorboard", DATA / "live/out", env=with_plugins).returncode == 0
    done = command("broken", DATA / "live/out", "--x", env=with_plugins)
    assert (done.returncode, "no licence file" in done.stderr) == (1, True)


def test_the_built_in_backends_are_entry_points_too():
    from importlib.metadata import entry_points

    from logexport.backends.registry import BUILT_IN, ENTRY_POINT_GROUP, load_backend

    for name in BUILT_IN:
        assert entry_points(group=ENTRY_POINT_GROUP)[name].load() is load_backend(name)


def test_an_exporter_may_read_back_lists(tensorboard, monkeypatch):
    read = TensorBoardExporter.read

    def as_lists(self, stored):
        return {k: Series([*p.steps], [*p.values]) for k, p in read(self, stored).items()}

    monkeypatch.setattr(TensorBoardExporter, "read", as_lists)
    tensorboard.export(training(12))
    assert tensorboard.export(training(6), verify=True)[0].status == "unchanged"
