"""Redaction removes credentials, and nothing else."""

import json

import pytest

from logexport.normalize.params import scrub
from logexport.redact import REDACTED, printable, redact
from logexport.testing.logs import save_state, training
from support.commands import DATA
from support.commands import logexport as command

SECRETS = json.loads((DATA / "cases/secrets.json").read_text())
MUST_STAY = SECRETS["must_stay"]


@pytest.fixture
def sweep(tmp_path):
    for seed, name in enumerate(MUST_STAY["run_names"]):
        records = [*training(2, seed), {"step": 2, **MUST_STAY["metrics"]}]
        folder = save_state(tmp_path / "sweep" / name, records)
        (folder / "args.json").write_text(json.dumps(SECRETS["must_go"] | MUST_STAY["params"]))
        (folder / "all_results.json").write_text(json.dumps(MUST_STAY["all_results"]))
    return tmp_path / "sweep"


def test_no_credential_reaches_a_tracker(tracker, sweep):
    done = command(*tracker.arguments(sweep), "--json")
    assert done.returncode == 0
    assert b"FAKEFAKE" not in tracker.stored_bytes() + done.stdout.encode()
    assert sorted(run.name for run in tracker.runs()) == MUST_STAY["run_names"]


def test_names_numbers_and_plain_settings_stay(sweep):
    runs = json.loads(command("inspect", sweep, "--json").stdout)["runs"]
    assert [run["source"] for run in runs] == [str(sweep / n) for n in MUST_STAY["run_names"]]
    expected = MUST_STAY["params"] | {"classes": '["pass", "fail"]'}
    assert {key: runs[0]["params"][key] for key in expected} == expected
    assert {"eval/bbox:mAP@0.5", "eval/pass:strict"} < {m["name"] for m in runs[0]["metrics"]}
    assert runs[0]["finals"] == {
        "final/eval_PASSWORD/f1": 0.9,
        "final/eval_SIGNATURE_number": 1500,
        "final/eval_pass/1": 0.3,
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"db_pass": "leak"},
        {"token": "leak"},
        {"credentials": {"user": {"phrase": "leak"}}},
        {"cmd": "run --token leak"},
        {"cmd": "a=1,password=x;y&leak,b=2"},
        {"url": "https://u:123#leak@example.invalid/x"},
        {"url": "postgresql://u:5432/leak@db/x"},
        {"url": "me:leak@10.0.0.1"},
        {"AWS_ACCESS_KEY_ID": "AKIAAAAAAAAAAAAAAAAA"},
        {"slack_token": "9f3aleak77c1"},
    ],
)
def test_a_credential_goes(settings):
    assert "<redacted>" in repr(scrub(settings))
    assert "leak" not in repr(scrub(settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"output_dir": "out/token=first/sig=0.5_lr=1e-4"},
        {"labels": ["password", "email"]},
        {"label2id": {"PASSWORD": 1500}},
        {"additional_special_tokens": ["<|im_start|>", "X9aB3"]},
        {"token_path": "/data/Tok3nFile"},
        {"signature": "question -> answer"},
        {"prompt": "Basic instructions for the bearer of news"},
        {"output_dir": "runs/webhook/lr-1"},
        {"run_name": "sk-learn-baseline-lr-1e-4-seed-42"},
    ],
)
def test_an_ordinary_setting_stays(settings):
    assert scrub(settings) == settings


@pytest.mark.parametrize(
    "text", ["wandb sync 'runs/token=abc/x'", "sqlite:///password=1/mlflow.db", "hf://a/b@v1.2/c"]
)
def test_a_printed_path_stays_usable(text):
    assert printable(text) == text


@pytest.mark.parametrize(
    "piece", ["a", "://", "token='", "eyJ", "-", "token=a,", "a:b@a.", "://a?b=c", "token=)"]
)
def test_long_awkward_text_is_redacted_without_blowing_up(piece):
    text = piece * 10**5 + "="
    assert len(redact(text)) < 3 * len(text)


@pytest.mark.parametrize("field", ["rlkey", "resourcekey", "e", "sk", "share"])
def test_a_share_links_key_is_left_out(field):
    link = "https://files.example.org/fi/data.json?{}={}&dl=1&revision=0a1b2c3d4e5f"
    settings = {"dataset": link.format(field, "x7kq2m9zp4w8")}
    assert scrub(settings) == {"dataset": link.format(field, REDACTED)}
