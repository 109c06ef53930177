"""Files and folders, wherever they are, behind one small interface."""

from __future__ import annotations

import os
import stat
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import IO, Any, NamedTuple, Protocol, cast

from logexport import limits

FIRST_BYTES = 64 * 1024  # by which a file is judged
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)

Opener = Callable[[], IO[bytes]]


class File(NamedTuple):
    name: str
    label: str  # how messages refer to it
    modified: float | None
    open: Opener  # gives a stream that can seek
    is_local: bool = False
    open_start: Opener | None = None  # where `open` would fetch all of it
    size: int | None = None
    memo: dict[str, Any] | None = None  # in a watch: what earlier passes made of this file

    @property
    def stamp(self) -> tuple[object, ...]:
        """Changes when the file does."""
        return self.label, self.modified, self.size

    def remembered[T](self, what: str, work: Callable[[], T], others: Iterable[File] = ()) -> T:
        """The work's result, which is kept until this file or one of the others changes."""
        if self.memo is None:
            return work()
        stamps = [file.stamp for file in (self, *others)]
        if what not in self.memo or self.memo[what][0] != stamps:
            self.memo.pop(what, None)
            self.memo[what] = stamps, work()
        return cast("T", self.memo[what][1])

    def forget_contents(self) -> None:
        for what in ("traces", "bookmark") if self.memo else ():
            cast("dict[str, Any]", self.memo).pop(what, None)


class Listing(NamedTuple):
    files: dict[str, File]
    folders: list[str]
    linked_folders: list[str]
    other_files: list[str]  # in no order


class FileSystem(Protocol):
    def is_folder(self, path: str) -> bool: ...

    def file(self, path: str) -> File: ...

    def list(self, path: str, wanted: Callable[[str], bool]) -> Listing: ...

    def other_file(self, path: str) -> File | None:
        """One of a listing's `other_files`, unless it is a pipe or the like."""

    def join(self, path: str, name: str) -> str: ...

    def split(self, path: str) -> tuple[str, str]:
        """The parent's path, and the last name."""

    def identity(self, path: str) -> str:
        """Equal for paths that lead to one place."""

    def label(self, path: str) -> str: ...


class LocalFiles:
    def __init__(self, earlier_memos: dict[str, dict[str, Any]] | None = None) -> None:
        self._earlier_memos = earlier_memos
        self.memos: dict[str, dict[str, Any]] = {}  # of the files that are still there
        self.listings: dict[str, Listing] = {}  # a shell can name thousands of one folder's files

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(os.stat(path).st_mode)

    def file(self, path: str) -> File:
        status, name = os.stat(path), os.path.basename(path)
        if stat.S_ISREG(status.st_mode):
            file = File(
                name, path, status.st_mtime, partial(_open, path), True, size=status.st_size
            )
            if self._earlier_memos is None:
                return file
            return file._replace(
                memo=self.memos.setdefault(path, self._earlier_memos.get(path, {}))
            )
        return read_once(name, path, partial(_open, path))

    def list(self, path: str, wanted: Callable[[str], bool]) -> Listing:
        if path in self.listings:
            return self.listings[path]
        listing, notable = Listing({}, [], [], []), []
        with os.scandir(path or os.curdir) as entries:
            for entry in entries:
                if entry.is_file(follow_symlinks=False) and not wanted(entry.name):
                    listing.other_files.append(entry.name)
                else:
                    notable.append(entry)
        for entry in sorted(notable, key=attrgetter("name")):
            name, full = entry.name, os.path.join(path, entry.name)
            if entry.is_dir(follow_symlinks=False):
                listing.folders.append(name)
            elif entry.is_symlink() and os.path.isdir(full):
                listing.linked_folders.append(name)
            elif not _is_file(entry):  # a pipe is never opened, but a broken link is reported
                if wanted(name) and entry.is_symlink() and not os.path.exists(full):
                    listing.files[name] = File(name, full, None, partial(_open, full))
            elif wanted(name):
                with suppress(FileNotFoundError):  # a checkpoint that is being rotated away
                    listing.files[name] = self.file(full)
            else:
                listing.other_files.append(name)
        return self.listings.setdefault(path, listing)

    def other_file(self, path: str) -> File | None:
        return self.file(path) if os.path.isfile(path) else None

    def beginning_like(
        self, test: Callable[[bytes], bool], folder: str, names: Sequence[str]
    ) -> Sequence[str]:
        """A folder can hold a data set of countless files. A watch remembers each instead."""
        if self._earlier_memos is not None:
            return names
        with closing(_first_bytes(folder, names)) as starts:
            return list(compress(names, map(test, starts)))

    def join(self, path: str, name: str) -> str:
        return os.path.join(path, name)

    def split(self, path: str) -> tuple[str, str]:
        parent, name = os.path.split(path.rstrip("/" + os.sep) or path)
        if name in ("", os.curdir, os.pardir):
            return os.path.join(path, os.pardir), os.path.basename(os.path.abspath(path))
        return parent, name

    def identity(self, path: str) -> str:
        return os.path.realpath(path)

    def label(self, path: str) -> str:
        return path or os.curdir


def _is_file(entry: os.DirEntry[str]) -> bool:
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def start_of(file: File, size: int) -> bytes:
    """Up to so many of its first bytes. For a small local file, a buffer would take longest."""
    if not file.is_local:
        with file.open() as stream:
            return stream.read(size)
    descriptor = os.open(file.label, _READING)
    try:
        return os.read(descriptor, min(size, (file.size or 0) + FIRST_BYTES))  # it may have grown
    finally:
        os.close(descriptor)


def _open(path: str) -> IO[bytes]:
    return open(path, "rb")


def _first_bytes(folder: str, names: Iterable[str]) -> Generator[bytes]:
    """Without file objects, which take as long to make as the reading does."""
    base, prefix = None, os.path.join(folder, "")
    with ExitStack() as opened:
        with suppress(OSError):  # Windows opens no folder, so there each path is walked anew
            base, prefix = os.open(folder, os.O_RDONLY), ""
            opened.callback(os.close, base)
        for name in names:
            try:
                descriptor = os.open(prefix + name, _READING, dir_fd=base)
                try:
                    yield os.read(descriptor, FIRST_BYTES)
                finally:
                    os.close(descriptor)
            except OSError:
                yield b""


def size_of(stream: IO[bytes]) -> int:
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    return size


def spool(stream: IO[bytes], limit: int = limits.LOG_BYTES) -> IO[bytes]:
    """A copy that can seek, in a file that has no name and so is never left behind."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    try:
        while block := stream.read(limits.MIB):
            copy.write(block)
            if copy.tell() > limit:
                raise limits.too_large("the file", limit)
        copy.seek(0)
    except BaseException:
        copy.close()
        raise
    return copy


def read_once(name: str, label: str, open_stream: Opener) -> File:
    """A pipe or standard input, kept so that it can be opened again."""
    with open_stream() as stream:
        copy = spool(stream)

    def reopen() -> IO[bytes]:
        return open(copy.fileno(), "rb", closefd=False)

    weakref.finalize(reopen, copy.close)
    return File(name, label, None, reopen)
