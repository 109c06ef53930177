"""What hangs on an MLflow run beside its params, tags and metrics, as the client shows it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository

from logexport.backends.mlflow.failures import status_of
from logexport.backends.mlflow.hosts import scheme
from logexport.backends.mlflow.store import PARENT_TAG

Ask = Callable[[Callable[[], Any]], Any]  # makes a request, with retries

_NO_SUCH_FEATURE = (400, 404, 405, 501)
_FORBIDDEN = 403
_EXPERIMENTS_A_SEARCH = 100


def attachments_of(client: MlflowClient, uri: str, run_id: str, ask: Ask) -> list[str]:
    run = ask(partial(client.get_run, run_id))
    lookups: dict[str, Callable[[Any], object]] = {
        "artifacts": partial(_artifacts, client, uri),
        "inputs": _inputs,
        "logged models": partial(_logged_models, client),
        "model versions": partial(_model_versions, client),
        "child runs": partial(_child_runs, client),
        "traces": partial(_traces, client),
    }
    found = (ask(partial(_named_if_any, name, look_up, run)) for name, look_up in lookups.items())
    return list(filter(None, found))


def _named_if_any(name: str, look_up: Callable[[Any], object], run: Any) -> str | None:
    """A host that lacks a feature has nothing of it. One that will not tell may have."""
    try:
        return name if look_up(run) else None
    except MlflowException as error:
        if status_of(error) == _FORBIDDEN:
            return f"perhaps {name}, which this login may not list"
        if status_of(error) not in _NO_SUCH_FEATURE:
            raise
        return None


def _artifacts(client: MlflowClient, uri: str, run: Any) -> object:
    root = run.info.artifact_uri
    if scheme(root) != "mlflow-artifacts" or scheme(uri) not in ("http", "https"):
        return client.list_artifacts(run.info.run_id)
    # MLflow 2 would ask the global tracking URI for these, and not the client's.
    served = get_artifact_repository(MlflowArtifactsRepository.resolve_uri(root, uri))
    return served.list_artifacts()


def _inputs(run: Any) -> object:
    return any(getattr(run.inputs, kind, None) for kind in ("dataset_inputs", "model_inputs"))


def _logged_models(client: MlflowClient, run: Any) -> object:
    if not hasattr(client, "search_logged_models"):  # MLflow 2 keeps them among the artifacts
        return None
    return getattr(run.outputs, "model_outputs", None) or client.search_logged_models(
        [run.info.experiment_id], f"source_run_id = '{run.info.run_id}'", max_results=1
    )


def _model_versions(client: MlflowClient, run: Any) -> object:
    return client.search_model_versions(f"run_id = '{run.info.run_id}'", max_results=1)


def _child_runs(client: MlflowClient, run: Any) -> bool:
    """They can be in any experiment. The tag is checked, since some hosts ignore a filter."""
    run_id = run.info.run_id
    others = (found.experiment_id for found in client.search_experiments())
    experiments = list(dict.fromkeys([run.info.experiment_id, *others]))
    for start in range(0, len(experiments), _EXPERIMENTS_A_SEARCH):
        some = experiments[start : start + _EXPERIMENTS_A_SEARCH]
        runs = client.search_runs(some, f"tags.`{PARENT_TAG}` = '{run_id}'")
        if any(other.data.tags.get(PARENT_TAG) == run_id for other in runs):
            return True
    return False


def _traces(client: MlflowClient, run: Any) -> object:
    """Through the store, since the client would also download each trace."""
    condition = f"metadata.`mlflow.sourceRun` = '{run.info.run_id}'"
    store = client._tracking_client.store
    return store.search_traces([run.info.experiment_id], condition, max_results=1)[0]
