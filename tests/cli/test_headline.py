"""Every view leads with what tells how a run went."""

import csv
import json
import random
import re
from urllib.parse import parse_qs, urlsplit

import pytest

import logexport
from logexport.merging import runs as loading
from logexport.normalize.headline import direction_of
from logexport.testing.logs import save_arguments, save_events, save_state, summary, training
from support.commands import DATA
from support.commands import logexport as command
from support.loopback import eventually
from support.tensorboards import tensorboard_server


def grpo(level, steps=100, seed=0, **more):
    draw = random.Random(seed)
    return [
        {"step": step, "loss": draw.random(), "reward": level * step / steps + draw.gauss(0, 0.2)}
        | {"reward_std": draw.random(), "kl": step / 1000, "completion_length": 200 - step}
        | {"rewards/format": draw.random(), "rewards/answer": draw.random(), "clip_ratio": 0}
        | {"learning_rate": min(step, 10) * 1e-7, **more}
        for step in range(1, steps + 1)
    ]


def dpo(accuracy, prefix=""):
    scores = {"loss": 0.6, "rewards/accuracies": accuracy, "rewards/margins": 2}
    return [{"step": step} | {prefix + k: v for k, v in scores.items()} for step in (1, 2)]


def evaluated(**scores):
    return [{"step": 1, "loss": 1}, {"step": 1, **{f"eval_{k}": v for k, v in scores.items()}}]


def shown(*arguments, columns=80):
    done = command("inspect", *arguments, env={"COLUMNS": str(columns)})
    assert done.returncode == 0, done.stderr
    return done.stdout


def table(*arguments):
    return list(csv.DictReader(shown(*arguments, "--csv").splitlines()))


def folder(top, **logs):
    for name, records in logs.items():
        save_state(top / name, records)
    return top


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (
            grpo(1),
            "reward rewards/answer/mean rewards/format/mean kl completions/mean_length",
        ),
        ([{"step": 1, "objective/kl": 1, "objective/scores": 2}], "objective/scores objective/kl"),
        (dpo(1), "rewards/accuracies rewards/margins loss"),
        (evaluated(loss=1, gen_len=9, precision=1, f1=1, odd=1), "f1 precision loss odd loss"),
        (evaluated(PER_f1=1, loss=1, overall_f1=1), "overall_f1 loss loss PER_f1"),
        ([{"step": 1, "embedding_loss": 1}], "embedding_loss"),
        (evaluated(mean_token_accuracy=1, loss=1), "loss loss"),
    ],
)
def test_the_headline_of_each_kind_of_training(records, expected):
    [run] = logexport.load(records)
    assert [name.partition("/")[2] for name in run.headline] == expected.split()


def test_the_chosen_metric_comes_first_with_its_direction(tmp_path):
    for name, (odd, f1) in {"a": (1, 0.1), "b": (2, 0.9)}.items():
        out = save_state(tmp_path / name, evaluated(loss=odd, odd=odd, f1=f1))
        save_arguments(out, metric_for_best_model="odd", greater_is_better=False)
    rows = table(tmp_path, "--sort=eval")
    assert [(row["name"], row["eval_metric"]) for row in rows] == [
        ("a", "best/eval_odd"),
        ("b", "best/eval_odd"),
    ]


@pytest.mark.parametrize(
    ("key", "direction"),
    [
        *[(key, True) for key in ("eval_rouge1", "eval_f1_macro", "eval_pass@1", "reward")],
        *[(key, False) for key in ("eval_wer", "reward_loss", "eval_accuracy_error", "kl")],
        *[(key, None) for key in ("reward_std", "grad_norm", "eval_runtime", "eval_answer")],
    ],
)
def test_which_way_is_better(key, direction):
    assert direction_of(key) is direction


def test_the_five_grpo_logs_are_compared_by_reward_kl_and_length(samples):
    heading, *rows = shown(samples / "grpo", "--sort=reward").strip().splitlines()[:6]
    assert heading.split() == ["Run", "Steps", "Training", "Reward", "KL", "Length", "peak_lr"]
    assert [row[:3] for row in rows] == ["004", "001", "002", "003", "000"]


def test_a_noisy_metric_is_the_mean_of_its_last_tenth(tmp_path):
    records = grpo(1)
    [row] = table(save_state(tmp_path / "a", records))
    assert float(row["reward"]) == pytest.approx(sum(r["reward"] for r in records[90:]) / 10)
    assert logexport.load(records)[0].fields("train/reward") == records[-1]["reward"]
    records[-1]["reward"] = float("nan")
    assert table(save_state(tmp_path / "a", records))[0]["reward"] == "nan"


def test_one_run_leads_with_its_headline_and_folds_what_never_moves(tmp_path):
    lines = shown(save_state(tmp_path / "a", grpo(1, flat=3))).splitlines()
    assert [line.split()[0].removeprefix("train/") for line in lines[4:8]] == [
        *("reward", "rewards/answer/mean", "rewards/format/mean", "kl")
    ]
    assert "Never moving: train/clip_ratio/region_mean=0, train/flat=3" in lines


@pytest.mark.parametrize("columns", [80, 100])
def test_a_mixed_folder_has_a_table_for_each_kind_and_fits(tmp_path, columns):
    logs = {"rl": grpo(1), "pairs": dpo(0.75), "pairs-evaluated": dpo(0.5, "eval_")}
    logs |= {"speech": evaluated(wer=0.2), f"{'deep/' * 20}tagger": evaluated(f1=0.9)}
    text = shown(folder(tmp_path, **logs), columns=columns)
    headings = [line.split("Training")[1].split() for line in text.splitlines() if "Steps" in line]
    assert headings == [
        ["Reward", "KL", "Length"],
        ["Accuracy", "Margin", "Loss"],
        ["Evaluation", "Loss"],
    ]
    assert re.search(r"pairs-evaluated .* 0.5 eval +2 eval", text)
    assert max(map(len, text.splitlines())) <= columns


def test_sorting_puts_the_best_first_and_ranks_like_with_like(tmp_path):
    scores = {"a": {"accuracy": 0.5}, "b": {"loss": 0.7}, "c": {"accuracy": 0.9}}
    scores |= {"d": {"loss": 0.6}, "e": {"accuracy": 0.65}}
    folder(tmp_path, **{name: evaluated(**own) for name, own in scores.items()})
    orders = {"eval": "ceadb", "-eval": "aecbd", "eval/accuracy": "ceabd", "headline": "ceadb"}
    for field, order in orders.items():
        assert "".join(row["name"] for row in table(tmp_path, f"--sort={field}")) == order


@pytest.mark.parametrize("option", ["--sort=accuracy", "--where=accuracy>0", "--plot=acuracy"])
def test_an_unknown_field_suggests_the_near_ones(tmp_path, option):
    done = command("inspect", folder(tmp_path, a=evaluated(accuracy=1)), option)
    assert "did you mean eval/accuracy" in done.stderr


@pytest.mark.parametrize(
    ("header", "arguments", "best"),
    [
        ({"best_metric": 0.25}, {}, 0.25),
        ({"best_metric": None}, {"load_best_model_at_end": True}, 0.25),
        ({}, {"metric_for_best_model": "loss", "greater_is_better": True}, 0.75),
        ({}, {}, None),
    ],
)
def test_the_best_evaluation_is_there_whenever_it_is_determined(tmp_path, header, arguments, best):
    records = [{"step": n, "eval_loss": v} for n, v in enumerate([0.75, 0.25, 0.5], 1)]
    [run] = logexport.load(save_arguments(save_state(tmp_path, records, **header), **arguments))
    assert run.best.get("best/eval_loss") == best


def named(top, **given):
    for seed, (own, run_name) in enumerate(given.items()):
        out = save_state(top / own, training(6, seed))
        save_arguments(out, run_name=run_name, output_dir=f"./runs/{own}")
    return top


@pytest.mark.parametrize("points_held_back", [10**6, 0])
def test_a_run_is_called_by_the_name_that_only_it_was_given(
    tmp_path, monkeypatch, points_held_back
):
    monkeypatch.setattr(loading, "POINTS_HELD_BACK", points_held_back)
    named(tmp_path, a="warm", b="twice", c="twice", d="./runs/d", e="runs/e", f="b")
    assert [run.name for run in logexport.load(tmp_path)] == ["warm", "b", "c", "d", "e", "f"]
    assert [run.name for run in logexport.load(tmp_path, skip="a")] == ["b", "c", "d", "e", "f"]


def test_a_given_name_that_the_destination_has_gives_way_to_the_folder(tensorboard, tmp_path):
    tensorboard.export(training(6, seed=9), run_name="warm")
    assert [run.name for run in tensorboard.export(named(tmp_path, a="warm"))] == ["a"]


def test_an_exported_run_keeps_its_name(tensorboard, tmp_path):
    tensorboard.export(save_state(tmp_path / "a", training(6)))
    assert [run.name for run in tensorboard.export(named(tmp_path, a="warm"))] == ["a"]


def test_a_branch_names_its_parent_as_that_is_called(tmp_path):
    plan = {"max_steps": 18, "save_steps": 6}
    save_events(tmp_path / "a", training(12), run_name="trunk", **plan)
    save_events(
        tmp_path / "b",
        training(12, seed=1, after=6),
        resume_from_checkpoint=f"{tmp_path / 'a'}/checkpoint-6",
        learning_rate=1,
        **plan,
    )
    runs = logexport.load(tmp_path)
    assert [(r.name, r.params.get("logexport.branch_of")) for r in runs] == [
        ("trunk", None),
        ("b", "trunk"),
    ]


def test_further_trainings_of_a_folder_are_numbered(tensorboard, tmp_path):
    for seed in range(3):
        records = training(2) + training(6, seed, after=2) + summary(6)
        save_state(tmp_path / "me@home/out", records)
        tensorboard.export(tmp_path)
    expected = [f"me@home/{number}out" for number in ("", "run-2@", "run-3@")]
    assert [run.name for run in tensorboard.runs()] == expected


def test_folds_and_trials_are_a_group(tracker, tmp_path):
    for n in range(2):
        save_state(tmp_path / f"cv/bert-fold{n}", training(6, n))
        save_state(tmp_path / f"search/run-{n}", training(6, 2 + n), trial_params={"lr": n})
    save_state(tmp_path / "manifold2", training(6, 4))
    sources = [tmp_path, DATA / "launches/three-folds/in"]
    groups = {run.name: tracker.labels(run.name).get("group") for run in tracker.export(sources)}
    assert {name: group or None for name, group in groups.items()} == {
        **dict.fromkeys(["cv/bert-fold0", "cv/bert-fold1"], "cv/bert"),
        **dict.fromkeys(["search/run-0", "search/run-1"], "search"),
        **dict.fromkeys(["out", "run-1@out", "run-2@out"], "out"),
        "manifold2": None,
    }


def test_a_users_own_group_holds(mlflow_sqlite, wandb_offline, tmp_path, monkeypatch):
    out = save_state(tmp_path / "cv/fold0", training(6))
    mlflow_sqlite.export(out)
    mlflow_sqlite.client.delete_tag(mlflow_sqlite.raw_run("fold0").info.run_id, "group")
    assert mlflow_sqlite.export(out)[0].status == "unchanged"
    mlflow_sqlite.export(out, group="mine")
    assert mlflow_sqlite.export(out)[0].status == "unchanged"
    assert mlflow_sqlite.labels("fold0")["group"] == "mine"
    monkeypatch.setenv("WANDB_RUN_GROUP", "ours")
    wandb_offline.export(out)
    assert wandb_offline.labels("fold0")["group"] == "ours"


def test_unstated_max_steps_are_no_difference(tmp_path):
    save_state(tmp_path / "a", training(6), max_steps=48, logging_steps=2)
    out = save_state(tmp_path / "b", training(6, 1), max_steps=48, logging_steps=2)
    save_arguments(out, max_steps=-1, logging_steps=0.05)
    assert {"max_steps", "logging_steps"}.isdisjoint(table(tmp_path)[0])
    save_state(tmp_path / "c", training(6, 2), max_steps=96)
    assert [row["max_steps"] for row in table(tmp_path)] == ["48", "48", "96"]


def test_the_peak_rate_is_a_param_once_warm_up_is_over():
    peaks = [
        logexport.load(grpo(1, steps))[0].params.get("peak_learning_rate") for steps in (9, 11)
    ]
    assert peaks == [None, 1e-6]


def test_a_peak_that_may_lie_between_two_points_is_left_out():
    records = [{"step": 500 * n, "loss": 1, "learning_rate": (4 - n) * 1e-5} for n in (1, 2, 3)]
    assert logexport.load(records)[0].params == {}


def test_rewards_are_ranked_together_and_evaluations_before_training(tmp_path):
    ppo = [{"step": 1, "objective/scores": 8}]
    folder(tmp_path / "rl", a=grpo(1), b=ppo, c=grpo(3))
    assert [row["name"] for row in table(tmp_path / "rl", "--sort=reward")] == ["b", "c", "a"]
    assert [row["name"] for row in table(tmp_path / "rl", "--sort=-peak_lr")] == ["a", "c", "b"]
    folder(tmp_path / "dpo", a=dpo(0.99), b=dpo(0.98), c=dpo(0.5, "eval_"))
    assert [row["name"] for row in table(tmp_path / "dpo", "--sort=headline")] == ["c", "a", "b"]
    assert "ranked apart" in shown(tmp_path / "dpo", "--sort=headline")


def test_one_line_says_how_to_overlay_live_runs(mlflow_sqlite):
    client = mlflow_sqlite.client
    live = client.create_run(client.create_experiment("x"), tags={"mlflow.source.type": "LOCAL"})
    client.log_metric(live.info.run_id, "loss", 99.5, step=1)

    def notes(seed, **options):
        return logexport.export(
            training(6, seed), "mlflow", **mlflow_sqlite.options, **options
        ).notes

    assert ["--naming native" in note for note in notes(0)] == [True]
    assert notes(0) == notes(1, naming="native") == []


def test_the_plot_draws_the_headline_and_keeps_noisy_runs_apart(tmp_path):
    folder(tmp_path, **{f"r{n}": grpo(3 * n, seed=n) for n in range(5)})
    title, *picture = shown(tmp_path, "--plot").splitlines()
    assert title == "train/reward by step, smoothed"
    last_column = "".join(line[-2] for line in picture if line.endswith("│")).replace(" ", "")
    assert last_column == "#*+xo"


def test_runs_that_would_hide_each_other_get_a_strip_each(samples):
    assert shown(samples / "grpo", "--plot").count("┌") == 5


def test_tensorboards_custom_scalars(tensorboard):
    tensorboard.export(grpo(1))
    with tensorboard_server(tensorboard.logdir, "python") as board:
        eventually(lambda: board.get("plugin/custom_scalars/layout"))
        categories = board.get("plugin/custom_scalars/layout")["category"]
    patterns = {c["title"]: c["multiline"]["tag"][0] for c in categories[0]["chart"]}
    names = tensorboard.runs()[0].curves
    drawn = {t: sorted(n for n in names if re.search(p, n)) for t, p in patterns.items()}
    assert list(drawn.items()) == [
        ("Reward and its spread", ["train/reward", "train/reward_std"]),
        ("Reward functions", ["train/rewards/answer/mean", "train/rewards/format/mean"]),
        ("KL", ["train/kl"]),
        ("Length", ["train/completions/mean_length"]),
    ]


def test_an_exports_headline_is_what_its_runs_share(tensorboard):
    logs = [grpo(1, seed=n, **{f"rewards/own{n}": n}) for n in range(3)]
    for _ in ("created", "unchanged"):
        sources = [logexport.load(log, run_name=str(n))[0] for n, log in enumerate(logs)]
        report = logexport.export(sources, "tensorboard", **tensorboard.options)
        assert [name.split("/")[-2:] for name in report.headline] == [
            *(["train", "reward"], ["answer", "mean"], ["format", "mean"]),
            *(["train", "kl"], ["completions", "mean_length"]),
        ]


@pytest.mark.parametrize("destination", ["mlflow_sqlite", "mlflow_server"])
def test_mlflows_link_opens_a_view_of_the_headline(request, destination, tmp_path):
    tracker = request.getfixturevalue(destination)
    said = command(*tracker.arguments(save_state(tmp_path / "a", grpo(1)))).stdout
    [key] = parse_qs(urlsplit(said.split("#")[-1].strip()).query)["viewStateShareKey"]
    tags = tracker.client.get_experiment_by_name(tracker.options["experiment"]).tags
    pattern = json.loads(tags[f"mlflow.sharedViewState.{key}"])["chartsSearchFilter"]
    assert [bool(re.search(pattern, n)) for n in ("train/reward", "train/reward_std")] == [1, 0]


@pytest.mark.parametrize("destination", ["wandb_online", "wandb_offline"])
def test_wandbs_summary_has_the_headline_summed_up(request, destination):
    tracker, records = request.getfixturevalue(destination), grpo(1)
    tracker.export(records[:50])
    assert tracker.export(records, replace=True)[0].notes == []
    own = {k: v for k, v in tracker.summary("run").items() if k.startswith("headline/")}
    assert sorted(own) == [
        f"headline/train/{n}" for n in ("completions/mean_length", "kl", "reward")
    ]
    assert own["headline/train/kl"] == pytest.approx(0.0955)


def test_a_note_that_asks_nothing_is_shown_only_with_explain(tmp_path):
    command("tensorboard", save_state(tmp_path / "old", training(6)))
    copy = save_state(tmp_path / "copy", training(6))
    said = [command("tensorboard", copy, *more).stdout for more in ([], ["--explain"])]
    assert ["already there as 'old'" in text for text in said] == [False, True]


def test_files_that_give_no_run_for_one_cause_are_one_line(tmp_path):
    for n in range(6):
        (empty := tmp_path / f"empty{n}").mkdir()
        (empty / "trainer_state.json").write_text('{"global_step": 3, "log_history": []}')
    [warning] = command("inspect", folder(tmp_path, a=training(6))).stderr.splitlines()
    assert "and 3 more: the history is empty" in warning
