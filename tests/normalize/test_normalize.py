"""The rules for names, steps and values, each on the smallest log that shows it."""

import math

import pytest

import logexport
from logexport.normalize.aliases import ALIASES
from logexport.normalize.clock import Clock
from logexport.testing.logs import summary


def load(*records, **options):
    [run] = logexport.load(list(records), explain=True, **options)
    return run


def curves(run):
    return {name: list(zip(*series, strict=True)) for name, series in run.series.items()}


def names(record, **options):
    run = load({"step": 1, **record}, **options)
    return {run.logged_names[name]: name for name in run.series}


def test_prefixes():
    keys = ["loss", "eval_loss", "test_loss", "train/kl", "eval/kl", "holdout_loss", "train_loss"]
    assert list(map(names(dict.fromkeys(keys, 1)).get, keys)) == [
        *("train/loss", "eval/loss", "test/loss", "train/kl", "eval/kl"),
        *("train/holdout_loss", "train/train_loss"),
    ]


@pytest.mark.parametrize("alias", ALIASES, ids=lambda alias: alias.old)
@pytest.mark.parametrize(("prefix", "group"), [("", "train/"), ("eval_", "eval/")])
def test_an_old_spelling_becomes_todays_unless_both_are_there(alias, prefix, group):
    old, today = alias.old.replace("*", "fn"), alias.today.replace("*", "fn")
    record = {f"{prefix}reward": 1, f"{prefix}reward_std": 1, prefix + old: 1}
    assert names(record)[prefix + old] == group + today
    assert names(record, naming="native")[prefix + old] == group + old
    assert names({**record, prefix + today: 2})[prefix + old] == group + old


def test_false_friends_stay_apart():
    keys = [
        "rewards/chosen",
        "accuracy",
        "total_tokens",
        "acc",
        "objective/kl",
        "response_clip_ratio",
    ]
    assert names(dict.fromkeys(keys, 1)) == {key: f"train/{key}" for key in keys}


def test_a_clash_gets_a_suffix_and_a_note():
    run = load({"step": 1, "a": 1, "b": 2}, rename={"train/a": "train/b"})
    assert curves(run) == {"train/b": [(1, 2)], "train/b_2": [(1, 1)]}
    assert run.notes == ["names that clashed got a suffix: a as train/b_2; --rename gives others"]


def test_steps_are_the_logged_ones_and_gaps_stay():
    run = load(
        {"step": 12.0, "loss": 1, "reward": 5},
        {"step": "20", "loss": 2},
        {"step": 20, "eval_loss": 3},
    )
    assert curves(run) == {
        "train/loss": [(12, 1), (20, 2)],
        "train/reward": [(12, 5)],
        "eval/loss": [(20, 3)],
    }


def test_the_summary_and_what_follows_are_final_values():
    stamp = {"step": 4, "epoch": 1, "num_input_tokens_seen": 9}
    evaluations = [{"eval_loss": value, **stamp} for value in (7, 7, 8)]
    run = load({"step": 4, "loss": 1, "eval_loss": 2}, {**summary(4)[0], **stamp}, *evaluations)
    assert curves(run) == {"train/loss": [(4, 1)], "eval/loss": [(4, 2)]}
    assert run.finals == {
        "final/train_loss": 0.5,
        "final/train_runtime": 48,
        "final/total_flos": 64,
        "final/eval_loss": 7,
        "final/eval_loss_2": 8,
    }


def test_a_native_final_name_gives_way_to_a_curve():
    run = load(
        {"step": 4, "eval_loss": 2},
        *summary(4),
        {"step": 4, "eval_loss": 3, "test_f1": 1},
        naming="native",
    )
    assert {"train/train_loss", "test/f1", "final/eval_loss"} < run.finals.keys()


@pytest.mark.parametrize(
    ("records", "is_summary"),
    [
        ([{"step": 2, "train_runtime": 5, "train_loss": 1}], True),
        ([{"step": 2, "train_runtime": 5, "loss": 1}], False),
        ([{"step": 2, "train_runtime": 5}, {"step": 3, "loss": 1}], False),
        ([{"step": 1, "train_runtime": 5}, {"step": 2, "train_runtime": 6}], False),
    ],
)
def test_a_summary_without_total_flos(records, is_summary):
    assert bool(load({"step": 1, "loss": 1}, *records).finals) == is_summary


def test_a_summary_that_training_went_past_is_interim():
    run = load(
        {"step": 2, "loss": 1}, *summary(2), {"step": 2, "eval_f1": 3}, {"step": 4, "loss": 2}
    )
    assert run.finals == {}
    assert curves(run) == {
        "train/loss": [(2, 1), (4, 2)],
        "interim/train_loss": [(2, 0.5)],
        "interim/train_runtime": [(2, 48)],
        "interim/total_flos": [(2, 64)],
        "interim/eval_f1": [(2, 3)],
    }


def test_each_dataset_gets_its_own_unprefixed_metrics():
    records = [
        {"step": 1, f"eval_{name}_runtime": 1, "eval_token_acc": n} for n, name in enumerate("ab")
    ]
    assert curves(load(records[0]))["eval/mean_token_accuracy"] == [(1, 0)]
    both = curves(load(*records))
    assert (both["eval/a_mean_token_accuracy"], both["eval/b_mean_token_accuracy"]) == (
        [(1, 0)],
        [(1, 1)],
    )


def test_a_metric_again_at_a_step_gets_a_curve_of_its_own():
    run = load(*({"step": 1, "loss": value, "epoch": value} for value in (1, 2, 1, 3)))
    assert curves(run) == {
        "train/epoch": [(1, 1)],
        "train/loss": [(1, 1)],
        "train/loss_2": [(1, 2)],
        "train/loss_3": [(1, 3)],
    }


def test_a_second_evaluation_set_is_whole_where_a_score_is_equal():
    run = load(*({"step": 1, "eval_loss": loss, "eval_f1": 1} for loss in (1, 2)))
    assert curves(run)["eval/f1_2"] == [(1, 1)]


def test_a_record_that_repeats_but_for_timings_adds_nothing():
    run = load(*({"step": 1, "eval_loss": 1, "eval_runtime": t, "memory(GiB)": t} for t in (1, 2)))
    assert run.points == 3


def test_a_suffix_never_takes_a_logged_key():
    run = load({"step": 1, "a": 1, "a_2": 5}, {"step": 1, "a": 2})
    assert curves(run) == {"train/a": [(1, 1)], "train/a_2": [(1, 5)], "train/a_2_2": [(1, 2)]}


def test_a_record_without_a_step_is_at_the_one_before():
    run = load({"step": 4, "loss": 1}, {"eval_loss": 2}, {"step": "Total", "loss": 9})
    assert curves(run) == {"train/loss": [(4, 1)], "eval/loss": [(4, 2)]}


def test_a_resume_replaces_the_abandoned_steps():
    trained = [{"step": step, "loss": n} for n, step in enumerate((1, 2, 3, 4, 3, 4, 5))]
    run = load(*trained[:4], {"step": 4, "eval_loss": 9}, {"step": 2, "eval_loss": 8}, *trained[4:])
    assert curves(run) == {
        "train/loss": [(1, 0), (2, 1), (3, 4), (4, 5), (5, 6)],
        "eval/loss": [(2, 8)],
    }
    assert "went back to step 3" in run.explanation.asides[0]


def test_going_back_to_the_first_step_starts_another_run():
    def attempt(value):
        return [
            {"step": 0, "eval_loss": value},
            {"step": 1, "loss": value},
            {"step": 2, "loss": value},
        ]

    runs = logexport.load(attempt(1) + attempt(2))
    assert [run.name for run in runs] == ["run", "run-2@run"]
    assert list(map(curves, runs)) == [curves(load(*attempt(1))), curves(load(*attempt(2)))]


def test_episode_is_the_step_where_step_never_moves():
    run = load({"step": 0, "episode": 8, "kl": 1}, {"step": 0, "episode": 16, "kl": 2})
    assert curves(run) == {"train/kl": [(8, 1), (16, 2)]}
    assert "episode" in run.explanation.asides[0]


def test_records_without_a_usable_step_are_counted():
    run = load(
        {"loss": 1}, {"step": 1.5, "loss": 2}, {"step": -1, "loss": 3}, {"step": 2, "loss": 4}
    )
    assert curves(run) == {"train/loss": [(2, 4)]}
    assert run.notes == ["3 record(s) with no usable step skipped"]


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([{"loss": 1}], "no record has a step"),
        (
            [{"step": 1, "total_steps": 9, "percentage": 11, "elapsed_time": "0:00:01"}],
            "no metrics",
        ),
        ([{"step": step, "loss": 1} for step in (3, 2, 1)], "falling step"),
        ({"log_history": []}, "history is empty"),
    ],
)
def test_refusals(records, cause):
    with pytest.raises(logexport.SourceError, match=cause):
        logexport.load(records)


def test_values():
    run = load(
        {
            "step": 1,
            "flag": True,
            "text": " 1e-3 ",
            "inf": -math.inf,
            "big": 2**53 + 2,
            "null": None,
        }
        | {"d": {"a": {"b": 1}}, "d/a/b": 2, "list": [3, 4], "eval_accuracy": {"accuracy": 0.5}}
        | {"word": "hi", "long": [0] * 65, "date": "2024_01_31", "huge": 10**400, "words": ["a"]}
    )
    assert {name: series.values[0] for name, series in run.series.items()} == {
        "train/flag": 1,
        "train/text": 0.001,
        "train/inf": -math.inf,
        "train/big": 2**53 + 2,
        "train/d/a/b": 2,
        "train/d/a/b_2": 1,
        "train/list/0": 3,
        "train/list/1": 4,
        "eval/accuracy": 0.5,
    }
    assert run.explanation.asides == [
        "values that are not numbers left out: date, huge, long, word, words"
    ]


def elapsed(run):
    times = Clock(run.loaded.run.trace).times("loss", run.series["train/loss"].steps, 0)
    return run.clock, list(times), run.duration


def test_a_measured_clock_goes_on_across_a_resume():
    records = [{"step": n, "loss": 1, "train_runtime": s} for n, s in enumerate((10, 20, 5, 15), 1)]
    assert elapsed(load(*records)) == ("measured", [10, 20, 25, 35], 35)


@pytest.mark.parametrize(
    ("reading", "seconds"),
    [
        ({"elapsed_time": "2 days, 3:04:05"}, 183_845),
        ({"elapsed_time": "1d 2h 3m 4s"}, 93_784),
        ({"elapsed_time": "51s"}, 51),
        ({"train_speed(iter/s)": 0.25}, 40),
    ],
)
def test_each_trainers_clock(reading, seconds):
    assert elapsed(load({"step": 10, "loss": 1, **reading})) == ("measured", [seconds], seconds)


def test_a_runtime_is_spread_and_none_is_invented():
    records = [{"step": 1, "loss": 1}, {"step": 3, "loss": 1}]
    assert elapsed(load(*records, *summary(4))) == ("estimated", [12, 36], 48)
    assert elapsed(load(*records)) == ("unknown", [0, 0], None)
