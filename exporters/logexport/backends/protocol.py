"""What a tracker's exporter provides and is given. It stores and reads; it decides nothing."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from logexport.backends.dialect import Dialect
from logexport.backends.mark import Mark
from logexport.model import Param, Series

if TYPE_CHECKING:
    import click


class Curves(NamedTuple):
    """Metrics that have points on the same steps. Steps rise; times are seconds since 1970."""

    steps: array[int]
    times: array[float]
    columns: dict[str, array[float]]


class Points(NamedTuple):
    """One metric as it is read back. With its times, a run that is rewritten keeps its dates."""

    steps: array[int]
    values: array[float]
    times: array[float] = array("d")


class Stored(NamedTuple):
    """An earlier export, as the destination holds it."""

    id: str
    name: str
    location: str  # a URL or a path
    mark: Mark
    complete: bool  # everything that the mark intends has arrived
    params: dict[str, Param]
    tags: dict[str, str]
    finals: dict[str, float]
    damage: str = ""  # why the run is known to lack something although it was completed
    frozen: str = ""  # why the run can be neither extended nor replaced
    is_fragmented: bool = False  # it has been extended so often that it is better written afresh

    @property
    def reference(self) -> list[str]:
        """The seal tells this run from a later one that a tracker gave the same id."""
        return [self.mark.key, self.id, self.mark.seal]


class Chart(NamedTuple):
    """Curves that are worth drawing together."""

    category: str
    title: str
    pattern: str  # a regular expression for their names


class Update(NamedTuple):
    """What to add to the destination: a new run, or what `earlier` lacks."""

    name: str
    mark: Mark
    earlier: Stored | None
    replaces: list[Stored]  # these will be removed after this is written
    curves: list[Curves]
    finals: dict[str, float]  # at `last_step` and `mark.end`
    last_step: int
    params: dict[str, Param]  # only keys that the run does not have yet
    tags: dict[str, str]  # a bare label has the value ""
    facts: dict[str, Param]  # what moves as the run grows; these overwrite
    latest: dict[str, tuple[int, float]]  # each curve's last step and value, sent now or before
    headline: Mapping[str, float] = {}  # the most telling curves, each as one number
    charts: Sequence[Chart] = ()  # the most telling first

    def applied(self, run_id: str, location: str) -> Stored:
        """The run as it is once this update has arrived."""
        old = self.earlier or Stored(run_id, self.name, location, self.mark, True, {}, {}, {})
        merged = (old.params | self.params, old.tags | self.tags, old.finals | self.finals)
        return Stored(run_id, self.name, location, self.mark, True, *merged)

    def curves_and_finals(self) -> list[Curves]:
        """For trackers that keep a final value as one more point."""
        finals = {name: array("d", [value]) for name, value in self.finals.items()}
        at_end = Curves(array("q", [self.last_step]), array("d", [self.mark.end]), finals)
        return [*self.curves, at_end] if finals else self.curves


class LiveRun(NamedTuple):
    """A run with no mark, which the Trainer's own callback may have logged."""

    id: str
    name: str
    location: str
    last_loss: float  # NaN if it has none
    output_dir: str | None


class LiveLog(NamedTuple):
    records: list[dict[str, Any]]  # as in `log_history`
    arguments: dict[str, Any]


class Plan(NamedTuple):
    """What is known of a run before it is looked up."""

    key: str = ""  # that a new export of it would get
    last_loss: tuple[float, float] | None = None  # its lowest and highest value
    arguments: Mapping[str, Param] = {}  # a few that its live run would have too
    live_id: str = ""  # its id in the tracker whose folder it was read from


class Survey(NamedTuple):
    """What `find` and `has_name` would say of many keys and names."""

    exports: list[Stored]
    taken_names: set[str]
    live: Sequence[LiveRun] = ()  # at least those that fit a plan


class Exporter(Protocol):
    """One destination. Nothing is written before `write`, so that a dry run is safe.

    docs/plugins.md lists the methods that are optional.
    """

    @property
    def concurrency(self) -> int:
        """How many runs may be handled at once, each in a thread."""

    @property
    def lock_path(self) -> str:
        """A file name for keeping two exports to this destination apart."""

    def find(self, key: str) -> list[Stored]:
        """The runs whose mark has this key, without those that the user deleted."""

    def has_name(self, name: str) -> bool: ...

    def write(self, update: Update) -> Stored:
        """Returns once the data is known to have arrived."""

    def read(self, stored: Stored) -> Mapping[str, Series | Points]:
        """Every point, in the order of step and time. A final value is its series' last point."""

    def remove(self, stored: Stored) -> None: ...

    def close(self) -> None:
        """Stops any work that other threads still do, and releases everything."""


class Backend(NamedTuple):
    """What an entry point in the group `logexport.exporters` refers to."""

    help: str
    connect: Callable[..., Exporter]  # called with the values of `options`, by name
    options: Sequence[click.Option] = ()
    dialect: Dialect = Dialect()
    # Both are called like `connect`: one says how to see the runs, the other adds `--serve`.
    how_to_open: Callable[..., str | None] | None = None
    serve: Callable[..., None] | None = None
    serve_options: Sequence[click.Option] = ()  # for `serve` alone
    takes_headline: bool = (
        False  # both then also get `headline`, the names of the curves to open on
    )
