"""What an export tells the user about the runs that it found in the destination."""

from __future__ import annotations

from collections.abc import Iterator

from logexport.backends.dialect import Dialect
from logexport.backends.protocol import Stored
from logexport.errors import ExportError
from logexport.exporting.catalog import Findings
from logexport.exporting.labels import CHANGED, changed_params
from logexport.exporting.match import Match
from logexport.merging.relatives import standing
from logexport.model import Aside, Run, own_name, without_number
from logexport.normalize.names import canonical
from logexport.options import Options


def on_what_stays(run: Run, match: Match, options: Options, dialect: Dialect) -> Iterator[str]:
    """Notes on where an export keeps what it has, although the source or the options differ."""
    earlier = match.stored
    if options.run_name not in (None, earlier.mark.run_name) and earlier.name != run.name:
        yield f"the run keeps its name '{earlier.name}'; --replace would change it"
    elif own_name(run.name) not in without_number(earlier.name).partition("@")[0].split("/"):
        yield Aside(f"the training of '{run.name}' is already there as '{earlier.name}'")
    for key, value in changed_params(options, dialect, earlier).items():
        yield (
            f"the param '{key}' keeps its first value, {value}; the new one is the tag "
            f"'{CHANGED}{key}', and --replace would change it"
        )
    if options.start_time is not None and abs(options.start_time - earlier.mark.start) > 0.001:
        yield "the run keeps its start time; --replace would change it"


def on_a_source_behind(run: Run, match: Match) -> Iterator[str]:
    if match.abandons and match.verdict.resume:
        step = match.verdict.resume.step
        yield Aside(f"the destination has this run as resumed after step {step}")
    elif not match.is_abandoned and match.held.progress.last_step > run.trace.progress.last_step:
        yield Aside("the destination already goes further than this source")


def on_exports(findings: Findings, chosen: Stored | None) -> Iterator[str]:
    """For `--explain`: which export the run is, and why those close to it are not."""
    for match in findings.matches:
        name, reason = match.stored.name, match.verdict.reason
        if chosen and match.stored.id == chosen.id:
            yield f"it is the export '{name}', since {reason}"
        else:
            yield f"the export '{name}' fits it too, since {reason}"
    if not findings.matches:
        yield "no export there is this training"
    for match in findings.others:
        if match.verdict.is_close:
            yield standing(f"the export '{match.stored.name}'", match.verdict)


def on_overlaying(dialect: Dialect) -> list[str]:
    """For a destination that has live runs, if the Trainer's callback names metrics otherwise."""
    native, own = dialect.native_name("loss"), canonical("loss")
    if native == own:
        return []
    return [
        f"the runs that were logged there live have '{native}' where these have '{own}'; "
        "to overlay them, export with --naming native --replace"
    ]


def kept_beside(stored: Stored, refusal: ExportError) -> str:
    return (
        f"'{stored.name}' may be this training too. It stays as it is, since it {refusal}; "
        "delete it in the tracker if you want only one"
    )


def also_there(stored: Stored) -> str:
    return (
        f"this training is also there as '{stored.name}' at {stored.location}, which can be deleted"
    )


def blocked(stored: Stored, cause: str, refusal: ExportError) -> ExportError:
    """The failure of a run whose earlier export has to go, and may not."""
    return ExportError(
        f"'{stored.name}' {cause}, and must be written afresh. It stays as it is, since it "
        f"{refusal}; --replace gives that up"
    )
