"""Logged keys to the names under which they are exported."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from logexport.backends.dialect import Dialect, Names
from logexport.model import INTERIM, Series, Trace, listing
from logexport.normalize.keys import BEST
from logexport.normalize.names import canonical
from logexport.options import Options, matching
from logexport.redact import printable

FILTERED = ""  # in place of a name: left out by --include or --exclude


class Named(NamedTuple):
    names: Names
    notes: list[str]
    used_patterns: set[str]


class Namespace:
    """Hands out legal names, each once."""

    def __init__(self, dialect: Dialect, taken: Iterable[str] = ()) -> None:
        self._dialect = dialect
        self._taken = {self._fold(name) for name in (*dialect.reserved, *taken)}
        self._last_suffix: dict[str, int] = {}

    def legal(self, name: str) -> str:
        return self._dialect.legal_name(printable(name)[: self._dialect.longest_name] or "_")

    def __contains__(self, name: str) -> bool:
        return self._fold(name) in self._taken

    def claim(self, legal_name: str) -> str:
        name, base = legal_name, self._fold(legal_name)
        while name in self:
            self._last_suffix[base] = number = self._last_suffix.get(base, 1) + 1
            suffix = f"_{number}"
            name = legal_name[: self._dialect.longest_name - len(suffix)] + suffix
        self._taken.add(self._fold(name))
        return name

    def _fold(self, name: str) -> str:
        return name.casefold() if self._dialect.ignores_case else name


def name_metrics(
    trace: Trace, options: Options, dialect: Dialect, earlier: Names | None = None
) -> Named:
    """Names for the run's curves and final values. Those of an earlier export are kept."""
    names = Names(dict(earlier.curves), dict(earlier.finals)) if earlier else Names({}, {})
    space = Namespace(dialect, [*names.curves.values(), *names.finals.values()])
    used: set[str] = set()
    clashes: list[str] = []

    def assign(given: dict[str, str], wanted: Mapping[str, tuple[str, str]]) -> None:
        renamed = {}
        for key, (_, first_choice) in wanted.items():
            if (name := space.legal(first_choice)) in options.rename:
                used.add(name)
                name = space.legal(options.rename[name])
            renamed[key] = name
        # A key that keeps its own spelling has the first claim to it.
        for key in sorted(wanted, key=lambda key: renamed[key] != wanted[key][0]):
            name = given[key] if key in given else space.claim(renamed[key])
            if key not in given and name != renamed[key]:
                clashes.append(f"{key} as {name}")
            selected = _is_selected(name or renamed[key], options, used)
            given.setdefault(key, name if selected else FILTERED)

    assign(names.curves, _wanted_for_curves(trace, options, dialect))
    assign(names.finals, _wanted_for_finals(trace, options, dialect, space))
    notes = [f"names that clashed got a suffix: {listing(clashes)}; --rename gives others"]
    return Named(names, notes if clashes else [], used)


def exported_series(trace: Trace, names: Names) -> dict[str, Series]:
    return {name: series for key, series in trace.curves.items() if (name := names.curves.get(key))}


def exported_finals(trace: Trace, names: Names) -> dict[str, float]:
    return {name: value for key, value in trace.finals.items() if (name := names.finals.get(key))}


def _wanted_for_curves(
    trace: Trace, options: Options, dialect: Dialect
) -> dict[str, tuple[str, str]]:
    """For each key, in order of appearance: its plain name, and the name that it should get."""
    wanted = {}
    for key in trace.curves:
        spelled = trace.named_as.get(key, key)
        if options.naming == "native" and not key.startswith(INTERIM):
            wanted[key] = (dialect.native_name(spelled),) * 2
        else:
            wanted[key] = canonical(spelled), canonical(trace.aliases.get(spelled, spelled))
    return wanted


def _wanted_for_finals(
    trace: Trace, options: Options, dialect: Dialect, space: Namespace
) -> dict[str, tuple[str, str]]:
    wanted = {}
    for key in trace.finals:
        spelled = trace.named_as.get(key, key)
        name = f"final/{spelled}"
        if key.startswith(BEST):
            name = BEST + trace.named_as.get(key.removeprefix(BEST), key.removeprefix(BEST))
        elif (
            options.naming == "native"
            and space.legal(dialect.native_final_name(spelled)) not in space
        ):
            name = dialect.native_final_name(spelled)
        wanted[key] = name, name
    return wanted


def _is_selected(name: str, options: Options, used: set[str]) -> bool:
    included = [
        matching(name, group) for group in (options.include, *options.also_include) if group
    ]
    used.update(excluded := matching(name, options.exclude), *included)
    return all(included) and not excluded
