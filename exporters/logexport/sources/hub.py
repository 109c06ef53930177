"""A repository on the Hugging Face Hub, which allows only some hundred API calls in five minutes.

huggingface_hub's own file system lists folder by folder, and waits for ever on a silent server.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import IO, Any
from urllib.parse import quote

from huggingface_hub import constants, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from logexport.errors import DestinationError, MissingFileError, SourceError
from logexport.retrying import TOO_MANY_REQUESTS, Retrier, Verdict
from logexport.sources import layout
from logexport.sources.links import HubLink
from logexport.sources.remote import RemoteFiles, explained, open_file_system
from logexport.timeout import timeout_seconds

Entry = dict[str, Any]

_DATES_A_CALL = 100
_LOG_IN = "run 'hf auth login' or set HF_TOKEN"


class _StatusError(Exception):
    """An answer's status and headers, from either of the two clients."""


class HubFiles(RemoteFiles):
    def __init__(self, link: HubLink) -> None:
        revision = f"@{quote(link.revision, safe='')}" * (link.revision != "main")
        self._top = f"{link.kind}s/" * (link.kind != "model") + link.name + revision
        super().__init__("hf", _Repository(link, self._top), f"{self._top}/{link.path}".rstrip("/"))

    def split(self, path: str) -> tuple[str, str]:
        parent, name = super().split(path)
        return parent, name.partition("@")[0] if path.rstrip("/") == self._top else name


class _Repository:
    """As much of an fsspec file system as `RemoteFiles` uses."""

    def __init__(self, link: HubLink, top: str) -> None:
        self._link, self._top = link, top
        self._headers = build_hf_headers(library_name="logexport")
        self._web = open_file_system("https://", headers=self._headers)[0]
        self._folders: dict[str, dict[str, Entry]] = {}
        self._retrier = Retrier("the Hub", self._judge)

    def info(self, path: str) -> Entry:
        if path == self._top:
            return {"type": "directory"}
        if entry := self._folder(posixpath.dirname(path)).get(path):
            return entry
        raise FileNotFoundError(path)

    def ls(self, path: str, detail: bool) -> list[Entry]:
        return list(self._folder(path).values())

    def open(self, path: str, mode: str, block_size: int | None) -> IO[bytes]:
        link = self._link
        url = hf_hub_url(link.name, self._inner(path), repo_type=link.kind, revision=link.revision)
        size = self.info(path)["size"]

        def request() -> IO[bytes]:
            try:
                stream: IO[bytes] = self._web.open(url, mode, block_size=0, size=size)
                stream.read(0)  # makes the request
            except Exception as error:
                if headers := getattr(error, "headers", None):
                    raise _StatusError(getattr(error, "status", 0), headers) from None
                raise
            return stream

        return self._patiently(request)

    def _inner(self, path: str) -> str:
        return path.removeprefix(self._top).strip("/")

    def _folder(self, path: str) -> dict[str, Entry]:
        """The folder that was asked for is listed with all below it."""
        if path not in self._folders and f"{path}/".startswith(f"{self._top}/"):
            inner = self._inner(path)
            listed = list(self._listed(inner, is_recursive=inner == self._link.path.strip("/")))
            dates = self._dates([e["path"] for e in listed if _needs_date(e)])
            found: dict[str, dict[str, Entry]] = defaultdict(dict, {path: {}})
            for entry in listed:
                name = f"{self._top}/{entry['path']}"
                described = {**entry, "name": name, "mtime": dates.get(entry["path"])}
                found[posixpath.dirname(name)][name] = described
            self._folders |= found
        return self._folders.get(path, {})

    def _listed(self, folder: str, is_recursive: bool) -> Iterator[Entry]:
        query = "?recursive=true" * is_recursive
        url: str | None = f"{self._api('tree')}/{quote(folder)}".rstrip("/") + query
        while url:
            response = self._request("GET", url)
            yield from response.json()
            url = response.links.get("next", {}).get("url")

    def _dates(self, paths: list[str]) -> dict[str, datetime]:
        """A listing with dates has only 50 entries a page, weights and all."""
        dates = {}
        for start in range(0, len(paths), _DATES_A_CALL):
            form = {"paths": paths[start : start + _DATES_A_CALL], "expand": True}
            for entry in self._request("POST", self._api("paths-info"), data=form).json():
                if commit := entry.get("lastCommit"):
                    dates[entry["path"]] = datetime.fromisoformat(commit["date"])
        return dates

    def _api(self, action: str) -> str:
        kind, name, revision, _ = self._link
        return f"{constants.ENDPOINT}/api/{kind}s/{name}/{action}/{quote(revision, safe='')}"

    def _request(self, method: str, url: str, **content: Any) -> Any:
        def request() -> Any:
            response = get_session().request(
                method, url, headers=self._headers, timeout=timeout_seconds(), **content
            )
            if response.status_code >= 400:
                raise _StatusError(response.status_code, response.headers)
            return response

        return self._patiently(request)

    def _patiently[T](self, request: Callable[[], T]) -> T:
        """Waits out a rate limit, and a fault of the server that passes."""

        try:
            return self._retrier.ask(request)
        except DestinationError:  # the limit has lasted too long
            raise self._refusal(TOO_MANY_REQUESTS, {}) from None

    def _judge(self, error: Exception) -> Verdict:
        if not isinstance(error, _StatusError):
            with explained():
                raise error
        status, headers = error.args
        is_limit = status == TOO_MANY_REQUESTS
        return Verdict(self._refusal(status, headers), 0.3 * (status >= 500), is_limit)

    def _refusal(self, status: int, headers: Any) -> SourceError:
        code, reason = headers.get("X-Error-Code"), headers.get("X-Error-Message") or status
        if code == "EntryNotFound":
            return MissingFileError()
        if code == "GatedRepo":
            advice = f"; accept its terms on the repository's page, then {_LOG_IN}"
        elif code == "RepoNotFound" or status in (401, 403):
            advice = f"; check the name, and for a private repository {_LOG_IN}"
        else:
            advice = (
                f"; try again in five minutes, or {_LOG_IN}"
                if status == 429
                else "; try again later"
            )
        return SourceError(f"the Hub refused '{self._link.name}' ({reason}){advice}")


def _needs_date(entry: Entry) -> bool:
    name = posixpath.basename(entry["path"])
    checkpoint = layout.checkpoint_number(posixpath.basename(posixpath.dirname(entry["path"])))
    is_trace = layout.is_log(name) or layout.may_be_trace(name, is_local=False)
    return entry["type"] == "file" and (is_trace or (layout.is_wanted(name) and checkpoint is None))
