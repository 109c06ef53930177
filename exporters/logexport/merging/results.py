"""Gives a run the final values of `all_results.json`, if they are its own."""

from __future__ import annotations

from logexport.formats.histories import PROGRESS_FIELDS
from logexport.matching.launches import COPYING_SECONDS
from logexport.matching.matcher import judge
from logexport.merging.resumes import without_idle_summary
from logexport.model import Aside, Identity, Progress, Settings, Trace, listing
from logexport.normalize.keys import STAMPS
from logexport.normalize.rounding import alike
from logexport.normalize.values import flatten, to_number
from logexport.redact import printable
from logexport.sources.files import File
from logexport.sources.layout import RESULTS


def results_account(results: Settings) -> Trace:
    """The file's numbers, as an account for the matcher."""
    numbers = {key: n for key, v in _values(results).items() if (n := to_number(v)) is not None}
    return Trace({}, without_idle_summary(numbers), Progress(0), Identity(role="side file"))


def with_results(run: Trace, results: Settings, file: File | None, is_only_run: bool) -> Trace:
    account = results_account(results)
    verdict = judge(run, account)
    is_likely = verdict.joins and is_only_run and _is_later(run, results, file)
    if not (verdict.evidence.same_timings or is_likely):
        return run.noting(
            f"{RESULTS} was left out, since neither its runtime nor its epoch and date show that "
            "it is this training's; if it is an earlier one's, you can delete it"
        )
    reasons = (*run.reasons, f"{RESULTS} gave it final values, since {verdict.reason}")
    run = run.noting(*_notes(run, results))._replace(reasons=reasons)
    return run._replace(finals=run.finals | account.finals | _kept_finals(run, account.finals))


def is_older(file: File, run: Trace) -> bool:
    return bool(file.modified and run.last_active - file.modified > COPYING_SECONDS)


def _kept_finals(run: Trace, numbers: dict[str, float]) -> dict[str, float]:
    """The file has every digit, which an event file or a printed trace has not."""
    if run.has_every_digit:
        return run.finals
    return {k: v for k, v in run.finals.items() if not (k in numbers and alike(v, numbers[k]))}


def _values(results: Settings) -> dict[str, object]:
    return {
        printable(key): value
        for key, value in flatten(dict(results)).items()
        if value is not None and key not in STAMPS | PROGRESS_FIELDS
    }


def _notes(run: Trace, results: Settings) -> list[str]:
    notes: list[str] = []
    if unusable := sorted(k for k, value in _values(results).items() if to_number(value) is None):
        notes.append(
            Aside(f"values in {RESULTS} that are not numbers left out: {listing(unusable)}")
        )
    if run.progress.training == "unfinished" or run.progress.has_final_model:
        notes.append(Aside(f"the final values of {RESULTS} are from after this log's last step"))
    return notes


def _is_later(run: Trace, results: Settings, file: File | None) -> bool:
    """Results from fewer epochs, or from before an unfinished log, are an earlier training's."""
    epochs = to_number(results.get("epoch"))
    logged = run.curves["epoch"].values[-1] if "epoch" in run.curves else 0.0
    if epochs and epochs < max(logged, to_number(run.header.get("epoch")) or 0.0) - 0.01:
        return False
    return not (run.progress.training == "unfinished" and file and is_older(file, run))
