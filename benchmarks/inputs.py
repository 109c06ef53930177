"""Seeded logs that look like a GRPO training's."""

import csv
import json
import math
import random
from functools import cache
from pathlib import Path
from typing import NamedTuple

# The metrics of a TRL GRPO record, by the kind of number that each holds.
FULL = ["epoch", "grad_norm", "kl", "learning_rate", "reward", "reward_std", "rewards/accuracy/std"]
FULL += ["rewards/accuracy/mean", "completions/mean_length", "completions/mean_terminated_length"]
SHORT = ["loss", "completions/clipped_ratio", "frac_reward_zero_std"]
WHOLE = ["num_tokens", "completions/max_length", "completions/min_length"]
WHOLE += ["completions/max_terminated_length"]
ZERO = [
    f"clip_ratio/{part}" for part in ("high_max", "high_mean", "low_mean", "low_min", "region_mean")
]
SUFFIXES = {"jsonl": "jsonl", "csv": "csv", "console": "log", "notebook": "ipynb"}
LAUNCH = 1_700_000_000
EVERY_STEP = ("epoch", "grad_norm", "learning_rate", "loss", "step")


class Input(NamedTuple):
    source: Path
    last_states: list[Path]  # what the peer is handed


def records(steps, shape, seed):
    draw = random.Random(seed)
    extra = [f"layers/{n}/norm" for n in range(1978)] if shape == "wide" else []
    for step in range(1, steps + 1):
        record = {key: draw.random() for key in FULL + extra} | dict.fromkeys(ZERO, 0.0)
        record |= {key: round(draw.random(), 4) for key in SHORT}
        record |= {key: float(draw.randrange(4096)) for key in WHOLE} | {"step": step}
        if shape == "interleaved":  # as when generations are reused, or tasks alternate
            optional = [key for key in record if key not in EVERY_STEP][step % 3 :: 3]
            record = {key: record[key] for key in (*EVERY_STEP, *optional)}
        elif shape == "sparse":  # each key comes and goes at random
            record = {k: v for k, v in record.items() if k == "step" or draw.random() < 0.5}
        elif shape == "nan" and step % 7 == 0:
            record |= {"grad_norm": math.nan, "kl": math.inf, "reward": None}
        yield dict(sorted(record.items()))
        if shape == "eval" and step % 10 == 0:
            evaluated = {
                f"eval_{key}": draw.random() for key in ("loss", "runtime", "reward", "kl")
            }
            yield {"epoch": record["epoch"], **evaluated, "step": step}


def console_lines(history):
    """As tqdm writes a line through its bar. An epoch is a thousand steps."""
    for record in history:
        step, total = record.pop("step"), len(history)
        bar = f"\r{100 * step // total:3}%|{'#' * 10}| {step}/{total} [00:01<00:02,  9.10it/s]"
        del record["epoch"]
        shown = {"loss": record["loss"], **record, "epoch": round(step / 1000, 2)}
        yield f"{bar}\r{' ' * 60}\r{shown}\n{bar}"


def notebook(history):
    """A table with five of Unsloth's columns."""
    keys, total = ["loss", "reward", "reward_std", "kl", "completions/mean_length"], len(history)
    titles = ["Step", "Training Loss", *(key.replace("/", " / ") for key in keys[1:])]
    lines = [
        f"<progress value='{total}' max='{total}'></progress>[{total}/{total} 01:00, Epoch 1/1]"
    ]
    lines += ["<table><tr>", *(f"<th>{title}</th>" for title in titles), "</tr>"]
    for record in history:
        cells = [record["step"], *(f"{record[key]:.6f}" for key in keys)]
        lines += ["    <tr>", *(f"      <td>{cell}</td>" for cell in cells), "    </tr>"]
    output = {"data": {"text/html": [f"{line}\n" for line in [*lines, "</table>"]]}}
    return {"cells": [{"cell_type": "code", "source": [], "outputs": [output]}], "nbformat": 4}


def save(path, history, shape="plain"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="\r\n" if shape == "crlf" else "") as file:
        if shape == "jsonl":
            file.writelines(json.dumps(record) + "\n" for record in history)
        elif shape == "console":
            file.writelines(console_lines(list(history)))
        elif shape == "notebook":
            json.dump(notebook(list(history)), file, indent=1)
        elif shape == "csv":
            writer = csv.DictWriter(file, sorted([*FULL, *SHORT, *WHOLE, *ZERO, "step"]))
            writer.writeheader()
            writer.writerows(history)
        else:
            history = list(history)
            state = {"global_step": history[-1]["step"], "log_history": history, "max_steps": 500}
            json.dump(state, file, indent=None if shape == "one-line" else 2)
    return path


def save_events(path, history, steps):
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import text

    path.parent.mkdir(parents=True, exist_ok=True)
    writer = RecordWriter(str(path))
    arguments = text("args", json.dumps({"logging_steps": 1, "max_steps": steps}))
    for opening in ({"file_version": "brain.Event:2"}, {"summary": arguments}):
        writer.write(Event(wall_time=LAUNCH, **opening).SerializeToString())
    for record in history:
        step = record["step"]
        for key in [*(key for key in record if key not in ("step", "epoch")), "epoch"]:
            event = Event(wall_time=LAUNCH + step, step=step)
            event.summary.value.add(tag=f"train/{key}", simple_value=record[key])
            writer.write(event.SerializeToString())
    writer.close()


@cache
def one_log(root, steps, shape="plain"):
    suffix = SUFFIXES.get(shape, "json")
    path = root / f"{shape}-{steps}.{suffix}"
    if not path.exists():
        save(path, records(steps, shape, f"{shape}{steps}"), shape)
    return Input(path, [path])


@cache
def output_folders(root, runs, steps=500):
    """Each run has three checkpoints."""
    top = root / f"folder-{runs}-{steps}"
    states = [top / f"run{n:04}/checkpoint-{steps}/trainer_state.json" for n in range(runs)]
    for state in (state for state in states if not state.exists()):
        history = list(records(steps, "plain", f"{top.name}{state.parents[1].name}"))
        for step in (steps // 3, 2 * steps // 3, steps):
            save(state.parents[1] / f"checkpoint-{step}" / state.name, history[:step])
    return Input(top, states)


@cache
def folders_with_events(root, runs, steps=500):
    """Each run has its event file beside its three checkpoints."""
    top = root / f"with-events-{runs}-{steps}"
    name = f"runs/Jan01_00-00-00_host/events.out.tfevents.{LAUNCH}.host"
    files = [top / f"run{n:04}/{name}.{n}.0" for n in range(runs)]
    for file in (file for file in files if not file.exists()):
        history = list(records(steps, "plain", f"{top.name}{file.name}"))
        for step in (steps // 3, 2 * steps // 3, steps):
            save(file.parents[2] / f"checkpoint-{step}/trainer_state.json", history[:step])
        save_events(file, history, steps)
    return Input(top, files)


@cache
def haystack(root, files):
    """Three runs among a dataset's files of about 2 kB, a thousand to a folder."""
    top, draw = root / f"haystack-{files}", random.Random(files)
    words = [
        "the",
        "of",
        "a",
        "model",
        "step",
        "answer",
        "question",
        "therefore",
        "result",
        "value",
        "is",
        "we",
        "so",
        "then",
    ]
    for number in range(files) if not top.exists() else ():
        (folder := top / f"data/{number // 1000}").mkdir(parents=True, exist_ok=True)
        text = " ".join(draw.choices(words, k=draw.randrange(100, 600)))
        (folder / f"{number}.json").write_text(json.dumps({"id": number, "text": text}))
    for seed in range(3):
        save(top / f"run{seed}/trainer_state.json", records(500, "plain", seed))
    return Input(top, [top])


@cache
def event_file(root, steps):
    """As the Trainer's callback writes it: an event for each value."""
    path = root / f"events-of-{steps}/events.out.tfevents.{LAUNCH}.host.1.0"
    if not path.exists():
        save_events(path, records(steps, "plain", f"events-{steps}"), steps)
    return Input(path, [path])


@cache
def sweep(root, runs, steps, begin_alike):
    """Output folders that are all called `out`. The runs of fewer steps begin those of more."""
    top = root / f"sweep-{runs}-{steps}-{begin_alike}"
    states = [top / f"run{n:04}/out/trainer_state.json" for n in range(runs)]
    for number, state in enumerate(states):
        if not state.exists():
            history = list(records(steps, "plain", number))
            save(state, [*records(1, "plain", "all"), *history[1:]] if begin_alike else history)
    return Input(top, states)


def wandb_file(root, steps):
    """As wandb writes it: each row's values in any order, and a summary of them before it."""
    from logexport.wandb_framing import frame
    from support.run_folders import wandb_records

    def messages():
        draw = random.Random(steps)
        for message in wandb_records(records(steps, "plain", f"wandb-{steps}"), LAUNCH):
            if items := list(message.history.item):
                draw.shuffle(items)
                summary = type(message)(summary={"update": []})
                for item in items:
                    summary.summary.update.add(
                        nested_key=item.nested_key, value_json=item.value_json
                    )
                yield summary.SerializeToString()
                message = type(message)(history={"item": items})
            yield message.SerializeToString()

    path = root / f"wandb-of-{steps}/run-abcd1234.wandb"
    if not path.exists():
        path.parent.mkdir(parents=True)
        path.write_bytes(b"".join(frame(messages())))
    return Input(path, [path])


@cache
def mlruns(root, runs, steps=500):
    """Each run has about as many params as the callback logs."""
    from support.run_folders import save_mlflow_run

    store, params = root / f"mlruns-of-{runs}-{steps}", {f"setting_{n}": n / 7 for n in range(145)}
    for number in range(runs):
        history = list(records(steps, "plain", f"mlruns-{number}"))
        folder = store / f"1/{number:032x}"
        save_mlflow_run(folder, history, LAUNCH + 9999 * number, f"out{number}", params)
        (folder / "artifacts").mkdir()
    experiment = (
        "artifact_location: artifacts\nexperiment_id: '1'\nlifecycle_stage: active\nname: x\n"
    )
    (store / "1/meta.yaml").write_text(experiment)
    return Input(store, [store])
