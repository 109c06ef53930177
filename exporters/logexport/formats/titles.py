"""Tables' titles for `log_history`'s keys, and the stale loss in an evaluation's row."""

from __future__ import annotations

import re
from itertools import pairwise

from logexport.model import SUMMARY_KEYS, Trace
from logexport.normalize.keys import LAST_LOSS, is_evaluation
from logexport.normalize.table import Column, Table

TRAINING_LOSS = "training loss"
NO_VALUE = ("no log", "-")

_SUMMARY = sorted(SUMMARY_KEYS - {"train_loss"})  # whose title is that of the curve
_KEYS = {
    **dict.fromkeys((TRAINING_LOSS, "train loss", "loss"), "loss"),
    **dict.fromkeys(("validation loss", "eval loss", "evaluation loss", "val loss"), "eval_loss"),
    **{
        key.replace("_", " "): key
        for key in ("step", "epoch", "learning_rate", "grad_norm", *_SUMMARY)
    },
}


class Headings:
    def __init__(self, headings: list[str], is_card: bool = False) -> None:
        self._is_card = is_card
        headings = [
            " ".join(heading.strip("* \t").split()) or heading.strip() for heading in headings
        ]
        folded = [heading.lower() for heading in headings]
        self.has_training_loss = TRAINING_LOSS in folded
        self._is_of_evaluations = "validation loss" in folded
        self._skips_losses = False
        self.titled: set[str] = set()  # keys whose true spelling the title does not give
        keys = [self._key(heading) for heading in headings]
        if "train loss" in folded and keys.count("loss") == 2:  # it is the summary's
            keys[folded.index("train loss")] = "train_loss"
        # A title never takes the key of another column.
        self.keys = [
            k if k == h or keys.count(k) == 1 else h for k, h in zip(keys, headings, strict=True)
        ]

    def described(self, trace: Trace) -> Trace:
        titled = frozenset(
            key
            for key in trace.curves
            if key.partition("/")[0] in self.titled or key in self.titled
        )
        progress = trace.progress._replace(skips_losses=self._skips_losses)
        return trace._replace(titled=titled, progress=progress)

    def mark_stale_losses(
        self, table: Table, interval: int | None, is_current: bool = False
    ) -> None:
        """In an evaluation's row, the loss is the last one logged, at that step or before."""
        columns = table.columns
        evaluated = set().union(
            *(column.rows for key, column in columns.items() if is_evaluation(key))
        )
        loss_rows = columns["loss"].rows if "loss" in columns else ()
        self._skips_losses = bool(
            self.has_training_loss and evaluated and evaluated.issuperset(loss_rows)
        )
        if not (self._skips_losses and loss_rows):
            return
        losses, steps = (
            columns.pop("loss").by_row(),
            columns["step"].by_row() if "step" in columns else {},
        )
        if interval and not _fits(losses, steps, interval):
            interval = None
        own = {
            row
            for row in losses
            if is_current or (interval and steps.get(row, 0.5) % interval == 0)
        }
        for key, rows in (("loss", own), (LAST_LOSS, losses.keys() - own)):
            if rows:
                columns[key] = Column.of({row: losses[row] for row in rows})

    def _key(self, heading: str) -> str:
        if key := _KEYS.get(heading.lower()):
            return key
        if heading.isupper() and re.match(r"(?:EVAL|TRAIN|TEST)_|LEARNING_RATE|GRAD_NORM", heading):
            return heading.lower()
        if self._is_card and heading[:1].islower() and not is_evaluation(heading):
            return f"eval_{heading}"  # Sentence Transformers lists its evaluators' scores so
        if " / " in heading or heading[:1].islower():  # Unsloth's are training keys
            return heading.replace(" / ", "/") if self.has_training_loss else heading
        words = re.sub(r"(?i)^(?:eval|evaluation|validation) ", "", heading)
        if not heading or (words == heading and not self._is_of_evaluations):
            return heading
        self.titled.add(key := "eval_" + words.lower().replace(" ", "_"))
        return key


def _fits(losses: dict[int, float], steps: dict[int, float], interval: int) -> bool:
    """Whether the loss changes as it would at this interval, which may be another run's."""
    last_row = max(losses)  # the summary can follow
    rows = [row for row in sorted(steps) if row <= last_row]
    for earlier, row in pairwise([-1, *rows]):
        was_logged = steps[row] // interval > steps.get(earlier, 0) // interval
        is_first_step = earlier == -1 and row in losses  # with logging_first_step
        if was_logged != (losses.get(row) != losses.get(earlier)) and not is_first_step:
            return False
    return True
