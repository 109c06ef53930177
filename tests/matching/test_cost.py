"""Matching is linear for every shape of input, and reads an export back only where it must."""

from collections import Counter

import pytest

from logexport.exporting.destination import Destination
from logexport.matching import pair, shelf
from logexport.testing.logs import save_state, training
from support.shapes import SHAPES, equal_losses


@pytest.fixture
def counts(monkeypatch):
    counts = Counter()

    def count(owner, name, label):
        original = getattr(owner, name)

        def counting(*arguments):
            counts[label(*arguments)] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, counting)

    count(pair.Pair, "__init__", lambda *_: "comparisons")
    count(shelf.Column, "put", lambda *_: "filings")
    count(Destination, "read", lambda _, stored: "read-backs")
    return counts


@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_runs_take_four_times_the_work(tensorboard, tmp_path, counts, shape):
    work = {}
    for size in (25, 100):
        runs = SHAPES[shape](tmp_path / str(size), size)
        for status in ("created", "unchanged"):
            counts.clear()
            results = tensorboard.export(tmp_path / str(size))
            assert [run.error or run.status for run in results] == [status] * runs
            assert counts["read-backs"] <= (shape == "branches")  # their trunk
            assert counts["comparisons"] <= 60 * size
            work[size, status] = counts.total()
        tensorboard.clear()
    for status in ("created", "unchanged"):
        assert work[100, status] <= 4.8 * work[25, status]


def test_runs_that_differ_only_in_another_metric_are_hardly_compared(tensorboard, tmp_path, counts):
    equal_losses(tmp_path, 200)
    for _ in range(2):
        counts.clear()
        tensorboard.export(tmp_path)
        assert counts["comparisons"] <= 3 * 200


def test_an_export_is_read_back_once_in_a_command(tensorboard, tmp_path, counts):
    tensorboard.export(save_state(tmp_path / "whole/out", training(60)))
    for steps in range(10, 40, 4):
        save_state(tmp_path / f"copies/{steps}/out", training(steps))
    assert {run.status for run in tensorboard.export(tmp_path / "copies")} == {"unchanged"}
    assert counts["read-backs"] == 1
