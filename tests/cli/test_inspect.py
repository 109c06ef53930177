"""`inspect`: one run on a screen, and several side by side."""

import csv
import json
import re

import pytest

from logexport.testing.logs import save_arguments, save_state, training
from support.commands import DATA, ROOT
from support.commands import logexport as command

OUT = DATA / "live/out"
SWEEP = DATA / "logged-live/outputs"


def shown(*arguments, columns=80):
    done = command("inspect", *arguments, env={"COLUMNS": str(columns)})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def first_words(text):
    return [line.split()[0] for line in text.strip().split("\n\n")[0].splitlines()[1:]]


def test_one_run_fits_a_screen(tmp_path):
    wide = [
        r | {f"rewards/a_long_name_of_a_function_{n}/mean": n / r["step"] for n in range(40)}
        for r in training(600)
    ]
    for source in (OUT, save_state(tmp_path / "grpo", wide)):
        _, *lines = shown(source).splitlines()
        assert (len(lines) <= 32, max(map(len, lines)) <= 80) == (True, True)
    assert re.search(r"\neval/clean_loss +5 +0-24 +0.555\d* +██▅▃▁\n", shown(OUT))
    assert re.search(r"best/eval_clean_loss=0.688(.*\n)+.*learning_rate=0.02", shown(OUT))
    assert ("adam_beta1" in shown(OUT), "adam_beta1" in shown(OUT, "--params")) == (False, True)


def test_several_runs_show_how_they_ended_and_what_differs():
    heading, _, sibling, _ = shown(SWEEP, columns=200).strip().split("\n\n")[0].splitlines()
    assert re.split(" {2,}", heading) == [
        *("Run", "Steps", "Training", "Best eval_loss", "Loss"),
        *("warmup_steps", "weight_decay", "seed"),
    ]
    assert sibling.split() == ["sibling", "12", "finished", "0.6899", "0.6893", "2", "0.1", "1"]
    assert max(map(len, shown(SWEEP).splitlines())) <= 80
    assert "These differ too: seed" in shown(SWEEP)


@pytest.mark.parametrize(
    ("field", "order"),
    [("eval", "whole sibling cut"), ("-loss", "sibling whole cut"), ("-seed", "cut sibling whole")],
)
def test_sort(field, order):
    assert first_words(shown(SWEEP, f"--sort={field}")) == order.split()
    runs = json.loads(shown(SWEEP, f"--sort={field}", "--json"))["runs"]
    assert [run["name"] for run in runs] == order.split()


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "@x", "-y", "007", "1e-3", "2024-01-02", "plain, too"]
    for seed, text in enumerate(texts):
        save_arguments(save_state(tmp_path / text, training(6, seed)), note=text, shift=-seed)
    rows = list(csv.DictReader(shown(tmp_path, "--csv", "--sort=-shift").splitlines()))
    expected = [f"'{text}" for text in texts[:-1]] + texts[-1:]
    assert [row["name"] for row in rows] == [row["note"] for row in rows] == expected
    assert (rows[1]["shift"], float(rows[0]["loss"])) == ("-1", training(6)[-2]["loss"])


def test_a_chart_has_every_run_and_round_steps():
    chart = shown(ROOT / "examples/outputs", "--plot=eval/loss")
    picture, legend = re.split(r"\n(?=o lr-1e-3 )", chart)
    assert [line.split()[:2] for line in legend.splitlines()] == [
        ["o", "lr-1e-3"],
        ["x", "lr-3e-3"],
        ["+", "lr-5e-4"],
    ]
    assert {*"ox+"} <= {*picture.partition("\n")[2]}
    assert re.search(r"400 +600 +800 +1000", picture)
    assert (max(map(len, chart.splitlines())) <= 80, "\x1b" in chart) == (True, False)


@pytest.mark.parametrize("values", [[1.0], [2.0, 2.0], [float("nan"), 1e300, float("inf"), 1.0]])
def test_any_curve_can_be_drawn(tmp_path, values):
    out = save_state(tmp_path / "x", [{"step": n, "loss": v} for n, v in enumerate(values)])
    assert "train/loss by step" in shown(out, "--plot=train/loss")


@pytest.mark.parametrize("option", ["--plot=nothing", "--sort=nothing"])
def test_an_unknown_metric_or_field_is_a_wrong_call(option):
    done = command("inspect", SWEEP, option)
    assert (done.returncode, "no run has" in done.stderr) == (2, True)


def test_an_unknown_metric_lists_those_of_every_run(tmp_path):
    save_state(tmp_path / "a", [{"step": 1, "loss": 1}])
    save_state(tmp_path / "b", [{"step": 1, "reward": 2}])
    assert "train/loss, train/reward" in command("inspect", tmp_path, "--plot=x").stderr
