"""Small printed traces, each of which shows one thing that happens to real ones."""

import pytest

import logexport
from support.commands import DATA
from support.commands import logexport as command

CASES = DATA / "printed"
TENS = list(range(10, 121, 10))
WHOLE = {"train/loss": TENS, "eval/loss": [40, 80, 120]}
SETFIT = {"train/embedding_loss": TENS, "eval/embedding_loss": [40, 80, 120]}
ONE_TRAINING = [
    *("two-nodes-buffered", "srun-labels-in-chunks", "streaming-epochs", "printed-history"),
    *("cloudwatch-csv", "two-nodes-interleaved", "log-inside-json"),
]


def steps_of(run, names):
    return {name: list(run.series[name].steps) for name in names}


@pytest.mark.parametrize(
    "file",
    [file for case in ONE_TRAINING for file in sorted((CASES / case).iterdir())],
    ids=lambda file: f"{file.parent.name}/{file.name}",
)
def test_a_search_finds_one_whole_run(file, tmp_path):
    (tmp_path / file.name).write_bytes(file.read_bytes())
    [run] = logexport.load(tmp_path)
    assert (steps_of(run, WHOLE), run.training) == (WHOLE, "finished")
    assert run.steps != "estimated"


@pytest.mark.parametrize(
    ("case", "options", "kind", "expected"),
    [
        ("eval-after-late-bar", {}, "derived", {"eval/loss": [640, 1280, 1920, 2560]}),
        ("baseline-evaluation", {}, "derived", {"eval/loss": [0]}),
        ("setfit-lines", {}, "derived", SETFIT),
        ("setfit-lines", {"eval_steps": 40}, "derived", SETFIT),
        ("resume-wrong-epoch", {}, "derived", {"train/loss": TENS[6:], "eval/loss": [80, 120]}),
        ("default-interval", {}, "estimated", {"train/loss": [500, 1000, 1500, 2000, 2500]}),
        ("one-step-epochs", {"logging_steps": 1}, "derived", {"train/loss": [*range(1, 16)]}),
        ("wandb-log-killed", {}, "derived", {"train/loss": [*range(25, 501, 25)]}),
        ("sagemaker-bars-after-lines", {}, "estimated", {"eval/loss": [9]}),
        ("widget-bar-one-evaluation", {}, "estimated", {"eval/loss": [6]}),
        ("estimated-despite-bars", {}, "derived", {"eval/loss": [500, 1000, 1500]}),
        ("widget-eval-bar", {}, "derived", {"eval/loss": [*range(167, 2012, 167)]}),
    ],
)
def test_steps(case, options, kind, expected):
    [run] = logexport.load(CASES / case, **options)
    assert (steps_of(run, expected), run.steps) == (expected, kind)


@pytest.mark.parametrize("options", [{}, {"logging_steps": 1}])
def test_a_log_that_has_lost_lines_is_refused(options):
    with pytest.raises(logexport.SourceError, match="lines are missing" if options else "steps"):
        logexport.load(CASES / "wandb-log-drops-lines/output.log", **options)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("widget-eval-bar", [{"max_steps": 2012, "learning_rate": 2e-5}]),
        ("wandb-log-killed", [{"model": "acme/tiny", "learning_rate": 2e-4}]),
        ("constants", [{"learning_rate": 3e-4, "per_device_train_batch_size": 4}]),
        ("constants", [{"model": "acme/tiny", "dataset": "acme/rows"}]),
        ("dataset-into-dict", [{"dataset": "acme/speech"}]),
        ("stale-dataset", [{"dataset": None}]),
        ("two-calls-one-cell", [{"learning_rate": 3e-4}, {"learning_rate": 1e-4}]),
        ("announced-batch", [{"per_device_train_batch_size": 8, "gradient_accumulation_steps": 3}]),
        ("streaming-epochs", [{"num_train_epochs": None}]),
    ],
)
def test_arguments(case, expected):
    runs = logexport.load(CASES / case)
    assert [{key: run.params.get(key) for key in expected[0]} for run in runs] == expected


def test_results_that_are_listed_after_a_prefix():
    [run] = logexport.load(CASES / "mpi-eval-metrics")
    assert (run.finals["final/exact_match"], run.finals["final/f1"]) == (61.5, 72.25)


@pytest.mark.parametrize(
    ("case", "name", "warning"),
    [
        ("copy-names-run", "tune", ""),
        ("note-from-copy", "train", ""),
        ("note-on-other-run", "jobs", "a part of {0}/jobs.ipynb: cell 2: the steps"),
        ("card-warnings", "a", "{0}/b/README.md, {0}/c/README.md"),
        ("stepless-jsonl", "good", "{0}/tuning_logs.jsonl: no record has a step"),
    ],
)
def test_what_is_said_is_said_of_its_own_file(case, name, warning):
    [run] = logexport.load(CASES / case)
    assert (run.name, run.notes) == (name, [])
    said = command("inspect", CASES / case).stderr.splitlines()
    assert len(said) == bool(warning)
    assert warning.format(CASES / case) in "".join(said)


def test_bars_with_a_models_settings_are_not_called_json():
    with pytest.raises(logexport.SourceError, match="progress bars, but none of the Trainer's"):
        logexport.load(CASES / "stderr-called-json/job-1.err")
