"""What `--explain` says of a run: the reasons for each decision that was made about it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from logexport.model import Aside, Run, Trace
from logexport.redact import printable


class Explanation(NamedTuple):
    files: list[str]  # that the run was read from
    joined: list[str]  # why they are one training
    apart: list[str]  # why the runs that are close to it are not it
    steps: str  # how they are known
    export: list[str]  # which run in the destination it is, and which it is not
    asides: list[str]  # what else was noticed or decided, and asks nothing of the user

    @staticmethod
    def of(run: Run, notes: Iterable[str], export: Iterable[str] = ()) -> Explanation:
        def shown(texts: Iterable[str]) -> list[str]:
            return list(dict.fromkeys(map(printable, texts)))

        trace = run.trace
        folder = _common_folder(trace.files)
        return Explanation(
            files=shown(trace.files),
            joined=shown(_without(folder, reason) for reason in trace.reasons),
            apart=shown(run.kept_apart),
            steps=_about_steps(trace),
            export=shown(export),
            asides=shown(note for note in notes if isinstance(note, Aside)),
        )

    def lines(self) -> list[str]:
        """As the command line prints it."""
        lines = []
        for title, part in self._asdict().items():
            for at, text in enumerate([part] if isinstance(part, str) else part):
                lines.append(f"{'' if at else title + ':':<8}{text}")
        return lines


def _common_folder(files: Iterable[str]) -> str:
    levels = zip(*(file.split("/")[:-1] for file in files), strict=False)
    shared = takewhile(lambda names: len(set(names)) == 1, levels)
    return "".join(f"{names[0]}/" for names in shared)


def _without(folder: str, reason: str) -> str:
    """The list of files has the folder that they have in common."""
    return reason.replace(f", {folder}", ", ").removeprefix(folder)


def _about_steps(trace: Trace) -> str:
    progress, (first, last) = trace.progress, trace.span
    every = f", with a loss every {progress.log_interval}" if progress.log_interval > 1 else ""
    how = {
        "logged": "as its files state them",
        "derived": f"the only numbering that fits the printed bars, totals and epochs{every}",
        "estimated": f"the likeliest numbering that fits the printed totals and epochs{every}",
    }
    start = "; its files begin at a resume" if progress.lacks_start else ""
    return f"{first:,} to {last:,}, {how[progress.steps]}{start}"
