"""Keeps the mark in a run's tags. It is written before any point, and sealed after the last."""

from __future__ import annotations

import os
from threading import Lock

from logexport.backends.files import server_lock_path
from logexport.backends.mark import Mark
from logexport.backends.mlflow import hosts, opening, packing
from logexport.backends.mlflow.dialect import DIALECT
from logexport.backends.mlflow.packing import MARK_TAG, SEAL_TAG, params_of
from logexport.backends.mlflow.sqlite import SqliteStore, has_expected_shape, is_blank
from logexport.backends.mlflow.store import Experiment, RunRow, Store
from logexport.backends.mlflow.view import SharedView
from logexport.backends.protocol import LiveLog, LiveRun, Points, Stored, Update
from logexport.callbacks import mlflow_rows
from logexport.errors import DestinationError, ExportError

_STATUSES = {"unfinished": "KILLED", "running": "RUNNING"}
_LONGEST_RUN_NAME = 250


class MlflowExporter:
    def __init__(self, uri: str, experiment: Experiment) -> None:
        self._uri, self._experiment = uri, experiment
        self._limits = hosts.limits_of(uri)
        self._path = hosts.sqlite_path(uri)
        self.concurrency = 8 if hosts.is_server(uri) else 1
        self.lock_path = (
            f"{os.path.realpath(self._path)}.logexport.lock"
            if self._path
            else server_lock_path(uri.rstrip("/"), *experiment)
        )
        self._mutex = Lock()
        self._store: Store | None = None
        self._experiment_id: str | None = None
        self._has_looked = False
        self._failure: DestinationError | None = None

    def find(self, key: str | None) -> list[Stored]:
        if not (opened := self._open(create=False)):
            return []
        store, experiment_id = opened
        return [self._stored(row) for row in store.search(experiment_id, key)]

    def find_all(self) -> list[Stored]:
        return self.find(None)

    def find_again(self, stored: Stored) -> list[Stored]:
        store, _ = self._writable()
        row = store.get_run(stored.id)
        return [] if row.is_deleted else [self._stored(row)]

    def additions(self, stored: Stored) -> list[str]:
        store, _ = self._writable()
        row, names = store.get_run(stored.id), stored.mark.names
        metrics = sorted(row.latest.keys() - {*names.curves.values(), *names.finals.values()})
        notes = ["notes"] if row.tags.get("mlflow.note.content") else []
        return metrics + notes + store.attachments(stored.id)

    def find_live(self) -> list[LiveRun]:
        opened = self._open(create=False)
        return [
            LiveRun(
                row.id,
                row.name,
                self._location(row.id),
                row.latest["loss"],
                row.params.get("output_dir"),
            )
            for row in (opened[0].unmarked(opened[1]) if opened else ())
        ]

    def read_live(self, run: LiveRun) -> LiveLog:
        store, _ = self._writable()
        row = store.get_run(run.id)
        names = [name for name in row.latest if not name.startswith("system/")]
        curves = [store.history(run.id, name) for name in names]
        stamps, rows = mlflow_rows([list(zip(c.times, c.steps, strict=True)) for c in curves])
        records: list[dict[str, float]] = [{"step": step} for _, step in stamps]
        for name, own_rows, curve in zip(names, rows, curves, strict=True):
            for at, value in zip(own_rows, curve.values, strict=True):
                records[at][name] = value
        return LiveLog(records, row.params)

    def overview(self) -> tuple[str | None, str] | None:
        """The page of the experiment's runs, if the store has pages, and the experiment's id."""
        opened = self._open(create=False)
        return opened and (opened[0].page_of(opened[1]), opened[1])

    def share(self, view: SharedView) -> None:
        store, experiment_id = self._writable()
        with store.transaction():
            store.tag_experiment(experiment_id, view.tag, view.state)

    def has_name(self, name: str) -> bool:
        opened = self._open(create=False)
        return opened is not None and opened[0].has_name(opened[1], _fitted(name))

    def check(self, update: Update) -> None:
        packing.check(update, self._limits)

    def write(self, update: Update) -> Stored:
        store, experiment_id = self._writable()
        mark = update.mark
        mark_tags, params, tags = packing.labels_of(update, self._limits)
        with store.transaction():
            if update.earlier:
                run_id = update.earlier.id
                store.log_settings(run_id, {}, mark_tags)
            else:
                run_id = store.create_run(
                    experiment_id, _fitted(update.name), mark.start, mark_tags
                )
            store.log_settings(run_id, params, tags)
            store.log_points(run_id, update.curves_and_finals())
            _confirm(store.get_run(run_id), update)
            store.finish(run_id, _STATUSES.get(mark.training, "FINISHED"), mark.end)
            store.log_settings(run_id, {}, {SEAL_TAG: mark.seal})
        return update.applied(run_id, self._location(run_id))

    def read(self, stored: Stored) -> dict[str, Points]:
        store, _ = self._writable()
        names = filter(
            None, [*stored.mark.names.curves.values(), *stored.mark.names.finals.values()]
        )
        return {name: store.history(stored.id, name) for name in names}

    def remove(self, stored: Stored) -> None:
        store, _ = self._writable()
        with store.transaction():
            store.delete_run(stored.id)

    def close(self) -> None:
        with self._mutex:
            self._failure = DestinationError("the export was interrupted")
            if self._store:
                self._store.close()

    def _writable(self) -> tuple[Store, str]:
        opened = self._open(create=True)
        assert opened
        return opened

    def _open(self, create: bool) -> tuple[Store, str] | None:
        with self._mutex:
            if self._failure:  # other threads have queued behind the one that found out
                raise self._failure
            try:
                self._store = self._store or self._open_store(create)
                if self._store and self._experiment_id is None and (create or not self._has_looked):
                    self._experiment_id = self._store.experiment_id(self._experiment, create)
                    self._has_looked = True
            except ExportError as error:
                self._failure = (
                    error if isinstance(error, DestinationError) else DestinationError(error)
                )
                raise self._failure from error
        return (self._store, self._experiment_id) if self._store and self._experiment_id else None

    def _open_store(self, create: bool) -> Store | None:
        if self._path and is_blank(self._path):
            if not create:
                return None
            opening.create_database(self._path)
        if self._path and has_expected_shape(self._path) and not os.environ.get("MLFLOW_WORKSPACE"):
            return SqliteStore(self._path)
        return opening.open_client(self._uri, create)

    def _stored(self, row: RunRow) -> Stored:
        mark = Mark.decode(packing.joined(row.tags, MARK_TAG))
        finals = {
            name: row.latest[name] for name in mark.names.finals.values() if name in row.latest
        }
        name = mark.name if row.name == _fitted(mark.name) else row.name
        complete = row.tags.get(SEAL_TAG) == mark.seal
        return Stored(
            row.id, name, self._location(row.id), mark, complete, params_of(row), row.tags, finals
        )

    def _location(self, run_id: str) -> str:
        assert self._store
        page = self._store.page_of(str(self._experiment_id))
        return f"{page}/{run_id}{hosts.training_view()}" if page else run_id


def _fitted(name: str) -> str:
    return name[-_LONGEST_RUN_NAME:]


def _confirm(row: RunRow, update: Update) -> None:
    for curves in update.curves_and_finals():
        for name, values in curves.columns.items():
            if name not in row.latest or not DIALECT.stores_alike(row.latest[name], values[-1]):
                raise ExportError(
                    f"MLflow accepted {name} but does not give its last value back; export again"
                )
    if missing := sorted(update.params.keys() - params_of(row).keys()):
        raise ExportError(
            f"MLflow accepted the param {missing[0]} but does not give it back; export again"
        )
