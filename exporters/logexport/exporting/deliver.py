"""Brings one run up to date in the destination, once it is known which run there it is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, count

from logexport.backends.dialect import Dialect, Names
from logexport.backends.protocol import Stored, Update
from logexport.errors import ExportError
from logexport.exporting import account, copies, remarks, verify
from logexport.exporting.catalog import Catalog
from logexport.exporting.destination import Destination
from logexport.exporting.digests import digest
from logexport.exporting.guard import Guard, PointsRefusedError, RefusedError
from logexport.exporting.labels import has_had
from logexport.exporting.match import Match
from logexport.exporting.naming import name_metrics
from logexport.exporting.result import Result, Status
from logexport.exporting.snapshot import exported_part
from logexport.exporting.update import Obstacle, Planner, why_not_appendable
from logexport.matching.matcher import judge
from logexport.matching.points import final_points
from logexport.merging.combine import combine
from logexport.merging.fields import with_best
from logexport.merging.subject import SUBJECT
from logexport.model import PEAK_RATE, Aside, Run, Trace, listing, numbered_name, without_number
from logexport.normalize.keys import BEST
from logexport.options import Options

Delivered = tuple[Status, Stored]


class Delivery:
    def __init__(
        self,
        run: Run,
        options: Options,
        dialect: Dialect,
        destination: Destination,
        catalog: Catalog,
    ) -> None:
        self._run, self._options, self._dialect = run, options, dialect
        self._destination, self._catalog = destination, catalog
        self._guard = Guard(run, options, dialect, destination)
        self._whole = with_best(run.trace)  # with what only the destination has
        self._absorbed: list[Stored] = []  # further exports, which go once this one has it all
        self._replaced: list[Stored] = []  # by `--replace`
        self.notes = list(run.trace.notes)
        self.used_patterns: set[str] | None = None  # until the metrics are named

    def to(self, matches: Sequence[Match], is_taken: bool) -> tuple[Stored, Result]:
        """Delivers the run to the first of its exports that can take it, or makes a new one.

        `is_taken` says that another source of this export is the same run.
        """
        status, stored = self._to_first_of(matches, is_taken)
        if self._options.verify and not self._destination.is_only_planned(stored):
            self._verify(stored)
        points, source = stored.mark.exported_points, self._run.source
        result = Result(stored.name, source, status, points, stored.location, self.notes)
        return stored, result._replace(training=stored.mark.training)

    def unchecked(self, reason: str) -> Result:
        """The result of a dry run that cannot ask the destination."""
        points = self._planner().exported_points
        self.notes.append(f"the destination was not consulted: {reason}")
        return Result(self._run.name, self._run.source, "planned", points, None, self.notes)

    def _to_first_of(self, matches: Sequence[Match], is_taken: bool) -> Delivered:
        run = self._run
        for at, match in enumerate(matches):
            others = [other.stored for other in matches[at + 1 :]]
            notes_so_far = len(self.notes)
            try:
                if self._options.replace and not is_taken:
                    return "replaced", self._replace(match.stored, others)
                return self._extend(match, others, is_taken)
            except PointsRefusedError as refusal:
                self.notes[notes_so_far:] = [remarks.kept_beside(match.stored, refusal)]
                self._run, self._whole, self._absorbed = run, with_best(run.trace), []
        return "created", self._create(self._planner(), self._free_name(), [])

    def _replace(self, earlier: Stored, others: list[Stored]) -> Stored:
        replaced = [earlier, *self._catalog.left_by_replace(earlier)]
        self._replaced = [old for old in replaced if self._run.group not in old.tags.values()]
        if attached := [name for stored in replaced for name in self._guard.give_up(stored)]:
            self.notes.append(f"what others had added goes with the old run: {listing(attached)}")
        name = self._name_after_replace(earlier)
        self._absorb_duplicates(others, name)
        stored = self._create(self._planner(), name, replaced)
        if gone := sorted(earlier.params.keys() - stored.params.keys()):
            self.notes.append(
                f"the earlier export had params that this source lacks: {listing(gone)}; "
                "--param gives them again"
            )
        return stored

    def _extend(self, match: Match, others: list[Stored], is_taken: bool) -> Delivered:
        earlier = match.stored
        self._refuse_conflict(match)
        if is_taken:
            self._run = copies.only_adding(self._run, match, self.notes)
        if match.is_proven and not earlier.complete:
            points = self._catalog.readings.points_of(earlier)
            arrived = account.with_points(match.held, earlier, points)
            match = match._replace(held=arrived)
        self._whole = with_best(match.combined_with(self._run.trace))
        self.notes += remarks.on_what_stays(self._run, match, self._options, self._dialect)
        self.notes += remarks.on_a_source_behind(self._run, match)
        match = self._absorbing(match, others)
        obstacle = why_not_appendable(self._whole, match)
        if obstacle and self._may_rewrite(earlier, obstacle):
            self.notes.append(Aside(f"written afresh, since the earlier export {obstacle.cause}"))
            return "replaced", self._rewrite(match)
        return self._append(match)

    def _append(self, match: Match) -> Delivered:
        earlier = match.stored
        planner = self._planner(earlier.mark.names, earlier)
        update = planner.extension(match, self._absorbed)
        if not update or (earlier.frozen and _only_describes(update)):
            return "unchanged", earlier
        if earlier.is_fragmented and self._may_rewrite(earlier, Obstacle("", is_final=False)):
            return "extended", self._rewrite(match)
        return "extended", self._write(update)

    def _may_rewrite(self, earlier: Stored, obstacle: Obstacle) -> bool:
        """Asks the guard. Its refusal is raised unless appending would do as well."""
        try:
            self._guard.check(earlier, earlier.name, self._to_export(self._whole))
        except RefusedError as refusal:
            if not obstacle.is_final:
                return False
            if isinstance(refusal, PointsRefusedError):
                raise
            raise remarks.blocked(earlier, obstacle.cause, refusal) from None
        return True

    def _rewrite(self, match: Match) -> Stored:
        earlier = match.stored
        planner = self._planner(_still_in_use(earlier.mark.names, self._whole), earlier)
        return self._create(planner, earlier.name, [earlier], kept=match)

    def _absorbing(self, match: Match, others: list[Stored]) -> Match:
        """Takes in what an interrupted rewrite left, and further exports of this training."""
        earlier = match.stored
        for leftover in self._catalog.left_by_replace(earlier):
            try:
                self._absorb(leftover, earlier.name)
            except PointsRefusedError as refusal:
                self.notes.append(remarks.kept_beside(leftover, refusal))
            except RefusedError as refusal:
                raise remarks.blocked(leftover, "is half replaced", refusal) from None
        self._absorb_duplicates(others, earlier.name)
        if not self._absorbed:
            return match
        verdict = judge(self._whole, match.held)
        is_resumed = verdict.joins and verdict.resume
        return match._replace(verdict=verdict if is_resumed else match.verdict, is_proven=False)

    def _absorb_duplicates(self, others: list[Stored], name: str) -> None:
        for stored in others:
            if stored.mark.is_format_1 or stored.frozen:
                self.notes.append(remarks.also_there(stored))
                continue
            try:
                self._absorb(stored, name)
            except RefusedError as refusal:
                self.notes.append(remarks.kept_beside(stored, refusal))
            else:
                self.notes.append(f"'{stored.name}' was a part of this run, and is now in it")

    def _absorb(self, stored: Stored, name: str) -> None:
        """Adds what only that export has to this run, if the guard then lets it go."""
        whole, held = self._whole, self._guard.snapshot(stored).trace
        if (verdict := judge(whole, held)).joins:
            whole = with_best(combine(whole, held, verdict))
        self._guard.check(stored, name, self._to_export(whole))
        self._whole = whole
        self._absorbed.append(stored)

    def _to_export(self, trace: Trace) -> Trace:
        return exported_part(trace, name_metrics(trace, self._options, self._dialect).names)

    def _planner(self, earlier_names: Names | None = None, kept: Stored | None = None) -> Planner:
        names, notes, used = name_metrics(self._whole, self._options, self._dialect, earlier_names)
        self.notes += [note for note in notes if note not in self.notes]
        self.used_patterns = used
        if not any(names.curves.values()) and not any(names.finals.values()):
            raise ExportError(
                "--include and --exclude leave no metric; 'logexport inspect' lists the names"
            )
        inherited = [kept, *self._absorbed] if kept else self._absorbed
        options = self._options
        if self._may_be_grouped(inherited + self._replaced):
            options = options._replace(group=self._run.group)
        return Planner(self._run, self._whole, names, options, self._dialect, inherited)

    def _may_be_grouped(self, exports: list[Stored]) -> bool:
        """Whether the run gets its siblings' group. What a user gave or took away holds."""
        if not self._run.group or self._options.group or self._dialect.default_group():
            return False
        tag = self._dialect.group_tag
        return not (tag in self._options.tags or any(has_had(own, tag) for own in exports))

    def _create(
        self, planner: Planner, name: str, replaces: list[Stored], kept: Match | None = None
    ) -> Stored:
        key = self._catalog.key_for(self._whole)
        return self._write(planner.new_run(name, key, replaces + self._absorbed, kept))

    def _name_after_replace(self, earlier: Stored) -> str:
        """A name stays as first exported, or as the user changed it, unless another is given."""
        is_given_anew = self._options.run_name not in (None, earlier.mark.run_name)
        if is_given_anew and earlier.name != self._run.name:
            return self._free_name()
        return earlier.name

    def _free_name(self) -> str:
        name = self._run.name
        if self._destination.claim_name(name):
            return name
        trace = self._run.trace
        ending = digest(trace.curves or final_points(trace))[:6]
        numbered = (f"{name}@{ending}" + (f"-{n}" if n > 1 else "") for n in count(1))
        choices: Iterable[str] = chain(self._run.other_names, numbered)
        if name != without_number(name) or self._catalog.has_namesake_in_its_place(self._run):
            choices = (numbered_name(name, number) for number in count(2))
        free = next(filter(self._destination.claim_name, choices))
        self.notes.append(Aside(f"another run is called '{name}', so this one is '{free}'"))
        return free

    def _refuse_conflict(self, match: Match) -> None:
        earlier = match.stored
        if earlier.damage and match.goes_further_than(self._run.trace):
            problem = f"{earlier.damage}; export a log that has all of its steps"
        elif earlier.mark.naming != self._options.naming_digest:
            problem = (
                "was exported with other --naming, --include, --exclude or --rename options; "
                "--replace writes it afresh"
            )
        else:
            return
        raise ExportError(f"this run is there as '{earlier.name}', which {problem}")

    def _write(self, update: Update) -> Stored:
        self.notes += verify.clamping_notes(update.curves_and_finals(), self._dialect)
        try:
            stored = self._guard.write(update, exported_part(self._whole, update.mark.names))
        except ExportError:
            self._catalog.forget(update.mark.key, [update.earlier, *update.replaces])
            self._destination.release_name(update.name)
            raise
        self._catalog.wrote(stored, self._whole)
        for replaced in update.replaces:
            try:
                self._guard.retire(replaced, stored)
            except RefusedError as refusal:
                raise remarks.blocked(replaced, "is half replaced", refusal) from None
            self._catalog.removed(replaced)
        return stored

    def _verify(self, stored: Stored) -> None:
        provenance = account.provenance_of(stored)
        is_exact = not provenance.is_mixed and provenance.start_of(self._run.trace) is not None
        held = self._destination.read(stored)
        verify.verify(self._whole, stored, held, self._dialect, is_exact)


def _still_in_use(names: Names, trace: Trace) -> Names:
    return Names(
        curves={key: name for key, name in names.curves.items() if key in trace.curves},
        finals={key: name for key, name in names.finals.items() if key in trace.finals},
    )


def _only_describes(update: Update) -> bool:
    """Whether the update adds no more than what an earlier release did not work out."""
    assert update.earlier
    if update.curves or update.tags or update.mark.training != update.earlier.mark.training:
        return False
    return all(name.startswith(BEST) for name in update.finals) and update.params.keys() <= {
        *SUBJECT,
        PEAK_RATE,
    }
