"""The steps of records that were printed without them, where exactly one numbering fits.

One series, as a rule the losses, is numbered by its interval. That gives the pace of the epochs,
by which the other records are placed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from logexport.errors import UnknownStepsError
from logexport.normalize.pace import (
    ANY_RATE,
    SLACK_FROM,
    Pace,
    Point,
    Range,
    narrowed,
    paces,
    paces_of,
    steps_at,
    thinned,
)
from logexport.normalize.placing import Placing
from logexport.normalize.printed import (
    DEFAULT_INTERVAL,
    LOSS,
    MOST_TRIES,
    ROUND,
    SUMMARY,
    Candidate,
    Known,
    Printed,
    are_by_epochs,
    divides,
    rows_by_series,
    several,
)

_NO_END = "nothing shows the step at which training ended"


class Numbering(NamedTuple):
    steps: list[int]
    interval: int | None
    is_estimated: bool = False
    is_open_ended: bool = False  # training may have gone a few steps past its last record


def number(printed: Printed, known: Known) -> Numbering:
    rows_of = rows_by_series(printed.series)
    summary = rows_of.pop(SUMMARY, [])
    steps = [0] * len(printed.series)
    if not rows_of:
        low, high = known.reached or (0, math.inf)
        if summary and low != high:
            raise UnknownStepsError("it has only a summary, which does not show its last step")
        return Numbering([int(low) * (row in summary) for row in range(len(steps))], None)
    leading = rows_of.pop(printed.series[printed.leading[0]])
    is_loss = printed.series[leading[0]] == LOSS
    if summary and not known.reached:
        known = known._replace(reached=(0, math.inf))
    of_evaluations = known._replace(
        interval=known.eval_interval, may_log_first_step=False, option="--eval-steps"
    )
    of_leading = known if is_loss else of_evaluations
    printed, found = _lead(printed, leading, of_leading)
    lead, is_estimated = _choose_lead(printed, leading, found, of_leading)
    for row, step in zip(leading, lead.steps, strict=True):
        steps[row] = step
    end = _end(printed, lead) if known.reached else None
    # A line can show the learning rate before its step, so one step may seem left at the end.
    may_end_there = known.share_left * lead.interval < 1.5
    is_round = end is None and may_end_there and _ends_on_round_step(printed, leading, lead)
    is_open_ended = is_round or (end is None and bool(summary))
    end = lead.steps[-1] if is_round else end
    ways = narrowed(lead.ways, [(end, printed.epochs[-1])]) if summary and end else lead.ways
    placing = Placing(printed, leading, lead._replace(ways=ways), end, known)
    for rows in rows_of.values():
        own, are_estimated = placing.steps_of(rows)
        is_estimated |= are_estimated
        for row, step in zip(rows, own, strict=True):
            steps[row] = step
    for row in summary:
        steps[row] = max(steps) if end is None else end
        # Early stopping ends at an evaluation, which only a bar or a whole epoch can rule out.
        follows_one = (
            printed.series[row - 1] != LOSS and printed.epochs[row - 1] == printed.epochs[row]
        )
        is_shown = known.is_end_shown or _is_whole(printed.epochs[row])
        if follows_one and steps[row - 1] != end and (end is None or not is_shown):
            raise UnknownStepsError(_NO_END)
    interval = lead.interval if is_loss else None
    return Numbering(steps, interval, is_estimated or is_open_ended, is_open_ended)


def _is_whole(epoch: Range) -> bool:
    return epoch[0] <= max(1, round(epoch[1])) <= epoch[1]


def _lead(printed: Printed, rows: list[int], known: Known) -> tuple[Printed, list[Candidate]]:
    """Bars count only if some numbering lies between them: buffered lines come long after."""
    if known.shown:
        return printed, [_shown(printed, rows, known)]
    for shown in (printed, printed._replace(brackets=())) if printed.brackets else (printed,):
        for slack in (0, 1):
            for is_resume in (False, True) if known.resumed_from is None else (True,):
                is_open = is_resume and known.is_end_by_speed and known.reached
                own = known._replace(reached=(0, math.inf)) if is_open else known
                found = list(_candidates(shown, rows, own, slack, is_resume))
                if is_open and known.reached:  # its speed counts its own steps at least
                    found = [c for c in found if c.steps[-1] - c.steps[0] <= known.reached[1]]
                if found:
                    return shown, found
    if known.interval:
        raise UnknownStepsError(f"a line every {known.interval:,} steps does not fit its epochs")
    raise UnknownStepsError(
        f"nothing settles how far apart its lines are; give the interval with {known.option}"
    )


def _shown(printed: Printed, rows: list[int], known: Known) -> Candidate:
    steps = known.shown
    interval = math.gcd(*(step for step in steps if step > 1)) or 1
    ways = paces_of(steps, [printed.epochs[row] for row in rows], interval)
    low, high = known.reached or (0, math.inf)
    return Candidate(steps, interval, ways, [int(low)] if steps[-1] <= low == high else [])


def _candidates(
    printed: Printed, rows: list[int], known: Known, slack: int, is_resume: bool
) -> Iterator[Candidate]:
    epochs = [printed.epochs[row] for row in rows]
    brackets = [printed.brackets[row] for row in rows] if printed.brackets else []
    end_epoch = printed.epochs[-1] if printed.series[-1] == SUMMARY else None
    cut_short = 0
    for interval, steps in _progressions(epochs, brackets, known, is_resume):
        if slack and interval < SLACK_FROM:
            continue
        # Only bars can single out one of several that are cut short, and there can be thousands.
        is_cut_short = steps[-1] % interval != 0 and steps[0] != 1
        if is_cut_short and cut_short > 1 and not brackets:
            continue
        sampled = thinned(range(len(steps)))
        if brackets and not all(brackets[at][0] <= steps[at] <= brackets[at][1] for at in sampled):
            continue
        points = [(steps[at], epochs[at]) for at in sampled]
        first, last = _roughly_at(end_epoch or epochs[-1], points)
        low, high = known.reached if known.reached and end_epoch else (0, math.inf)
        if max(first, low) > min(last, high):  # far quicker to see than each way of counting
            continue
        if not (ways := paces(points, known.rate, printed.epochs[-1][1], slack)):
            continue
        before_next = (steps[-1], steps[-1] + interval - 1)
        ends = _ends(ways, end_epoch, before_next, known.reached) if known.reached else []
        if ends or not known.reached:
            cut_short += is_cut_short
            yield Candidate(steps, interval, ways, ends)


def _ends(ways: list[Pace], epoch: Range | None, *bounds: Range) -> list[int]:
    """The steps within all bounds at which a summary can have printed this epoch."""
    lows, highs = zip(*bounds, steps_at(ways, epoch) if epoch else bounds[0], strict=True)
    return [
        end
        for end in range(int(max(lows)), int(min(highs)) + 1)
        if not epoch or any(way.narrowed([(end, epoch)]) for way in ways)
    ]


def _progressions(
    epochs: list[Range], brackets: list[Range], known: Known, is_resume: bool
) -> Iterator[tuple[int, Sequence[int]]]:
    """The intervals and steps that the bounds on the last record's step allow."""
    count = len(epochs)
    least, most = max(1.0, known.rate[0] * epochs[-1][0] - 1), known.rate[1] * epochs[-1][1] + 1
    if brackets:
        least, most = max(least, brackets[-1][0]), min(most, brackets[-1][1])
        if most == math.inf and count > 1:
            most = 2 * brackets[-2][1] + 1
    most = min(most, known.reached[1]) if known.reached else most
    if known.interval:
        intervals = range(known.interval, known.interval + 1)
    elif most < math.inf:
        intervals = range(1, min(int(most) // max(1, count - 1), MOST_TRIES) + 1)
    else:
        return
    for interval in intervals:
        low = max(least, known.reached[0] - interval + 1) if known.reached else least
        for skipped in _skipped(epochs, known, interval, (low, most)) if is_resume else [0]:
            steps = range((skipped + 1) * interval, (skipped + count + 1) * interval, interval)
            if low <= steps[-1] <= most:
                yield interval, steps
            before_last = steps[-1] - interval
            has_first_step = known.may_log_first_step and interval > 1 and not skipped
            if has_first_step and low <= max(1, before_last) <= most:
                yield interval, [1, *steps[:-1]]
            if known.reached and count > 1 and are_by_epochs(epochs):  # the last can be cut short
                first, last = _roughly_at(epochs[-1], [(before_last, epochs[-2])])
                first = max(first, known.reached[0], before_last + 1)
                for end in range(int(first), int(min(last, most, steps[-1] - 1)) + 1):
                    yield interval, [*steps[:-1], end]


def _roughly_at(epoch: Range, earlier: Sequence[Point]) -> Range:
    """The steps of an epoch in any way of counting, each of which can gain a step an epoch."""
    pace = Pace(0, *ANY_RATE, slack=math.ceil(epoch[1]) + 1).narrowed(earlier)
    return steps_at([pace], epoch) if pace else (0, -1)


def _skipped(epochs: list[Range], known: Known, interval: int, last: Range) -> range:
    """How many intervals can lie before a resume."""
    if known.resumed_from is not None:
        return range(known.resumed_from // interval, known.resumed_from // interval + 1)
    count, most = len(epochs), last[1] / interval - len(epochs)
    least = math.ceil(last[0] / interval) - count
    if count > 1:
        (first_low, first_high), (last_low, last_high) = epochs[0], epochs[-1]
        least = max(least, int(first_low * (count - 1) / (last_high - first_low)) - 3)
        if last_low > first_high:
            most = min(most, first_high * (count - 1) / (last_low - first_high) + 2)
    return range(max(1, least), int(most) + 1) if most - least < MOST_TRIES else range(0)


def _choose_lead(
    printed: Printed, rows: list[int], found: list[Candidate], known: Known
) -> tuple[Candidate, bool]:
    distinct = list({(*one.steps[:2], one.steps[-1]): one for one in reversed(found)}.values())
    if len(distinct) == 1:
        [only] = distinct
        fits_only_within_a_step = any(way.slack for way in only.ways)
        return only, fits_only_within_a_step and not known.shown
    epochs = [printed.epochs[row] for row in rows]
    for likely in (
        [one for one in distinct if any(divides(epochs, one.steps, printed, e) for e in one.ends)],
        [one for one in distinct if one.interval == one.steps[0] == DEFAULT_INTERVAL],
    ):
        if len(likely) == 1:
            return likely[0], printed.delay_of_bars(likely[0].steps, rows) != 0
    intervals = sorted({one.interval for one in distinct})
    if len(intervals) == 1 and any(one.steps[0] == 1 for one in distinct):
        reaching = [one for one in distinct if 0 <= known.last_count - one.steps[-1] < one.interval]
        if len(reaching) == 1:  # the other would need a line to be lost
            return reaching[0], True
        raise UnknownStepsError(
            "its first line may be of step 1, as with logging_first_step; "
            "give another trace of the training"
        )
    raise several(
        "losses" if printed.series[rows[0]] == LOSS else "evaluations", intervals, known.option
    )


def _end(printed: Printed, lead: Candidate) -> int | None:
    ends = lead.ends
    low, high = printed.epochs[-1]
    if len(ends) > 1 and low <= (whole := round(high)) <= high and whole:
        ends = [end for end in ends if end % whole == 0] or ends
    return ends[0] if len(ends) == 1 else None


def _ends_on_round_step(printed: Printed, rows: list[int], lead: Candidate) -> bool:
    last = lead.steps[-1]
    return (
        last in lead.ends and last % ROUND == 0 and printed.epochs[rows[-1]] == printed.epochs[-1]
    )
