"""The only code that writes to a destination or removes from it.

It does not trust the matching. It reads the old run from the tracker, and holds it against what is
to take its place. So a wrong match costs at most a duplicate, or steps that no checkpoint saved.
"""

from __future__ import annotations

from logexport.backends.dialect import Dialect
from logexport.backends.files import safe_path
from logexport.backends.protocol import Stored, Update
from logexport.errors import ExportError
from logexport.exporting import account, labels, losses
from logexport.exporting.destination import Destination
from logexport.exporting.labels import Labels
from logexport.exporting.snapshot import Snapshot, take_snapshot
from logexport.merging.fields import Fields
from logexport.model import Run, Trace, listing
from logexport.options import Options


class RefusedError(ExportError):
    """A run may not go. The message says what would be lost with it."""


class PointsRefusedError(RefusedError):
    """For the sake of its points, so the source is better off as a run of its own."""


class Guard:
    """For the export of one run."""

    def __init__(
        self, run: Run, options: Options, dialect: Dialect, destination: Destination
    ) -> None:
        self._run, self._options, self._dialect = run, options, dialect
        self._destination = destination
        self._snapshots: dict[str, Snapshot] = {}
        self._given_up: set[str] = set()  # the ids of the runs that `--replace` applies to

    def snapshot(self, stored: Stored) -> Snapshot:
        """The run as the tracker has it. It is read once before each write."""
        if stored.id not in self._snapshots:
            self._snapshots[stored.id] = take_snapshot(stored, self._run, self._destination)
        return self._snapshots[stored.id]

    def check(self, stored: Stored, name: str, new: Trace) -> None:
        """Raises `RefusedError` unless a run with this name and these points can replace it."""
        old = self.snapshot(stored)
        step = losses.first_lost_step(old.trace, old.progress, new, self._run.trace)
        if step is not None:
            raise PointsRefusedError(f"has points from step {step} on that this source lacks")
        _refuse_if_frozen(stored)
        if attached := self._attached(old):
            raise RefusedError(f"has what someone added to it ({listing(attached)})")
        if _has_given_name(old.stored, self._options) and safe_path(name) != safe_path(stored.name):
            raise RefusedError("has a name that someone gave it")

    def give_up(self, stored: Stored) -> list[str]:
        """Lets `--replace` take a run, unless it goes further. Returns what is attached to it."""
        _refuse_if_frozen(stored)
        old, source = self.snapshot(stored), self._run.trace
        is_made_from_it = account.provenance_of(stored).start_of(source) is not None
        if is_made_from_it:  # then a point that differs was damaged in the tracker
            old = old._replace(trace=old.trace._replace(curves={}))
        if losses.goes_further(old.trace, old.progress, source):
            raise RefusedError(
                f"the earlier export '{stored.name}' goes further than this source, so replacing "
                "it would lose values; give a log that has them, or delete that run in the tracker"
            )
        self._given_up.add(stored.id)
        return self._attached(old)

    def write(self, update: Update, new: Trace) -> Stored:
        """Writes the update, with the params, tags and final values that only the old runs have.

        `new` is what the run will hold. The runs that it replaces stay until `retire`.
        """
        if earlier := update.earlier:
            _refuse_if_frozen(earlier)
            update = self._overwritten(update, earlier, new).added(update)
        for stored in update.replaces:
            if stored.id not in self._given_up:
                self.check(stored, update.name, new)
                old = self.snapshot(stored)
                update = self._lacking(update.applied("", ""), new, old).added(update)
        self._snapshots.clear()
        return self._destination.write(update)

    def retire(self, stored: Stored, replacement: Stored) -> None:
        """Removes a replaced run. Both are read again, since writing can take long, and fail."""
        if stored.id not in self._given_up and not self._destination.is_dry_run:
            if not replacement.complete:
                raise RefusedError("has a replacement that is not complete")
            new = self.snapshot(replacement)
            self.check(stored, replacement.name, new.trace)
            if any(self._lacking(new.stored, new.trace, self.snapshot(stored))):
                raise RefusedError("has params, tags or final values that its replacement lacks")
        self._destination.remove(stored)

    def check_removal(self, stored: Stored) -> list[str]:
        """Raises `RefusedError` unless `--remove` may take a run. Returns what is attached."""
        old = self.snapshot(stored)
        if not losses.answers_for(old.trace, old.progress, self._run.trace):
            raise RefusedError("has later points than this source, or other ones")
        as_run = self._run._replace(name=stored.name, trace=old.trace, params=old.stored.params)
        fields = Fields(as_run, {})
        if not all(condition.is_met_by(fields) for condition in self._options.where):
            raise RefusedError("does not meet --where")
        self._snapshots.clear()  # a removal waits until every source is read
        self._given_up.add(stored.id)
        return self._attached(old)

    def remove(self, stored: Stored) -> None:
        """Removes a run that `check_removal` has let through, unless it has changed since."""
        assert stored.id in self._given_up
        self._destination.remove(self._destination.current(stored))

    def _attached(self, old: Snapshot) -> list[str]:
        return list(dict.fromkeys(self._destination.additions(old.stored) + old.foreign_metrics))

    def _lacking(self, stored: Stored, new: Trace, old: Snapshot) -> Labels:
        """What the new run needs beside its points, to hold all that the old one does."""
        finals = losses.lost_finals(old.trace, old.final_values, new)
        return labels.only_in(old.stored, stored, finals, self._options, self._dialect)

    def _overwritten(self, update: Update, earlier: Stored, new: Trace) -> Labels:
        """The tags that keep the final values which an extension sends anew."""
        sent_again = earlier.finals.keys() & update.finals.keys()
        values = {
            key: [earlier.finals[name]]
            for key, name in earlier.mark.names.finals.items()
            if name in sent_again
        }
        old, stored = earlier._replace(params={}, tags={}), update.applied("", "")
        finals = losses.lost_finals(new, values, new)
        return labels.only_in(old, stored, finals, self._options, self._dialect)


def _has_given_name(stored: Stored, options: Options) -> bool:
    is_renamed = safe_path(stored.name) != safe_path(stored.mark.name)
    return is_renamed or stored.mark.run_name not in (None, options.run_name)


def _refuse_if_frozen(stored: Stored) -> None:
    if stored.frozen:
        raise ExportError(f"'{stored.name}' cannot take the change: it {stored.frozen}")
