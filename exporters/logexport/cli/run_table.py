"""What `inspect` shows of one run."""

from __future__ import annotations

import sys
from datetime import timedelta
from typing import Any

from logexport.cli.layout import print_notes, print_table, print_wrapped, screen_width, width_of
from logexport.cli.output import echo
from logexport.cli.report import counted, styled
from logexport.comparison import MAIN_PARAMS
from logexport.model import listing, shown_value
from logexport.normalize.headline import direction_of
from logexport.normalize.keys import is_evaluation, is_measured

_LONGEST_VALUE = 70
_MOST_METRICS = 14  # with the rest, about a screen

Metric = dict[str, Any]  # as `inspect --json` describes one


def show_run(run: dict[str, Any], all_params: bool) -> None:
    echo(f"{styled(run['name'], bold=True)}  ({run['source']})")
    print_wrapped(
        f"{counted(run['points'], 'point')}; steps: {run['steps']}; "
        f"training: {run['training']}; time: {_time(run)}"
    )
    _print_curves(run["metrics"], run["headline"])
    _print_summed_up(run)
    finals = sorted(
        (run["best"] | run["finals"]).items(),
        key=lambda final: (not is_measured(final[0]), direction_of(final[0]) is None),
    )
    _pairs("Results", dict(finals[:8]), len(finals), "--json has all")
    params = run["params"]
    if all_params:
        print_table(
            ("Hyper-parameter", ""), [(key, _value(value)) for key, value in params.items()]
        )
    else:
        main = [key for key in MAIN_PARAMS if params.get(key) is not None]
        keys = params if len(params) <= len(MAIN_PARAMS) else main
        _pairs(
            "Hyper-parameters", {key: params[key] for key in keys}, len(params), "--params has all"
        )
    print_notes([run], 1)


def _print_curves(metrics: list[Metric], headline: list[str]) -> None:
    """The headline first, then what else training measured. Flat curves share one line."""
    places = {name: at for at, name in enumerate(headline)}
    in_order = sorted(metrics, key=lambda m: (places.get(m["name"], len(places)), *_weight(m)))
    flat = [m for m in in_order[1:] if m["is_constant"] and m["points"] > 1]
    flat_names = {metric["name"] for metric in flat}
    moving = [metric for metric in in_order if metric["name"] not in flat_names]
    shown = [m for m in moving[:_MOST_METRICS] if not _is_incidental(m)] or moving[:_MOST_METRICS]
    can_draw = "utf" in (sys.stdout.encoding or "").lower()
    rows = [
        (
            m["name"],
            f"{m['points']:,}",
            _steps(m),
            _value(m["last_value"]),
            m["sparkline"] * can_draw,
        )
        for m in shown
    ]
    headings = ("Metric", "Points", "Steps", "Last", "")
    while any(len(row[-1]) > 1 for row in rows) and width_of([headings, *rows]) > screen_width():
        rows = [(*row[:-1], _every_second_bar(row[-1])) for row in rows]
    print_table(headings, rows, right_aligned=(1, 2, 3))
    if flat:
        values = [f"{metric['name']}={_value(metric['last_value'])}" for metric in flat]
        print_wrapped(f"Never moving: {listing(values, 4)}")
    if others := [metric["name"] for metric in moving[len(shown) :]]:
        print_wrapped(f"Also: {listing(others, 4)}; --include shows any")


def _print_summed_up(run: dict[str, Any]) -> None:
    """The numbers by which a table of runs would compare it, where they are not the last ones."""
    last = {metric["name"]: metric["last_value"] for metric in run["metrics"]}
    means = [
        f"{name}={_value(value)}"
        for name, value in run["summed_up"].items()
        if value != last[name] and not is_evaluation(name)
    ]
    if means:
        print_wrapped(f"Mean of the last tenth: {listing(means[:3])}")


def _every_second_bar(sparkline: str) -> str:
    """The last one stays."""
    return sparkline[(len(sparkline) + 1) % 2 :: 2]


def _is_incidental(metric: Metric) -> bool:
    key = metric["logged_name"]
    return not is_measured(key) and not key.endswith(("learning_rate", "lr"))


def _weight(metric: Metric) -> tuple[bool, bool, int]:
    """Outside the headline, losses come first, and a metric before its details."""
    key = metric["logged_name"]
    return _is_incidental(metric), not key.endswith("loss"), key.count("/")


def _pairs(heading: str, values: dict[str, Any], total: int, advice: str) -> None:
    pairs = [f"{key}={_value(value)}" for key, value in values.items()]
    more = [f"({total - len(pairs):,} more; {advice})"] * (total > len(pairs))
    if total:
        echo("")
        print_wrapped(f"{heading}: {'  '.join(pairs + more)}")


def _steps(item: dict[str, Any]) -> str:
    first, last = item["first_step"], item["last_step"]
    return str(first) if first == last else f"{first}-{last}"


def _time(run: dict[str, Any]) -> str:
    if run["duration"] is None:
        return "unknown"
    return f"{timedelta(seconds=round(run['duration']))}, {run['clock']}"


def _value(value: object) -> str:
    text = shown_value(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."
