"""Notebooks, model cards and copied tables."""

import json
import re

import pytest

import logexport
from support import printing
from support.commands import DATA
from support.printing import Plan, cell, html_table, result

CARD = (DATA / "traces/all-traces/in/out/README.md").read_text()
TABLE = "\n".join(line for line in CARD.splitlines() if line.startswith("|"))
ROWS = [[c.strip() for c in line.strip("|").split("|")] for line in TABLE.splitlines()]
del ROWS[1]


@pytest.fixture
def load(tmp_path):
    def load(*cells, text=None, name="a.ipynb", encoding="utf-8", **options):
        (tmp_path / name).write_text(text or printing.notebook(*cells), encoding, newline="")
        return logexport.load(tmp_path / name, **options)

    return load


def steps(run, name="train/loss"):
    return list(run.series[name].steps)


def test_several_runs_in_a_cell_and_in_later_cells(load):
    plans = [Plan(seed=seed, logging=20) for seed in range(3)]
    both = cell(html=html_table(plans[0]))
    both["outputs"] += cell(html=html_table(plans[1]))["outputs"]
    runs = load(both, cell(html=html_table(plans[2]), text=result(plans[2])))
    assert [run.name for run in runs] == ["a", "run-2@a", "run-3@a"]
    assert [bool(run.finals) for run in runs] == [False, False, True]
    assert [run.series["train/loss"].values[0] for run in runs] == [
        plan.history()[0]["loss"] for plan in plans
    ]


@pytest.mark.parametrize("killed_at", [95, 120])
def test_a_run_that_was_saved_twice_or_copied_is_one(load, killed_at):
    twice = cell(html=html_table(Plan(evaluation="epoch", killed_at=killed_at)))
    twice["outputs"] += cell(html=html_table(Plan(evaluation="epoch")))["outputs"]
    [run] = load(twice, twice)
    assert (steps(run, "eval/loss"), run.training) == ([40, 80, 120], "finished")


def test_a_bar_past_its_end_is_still_in_the_last_evaluation(load):
    page = html_table(Plan(evaluation="epoch")).replace("value='120'", "value='121'")
    [run] = load(cell(html=re.sub(r"<tr>\n<td>3</td>(?s:.*?)</tr>", "", page)))
    assert steps(run, "eval/loss") == [40, 80]


def test_an_interrupted_run_and_its_resume_are_one(load):
    interrupted = cell(html=html_table(Plan(killed_at=75)))
    [run] = load(interrupted)
    assert (steps(run)[-1], run.training) == (70, "unfinished")
    rest = re.sub(r"<tr>\n<td>[1-5]0</td>(?s:.*?)</tr>", "", html_table(Plan(seed=1)))
    [run] = load(interrupted, cell(html=rest))
    assert (steps(run), run.training) == (list(range(10, 121, 10)), "finished")
    assert run.series["train/loss"].values[5] == Plan(seed=1).history()[5]["loss"]


def test_unsloths_columns_are_training_keys(load):
    head = "<th>Step</th><th>Training Loss</th><th>rewards / chosen</th><th>kl</th></tr>"
    [run] = load(cell(html=f"<table><tr>{head}<tr><td>1</td><td>0.5</td><td>2</td><td>3</td></tr>"))
    assert sorted(run.series) == ["train/kl", "train/loss", "train/rewards/chosen"]


@pytest.mark.parametrize(
    ("logging", "own", "stale"), [(10, [20, 40, 60], []), (15, [60], [20, 40]), (25, [], [40, 60])]
)
def test_a_rows_loss_is_its_steps_only_where_the_interval_shows_it(load, logging, own, stale):
    plan = Plan(logging=logging, evaluation=20, max_steps=60)
    [run] = load(cell(printing.call(plan), html_table(plan), result(plan)))
    held = [steps(run, n) if n in run.series else [] for n in ("train/loss", "train/last_loss")]
    assert held == [own, stale]


def test_an_interval_that_was_edited_since_is_not_believed(load):
    [run] = load(cell(printing.call(Plan(logging=10)), html_table(Plan(logging=50, evaluation=20))))
    assert "train/loss" not in run.series


def test_only_literal_arguments_are_taken_and_nothing_is_run(load, tmp_path):
    source = (
        "!pip install trl\nargs = trl.SFTConfig(learning_rate=2e-4, hub_token='hf_FAKEFAKEFAKE',"
        f" seed=open({str(tmp_path / 'ran')!r}, 'w'), report_to=['none'])"
    )
    [run] = load(cell(source), cell(html=html_table(Plan())), cell("SFTConfig(learning_rate=1)"))
    assert run.params["learning_rate"] == 2e-4
    assert "seed" not in run.params
    assert "FAKEFAKE" not in str(run.params)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shown_as", ["table", "lines"])
def test_a_later_cells_evaluation_is_a_final_value(load, shown_as):
    plan = Plan(evaluation=40, version=4)
    lines = printing.console(plan, "one")[0]
    first = cell(html=html_table(plan)) if shown_as == "table" else cell(stream=lines)
    evaluation = "{'eval_loss': 0.25,\n 'eval_rougeL': 0.5,\n 'epoch': %s}"
    [run] = load(first, cell(text=evaluation % 1.0), cell(text=evaluation % 3.0))
    assert (run.finals["final/eval_loss"], run.finals["final/eval_rougeL"]) == (0.25, 0.5)
    assert "final/eval_loss_2" not in run.finals
    assert steps(run, "eval/rougeL") == [40, 80, 120]


def test_a_printed_history_fills_in_its_table(load):
    plan = Plan(evaluation=40)
    printed = cell(text=repr(plan.history()).replace(", '", ",\n  '"))
    [run] = load(cell(html=html_table(plan), text=result(plan)), printed)
    assert steps(run, "train/grad_norm") == steps(run) == list(range(10, 121, 10))
    assert "train/last_loss" not in run.series


def test_a_notebook_that_was_exported_as_a_page(load):
    page = (
        f"<!DOCTYPE html><body class='jp-Notebook'>{html_table(Plan())}<pre>{result(Plan())}</pre>"
    )
    [run] = load(text=page, name="a.html")
    assert (len(steps(run)), "final/train_loss" in run.finals) == (12, True)


def test_a_cleared_notebook_says_so(load):
    with pytest.raises(logexport.SourceError, match="cleared"):
        load(cell("trainer.train()"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "path",
    [
        "notebook-steps/in/finetune.ipynb",
        "all-traces/in/out/README.md",
        "console-bars/in/train.log",
    ],
)
def test_a_file_that_was_saved_on_windows(load, tmp_path, path, encoding):
    name, text = path.rpartition("/")[2], (DATA / "traces" / path).read_bytes().decode()
    [clean] = load(text=text, name=name)
    load(text=text.replace("\n", "\r\n"), name=name, encoding=encoding)
    [found] = logexport.load(tmp_path)
    assert (found.series, found.finals, found.params) == (clean.series, clean.finals, clean.params)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        f"Results:\n\n{TABLE}\n\nThat is all.\n",
        TABLE.replace("Training Loss", "**Training Loss**").replace("Step", "**Step**"),
        "\n".join(map("\t".join, ROWS)),
        "\n".join(map(",".join, ROWS)),
        "\n".join(";".join(row).replace(".", ",") for row in ROWS),
    ],
)
def test_a_copied_table_gives_the_cards_points(load, text):
    [card], [copied] = load(text=CARD, name="README.md"), load(text=text, name="copied.txt")
    assert copied.series == card.series
    assert sorted(card.series) == [
        *("eval/accuracy", "eval/loss", "eval/rougel", "train/epoch", "train/last_loss")
    ]


def test_a_card_whose_steps_do_not_rise_is_refused(load):
    with pytest.raises(logexport.SourceError, match="do not rise"):
        load(text=re.sub(r"\| [23]0 +\|", "| 10 |", CARD), name="README.md")


def test_a_card_without_a_table_gives_its_folders_run_results_and_arguments(load, tmp_path):
    load(text=CARD.replace(TABLE, ""), name="README.md")
    history = {"log_history": Plan().history()}
    (tmp_path / "trainer_state.json").write_text(json.dumps(history))
    [run] = logexport.load(tmp_path)
    assert (run.params["seed"], "final/eval_accuracy" in run.finals) == (1, True)


@pytest.mark.parametrize("value", ["\"{'accuracy': 0.5}\"", "x" * 200_000], ids=["dict", "long"])
def test_a_csv_with_an_unusual_cell(load, value):
    [run] = load(text=f"Step,loss,eval_accuracy\n1,0.7,{value}\n2,0.6,\n", name="a.csv")
    assert steps(run) == [1, 2]
    assert ("eval/accuracy" in run.series) == (value[0] != "x")


@pytest.mark.parametrize("resumed_after", [1, 3, 5])
def test_a_resumed_trainings_card_has_its_later_columns_in_another_order(load, resumed_after):
    losses, scores = [0.4, 0.35, 0.31, 0.3, 0.28], [0.81, 0.85, 0.88, 0.9, 0.91]
    rows = [
        "| 1 | {} | {} | {} |".format(10 * n, *(pair if n > resumed_after else pair[::-1]))
        for n, pair in enumerate(zip(losses, scores, strict=True), 1)
    ]
    head = "| Training Loss | Step | Accuracy | Validation Loss |\n|-|-|-|-|"
    results = "It achieves the following results:\n- Loss: 0.28\n- Accuracy: 0.91"
    text = "\n".join(["---\n- generated_from_trainer\n---", results, "Results", head, *rows])
    [run] = load(text=text, name="README.md")
    assert (list(run.series["eval/loss"].values), run.notes) == (losses, [])


def test_an_early_stop_shows_how_long_an_epoch_is(load):
    plan = Plan(batches=13, max_steps=96, evaluation="epoch", stops_early=True)
    [run] = load(cell(html=html_table(plan)))
    assert (steps(run, "eval/loss"), run.steps) == ([13, 26], "derived")


def test_a_copied_table_by_epochs_needs_their_length(load):
    text = "Epoch\tTraining Loss\tValidation Loss\n1\tNo log\t1.5\n2\t1.2\t1.1\n"
    with pytest.raises(logexport.SourceError, match="--eval-steps"):
        load(text=text, name="a.txt")
    assert steps(load(text=text, name="a.txt", eval_steps=13)[0], "eval/loss") == [13, 26]


@pytest.mark.parametrize(
    ("edit", "is_kept"),
    [
        ("max_steps=120, learning_rate=5e-5, eval_strategy='steps', eval_steps=20", True),
        ("num_train_epochs=3, learning_rate=5e-5", True),
        ("max_steps=100", False),
        ("num_train_epochs=5", False),
        ("learning_rate=2e-5", False),
        ("learning_rate=5e-5, warmup_steps=100", False),
        ("eval_strategy='steps', eval_steps=10", False),
    ],
)
def test_arguments_that_the_output_contradicts_are_left_out(load, edit, is_kept):
    lines, _ = printing.console(Plan(evaluation=20), "one")
    [run] = load(cell(f"TrainingArguments(seed=7, {edit})", stream=lines))
    assert ("seed" in run.params, bool(run.notes)) == (is_kept, not is_kept)
    assert steps(run) == list(range(10, 121, 10))


def test_a_cell_that_ran_again_hides_only_what_it_names(load):
    loading = cell("model = Auto.from_pretrained(name)") | {"execution_count": 2}
    naming = cell("name = 'org/tiny'") | {"execution_count": 1}
    trained = cell(html=html_table(Plan())) | {"execution_count": 3}
    for code, expected in (("rows = rows.drop()", "org/tiny"), ("name = 'other'", None)):
        [run] = load(naming, cell(code) | {"execution_count": 9}, loading, trained)
        assert run.params.get("model") == expected


def test_a_table_with_no_rows_says_so(load):
    with pytest.raises(logexport.SourceError, match="before it logged"):
        load(cell(html=html_table(Plan(killed_at=3))))


@pytest.mark.parametrize(("empty", "count"), [(cell(), 100_001), ({}, 100_001), ([[[]]], 700_000)])
def test_a_notebook_of_very_many_cells_is_refused(load, empty, count):
    text = json.dumps({"cells": [cell(html=html_table(Plan())), *[empty] * count]})
    with pytest.raises(logexport.SourceError, match="than the limit of"):
        load(text=text)


def test_a_long_line_of_spaces_changes_nothing(load):
    spaces = " " * 400_000
    [run] = load(cell(f"x = 1\n{spaces}\nSFTConfig(seed={spaces}7)", html_table(Plan())))
    assert run.params["seed"] == 7
