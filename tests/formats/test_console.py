"""Console logs."""

import json
import random
from datetime import datetime

import pytest

import logexport
from logexport import limits
from support import printing
from support.commands import DATA, limit
from support.commands import logexport as command
from support.printing import Plan, console

SLURM = DATA / "traces/console-slurm-v4/in"
ENDINGS = {"LF": "\n", "CRLF": "\r\n", "CR": "\r", "spaces": "  \n"}


def load(folder, text, name="job.log", **options):
    (folder / name).write_text(text, newline="")
    return logexport.load(folder / name, **options)


def losses(run):
    return dict(zip(*run.series["train/loss"], strict=True))


def true_losses(plan):
    return {record["step"]: record["loss"] for record in plan.history() if "loss" in record}


@pytest.mark.parametrize("streams", ["one", "buffered", "no bars"])
def test_several_runs_in_a_file(tmp_path, streams):
    plans = [Plan(version=4, logging=logging, seed=logging) for logging in (10, 5, 10 * 2)]
    runs = load(tmp_path, "".join(console(plan, streams)[0] for plan in plans))
    assert list(map(losses, runs)) == list(map(true_losses, plans))


@pytest.mark.parametrize("streams", ["one", "no bars"])
def test_a_resume_in_the_same_file_takes_the_place_of_what_it_abandoned(tmp_path, streams):
    killed, resumed = Plan(version=4, killed_at=85), Plan(version=4, seed=1)
    text = console(resumed, streams)[0]
    rest = text.partition(printing.line(resumed.history()[4], 4))[2]
    [run] = load(tmp_path, console(killed, streams)[0] + "\nKilled\n" + rest, logging_steps=10)
    expected = true_losses(resumed) | {s: v for s, v in true_losses(killed).items() if s <= 50}
    assert (losses(run), run.training) == (expected, "finished")


def test_either_stream_of_a_job_gives_its_run():
    [by_output], [by_errors] = (logexport.load(SLURM / f"slurm-7.{end}") for end in ("out", "err"))
    assert by_output.series == by_errors.series


def test_llama_factorys_dated_lines(tmp_path):
    lines = ["[INFO|2025-05-14 20:00:00] trainer.py:2414 >>   Total optimization steps = 20"]
    lines += [
        f"[INFO|2025-05-14 20:0{n}:00] logging.py:143 >> {{'loss': 2.{n}, "
        f"'learning_rate': {(4 - n) / 4 * 5e-5:.4e}, 'epoch': {n / 4:.2f}, 'throughput': 31.1}}"
        for n in range(1, 5)
    ]
    lines += ["[INFO|2025-05-14 20:04:01] trainer.py:2681 >> Training completed. Do not forget to"]
    [run] = load(tmp_path, "\n\n".join(lines), "running_log.txt")
    assert (run.name, list(losses(run)), run.training) == (
        tmp_path.name,
        [5, 10, 15, 20],
        "finished",
    )
    assert (run.duration, run.modified) == (180, datetime(2025, 5, 14, 20, 4).timestamp())


def test_ms_swifts_lines_have_their_steps(tmp_path):
    lines = (
        f"Train:  50%|##| 1/16 [00:01<00:09]{{'loss': 1.{step}, 'learning_rate': 1e-05, "
        f"'epoch': {step / 16}, 'global_step/max_steps': '{step}/16', 'elapsed_time': '{step}s'}}\n"
        for step in (1, 5, 10)
    )
    [run] = load(tmp_path, "".join(lines))
    assert (list(losses(run)), run.steps, run.clock) == ([1, 5, 10], "logged", "measured")


def test_pythons_own_spellings_and_a_torn_line(tmp_path):
    plan = Plan(version=4)
    first, second = (printing.line(record, 4) for record in plan.history()[:2])
    odd = first.replace("{'loss'", "{'loss': 1.5, 'a': nan, 'b': {'c': np.float64(2.0)}, 'd'")
    text = console(plan, "no bars")[0].replace(first, odd).replace(second, second[:-30] + "NCCL\n")
    [run] = load(tmp_path, text)
    assert list(losses(run)) == [10, *range(30, 121, 10)]
    assert list(run.series["train/b/c"].values) == [2.0]


def test_what_the_output_shows_outranks_the_given_interval(tmp_path):
    text = console(Plan(killed_at=100), "no bars")[0]
    said = "Num examples = 400\nNum Epochs = 3\nTotal train batch size (w. x) = 10\n"
    text = f"{said}Total optimization steps = 120\n{text}"
    assert list(losses(load(tmp_path, text, logging_steps=3)[0]))[:2] == [10, 20]


@pytest.mark.parametrize(
    "path",
    [
        "console-bars/in/train.log",
        "all-traces-v4/in/train.log",
        "notebook-steps/in/finetune.ipynb",
        "notebook-epochs/in/finetune.ipynb",
        "all-traces/in/out/README.md",
    ],
)
def test_damage_gives_runs_or_a_message(tmp_path, path):
    data, draw = (DATA / "traces" / path).read_bytes(), random.Random(0)
    pieces = [b"", b"0", b"-", b"9" * 30, b"nan", b"1e999", b"\n", b"|", b"'", b"{", b"\xff", b"/"]
    digits = [at for at, byte in enumerate(data) if chr(byte).isdigit()]
    outcomes = set()
    for _ in range(200):
        damaged = bytearray(data)
        for at in sorted(draw.sample(digits, draw.choice([1, 3, 20])), reverse=True):
            damaged[at : at + draw.choice([1, 1, 3, 60])] = draw.choice(pieces)
        (file := tmp_path / path.rpartition("/")[2]).write_bytes(damaged)
        for run in logexport.scan(file):
            outcomes.add(type(run))
            for series in getattr(run, "series", {}).values():
                assert list(series.steps) == sorted(set(series.steps))
    assert logexport.LoadedRun in outcomes


@pytest.mark.parametrize("name", ["job.log", "a.ipynb"])
def test_a_file_larger_than_memory(tmp_path, name):
    plan, filler = Plan(), "iVBORw0KGgo" * 100_000
    with (tmp_path / name).open("w", newline="") as file:
        if name == "job.log":
            file.writelines(f"{filler}\n" for _ in range(300))
            file.write(console(plan, "one")[0])
        else:
            picture = json.dumps({"outputs": [{"data": {"image/png": filler}}]})
            file.writelines(['{"cells": [', *[f"{picture},"] * 300])
            file.write(json.dumps(printing.cell(html=printing.html_table(plan))) + "]}")
    cap = limit("RLIMIT_AS", 300 * 2**20)
    done = command("inspect", tmp_path, "--json", preexec_fn=cap, timeout=60)
    (tmp_path / name).unlink()
    assert json.loads(done.stdout)["runs"][0]["last_step"] == 120


def test_two_jobs_with_one_seed_are_told_apart_by_their_runtimes(tmp_path):
    text = console(Plan(version=4), "one")[0]
    (tmp_path / "a.log").write_text(text, newline="")
    (tmp_path / "b.log").write_text(text.replace("_runtime': ", "_runtime': 1"), newline="")
    (tmp_path / "copy.log").write_text(text, newline="")
    assert [run.name for run in logexport.load(tmp_path)] == ["a", "b"]


def test_a_resumes_speed_counts_only_its_own_steps(tmp_path):
    *records, summary = Plan(batches=8, max_steps=60, logging=3).history()
    summary["train_steps_per_second"] = 40 / summary["train_runtime"]
    text = "".join(printing.line(record, 5) for record in [*records[6:], summary])
    with pytest.raises(logexport.SourceError, match="--logging-steps"):
        load(tmp_path, text)
    assert list(losses(load(tmp_path, text, logging_steps=3)[0])) == list(range(21, 61, 3))


def test_older_ms_swifts_lines_have_their_steps_too(tmp_path):
    lines = (
        f"{{'loss': 1.{step}, 'learning_rate': 1e-05, 'train_speed(iter/s)': 0.5, "
        f"'epoch': {step / 100}, 'global_step': {step}}}\n"
        for step in (55, 60, 80)
    )
    [run] = load(tmp_path, "".join(lines))
    assert list(losses(run)) == [55, 60, 80]


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("streams", ["one", "no bars"])
def test_a_loss_that_llama_factory_logs_before_the_trainer_is_one_record(
    tmp_path, monkeypatch, version, streams
):
    plan = Plan(version=version)
    text = console(plan, streams)[0]
    [alone] = load(tmp_path, text)
    for record in plan.history():
        if "loss" in record:
            own = printing.line(record, version)
            logged = (
                f"[INFO|2025-05-14 20:00:00] callbacks:143 >> {{'loss': {record['loss']:.4f}, "
                f"'learning_rate': 1e-05, 'epoch': {record['epoch']:.2f}, 'throughput': 31.1}}\n"
            )
            text = text.replace(own, logged + own)
    monkeypatch.setattr(limits, "MIB", 97)  # so that blocks end between the two
    [run] = load(tmp_path, text)
    series = dict(run.series)
    assert series.pop("train/throughput").steps == alone.series["train/loss"].steps
    assert series == alone.series


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.parametrize("block", [61, limits.MIB])
def test_the_results_that_a_script_lists_are_final_values(tmp_path, monkeypatch, ending, block):
    plan = Plan(version=4)
    epoch = plan.history()[-1]["epoch"]
    listed = f"""
***** eval metrics *****
  epoch         = {epoch:>10.4f}
  eval_accuracy =      0.449
  eval_runtime  = 0:00:46.26
  perplexity    =     7.1234
***** eval metrics *****
  eval_of_another_job =  0.5
"""
    [alone] = load(tmp_path, text := console(plan, "one")[0])
    monkeypatch.setattr(limits, "MIB", block)
    [run] = load(tmp_path, (text + listed).replace("\n", ending))
    assert run.finals == alone.finals | {"final/eval_accuracy": 0.449, "final/perplexity": 7.1234}


@pytest.mark.parametrize("between", ["", "10:00 - __main__ - Process rank: 0, device: cuda:0\n"])
def test_a_prediction_counts_unless_another_job_made_it(tmp_path, between):
    plan = Plan(version=4)
    text = console(plan, "one")[0]
    text += f"\n***** train metrics *****\n  epoch = {plan.history()[-1]['epoch']}\n{between}"
    [run] = load(tmp_path, f"{text}***** predict metrics *****\n  predict_f1 = 0.96\n")
    assert run.finals.get("final/predict_f1") == (None if between else 0.96)


def printed_arguments(**changes):
    arguments = {
        "_n_gpu": 1,
        "bf16": True,
        "fsdp_config": {"xla": False},
        "hub_token": "hf_" + "FAKE" * 9,
        "learning_rate": 0.5,
        "logging_steps": 10,
        "lr_scheduler_type": "SchedulerType.LINEAR",
        "per_device_train_batch_size": 8,
        "run_name": "1e-4",
    }
    lines = "".join(f"{key}={value},\n" for key, value in (arguments | changes).items())
    model = "ModelArguments(revision=None, model_name_or_path='org/tiny', lora_r=8)"
    return f"INFO - {model}\nINFO - Training/evaluation parameters SFTConfig(\n{lines})\n"


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.parametrize("block", [61, limits.MIB])
def test_printed_arguments_are_params(tmp_path, monkeypatch, ending, block):
    text = printed_arguments() + console(Plan(version=4), "one")[0]
    monkeypatch.setattr(limits, "MIB", block)
    [run] = load(tmp_path, text.replace("\n", ending))
    assert (
        run.params.items()
        >= {
            "bf16": True,
            "fsdp_config.xla": False,
            "hub_token": "<redacted>",
            "learning_rate": 0.5,
            "lr_scheduler_type": "linear",
            "model": "org/tiny",
            "run_name": "1e-4",
        }.items()
    )


@pytest.mark.parametrize(
    "text", ["0x" + "f" * 5000, "[" * 1400 + "]" * 1400, "1e999", "a(1)", ""], ids=len
)
def test_a_printed_argument_that_is_no_plain_literal_is_text(tmp_path, text):
    [run] = load(tmp_path, printed_arguments(odd=text) + console(Plan(version=4), "one")[0])
    assert run.params["odd"] == text


def test_printed_arguments_in_the_other_stream(tmp_path):
    output, errors = console(Plan(version=4), "two")
    (tmp_path / "job.err").write_text(printed_arguments() + errors, newline="")
    assert load(tmp_path, output, "job.out")[0].params["learning_rate"] == 0.5


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([[0.5], [0.25]], [0.5, 0.25]),
        ([[0.5, 0.25]], [0.25]),
        ([[0.5], []], [None, None]),
        ([[1e-9]], [None]),
    ],
    ids=["each launch", "after a crash", "a search", "contradicted"],
)
def test_whose_the_printed_arguments_are(tmp_path, rates, expected):
    text = "".join(
        "".join(printed_arguments(learning_rate=rate) for rate in printed)
        + console(Plan(version=4, seed=seed), "one")[0]
        for seed, printed in enumerate(rates)
    )
    assert [run.params.get("learning_rate") for run in load(tmp_path, text)] == expected


def test_a_finished_run_is_dated_by_its_announced_start(tmp_path):
    plan = Plan(version=4)
    start = "[INFO|trainer.py:2078] 2024-05-30 03:43:52,021 >> ***** Running training *****\n"
    [run] = load(tmp_path, start + console(plan, "one")[0])
    began = datetime(2024, 5, 30, 3, 43, 52).timestamp()
    assert run.modified == pytest.approx(began + plan.history()[-1]["train_runtime"], abs=1)


def test_a_date_with_a_comma_makes_no_table(tmp_path):
    with pytest.raises(logexport.SourceError, match="not a training log"):
        load(tmp_path, "2025-03-15 10:30:58,316 [INFO] loading data\n")


def test_a_printed_command_gives_the_scripts_flags_and_not_the_launchers(tmp_path):
    command = (
        "[INFO] [runner.py:571:main] cmd = python -m launch --master_addr=10.0.0.7 train.py "
        "--model_name_or_path org/tiny --output_dir out --bf16 --learning_rate 2e-4 "
        "--targets q v --seed=3 --hub_token abcdef123456\n"
    )
    [run] = load(tmp_path, command + console(Plan(version=4), "one")[0])
    expected = {"model": "org/tiny", "bf16": True, "learning_rate": 2e-4, "seed": 3}
    expected |= {"hub_token": "<redacted>", "master_addr": None, "targets": None}
    assert {key: run.params.get(key) for key in expected} == expected


def test_a_mixture_of_one_dataset_is_that_dataset(tmp_path):
    text = "DataArguments(dataset_mixer={'org/rows': 1.0}, a=1)\n" + printed_arguments()
    [run] = load(tmp_path, text + console(Plan(version=4), "one")[0])
    assert run.params["dataset"] == "org/rows"


def test_the_last_bar_tells_whether_the_first_line_is_of_step_1(tmp_path):
    line = "{{'loss': 1.{}, 'learning_rate': 1e-05, 'epoch': 0.0}}\n"
    text = printing.bar(130, 1500) + "\n" + "".join(map(line.format, range(5)))
    assert list(losses(load(tmp_path, text, logging_steps=25)[0])) == [25, 50, 75, 100, 125]
