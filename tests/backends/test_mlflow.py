"""MLflow's two routes, and what is particular to its stores."""

import json
import math
import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from logexport.backends.mlflow import exporter, opening
from logexport.testing.logs import curves_of, save_state, summary, training
from support.commands import DATA
from support.commands import logexport as command
from support.mlflows import MlflowTracker

TABLES = ("experiments", "runs", "metrics", "latest_metrics", "params", "tags", "experiment_tags")


def rows_of(database):
    """Every row, without what is random or tells the time of the export."""
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("UPDATE experiments SET creation_time = 0, last_update_time = 0")
        [(run_id,)] = connection.execute("SELECT run_uuid FROM runs")
        return {
            table: sorted(
                repr(row).replace(run_id, "ID")
                for row in connection.execute(f"SELECT * FROM {table}")
            )
            for table in TABLES
        }


def test_the_direct_route_writes_the_clients_rows(tmp_path, empty_database, monkeypatch):
    monkeypatch.chdir(empty_database.parent)
    monkeypatch.setattr("time.time", lambda: 1.8e9)  # a mark says when it was first written
    odd = [{"step": 7, "nan": math.nan, "inf": -math.inf, "loss": 1e-300, "zero": -0.0}]
    stages = [training(6), training(6) + odd + summary(7), training(6) + odd + summary(7, 0.25)]
    databases = [
        shutil.copy(empty_database, tmp_path / name) for name in ("direct.db", "client.db")
    ]
    for database in databases:
        tracker = MlflowTracker(f"sqlite:///{database}", "x")
        for n, records in enumerate(stages):
            state = {"log_history": records, "max_steps": 7, "global_step": n}
            [result] = tracker.export(state, start_time=1e9, tags=[f"stage={n}"])
            assert result.error is None
        monkeypatch.setattr(exporter, "has_expected_shape", lambda _: False)
    assert rows_of(databases[0]) == rows_of(databases[1])


def test_the_default_is_a_new_sqlite_file(tmp_path):
    out = DATA / "live/out"
    assert (
        json.loads(command("mlflow", out, "--dry-run", "--json", cwd=tmp_path).stdout)["runs"][0][
            "status"
        ]
        == "created"
    )
    assert list(tmp_path.iterdir()) == []
    done = command("mlflow", out, "--experiment=x", cwd=tmp_path)
    assert "mlflow ui --backend-store-uri sqlite:///mlflow.db\n" in done.stdout
    assert "and open http://127.0.0.1:5000/#/experiments/1/runs" in done.stdout
    assert "db#" not in done.stdout
    assert (done.stderr, [path.name for path in tmp_path.glob("*mlflow*")]) == ("", ["mlflow.db"])
    [run] = MlflowTracker(f"sqlite:///{tmp_path}/mlflow.db", "x").runs()
    assert sum(map(len, run.curves.values())) == 109


def test_status_and_tags_follow_the_run(mlflow_sqlite, tmp_path):
    def export(steps, rate):
        mlflow_sqlite.export(
            save_state(tmp_path / "sft", training(steps), max_steps=12), params={"lr": rate}
        )
        return mlflow_sqlite.raw_run("sft")

    assert export(6, 0.5).info.status == "KILLED"
    run = export(12, 0.25)
    assert (run.info.status, run.data.params["lr"]) == ("FINISHED", "0.5")
    tags = {key: value for key, value in run.data.tags.items() if not key.startswith("logexport.")}
    assert tags == {
        "global_step": "12",
        "changed.lr": "0.25",
        "mlflow.runName": "sft",
        "mlflow.source.name": str(tmp_path / "sft"),
    }
    assert run.data.tags["logexport.clock"] == "unknown"


@pytest.mark.parametrize("destination", ["mlflow_sqlite", "mlflow_server"])
def test_a_deleted_experiment_is_explained(destination, request):
    tracker = request.getfixturevalue(destination)
    tracker.client.delete_experiment(
        tracker.client.create_experiment(tracker.options["experiment"])
    )
    assert "is deleted" in tracker.export(training(6))[0].error


def alter(database, *statements):
    with closing(sqlite3.connect(database)) as connection, connection:
        for statement in statements:
            connection.execute(statement)


def test_another_shape_goes_through_the_client_but_is_never_migrated(mlflow_sqlite):
    alter(mlflow_sqlite.database, "ALTER TABLE metrics ADD COLUMN extra TEXT")
    assert mlflow_sqlite.export(training(6))[0].status == "created"
    assert mlflow_sqlite.runs()[0].curves == curves_of(training(6))
    alter(
        mlflow_sqlite.database,
        "DROP TABLE inputs",
        "UPDATE alembic_version SET version_num = 'old'",
    )
    before = mlflow_sqlite.stored_bytes()
    assert "never migrates" in mlflow_sqlite.export(training(12))[0].error
    assert mlflow_sqlite.stored_bytes() == before


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (path := tmp_path / "notes.db").write_text("my notes" * 99)
    assert "not a database" in MlflowTracker(f"sqlite:///{path}", "x").export(training(6))[0].error
    assert path.read_text() == "my notes" * 99


def test_a_locked_database_is_reported_and_the_next_export_completes(mlflow_sqlite, monkeypatch):
    monkeypatch.setenv("LOGEXPORT_TIMEOUT", "0.2")
    with closing(sqlite3.connect(mlflow_sqlite.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "locked" in mlflow_sqlite.export(training(6))[0].error
    assert mlflow_sqlite.export(training(6), verify=True)[0].status == "created"


def test_a_request_under_way_keeps_its_settings_when_the_export_stops(mlflow_server):
    store = opening.open_client(mlflow_server.uri, create=True)
    closing_thread = threading.Thread(target=store.close)

    def request():
        closing_thread.start()
        closing_thread.join(0.2)
        return os.environ.get("MLFLOW_HTTP_REQUEST_MAX_RETRIES")

    assert store._ask(request) == "0"
    closing_thread.join()
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ


def test_mlflows_own_variables_apply(mlflow_sqlite):
    env = {"MLFLOW_TRACKING_URI": mlflow_sqlite.uri, "MLFLOW_EXPERIMENT_NAME": "x"}
    assert command("mlflow", DATA / "live/out", env=env).returncode == 0
    assert [run.name for run in mlflow_sqlite.runs()] == ["tiny-first"]
