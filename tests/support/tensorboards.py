"""TensorBoard's own readers: its event loader, and the HTTP API of a running server."""

import json
import shutil
import sys
import urllib.request
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.summary.writer.record_writer import RecordWriter

from support.loopback import eventually, free_port, running
from support.tracker import BaseTracker, held_run


def events_in(path):
    return list(LegacyEventFileLoader(str(path)).Load())


class TensorBoardTracker(BaseTracker):
    name = "tensorboard"

    def __init__(self, logdir):
        self.logdir = Path(logdir)
        self.options = {"logdir": str(logdir)}
        self.purges = False  # what a later start of a session hides, as TensorBoard does

    def points(self, name):
        """For each tag, (step, value, time) in the order of reading."""
        points = defaultdict(list)
        for event, value in self._values(name):
            if value.HasField("simple_value"):
                points[value.tag].append((event.step, value.simple_value, event.wall_time))
        return points

    def hparams(self, name):
        first = next(v for _, v in self._values(name) if v.tag == "_hparams_/session_start_info")
        session = parse_session_start_info_plugin_data(first.metadata.plugin_data.content)
        values = {key: getattr(v, v.WhichOneof("kind")) for key, v in session.hparams.items()}
        return {
            k: int(v) if isinstance(v, float) and v.is_integer() else v for k, v in values.items()
        }

    def labels(self, name):
        tags = {k[4:]: v for k, v in self.hparams(name).items() if k.startswith("tag.")}
        return {key: "" if value is True else value for key, value in tags.items()}

    def runs(self):
        folders = {path.parent for path in self.logdir.rglob("*tfevents*logexport*")}
        names = sorted(folder.relative_to(self.logdir).as_posix() for folder in folders)
        return [
            held_run(
                n, self.points(n), {k: v for k, v in self.hparams(n).items() if k[:4] != "tag."}
            )
            for n in names
        ]

    def delete(self, name):
        shutil.rmtree(self.logdir / name)

    def clear(self):
        shutil.rmtree(self.logdir, ignore_errors=True)

    def attach(self, name, text):
        (self.logdir / name / f"events.out.tfevents.1.{text}").touch()

    def attached(self):
        beside_runs = (p for p in self.logdir.rglob("*.note*") if any(p.parent.glob("*logexport*")))
        return {path.suffix[1:] for path in beside_runs}

    def rename(self, name, new):
        (self.logdir / name).rename(self.logdir / new)

    def tamper(self, name, remove):
        [path] = (self.logdir / name).iterdir()
        events = events_in(path)
        with open(path, "wb") as file:
            for event in events:
                for value in list(event.summary.value):
                    if (event.step, value.tag) == (4, "train/loss"):
                        value.simple_value += 1
                        if remove:
                            event.summary.value.remove(value)
                RecordWriter(file).write(event.SerializeToString())

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.logdir.rglob("*") if path.is_file())

    def _values(self, name):
        values = []
        for path in sorted((self.logdir / name).glob("*tfevents*")):
            for event in events_in(path):
                if self.purges and event.HasField("session_log"):
                    values = [(e, v) for e, v in values if not v.HasField("simple_value")]
                values += [(event, value) for value in event.summary.value]
        return values


class RunningTensorBoard:
    def __init__(self, url):
        self.url = url

    def get(self, path, body=None, **query):
        data = json.dumps(body).encode() if body else None
        url, headers = f"{self.url}/data/{path}?{urlencode(query)}", {"Content-Type": "text/plain"}
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as answer:
            return json.load(answer)

    def curve(self, run, tag):
        points = self.get("plugin/scalars/scalars", run=run, tag=tag)
        return [(step, float(value)) for _, step, value in points]

    def curves(self, run):
        return {tag: self.curve(run, tag) for tag in self.get("plugin/scalars/tags").get(run, {})}


@contextmanager
def tensorboard_server(logdir, loader):
    port = free_port()
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}", f"--port={port}"]
    command += ["--host=127.0.0.1", "--reload_interval=1", "--samples_per_plugin=scalars=100000"]
    with running([*command, f"--load_fast={'true' if loader == 'rust' else 'false'}"]):
        board = RunningTensorBoard(f"http://127.0.0.1:{port}")
        eventually(lambda: board.get("environment"))
        yield board
