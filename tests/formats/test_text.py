"""Every format, as people really save it, gives the clean state's result or says why not."""

import json
import os
import random

import pandas as pd
import pytest

import logexport
from logexport.testing.logs import summary, training
from support.commands import DATA, limit
from support.commands import logexport as command

STATE = DATA / "live/out/trainer_state.json"
TEXT = STATE.read_text()
RECORDS = json.loads(TEXT)["log_history"]
FUZZ_ROUNDS = int(os.environ.get("LOGEXPORT_FUZZ_ROUNDS", "250"))
FRAME = pd.DataFrame(RECORDS)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(tmp_path, content, name="log.txt", encoding="utf-8"):
    path = tmp_path / name
    path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    [run] = logexport.load(path, explain=True)
    return run


AS_TEXT = [{key: str(record[key]) for key in reversed(record)} for record in RECORDS]
FORMS = {
    "state": TEXT,
    "one line": json.dumps(json.loads(TEXT)),
    "bare list": json.dumps(RECORDS, indent=1),
    "reordered, as text": json.dumps({"log_history": AS_TEXT}),
    "lines": lines(RECORDS),
    "lines as text, with blank ones": lines(AS_TEXT).replace("\n", "\n\n"),
    "lines in a fence": f"```json\n{lines(RECORDS)}```\n",
    "state in a chat": f'My log [1] has {{"a": 1}}:\n```json\n{TEXT}```\nAny idea?',
    "state in a table": "".join(f"| {line} |\n" for line in TEXT.splitlines()),
    "csv": FRAME.to_csv(index=False),
    "csv with index": FRAME.to_csv(),
    "csv with decimal commas": FRAME.to_csv(sep=";", decimal=","),
    "csv with quoted decimal commas": FRAME.to_csv(decimal=",", index=False),
    "csv all quoted": FRAME.to_csv(quoting=1),
    "csv, fenced": f"```csv\n{FRAME.to_csv()}```\n",
    "tabs": FRAME.to_csv(sep="\t"),
    "csv with title and empty rows": "My run, step by step\n\n"
    + FRAME.to_csv().replace("\n", "\n,,\n\n"),
    "csv with other column order": FRAME[FRAME.columns[::-1]].to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_saved_form_reads_as_the_clean_state(tmp_path, form, encoding, newline):
    [clean] = logexport.load(STATE)
    run = read(tmp_path, FORMS[form].replace("\n", newline), encoding=encoding)
    assert (run.series, run.finals) == (clean.series, clean.finals)
    assert (run.notes, bool(run.explanation.asides)) == ([], " in a " in form)


def test_a_csv_keeps_booleans_lists_and_dicts(tmp_path):
    records = [{"step": 1, "flag": True, "each": [0.5, 2], "eval_f1": {"f1": 0.25}}]
    assert (
        read(tmp_path, pd.DataFrame(records).to_csv()).series == logexport.load(records)[0].series
    )


@pytest.mark.parametrize(
    "text", ['step,a,b\n"1,000",0.5,"1,234.5"\n', "step;a;b\n1.000;0,5;1.234,5\n"]
)
def test_thousands_separators_where_the_decimal_mark_is_clear(tmp_path, text):
    series = read(tmp_path, text).series
    assert [(s.steps[0], s.values[0]) for s in series.values()] == [(1000, 0.5), (1000, 1234.5)]


def test_standard_input():
    done = command("inspect", "-", "--run-name=piped", "--json", input=FORMS["csv"])
    assert [(r["name"], r["points"]) for r in json.loads(done.stdout)["runs"]] == [("piped", 109)]
    assert command("inspect", "-", input=TEXT).returncode == 2


def test_llama_factory_lines(tmp_path):
    def line(step, **values):
        progress = {"total_steps": 4, "percentage": 25.0 * step, "remaining_time": "0:00:01"}
        return {"current_steps": step, "elapsed_time": f"0:0{step}:00", **progress, **values}

    log = [line(2, loss=1, lr=0.5, accuracy=0.75), line(4, loss=2, epoch=1), line(4, epoch=1)]
    run = read(tmp_path, lines([*log, line(4, eval_loss=3, epoch=1)]) + '{"current_steps": 4, "ev')
    assert list(run.series) == [
        "train/epoch",
        "train/learning_rate",
        "train/loss",
        "train/rewards/accuracies",
    ]
    assert (run.finals, run.training, run.duration) == ({"final/eval_loss": 3}, "finished", 240)
    assert run.explanation.asides == ["the last line is only half written, and was left out"]


@pytest.mark.parametrize(
    "field", ["global_step/max_steps", "steps[global_step/max_steps]", "iteration"]
)
def test_swift_lines_and_their_closing_report(tmp_path, field):
    log = [
        {"loss": n, field: f"{n}/9", "percentage": "1%", "elapsed_time": f"1m {n}s"} for n in (1, 5)
    ]
    closing = {"global_step": 5, "memory": 3, "log_history": [{"loss": 7, "step": 1}]}
    run = read(tmp_path, lines([*log, closing]))
    assert {name: list(s.steps) for name, s in run.series.items()} == {"train/loss": [1, 5]}
    assert (run.duration, run.notes, run.training) == (65, [], "unfinished")


def test_llama_factory_lines_of_an_early_stop_and_a_later_prediction(tmp_path):
    trained = [{"loss": 1}, {"eval_loss": 2}, {}, {"eval_loss": 3}]
    log = [{"current_steps": 5, "total_steps": 10, "epoch": 1, **values} for values in trained]
    predicted = [{"current_steps": batch, "total_steps": 200} for batch in (5, 10, 200)]
    run = read(tmp_path, lines(log + predicted))
    assert (list(run.series["eval/loss"].values), run.finals) == ([2], {"final/eval_loss": 3})
    assert run.training == "finished"


def test_a_closing_report_describes_only_its_own_launch(tmp_path):
    log = [{"loss": n, "global_step/max_steps": f"{n}/3"} for n in (1, 2, 3)]
    closing = {"global_step": 3, "log_history": [{"step": n} for n in (1, 2, 3)]}
    (tmp_path / "logging.jsonl").write_text(lines([*log, closing, *log[:2]]))
    assert [run.training for run in logexport.load(tmp_path)] == ["finished", "unfinished"]


def test_a_closing_report_gives_the_steps_before_a_resume_and_every_digit(tmp_path):
    history = [{"step": n, "loss": n / 7} for n in (1, 2, 3)]
    log = [{"loss": round(n / 7, 8), "global_step/max_steps": f"{n}/3"} for n in (2, 3)]
    run = read(tmp_path, lines([*log, {"global_step": 3, "log_history": history}]))
    assert run.series == logexport.load(history)[0].series


@pytest.mark.parametrize("first_again", [{"loss": 5}, {"eval_loss": 5}])
def test_a_resume_that_repeats_one_step_takes_its_place(tmp_path, first_again):
    def line(step, minutes, values):
        return {"current_steps": step, "elapsed_time": f"0:0{minutes}:00", **values}

    [key] = first_again
    log = [line(2, 2, {"loss": 1}), line(4, 4, {key: 2}), line(4, 1, first_again)]
    series = read(tmp_path, lines(log)).series
    assert sorted(value for s in series.values() for value in s.values) == [1, 5]


@pytest.mark.parametrize("form", ["state", "lines"])
def test_a_remark_after_a_large_log_is_ignored(tmp_path, form):
    records = [{"step": n, "loss": n / 7} for n in range(9000)]
    text = json.dumps({"log_history": records}, indent=2) if form == "state" else lines(records)
    assert read(tmp_path, text + "\n```\nAny idea?").points == 9000


def test_a_fault_deep_in_a_large_state_is_named_by_its_line(tmp_path):
    rows = [f'{{"step": {n}, "loss": 1}},' for n in range(9000)]
    rows[8000] = '{"step": 1 "loss": 1},'
    with pytest.raises(logexport.SourceError, match="line 8002:"):
        read(tmp_path, "\n".join(['{"log_history": [', *rows, "{}]}"]))


REFUSED = {
    "empty": " \n",
    "cut off": TEXT[:3000],
    "cut off:": FORMS["state in a table"][:3000],
    "cut off: line 4": FORMS["csv"][: FORMS["csv"].index("\n0.25") + 9],
    "start of the JSON is missing": TEXT[3000:],
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "no 'log_history'": '{"epoch": 3, "global_step": 9}',
    "history is empty": '{"log_history": []}',
    "no record has a step": "[1, 2]",
    "none of the Trainer's lines": " 10%|#    | 1/10 [00:01<00:09]\n",
    "Python's print": repr(RECORDS),
    "no 'step' column": "epoch,train_loss\n1,0.5\n",
    "binary": (DATA / "live/out/training_args.bin").read_bytes(),
    "web page": "<!doctype html><p>hello",
    "save it as UTF-8": "step,précision\n1,2\n".encode("cp1252"),
    "line 2": '{"step": 1, "a": 1}\n{"step": 2, "a{"step": 2, "a": 1}\n{"step": 3, "a": 1}\n',
    "not valid JSON: line 3": '{"log_history": [\n{"step": 1, "a": 1},\n{"step": 2 "a": 1}]}',
    "holds 2 logs": TEXT + TEXT,
    "decimal comma or a thousands": "step;tokens\n1;1,234\n",
    "another decimal mark": "step;a\n1;0,5\n2;0.25\n",
    "two columns named 'a'": "step,a,a\n1,2,3\n",
    "no heading": "step,a\n1,0,5\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, cause):
    with pytest.raises(logexport.SourceError, match=f"log.txt: .*{cause}"):
        read(tmp_path, REFUSED[cause])


def write_sparse(path):
    with open(path, "wb") as file:
        file.truncate(4 * 2**30 + 1)


PAST_LIMITS = {
    "4 GiB": write_sparse,
    "32 levels": lambda path: path.write_text(
        '[{"step": 1, "a": ' + '{"a": ' * 40 + "1" + "}" * 41 + "]"
    ),
    "of 32 levels": lambda path: path.write_text("[" * 50_000_000),
    "limit of 32 levels": lambda path: path.write_text('text {"log_history": ' + "[" * 1_000_000),
    "100,000": lambda path: path.write_text(
        json.dumps([{"step": n, f"m{n}": 1} for n in range(150_000)])
    ),
    "of 100,000": lambda path: path.write_text(
        lines([{"step": 1, **dict.fromkeys(range(150_000), 1)}])
    ),
    "64 MiB": lambda path: path.write_text('[{"step": 1, "a": "' + "x" * 150_000_000),
    "1,000 runs": lambda path: path.write_text(
        lines({"step": n % 2, "loss": n} for n in range(9000))
    ),
}


@pytest.mark.parametrize("cause", PAST_LIMITS)
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, cause):
    PAST_LIMITS[cause](path := tmp_path / "log.json")
    done = command("inspect", path, preexec_fn=limit("RLIMIT_AS", 2**30), timeout=30)
    path.unlink()
    assert done.returncode == 1
    assert cause in done.stderr


def mutated(data, draw):
    pieces = [
        b'"',
        b"{",
        b"}",
        b"[",
        b"]",
        b",",
        b"\n",
        b"null",
        b"NaN",
        b"1e999",
        b"-",
        b"\xff",
        b"\0",
    ]
    pieces += [b'"step"', b'"\\ud800"', b"[]", b"{}", b"9" * 400, b";", b"true", b'"log_history"']
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(len(data))
        if draw.random() < 0.5 and (colon := data.find(b": ", at)) > 0:  # keeps JSON valid
            data[colon + 2 : max(colon + 2, data.find(b",", colon))] = draw.choice(pieces)
        else:
            data[at : at + draw.choice([0, 1, 5, 500])] = draw.choice(pieces)
    return bytes(data)


@pytest.mark.parametrize(
    "form", ["state", "lines", "state in a chat", "csv", "csv with decimal commas"]
)
def test_a_damaged_log_is_read_or_refused(tmp_path, form):
    draw, outcomes = random.Random(form), set()
    for _ in range(FUZZ_ROUNDS):
        (tmp_path / "log.txt").write_bytes(mutated(FORMS[form].encode(), draw))
        for result in logexport.export(tmp_path / "log.txt", "tensorboard", dry_run=True).runs:
            outcomes.add(result.status)
    assert outcomes == {"created", "failed"}


@pytest.mark.parametrize("name", ["training_args.bin", "config.json", "all_results.json"])
def test_a_damaged_side_file_never_costs_the_run(tmp_path, name):
    (tmp_path / "trainer_state.json").write_text(TEXT)
    draw, original = random.Random(name), (DATA / "edge/out" / name).read_bytes()
    if name.endswith(".bin"):  # the pickle itself, or the zip's checksum would catch every change
        original = original[original.index(b"\x80\x02") :]
    for _ in range(FUZZ_ROUNDS):
        (tmp_path / name).write_bytes(mutated(original, draw))
        assert logexport.export(tmp_path, "tensorboard", dry_run=True).ok


def test_a_heading_on_a_code_fence_is_no_table(tmp_path):
    (path := tmp_path / "table.txt").write_text("```|step|loss|\n|1|2|\n")
    with pytest.raises(logexport.SourceError):
        logexport.load(path)


def test_a_summary_that_shares_its_row_leaves_the_last_loss_in_its_curve(tmp_path):
    records = training(12) + summary(12)
    run = read(tmp_path, pd.DataFrame(records).groupby("step").first().to_csv())
    [clean] = logexport.load(records)
    assert (run.series, run.finals) == (clean.series, clean.finals)


def test_a_column_parts_a_table_into_runs(tmp_path):
    (path := tmp_path / "sweep.csv").write_text("step,run,loss\n1,a,4\n1,b,3\n2,a,2\n2,b,1\n")
    losses = {run.name: list(run.series["train/loss"].values) for run in logexport.load(path)}
    assert losses == {"sweep/a": [4, 2], "sweep/b": [3, 1]}


def test_a_table_of_a_runs_names_is_that_run(tmp_path):
    [run] = logexport.load(STATE)
    run.to_pandas().to_csv(path := tmp_path / "copy.csv")
    assert [own.series for own in logexport.load(path, where="loss>0")] == [run.series]
    assert len(logexport.load([STATE, path])) == 1


@pytest.mark.parametrize("steps", [(10, 100, 20, 30), (30, 10, 40, 20)])
def test_rows_in_another_order_are_no_resume(tmp_path, steps):
    with pytest.raises(logexport.SourceError, match="sort them by step"):
        read(tmp_path, "step,loss\n" + "".join(f"{step},1\n" for step in steps))
