"""Every store that is not plain SQLite, through `MlflowClient`."""

from __future__ import annotations

import heapq
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunStatus, RunTag
from mlflow.exceptions import MlflowException

from logexport.backends.mlflow import databricks
from logexport.backends.mlflow.attachments import attachments_of
from logexport.backends.mlflow.failures import SilenceError, judge
from logexport.backends.mlflow.hosts import has_mlflows_pages, limits_of, runs_page, scheme
from logexport.backends.mlflow.store import (
    EXPERIMENT_TAGS,
    KEY_TAG,
    Experiment,
    RunRow,
    deleted_experiment,
    milliseconds,
    points_of,
    unknown_experiment,
)
from logexport.backends.protocol import Curves, Points
from logexport.retrying import Retrier
from logexport.timeout import timeout_seconds

_FIRST_BATCH, _SMALLEST_BATCH = 200, 10


class ClientStore:
    def __init__(self, client: MlflowClient, uri: str, resources: ExitStack) -> None:
        self._client, self._uri, self._resources = client, uri, resources
        self._retrier = Retrier(uri, partial(judge, uri))
        self._batch_size = _FIRST_BATCH
        self._askers = 0
        self._asker_left = threading.Condition()
        # By run, its key and name; kept for a server that answers every search with all runs.
        self._unfiltered: dict[str, tuple[str | None, str]] | None = None

    def transaction(self) -> AbstractContextManager[object]:
        return nullcontext()

    def experiment_id(self, experiment: Experiment, create: bool) -> str | None:
        if scheme(self._uri) == "databricks" and not experiment.id:
            path = self._ask(partial(databricks.experiment_path, self._uri, experiment.name))
            experiment = Experiment(path, None)

        def look_up() -> str | None:
            if not experiment.id:
                found = self._client.get_experiment_by_name(experiment.name)
            else:
                try:
                    found = self._client.get_experiment(experiment.id)
                except MlflowException as error:
                    if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                        raise
                    raise unknown_experiment(experiment.id) from None
            if found and found.lifecycle_stage != "active":
                raise deleted_experiment(found.name)
            return str(found.experiment_id) if found else None

        if not create:
            return self._ask(look_up)
        new = partial(self._client.create_experiment, experiment.name, tags=EXPERIMENT_TAGS)
        return self._ask(lambda: look_up() or new())

    def tag_experiment(self, experiment_id: str, key: str, value: str) -> None:
        self._ask(partial(self._client.set_experiment_tag, experiment_id, key, value))

    def search(self, experiment_id: str, key: str | None) -> list[RunRow]:
        if key and self._unfiltered is not None:
            ids = [run_id for run_id, (own, _) in self._unfiltered.copy().items() if own == key]
            return list(map(self.get_run, ids))
        return self._search_by_key(experiment_id, key)

    def unmarked(self, experiment_id: str) -> list[RunRow]:
        """`mlflow.start_run` sets this tag, and logexport never does."""
        rows = self._search(experiment_id, "tags.`mlflow.source.type` LIKE '%'")
        return [row for row in rows if KEY_TAG not in row.tags and "loss" in row.latest]

    def has_name(self, experiment_id: str, name: str) -> bool:
        if self._unfiltered is not None:
            return any(own == name for _, own in self._unfiltered.copy().values())
        # A filter has no escapes, so every awkward character becomes LIKE's wildcard for one.
        pattern = re.sub(r"[^A-Za-z0-9/@-]", "_", name)
        similar = self._search(experiment_id, f"attributes.run_name LIKE '{pattern}'")
        return any(row.name == name for row in similar)

    def create_run(self, experiment_id: str, name: str, start: float, tags: dict[str, str]) -> str:
        attempts = 0

        def create() -> str:
            nonlocal attempts
            attempts += 1
            if attempts > 1:  # the request may have worked although its answer was lost
                for row in self._search_by_key(experiment_id, tags[KEY_TAG]):
                    if tags.items() <= row.tags.items():
                        return row.id
            return str(
                self._client.create_run(experiment_id, milliseconds(start), tags, name).info.run_id
            )

        run_id = self._ask(create)
        if self._unfiltered is not None:
            self._unfiltered[run_id] = tags[KEY_TAG], name
        return run_id

    def log_settings(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None:
        entities: dict[str, list[Any]] = {
            "params": [Param(key, value) for key, value in params.items()],
            "tags": [RunTag(key, value) for key, value in tags.items()],
        }
        if params or tags:
            self._ask(partial(self._client.log_batch, run_id, synchronous=True, **entities))

    def log_points(self, run_id: str, all_curves: list[Curves]) -> None:
        """One batch after another, so that whatever arrives is a prefix of each curve."""
        points = heapq.merge(*map(_metrics, all_curves), key=attrgetter("step"))
        while batch := list(islice(points, self._batch_size)):
            self._log_batch(run_id, batch)

    def finish(self, run_id: str, status: str, end: float) -> None:
        """Not by `set_terminated`, which prints links, and in MLflow 2 cannot be told not to."""
        update = self._client._tracking_client.store.update_run_info
        self._ask(partial(update, run_id, RunStatus.from_string(status), milliseconds(end), None))

    def get_run(self, run_id: str) -> RunRow:
        return _row(self._ask(partial(self._client.get_run, run_id)))

    def history(self, run_id: str, name: str) -> Points:
        points = self._ask(partial(self._client.get_metric_history, run_id, name))
        ordered = sorted(points, key=attrgetter("step", "timestamp"))
        return points_of([(point.step, point.value, point.timestamp) for point in ordered])

    def attachments(self, run_id: str) -> list[str]:
        return attachments_of(self._client, self._uri, run_id, self._ask)

    def delete_run(self, run_id: str) -> None:
        self._ask(partial(self._client.delete_run, run_id))
        (self._unfiltered or {}).pop(run_id, None)

    def page_of(self, experiment_id: str) -> str | None:
        if scheme(self._uri) == "databricks":
            return f"{databricks.workspace_url(self._uri)}/ml/experiments/{experiment_id}/runs"
        return runs_page(self._uri, experiment_id) if has_mlflows_pages(self._uri) else None

    def close(self) -> None:
        self._retrier.close()
        # A request under way still reads the settings; without them it retries for minutes.
        with self._asker_left:
            self._asker_left.wait_for(lambda: not self._askers)
        self._resources.close()

    def _log_batch(self, run_id: str, batch: list[Metric]) -> None:
        """Batches are sized to take a fraction of the timeout, however slow the link is."""
        began = time.monotonic()
        try:
            self._ask(partial(self._timed_batch, run_id, batch))
        except SilenceError:
            # If others were answered well after this was sent, the link has only slowed down.
            is_alive = self._retrier.last_answer > began + timeout_seconds() / 2
            if len(batch) <= _SMALLEST_BATCH or not is_alive:
                raise
            self._batch_size = size = max(_SMALLEST_BATCH, len(batch) // 4)
            for start in range(0, len(batch), size):
                self._log_batch(run_id, batch[start : start + size])

    def _timed_batch(self, run_id: str, batch: list[Metric]) -> None:
        began = time.monotonic()
        self._client.log_batch(run_id, metrics=batch, synchronous=True)
        if len(batch) >= self._batch_size:
            fitting = int(len(batch) * timeout_seconds() / 8 / (time.monotonic() - began + 1e-3))
            largest = limits_of(self._uri).points_a_batch
            self._batch_size = max(_SMALLEST_BATCH, min(fitting, largest))

    def _search_by_key(self, experiment_id: str, key: str | None) -> list[RunRow]:
        condition = f"= '{key}'" if key else "LIKE '%'"
        rows = list(self._search(experiment_id, f"tags.`{KEY_TAG}` {condition}"))
        wanted = [r for r in rows if KEY_TAG in r.tags and key in (None, r.tags[KEY_TAG])]
        if len(wanted) < len(rows) and self._unfiltered is None:  # as on GitLab
            self._unfiltered = {row.id: (row.tags.get(KEY_TAG), row.name) for row in rows}
        return wanted

    def _search(self, experiment_id: str, condition: str) -> Iterator[RunRow]:
        token = None
        while True:
            page = self._ask(
                partial(self._client.search_runs, [experiment_id], condition, page_token=token)
            )
            yield from (_row(run) for run in page if run.info.lifecycle_stage != "deleted")
            if not (token := page.token):
                return

    def _ask[T](self, request: Callable[[], T]) -> T:
        with self._asker_left:
            self._askers += 1
        try:
            return self._retrier.ask(request)
        finally:
            with self._asker_left:
                self._askers -= 1
                self._asker_left.notify_all()


def _metrics(curves: Curves) -> Iterator[Metric]:
    rows = zip(curves.steps, map(milliseconds, curves.times), *curves.columns.values(), strict=True)
    for step, timestamp, *values in rows:
        for name, value in zip(curves.columns, values, strict=True):
            yield Metric(name, value, timestamp, step)


def _row(run: Any) -> RunRow:
    info, data = run.info, run.data
    is_deleted = info.lifecycle_stage == "deleted"
    return RunRow(
        info.run_id, info.run_name or "", data.params, data.tags, data.metrics, is_deleted
    )
