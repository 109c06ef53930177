"""Calls a run by the `run_name` that its user gave, once it is known that no other has it."""

from __future__ import annotations

import re
from collections import defaultdict

from logexport.model import BRANCH_OF, NO_POINTS, Run


class GivenNames:
    """A run is known here by the name that its folders give it."""

    def __init__(self) -> None:
        self._by_folders: set[str] = set()
        self._given: dict[str, str] = {}
        self._trainings: dict[str, set[object]] = defaultdict(set)  # by the given name

    def add(self, by_folder: str, run: Run) -> None:
        self._by_folders.add(by_folder)
        if run.given_name:
            self._given[by_folder] = run.given_name
            self._trainings[run.given_name].add(_training_of(run))

    def applied(self, run: Run) -> Run:
        """The run without a name that it shares, and with the names that its relatives get."""
        if not self._is_unique(run.given_name):
            run = run._replace(given_name="")
        if isinstance(parent := run.params.get(BRANCH_OF), str):
            run = run._replace(params=run.params | {BRANCH_OF: self._name_of(parent)})
        apart = (
            re.sub(r"'([^']*)'", lambda m: f"'{self._name_of(m[1])}'", t) for t in run.kept_apart
        )
        return run._replace(kept_apart=tuple(apart))

    def _name_of(self, by_folder: str) -> str:
        given = self._given.get(by_folder, "")
        return given if given and self._is_unique(given) else by_folder

    def _is_unique(self, given: str) -> bool:
        """Whether no other training was given this name, or has it from its folder."""
        is_anothers = given in self._by_folders and self._given.get(given) != given
        return len(self._trainings.get(given, ())) <= 1 and not is_anothers


def depends_on_others(run: Run) -> bool:
    return bool(run.given_name or run.kept_apart or BRANCH_OF in run.params)


def _training_of(run: Run) -> object:
    """Equal for copies of a run, which are one in the destination and so share no name."""
    steps, losses = run.trace.curves.get("loss", NO_POINTS)
    return run.trace.identity.arguments, tuple(steps[:1]), repr(losses[:1])
