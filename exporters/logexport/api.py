"""The Python API. The command line does nothing that these functions cannot."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol, Unpack

import click

from logexport.backends.dialect import Dialect
from logexport.backends.protocol import Backend
from logexport.backends.registry import load_backend
from logexport.backends.tensorboard import server
from logexport.errors import OptionError, SourceError
from logexport.exporting.batch import Batch
from logexport.exporting.destination import Destination
from logexport.exporting.result import Observer, Report, Result
from logexport.exporting.watch import Watch
from logexport.formats.objects import is_trainer, settings_of
from logexport.merging import runs
from logexport.merging.memory import is_frame
from logexport.model import Failure
from logexport.options import Keywords, Options, make_options
from logexport.retrying import log
from logexport.view import LoadedRun, Runs, Scan

_INTERVAL = 30


class TrainerState(Protocol):
    @property
    def log_history(self) -> Sequence[Mapping[str, Any]]: ...


class Trainer(Protocol):
    @property
    def state(self) -> TrainerState: ...


class Frame(Protocol):
    @property
    def columns(self) -> Any: ...


Path = str | os.PathLike[str]
Records = Sequence[Mapping[str, Any]]
Source = Path | Mapping[str, Any] | Records | TrainerState | Trainer | Frame | LoadedRun
Sources = Source | Sequence[Source] | Iterator[Source]


class _Warner(Observer):
    """In a notebook, a report that is only assigned shows nothing."""

    def result(self, result: Result) -> None:
        if result.error:
            log.warning("logexport: %s failed: %s", result.name, result.error)


def export(
    sources: Sources, tracker: str | Backend, *, observer: Observer | None = None, **options: Any
) -> Report:
    """Exports every run in the sources. A run that fails is a result, not an exception.

    `options` are the shared ones (see `logexport.options.Keywords`) and the tracker's own,
    such as `logdir`, `experiment` or `project`. A wrong call raises `OptionError`.
    """
    dialect, connect, shared = _tracker(tracker, observer, options)
    loader = runs.Loader(_listed(sources), shared)
    return Batch(loader, shared, dialect, connect(), observer or _Warner()).export()


def watch(
    sources: Path | Iterable[Path],
    tracker: str | Backend,
    *,
    interval: float | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> Watch:
    """Follows growing files. Iterating over the result exports what is new at each interval."""
    dialect, connect, shared = _tracker(tracker, observer, options)
    items = _listed(sources)
    paths = [
        os.fspath(item) for item in items if isinstance(item, str | os.PathLike) and item != "-"
    ]
    if len(paths) < len(items):
        raise OptionError("only files, folders and URLs can be watched")
    if shared.replace or shared.remove or shared.dry_run:
        raise OptionError("--watch goes with none of --replace, --remove and --dry-run")
    if not isinstance(interval, int | float | None) or not (interval is None or 0 < interval < 1e6):
        raise OptionError(f"the interval is a number of seconds above 0, not {interval!r}")
    return Watch(paths, shared, dialect, connect, observer or _Warner(), interval or _INTERVAL)


def scan(sources: Sources, **options: Unpack[Keywords]) -> Scan:
    """Gives each run in turn, or a `Failure` for what cannot be read. Nothing is exported."""
    shared = _shared_options(options)
    return Scan(runs.Loader(_listed(sources), shared), shared)


def load(sources: Sources, **options: Unpack[Keywords]) -> Runs:
    """Every run in the sources. Raises `SourceError` if any cannot be read."""
    loaded = {}
    for position, item in scan(sources, **options).with_positions():
        if isinstance(item, Failure):
            raise SourceError(item.error)
        loaded[position] = item
    return Runs(loaded[position] for position in sorted(loaded))


def serve(
    logdir: str | os.PathLike[str] = "tb_logs",
    port: int | None = None,
    headline: Sequence[str] = (),
) -> None:
    """Runs TensorBoard on loopback, showing every point, until it is interrupted."""
    server.serve(logdir, port, headline)


def _tracker(
    tracker: object, observer: object, options: dict[str, Any]
) -> tuple[Dialect, Callable[[], Destination], Options]:
    if not isinstance(tracker, str | Backend) or not isinstance(observer, Observer | None):
        raise OptionError("the tracker is a name, such as 'mlflow', and the observer an Observer")
    backend = load_backend(tracker) if isinstance(tracker, str) else tracker
    connect = partial(backend.connect, **_own_options(backend, options))
    shared = _shared_options(options)
    return backend.dialect, partial(Destination, connect, shared.dry_run), shared


def _own_options(backend: Backend, options: dict[str, Any]) -> dict[str, Any]:
    """Takes the tracker's options out of the others."""
    own = {}
    for option in backend.options:
        if (value := options.pop(option.name or "", None)) is None:
            continue
        is_text = isinstance(option.type, click.Path) or option.type is click.STRING
        if is_text and not option.multiple and option.nargs == 1:
            if not isinstance(value, str | os.PathLike):
                raise OptionError(f"{option.name} is text or a path, not {type(value).__name__}")
            value = os.fspath(value)
        own[option.name or ""] = value
    return own


def _shared_options(options: Mapping[str, Any]) -> Options:
    params = options.get("params")
    is_parsed = type(params).__name__ == "Namespace"  # by argparse
    if (
        isinstance(params, Mapping | SimpleNamespace)
        or is_dataclass(params)
        or is_parsed
        or hasattr(params, "to_dict")
    ):
        options = {**options, "params": settings_of(params)}
    return make_options(**options)


def _listed(sources: object) -> list[object]:
    if isinstance(sources, Iterator | Set | ValuesView):  # such as `Path.glob`
        sources = sorted(sources, key=str) if isinstance(sources, Set) else list(sources)
    items = (
        sources if isinstance(sources, list | tuple) and not _are_records(sources) else [sources]
    )
    if not items:
        raise OptionError("no source was given")
    return list(map(_checked, items))


def _checked(source: object) -> object:
    if isinstance(source, LoadedRun):
        return source.loaded
    is_log = is_frame(source) or hasattr(source, "log_history") or is_trainer(source)
    if is_log or isinstance(source, str | os.PathLike | Mapping | list | tuple):
        return source
    raise OptionError(
        "a source is a path, a URL, a Trainer, its state or records, a DataFrame or a loaded run, "
        f"not {type(source).__name__}"
    )


def _are_records(items: Sequence[object]) -> bool:
    return any(isinstance(item, Mapping) and "log_history" not in item for item in items)
