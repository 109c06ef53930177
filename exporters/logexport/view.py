"""A run as it would be exported, for looking at."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from logexport import markup
from logexport.backends.dialect import Dialect
from logexport.comparison import MAIN_PARAMS, Row, differing_params, result_columns
from logexport.explanation import Explanation
from logexport.exporting.naming import exported_finals, exported_series, name_metrics
from logexport.exporting.overview import headline_names, summary_of
from logexport.formats.csv_table import RUN_COLUMN
from logexport.merging.activity import status_of
from logexport.merging.assemble import facts_of
from logexport.merging.fields import Fields, with_best
from logexport.merging.runs import Loaded, Loader, Position
from logexport.model import Failure, Param, Run, shown_value, without_asides
from logexport.normalize.clock import Clock
from logexport.options import Options
from logexport.redact import printable

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS_IN_A_NOTEBOOK = 14


class LoadedRun:
    """One run's curves, final values and hyper-parameters. It can be passed on to `export`."""

    def __init__(self, run: Run, options: Options) -> None:
        trace, clock = with_best(run.trace), Clock(run.trace)
        names, naming_notes, self.used_patterns = name_metrics(trace, options, Dialect())
        self.loaded = Loaded(run, options)
        self.name = run.name
        self.source = printable(run.source)
        self.series = dict(sorted(exported_series(trace, names).items()))
        self.finals = exported_finals(run.trace, names)
        self.best = {n: v for n, v in exported_finals(trace, names).items() if n not in self.finals}
        self.keys = {name: key for kind in names for key, name in kind.items() if name}
        self.logged_names = {name: trace.named_as.get(k, k) for name, k in self.keys.items()}
        self.fields = Fields(run, options.params)
        self.params = self.fields.params
        self.headline = headline_names(self.fields.headline, names)
        self.summed_up = summary_of(trace, self.fields.headline, names)
        self.facts = facts_of(trace)
        self.steps = trace.progress.steps
        self.clock = clock.kind
        self.duration = None if self.clock == "unknown" else clock.duration
        self.modified = trace.timing.modified
        self.training = status_of(run)
        notes = (*trace.notes, *naming_notes)
        self.explanation = Explanation.of(run, notes) if options.explain else None
        self.notes = list(map(printable, without_asides(notes)))

    @property
    def points(self) -> int:
        return sum(len(series.steps) for series in self.series.values())

    def to_pandas(self) -> pd.DataFrame:
        """A column for each metric and a row for each step. Needs pandas."""
        import pandas as pd

        columns = {
            name: pd.Series(memoryview(v), pd.Index(s), copy=True)
            for name, (s, v) in self.series.items()
        }
        return pd.DataFrame(columns).sort_index().rename_axis("step")

    def __repr__(self) -> str:
        return f"<LoadedRun {self.name!r}: {len(self.series)} metrics, {self.points} points>"

    def _repr_html_(self) -> str:
        in_order = {name: self.series[name] for name in (*self.headline, *self.series)}
        curves = [(n, len(s.steps), s.steps[-1], s.values[-1]) for n, s in in_order.items()]
        finals = [(name, None, None, value) for name, value in (self.best | self.finals).items()]
        main = (f"{k}={shown_value(self.params[k])}" for k in MAIN_PARAMS if k in self.params)
        return "".join(
            [
                markup.paragraph(f"{self.name} ({self.training}): {', '.join(main)}"),
                markup.table(("Metric", "Points", "Last step", "Last value"), [*curves, *finals]),
                *map(markup.paragraph, self.notes),
            ]
        )


class Runs(list[LoadedRun]):
    """A list of runs that can be compared."""

    def to_pandas(self) -> pd.DataFrame:
        """A column for each metric, and a row for each run and step. Needs pandas."""
        import pandas as pd

        frames, names = [run.to_pandas() for run in self], [run.name for run in self]
        return pd.concat(frames, keys=names, names=[RUN_COLUMN]) if self else pd.DataFrame()

    def summary(self) -> pd.DataFrame:
        """A row for each run: how it ended, and the hyper-parameters that differ. Needs pandas."""
        import pandas as pd

        columns, cells = self._compared()
        return pd.DataFrame(cells, columns=columns).set_index("name")

    def _repr_html_(self) -> str:
        return markup.table(*self._compared(_COLUMNS_IN_A_NOTEBOOK))

    def _compared(self, most: int | None = None) -> tuple[list[str], list[list[Param]]]:
        rows = [Row.of(run.fields) for run in self]
        columns = [*result_columns(rows), *differing_params(rows)][:most]
        return columns, [[row.get(column) for column in columns] for row in rows]


class Scan:
    """The runs of some sources, read one at a time."""

    def __init__(self, loader: Loader, options: Options) -> None:
        self._loader, self._options = loader, options
        self.notes: list[str] = []  # once all are read: what gave no run, or matched nothing

    @property
    def expected_runs(self) -> int:
        return self._loader.expected_runs

    def __iter__(self) -> Iterator[LoadedRun | Failure]:
        return (item for _, item in self.with_positions())

    def with_positions(self) -> Iterator[tuple[Position, LoadedRun | Failure]]:
        """A run that other sources may add to comes late. Positions give the sources' order."""
        used, any_read = set(), False
        for position, item, options, _ in self._loader:
            if isinstance(item, Failure):
                yield position, Failure(*map(printable, item))
                continue
            run = LoadedRun(item, options)
            used |= run.used_patterns
            any_read = True
            yield position, run
        used |= self._loader.used_patterns
        unmatched = self._options.unmatched(used, any_read, self._loader.known_fields)
        self.notes = self._loader.notes + unmatched
