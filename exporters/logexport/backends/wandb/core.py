"""wandb's service process, through the private names that `wandb.Api` and `wandb sync` use.

`Api` spends several requests where one will do, and the command tells neither progress nor
failure. All that depends on wandb's version is here. A run file needs only wandb's record messages,
and only fields that every version has.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import wandb

from logexport.backends.wandb.versions import private_names
from logexport.errors import LoginError
from logexport.timeout import timeout_seconds

with private_names():
    from wandb.apis.public import HistoryScan
    from wandb.apis.public.service_api import ServiceApi
    from wandb.sdk.lib.wbauth import authenticate_session

# How wandb 0.28 tells of a 429 and of a 5xx alike. Waiting suits the first, and does no harm.
WITHOUT_STATUS = r"giving up after \d+ attempt\(s\)$"
_LARGEST_REQUEST = 10 << 20
_LARGE_ANSWER = 4 << 20
_SLOWEST_LINK = 20_000  # bytes within the timeout
_FOR_EVER = 1_000_000  # retries, or seconds
_ERROR = 40  # a message's severity


class Core:
    @private_names()
    def __init__(self, scratch: str) -> None:
        self._setup = wandb.setup()
        self.url: str = self._setup.settings.base_url
        try:
            login = authenticate_session(host=self.url, source="logexport")
        except wandb.errors.AuthenticationError as error:
            raise LoginError(f"{error}; run 'wandb login --relogin'") from error
        except wandb.errors.UsageError:  # it would ask for a key, but this process has no terminal
            login = None
        if not login:
            raise LoginError(
                "no W&B login was found; run 'wandb login', set WANDB_API_KEY, or use --offline"
            )
        self.default_entity: str | None = self._setup.settings.entity
        self.app_url: str = self._setup.settings.app_url.rstrip("/")
        self.cache = str(wandb.env.get_cache_dir())
        # The user's settings are read. What the service leaves behind goes to the scratch folder.
        os.environ.update(dict.fromkeys(("WANDB_CACHE_DIR", "WANDB_DATA_DIR"), scratch))
        wandb.setup(wandb.Settings(root_dir=scratch))
        self._connection = self._setup.ensure_service()
        # No retries would mean the default of twenty.
        self._api = ServiceApi(self._settings(retries=1, size=_LARGE_ANSWER))

    @private_names()
    def graphql(self, query: str, variables: dict[str, Any], timeout: float | None = None) -> Any:
        return self._api.execute_graphql(query, variables, timeout)

    @private_names()
    def history(
        self, entity: str, project: str, run_id: str, last_step: int, page: int
    ) -> Iterator[dict[str, Any]]:
        """From Parquet files and live rows. After a failure, it goes on where it was."""
        run: Any = SimpleNamespace(entity=entity, project=project, id=run_id)
        steps = {"min_step": 0, "max_step": last_step + 1, "page_size": page}
        scan = HistoryScan(run, service_api=self._api, keys=None, use_cache=False, **steps)
        return iter(scan.__next__, None)

    @private_names()
    def sync(self, path: str, resume: bool) -> Sync:
        """Starts the upload of a run file, for a new run or as more of one.

        It retries until it is cancelled.
        """
        folder = os.path.dirname(path)
        size = min(2 * os.path.getsize(path), _LARGEST_REQUEST)
        settings = self._settings(retries=_FOR_EVER, size=size)
        settings.root_dir, settings.init_timeout = folder, _FOR_EVER
        settings.resume = "allow" if resume else None
        overrides = dict.fromkeys(("entity", "project", "run_id", "job_type"), "")
        run, connection = self._setup.asyncer.run, self._connection
        opening = run(
            lambda: connection.init_sync(
                {Path(path)}, settings, cwd=None, live=False, tag_replacements={}, **overrides
            )
        )
        number = opening.wait_or(timeout=None).id
        return Sync(
            run(lambda: connection.sync(number, parallelism=1)),
            lambda: run(lambda: connection.sync_status(number)).wait_or(timeout=None),
            Path(folder),
        )

    def _settings(self, retries: int, size: int) -> Any:
        """A request that takes long is cut off only when no working link could be so slow."""
        settings = self._setup.settings.model_copy()
        for channel in ("graphql", "file_stream"):
            seconds = {
                "retry_wait_min": 1,  # wandb takes whole seconds only
                "retry_wait_max": max(1, timeout_seconds() // 2),
                "timeout": round(timeout_seconds() * (1 + size / _SLOWEST_LINK)) + 1,
            }
            setattr(settings, f"x_{channel}_retry_max", retries)
            for name, value in seconds.items():
                setattr(settings, f"x_{channel}_{name}_seconds", float(value))
        return settings


def stop_service() -> None:
    """Kills wandb's service, which would notice by itself, but only after it has sent more."""
    with suppress(AttributeError, KeyError, OSError):
        process = sys.modules["wandb.sdk.wandb_setup"]._singleton._connection._proc._process
        process.kill()
        process.wait()


class Sync:
    def __init__(self, handle: Any, status: Callable[[], Any], folder: Path) -> None:
        self._handle, self._status, self._folder = handle, status, folder
        self._messages: list[Any] = []

    @private_names()
    def wait(self) -> None:
        self._messages.extend(self._handle.wait_or(timeout=None).messages)

    @private_names()
    def setbacks(self) -> list[str]:
        """Why requests are being repeated now, as in "retrying HTTP 429: rate limit exceeded"."""
        status = self._status()
        self._messages.extend(status.new_messages)
        operations = (operation for stats in status.stats for operation in stats.operations)
        return [operation.error_status for operation in operations if operation.error_status]

    @private_names()
    def refusal(self) -> str | None:
        """Once it has ended. Only the log has the status, and the reason for refusing rows."""
        logs = self._folder.glob("wandb/logs/*.log")
        status, reason = "", next((m.content for m in self._messages if m.severity >= _ERROR), "")
        for line in (line for log in logs for line in log.read_bytes().splitlines() if reason):
            with suppress(ValueError):
                entry = json.loads(line)
                status = entry.get("status", status) if entry["level"] == "ERROR" else status
                if entry["msg"].startswith("filestream: fatal error"):
                    reason = entry["msg"].rpartition("file_stream: ")[2]
        return f"HTTP {status}: {reason}" if status else reason or None

    @private_names()
    def cancel(self) -> None:
        self._handle.cancel()
