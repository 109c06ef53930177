"""The contract that every exporter is tested against. Needs pytest."""

import pytest

pytest.register_assert_rewrite(
    "logexport.testing.contract", "logexport.testing.keep", "logexport.testing.once"
)

from logexport.testing.contract import ExporterContract  # noqa: E402
from logexport.testing.tracker import HeldRun, Tracker  # noqa: E402

__all__ = ["ExporterContract", "HeldRun", "Tracker"]
