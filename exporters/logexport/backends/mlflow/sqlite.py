"""Writes a SQLite store without importing MLflow: the client's own rows, in few transactions."""

from __future__ import annotations

import math
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from logexport.backends.mlflow.store import (
    EXPERIMENT_TAGS,
    KEY_TAG,
    PARENT_TAG,
    Experiment,
    RunRow,
    clamped,
    deleted_experiment,
    milliseconds,
    points_of,
    unknown_experiment,
)
from logexport.backends.protocol import Curves, Points
from logexport.errors import DestinationError
from logexport.timeout import timeout_seconds

_METRIC_COLUMNS = "key value timestamp step is_nan run_uuid"
_SHAPE = {
    "metrics": _METRIC_COLUMNS,
    "latest_metrics": _METRIC_COLUMNS,
    "params": "key value run_uuid",
    "tags": "key value run_uuid",
    "experiment_tags": "key value experiment_id",
    "experiments": "experiment_id name artifact_location lifecycle_stage creation_time "
    "last_update_time",
    "runs": "run_uuid name source_type source_name entry_point_name user_id status start_time "
    "end_time source_version lifecycle_stage artifact_uri experiment_id deleted_time",
}
_ACTIVE_IN_EXPERIMENT = "experiment_id = ? AND lifecycle_stage = 'active'"
_CHILD_RUNS = (
    "SELECT 1 FROM tags JOIN runs USING (run_uuid) "
    "WHERE key = ? AND value = ? AND lifecycle_stage = 'active'"
)
_REFERRING_COLUMNS = (
    "SELECT m.name, c.name FROM sqlite_master AS m, pragma_table_info(m.name) AS c "
    "WHERE m.type = 'table' AND (c.name GLOB '*run_*id' "
    "OR c.name IN ('source_id', 'destination_id') OR (c.name = 'value' AND c.type GLOB '*CHAR*'))"
)
_HELD_IN = {
    ("inputs", "source_id"): "logged models",
    ("trace_request_metadata", "value"): "traces",
    ("entity_associations", "destination_id"): "traces",
}
_ROWS_A_STATEMENT = 250  # within the 999 variables of older SQLite builds
_LONGEST_LOCK = 1.0  # seconds, without the commit
_BUSY_POLL = 0.11  # a waiting SQLite looks every 0.1 s


def is_blank(path: str) -> bool:
    return not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path))


def has_expected_shape(path: str) -> bool:
    with _explained(path), closing(_connect(path)) as connection:
        for table, expected in _SHAPE.items():
            found = connection.execute("SELECT name FROM pragma_table_info(?)", [table])
            columns = {name for (name,) in found}
            if table == "experiments" and "workspace" in columns:
                columns.remove("workspace")
                if connection.execute(
                    "SELECT 1 FROM experiments WHERE workspace != 'default'"
                ).fetchone():
                    return False
            if columns != set(expected.split()):
                return False
    return True


class SqliteStore:
    def __init__(self, path: str) -> None:
        self._path = path
        self._locked_at = 0.0
        self._run_ids: dict[str, list[str]] | None = None
        with _explained(path):
            self._connection = _connect(path)
        self._run("PRAGMA cache_size = -65536")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with _explained(self._path), self._connection:
            self._begin()
            yield

    def experiment_id(self, experiment: Experiment, create: bool) -> str | None:
        query = "SELECT experiment_id, lifecycle_stage, name FROM experiments WHERE "
        query += "experiment_id = ?" if experiment.id else "name = ?"
        for number, stage, name in self._run(query, experiment.id or experiment.name):
            if stage != "active":
                raise deleted_experiment(name)
            return str(number)
        if experiment.id:
            raise unknown_experiment(experiment.id)
        return self._create_experiment(experiment.name) if create else None

    def tag_experiment(self, experiment_id: str, key: str, value: str) -> None:
        query = "INSERT OR IGNORE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)"
        self._run(query, key, value, int(experiment_id))

    def search(self, experiment_id: str, key: str | None) -> list[RunRow]:
        # No index leads from a tag's value to its run, so all keys are read, but only once.
        if self._run_ids is None:
            self._run_ids = defaultdict(list)
            for value, run_id in self._run(
                "SELECT value, run_uuid FROM tags WHERE key = ?", KEY_TAG
            ):
                self._run_ids[value].append(run_id)
        query = f"SELECT 1 FROM runs WHERE run_uuid = ? AND {_ACTIVE_IN_EXPERIMENT}"
        candidates = self._run_ids.get(key, []) if key else chain(*self._run_ids.values())
        return [
            self.get_run(run) for run in candidates if self._run(query, run, int(experiment_id))
        ]

    def unmarked(self, experiment_id: str) -> list[RunRow]:
        rows = self._run(
            "SELECT run_uuid, name, value, is_nan, "
            "(SELECT value FROM params WHERE key = 'output_dir' AND run_uuid = runs.run_uuid) "
            "FROM latest_metrics JOIN runs USING (run_uuid) "
            f"WHERE key = 'loss' AND {_ACTIVE_IN_EXPERIMENT} "
            "AND NOT EXISTS (SELECT 1 FROM tags WHERE key = ? AND run_uuid = runs.run_uuid)",
            *(int(experiment_id), KEY_TAG),
        )
        return [
            RunRow(
                run_id,
                name or "",
                {"output_dir": folder},
                {},
                {"loss": math.nan if is_nan else loss},
            )
            for run_id, name, loss, is_nan, folder in rows
        ]

    def has_name(self, experiment_id: str, name: str) -> bool:
        query = f"SELECT 1 FROM runs WHERE name = ? AND {_ACTIVE_IN_EXPERIMENT}"
        return bool(self._run(query, name, int(experiment_id)))

    def create_run(self, experiment_id: str, name: str, start: float, tags: dict[str, str]) -> str:
        run_id = os.urandom(16).hex()
        self._run(
            "INSERT INTO runs (run_uuid, name, start_time, status, lifecycle_stage, source_type, "
            "source_name, entry_point_name, source_version, user_id, artifact_uri, experiment_id) "
            "SELECT ?1, ?2, ?3, 'RUNNING', 'active', 'UNKNOWN', '', '', '', 'unknown', "
            "rtrim(artifact_location, '/') || '/' || ?1 || '/artifacts', experiment_id "
            "FROM experiments WHERE experiment_id = ?4",
            *(run_id, name, milliseconds(start), int(experiment_id)),
        )
        self.log_settings(run_id, {}, {**tags, "mlflow.runName": name})
        if self._run_ids is not None:
            self._run_ids[tags[KEY_TAG]].append(run_id)
        return run_id

    def log_settings(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None:
        for action, settings in ("INSERT INTO params", params), ("REPLACE INTO tags", tags):
            rows = [(key, value, run_id) for key, value in settings.items()]
            self._connection.executemany(f"{action} (key, value, run_uuid) VALUES (?, ?, ?)", rows)

    def log_points(self, run_id: str, all_curves: list[Curves]) -> None:
        for curves in all_curves:
            cells: list[Any] = [None] * (3 * len(curves.steps))
            cells[1::3], cells[2::3] = map(milliseconds, curves.times), curves.steps
            for name in sorted(curves.columns):
                values = curves.columns[name].tolist()
                if not math.isfinite(sum(values)):
                    values = clamped(curves.columns[name]).tolist()
                cells[::3] = values
                for start in range(0, len(cells), 3 * _ROWS_A_STATEMENT):
                    self._let_others_in()
                    self._insert_points(
                        "IGNORE INTO metrics",
                        name,
                        run_id,
                        cells[start : start + 3 * _ROWS_A_STATEMENT],
                    )
                self._insert_points("REPLACE INTO latest_metrics", name, run_id, cells[-3:])

    def finish(self, run_id: str, status: str, end: float) -> None:
        self._run(
            "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?",
            status,
            milliseconds(end),
            run_id,
        )

    def get_run(self, run_id: str) -> RunRow:
        query = "SELECT name, lifecycle_stage FROM runs WHERE run_uuid = ?"
        [(name, stage)] = self._run(query, run_id)
        params = self._run("SELECT key, value FROM params WHERE run_uuid = ?", run_id)
        tags = self._run("SELECT key, value FROM tags WHERE run_uuid = ?", run_id)
        latest = self._run(
            "SELECT key, value, is_nan FROM latest_metrics WHERE run_uuid = ?", run_id
        )
        values = {key: math.nan if is_nan else value for key, value, is_nan in latest}
        return RunRow(run_id, name or "", dict(params), dict(tags), values, stage != "active")

    def history(self, run_id: str, name: str) -> Points:
        rows = self._run(
            "SELECT step, value, is_nan, timestamp FROM metrics WHERE run_uuid = ? AND key = ? "
            "ORDER BY step, timestamp",
            *(run_id, name),
        )
        return points_of([(step, math.nan if is_nan else v, at) for step, v, is_nan, at in rows])

    def attachments(self, run_id: str) -> list[str]:
        """Every other table is asked, so that what a later MLflow can attach is seen too."""
        found = ["artifacts"] if self._has_artifacts(run_id) else []
        if self._run(_CHILD_RUNS, PARENT_TAG, run_id):
            found.append("child runs")
        for table, column in self._run(_REFERRING_COLUMNS):
            query = f"SELECT 1 FROM {_quoted(table)} WHERE {_quoted(column)} = ? LIMIT 1"
            if table not in _SHAPE and self._run(query, run_id):
                found.append(_HELD_IN.get((table, column), table.replace("_", " ")))
        return list(dict.fromkeys(found))

    def _has_artifacts(self, run_id: str) -> bool:
        """As far as this machine can see them."""
        [(uri,)] = self._run("SELECT artifact_uri FROM runs WHERE run_uuid = ?", run_id)
        path = (
            unquote(urlsplit(uri).path) if uri.startswith(("file:", "mlflow-artifacts:")) else uri
        )
        if uri.startswith("mlflow-artifacts:"):  # where a server keeps them by default
            path = os.path.join(os.path.dirname(self._path), "mlartifacts", path.lstrip("/"))
        return os.path.isdir(path) and bool(os.listdir(path))

    def delete_run(self, run_id: str) -> None:
        query = "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ? WHERE run_uuid = ?"
        self._run(query, milliseconds(time.time()), run_id)

    def page_of(self, experiment_id: str) -> str | None:
        return None

    def close(self) -> None:
        self._connection.close()

    def _begin(self) -> None:
        self._connection.execute("BEGIN IMMEDIATE")
        self._locked_at = time.monotonic()

    def _let_others_in(self) -> None:
        """A server or a training may share the file. The seal tells that a run is not yet whole."""
        if time.monotonic() - self._locked_at > _LONGEST_LOCK:
            self._connection.commit()
            time.sleep(_BUSY_POLL)
            self._begin()

    def _insert_points(self, action: str, name: str, run_id: str, cells: list[Any]) -> None:
        # SQLite binds NaN as NULL, and MLflow stores it as 0 with a flag.
        self._connection.execute(
            f"INSERT OR {action} (key, run_uuid, value, is_nan, timestamp, step) "
            "SELECT ?, ?, ifnull(column1, 0.0), column1 IS NULL, column2, column3 "
            f"FROM (VALUES {', '.join(['(?, ?, ?)'] * (len(cells) // 3))})",
            [name, run_id, *cells],
        )

    def _create_experiment(self, name: str) -> str:
        with self.transaction():
            self._run(
                "INSERT INTO experiments (name, lifecycle_stage, creation_time, last_update_time) "
                "VALUES (?1, 'active', ?2, ?2)",
                *(name, milliseconds(time.time())),
            )
            [(number,)] = self._run("SELECT last_insert_rowid()")
            for tag in EXPERIMENT_TAGS.items():
                self.tag_experiment(str(number), *tag)
            # Beside the default experiment's artifacts, where this store's server puts them.
            default = self._run("SELECT artifact_location FROM experiments WHERE experiment_id = 0")
            root = (
                default[0][0].removesuffix("/0")
                if default and default[0][0]
                else os.path.abspath("mlruns")
            )
            query = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?"
            self._run(query, f"{root}/{number}", number)
        return str(number)

    def _run(self, query: str, *parameters: object) -> list[Any]:
        with _explained(self._path):
            return self._connection.execute(query, parameters).fetchall()


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _connect(path: str) -> sqlite3.Connection:
    uri = f"file:{quote(os.path.abspath(path).replace(os.sep, '/'))}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=timeout_seconds(), isolation_level=None)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        is_busy = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY
        advice = "; export again once the other program is done" * is_busy
        raise DestinationError(f"{path}: {error}{advice}") from error
