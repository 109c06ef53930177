"""What the exporter needs of MLflow, by either route: the client, or SQLite directly."""

from __future__ import annotations

import sys
from array import array
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from logexport.backends.protocol import Curves, Points
from logexport.callbacks import OWN_TAG
from logexport.errors import DestinationError

KEY_TAG = OWN_TAG
PARENT_TAG = "mlflow.parentRunId"
# Without this, MLflow 3 opens an experiment on its pages for traces.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_LARGEST = sys.float_info.max


class Experiment(NamedTuple):
    name: str
    id: str | None  # if given, it decides


class RunRow(NamedTuple):
    id: str
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    latest: dict[str, float]
    is_deleted: bool = False


class Store(Protocol):
    def transaction(self) -> AbstractContextManager[object]: ...

    def experiment_id(self, experiment: Experiment, create: bool) -> str | None: ...

    def tag_experiment(self, experiment_id: str, key: str, value: str) -> None: ...

    def search(self, experiment_id: str, key: str | None) -> list[RunRow]:
        """The runs with this key, or with any."""

    def unmarked(self, experiment_id: str) -> list[RunRow]:
        """Those with a `loss`, each with at least that and its `output_dir`."""

    def has_name(self, experiment_id: str, name: str) -> bool: ...

    def create_run(
        self, experiment_id: str, name: str, start: float, tags: dict[str, str]
    ) -> str: ...

    def log_settings(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None: ...

    def log_points(self, run_id: str, all_curves: list[Curves]) -> None: ...

    def finish(self, run_id: str, status: str, end: float) -> None: ...

    def get_run(self, run_id: str) -> RunRow: ...

    def history(self, run_id: str, name: str) -> Points: ...

    def attachments(self, run_id: str) -> list[str]:
        """What refers to the run, beside its own params, tags and metrics."""

    def delete_run(self, run_id: str) -> None: ...

    def page_of(self, experiment_id: str) -> str | None:
        """The address of the experiment's runs, if the store has pages of its own."""

    def close(self) -> None: ...


def clamped(values: array[float]) -> array[float]:
    """MLflow's SQL stores keep Infinity as the largest finite number."""
    return array(
        "d", [_LARGEST if v > _LARGEST else -_LARGEST if v < -_LARGEST else v for v in values]
    )


def points_of(rows: list[tuple[int, float, int]]) -> Points:
    """Of steps, values and milliseconds. A store that is not SQL gives Infinity back."""
    steps, values, times = zip(*rows, strict=True) if rows else ((), (), ())
    seconds = array("d", [time / 1000 for time in times])
    return Points(array("q", steps), clamped(array("d", values)), seconds)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def deleted_experiment(name: str) -> DestinationError:
    return DestinationError(
        f"the experiment '{name}' is deleted, and MLflow keeps its name blocked; restore it "
        "('mlflow experiments restore'), purge it ('mlflow gc'), or give another --experiment"
    )


def unknown_experiment(number: str) -> DestinationError:
    return DestinationError(f"there is no experiment with the id {number} (MLFLOW_EXPERIMENT_ID)")
