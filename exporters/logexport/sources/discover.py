"""Sources to groups of logs."""

from __future__ import annotations

import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from glob import glob
from itertools import chain
from typing import NamedTuple

from logexport.errors import SourceError, missing_extra
from logexport.model import Failure
from logexport.sources import layout, links, tracker_folders
from logexport.sources.files import File, FileSystem, Listing, LocalFiles, read_once
from logexport.sources.places import ROOT_STATE, Group, Log, Tree

STANDARD_INPUT = "-"
_NOTHING_FOUND = (
    "no trainer_state*.json, and no other history, event file, notebook, console log, model "
    "card or tracker's run of a Trainer, was found in this folder or below it"
)
_DEEPEST_REMOTE_FOLDER = 40  # a web server can serve a link loop for ever


class NothingFound(Failure):
    """A folder with no trace, which a watch waits on."""

    @classmethod
    def of(cls, name: str, source: str) -> NothingFound:
        return cls(*failure(name, source, SourceError(_NOTHING_FOUND)))


class Recogniser(NamedTuple):
    """Knows a trace by its content."""

    may_have_marks: Callable[[bytes], bool]  # from its first bytes, quickly
    has_marks: Callable[[File], bool]


def discover(
    sources: Iterable[str], recogniser: Recogniser, local: LocalFiles
) -> list[Group | Failure]:
    """Every group, once, in the order of the sources."""
    found: dict[str, Group | Failure] = {}
    logs: dict[str, dict[str, Log]] = defaultdict(dict)
    for source in chain.from_iterable(map(_expanded, sources)):
        for identity, item in _explore(source, local, recogniser):
            earlier = found.setdefault(identity, item)
            if not isinstance(earlier, Group) or not isinstance(item, Group):
                continue
            for log in item.logs:
                known = logs[identity].setdefault(log.identity, log)
                logs[identity][log.identity] = (
                    known._replace(is_named=True) if log.is_named else known
                )
            if item.is_whole and not earlier.is_whole:
                found[identity] = earlier._replace(is_whole=True)
    return [
        item._replace(logs=[*logs[identity].values()]) if isinstance(item, Group) else item
        for identity, item in found.items()
    ]


def failure(name: str, source: str, error: OSError | SourceError) -> Failure:
    cause = error.strerror or error if isinstance(error, OSError) else error
    return Failure(name, source, f"{source}: {cause}")


def _expanded(source: str) -> list[str]:
    """A pattern that no shell has expanded. One that matches nothing is reported as a path."""
    if set(source).isdisjoint("*?[") or "\0" in source or links.as_url(source):
        return [source]
    path = os.path.expanduser(source)
    return [source] if os.path.lexists(path) else sorted(glob(path, recursive=True)) or [source]


def _explore(
    source: str, local: LocalFiles, recogniser: Recogniser
) -> list[tuple[str, Group | Failure]]:
    name = os.path.splitext(os.path.basename(source.rstrip("/")))[0]
    try:
        if source == STANDARD_INPUT:
            file = read_once("stdin", "standard input", lambda: sys.stdin.buffer)
            log = Log(file, source, {}, file.name, (ROOT_STATE, 0), (), (), is_named=True)
            return [(source, Group(file.name, source, [log]))]
        system, path = _open_file_system(source, local)
        tree = Tree(system, system.label(path))
        if not system.is_folder(path):
            return [tree.locate(system.file(path), system.split(path)[0], is_named=True)]
        return _search(system, tree, path, recogniser) or [(source, NothingFound.of(name, source))]
    except (OSError, SourceError) as error:
        return [(source, failure(name, source, error))]


def _open_file_system(source: str, local: LocalFiles) -> tuple[FileSystem, str]:
    if "\0" in source or not source:
        raise SourceError("this is no path")
    if not (url := links.as_url(source)):
        return local, os.path.expanduser(source) if not os.path.exists(source) else source
    from logexport.sources.remote import RemoteFiles

    if link := links.hub_link(url):
        try:
            from logexport.sources.hub import HubFiles
        except ImportError as error:
            raise SourceError(missing_extra("remote")) from error
        remote: RemoteFiles = HubFiles(link)
    else:
        remote = RemoteFiles.of(links.file_url(url))
    return remote, remote.root


def _search(
    system: FileSystem, tree: Tree, top: str, recogniser: Recogniser
) -> list[tuple[str, Group | Failure]]:
    found: list[tuple[str, Group | Failure]] = []
    for folder, parts, listing in _listings(system, tree, top):
        if not isinstance(listing, Listing):
            name = "/".join(parts) or tree.name(top)
            found.append((tree.identity(folder), failure(name, system.label(folder), listing)))
            continue
        tree.add(folder, parts, listing)
        logs = [file for file in listing.files.values() if layout.is_log(file.name)]
        logs += filter(recogniser.has_marks, _possible_traces(system, folder, listing, recogniser))
        found += [tree.locate(file, folder, is_named=False) for file in logs]
        found += tree.saved_model(folder)
        try:
            found += tree.tracker_runs(folder)
        except (OSError, SourceError) as error:
            found.append((tree.identity(folder), failure(tree.name(folder), folder, error)))
    # The first of two copies names the run, so the source's own comes before those inside it.
    top_name = tree.name(top)
    return sorted(found, key=lambda pair: (pair[1].name != top_name, pair[1].name))


def _possible_traces(
    system: FileSystem, folder: str, listing: Listing, recogniser: Recogniser
) -> Iterator[File]:
    is_local = isinstance(system, LocalFiles)
    for name, file in listing.files.items():
        if not layout.is_log(name) and layout.may_be_trace(name, is_local):
            yield file
    names: Sequence[str] = [
        name for name in listing.other_files if not layout.has_other_ending(name)
    ]
    if isinstance(system, LocalFiles):
        names = system.beginning_like(recogniser.may_have_marks, folder, names)
    for name in sorted(names):
        with suppress(OSError):  # it has vanished since
            if layout.may_be_trace(name, is_local) and (
                other := system.other_file(system.join(folder, name))
            ):
                yield other


def _listings(
    system: FileSystem, tree: Tree, top: str
) -> Iterator[tuple[str, tuple[str, ...], Listing | OSError | SourceError]]:
    """Each folder once. Links come last, so that a run is named by its real path."""
    pending: deque[tuple[str, tuple[str, ...]]] = deque([(top, ())])
    visited = set()
    while pending:
        folder, parts = pending.popleft()
        if (identity := tree.identity(folder)) in visited:
            continue
        visited.add(identity)
        try:
            if len(parts) > _DEEPEST_REMOTE_FOLDER and not isinstance(system, LocalFiles):
                raise SourceError(f"folders are nested deeper than {_DEEPEST_REMOTE_FOLDER} levels")
            listing = system.list(folder, layout.is_wanted)
        except (OSError, SourceError) as error:
            yield folder, parts, error
            continue
        if parts and not layout.ENVIRONMENT_MARKS.isdisjoint([*listing.files, *listing.folders]):
            continue
        if tracker_folders.is_deleted(listing):
            if tracker_folders.is_mlflow_run(listing):  # its reader tells the user
                yield folder, parts, listing
            continue
        yield folder, parts, listing
        read_whole = layout.MLFLOW_PARTS if tracker_folders.is_mlflow_run(listing) else ()
        for name in reversed(listing.folders):
            if name not in layout.SKIPPED_FOLDERS and name not in read_whole:
                pending.appendleft((system.join(folder, name), (*parts, name)))
        for name in listing.linked_folders:
            link = system.join(folder, name)
            # A link up the tree would pull in everything beside the source.
            if not (identity + os.sep).startswith(system.identity(link).rstrip(os.sep) + os.sep):
                pending.append((link, (*parts, name)))
