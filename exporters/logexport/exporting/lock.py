"""Keeps two exports to one destination apart. The system frees the lock of a killed process.

The `filelock` package takes half as long to import as a small export takes in all.
"""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from logexport.backends.files import make_folders, remove_empty_folders

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on some cluster file systems


@contextmanager
def locked(path: str, on_wait: Callable[[], None]) -> Iterator[None]:
    made = make_folders(os.path.dirname(path))
    has_waited = False
    while (descriptor := _acquire(path)) is None:
        if not has_waited:
            on_wait()
        has_waited = True
        time.sleep(0.05)
    try:
        yield
    finally:
        _release(path, descriptor)
        remove_empty_folders(made)


def _acquire(path: str) -> int | None:
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        if os.path.isdir(os.path.dirname(path) or os.curdir):
            raise
        os.makedirs(os.path.dirname(path), exist_ok=True)  # the last holder tidied it away
        return None
    # The last holder removes the file, so the one just locked may no longer be at the path.
    with suppress(FileNotFoundError):
        if _try_lock(descriptor) and os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return descriptor
    os.close(descriptor)
    return None


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in _UNSUPPORTED
    return True


def _release(path: str, descriptor: int) -> None:
    if sys.platform == "win32":  # an open file cannot be removed there
        os.close(descriptor)
    with suppress(OSError):
        os.remove(path)
    if sys.platform != "win32":
        os.close(descriptor)
