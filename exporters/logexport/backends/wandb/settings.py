"""Whether the user has set wandb to be offline, found out without the half second to import it."""

from __future__ import annotations

import configparser
import os

from logexport.errors import OptionError

OFFLINE_MODES = ("offline", "dryrun")


def mode() -> str:
    """`WANDB_MODE`, or else what `wandb offline` or `wandb disabled` has stored."""
    if given := os.environ.get("WANDB_MODE"):
        return given
    home = os.environ.get("WANDB_CONFIG_DIR") or os.path.expanduser("~/.config/wandb")
    files = [os.path.join(folder, "settings") for folder in (home, _folder_in(""), run_folder())]
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        settings.read(files, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        reason = " ".join(str(error).split())
        raise OptionError(f"wandb's file 'settings' cannot be read: {reason}") from None
    return settings.get("default", "mode", fallback="online")


def run_folder() -> str:
    """Where wandb keeps its own runs."""
    return _folder_in(os.environ.get("WANDB_DIR", ""))


def _folder_in(root: str) -> str:
    hidden = os.path.join(root, ".wandb")
    return hidden if os.path.exists(hidden) else os.path.join(root, "wandb")
