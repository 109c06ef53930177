"""Everything that a third party's exporter needs. docs/plugins.md is a tutorial."""

from logexport.backends.dialect import Dialect
from logexport.backends.files import safe_path, server_lock_path, write_whole
from logexport.backends.mark import Mark
from logexport.backends.protocol import (
    Backend,
    Chart,
    Curves,
    Exporter,
    LiveLog,
    LiveRun,
    Plan,
    Points,
    Stored,
    Survey,
    Update,
)
from logexport.errors import ChangedError, DestinationError, ExportError, LoginError, OptionError
from logexport.model import Series

__all__ = [
    "Backend",
    "ChangedError",
    "Chart",
    "Curves",
    "DestinationError",
    "Dialect",
    "ExportError",
    "Exporter",
    "LiveLog",
    "LiveRun",
    "LoginError",
    "Mark",
    "OptionError",
    "Plan",
    "Points",
    "Series",
    "Stored",
    "Survey",
    "Update",
    "safe_path",
    "server_lock_path",
    "write_whole",
]
