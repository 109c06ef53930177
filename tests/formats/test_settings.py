"""Hyper-parameters arrive, and credentials do not."""

import collections
import enum
import json
import os
import pathlib
import pickle
import shutil
import types
import zipfile

import pytest

import logexport
from logexport.formats.pickles import read_arguments
from logexport.testing.logs import save_state, training
from support.commands import DATA, limit
from support.commands import logexport as command

SECRETS = {
    "model_init_kwargs": {"deep": [{"token": "LEAK0-nested"}]},
    "repr": "Args(eos_token='</s>', hub_token='LEAK1 quoted', lr=0.1)",
    "command": "train.py --wandb_api_key LEAK2 --lr 0.1",
    "argv": ["train.py", "--password", "LEAK3"],
    "dataset": "https://user:LEAK4@example.invalid/data?X-Amz-Signature=LEAK5&key=LEAK6&page=2",
    "swanlab_webhook_url": "https://example.invalid/LEAK7",
    "headers": {"Authorization": "Bearer LEAK8aaaa"},
    "comment": "the one above, LEAK0-nested, and hf_LEAK9aaaaaaaaaa",
    "env": json.dumps({"AWS_SECRET_ACCESS_KEY": "LEAK10", "apiKey": "LEAK11"}),
    "hf_LEAK12aaaaaaaaa": 1,
    "spaced": 'x --hub_token \\\n LEAKa --password\tLEAKb; api_key:  LEAKc "secret":\n "LEAKd"',
    "script": "os.environ['WANDB_API_KEY'] = 'LEAKe'; wandb login LEAKf; curl -u me:LEAKg",
    "pairs": [{"name": "WANDB_API_KEY", "value": "LEAKh"}, ["Authorization", "Basic LEAKi"]],
    "tokens": {"hf": "LEAKj"},
    "proxy": "me:LEAKk@proxy:8080",
    "notify": "https://a.invalid/bot123:LEAKl/send https://b.invalid/webhookb2/1/LEAKm/2",
    "vision_model_token": "LEAKn",
    "trigger_token": "person",
}
HARMLESS = {
    "eos_token": "</s>",
    "pad_token": "PAD",
    "_name_or_path": "/models/hf_llama2chat7b",
    "data": "person_reid",
    "B-PASSWORD": 1,
    "image": "trainer:v2@sha256:0a1b",
    "bos_token_id": 1,
    "max_new_tokens": 64,
    "use_auth_token": True,
    "prompt_key": "question",
    "tokenizer_name": "org/hf_tokenizer",
    "additional_special_tokens": "tool",
    "note": "task-specific-fine-tuning-of-models: lr=0.1, see https://example.invalid:8080/a@b",
}


def test_params_arrive_and_no_credential_does(tracker, tmp_path):
    out = shutil.copytree(DATA / "live/out", tmp_path / "out")
    (out / "args.json").write_text(json.dumps(SECRETS | HARMLESS))
    (out / "adapter_config.json").write_text('{"r": 8}')
    done = command(
        *tracker.arguments(out), "--json", "--param=api_key=LEAK13", "--tag=token=LEAK14"
    )
    shown = command("inspect", out, "--json")
    [run] = tracker.runs()
    expected = HARMLESS | {"learning_rate": 0.02, "hidden_size": 16, "peft_config.r": 8}
    assert {key: run.params[key] for key in expected} == {k: str(v) for k, v in expected.items()}
    assert run.params["repr"] == "Args(eos_token='</s>', hub_token=<redacted>, lr=0.1)"
    everything = tracker.stored_bytes() + (done.stdout + done.stderr + shown.stdout).encode()
    assert b"FAKEFAKE" not in everything
    assert b"LEAK" not in everything


def test_ordinary_names_are_not_taken_for_credentials(tmp_path):
    for name in ("hf_llama2chat7b", "max_token=512"):
        save_state(tmp_path / name, [{"step": 1, "eval_pass:1": len(name)}])
    named = [(run.name, *run.series) for run in logexport.load(tmp_path)]
    assert named == [("hf_llama2chat7b", "eval/pass:1"), ("max_token=512", "eval/pass:1")]


def test_a_password_in_a_uri_is_not_printed():
    uri = "http://me:LEAK@127.0.0.1:9"
    done = command(
        "mlflow",
        DATA / "live/out",
        f"{uri}/state.json?token=LEAK",
        f"--tracking-uri={uri}",
        env={"LOGEXPORT_TIMEOUT": "1"},
    )
    assert done.stderr.count("127.0.0.1:9") >= 2
    assert "LEAK" not in done.stdout + done.stderr


@pytest.mark.parametrize("folder", ["live/out", "v4/out/checkpoint-6"])
def test_training_args_of_transformers_5_and_4(folder):
    [run] = logexport.load(DATA / folder)
    assert (run.params["lr_scheduler_type"], run.params["hub_token"]) == ("linear", "<redacted>")
    assert run.params["accelerator_config.even_batches"] is True


class Schedule(enum.Enum):
    COSINE = "cosine"


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_what_a_pickle_holds(protocol):
    plain = {"a": [1, 2**70, -0.5, None, True], "b": {"c": "é"}}
    arguments = types.SimpleNamespace(
        **plain, _private=1, schedule=Schedule.COSINE, pair=(1, 2), modules={"q"}
    )
    arguments.path, arguments.ordered = pathlib.PurePosixPath("/a/b"), collections.OrderedDict(x=1)
    assert read_arguments(pickle.dumps(arguments, protocol)) == plain | {
        "schedule": "cosine",
        "pair": [1, 2],
        "modules": ["q"],
        "path": "/a/b",
        "ordered": {"x": 1},
    }


def save_arguments(folder, data):
    with zipfile.ZipFile(folder / "training_args.bin", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("training_args/data.pkl", data)


def test_a_pickle_runs_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.system, (f"touch {tmp_path}/ran",)

    save_arguments(save_state(tmp_path, training(6)), pickle.dumps({"trap": Trap(), "seed": 7}, 2))
    assert logexport.load(tmp_path)[0].params["seed"] == 7
    assert not (tmp_path / "ran").exists()


def doubling(levels):
    value = [1]
    for _ in range(levels):
        value = [value, value]
    return pickle.dumps({"a": value}, 2)


BOMBS = {
    "16 MiB": b"N" * (17 << 20),
    "more values": doubling(28),
    "than the limit": b"\x80\x02" + b"(" * (15 << 20),
    "32 levels": b"\x80\x02}U\x01aN" + b"\x85" * 200_000 + b"s.",
    "holds no": b"\x80\x04X\0\0\x80\0" + b"x" * (8 << 20) + b"q\0" + b"h\0h\0\x93" * 9999 + b".",
    "values than": pickle.dumps(
        [types.SimpleNamespace(**{f"_{n}": 0 for n in range(50_000)})] * 50_000
    ),
    "damaged": b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"),
    "no training arguments": b"\x80\x02Nr\xff\xff\xff\x7f.",
}


@pytest.mark.parametrize("cause", BOMBS)
def test_a_side_file_past_a_limit_costs_a_note(tmp_path, cause):
    save_arguments(save_state(tmp_path, training(6)), BOMBS[cause])
    done = command("inspect", tmp_path, "--json", preexec_fn=limit("RLIMIT_AS", 2**30), timeout=30)
    [run] = json.loads(done.stdout)["runs"]
    assert run["points"] == 7
    assert cause in run["notes"][0]


@pytest.mark.parametrize(("count", "cause"), [(10**6, "more values"), (10**7, "16 MiB")])
def test_a_json_side_file_past_a_limit_costs_a_note(tmp_path, count, cause):
    (save_state(tmp_path, training(6)) / "config.json").write_text(json.dumps({"a": [0] * count}))
    assert cause in logexport.load(tmp_path)[0].notes[0]


USED = "The following hyperparameters were used during training:"
HUGE = "0x" + "f" * 5000
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(8))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("training_args.yaml", f"a: {v}") for v in ("!!bool foo", "!!timestamp x", f"[{HUGE}]")),
        ("training_args.yaml", f"a0: &a0 [{'x' * 900_000}]\n{ALIASES}"),
        *(
            ("README.md", f"---\n- generated_from_trainer\n---\n{USED}\n- seed: {value}\n")
            for value in ("9" * 5000, f"[{HUGE}]")
        ),
    ],
    ids=range(6),
)
def test_no_odd_side_file_or_card_costs_the_run(tmp_path, name, text):
    (save_state(tmp_path / "out", training(4)) / name).write_text(text)
    done = command("inspect", tmp_path, "--json", preexec_fn=limit("RLIMIT_AS", 2**29), timeout=60)
    assert [run["last_step"] for run in json.loads(done.stdout)["runs"]] == [4]
