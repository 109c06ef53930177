"""What an export says a run was: its name, group, tags, model, source and best evaluation."""

import json

import pytest

import logexport
from logexport.testing.logs import save_arguments, save_state, training
from support import printing
from support.commands import DATA


@pytest.fixture
def sweep(tmp_path):
    for seed, (parent, rate) in enumerate([("dpo", 1e-4), ("kto", 5e-5)]):
        out = save_state(
            tmp_path / "all" / parent / "out", training(6 + 6 * seed, seed), max_steps=12
        )
        save_arguments(out, learning_rate=rate, run_name=f"./{parent}-try", bf16=bool(seed))
    save_state(tmp_path / "all/bare", [{**r, "learning_rate": 1e-9} for r in training(6, 2)])
    return tmp_path / "all"


def names(source, **options):
    return [run.name for run in logexport.load(source, **options)]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{run_name}", ["bare", "dpo-try", "kto-try"]),
        ("lr{learning_rate:.0e}/{name}", ["bare", "lr1e-04/dpo/out", "lr5e-05/kto/out"]),
        ("{parent}-{{x}}", ["all-{x}", "dpo-{x}", "kto-{x}"]),
        ("{a b}", ["{a b}/bare", "{a b}/dpo/out", "{a b}/kto/out"]),
        ("{name.__class__}", ["bare", "dpo/out", "kto/out"]),
    ],
)
def test_a_name_takes_fields(sweep, template, expected):
    assert names(sweep, run_name=template) == expected


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["training=finished"], ["kto/out"]),
        (["steps >= 12"], ["kto/out"]),
        (["learning_rate<1e-4"], ["kto/out"]),  # not the last value of its curve
        (["learning_rate=0.0001"], ["dpo/out"]),
        (["bf16=false"], ["dpo/out"]),
        (["name=*/out", "parent!=dpo"], ["kto/out"]),
        (["train/learning_rate<1"], ["bare"]),
        ([f"eval_loss={training(6, 2)[-1]['eval_loss']}"], ["bare"]),
        (["nothing!=1"], []),
    ],
)
def test_where(sweep, conditions, expected):
    assert names(sweep, where=conditions) == expected


def test_a_field_that_no_run_has_gets_a_warning(sweep):
    report = logexport.export(sweep, "tensorboard", where=["lr<1", "steps>0"])
    assert (report.runs, report.notes) == ([], ["no run has the field 'lr'"])


def test_groups_and_tags_take_fields(tracker, sweep):
    labels = {"group": "{parent}", "tags": ["lr={learning_rate}", "old"]}
    bare, *_ = tracker.export(sweep, **labels)
    assert bare.notes == [
        "'{learning_rate}' was not used, since this run has no value for it; check the field"
    ]
    assert tracker.labels("kto/out") == {"group": "kto", "lr": "5e-05", "old": ""}
    assert tracker.labels("bare") == {"group": "all", "old": ""}
    assert {run.status for run in tracker.export(sweep, **labels)} == {"unchanged"}
    tracker.export(sweep / "bare", group="other")
    assert tracker.labels("bare")["group"] == "other"


def test_a_changed_param_says_that_the_first_value_stays(tensorboard):
    tensorboard.export(training(6), params={"data": "v1"})
    [note] = tensorboard.export(training(6), params={"data": "v2"})[0].notes
    assert note.startswith("the param 'data' keeps its first value, v1")


def test_the_best_evaluation_is_a_number_that_follows_the_run(tracker, tmp_path):
    for steps, best in ((12, 6), (18, 6), (24, 18)):
        out = save_state(
            tmp_path / "sft", training(steps), best_model_checkpoint=f"x/checkpoint-{best}"
        )
        assert tracker.export(out, verify=True)[0].status in ("created", "extended")
        assert tracker.latest("sft")["best/eval_loss"] == training(best)[-1]["eval_loss"]
    assert tracker.export(save_state(out / "checkpoint-12", training(12)))[0].status == "unchanged"


def test_mlflow_sorts_by_the_best_evaluation_and_knows_the_folder(
    mlflow_sqlite, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    for seed in range(4):
        save_state(tmp_path / f"all/{seed}", training(12, seed), best_global_step=6)
    mlflow_sqlite.export(tmp_path / "all")
    experiment = mlflow_sqlite.raw_run("0").info.experiment_id
    found = mlflow_sqlite.client.search_runs([experiment], order_by=["metrics.`best/eval_loss`"])
    expected = sorted(range(4), key=lambda seed: training(6, seed)[-1]["eval_loss"])
    assert [run.data.tags["logexport.source"] for run in found] == [f"~/all/{n}" for n in expected]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"args.json": {"model_name_or_path": "a/b", "dataset": "x,y"}}, ("a/b", "x,y")),
        (
            {"adapter_config.json": {"base_model_name_or_path": "/c/models--a--b/snapshots/0f"}},
            ("a/b", None),
        ),
        ({"config.json": {"_name_or_path": "a/b"}}, ("a/b", None)),
        ({"config.json": {"_name_or_path": "out/checkpoint-5"}}, (None, None)),
    ],
)
def test_the_model_and_dataset_of_a_folder(tmp_path, files, expected):
    out = save_state(tmp_path / "out", training(6))
    for name, content in files.items():
        (out / name).write_text(json.dumps(content))
    [run] = logexport.load(out)
    assert (run.params.get("model"), run.params.get("dataset")) == expected


def test_a_card_names_them_beside_full_arguments():
    [run] = logexport.load(DATA / "traces/all-traces/in")
    assert (run.params["model"], run.params["dataset"]) == ("tiny-bert", "toy")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            'n = "a/b"  # base\nmodel = Auto.from_pretrained(n)\nd = load_dataset("imdb")',
            ("a/b", "imdb"),
        ),
        (
            "model, tok = M.from_pretrained(\n name = 'a/b',\n)\nd = load_dataset('csv', x)",
            ("a/b", None),
        ),
        ('n = "a/b"\nn = pick()\nmodel = AutoModel.from_pretrained(n)', (None, None)),
        (
            '# model = M.from_pretrained("a/b")\na = load_dataset("x")\nb = load_dataset("y")',
            (None, None),
        ),
    ],
)
def test_a_notebook_names_them_where_it_is_certain(tmp_path, code, expected):
    trained = printing.cell("trainer.train()", printing.html_table(printing.Plan()))
    (tmp_path / "a.ipynb").write_text(printing.notebook(printing.cell(code), trained))
    params = logexport.load(tmp_path / "a.ipynb")[0].params
    assert (params.get("model"), params.get("dataset")) == expected
