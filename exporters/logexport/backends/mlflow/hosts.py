"""What a tracking URI points to, and the limits of hosted MLflow."""

from __future__ import annotations

import os
import re
import sys
from glob import glob
from typing import NamedTuple
from urllib.parse import unquote, urlencode

from logexport.retrying import log

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_DEFAULT_FILE = "mlflow.db"
_FILE_STORE = "mlruns"


class Limits(NamedTuple):
    """What a run can hold, by the host's documentation."""

    host: str = ""
    points_a_batch: int = 1000
    points: int = sys.maxsize
    metric_names: int = sys.maxsize
    params: int = sys.maxsize
    param_characters: int = sys.maxsize
    tags: int = sys.maxsize
    tag_characters: int = 5000  # the least that any MLflow keeps
    key_characters: int = 250
    keeps_first_tag: bool = False


_AZURE = Limits(
    "Azure ML",
    points_a_batch=250,
    metric_names=50,
    params=200,
    param_characters=500,
    tags=50,
    tag_characters=1000,
    key_characters=100,
)
_LIMITS = {"azureml": _AZURE, "databricks": Limits("Databricks", points=10**6, params=1600)}
_GITLAB = Limits("GitLab", param_characters=250, keeps_first_tag=True)
_GITLAB_API = r"https?://.+/api/v4/projects/[^/]+/ml/mlflow/?"
PLUGINS = {"arn": "sagemaker-mlflow", "azureml": "azureml-mlflow"}


def tracking_uri(given: str | os.PathLike[str] | None) -> str:
    uri = os.fspath(given or os.environ.get("MLFLOW_TRACKING_URI") or _default())
    if uri.startswith("sqlite:///"):  # a question mark that no option follows is part of the name
        return re.sub(r"\?(?!\w+=)", "%3F", uri)
    if "://" in uri or not uri.endswith((".db", ".sqlite", ".sqlite3")):
        return uri
    path = re.sub(r"[%?#]", lambda sign: f"%{ord(sign[0]):02X}", os.path.expanduser(uri))
    return f"sqlite:///{path}"


def explain_default(given: str | os.PathLike[str] | None) -> None:
    """MLflow's own default is `./mlruns` wherever that holds runs."""
    if given or os.environ.get("MLFLOW_TRACKING_URI") or _default() == _FILE_STORE:
        return
    if _has_file_store():
        cause = "is here too" if _allows_file_store() else "is used, since MLflow is retiring those"
        log.warning(
            f"./{_FILE_STORE} is a file store, but {_DEFAULT_FILE} {cause}. To export into the "
            f"folder, set MLFLOW_ALLOW_FILE_STORE=true and give --tracking-uri {_FILE_STORE}"
        )


def scheme(uri: str) -> str:
    """ "file" for a folder. A single letter is a drive."""
    named = re.match(r"([a-zA-Z][\w.-]+)(?:\+\w+)?:|(databricks)$", uri)
    return (named[1] or named[2]).lower() if named else "file"


def is_database(uri: str) -> bool:
    return scheme(uri) in _DATABASES


def is_server(uri: str) -> bool:
    return scheme(uri) != "file" and not is_database(uri)


def runs_page(server: str, experiment_id: str) -> str:
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs"


def training_view() -> str:
    """The query for a page's address. Without it, MLflow 3 shows the pages for traces."""
    query = {"workflowType": "machine_learning"}
    if workspace := os.environ.get("MLFLOW_WORKSPACE"):
        query["workspace"] = workspace
    return f"?{urlencode(query)}"


def has_mlflows_pages(uri: str) -> bool:
    """GitLab's URI is that of an API, and does not show where the project's pages are."""
    return scheme(uri) in ("http", "https") and limits_of(uri) is not _GITLAB


def takes_shared_views(uri: str) -> bool:
    """Other hosts' pages are their own."""
    return has_mlflows_pages(uri) or not is_server(uri)


def limits_of(uri: str) -> Limits:
    if re.fullmatch(_GITLAB_API, uri):
        return _GITLAB
    return _LIMITS.get(scheme(uri), Limits())


def sqlite_path(uri: str) -> str | None:
    if not uri.startswith("sqlite:///"):
        return None
    return unquote(uri.removeprefix("sqlite:///").partition("?")[0])


def _default() -> str:
    stays = _has_file_store() and _allows_file_store() and not os.path.exists(_DEFAULT_FILE)
    return _FILE_STORE if stays else _DEFAULT_FILE


def _has_file_store() -> bool:
    return bool(glob(f"{_FILE_STORE}/[0-9]*/meta.yaml"))


def _allows_file_store() -> bool:
    return os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
