"""Sources to named runs, one group at a time, so that memory does not grow with their number."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from logexport.errors import OptionError, SourceError
from logexport.loading.assemble import Beside, assemble
from logexport.loading.companion import with_companion_times
from logexport.loading.grouping import Lineage, find_lineages, lineage_names
from logexport.normalize.names import matching
from logexport.normalize.records import normalize
from logexport.normalize.table import tabulate
from logexport.options import Options
from logexport.redact import printable
from logexport.run import Run, own_name
from logexport.sources import layout
from logexport.sources.discover import STANDARD_INPUT, Failure, Group, discover, failure
from logexport.sources.files import File
from logexport.sources.side_files import read_side_files

_COPYING_SECONDS = 600  # files of one run can be this far apart in a copy


class TrainerState(Protocol):
    @property
    def log_history(self) -> Sequence[Mapping[str, Any]]: ...


Source = (
    str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]] | TrainerState | Run
)
Reader = Callable[[], Sequence[Run | Failure]]


class Found(NamedTuple):
    run: Run
    natural_name: str  # what the run is called without --run-name
    read_group: Reader  # reads the run's files again


class Loader:
    def __init__(self, sources: Sequence[Source], options: Options) -> None:
        if options.run_name is None and any(source == STANDARD_INPUT for source in sources):
            raise OptionError("standard input needs --run-name")
        self._options = options
        self._readers = list(_readers(sources))
        self.expected_runs = len(self._readers)
        self.used_patterns: set[str] = set()

    def __iter__(self) -> Iterator[Found | Failure]:
        for read in self._readers:
            yield from self._name(read)

    def _name(self, read: Reader) -> Iterator[Found | Failure]:
        items = read()
        self.expected_runs += len(items) - 1
        for item in items:
            name = item.name
            if given := self._options.run_name:
                is_alone = len(self._readers) == 1 and len(items) == 1
                name = printable(given if is_alone else f"{given}/{name}")
            skipping = matching(name, self._options.skip) | matching(item.name, self._options.skip)
            self.used_patterns |= skipping
            if skipping:
                self.expected_runs -= 1
                continue
            if isinstance(item, Failure):
                yield item._replace(name=name)
            else:
                yield Found(item._replace(name=name), item.name, read)


def read_again(found_name: str, natural_name: str, read: Reader) -> Found | None:
    for item in read():
        if isinstance(item, Run) and item.name == natural_name:
            return Found(item._replace(name=found_name), natural_name, read)
    return None


def own_names(found: Found) -> tuple[str, str]:
    return own_name(found.run.name), own_name(found.natural_name)


def _readers(sources: Sequence[Source]) -> Iterator[Reader]:
    paths = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    for item in discover(dict.fromkeys(paths)):
        yield partial(_read_group, item) if isinstance(item, Group) else partial(list, [item])
    for source in sources:
        if isinstance(source, Run):
            yield partial(list, [source])
        elif not isinstance(source, str | os.PathLike):
            yield partial(_read_object, source)


def _read_group(group: Group) -> list[Run | Failure]:
    lineages, failures = find_lineages(group)
    if not lineages:
        more = (
            f" ({len(failures) - 1} more log(s) there cannot be read either)"
            if failures[1:]
            else ""
        )
        return [failures[0]._replace(error=failures[0].error + more)]
    lineages[0].logged.notes.extend(f"not read: {failed.error}" for failed in failures)
    runs: list[Run | Failure] = []
    for name, lineage in zip(lineage_names(group, lineages), lineages, strict=True):
        log = lineage.log
        at_root = log.checkpoint is None and not layout.has_own_name(log.file.name)
        is_only_run = len(lineages) == 1 and (group.is_whole or at_root)
        logged = with_companion_times(lineage.logged, log, group)
        files = _side_files(lineage, group, is_only_run)
        side_files = read_side_files(files, logged.notes)
        source = group.source if len(lineages) == 1 else log.file.label
        modified = log.file.modified
        results = files.get(layout.RESULTS)
        age = modified - results.modified if results and results.modified and modified else 0
        beside = Beside(side_files, is_only_run, results_are_older=age > _COPYING_SECONDS)
        runs.append(assemble(name, source, logged, lineage.header, beside, modified))
    return runs


def _side_files(lineage: Lineage, group: Group, is_only_run: bool) -> dict[str, File]:
    """The nearest of each: the output folder's may be another run's, unless there is no other."""
    places = [member.beside for member in lineage.members]
    if is_only_run:
        places.append(group.root_files)
    return {
        name: place[name]
        for place in reversed(places)
        for name in layout.SIDE_FILES
        if name in place
    }


def _read_object(log: object) -> list[Run | Failure]:
    from logexport.sources.objects import read_object

    header: dict[str, Any] = {}
    source = f"<{type(log).__name__}>"
    try:
        runs = normalize(tabulate(read_object(log, header)))
    except SourceError as error:
        return [failure("run", source, error)]
    names = ["run", *(f"run@run-{number}" for number in range(2, len(runs) + 1))]
    return [
        assemble(name, source, run, header if run is runs[-1] else {}, Beside({}))
        for name, run in zip(names, runs, strict=True)
    ]
