"""Gives runs their names and tags, and leaves out those that are not wanted."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

from logexport.conditions import Lookup, fields_in, fill
from logexport.merging.fields import MOST_PARENTS, Fields, parents_of
from logexport.model import Param, Run, own_name, short_digest, without_number
from logexport.options import Options, matching
from logexport.redact import printable
from logexport.sources.places import Group

_NUMBERED = r"(?i)(?<![a-z])(?:fold|trial)[-_ ]?\d+"
_LONGEST_GROUP = 128  # W&B's limit


def distinct_prefixes(groups: Mapping[int, Group]) -> dict[int, str]:
    """For groups of one name, as few of their parent folders as tell them apart."""
    by_name = defaultdict(list)
    for number, group in groups.items():
        by_name[group.name].append(number)
    prefixes: dict[int, str] = {}
    for name, numbers in by_name.items():
        parents = {n: parents_of(groups[n].path, name) for n in numbers if len(numbers) > 1}
        for depth in range(1, MOST_PARENTS + 1):
            counts = Counter(own[:depth] for own in parents.values())
            for number, own in parents.items():
                if counts[own[:depth]] == 1:
                    prefixes.setdefault(number, "".join(f"{p}/" for p in own[:depth][::-1]))
    return prefixes


class Selection:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._is_template = bool(fields_in(options.run_name or ""))
        self.is_alone = False  # the sources have one run, so --run-name is no prefix
        self.used_patterns: set[str] = set()  # and fields that some run has
        self.known_fields: set[str] = set()  # of the runs that lacked one

    def shown_name(self, name: str) -> str:
        if not (given := self._options.run_name) or self._is_template:
            return name
        given = fill(given, str)  # it has no field, but may have braces
        return printable(given if self.is_alone else f"{given}/{name}")

    def skips(self, *names: str) -> bool:
        skipping = set().union(*(matching(name, self._options.skip) for name in names))
        self.used_patterns |= skipping
        return bool(skipping)

    def admits(self, run: Run) -> bool:
        lookup = self._lookup(run)
        # Each is tried, so that it is known which fields some run has.
        met = [condition.is_met_by(lookup) for condition in self._options.where]
        return all(met)

    def named(self, run: Run, prefix: str) -> Run:
        """`prefix` tells the run from others of this export. More of its parents may follow."""
        by_folder, given = prefix + run.name, self._options.run_name
        name = run.given_name or by_folder
        run = run._replace(given_name="", group=_group_of(run, by_folder))
        if not given:
            above = parents_of(run.folder, by_folder)
            others = ["/".join([*above[:depth][::-1], by_folder]) for depth in (0, 1, 2)]
            other_names = tuple(other for other in dict.fromkeys(others) if other != name)
            return _known_as(run, by_folder)._replace(name=name, other_names=other_names)
        if not self._is_template:
            # A source that is no file has no own name but the one that it is given.
            own = self.shown_name(by_folder) if run.trace.identity.places else given
            return _known_as(run, own)._replace(name=self.shown_name(name))
        run = _known_as(run, by_folder)._replace(name=name)
        filled, run = self._filled(given, run)
        if filled := re.sub(r"^(?:\.{0,2}/)+|/+$", "", filled or "").strip():
            run = run._replace(name=printable(filled), other_names=(printable(f"{filled}/{name}"),))
        return run

    def tagged(self, run: Run, options: Options) -> tuple[Run, Options]:
        """With the run's own values for the fields in the tags and the group."""
        tags = dict(run.trace.tracker_run.tags if run.trace.tracker_run else {})
        for key, value in options.tags.items():
            filled_key, run = self._filled(key, run)
            filled_value, run = self._filled(value, run)
            if filled_key and filled_value is not None:
                tags[filled_key] = filled_value
        group, run = self._filled(options.group or "", run)
        return run, options._replace(tags=tags, group=group or None)

    def _filled(self, template: str, run: Run) -> tuple[str | None, Run]:
        try:
            return fill(template, self._lookup(run)), run
        except KeyError:
            note = f"'{template}' was not used, since this run has no value for it; check the field"
            return None, run._replace(trace=run.trace.noting(note))

    def _lookup(self, run: Run) -> Lookup:
        fields = cache(lambda: Fields(run, self._options.params))  # most exports ask for none

        def lookup(name: str) -> Param:
            try:
                value = fields()(name)
            except KeyError:
                self.known_fields.update(fields().names())
                raise
            self.used_patterns.add(name)
            return value

        return lookup


def _group_of(run: Run, name: str) -> str:
    """The runs of one folder or file are a group, and so are trials and folds in a folder each."""
    if run.trace.tracker_run and run.trace.tracker_run.group:
        return printable(run.trace.tracker_run.group)[-_LONGEST_GROUP:]
    if run.trace.origins and run.trace.origins[0].has_namesakes:
        return without_number(name)[-_LONGEST_GROUP:]
    is_trial = any(key.startswith("trial_params") for key in run.params)
    is_numbered = re.search(_NUMBERED, own_name(name))
    if not (is_trial or is_numbered):
        return ""
    above, _, own = name.rpartition("/")
    parent = above or "".join(parents_of(run.folder)[:1])
    script = "" if is_trial else re.sub(_NUMBERED, "", own).strip("-_. ")
    return "/".join(filter(None, (parent, script)))[-_LONGEST_GROUP:]


def _known_as(run: Run, name: str) -> Run:
    identity = run.trace.identity
    names = identity.own_names | {short_digest(own_name(name))}
    return run._replace(trace=run.trace._replace(identity=identity._replace(own_names=names)))
