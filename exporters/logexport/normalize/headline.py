"""Which metrics tell how a run went, in order, and which way is better. Every view asks here."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from logexport.model import Param, Trace
from logexport.normalize.keys import BEST, LAST_LOSS, is_evaluation, is_measured


class Topic(NamedTuple):
    """A row of the table below."""

    field: str  # its name for `--sort` and `--where`; none if a run can have several
    title: str
    pattern: str  # of a key without `eval_`, in today's spelling or an older one
    greater_is_better: bool | None


class Kind(NamedTuple):
    name: str
    known_by: str  # a pattern, as above
    topics: tuple[Topic, ...]
    prefers_evaluation: bool


REWARD = Topic("reward", "Reward", "reward|objective/scores", True)
_REWARD_FUNCTION = "rewards/(?!.*/std$|chosen$|rejected$|accuracies$|margins$).+"
LOSS = Topic("loss", "Loss", f"loss|{LAST_LOSS}", False)

ONLINE_RL = Kind(
    "Online RL",
    known_by=REWARD.pattern,
    topics=(
        REWARD,
        Topic("", "Reward functions", _REWARD_FUNCTION, True),
        Topic("kl", "KL", "kl|objective/kl", False),
        Topic("completion_length", "Length", "completions/mean_length|completion_length", None),
        Topic("entropy", "Entropy", "entropy|objective/entropy", None),
        Topic("clipped_share", "Clipped", "completions/clipped_ratio", False),
    ),
    prefers_evaluation=False,
)
PREFERENCES = Kind(
    "Preferences",
    known_by="rewards/accuracies|rewards/margins|mean_reward",
    topics=(
        Topic("reward_accuracy", "Accuracy", "rewards/accuracies|accuracy", True),
        Topic("reward_margin", "Margin", "rewards/margins|margin", True),
        LOSS,
    ),
    prefers_evaluation=True,
)
OTHER = Kind("Other", known_by="", topics=(LOSS,), prefers_evaluation=True)
KINDS = (ONLINE_RL, PREFERENCES, OTHER)

# Words in the names of scores. Of an evaluation's several, the one that stands first here leads.
_GREATER_IS_BETTER = (
    *("f1", "accuracy", "accuracies", "acc", "exact", "em", "bleu", "sacrebleu", "rougel"),
    *("rouge", "chrf", "meteor", "matthews", "mcc", "spearman", "spearmanr", "pearson", "ndcg"),
    *("mrr", "map", "iou", "miou", "dice", "auc", "auroc", "r2", "precision", "recall", "pass"),
    *("reward", "rewards", "margin", "margins", "score", "scores"),
)
_LESS_IS_BETTER = (
    *("wer", "cer", "ter", "error", "err", "rmse", "mse", "mae", "mape", "fid", "ece", "brier"),
    *("perplexity", "ppl", "distance", "loss", "kl"),
)
_OF_ALL = (
    "overall",
    "macro",
    "micro",
    "weighted",
    "mean",
    "avg",
    "average",
    "match",
    "correlation",
)
_SCORE_WORDS = (*_GREATER_IS_BETTER, *_LESS_IS_BETTER)
# A trainer logs these of its own accord, or they describe the data.
_NO_SCORE = r"(?:token_acc(?:uracy)?|entropy|len|length|samples|std|count|size|step)$"


class Metric(NamedTuple):
    key: str
    greater_is_better: bool | None
    topic: Topic | None = None  # none for an evaluation's own score

    @property
    def measure(self) -> tuple[bool, str, bool]:
        """Equal for metrics that can be ranked against each other, as GRPO's and PPO's reward."""
        is_of_topic = self.topic and self.topic.field and self.topic is not LOSS
        name = self.topic.field if self.topic and is_of_topic else self.key
        return is_evaluation(self.key), name, bool(self.greater_is_better)


class Headline(NamedTuple):
    kind: Kind
    metrics: tuple[Metric, ...]  # the most telling first
    chosen: Metric | None = None  # by which the Trainer chose its best model

    def of_field(self, field: str) -> Metric | None:
        return next((m for m in self.metrics if m.topic and m.topic.field == field), None)

    @property
    def evaluation(self) -> Metric | None:
        return next((metric for metric in self.metrics if is_evaluation(metric.key)), None)

    def of_key(self, key: str) -> Metric:
        """Any metric, in the headline or not."""
        return next((m for m in self.metrics if m.key == key), Metric(key, direction_of(key)))


def headline_of(trace: Trace, params: Mapping[str, Param]) -> Headline:
    results = (key for key in trace.finals if is_evaluation(key))
    kind, metrics = _by_the_table(tuple(dict.fromkeys([*trace.curves, *results])))
    if not (chosen := _chosen(trace, params)):
        return Headline(kind, metrics)
    chosen = chosen._replace(topic=Headline(kind, metrics).of_key(chosen.key).topic)
    return Headline(kind, (chosen, *(m for m in metrics if m.key != chosen.key)), chosen)


def stated_choice(arguments: Mapping[str, object]) -> Metric | None:
    """The metric by which these arguments choose the best model, with the Trainer's defaults."""
    name = arguments.get("metric_for_best_model")
    if name is None and arguments.get("load_best_model_at_end") is True:
        name = "loss"
    if not isinstance(name, str):
        return None
    is_greater = arguments.get("greater_is_better")
    if not isinstance(is_greater, bool):
        is_greater = not name.endswith("loss")
    return Metric(f"eval_{name.removeprefix('eval_')}", is_greater)


def direction_of(key: str) -> bool | None:
    """Whether greater is better, as far as the name tells. `reward_loss` is a loss."""
    words = _words(key)
    if words[-1:] == ["std"] or not is_measured(key):
        return None
    if any(word in _LESS_IS_BETTER for word in words):
        return False
    return True if any(word in _GREATER_IS_BETTER for word in words) else None


def summed_up(trace: Trace, key: str) -> float:
    """A metric as one number.

    An evaluation counts at the best checkpoint, or else as it was last. A training metric is
    noisy, so it is the mean of its last tenth, unless it ends on no finite number.
    """
    if BEST + key in trace.finals:
        return trace.finals[BEST + key]
    if key not in trace.curves:
        return trace.finals[key]
    values = trace.curves[key].values
    if is_evaluation(key) or not math.isfinite(values[-1]):
        return values[-1]
    tenth = list(filter(math.isfinite, values[-math.ceil(len(values) / 10) :]))
    return values[-1] if min(tenth) == max(tenth) else sum(v / len(tenth) for v in tenth)


@lru_cache(maxsize=64)
def _by_the_table(keys: tuple[str, ...]) -> tuple[Kind, tuple[Metric, ...]]:
    stems = _stems([key for key in keys if is_measured(key)], keys)
    fitting = (k for k in KINDS if any(re.fullmatch(k.known_by, stem) for stem in stems.values()))
    kind = next(fitting, OTHER)
    metrics = [metric for topic in kind.topics for metric in _about(topic, kind, stems)]
    return kind, tuple(_in_order_of_scores(stems, metrics) if kind is OTHER else metrics)


def _stems(measured: Sequence[str], keys: Sequence[str]) -> dict[str, str]:
    """Each key without what says which data it is of, such as `eval_` or `eval_wiki_`."""
    timed = (key for key in keys if is_evaluation(key) and key.endswith("_runtime"))
    datasets = sorted((key.removesuffix("runtime") for key in timed), key=len, reverse=True)
    prefix = re.compile("|".join([*map(re.escape, datasets), "(?:eval|test)[_/]", "train/", ""]))
    return {key: prefix.sub("", key, count=1) for key in measured}


def _about(topic: Topic, kind: Kind, stems: Mapping[str, str]) -> list[Metric]:
    keys = [key for key, stem in stems.items() if re.fullmatch(topic.pattern, stem)]
    if topic is LOSS:  # an evaluation of a named dataset may have no runtime to show the name
        keys += [key for key in stems if is_evaluation(key) and key.endswith("_loss")]
        keys = keys or [key for key in stems if key.endswith("_loss")]  # as SetFit names its own
    in_order = sorted(
        dict.fromkeys(keys),
        key=lambda key: (is_evaluation(key) != kind.prefers_evaluation, key.startswith("test")),
    )
    return [Metric(key, topic.greater_is_better, topic) for key in in_order]


def _in_order_of_scores(stems: Mapping[str, str], losses: list[Metric]) -> list[Metric]:
    """An evaluation's scores around its loss. Those of one class, such as `PER_f1`, come last."""
    keys = [k for k in stems if is_evaluation(k) and not re.search(f"loss$|{_NO_SCORE}", k)]
    details = {key: len(set(_words(stems[key])).difference(_SCORE_WORDS, _OF_ALL)) for key in keys}

    def rank(key: str) -> tuple[bool, int, int]:
        places = (_SCORE_WORDS.index(word) for word in _words(stems[key]) if word in _SCORE_WORDS)
        return key.startswith("test"), details[key], min(places, default=len(_SCORE_WORDS))

    scores = [Metric(key, direction_of(stems[key])) for key in sorted(keys, key=rank)]
    known = [score for score in scores if score.greater_is_better is not None]
    fewest = min((details[score.key] for score in known), default=0)
    leading = [score for score in known if details[score.key] == fewest]
    evaluated = [loss for loss in losses if is_evaluation(loss.key)]
    unknown = [score for score in scores if score.greater_is_better is None]
    return list(dict.fromkeys([*leading, *evaluated, *unknown, *losses, *known]))


def _chosen(trace: Trace, params: Mapping[str, Param]) -> Metric | None:
    """A state names no metric, but has the best value, which shows in that metric's curve."""
    if stated := stated_choice(params):
        return stated if stated.key in trace.curves or stated.key in trace.finals else None
    best = trace.header.get("best_metric")
    for key, (_, values) in trace.curves.items() if isinstance(best, float) else ():
        if is_evaluation(key) and is_measured(key) and best in values:
            is_greatest, is_least = best == max(values), best == min(values)
            return Metric(key, is_greatest if is_greatest != is_least else direction_of(key))
    return None


def _words(key: str) -> list[str]:
    """`rouge1` is the word `rouge`, but `f1` and `r2` are words."""
    words = re.findall(r"[a-z0-9]+", key.lower())
    return [word if word in _SCORE_WORDS else word.rstrip("0123456789") for word in words]
