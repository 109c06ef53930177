"""MLflow's own client as a reader."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from mlflow import MlflowClient, __version__

from support.tracker import BaseTracker, held_run

IS_MLFLOW_2 = __version__.startswith("2.")


class MlflowTracker(BaseTracker):
    name = "mlflow"

    def __init__(self, uri, experiment, database=None):
        self.uri, self.database = uri, database
        self.options = {"tracking_uri": uri, "experiment": experiment}

    @property
    def client(self):
        return MlflowClient(self.uri)

    def raw_runs(self):
        experiment = self.client.get_experiment_by_name(self.options["experiment"])
        return list(self.client.search_runs([experiment.experiment_id])) if experiment else []

    def raw_run(self, name):
        [run] = [run for run in self.raw_runs() if run.info.run_name == name]
        return run

    def points(self, name):
        return self._points(self.raw_run(name))

    def status(self, name):
        return self.raw_run(name).info.status

    def labels(self, name):
        tags = self.raw_run(name).data.tags
        return {
            k: v for k, v in tags.items() if not k.startswith(("logexport.", "mlflow.", "global"))
        }

    def runs(self):
        runs = sorted(self.raw_runs(), key=lambda run: run.info.run_name)
        return [held_run(r.info.run_name, self._points(r), r.data.params) for r in runs]

    def delete(self, name):
        self.client.delete_run(self.raw_run(name).info.run_id)

    def clear(self):
        self.options["experiment"] = uuid.uuid4().hex

    def attach(self, name, text):
        self.client.set_tag(self.raw_run(name).info.run_id, "mlflow.note.content", text)

    def attached(self):
        return {run.data.tags.get("mlflow.note.content") for run in self.raw_runs()} - {None}

    def cut_short(self, run_id, last_step):
        deletions = ["tags WHERE key = 'logexport.complete' AND"]
        deletions += [
            f"{table} WHERE step > {last_step} AND" for table in ("metrics", "latest_metrics")
        ]
        if not last_step:  # it died before its params and tags
            deletions += ["params WHERE", "tags WHERE key LIKE 'mine%' AND"]
        with closing(sqlite3.connect(self.database, timeout=30)) as connection, connection:
            for deletion in deletions:
                connection.execute(f"DELETE FROM {deletion} run_uuid = ?", [run_id])
            connection.execute(
                "INSERT OR IGNORE INTO latest_metrics "
                "(key, value, timestamp, step, is_nan, run_uuid) "
                "SELECT key, value, timestamp, max(step), is_nan, run_uuid FROM metrics "
                "WHERE run_uuid = ? GROUP BY key",
                [run_id],
            )

    def rename(self, name, new):
        self.client.update_run(self.raw_run(name).info.run_id, name=new)

    def tamper(self, name, remove):
        action = "DELETE FROM metrics" if remove else "UPDATE metrics SET value = value + 1"
        where = "WHERE key = 'train/loss' AND step = 4 AND run_uuid = ?"
        run_id = self.raw_run(name).info.run_id
        with closing(sqlite3.connect(self.database)) as connection, connection:
            connection.execute(f"{action} {where}", [run_id])

    def stored_bytes(self):
        return Path(self.database).read_bytes()

    def _points(self, run):
        histories = {
            key: self.client.get_metric_history(run.info.run_id, key) for key in run.data.metrics
        }
        return {
            key: [
                (p.step, p.value, p.timestamp / 1000)
                for p in sorted(points, key=lambda p: (p.step, p.timestamp))
            ]
            for key, points in histories.items()
        }
