"""The headline under exported names, as the trackers' first screens need it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from logexport.backends.dialect import Names
from logexport.backends.protocol import Chart
from logexport.model import Param, Trace
from logexport.normalize.headline import LOSS, REWARD, Headline, headline_of, summed_up

_ON_A_SCREEN = 6
_LOSS_CHART = Chart("Loss", "train and eval", r"^(train/loss|eval/(.*_)?loss)$")


def headline_names(headline: Headline, names: Names) -> list[str]:
    """The names of the headline's curves, in its order."""
    return [name for metric in headline.metrics if (name := names.curves.get(metric.key))]


def summary_of(trace: Trace, headline: Headline, names: Names) -> dict[str, float]:
    """The first few of the headline, each as one number, without the single reward functions."""
    single = (metric for metric in headline.metrics if not metric.topic or metric.topic.field)
    keys = [metric.key for metric in single if names.curves.get(metric.key)]
    return {names.curves[key]: summed_up(trace, key) for key in keys[:_ON_A_SCREEN]}


def charts_of(headline: Headline, names: Names) -> list[Chart]:
    """A chart for each topic. Its pattern fits other runs too, since they share the chart."""
    charts = []
    for metric in headline.metrics:
        topic = metric.topic
        if not (name := names.curves.get(metric.key)) or topic is LOSS:
            continue
        if topic is None:
            charts.append(Chart("Evaluation", name, f"^{re.escape(name)}$"))
        elif topic is REWARD:
            pattern = f"^(train|eval)/({topic.pattern}|reward_std)$"
            charts.append(Chart(headline.kind.name, "Reward and its spread", pattern))
        else:
            charts.append(
                Chart(headline.kind.name, topic.title, f"^(train|eval)/({topic.pattern})$")
            )
    return [*list(dict.fromkeys(charts))[:_ON_A_SCREEN], _LOSS_CHART]


class SharedHeadline:
    """The curves to open on, for the runs of one export."""

    def __init__(self) -> None:
        self._of_runs: list[list[str]] = []

    def add(self, trace: Trace, params: Mapping[str, Param], names: Names) -> None:
        if own := headline_names(headline_of(trace, params), names):
            self._of_runs.append(own)

    def names(self) -> Sequence[str]:
        """What leads a run, then what more than a third of the runs have."""
        leading = Counter(own[0] for own in self._of_runs)
        counts = Counter(name for own in self._of_runs for name in own)
        fullest_first = sorted(self._of_runs, key=len, reverse=True)
        in_order = (name for own in fullest_first for name in own)
        common = [name for name in in_order if 3 * counts[name] > len(self._of_runs)]
        leaders = [name for name, _ in leading.most_common(_ON_A_SCREEN // 2)]
        return list(dict.fromkeys([*leaders, *common]))[:_ON_A_SCREEN]
