"""What the trainers call their files and folders."""

import re

STATE = "trainer_state.json"
COMPANION_LOGS = ("trainer_log.jsonl", "logging.jsonl")
ARGUMENT_FILES = ("args.json", "training_args.bin")
RESULTS = "all_results.json"
SIDE_FILES = ("config.json", "adapter_config.json", *ARGUMENT_FILES, RESULTS)
# Jupyter keeps stale copies such as `trainer_state-checkpoint.json` in the second.
SKIPPED_FOLDERS = frozenset({".git", ".ipynb_checkpoints", "__MACOSX", "__pycache__"})

_KEPT_COPIES = frozenset(
    name
    for word in ("best", "last", "final", "latest")
    for joint in "-_"
    for name in (f"checkpoint{joint}{word}", f"{word}{joint}checkpoint")
)


def is_log(name: str) -> bool:
    is_state = name.startswith("trainer_state") and name.endswith(".json")
    is_picture = name.endswith((".png", ".jpg", ".svg", ".pdf"))
    return (
        is_state or name in COMPANION_LOGS or (name.startswith("log_history.") and not is_picture)
    )


def is_wanted(name: str) -> bool:
    return name in SIDE_FILES or is_log(name)


def has_own_name(name: str) -> bool:
    return name not in (STATE, "state.json", *COMPANION_LOGS) and not name.startswith(
        "log_history."
    )


def checkpoint_number(folder_name: str) -> int | None:
    """The step in a checkpoint folder's name, 0 if it has none, or None for any other folder."""
    if "checkpoint" not in folder_name:
        return None
    if match := re.fullmatch(r"(?:tmp-)?checkpoint-([0-9]{1,18})", folder_name):
        return int(match[1])
    return 0 if folder_name in _KEPT_COPIES else None
