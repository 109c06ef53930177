"""What the trainers call their files and folders."""

import re

from logexport.tfrecord import OWN_FILES

STATE = "trainer_state.json"
LINE_LOGS = ("trainer_log.jsonl", "logging.jsonl")
CARD = "README.md"
RUNNING_LOG = "running_log.txt"  # LLaMA-Factory's console log
WANDB_OUTPUT, WANDB_CONFIG = "files/output.log", "files/config.yaml"  # in a run's folder
MLFLOW_META = "meta.yaml"
MLFLOW_PARTS = ("metrics", "params", "tags")  # the folders of a run

MODEL = "config.json"
ADAPTER = "adapter_config.json"
ARGUMENTS = "training_args.bin"
RESULTS = "all_results.json"
# What LLaMA-Factory and ms-swift were launched with, before the Trainer filled in the rest.
LAUNCH_FILES = ("training_args.yaml", "args.json")
STATED = "stated arguments"  # no file: the few that a card, a notebook or a console log shows
ARGUMENT_FILES = (STATED, *LAUNCH_FILES, ARGUMENTS)  # a later one wins
FULL_ARGUMENT_FILES = ("args.json", ARGUMENTS)
SIDE_FILES = (MODEL, ADAPTER, *LAUNCH_FILES, ARGUMENTS, RESULTS)
# These are only noticed, never opened.
WEIGHTS = frozenset(
    {"adapter_model.safetensors", "adapter_model.bin", "model.safetensors", "pytorch_model.bin"}
    | {"model.safetensors.index.json", "pytorch_model.bin.index.json"}
)
# Jupyter keeps stale copies such as `trainer_state-checkpoint.json` in the second.
SKIPPED_FOLDERS = frozenset(
    {".git", ".ipynb_checkpoints", "__MACOSX", "__pycache__", ".cache", ".tox", ".nox"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache", "site-packages", "node_modules", ".trash"}
)
ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
_KNOWN_NAMES = WEIGHTS | ENVIRONMENT_MARKS | {*SIDE_FILES, MLFLOW_META}

# A search does not even open these.
_OTHER_ENDINGS = frozenset(
    "safetensors bin pt pth ckpt gguf onnx h5 npy npz pkl model arrow parquet db wandb "  # noqa: SIM905
    "png jpg jpeg gif webp bmp tif tiff svg pdf wav mp3 flac ogg mp4 zip gz tar xz zst so pyc "
    "py sh js ts c h cpp rs go java yml yaml toml lock jinja".split()
)
# W&B keeps a copy of a notebook as `_session_history.ipynb`.
_NEVER_TRACES = (
    r"(?i)\._|_session_history\.|(?:merges|vocab)\.txt$"
    r"|(?:tokenizer|vocab|added_tokens|special_tokens_map|\w+_config|\w+_results)\.json$"
)
_LIKELY_TRACES = (
    r"(?i)\.ipynb$|^README\.md$|(?:log|hist|metric|state|train|loss)\w*\.(?:jsonl?|[ct]sv)$"
)
_CONSOLE_NAMES = r"(?i)\.(?:log|out|err|stdout|stderr|[oe]\d+)(?:\.txt)?$|(?:log|out)\w*\.txt$"
_STREAMS = (("out", "err"), ("stdout", "stderr"), ("o", "e"))

_COPY_WORDS = ("best", "last", "final", "latest")
_KEPT_CHECKPOINTS = frozenset(
    name
    for word in _COPY_WORDS
    for joint in "-_"
    for name in (f"checkpoint{joint}{word}", f"{word}{joint}checkpoint")
)


def is_log(name: str) -> bool:
    is_state = name.startswith("trainer_state") and name.endswith(".json")
    is_picture = name.endswith((".png", ".jpg", ".svg", ".pdf"))
    is_history = name.startswith("log_history.") and not is_picture
    return (
        is_state or is_history or name in LINE_LOGS or (is_events(name) and OWN_FILES not in name)
    )


def is_events(name: str) -> bool:
    return "tfevents" in name


def is_wandb(name: str) -> bool:
    return name.endswith(".wandb") and not name.startswith("._")


def is_wanted(name: str) -> bool:
    """Whether a file is of use to the traces beside it, or is one by its name."""
    if name.endswith(".json") and not name.startswith(("trainer_state", "log_history")):
        return name in _KNOWN_NAMES  # the usual file of a large data set, told quickly
    if name in _KNOWN_NAMES or name.endswith((".ipynb", ".wandb")):
        return True
    return is_log(name) or is_console_name(name)


def may_be_trace(name: str, is_local: bool) -> bool:
    """Whether a search looks at the start of a file. From afar, it takes a telling name."""
    if name in SIDE_FILES or name in WEIGHTS or OWN_FILES in name or re.match(_NEVER_TRACES, name):
        return False
    if has_other_ending(name):
        return False
    return is_local or is_console_name(name) or bool(re.search(_LIKELY_TRACES, name))


def has_other_ending(name: str) -> bool:
    _, dot, ending = name.rpartition(".")
    return bool(dot) and ending.lower() in _OTHER_ENDINGS


def is_console_name(name: str) -> bool:
    return bool(re.search(_CONSOLE_NAMES, name))


def other_stream(name: str, to_error: bool) -> str:
    """`job.err` for `job.out`, or the other way round, or "" for any other name."""
    if parts := re.fullmatch(r"(.*[._-]|)([a-z]+)(\d*(?:\.log|\.txt)?)", name):
        swaps = dict(pair if to_error else pair[::-1] for pair in _STREAMS)
        if parts[2] in swaps:
            return parts[1] + swaps[parts[2]] + parts[3]
    return ""


def is_code_or_readme(name: str) -> bool:
    """Such files quote lines and tables, also of other people's runs."""
    return bool(re.search(r"(?i)\.(?:md|mdx|rst|tex|html?|py|sh|sbatch|slurm)$|^readme", name))


def is_standard_log(name: str) -> bool:
    """Whether the file's name says nothing of its run, which then has its folder's."""
    standard = (STATE, "state.json", *LINE_LOGS, CARD, RUNNING_LOG)
    return name in standard or name.startswith(("log_history.", "training_history."))


def is_named_as_a_copy(stem: str) -> bool:
    """As Colab, Jupyter, a browser or a file manager calls one."""
    return bool(re.search(r"(?i)^copy[ _]of[ _]|[ _-]copy ?\d*$|\(\d+\)$", stem))


def checkpoint_number(folder_name: str) -> int | None:
    """The step in a checkpoint folder's name, 0 if it has none, or None for any other folder."""
    if "checkpoint" not in folder_name:
        return None
    if match := re.fullmatch(r"(?:tmp-)?checkpoint-([0-9]{1,18})", folder_name):
        return int(match[1])
    return 0 if folder_name in _KEPT_CHECKPOINTS or is_ray_checkpoint(folder_name) else None


def is_ray_checkpoint(folder_name: str) -> bool:
    """Ray's number is not always the step. The Trainer's own checkpoint lies inside."""
    return bool(re.fullmatch(r"checkpoint_[0-9]{6}", folder_name))


def is_kept_copy(folder_name: str) -> bool:
    """Such as `best` or `final_model`, if it lies in an output folder."""
    return not set(re.split(r"[-_ ]", folder_name.lower())).isdisjoint(_COPY_WORDS)


def is_launch_folder(folder_name: str) -> bool:
    """What the Trainer makes below `runs/` for each launch: `Jan02_13-00-42_host`."""
    return bool(re.match(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d", folder_name))


def event_writer(file_name: str) -> tuple[str, int] | None:
    """The host and process id in an event file's name, and its number among that process's."""
    match = re.search(r"tfevents\.\d{1,12}\.(.*\.\d+)\.(\d{1,9})$", file_name)
    return (match[1], int(match[2])) if match else None


def launch_time(file_name: str) -> int:
    """When an event file was opened, in seconds since 1970, or 0."""
    match = re.search(r"tfevents\.(\d{1,10})\.", file_name)
    return int(match[1]) if match else 0
