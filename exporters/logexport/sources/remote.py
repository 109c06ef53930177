"""URLs, through fsspec. Only listings and the wanted files are fetched."""

from __future__ import annotations

import io
import logging
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import IO, Any
from urllib.parse import quote, unquote, urlsplit

from logexport import limits
from logexport.errors import MissingFileError, SourceError, missing_extra
from logexport.sources.files import File, Listing, spool
from logexport.sources.layout import SIDE_FILES, is_console_name
from logexport.sources.links import github_repository
from logexport.timeout import timeout_seconds

_S3_TRIES = 2
_NOT_FOUND = 404
_FILE_ENDINGS = (".json", ".jsonl", ".csv", ".txt", ".ipynb", ".log", ".out", ".md")


class SilentServerError(SourceError):
    pass


class RemoteFiles:
    def __init__(self, scheme: str, fs: Any, root: str) -> None:
        self._scheme, self._fs, self.root = scheme, fs, root
        self._is_web = scheme in ("http", "https")
        self._entries: dict[str, dict[str, Any]] = {}  # of the other files that were listed
        self._silence: SilentServerError | None = None

    @staticmethod
    def of(url: str) -> RemoteFiles:
        scheme = url.partition("://")[0]
        fs, path = open_file_system(url)
        if scheme == "s3":
            fs.retries = _S3_TRIES
        return RemoteFiles(scheme, fs, url if scheme in ("http", "https") else path)

    def is_folder(self, path: str) -> bool:
        with self._explained():
            info = self._fs.info(path)
        if self._is_web:
            has_extension = self.split(path)[1].endswith(_FILE_ENDINGS)
            return info.get("mimetype") == "text/html" and not has_extension
        return bool(info["type"] == "directory")

    def file(self, path: str) -> File:
        with self._explained():
            return self._file(path, self._fs.info(path))

    def list(self, path: str, wanted: Callable[[str], bool]) -> Listing:
        listing = Listing({}, [], [], [])
        with self._explained():
            entries = self._fs.ls(path.rstrip("/") + "/" * self._is_web, detail=True)
        for entry in sorted(entries, key=lambda entry: entry["name"]):
            parent, name = self.split(entry["name"])
            if self.identity(parent) != self.identity(path) or name in ("", ".", ".."):
                continue
            if entry["type"] == "directory":
                listing.folders.append(name)
            elif wanted(name):
                listing.files[name] = self._file(entry["name"], entry)
            else:
                listing.other_files.append(name)
                self._entries[self.join(path, name)] = entry
        return listing

    def other_file(self, path: str) -> File | None:
        entry = self._entries.pop(path)
        return self._file(entry["name"], entry)

    def join(self, path: str, name: str) -> str:
        return posixpath.join(path, quote(name) if self._is_web else name)

    def split(self, path: str) -> tuple[str, str]:
        if not self._is_web:
            return posixpath.split(path.rstrip("/"))
        url = urlsplit(path)
        parent, name = posixpath.split(url.path.rstrip("/"))
        name = github_repository(path) or unquote(name) or url.hostname or ""
        return f"{url.scheme}://{url.netloc}{parent}", name

    def identity(self, path: str) -> str:
        return unquote(self.label(path)).rstrip("/")

    def label(self, path: str) -> str:
        return path if self._is_web else f"{self._scheme}://{path}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """A silent server is waited for once, and not for each of its files."""
        if self._silence:
            raise self._silence
        try:
            with explained(self._advice()):
                yield
        except SilentServerError as error:
            self._silence = error
            raise

    def _advice(self) -> str:
        """For a refusal."""
        if self._scheme != "s3":
            return ""
        cause = "no AWS credentials were found" if self._fs.anon else "check your AWS credentials"
        return f"; {cause}, or name a file if the bucket may not be listed"

    def _file(self, path: str, info: dict[str, Any]) -> File:
        name = self.split(path)[1]
        limit = limits.SIDE_FILE_BYTES if name in SIDE_FILES else limits.LOG_BYTES
        fetch = partial(self._fetch, path, info.get("size") or 0, limit)
        start = partial(self._fetch_start, path)
        return File(
            name, self.label(path), _modified(info), fetch, open_start=start, size=info.get("size")
        )

    def _fetch_start(self, path: str) -> IO[bytes]:
        size = limits.MIB if is_console_name(path) else limits.MIB // 16
        with (
            self._explained(),
            self._fs.open(path, "rb", block_size=0 if self._is_web else size) as file,
        ):
            return io.BytesIO(file.read(size))

    def _fetch(self, path: str, size: int, limit: int) -> IO[bytes]:
        if size > limit:
            raise limits.too_large("the file", limit)
        # A block size of 0 streams, which needs no range requests from a web server.
        block_size = 0 if self._is_web else None
        with self._explained(), self._fs.open(path, "rb", block_size=block_size) as stream:
            return spool(stream, limit)


# fsspec logs each retry with the whole URL, password and all, which Python would then print.
logging.getLogger("fsspec").addHandler(logging.NullHandler())


def open_file_system(url: str, **options: Any) -> tuple[Any, str]:
    scheme = url.partition("://")[0]
    try:
        import fsspec

        with explained():
            # With a cached instance, a second export from one process would see old listings.
            options |= {"skip_instance_cache": True, **_storage_options(scheme)}
            fs, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        raise SourceError(missing_package(scheme)) from error
    return fs, path


def missing_package(scheme: str) -> str:
    with suppress(ImportError, KeyError):
        from fsspec.registry import known_implementations

        package = known_implementations[scheme]["class"].partition(".")[0]
        if scheme not in ("http", "https", "s3", "hf"):
            return f"{scheme}:// needs the package {package}; run: pip install {package}"
    return missing_extra("s3" if scheme == "s3" else "remote")


def _storage_options(scheme: str) -> dict[str, Any]:
    if scheme in ("http", "https"):
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=timeout_seconds(), sock_read=timeout_seconds())
        return {"client_kwargs": {"timeout": timeout, "trust_env": True}}
    if scheme == "s3":
        from botocore.session import get_session

        timeouts: dict[str, Any] = dict.fromkeys(
            ("connect_timeout", "read_timeout"), timeout_seconds() / _S3_TRIES
        )
        timeouts["retries"] = {"total_max_attempts": 1}
        return {"anon": get_session().get_credentials() is None, "config_kwargs": timeouts}
    return {}


def _statuses(error: BaseException) -> list[object]:
    """As aiohttp and botocore keep them."""
    response = getattr(error, "response", None)
    of_aws = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    return [getattr(error, "status", None), of_aws.get("HTTPStatusCode")]


def _modified(info: dict[str, Any]) -> float | None:
    stamp = info.get("LastModified") or info.get("Last-Modified") or info.get("mtime")
    stamp = stamp or getattr(info.get("last_commit"), "date", None)
    if isinstance(stamp, str):
        with suppress(ValueError):
            stamp = parsedate_to_datetime(stamp)
    if isinstance(stamp, datetime):
        return stamp.timestamp()
    return stamp if isinstance(stamp, float) else None


@contextmanager
def explained(if_refused: str = "") -> Iterator[None]:
    """Each file system raises errors of its own, and often hides the cause inside."""
    try:
        yield
    except (SourceError, ImportError):
        raise
    except Exception as error:
        cause = error.__cause__ or error
        if isinstance(cause, FileNotFoundError) or _NOT_FOUND in _statuses(cause):
            raise MissingFileError from error
        if any("Timeout" in type(found).__name__ for found in (error, cause)):
            raise SilentServerError("cannot be fetched (the server does not answer)") from error
        detail = " ".join(f"{type(cause).__name__}: {cause}".split())[:300]
        advice = if_refused * isinstance(error, PermissionError)
        raise SourceError(f"cannot be fetched ({detail}){advice}") from error
