"""Gathers what shows the steps of one launch in console output, and numbers its records."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise, takewhile

from logexport.errors import UnknownStepsError
from logexport.formats.console.launches import Launch
from logexport.formats.console.scan import LAST_EPOCH, Scan
from logexport.formats.content import Intervals
from logexport.normalize import bars, numbering
from logexport.normalize.counting import Evidence, beside_bars, checked
from logexport.normalize.numbering import Numbering
from logexport.normalize.pace import ANY_RATE, Range
from logexport.normalize.printed import LOSS, SUMMARY, Known, Printed, have_every_digit
from logexport.normalize.table import Table

_EXACT = 1e-9


def number_launch(
    scan: Scan, table: Table, launch: Launch, intervals: Sequence[Intervals]
) -> Numbering:
    """`intervals` are tried in turn where the output does not tell. The last is the user's."""
    baselines = sum(1 for _ in takewhile(scan.baselines.__contains__, launch.numbered))
    if baselines == len(launch.numbered):
        return Numbering([0] * baselines, None)
    trained = launch._replace(numbered=launch.numbered[baselines:])
    numbered = _number_training(scan, table, trained, intervals)
    return numbered._replace(steps=[0] * baselines + numbered.steps)


def _number_training(
    scan: Scan, table: Table, launch: Launch, intervals: Sequence[Intervals]
) -> Numbering:
    """The surest way that the output allows: each line's own bar, or else counting the lines."""
    rows = launch.numbered
    series = [scan.series[row] for row in rows]
    redrawn = [bar.done for bar in launch.redrawn if bar.done]
    for counts in ([scan.exact[row] for row in rows], redrawn):
        if bars.are_steps_of(series, counts):
            return Numbering(counts, bars.interval_of(series, counts))

    printed = _printed(scan, launch, series)
    evidence = _evidence(scan, table, launch, printed)
    # The last lines of a killed job were never written, but their bars were.
    if series[-1] != SUMMARY and bars.fit_the_epochs(printed, counts := redrawn[: len(rows)]):
        with suppress(UnknownStepsError):
            return checked(Numbering(counts, bars.interval_of(series, counts)), printed, evidence)

    known = _known(table, launch, printed, evidence.learning_rates)
    estimate: Numbering | None = None
    failure: UnknownStepsError | None = None
    for own in _with_each_option(known, launch, printed, intervals):
        try:
            numbered = numbering.number(printed, own)
            if not own.shown:
                numbered = checked(numbered, printed, evidence, own)
            numbered = beside_bars(numbered, printed, own)
        except UnknownStepsError as error:
            if own.interval or not failure:
                failure = error
            continue
        if not numbered.is_estimated:
            return numbered
        estimate = estimate or numbered
    if estimate:
        return estimate
    assert failure
    raise failure


def _printed(scan: Scan, launch: Launch, series: list[str]) -> Printed:
    rows, before, epochs = launch.numbered, scan.before, _epochs(scan, launch.numbered)
    counts = [before.done[row] if before.totals[row] == launch.total else 0 for row in rows]
    counts = [max(count, scan.exact[row]) for count, row in zip(counts, rows, strict=True)]
    brackets = _brackets(scan, launch, counts)
    # A bar that stands before the lines of several epochs is not beside the earlier ones.
    last_epochs = dict(zip(counts, epochs, strict=True))
    beside = [n if last_epochs[n] == epoch else 0 for n, epoch in zip(counts, epochs, strict=True)]
    return Printed(series, epochs, brackets, beside)


def _known(table: Table, launch: Launch, printed: Printed, rates: list[float]) -> Known:
    said = launch.said
    return Known(
        shown=bars.sure_steps(printed, said.get("resumed_from", 0), launch.total),
        reached=_reached(table, launch, printed, rates),
        is_end_shown=bool(launch.last_bar and launch.last_bar.done) or "reached" in said,
        is_end_by_speed=not (launch.planned or "reached" in said),
        rate=_rate(said),
        last_count=launch.last_bar.done if launch.last_bar else -1,
        resumed_from=said.get("resumed_from"),
        checkpoints=launch.checkpoints,
        may_log_first_step=not _starts_evenly(rates[:3]),
        share_left=_share_left(rates[-2:]),
    )


def _with_each_option(
    known: Known, launch: Launch, printed: Printed, intervals: Sequence[Intervals]
) -> Iterator[Known]:
    """First with none, since an option only fills a gap."""
    said = launch.said
    given = [Intervals(said.get("logging_steps"), said.get("eval_steps")), *intervals]
    # An interval in steps says nothing of a log by epochs, unless a bar bears it out.
    if _are_whole(losses := printed.of_losses(printed.epochs)):
        length = intervals[-1].evaluation if _are_whole(printed.epochs) else None
        # With both options and no evaluation, the losses may be by steps that happen to end epochs.
        if intervals[-1].logging not in (None, length) and set(printed.series) <= {LOSS, SUMMARY}:
            length = None
        shown = launch.last_bar and launch.last_bar.done / len(losses)
        given = [own if own.logging == shown else own._replace(logging=None) for own in given]
        given.append(Intervals(length, length))
        known = known._replace(option="--eval-steps (here an epoch's steps)")
    for logging, evaluation in [Intervals(), *filter(any, given)]:
        for interval in dict.fromkeys([logging, None]):
            yield known._replace(interval=interval, eval_interval=evaluation)


def _evidence(scan: Scan, table: Table, launch: Launch, printed: Printed) -> Evidence:
    losses, column = printed.of_losses(launch.numbered), table.columns.get("learning_rate")
    rates = dict(zip(*column, strict=True)) if column else {}
    last, bar = launch.numbered[-1], launch.last_bar
    return Evidence(
        learning_rates=[rates[row] for row in losses if row in rates],
        planned=launch.planned if launch.is_total_sure else None,
        total=launch.total,
        last_count=bar.done if bar else 0,
        ends_with_lines=scan.after.totals[last] != launch.total and scan.before.done[last] > 0,
    )


def _are_whole(epochs: Sequence[Range]) -> bool:
    return bool(epochs) and all(0 < low <= round(high) <= high for low, high in epochs)


def _epochs(scan: Scan, rows: Sequence[int]) -> list[Range]:
    epochs = [scan.epochs[row] for row in rows]
    has_two_decimals = all(round(epoch, 2) == epoch for epoch in epochs)

    def printed_as(epoch: float) -> Range:
        if epoch < 0:
            return 0.0, LAST_EPOCH
        half = 0.005 if has_two_decimals else 0.0
        if scan.has_four_digits:
            half = 0.5 * 10.0 ** (math.floor(math.log10(epoch)) - 3) if epoch else 0.0
        return epoch - half - _EXACT, epoch + half + _EXACT

    return list(map(printed_as, epochs))


def _brackets(scan: Scan, launch: Launch, counts: list[int]) -> list[Range]:
    """The steps between the bars around each line. The bar of the next step can overtake a line."""
    brackets: list[Range] = []
    for row, low in zip(launch.numbered, counts, strict=True):
        is_bounded = scan.after.totals[row] == launch.total and scan.after.done[row] >= max(1, low)
        high = scan.after.done[row] if is_bounded else math.inf
        brackets.append((low if low in (0, high, launch.total) else low - 1, high))
    if brackets and brackets[0][0] > min(high for _, high in brackets):
        brackets[0] = (0, brackets[0][1])  # the bar before it is an earlier launch's
    return brackets if any(high < math.inf or low for low, high in brackets) else []


def _rate(said: Mapping[str, int]) -> Range:
    if said.get("examples") and said.get("batch") and said.get("planned") and said.get("epochs"):
        rate = said["examples"] / said["batch"]
        # A data set with no length, or one that is packed or repeated, is announced otherwise.
        if (said["epochs"] - 1) * (rate - 1) <= said["planned"] <= said["epochs"] * (rate + 1):
            return max(0.0, rate - 1), rate + 1
    return ANY_RATE


def _reached(table: Table, launch: Launch, printed: Printed, rates: list[float]) -> Range | None:
    has_summary = printed.series[-1] == SUMMARY
    if "reached" in launch.said:
        return (launch.said["reached"],) * 2
    if not has_summary and "completed" not in launch.said:
        return None
    planned = _planned_by_speed(table, launch.numbered[-1]) if has_summary else None
    total, bar = launch.planned, launch.last_bar
    is_its_total = total and (not planned or total >= planned[0])
    is_resume = printed.epochs[0][0] > 0 and total and planned and total > planned[1]
    if bar and bar.done and is_its_total and (not is_resume or bar.done == total):
        return bar.done, bar.done
    if not _ran_to_its_plan(launch, printed, rates[-2:]):
        return None
    if total and ("planned" in launch.said or not planned or planned[0] <= total <= planned[1]):
        return total, total
    return planned


def _planned_by_speed(table: Table, summary: int) -> Range | None:
    """The summary's steps a second, to three decimals or four digits, are of the planned steps."""
    with suppress(KeyError, ValueError, OverflowError):
        runtime, speed = (
            table.columns[key].at(summary) for key in ("train_runtime", "train_steps_per_second")
        )
        halves = _half_unit(runtime, decimals=4), _half_unit(speed, decimals=3)
        low, high = ((runtime + s * halves[0]) * (speed + s * halves[1]) for s in (-1, 1))
        return math.ceil(low), math.floor(high)
    return None


def _half_unit(value: float, decimals: int) -> float:
    has_four_digits = float(f"{value:.4g}") == value
    fourth_digit = 10.0 ** (math.floor(math.log10(value)) - 3)
    return max(10.0**-decimals, fourth_digit * has_four_digits) / 2


def _ran_to_its_plan(launch: Launch, printed: Printed, rates: list[float]) -> bool:
    """Early stopping takes two evaluations, and leaves the learning rate short of 0."""
    has_evaluations = not {LOSS, SUMMARY}.issuperset(printed.series)
    has_one_epoch = printed.epochs[-1][0] <= 1 <= printed.epochs[-1][1]
    is_only_record = len(printed.series) == 2 and launch.numbered[0] == launch.rows[0]
    if not launch.checkpoints and (not has_evaluations or (is_only_record and has_one_epoch)):
        return True
    if "epochs" in launch.said and printed.epochs[-1][1] >= launch.said["epochs"]:
        return True
    # A line can show the rate before its step. One that is a whole epoch from 0 cannot be so.
    epochs = [low for low, _ in printed.of_losses(printed.epochs)]
    return len(rates) == 2 and rates[1] <= (rates[0] - rates[1]) * (
        1.01 if epochs[-1] - epochs[-2] < 0.5 else 0.99
    )


def _share_left(rates: list[float]) -> float:
    """How long a learning rate that is about to reach 0 would take to, in a straight line."""
    is_nearly_there = len(rates) == 2 and 0 < rates[1] < rates[0] / 2
    return rates[1] / (rates[0] - rates[1]) if is_nearly_there else 0.0


def _starts_evenly(rates: list[float]) -> bool:
    """A linear schedule moves as far between the first two lines as between the next two."""
    changes = [later - earlier for earlier, later in pairwise(rates)]
    is_exact = have_every_digit(rates)
    is_large = len(changes) == 2 and (is_exact or abs(changes[0]) > 0.2 * max(rates))
    return is_large and changes[0] != 0 and math.isclose(*changes, rel_tol=1e-6)
