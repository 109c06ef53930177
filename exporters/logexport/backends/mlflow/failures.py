"""The cause of a request's failure, what to do about it, and whether it may pass."""

from __future__ import annotations

from traceback import walk_tb

import requests
from mlflow.exceptions import MlflowException

from logexport.backends.mlflow.hosts import scheme
from logexport.errors import DestinationError, ExportError, LoginError, causes_of
from logexport.retrying import TOO_MANY_REQUESTS, Verdict

_LOGINS = {
    "databricks": "run 'databricks auth login', or set DATABRICKS_HOST and DATABRICKS_TOKEN",
    "azureml": "run 'az login'",
    "arn": "check your AWS credentials, and that they allow sagemaker-mlflow actions",
}
_LOGIN = "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"


class SilenceError(DestinationError):
    pass


def judge(uri: str, error: Exception) -> Verdict:
    message, causes = " ".join(str(error).split()), causes_of(error)
    if not isinstance(error, MlflowException):
        return Verdict(DestinationError(f"{uri} failed: {type(error).__name__}: {message[:300]}"))
    if any(type(cause).__name__ == "NoCredentialsError" for cause in causes):  # botocore's
        return Verdict(LoginError(f"no AWS credentials were found for {uri}; run 'aws configure'"))
    if any(isinstance(cause, TimeoutError | requests.Timeout) for cause in causes):
        return Verdict(SilenceError(f"{uri} does not answer; export again when it does"))
    if any(isinstance(cause, requests.ConnectionError) for cause in causes):
        advice = "check the URI and the server"
        return Verdict(
            DestinationError(f"cannot reach {uri} ({causes[-1]}); {advice}"), retry_for=0.2
        )
    status = status_of(error)
    reason = (
        message.rpartition("Response body: ")[2].strip("'").removeprefix("INTERNAL_ERROR: ")[:300]
    )
    if "Invalid Host header" in reason:
        advice = "start it with this host name in --allowed-hosts (MLFLOW_SERVER_ALLOWED_HOSTS)"
        return Verdict(DestinationError(f"{uri} answered {status}: {reason}; {advice}"))
    if status in (401, 403):
        advice = _LOGINS.get(scheme(uri), _LOGIN)
        rights = ", for a user who may write to this experiment" * (status == 403)
        return Verdict(
            LoginError(f"{uri} refused the login ({status}: {reason}); {advice}{rights}")
        )
    is_passing = status >= 500 or status == 408 or error.error_code == "RESOURCE_ALREADY_EXISTS"
    refusal = ExportError(f"MLflow answered {status}: {reason}")
    return Verdict(refusal, 0.3 * is_passing, is_rate_limit=status == TOO_MANY_REQUESTS)


def status_of(error: MlflowException) -> int:
    return int(_status_of_response(causes_of(error)) or error.get_http_status_code())


def _status_of_response(causes: list[BaseException]) -> int | None:
    """The client drops the response, and takes any failure that is not MLflow's own for a 500."""
    frames = (frame for cause in causes for frame, _ in walk_tb(cause.__traceback__))
    responses = (frame.f_locals.get("response") for frame in frames)
    statuses = (getattr(r, "status_code", None) or getattr(r, "status", None) for r in responses)
    return next((status for status in statuses if isinstance(status, int) and status >= 400), None)
