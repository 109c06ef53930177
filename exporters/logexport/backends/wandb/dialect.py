"""W&B's rules for names."""

import os

from logexport.backends.dialect import Dialect
from logexport.callbacks import WANDB_STEP
from logexport.errors import ExportError
from logexport.model import FACTS, SUMMARY_KEYS, prefixed

X_AXIS = WANDB_STEP
HEADLINE = "headline/"  # in the summary, before the name of a curve that is summed up
GROUP_TAG = "wandb.group"  # it is stored as the run's group
_LONGEST_GROUP = 128
_OWN_KEYS = (
    "_wandb",
    "wandb_version",
    "logexport",
    "logexport.clock",
    "logexport.training",
    "logexport.steps",
    "logexport.source",
)


def check_group(group: str | None) -> None:
    """Raises for a group that W&B would refuse, perhaps only at a later `wandb sync`."""
    if group and len(group) > _LONGEST_GROUP:
        raise ExportError(
            f"W&B allows {_LONGEST_GROUP} characters in a group's name, and "
            f"'{group[:30]}...' has {len(group)}; give a shorter one"
        )


def _legal_name(name: str) -> str:
    """Names that begin with an underscore are W&B's own."""
    return f"x{name}" if name.startswith("_") else name


DIALECT = Dialect(
    legal_name=_legal_name,
    legal_param=str,
    ignores_case=True,
    group_tag=GROUP_TAG,
    default_group=lambda: os.environ.get("WANDB_RUN_GROUP") or None,
    reserved=frozenset({X_AXIS, *_OWN_KEYS, *FACTS}),
    native_final_name=lambda key: key if key in SUMMARY_KEYS else prefixed(key),
)
