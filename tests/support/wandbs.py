"""Readers of W&B: `wandb.Api` on the stand-in, and wandb's own messages in a run file."""

import json
import os
import shutil
import struct
import uuid
import zlib
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import pandas
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from logexport.wandb_framing import frame
from support.tracker import BaseTracker, held_run
from support.wandb_standin import ENTITY, READER_KEY

X_AXIS = "train/global_step"
BLOCK = 32768
IS_WANDB_0_28 = wandb.__version__.startswith("0.28.")
CALLS_OF_A_SYNC = 4 if IS_WANDB_0_28 else 3  # to GraphQL


def read_records(path):
    """Written apart from the product's reader, so that the two do not share a mistake."""
    data = Path(path).read_bytes()
    assert data.startswith(b":W&B\xe1\xbe\x00")
    position, parts = 7, []
    while position < len(data):
        if (room := BLOCK - position % BLOCK) < 7:
            position += room
            continue
        checksum, length, kind = struct.unpack_from("<IHB", data, position)
        end = position + 7 + length
        assert zlib.crc32(data[position + 6 : end]) == checksum
        parts.append(data[position + 7 : end])
        position = end
        if kind in (1, 4):
            yield Record.FromString(b"".join(parts))
            parts = []
    assert not parts


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_history(path):
    return [values_of(r.history.item) for r in read_records(path) if r.HasField("history")]


def points_of(rows):
    points = defaultdict(list)
    for row in sorted(rows, key=lambda row: row[X_AXIS]):
        for key, value in row.items():
            if not key.startswith("_") and key != X_AXIS and value is not None:
                points[key].append((row[X_AXIS], float(value), row["_timestamp"]))
    return points


def _labels(group, tags):
    return {"group": group, **dict(tag.partition("=")[::2] for tag in tags)}


def _held(name, rows, config, summary):
    own = {key: value for key, value in config.items() if key not in ("_wandb", "logexport")}
    [params] = pandas.json_normalize(own).astype(object).to_dict("records") or [{}]
    finals = {key: float(value) for key, value in summary.items() if key.startswith("final/")}
    return held_run(name, points_of(rows), params, finals)


class WandbTracker(BaseTracker):
    name = "wandb"

    def __init__(self, standin, project):
        self.standin, self.project = standin, project
        self.options = {"project": project}

    def api_runs(self):
        with patch.dict(os.environ, WANDB_BASE_URL=self.standin.url):  # a proxy may be gone
            api = wandb.Api({"base_url": self.standin.url}, api_key=READER_KEY)
        exists = self.standin.runs_of(self.project)
        return list(api.runs(f"{ENTITY}/{self.project}", lazy=False)) if exists else []

    def raw_run(self, name):
        [run] = [run for run in self.standin.runs_of(self.project) if run.display_name == name]
        return run

    def rows(self, name):
        return list(map(json.loads, self.raw_run(name).lines))

    def labels(self, name):
        meta = self.raw_run(name).meta
        return _labels(meta.get("groupName"), meta.get("tags", []))

    def summary(self, name):
        return json.loads(self.raw_run(name).summary)

    def points(self, name):
        return points_of(self.rows(name))

    def runs(self):
        return [
            _held(
                run.name,
                run.scan_history(page_size=2**40, use_cache=False),
                run.config,
                run.summary_metrics,
            )
            for run in sorted(self.api_runs(), key=lambda run: run.name)
        ]

    def delete(self, name):
        next(run for run in self.api_runs() if run.name == name).delete()

    def clear(self):
        for run in self.standin.runs_of(self.project):
            del self.standin.runs[run.path]
        self.project = self.options["project"] = uuid.uuid4().hex

    def attach(self, name, text):
        self.raw_run(name).meta["notes"] = text

    def attached(self):
        return {run.meta.get("notes") for run in self.standin.runs_of(self.project)} - {None}

    def cut_short(self, run_id, last_step):
        run = self.standin.runs[f"{ENTITY}/{self.project}/{run_id}"]
        run.lines = [line for line in run.lines if json.loads(line)["_step"] <= last_step]
        run.summary, run.state, run.archived = "{}", "crashed", 0
        run.past = [(until, was) for until, was in run.past if was is None]

    def status(self, name):
        return self.raw_run(name).state

    def rename(self, name, new):
        self.raw_run(name).meta["displayName"] = new

    def tamper(self, name, remove):
        lines = self.raw_run(name).lines
        row = json.loads(lines[1])
        lines[1:2] = [] if remove else [json.dumps({**row, "train/loss": row["train/loss"] + 1})]

    def stored_bytes(self):
        return repr(self.standin.runs_of(self.project)).encode()


class OfflineWandbTracker(BaseTracker):
    name = "wandb"

    def __init__(self, folder):
        self.folder = Path(folder)
        self.options = {"project": "offline", "offline": str(folder)}

    def files(self):
        return sorted(
            (next(read_records(p)).run.display_name, p) for p in self.folder.glob("*/*.wandb")
        )

    def rows(self, name):
        return read_history(dict(self.files())[name])

    def labels(self, name):
        run = next(read_records(dict(self.files())[name])).run
        return _labels(run.run_group, run.tags)

    def summary(self, name):
        return _summary(dict(self.files())[name])

    def points(self, name):
        return points_of(self.rows(name))

    def runs(self):
        return [
            _held(
                name,
                read_history(path),
                values_of(next(read_records(path)).run.config.update),
                _summary(path),
            )
            for name, path in self.files()
        ]

    def delete(self, name):
        shutil.rmtree(dict(self.files())[name].parent)

    def clear(self):
        shutil.rmtree(self.folder, ignore_errors=True)

    def attach(self, name, text):
        dict(self.files())[name].with_name(text).touch()

    def attached(self):
        return {path.name for path in self.folder.glob("*/note*")}

    def tamper(self, name, remove):
        path = dict(self.files())[name]
        records = list(read_records(path))
        [row] = [record for record in records if record.history.step.num == 4]
        next(item for item in row.history.item if item.key == "train/loss").value_json = "-1"
        kept = [record for record in records if not (remove and record is row)]
        path.write_bytes(b"".join(frame(record.SerializeToString() for record in kept)))

    def stored_bytes(self):
        return b"".join(path.read_bytes() for _, path in self.files())


def _summary(path):
    return values_of(item for record in read_records(path) for item in record.summary.update)
