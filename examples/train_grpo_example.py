"""Makes `examples/grpo`: three small real GRPO trainings that differ in their learning rate.

A two-layer GPT-2 learns to answer a digit with the same digit, and then to stop. It needs torch and
trl, and takes a few minutes on a CPU. Run it from `examples/`.
"""

import shutil
from pathlib import Path

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

DIGITS = "01234"
WORDS = ["<pad>", "<eos>", "=", *DIGITS]


def make_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>")


def correct(prompts, completions, **_):
    return [
        float(c.split()[:1] == p.split()[:1]) for p, c in zip(prompts, completions, strict=True)
    ]


def brief(completions, **_):
    return [0.5 * (len(completion.split()) == 1) for completion in completions]


def train(name, learning_rate):
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16, "vocab_size": len(WORDS)}
    config = GPT2Config(**sizes, pad_token_id=0, bos_token_id=1, eos_token_id=1)
    GPT2LMHeadModel(config).save_pretrained("untrained")
    arguments = GRPOConfig(
        output_dir=f"grpo/{name}",
        learning_rate=learning_rate,
        max_steps=200,
        warmup_steps=10,
        per_device_train_batch_size=64,
        num_generations=8,
        max_completion_length=8,
        beta=0.04,
        logging_steps=2,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = GRPOTrainer(
        model="untrained",
        reward_funcs=[correct, brief],
        args=arguments,
        train_dataset=Dataset.from_dict({"prompt": [f"{digit} =" for digit in DIGITS * 400]}),
        processing_class=make_tokenizer(),
    )
    trainer.train()
    trainer.save_state()
    shutil.rmtree("untrained")


if __name__ == "__main__":
    shutil.rmtree("grpo", ignore_errors=True)
    for rate in ("2e-4", "6e-4", "2e-3"):
        train(f"lr-{rate}", float(rate))
    for path in Path("grpo").glob("*/*"):
        if path.name != "trainer_state.json":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
