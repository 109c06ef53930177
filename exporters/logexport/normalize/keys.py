"""What a key's values are: a result of training, or something that comes with it."""

from __future__ import annotations

import re
from functools import lru_cache

# Columns that a format fills for the normalizer. No logged key is spelled like this.
STEP = "\0step"
PLANNED = "\0planned"  # the number of steps
ELAPSED = "\0elapsed"  # seconds since the launch
DATE = "\0date"  # seconds since 1970
ENDING = "\0ending"  # the records that end a training, where no summary does

BEST = "best/"  # final values that repeat the best checkpoint's evaluation
LAST_LOSS = "last_loss"  # in an evaluation's row, where it may be an earlier step's
# The Trainer adds these to every record, so they are no result of training.
STAMPS = frozenset({"epoch", "num_input_tokens_seen", "num_tokens"})

_TIMING = (
    r"(?:^|[_/])(?:runtime|time|per_second|per_sec|speed\(.*|throughput|memory(?:\(.*|_gib)?"
    r"|mem_[a-z_]+|vram_[a-z]+|eps|max_active.*|max_allocated.*|device_reserved.*)(?:_\d+)?$"
)
_SCHEDULE = r"(?:^|[_/])(?:learning_rate|lr|tokens|tokens_seen|total_flos|episode)(?:_\d+)?$"


def is_evaluation(key: str) -> bool:
    return key.startswith(("eval_", "eval/", "test_", "test/"))


def is_epoch(key: str) -> bool:
    return key in ("epoch", "eval_epoch")


@lru_cache(maxsize=4096)
def is_timing(key: str) -> bool:
    """Times, speeds and memory, which differ between two launches of one training."""
    return bool(re.search(_TIMING, key))


@lru_cache(maxsize=4096)
def is_measured(key: str) -> bool:
    """Whether equal values show that two logs are of one training, as a schedule's do not."""
    return not (is_epoch(key) or is_timing(key) or re.search(_SCHEDULE, key))
