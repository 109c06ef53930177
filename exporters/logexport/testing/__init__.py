"""The contract that every exporter is tested against. Needs pytest."""

import pytest

pytest.register_assert_rewrite("logexport.testing.contract")

from logexport.testing.contract import ExporterContract, HeldRun, Tracker  # noqa: E402

__all__ = ["ExporterContract", "HeldRun", "Tracker"]
