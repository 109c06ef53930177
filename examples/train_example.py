"""Makes `examples/outputs`: three small real trainings that differ in their learning rate.

A two-layer BERT learns whether the first of twelve tokens comes up again. It needs torch,
transformers and accelerate, and takes about a minute on a CPU. Run it from `examples/`.
"""

import shutil
from pathlib import Path

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


def make_dataset(size, seed):
    tokens = torch.randint(1, 17, (size, 12), generator=torch.Generator().manual_seed(seed))
    labels = (tokens[:, 1:] == tokens[:, :1]).any(dim=1).long()
    return [{"input_ids": ids, "labels": label} for ids, label in zip(tokens, labels, strict=True)]


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


def train(name, learning_rate):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=17,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=64,
        max_position_embeddings=12,
    )
    arguments = TrainingArguments(
        output_dir=f"outputs/{name}",
        learning_rate=learning_rate,
        max_steps=1200,
        warmup_steps=60,
        per_device_train_batch_size=64,
        per_device_eval_batch_size=256,
        logging_steps=20,
        eval_strategy="steps",
        eval_steps=100,
        save_steps=600,
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(
        model=BertForSequenceClassification(config),
        args=arguments,
        train_dataset=make_dataset(20_000, seed=1),
        eval_dataset=make_dataset(1_000, seed=2),
        compute_metrics=accuracy,
    )
    trainer.save_metrics("train", trainer.train().metrics)
    trainer.save_state()
    trainer.save_model()


if __name__ == "__main__":
    shutil.rmtree("outputs", ignore_errors=True)
    for rate in ("5e-4", "1e-3", "3e-3"):
        train(f"lr-{rate}", float(rate))
    for weights in ("*.safetensors", "*.pt", "*.pth", "train_results.json"):
        for path in Path("outputs").rglob(weights):
            path.unlink()
