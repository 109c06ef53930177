"""Works out what a destination lacks of a run."""

from __future__ import annotations

import time
from array import array
from collections.abc import Mapping
from typing import NamedTuple

from logexport.backends.dialect import Dialect, Names
from logexport.backends.mark import Mark
from logexport.backends.protocol import Stored, Update
from logexport.exporting import account, overview, timing
from logexport.exporting.account import Provenance
from logexport.exporting.labels import Labels, given_so_far, missing_labels, tags_named_as_facts
from logexport.exporting.match import Match
from logexport.exporting.naming import exported_finals, exported_series
from logexport.matching.alignment import true_keys_of
from logexport.merging.activity import status_of
from logexport.merging.assemble import facts_of
from logexport.merging.fields import shown_folder
from logexport.model import NO_POINTS, Run, Trace
from logexport.normalize.clock import Clock
from logexport.normalize.headline import headline_of
from logexport.normalize.keys import LAST_LOSS
from logexport.normalize.rounding import alike
from logexport.options import Options


class Obstacle(NamedTuple):
    cause: str
    is_final: bool = True  # appending anyway would give wrong curves


def why_not_appendable(whole: Trace, match: Match) -> Obstacle | None:
    """What keeps an export from being brought up to date by adding to it, if anything."""
    held, names = match.held, match.stored.mark.names.curves
    exported = {key: series.steps for key, series in held.curves.items() if names.get(key)}
    causes = {
        match.stored.damage: match.stored.damage,
        "holds steps that a resume abandoned": _holds_abandoned_steps(exported, match),
        "spells a metric as a table's column did": held.titled - {*whole.curves, *whole.finals},
        "spells a metric as MLflow did": true_keys_of(held, whole),
        "has only the losses of a table's rows": (
            LAST_LOSS in exported and whole.has_every_loss and not held.has_every_loss
        ),
        "lacks points before its last": _has_gaps(exported, whole, match),
    }
    if cause := next(filter(causes.get, causes), None):
        return Obstacle(cause)
    if _has_early_finals(whole, match):
        return Obstacle("has final values at an earlier step", is_final=False)
    return None


def _holds_abandoned_steps(exported: Mapping[str, array[int]], match: Match) -> bool:
    if not (match.is_abandoned and match.verdict.resume):
        return False
    return any(steps[-1] > match.verdict.resume.step for steps in exported.values())


def _has_gaps(exported: Mapping[str, array[int]], whole: Trace, match: Match) -> bool:
    # Of an export that was cut short, a digest proves only what was meant to arrive.
    if match.is_proven and match.stored.complete:
        return False
    return any(
        whole.curves.get(key, NO_POINTS).steps[: len(steps)] != steps
        for key, steps in exported.items()
    )


def _has_early_finals(whole: Trace, match: Match) -> bool:
    held = match.held
    has_moved = whole.progress.last_step > held.progress.last_step and match.stored.complete
    return bool(held.finals) and has_moved and (held.progress.ended or whole.is_finished)


class Planner(NamedTuple):
    run: Run
    whole: Trace  # the run's trace, with what only the destination has
    names: Names
    options: Options
    dialect: Dialect
    inherited: list[Stored]  # the runs whose params and tags it has, or will be given

    @property
    def exported_points(self) -> int:
        return sum(len(s.steps) for s in exported_series(self.whole, self.names).values())

    def new_run(self, name: str, key: str, replaces: list[Stored], kept: Match | None) -> Update:
        """`kept` is an export that is rewritten, and whose params, tags and start remain."""
        clock, earlier = Clock(self.whole), kept and kept.stored
        times = timing.fresh_times(self.whole, clock, self.options, earlier)
        provenance = self._provenance()._replace(is_mixed=bool(kept), shift=times.shift(clock))
        mark = self._mark(key, times, self._traced(kept), provenance, earlier)._replace(
            name=name, replaces=[old.reference for old in replaces]
        )
        params, tags = self._labels(kept)
        if earlier:
            mark = mark._replace(name=earlier.mark.name, run_name=earlier.mark.run_name)
        return self._update(name, mark)._replace(
            replaces=replaces,
            curves=timing.timed_curves(self.whole, self.names, clock, times),
            finals=exported_finals(self.whole, self.names),
            params=params,
            tags=tags,
        )

    def extension(self, match: Match, replaces: list[Stored]) -> Update | None:
        """What the export lacks, or None. `replaces` are further exports that it takes in."""
        earlier, held, whole = match.stored, match.held, self.whole
        old, clock = earlier.mark, Clock(whole)
        grows = whole.progress.last_step > held.progress.last_step
        # An export that was cut short has the times of all that was meant to arrive.
        is_longer = grows if earlier.complete else self.exported_points > old.exported_points
        times = timing.later_times(whole, clock, self.options, earlier, is_longer)
        curves = timing.timed_curves(whole, self.names, clock, times, held)
        finals, labels = self._new_finals(earlier, grows), self._labels(match)
        if not (curves or finals or self._has_news(match, replaces)):
            if not (earlier.complete and any(labels)):
                return None
            times = timing.Times.of(old)
        provenance = self._later_provenance(match, bool(curves))._replace(shift=times.shift(clock))
        traced = self._later_trace(match, provenance)
        mark = self._mark(old.key, times, traced, provenance, earlier)._replace(
            name=old.name, run_name=old.run_name, replaces=[s.reference for s in replaces]
        )
        update = self._update(earlier.name, mark)._replace(
            earlier=earlier, replaces=replaces, curves=curves, finals=finals
        )
        return labels.added(update)

    def _new_finals(self, earlier: Stored, grows: bool) -> dict[str, float]:
        """Those that the export lacks, or all where they have to move to a later step."""
        finals = exported_finals(self.whole, self.names)
        if grows and earlier.complete and self.whole.is_finished:
            return finals
        held = earlier.finals
        return {n: v for n, v in finals.items() if n not in held or not alike(v, held[n])}

    def _has_news(self, match: Match, replaces: list[Stored]) -> bool:
        """Whether the mark has to be written although no value is new."""
        earlier, held, whole = match.stored, match.held, self.whole
        if not earlier.complete:  # only a source that has all that was meant to arrive completes it
            return self.exported_points >= earlier.mark.exported_points
        return (
            bool(replaces)
            or self._status(earlier) != earlier.mark.training
            or facts_of(whole) != facts_of(held)
            or whole.progress.steps != held.progress.steps
            or whole.progress.safe_step > held.progress.safe_step
        )

    def _later_provenance(self, match: Match, adds_points: bool) -> Provenance:
        was = account.provenance_of(match.stored)
        is_mixed = was.is_mixed or not (match.is_proven or not match.held.curves)
        provenance = self._provenance() if adds_points or self._is_all_in_source() else was
        return provenance._replace(is_mixed=is_mixed)

    def _later_trace(self, match: Match, provenance: Provenance) -> Trace:
        """Timings that another trace gave are not the saved state's, and must not pass for them."""
        traced = self._traced(match)
        if provenance.is_mixed and (match.is_proven or not match.verdict.evidence.same_timings):
            progress = traced.progress._replace(timed_step=match.held.progress.timed_step)
            return traced._replace(progress=progress)
        return traced

    def _labels(self, match: Match | None) -> Labels:
        leads = self._leads(match)
        return missing_labels(self.run, self.options, self.dialect, self.inherited, leads)

    def _status(self, earlier: Stored | None) -> str:
        return status_of(self.run, self.whole, bool(earlier and earlier.mark.training == "running"))

    def _leads(self, match: Match | None) -> bool:
        """Whether the source's params are the run's latest. A header's view of them is not."""
        if match is None:
            return True
        is_behind = self.run.trace.progress.last_step < self.whole.progress.last_step
        knows_less = (
            self.run.trace.identity.has_full_arguments < match.held.identity.has_full_arguments
        )
        return not (is_behind or match.abandons or knows_less)

    def _is_all_in_source(self) -> bool:
        own = self.run.trace.curves
        return all(
            len(own.get(k, NO_POINTS).steps) == len(s.steps) for k, s in self.whole.curves.items()
        )

    def _provenance(self) -> Provenance:
        """A watch remembers what it wrote, which spares it a digest of everything at each pass."""
        is_remembered = self.run.is_watched and status_of(self.run) == "running"
        if is_remembered or not self._is_all_in_source():
            return Provenance()
        return Provenance.of(self.run.trace)

    def _traced(self, match: Match | None) -> Trace:
        """The trace for the mark. A run that grows somewhere else has left its former place."""
        places = self.run.trace.identity.places
        if match and places and self.run.trace.progress.last_step > match.held.progress.last_step:
            return self.whole._replace(identity=self.whole.identity._replace(places=places))
        return self.whole

    def _mark(
        self,
        key: str,
        times: timing.Times,
        trace: Trace,
        provenance: Provenance,
        earlier: Stored | None,
    ) -> Mark:
        own = {
            "own_tags": tags_named_as_facts(self.options, self.inherited),
            "given_tags": given_so_far(self.options, self.dialect, self.inherited),
            "created": account.created_at(earlier) if earlier else round(time.time(), 3),
        }
        return Mark(
            key=key,
            exported_points=self.exported_points,
            name=self.run.name,
            run_name=self.options.run_name,
            naming=self.options.naming_digest,
            training=self._status(earlier),
            replaces=[],
            names=self.names,
            account=account.encode(trace, provenance) | own,
            **times._asdict(),
        )

    def _update(self, name: str, mark: Mark) -> Update:
        facts = {k: v for k, v in facts_of(self.whole).items() if k not in mark.account["own_tags"]}
        facts |= {"logexport.clock": mark.clock, "logexport.training": mark.training}
        facts |= {"logexport.source": shown_folder(self.run)} if self.run.folder else {}
        series = exported_series(self.whole, self.names)
        headline = headline_of(self.whole, self.run.params)
        return Update(
            name=name,
            mark=mark,
            earlier=None,
            replaces=[],
            curves=[],
            finals={},
            last_step=self.whole.progress.last_step,
            params={},
            tags={},
            facts=facts | {"logexport.steps": self.whole.progress.steps},
            latest={name: (steps[-1], values[-1]) for name, (steps, values) in series.items()},
            headline=overview.summary_of(self.whole, headline, self.names),
            charts=overview.charts_of(headline, self.names),
        )
