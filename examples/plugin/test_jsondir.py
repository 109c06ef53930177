import json

import pytest

from logexport.testing import ExporterContract, HeldRun


class JsonTracker:
    name = "jsondir"

    def __init__(self, folder):
        self.folder = folder
        self.options = {"folder": str(folder)}

    def runs(self):
        held = []
        for path in self.folder.glob("*.json"):
            run = json.loads(path.read_text())
            points = {name: [(p[0], p[1]) for p in rows] for name, rows in run["points"].items()}
            finals = {name: points.pop(name)[-1][1] for name in run["finals"]}
            params = {key: str(value) for key, value in run["params"].items()}
            held.append(HeldRun(run["name"], points, finals, params))
        return held

    def delete(self, name):
        self._path(name).unlink()

    def tamper(self, name, remove):
        run = json.loads(self._path(name).read_text())
        run["points"]["train/loss"][1:2] = [] if remove else [[4, -1, 0]]
        self._path(name).write_text(json.dumps(run))

    def _path(self, name):
        paths = self.folder.glob("*.json")
        return next(path for path in paths if json.loads(path.read_text())["name"] == name)


class TestJsonDir(ExporterContract):
    @pytest.fixture
    def tracker(self, tmp_path):
        return JsonTracker(tmp_path / "destination")
