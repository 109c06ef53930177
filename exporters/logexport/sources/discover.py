"""Sources to groups of log files. A group is an output folder with its checkpoints, or one file."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from logexport.errors import SourceError
from logexport.sources import layout
from logexport.sources.files import File, FileSystem, Listing, LocalFiles, read_once

STANDARD_INPUT = "-"
_DEEPEST_REMOTE_FOLDER = 40  # a web server can serve a link loop for ever


class LogFile(NamedTuple):
    file: File
    checkpoint: str | None  # the name of its checkpoint folder
    beside: dict[str, File]


class Group(NamedTuple):
    name: str
    source: str
    logs: list[LogFile]
    root_files: dict[str, File]  # in the output folder itself
    is_whole: bool  # every log of the output folder is here


class Failure(NamedTuple):
    name: str
    source: str
    error: str


def discover(sources: Iterable[str]) -> list[Group | Failure]:
    """Every group, once, in the order of the sources."""
    found: dict[str, Group | Failure] = {}
    for source in sources:
        for identity, item in _explore(source):
            earlier = found.setdefault(identity, item)
            if earlier is not item and isinstance(earlier, Group) and isinstance(item, Group):
                found[identity] = _merge(earlier, item)
    return list(found.values())


def failure(name: str, source: str, error: OSError | SourceError) -> Failure:
    cause = error.strerror or error if isinstance(error, OSError) else error
    return Failure(name, source, f"{source}: {cause}")


def _merge(one: Group, other: Group) -> Group:
    logs = {log.file.label: log for log in (*other.logs, *one.logs)}
    return one._replace(logs=list(logs.values()), is_whole=one.is_whole or other.is_whole)


def _explore(source: str) -> Iterator[tuple[str, Group | Failure]]:
    try:
        if source == STANDARD_INPUT:
            file = read_once("stdin", "standard input", lambda: sys.stdin.buffer)
            yield source, Group(file.name, source, [LogFile(file, None, {})], {}, False)
            return
        system, path = _open_file_system(source)
        if not system.is_folder(path):
            yield _single_file(system, path)
        elif not (yield from _walk(system, path)):
            raise SourceError(
                "no trainer_state*.json, log_history.*, trainer_log.jsonl or logging.jsonl "
                "was found in this folder or below it"
            )
    except (OSError, SourceError) as error:
        yield source, failure(_stem(os.path.basename(source.rstrip("/"))), source, error)


def _open_file_system(source: str) -> tuple[FileSystem, str]:
    if "\0" in source or not source:
        raise SourceError("this is no path")
    if "://" not in source:
        return LocalFiles(), os.path.expanduser(source) if not os.path.exists(source) else source
    from logexport.sources.remote import RemoteFiles

    remote = RemoteFiles(source)
    return remote, remote.root


def _single_file(system: FileSystem, path: str) -> tuple[str, Group]:
    file = system.file(path)
    folder = system.split(path)[0]
    beside = _files_if_listable(system, folder)
    output, checkpoint = _output_folder(system, folder)
    root_files = _files_if_listable(system, output) if checkpoint else beside
    logs = [LogFile(file, checkpoint, beside)]
    if layout.has_own_name(file.name):
        identity = system.identity(path)
        return identity, Group(_stem(file.name), file.label, logs, root_files, False)
    name = system.split(output)[1]
    return system.identity(output), Group(name, file.label, logs, root_files, False)


def _output_folder(system: FileSystem, folder: str) -> tuple[str, str | None]:
    parent, name = system.split(folder)
    if layout.checkpoint_number(name) is None or parent == folder:
        return folder, None
    return _output_folder(system, parent)[0], name  # a copy can leave one checkpoint in another


def _files_if_listable(system: FileSystem, folder: str) -> dict[str, File]:
    try:
        return system.list(folder, layout.is_wanted).files
    except (OSError, SourceError):
        return {}


def _walk(system: FileSystem, top: str) -> Generator[tuple[str, Group | Failure], None, bool]:
    """Yields what is below a folder, and returns whether there was anything."""
    output, checkpoint = _output_folder(system, top)
    top_name = system.split(output)[1]
    groups: dict[str, Group | Failure] = {}
    if checkpoint:
        root_files = _files_if_listable(system, output)
        groups[system.identity(output)] = Group(top_name, system.label(top), [], root_files, False)

    for folder, parts, listing in _listings(system, top):
        name, identity = "/".join(parts) or top_name, system.identity(folder)
        if not isinstance(listing, Listing):
            groups[identity] = failure(name, system.label(folder), listing)
            continue
        output, checkpoint = _output_folder(system, folder)
        if checkpoint:
            identity = system.identity(output)
            while parts and layout.checkpoint_number(parts[-1]) is not None:
                parts = parts[:-1]
        else:
            groups[identity] = Group(name, system.label(folder), [], listing.files, True)
        group = groups.get(identity)
        if not isinstance(group, Group):  # reached through a link from another run's checkpoint
            group = groups[system.identity(folder)] = Group(
                name, system.label(folder), [], {}, False
            )
        for file in (file for file in listing.files.values() if layout.is_log(file.name)):
            log = LogFile(file, checkpoint, listing.files)
            if layout.has_own_name(file.name):
                own = "/".join((*parts, _stem(file.name)))
                alone = Group(own, file.label, [log], group.root_files, False)
                groups[system.identity(system.join(folder, file.name))] = alone
            else:
                group.logs.append(log)

    found = [(key, item) for key, item in groups.items() if isinstance(item, Failure) or item.logs]
    # The first of two copies names the run, so the source's own comes before those inside it.
    yield from sorted(found, key=lambda pair: (pair[1].name != top_name, pair[1].name))
    return bool(found)


def _listings(
    system: FileSystem, top: str
) -> Iterator[tuple[str, tuple[str, ...], Listing | OSError | SourceError]]:
    """Each folder once. Links come last, so that a run is named by its real path."""
    pending: deque[tuple[str, tuple[str, ...]]] = deque([(top, ())])
    visited = set()
    while pending:
        folder, parts = pending.popleft()
        if (identity := system.identity(folder)) in visited:
            continue
        visited.add(identity)
        try:
            if len(parts) > _DEEPEST_REMOTE_FOLDER and not isinstance(system, LocalFiles):
                raise SourceError(f"folders are nested deeper than {_DEEPEST_REMOTE_FOLDER} levels")
            listing = system.list(folder, layout.is_wanted)
        except (OSError, SourceError) as error:
            yield folder, parts, error
            continue
        yield folder, parts, listing
        for name in reversed(listing.folders):
            if name not in layout.SKIPPED_FOLDERS:
                pending.appendleft((system.join(folder, name), (*parts, name)))
        for name in listing.linked_folders:
            link = system.join(folder, name)
            # A link up the tree would pull in everything beside the source.
            if not (identity + os.sep).startswith(system.identity(link).rstrip(os.sep) + os.sep):
                pending.append((link, (*parts, name)))


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]
