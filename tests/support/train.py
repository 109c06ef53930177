"""A real, tiny training. Needs torch and transformers.

python train.py '{"output_dir": "out"}' [--die-at STEP] [--pause SECONDS] [--resume] [--then WHAT]
"""

import argparse
import json
import os
import time

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

DEFAULTS = {
    "max_steps": 12,
    "logging_steps": 2,
    "learning_rate": 2e-3,
    "seed": 1,
    "eval_strategy": "steps",
    "eval_steps": 4,
    "save_steps": 4,
    "save_total_limit": 2,
    "load_best_model_at_end": True,
    "report_to": [],
    "use_cpu": True,
    "disable_tqdm": True,
}


class Pace(TrainerCallback):
    def __init__(self, pause, die_at):
        self.pause, self.die_at = pause, die_at

    def on_step_begin(self, args, state, control, **_):
        time.sleep(self.pause)
        if state.global_step == self.die_at:
            time.sleep(3)  # the trackers' own threads send what they have
            os._exit(9)


def examples(count):
    tokens = torch.randint(50, (count, 8))
    return [{"input_ids": row, "labels": int(row[0] > 24)} for row in tokens]


def metrics(prediction):
    return {"pass@1": float((prediction.predictions.argmax(1) == prediction.label_ids).mean())}


def make_trainer(pause=0.0, die_at=None, **arguments):
    arguments = TrainingArguments(**DEFAULTS | arguments)
    set_seed(arguments.seed)
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16}
    config = BertConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=1, name_or_path="org/tiny"
    )
    return Trainer(
        BertForSequenceClassification(config),
        arguments,
        train_dataset=examples(64),
        eval_dataset=examples(16),
        compute_metrics=metrics,
        callbacks=[Pace(pause, die_at)],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("arguments", type=json.loads)
    parser.add_argument("--die-at", type=int)
    parser.add_argument("--pause", type=float, default=0)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--then", choices=["evaluate", "train"])
    given = parser.parse_args()
    trainer = make_trainer(given.pause, given.die_at, **given.arguments)
    trainer.train(resume_from_checkpoint=given.resume or None)
    trainer.save_model()
    trainer.save_state()
    if given.then == "evaluate":
        trainer.evaluate(examples(16), metric_key_prefix="test")
        trainer.save_state()
    if given.then == "train":
        again = {"output_dir": given.arguments["output_dir"] + "-again", "learning_rate": 5e-3}
        trainer = make_trainer(**given.arguments | again)
        trainer.train()
        trainer.save_model()
        trainer.save_state()
