"""What an export tells its caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from logexport import markup
from logexport.explanation import Explanation
from logexport.model import without_asides
from logexport.redact import printable

Status = Literal["created", "extended", "unchanged", "replaced", "removed", "planned", "failed"]
_MOST_ALARMS = 5


class Result(NamedTuple):
    """What became of one run."""

    name: str
    source: str
    status: Status
    points: int  # the curve points that the run holds
    location: str | None  # a URL or a path
    notes: list[str]
    error: str | None = None
    training: str | None = None  # as the destination now has it
    explanation: Explanation | None = None  # with the option `explain`

    @staticmethod
    def failure(name: str, source: str, error: str) -> Result:
        return Result(name, source, "failed", 0, None, [], error)

    def explained(self, explanation: Explanation) -> Result:
        return self._replace(explanation=explanation)

    def made_printable(self) -> Result:
        return self._replace(
            name=printable(self.name),
            source=printable(self.source),
            location=printable(self.location) if self.location else None,
            notes=list(map(printable, without_asides(self.notes))),
            error=self.error and printable(self.error),
        )

    def as_json(self) -> dict[str, Any]:
        fields = self._asdict() | {"explanation": self.explanation and self.explanation._asdict()}
        optional = ("error", "training", "explanation")
        return {key: value for key, value in fields.items() if value or key not in optional}


class Report(NamedTuple):
    runs: list[Result]
    notes: list[str]  # about the export as a whole, such as a pattern that matched nothing
    headline: Sequence[str] = ()  # the names of the curves that tell most about these runs

    @property
    def ok(self) -> bool:
        """There was a run, and every run arrived."""
        return bool(self.runs) and all(run.status != "failed" for run in self.runs)

    def as_json(self) -> dict[str, Any]:
        runs = {"runs": [run.as_json() for run in self.runs]}
        return {**runs, "notes": self.notes} if self.notes else runs

    def _repr_html_(self) -> str:
        failed = [run for run in self.runs if run.error]
        alarms = [f"{run.name} failed: {run.error}" for run in failed[:_MOST_ALARMS]]
        alarms += [f"{len(failed)} runs failed in all"] * (len(failed) > _MOST_ALARMS)
        alarms += ["no run was exported"] * (not self.runs)
        rows = [
            (run.name, run.status, run.points, run.location, run.error or "; ".join(run.notes))
            for run in self.runs
        ]
        table = markup.table(("Run", "Status", "Points", "Place", "Notes"), rows)
        above = (markup.paragraph(alarm, is_alarm=True) for alarm in alarms)
        return "".join([*above, table, *map(markup.paragraph, self.notes)])


class Observer:
    """Override these to follow an export. They are called in the caller's thread."""

    def progress(self, done: int, total: int) -> None:
        """Counts runs. The total rises when an output folder turns out to hold several."""

    def result(self, result: Result) -> None:
        """A run is finished with."""

    def may_remove(self, planned: list[Result]) -> bool:
        """Asked once, before `remove` takes anything away."""
        return True

    def waiting(self) -> None:
        """Another export to this destination has to end first."""
