"""Generated trainings whose output meets with mishaps: each point at its step, or a refusal."""

import math
import os
import random
import re

import pytest

import logexport
from support import mishaps, printing
from support.printing import Plan

HARD = [458, 482, 880, 1209, 1686, 1869, 1942, 3079, 3189, 3209]  # uneven epochs, or lone lines
SEEDS = [*range(int(os.environ.get("LOGEXPORT_FUZZ_ROUNDS", "120"))), *HARD]
KEYS = {"train/loss": "loss", "eval/loss": "eval_loss", "train/embedding_loss": "loss"}
BARS = ["every", "last", "stale", "late", "none"]


def read(lines, folder, **options):
    """The runs, or None for a refusal."""
    (folder / "job.log").write_text("".join(lines), newline="")
    try:
        return logexport.load(folder / "job.log", **options)
    except logexport.SourceError:
        return None


def true_options(plan):
    intervals = {"logging_steps": plan.logging, "eval_steps": plan.evaluation}
    if plan.logging == "epoch" and plan.evaluation != "epoch":
        return {}  # the option of the evaluations would stand for an epoch's length
    return {key: steps for key, steps in intervals.items() if isinstance(steps, int)}


def assert_within_bounds(runs, plan, lost=0):
    """The bounds are those of docs/printed-traces.md."""
    [run], history = runs, plan.history()
    interval = plan.epoch_length if plan.logging == "epoch" else plan.logging
    for name in KEYS.keys() & run.series.keys():
        for step, value in zip(*run.series[name], strict=True):
            true = [r for r in history if abs(r.get(KEYS[name], 0) - value) < 6e-4]
            leeways = [math.ceil(r["epoch"] or 1) + 2 * lost * interval for r in true]
            leeways = leeways if run.steps == "estimated" else [0] * len(true)
            is_near = (abs(r["step"] - step) <= n for r, n in zip(true, leeways, strict=True))
            assert any(is_near), (plan, run.steps, name, step, true)


def share_read(folder, bars, mishap, with_options=False):
    tried = given = 0
    for plan in map(Plan.drawn, SEEDS):
        if sum("loss" in record for record in plan.history()) < 4:
            continue
        lines, lost = mishap(mishaps.as_lines(plan, bars), random.Random(plan.seed))
        if runs := read(lines, folder, **true_options(plan) if with_options else {}):
            assert_within_bounds(runs, plan, lost)
        tried, given = tried + 1, given + bool(runs)
    return given / tried


@pytest.mark.parametrize(("bars", "least"), zip(BARS, [0.95, 0.9, 0.5, 0.8, 0.5], strict=True))
def test_lines_and_bars_as_a_collector_keeps_them(tmp_path, bars, least):
    assert share_read(tmp_path, bars, lambda lines, _: (lines, 0)) >= least


@pytest.mark.parametrize("with_options", [False, True])
@pytest.mark.parametrize("bars", BARS)
def test_lost_lines(tmp_path, bars, with_options):
    share = share_read(tmp_path, bars, mishaps.losing, with_options)
    assert share >= {"every": 0.5, "last": 0.25}.get(bars, 0)


@pytest.mark.parametrize(("bars", "least"), [("every", 0.85), ("last", 0.85), ("none", 0.7)])
def test_several_nodes(tmp_path, bars, least):
    def mishap(lines, draw):
        return mishaps.on_nodes(lines, draw), 0

    assert share_read(tmp_path, bars, mishap, with_options=True) >= least


@pytest.mark.parametrize("bars", ["every", "last"])
def test_jumping_epochs(tmp_path, bars):
    def mishap(lines, draw):
        return mishaps.with_jumping_epochs(lines, draw), 0

    assert share_read(tmp_path, bars, mishap) >= 0.6


@pytest.mark.parametrize("bars", ["every", "none"])
def test_another_key_than_loss_changes_no_step(tmp_path, bars):
    def mishap(lines, _):
        return [line.replace("{'loss'", "{'embedding_loss'") for line in lines], 0

    assert share_read(tmp_path, bars, mishap) == share_read(tmp_path, bars, lambda s, _: (s, 0))


@pytest.mark.parametrize("streams", ["one", "buffered"])
def test_lost_lines_between_bars_that_were_drawn_again(tmp_path, streams):
    for plan in map(Plan.drawn, SEEDS):
        text = printing.console(plan, streams)[0]
        pieces = re.split(r"(\{'.*\n)", text)
        lines, lost = mishaps.losing(pieces, random.Random(plan.seed))
        if runs := read(lines, tmp_path, **true_options(plan)):
            assert_within_bounds(runs, plan, lost)


@pytest.mark.parametrize("bars", BARS)
def test_a_false_option_moves_no_step_that_the_output_shows(tmp_path, bars):
    for plan in map(Plan.drawn, SEEDS):
        lines = mishaps.as_lines(plan, bars)
        false = {key: steps * 2 + 1 for key, steps in true_options(plan).items()}
        is_shown = bars not in ("none", "stale") or read(lines, tmp_path)
        if is_shown and (runs := read(lines, tmp_path, **false)):
            assert_within_bounds(runs, plan)


def test_following_a_refusals_advice_gives_right_steps_or_another_refusal(tmp_path):
    advised = 0
    for plan in map(Plan.drawn, SEEDS):
        (log := tmp_path / "job.log").write_text("".join(mishaps.as_lines(plan, "none")))
        options = {}
        for _ in range(3):
            try:
                assert_within_bounds(logexport.load(log, **options), plan)
                advised += bool(options)
                break
            except logexport.SourceError as error:
                for name, steps in (("logging", plan.logging), ("eval", plan.evaluation)):
                    steps = "epoch" if "an epoch's steps" in str(error) else steps
                    if f"--{name}-steps" in str(error) and steps:
                        options[f"{name}_steps"] = plan.epoch_length if steps == "epoch" else steps
    assert advised > len(SEEDS) / 10


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("platform", ["docker", "kaggle", "cloudwatch", "csv"])
def test_a_search_finds_a_wrapped_log(tmp_path, platform, newest_first):
    lines = mishaps.as_lines(Plan(evaluation=40), "every")
    [plain] = read(lines, tmp_path)
    (folder := tmp_path / "wrapped").mkdir()
    (folder / "export").write_text(mishaps.wrapped(lines, platform, newest_first), newline="")
    [run] = logexport.load(folder)
    assert (run.series, run.finals, run.steps) == (plain.series, plain.finals, "derived")


def test_equal_lines_of_one_node_are_no_copies(tmp_path):
    """GRPO logs these while no completion earns a reward."""
    lines = [
        f"{{'loss': 0.0, 'grad_norm': {0.0 if step % 9 else step / 7}, 'learning_rate': 1e-06, "
        f"'reward': 0.0, 'epoch': {round(step / 900, 2)}}}\n"
        for step in range(1, 61)
    ]
    for printed in (lines, [line for line in lines for _ in range(2)], lines * 2):
        [run] = read(printed, tmp_path, logging_steps=1)
        assert (list(run.series["train/loss"].steps), run.steps) == ([*range(1, 61)], "estimated")


def test_a_rerun_that_begins_alike_is_no_other_node(tmp_path):
    first = mishaps.as_lines(Plan(), "none")
    second = first[:8] + mishaps.as_lines(Plan(seed=1), "none")[8:]
    runs = read(first + second, tmp_path)
    assert [len(run.series["train/loss"].steps) for run in runs] == [12, 12]
